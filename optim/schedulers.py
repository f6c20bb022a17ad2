"""Learning-rate schedules, under the names that WILDS gives them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, MultiStepLR, ReduceLROnPlateau, StepLR

from shiftzoo.core.registry import Registry
from shiftzoo.core.values import keyword_options

Count = Annotated[int, "[0, inf)"]
NotNegative = Annotated[float, "[0, inf)"]
Factor = Annotated[float, "(0, inf)"]


def _warmed_up(optimizer: Optimizer, warmup: int, length: int, decay: Callable[[float], float]) -> LRScheduler:
    def factor(t: int) -> float:
        return t / warmup if t < warmup else decay(min(1, (t - warmup) / max(1, length - warmup)))

    return LambdaLR(optimizer, factor)


def _linear(optimizer: Optimizer, length: int, *, num_warmup_steps: Count = 0) -> LRScheduler:
    return _warmed_up(optimizer, num_warmup_steps, length, lambda done: 1 - done)


def _cosine_warmup(
    optimizer: Optimizer, length: int, *, num_warmup_steps: Count = 0, num_cycles: Factor = 0.5
) -> LRScheduler:
    return _warmed_up(optimizer, num_warmup_steps, length, lambda done: math.cos(math.pi * num_cycles * done) ** 2)


def _cosine(optimizer: Optimizer, length: int, *, min_factor: Annotated[float, "[0, 1]"] = 0.0) -> LRScheduler:
    return _warmed_up(optimizer, 0, length, lambda done: 1 - (1 - min_factor) * math.sin(math.pi * done / 2) ** 2)


def _fixmatch(optimizer: Optimizer, length: int) -> LRScheduler:
    return LambdaLR(optimizer, lambda t: (1 + 10 * t / length) ** -0.75)


def _step(
    optimizer: Optimizer, length: int, *, step_size: Annotated[int, "[1, inf)"] = 1, gamma: Factor = 0.1
) -> LRScheduler:
    return StepLR(optimizer, step_size, gamma)


def _multi_step(
    optimizer: Optimizer, length: int, *, milestones: Annotated[list[int], "[1, inf)"], gamma: Factor = 0.1
) -> LRScheduler:
    return MultiStepLR(optimizer, milestones, gamma)


def _plateau(
    optimizer: Optimizer,
    length: int,
    *,
    mode: Annotated[str, ("min", "max")] = "min",
    factor: Annotated[float, "(0, 1)"] = 0.1,
    patience: Count = 10,
    threshold: NotNegative = 1e-4,
    threshold_mode: Annotated[str, ("rel", "abs")] = "rel",
    cooldown: Count = 0,
    min_lr: NotNegative = 0.0,
) -> LRScheduler:
    return ReduceLROnPlateau(optimizer, mode, factor, patience, threshold, threshold_mode, cooldown, min_lr)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Schedule:
    """A kind of learning-rate schedule."""

    build: Callable[..., LRScheduler]
    """Takes an optimizer, the number of times that it will be stepped, and its own options."""
    interval: str
    """When it steps: after each "batch", each "epoch", or each evaluation of a "metric".

    The rates of those that step after each batch depend on the length of the run, and the others' do not.
    """


SCHEDULERS: Registry[Schedule] = Registry("scheduler")
SCHEDULERS.add("linear_schedule_with_warmup", Schedule(_linear, "batch"), ["linear"])
SCHEDULERS.add("cosine_schedule_with_warmup", Schedule(_cosine_warmup, "batch"))
SCHEDULERS.add("cosine", Schedule(_cosine, "batch"), ["CosineAnnealingLR"])
SCHEDULERS.add("FixMatchLR", Schedule(_fixmatch, "batch"))
SCHEDULERS.add("StepLR", Schedule(_step, "epoch"))
SCHEDULERS.add("MultiStepLR", Schedule(_multi_step, "epoch"))
SCHEDULERS.add("ReduceLROnPlateau", Schedule(_plateau, "metric"))


def scheduler_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The `--scheduler_kwargs` that were `given`, checked and converted for the schedule `name`."""
    return keyword_options(SCHEDULERS[name].build, given, "--scheduler_kwargs", name)
