"""The gradient of each group's loss, from one backward pass where the network allows it.

If no layer mixes rows, the gradient that reaches a row's activations is that of its own group's loss. A layer's
gradient for a group is then the product of its inputs and those gradients over the group's rows, so all the groups
together cost what one ordinary gradient does. Any other network takes a backward pass for each group.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from shiftzoo.core.groups import rank_in_group

_ROW_BY_ROW = (nn.Sequential, nn.Linear, nn.Conv2d, nn.ReLU, nn.Tanh, nn.GELU, nn.Dropout, nn.Flatten, nn.Identity)


def _keeps_rows_apart(module: nn.Module) -> bool:
    """A module of another class can promise this with the class attribute `row_by_row = True`."""
    if isinstance(module, nn.Conv2d) and (module.padding_mode != "zeros" or isinstance(module.padding, str)):
        return False
    known = type(module) in _ROW_BY_ROW or vars(type(module)).get("row_by_row", False)
    mixed_precision = getattr(module.forward, "autocasts", False)  # its layers' inputs and slopes differ in type
    return known and not mixed_precision and not getattr(module, "inplace", False)


class GroupGradients:
    """The gradients of each group's mean loss in the `parameters` of a network that train."""

    def __init__(self, network: nn.Module) -> None:
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.in_one_pass = all(map(_keeps_rows_apart, network.modules()))
        self._layers = [module for module in network.modules() if isinstance(module, nn.Linear | nn.Conv2d)]
        self._calls: list[tuple[nn.Linear | nn.Conv2d, Tensor, Tensor]] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Keep the layers' inputs and outputs for `of`. Run the forward pass inside this."""
        self._calls = []
        with ExitStack() as hooks:
            for layer in self._layers if self.in_one_pass else ():
                hooks.enter_context(layer.register_forward_hook(self._record))
            yield

    def _record(self, layer: nn.Linear | nn.Conv2d, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        self._calls.append((layer, inputs[0], output))

    def of(self, row_losses: Tensor, g: Tensor, differentiable: bool = False) -> list[Tensor]:
        """For each parameter, its gradients (groups x its shape) for the groups in `g`, in ascending order.

        `row_losses` and `g` have a value for each row. With `differentiable`, they keep their graph, for a penalty.
        """
        _, g, sizes = g.unique(return_inverse=True, return_counts=True)
        shares = row_losses / sizes[g]
        calls, self._calls = [call for call in self._calls if call[2].requires_grad], []
        if not calls or any(len(inputs) != len(g) for _, inputs, _ in calls):
            options: dict[str, Any] = {"retain_graph": True, "create_graph": differentiable, "materialize_grads": True}
            passes = [torch.autograd.grad(shares[g == e].sum(), self.parameters, **options) for e in range(len(sizes))]
            return [torch.stack(gradients) for gradients in zip(*passes, strict=True)]

        slopes = torch.autograd.grad(shares.sum(), [output for *_, output in calls], create_graph=differentiable)
        width = int(sizes.max())
        slots = g * width + rank_in_group(g, len(sizes))

        def by_group(rows: Tensor) -> Tensor:
            padded = rows.new_zeros(len(sizes) * width, *rows.shape[1:]).index_put((slots,), rows)
            return padded.view(len(sizes), width, *rows.shape[1:])

        found: dict[Tensor, Tensor] = {}
        with torch.set_grad_enabled(differentiable):
            for (layer, inputs, _), slope in zip(calls, slopes, strict=True):
                gradients = _layer_gradients(layer, by_group(inputs), by_group(slope))
                for parameter, gradient in zip(layer.parameters(), gradients, strict=False):
                    found[parameter] = found[parameter] + gradient if parameter in found else gradient
        return [found[p] if p in found else p.new_zeros(len(sizes), *p.shape) for p in self.parameters]


def _layer_gradients(layer: nn.Linear | nn.Conv2d, inputs: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of the weight and the bias, from tensors of shape groups x rows x ..."""
    if isinstance(layer, nn.Linear):
        inputs, slopes = inputs.flatten(1, -2), slopes.flatten(1, -2)
        return slopes.mT @ inputs, slopes.sum(1)
    layout = layer.stride, layer.padding, layer.dilation, layer.groups
    weights = [conv2d_weight(x, layer.weight.shape, slope, *layout) for x, slope in zip(inputs, slopes, strict=True)]
    return torch.stack(weights), slopes.sum((1, 3, 4))
