"""The base of algorithms that run several others in turn."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from shiftzoo.algorithms.composition.wrapper import Wrapper
from shiftzoo.algorithms.group_algorithm import GroupAlgorithm, Results, Tables
from shiftzoo.core.errors import warn
from shiftzoo.core.hparams import hparam
from shiftzoo.core.randomness import derive
from shiftzoo.core.seeding import seeded
from shiftzoo.data.batch import Batch
from shiftzoo.data.loader import TrainLoader


@dataclass(frozen=True)
class Stage:
    """One part of a staged algorithm: its name, its length, and how to prepare and build its algorithm."""

    name: str
    steps: int
    """Its part of the run's steps. A last stage of none just presents what `prepare` made."""
    build: Callable[[int], GroupAlgorithm]
    """Makes the stage's algorithm for that many steps. Loading a checkpoint calls it again, so it does no work."""
    prepare: Callable[[], None] = lambda: None
    """Does the work between two stages, once, and leaves the result in the model or in buffers."""


class StagedAlgorithm(Wrapper, register=False):
    """An algorithm that runs others in turn. Implement `stages`, which returns a `Stage` for each.

    Each stage is an ordinary algorithm, with its own step count, optimizers and schedules. `self.build(recipe, model,
    n_steps, **settings)` makes one from a `Recipe`, which is a class with its hyperparameters. `self.model` is the
    network that the stage before has left. Loading a checkpoint builds a stage again, so work between stages belongs in
    the stage's `prepare`, which runs once. Only the last stage's evaluations can be chosen as the best.

    Example:
        >>> import shiftzoo
        >>> from shiftzoo.algorithms import ERM, GroupDRO, Needs, Recipe, Stage, StagedAlgorithm
        >>> class WarmDRO(StagedAlgorithm):
        ...     needs = Needs(groups="cells")
        ...
        ...     def stages(self):
        ...         half, dro = self.n_train_steps // 2, Recipe(GroupDRO, {"eta": 0.1})
        ...         return [
        ...             Stage("warm", half, lambda n_steps: self.build(Recipe(ERM), self.model, n_steps)),
        ...             Stage("dro", self.n_train_steps - half, lambda n_steps: self.build(dro, self.model, n_steps)),
        ...         ]
        >>> shiftzoo.train("colored_digits", algorithm=WarmDRO, n_epochs=2, quiet=True).summary["best_epoch"]
        1
    """

    depends_on_length = True
    waits_for_training: ClassVar[bool] = False
    """Whether the first stage may have no steps by design. The work after it then waits until batches are asked for."""

    stage_index: int
    """The position of the current stage in `stages`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._stages = self.stages()
        self._earlier_findings: dict[str, Any] = {}
        for stage in self._stages[:-1]:
            if stage.steps == 0 and not self.waits_for_training:
                warn(f"The run is too short to give {self.name}'s stage '{stage.name}' a step. Make it longer.")
        if self.config.patience and self._stages[-1].steps == 0:
            warn(f"--patience does nothing here, since only the very last evaluation of {self.name} can be chosen.")
        # A rehearsal on a spare model shows every column of the log, and any bad setting, before training starts.
        model = self.model
        with self._seeded("rehearsal"):
            self.model = self.context.new_model()
        self.log_fields_of(map(self.enter, range(len(self._stages))))
        self.model = model
        self._begin(0)
        if not self.waits_for_training:
            self.advance()
        self.register_load_state_dict_post_hook(StagedAlgorithm._follow_model)  # type: ignore[no-untyped-call]

    def stages(self) -> list[Stage]:
        """The stages in order. Called once; register here the buffers that carry results from stage to stage."""
        raise NotImplementedError

    def enter(self, index: int) -> GroupAlgorithm:
        """Build the stage at `index` without preparing it, make it the current one, and return its algorithm."""
        stage = self._stages[index]
        with self._seeded("build", index):
            self.inner, self.stage_index = stage.build(stage.steps), index
        self.inner.steppers  # noqa: B018  (building them checks their options)
        self._follow_model()
        return self.inner

    @property
    def in_last_stage(self) -> bool:
        """Whether no stage follows the current one."""
        return self.stage_index == len(self._stages) - 1

    # What the driver calls.

    @property
    def stage(self) -> str:
        return "/".join(filter(None, [self._stages[self.stage_index].name, self.inner.stage]))

    @property
    def stage_over(self) -> bool:
        return self.inner.stage_over or (self.inner.finished and not self.in_last_stage)

    @property
    def finished(self) -> bool:
        return self.in_last_stage and self.inner.finished

    @property
    def selectable(self) -> bool:
        return self.in_last_stage and self.inner.selectable

    def train_loader(self) -> TrainLoader:
        if self.stage_index == 0 and self._stages[0].steps == 0:
            self.advance()
        return super().train_loader()

    def update(self, batch: Batch) -> Results:
        before = self.inner.steps_used
        results = super().update(batch)
        if self.inner.steps_used > before and self.inner.steps_used % self.context.steps_per_epoch == 0:
            self.inner.step_schedulers(is_epoch=True)
        return results

    def step_schedulers(self, is_epoch: bool, metrics: Any = None, log_access: bool = False) -> None:
        """A stage may begin in the middle of one of the run's epochs, so `update` counts the stage's own."""

    def advance(self) -> None:
        while self.stage_over:
            if self.inner.stage_over:
                self.inner.advance()
                self._follow_model()
            else:
                self._earlier_findings |= self.inner.findings()
                self._begin(self.stage_index + 1)

    def findings(self) -> Tables:
        return self._earlier_findings | super().findings()

    def _records(self) -> dict[str, Any]:
        return super()._records() | {"findings": self._earlier_findings}

    def get_extra_state(self) -> Tensor:
        """The current stage's index, which torch then keeps in `state_dict`."""
        return torch.tensor(self.stage_index)

    def set_extra_state(self, state: Tensor) -> None:
        """Enter the stage that `state` names."""
        # torch calls this after it has loaded our own buffers, and before it loads our submodules.
        if int(state) != self.stage_index:
            self.enter(int(state))

    def _begin(self, index: int) -> None:
        with self._seeded("prepare", index):
            self._stages[index].prepare()
        self.enter(index)

    def _follow_model(self, *_: object) -> None:
        self.model = self.inner.model

    def _seeded(self, *purpose: object) -> AbstractContextManager[None]:
        return seeded(derive(self.config.seed, self.name, *purpose), self.device)


