"""Many runs' optimizers as one. Each run keeps its own rates, moments and count of steps."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from shiftzoo.optim import fused

_ALIGNMENT = 16
_OWN = ("params", "lr", "initial_lr", "weight_decay")


class StackedOptimizer:
    """Takes over from torch's SGD, Adam or AdamW of each run, and still reads its learning rates from them.

    The runs' parameters become rows of one tensor, so each run's own network always holds its current weights.
    """

    def __init__(self, optimizers: Sequence[Optimizer]) -> None:
        self._groups = [_Group(optimizers, number) for number in range(len(optimizers[0].param_groups))]
        self.parameters = [parameter for group in self._groups for parameter in group.parameters]
        """Each with a first axis of runs, in the optimizers' order."""

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], max_norm: float | None = None) -> Tensor:
        """Clip and step every run on `gradients`, shaped like `parameters`. Returns each run's gradient norm.

        A run whose norm is not finite gets weights that are not finite. The other runs are not affected.
        """
        torch._foreach_copy_([gradient for group in self._groups for gradient in group.gradients], list(gradients))
        norms: Tensor = reduce(torch.hypot, (torch.linalg.vector_norm(group.gradient, dim=1) for group in self._groups))
        for group in self._groups:
            if max_norm is not None:
                group.gradient.mul_((max_norm / norms).clamp(max=1).unsqueeze(1))
            group.step()
        return norms

    def read_rates(self) -> None:
        """Take each run's learning rate and weight decay from its optimizer. Call this once a schedule has stepped."""
        for group in self._groups:
            group.read_rates()

    def reset(self, run: int) -> None:
        """Clear the moments and the step count of one run."""
        for group in self._groups:
            for values in group.state.values():
                values[run] = 0

    def state_dict(self) -> list[dict[str, Tensor]]:
        """The moments and step counts of each parameter group, with a first axis of runs."""
        return [group.state for group in self._groups]

    def load_state_dict(self, states: list[dict[str, Tensor]]) -> None:
        """Restore what `state_dict` returned."""
        for group, state in zip(self._groups, states, strict=True):
            for name, values in group.state.items():
                values.copy_(state[name])
        self.read_rates()


class _Group:
    """The same parameter group of every run."""

    def __init__(self, optimizers: Sequence[Optimizer], number: int) -> None:
        self._optimizers, self._number = optimizers, number
        groups = self._groups()
        self._options, *others = (
            {name: value for name, value in group.items() if name not in _OWN} for group in groups
        )
        if any(other != self._options for other in others) or self._options["maximize"]:
            raise ValueError("their optimizers differ in more than their rates")

        first: list[Tensor] = groups[0]["params"]
        if len({(p.dtype, p.device) for p in first}) > 1:
            raise ValueError("their parameters are of several types")
        sizes = [math.ceil(p.numel() / _ALIGNMENT) * _ALIGNMENT for p in first]
        self.weights = first[0].new_zeros(len(groups), sum(sizes))
        self.gradient, self._change = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.parameters, self.gradients = (
            [part[:, : p.numel()].view(-1, *p.shape) for part, p in zip(flat.split(sizes, 1), first, strict=True)]
            for flat in (self.weights, self.gradient)
        )
        for run, group in enumerate(groups):
            for own, stacked in zip(group["params"], self.parameters, strict=True):
                own.data = stacked[run].copy_(own.detach())
        self.parameters = [parameter.detach().requires_grad_() for parameter in self.parameters]

        moments = ["first", "second"] if "betas" in self._options else ["first"]
        if self._options.get("amsgrad"):
            moments.append("largest")
        self.state = {name: torch.zeros_like(self.weights) for name in moments}
        self.state["steps"] = torch.zeros(len(groups), dtype=torch.float32, device=self.weights.device)
        tensors = self.state | {"change": self._change, "gradient": self.gradient}
        self._rows = {name: tensor.unbind() for name, tensor in tensors.items()}
        self._rates: list[list[float]] = []
        self.read_rates()

    def _groups(self) -> list[dict[str, Any]]:
        """Loading an optimizer's state replaces them."""
        return [optimizer.param_groups[self._number] for optimizer in self._optimizers]

    def read_rates(self) -> None:
        groups = self._groups()
        if any(groups[0][name] != value for name, value in self._options.items()):
            raise ValueError("a schedule changes more than their rates")
        rates = [[float(group[name]) for group in groups] for name in ("lr", "weight_decay")]
        if rates != self._rates:
            table = torch.tensor(rates, dtype=self.weights.dtype).to(self.weights.device, non_blocking=True)
            self._rates, self._decays = rates, any(rates[1])
            self._lr, self._decay = table.unsqueeze(2)

    def step(self) -> None:
        if self._decays and self._options.get("decoupled_weight_decay"):
            self.weights.mul_(1 - self._lr * self._decay)
        elif self._decays:
            self.gradient.addcmul_(self.weights, self._decay)
        self.state["steps"] += 1
        self.weights.addcmul_(self._adam() if "betas" in self._options else self._sgd(), self._lr)

    def _sgd(self) -> Tensor:
        """The change at a learning rate of 1."""
        momentum, velocity = self._options["momentum"], self.state["first"]
        if not momentum:
            return -self.gradient
        is_damped = (self.state["steps"] > 1).unsqueeze(1).to(velocity.dtype)
        velocity.mul_(momentum).addcmul_(self.gradient, 1 - self._options["dampening"] * is_damped)
        return -self.gradient.add(velocity, alpha=momentum) if self._options["nesterov"] else -velocity

    def _adam(self) -> Tensor:
        """The change at a learning rate of 1. torch's kernel has one rate for all its tensors, so it steps zeros."""
        self._change.zero_()
        fused.adam(
            self._options | {"lr": 1.0, "weight_decay": 0.0, "decoupled_weight_decay": False},
            *(self._rows.get(name, ()) for name in ("change", "gradient", "first", "second", "largest", "steps")),
        )
        return self._change
