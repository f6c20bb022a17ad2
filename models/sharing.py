"""A featurizer whose rows are shared out among the processes of a run.

Every process holds the whole batch and the same weights. It featurizes its own rows, and the features are gathered.
As a differentiable function that is the plain featurizer, so all that follows it runs unchanged, and alike everywhere.

A tensor is either the same in every process, or each has its own part of it. The four steps between those two states
form two pairs, in which each is the other's gradient. So gradients of inputs and of gradients are right as well.
"""

import functools
import types
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.autograd import Function
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from shiftzoo.core import process_group
from shiftzoo.core.pytree import Tree, leaves, tree_map
from shiftzoo.core.randomness import derive
from shiftzoo.core.seeding import seed_torch, set_torch_state, torch_state


class _Split(Function):
    """Take this process's rows of a tensor that is the same everywhere."""

    @staticmethod
    def forward(ctx: Any, whole: Tensor, rows: slice) -> Tensor:
        ctx.place = rows, len(whole)
        return whole[rows].clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _Gather.apply(grad, *ctx.place), None


class _Gather(Function):
    """Join the processes' rows into a tensor that is the same everywhere."""

    @staticmethod
    def forward(ctx: Any, part: Tensor, rows: slice, n_rows: int, *ties: Tensor) -> Tensor:
        """`ties` get no gradient, but the backward pass reaches them even if this process's rows do not."""
        ctx.rows, ctx.n_ties = rows, len(ties)
        whole = part.new_zeros(n_rows, *part.shape[1:])
        whole[rows] = part
        return process_group.reduced(whole, dist.ReduceOp.SUM)  # unlike all_gather, this takes parts of unequal size

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _Split.apply(grad, ctx.rows), None, None, *[None] * ctx.n_ties


class _HandOut(Function):
    """Pass tensors that are the same everywhere into each process's own work. Their gradients are summed."""

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)  # a weight that is not used keeps no gradient, as in one process
        ctx.shapes, ctx.like = [tensor.shape for tensor in tensors], tensors[0].new_zeros(())
        return tuple(tensor.view_as(tensor) for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        # The processes' rows may have gone through different weights, so all are summed, each with a count of its uses.
        parts = [
            ctx.like.expand(shape) if grad is None else grad for grad, shape in zip(grads, ctx.shapes, strict=True)
        ]
        uses = ctx.like.new_tensor([grad is not None for grad in grads])
        flat = _Sum.apply(torch.cat([*(part.reshape(-1) for part in parts), uses]))
        *sums, uses = flat.split([*(shape.numel() for shape in ctx.shapes), len(grads)])
        totals = zip(sums, ctx.shapes, uses.tolist(), strict=True)
        return tuple(total.view(shape) if n_uses else None for total, shape, n_uses in totals)


class _Sum(Function):
    """Add the processes' tensors up into one that is the same everywhere."""

    @staticmethod
    def forward(ctx: Any, part: Tensor) -> Tensor:
        return process_group.reduced(part, dist.ReduceOp.SUM)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _HandOut.apply(grad)


def share_rows(featurizer: nn.Module) -> None:
    """Make each process featurize only its share of a batch's rows, in place.

    It acts inside `process_group.together`. The weights keep their names.
    """
    plain = getattr(featurizer.forward, "__func__", type(featurizer).forward)
    vars(featurizer)["forward"] = types.MethodType(_shared(plain), featurizer)


@functools.cache
def _shared(plain: Callable[..., Any]) -> Callable[..., Any]:
    def forward(module: nn.Module, x: Tree) -> Any:
        first = next(leaves(x))
        if process_group.size() == 1 or len(first) < process_group.size():
            return plain(module, x)
        rows = process_group.share_of(len(first))
        normalizes = any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in module.modules())
        with (
            _weights_handed_out(module) as weights,
            _own_noise(first.device),
            _WholeBatchNorm() if normalizes else nullcontext(),
        ):
            features = plain(module, tree_map(lambda leaf: _Split.apply(leaf, rows), x))
        if weights and not vars(module).get("_checked"):
            _refuse_recomputing(features)
            vars(module)["_checked"] = True
        return tree_map(lambda leaf: _Gather.apply(leaf, rows, len(first), *weights[:1]), features)

    vars(forward).update(vars(plain))
    return forward


def _refuse_recomputing(features: Tree) -> None:
    """A part that is run again during the backward pass would find its own weights, and get one process's gradient."""
    waiting: list[Any] = [leaf.grad_fn for leaf in leaves(features)]
    seen = {None}
    while waiting:
        node = waiting.pop()
        if node not in seen:
            if node.name().startswith("CheckpointFunction"):
                raise process_group.Unshareable(
                    "Among processes, activation checkpointing needs use_reentrant=False. Set that."
                )
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]


@contextmanager
def _weights_handed_out(network: nn.Module) -> Iterator[Sequence[Tensor]]:
    """Within the block, the trainable weights are stand-ins whose gradients are summed over the processes."""
    slots: list[tuple[Any, str, Tensor]] = [
        (module._parameters, name, weight)
        for module in network.modules()
        for name, weight in module._parameters.items()
        if weight is not None and weight.requires_grad and torch.is_grad_enabled()
    ]
    stand_ins = _HandOut.apply(*(weight for *_, weight in slots)) if slots else ()
    for (owner, name, _), stand_in in zip(slots, stand_ins, strict=True):
        owner[name] = stand_in
    try:
        yield stand_ins
    finally:
        for owner, name, weight in slots:
            owner[name] = weight


@contextmanager
def _own_noise(device: torch.device) -> Iterator[None]:
    """Each process needs other dropout masks, and yet their generators must stay alike for what follows."""
    common = torch_state(device)
    seed_torch(derive(zlib.crc32(common["torch"].numpy().data), process_group.rank()), device)
    start = torch_state(device)
    yield
    drew = not all(map(torch.equal, start.values(), torch_state(device).values()))
    set_torch_state(common, device)
    if drew:
        torch.rand(1)


class _WholeBatchNorm(TorchFunctionMode):
    """While this mode is on, BatchNorm uses the statistics of all the processes' rows."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if func is F.batch_norm else func)(*args, **kwargs or {})


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """With the statistics of all the processes' rows. torch's SyncBatchNorm works on GPUs only."""
    if not training:
        return F.batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)

    def total(values: Tensor) -> Tensor:
        summed: Tensor = _HandOut.apply(_Sum.apply(values.sum(0)))[0]
        return summed

    rows = x.to(torch.promote_types(x.dtype, torch.float32)).movedim(1, -1).flatten(0, -2)
    sums = total(F.pad(rows, (1, 0), value=1.0))
    count, mean = sums[0].detach(), sums[1:] / sums[0].detach()
    variance = total((rows - mean).square()) / count
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale, shift = 1 if weight is None else weight, 0 if bias is None else bias
    normal = (rows - mean) * (variance + eps).rsqrt() * scale + shift
    return normal.reshape(x.movedim(1, -1).shape).movedim(-1, 1).to(x.dtype)