class TwoStages(StagedAlgorithm, register=False):
    """A staged algorithm that divides the run's steps between two stages. Implement `second_stage`."""

    stage_names: ClassVar[tuple[str, str]] = "first", "second"

    first_stage_fraction = hparam(0.5, "the first stage's share of the run's steps", valid="(0, 1)")

    @classmethod
    def lengths(cls, hparams: Mapping[str, Any], n_steps: int) -> tuple[int, int]:
        """The steps of the first stage and of the second, which has at least one."""
        first = min(math.floor(hparams["first_stage_fraction"] * n_steps + 1e-9), n_steps - 1)
        return first, n_steps - first

    def stages(self) -> list[Stage]:
        first, second = zip(self.stage_names, self.lengths(self.hparam_values, self.n_train_steps), strict=True)
        return [Stage(*first, self.first_stage), Stage(*second, self.second_stage, self.between_stages)]

    def first_stage(self, n_steps: int) -> GroupAlgorithm:
        """Build the first stage. By default it is ERM, or the algorithm that this one is combined with."""
        return self.build(self.base, self.model, n_steps)

    def between_stages(self) -> None:
        """Do the work that the second stage depends on, and leave the result in the model or in buffers."""

    def second_stage(self, n_steps: int) -> GroupAlgorithm:
        """Build the second stage."""
        raise NotImplementedError
