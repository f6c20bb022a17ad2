"""Adam without its bookkeeping, which for a small network takes longer than the arithmetic."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer


class _WithoutCompiler:
    """torch wraps these methods to keep its compiler out of them, and for that imports it, which takes seconds."""

    add_param_group = inspect.unwrap(Optimizer.add_param_group)
    load_state_dict = inspect.unwrap(Optimizer.load_state_dict)
    state_dict = inspect.unwrap(Optimizer.state_dict)


class Adam(_WithoutCompiler, torch.optim.Adam):
    """torch's Adam, except that it does not import torch's compiler when it is built, saved or loaded."""


class AdamW(_WithoutCompiler, torch.optim.AdamW):
    """torch's AdamW, except that it does not import torch's compiler when it is built, saved or loaded."""


_ADAMS = Adam, AdamW, torch.optim.Adam, torch.optim.AdamW


def step(optimizer: Optimizer) -> None:
    """The same as `optimizer.step()`, to the bit."""
    if not is_plain_adam(optimizer) or not all(map(_is_routine, optimizer.param_groups)):
        optimizer.step()
        return
    for group in optimizer.param_groups:
        parameters = group["params"]
        counts, means, squares = zip(*[adam_state(optimizer, p) for p in parameters], strict=True)
        torch._foreach_add_(counts, 1)
        adam(group, [p.detach() for p in parameters], [p.grad for p in parameters], means, squares, [], counts)


def adam(options: dict[str, Any], *tensors: Any) -> None:
    """Call torch's fused kernel with the `options` of a parameter group.

    `tensors` are six sequences: weights, gradients, first and second moments, AMSGrad's maxima, and counts of steps.
    """
    kernel = torch._fused_adamw_ if options["decoupled_weight_decay"] else torch._fused_adam_
    beta1, beta2 = options["betas"]
    kernel(
        *tensors,
        lr=options["lr"],
        beta1=beta1,
        beta2=beta2,
        weight_decay=options["weight_decay"],
        eps=options["eps"],
        amsgrad=options["amsgrad"],
        maximize=options["maximize"],
    )


def adam_state(optimizer: Optimizer, parameter: Tensor) -> Sequence[Tensor]:
    """The optimizer's own count of steps and two moments for `parameter`, which are started if it has none."""
    state = optimizer.state[parameter]
    if not state:
        state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
        state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
    return state["step"], state["exp_avg"], state["exp_avg_sq"]


def is_plain_adam(optimizer: Optimizer) -> bool:
    """Whether it is torch's Adam or AdamW, with no hooks."""
    return type(optimizer) in _ADAMS and is_plain(optimizer)


def is_plain(optimizer: Optimizer) -> bool:
    """Whether it is torch's SGD, Adam or AdamW, with no code of anyone else's in its step."""
    hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return type(optimizer) in (torch.optim.SGD, *_ADAMS) and not hooks


def _is_routine(group: dict[str, Any]) -> bool:
    """Whether Adam's parameter `group` is fused, on one device and of one type, and has all its gradients."""
    if not group["fused"] or group["amsgrad"] or any(p.grad is None for p in group["params"]):
        return False
    return len({(p.device, p.dtype) for p in group["params"]}) == 1
