"""Averages of weights, held as flat vectors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from shiftzoo.core.errors import UserError


def lora_layers(network: nn.Module) -> list[Any]:
    """The layers to which peft has added a low-rank update."""
    return [module for module in network.modules() if hasattr(module, "lora_B")]


@torch.no_grad()
def averageable(network: nn.Module) -> list[Tensor]:
    """The network's parameters, detached. A LoRA layer's are those of the same function with W + B A as W, and B = 0.

    A mean of those is the mean of the products B A, which a mean of the factors is not.
    """
    merged = {}
    for layer in lora_layers(network):
        for name, factor in layer.lora_B.items():
            merged[layer.base_layer.weight] = layer.base_layer.weight + layer.get_delta_weight(name)
            merged[factor.weight] = torch.zeros_like(factor.weight)
    return [merged.get(parameter, parameter).detach() for parameter in network.parameters()]


def weights_of(network: nn.Module) -> Tensor:
    """A copy of all the network's `averageable` parameters as one vector."""
    return torch.cat([parameter.reshape(-1) for parameter in averageable(network)])


@torch.no_grad()
def set_weights(network: nn.Module, weights: Tensor) -> None:
    """Copy a vector from `weights_of` into the network's parameters."""
    parameters = list(network.parameters())
    for parameter, values in zip(parameters, weights.split([p.numel() for p in parameters]), strict=True):
        parameter.copy_(values.view(parameter.shape))


def soup(members: Sequence[Tensor]) -> Tensor:
    """The mean of several networks' weight vectors."""
    if len({member.shape for member in members}) != 1:
        raise UserError("Only networks of one architecture can be averaged, and these differ in shape.")
    return torch.stack(list(members)).mean(0)


def greedy_members(members: Sequence[Tensor], scores: Sequence[float], score: Callable[[Tensor], float]) -> list[int]:
    """The indices of a greedy soup. In order of `scores`, a member joins if the `score` of the mean does not fall."""
    first, *others = sorted(range(len(members)), key=lambda member: -scores[member])
    accepted, best = [first], score(members[first])
    for member in others:
        trial = score(soup([members[i] for i in (*accepted, member)]))
        if trial >= best:
            accepted.append(member)
            best = trial
    return accepted


class LossValley(nn.Module):
    """SWAD's rule for which segments of a run to average, given a validation loss at the end of each.

    It takes up to `most` segments, each a vector shaped `like`. It keeps running sums and the latest `n_converge`
    segments, never all of them. `SWAD` explains the other arguments.
    """

    losses: Tensor
    count: Tensor
    recent: Tensor
    since_start: Tensor
    up_to_end: Tensor

    def __init__(self, like: Tensor, most: int, n_converge: int, n_tolerance: int, tolerance_ratio: float) -> None:
        super().__init__()
        self.n_converge, self.n_tolerance, self.tolerance_ratio = n_converge, n_tolerance, tolerance_ratio
        self.register_buffer("losses", like.new_zeros(most))
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("recent", like.new_zeros(min(n_converge, most), len(like)))
        self.register_buffer("since_start", torch.zeros_like(like))
        self.register_buffer("up_to_end", torch.zeros_like(like))

    @property
    def trace(self) -> list[float]:
        """The segments' losses so far."""
        return self.losses[: int(self.count)].tolist()

    @property
    def start(self) -> int | None:
        """The first segment whose loss none of the next `n_converge` - 1 undercuts."""
        trace, n = self.trace, self.n_converge
        return next((i for i in range(len(trace) - n + 1) if trace[i] <= min(trace[i : i + n]) < math.inf), None)

    @property
    def threshold(self) -> float:
        """The highest loss in the valley: `tolerance_ratio` above the mean of its first `n_converge`."""
        total = sum(self.trace[self.start :][: self.n_converge])
        return (1 + math.copysign(self.tolerance_ratio, total)) * total / self.n_converge  # a likelihood's can be < 0

    @property
    def span(self) -> range:
        """The segments in the result: from the start to the last within the threshold, or else the latest."""
        trace, start, threshold = self.trace, self.start, self.threshold
        if start is None:
            return range(len(trace) - 1, len(trace))
        return range(start, max((i for i in range(start, len(trace)) if trace[i] <= threshold), default=start) + 1)

    @property
    def left(self) -> bool:
        """Whether the latest `n_tolerance` losses are all above the threshold."""
        return int(self.count) - self.span.stop >= self.n_tolerance

    def add(self, segment: Tensor, loss: float) -> None:
        """Record the next segment's mean weights and its validation loss."""
        latest, started = int(self.count), self.start is not None
        self.losses[latest] = loss if math.isfinite(loss) else math.inf
        self.recent[latest % len(self.recent)] = segment
        self.count += 1
        if self.start is not None:
            for i in [latest] if started else range(self.start, latest + 1):
                self.since_start += self.recent[i % len(self.recent)]
                if i in self.span:
                    self.up_to_end.copy_(self.since_start)

    def average(self) -> Tensor:
        """The mean weights of the segments in `span`."""
        span = self.span
        return self.recent[span[0] % len(self.recent)] if self.start is None else self.up_to_end / len(span)
