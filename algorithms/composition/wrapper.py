"""The base of algorithms that train through another one."""

import dataclasses
import enum
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from torch import Tensor

from shiftzoo.algorithms.base.needs import Needs
from shiftzoo.algorithms.base.recipe import Recipe
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.group_algorithm import GroupAlgorithm, Picture, Results, Tables
from shiftzoo.core.errors import UserError
from shiftzoo.data.batch import Batch
from shiftzoo.data.grouper import Grouper
from shiftzoo.data.loader import TrainLoader
from shiftzoo.data.tensor_rows import TensorRows
from shiftzoo.models.networks import Model
from shiftzoo.optim.stepper import Stepper

_JOINT_NEEDS = (
    "groups",
    "features",
    "classification",
    "regression",
    "images",
    "held_out",
    "one_process",
    "norm_layers",
    "source_rows",
)
"""The needs that a combination has if either of its parts does. For the others, the base decides."""


class Layer(enum.IntEnum):
    """What a wrapper changes. A later layer goes around an earlier one, and a run has at most one of each."""

    GRADIENT = 1
    STYLE = 2
    START = 3
    AVERAGE = 4
    HEAD = 5
    GROUPS = 6
    TEST_TIME = 7
    """That of an `Adapter`, which is no `Wrapper`, since it takes no part in training."""


class Combinable:
    """What a method that goes around another, its base, says about that base before anything is built."""

    layer: ClassVar[Layer | None] = None
    """With a layer, `--combine` can put it around other algorithms."""
    default_base: ClassVar[str] = "ERM"
    """What it wraps when `--algorithm` names it."""
    needs_one_model: ClassVar[bool] = False
    """Whether its base must train a single model, and so cannot be a wrapper such as JTT."""
    uses_network: ClassVar[bool] = False
    """Whether it calls the network itself, which must then be all that its base predicts with."""
    takes_model_for: ClassVar[str] = "a featurizer and a classifier"
    """With `uses_network`: what it assumes the model to be, for the error message."""

    @classmethod
    def why_cannot_wrap(cls, base: Recipe) -> str | None:
        """The reason why it does not suit `base`, as a clause for the error message, or None if it does."""
        if cls.needs_one_model and issubclass(base.core.kind, Wrapper):
            return "it trains several models itself"
        if cls.uses_network and base.needs().whole_groups:
            return f"its predictions need more than {cls.takes_model_for}"
        return None

    @classmethod
    def needs_around(cls, own: Needs, base: Needs) -> Needs:
        """The needs of the combination, from its `own` and those of its `base`."""
        return dataclasses.replace(base, **{name: getattr(base, name) or getattr(own, name) for name in _JOINT_NEEDS})

    @classmethod
    def base_steps(cls, hparams: Mapping[str, Any], n_steps: int) -> int:
        """How many of the run's `n_steps` its base takes, given its own hyperparameters."""
        return n_steps


class Wrapper(Combinable, GroupAlgorithm, register=False):
    """An algorithm that trains through another one, `inner`, and keeps the log for it.

    A subclass calls `self.wrap(self.base)` in `__post_init__`, and overrides what it changes, often just
    `after_batch`. Every other call is passed on to `inner`. `model` is always the network that predicts.
    """

    inner: GroupAlgorithm

    def __post_init__(self) -> None:
        super().__post_init__()
        self.base = self.context.base or Recipe(algorithms()[self.default_base])
        if self.layer:
            self.needs = self.needs_around(self.needs, self.base.needs())

    # What a subclass can use.

    def build(
        self, recipe: Recipe, model: Model, n_steps: int, grouper: Grouper | None = None, **settings: Any
    ) -> GroupAlgorithm:
        """Build `recipe` with this algorithm's settings, apart from those given (`context` is one), and no log."""
        config = dataclasses.replace(self.config, **settings)
        grouper = grouper or self.grouper
        algorithm: GroupAlgorithm = recipe.build(config, model, grouper, self.loss, self.metric, n_steps)
        algorithm.log.muted = True
        return algorithm

    def wrap(self, recipe: Recipe) -> None:
        """Train `model` through `recipe` for the whole run, and log its fields."""
        self.inner = self.build(recipe, self.model, self.n_train_steps)
        self.log_fields_of([self.inner])

    def log_fields_of(self, parts: Iterable[GroupAlgorithm]) -> None:
        """Add the logged fields of `parts` to its own, and take the last part's `stopping_losses`."""
        fields = []
        for part in parts:
            fields += part.logged_fields
            self.stopping_losses = part.stopping_losses
        self.logged_fields = list(dict.fromkeys([*fields, *self.logged_fields]))

    @property
    def predicting(self) -> GroupAlgorithm:
        """The algorithm that evaluates and predicts."""
        return self.inner

    def update_log(self, results: Results) -> None:
        # What it wraps may train on other groups than those of the log.
        super().update_log(results | {"g": self.grouper.metadata_to_group(results["metadata"])})

    def after_batch(self, batch: Batch, stepped: bool) -> None:
        """Called once `inner` has learned from a batch. `stepped` says whether its weights have changed."""

    # What the driver calls.

    @property
    def t(self) -> int:
        return self.inner.t

    @property
    def finished(self) -> bool:
        return self.inner.finished

    def train_loader(self) -> TrainLoader:
        return self.inner.train_loader()

    def update(self, batch: Batch) -> Results:
        inner, batch = self.inner, batch if isinstance(batch, Batch) else Batch(*batch)
        t, skipped = inner.t, inner.skips.total
        results = inner.update(batch)
        if batch.ends_epoch and (inner.t, inner.skips.total) == (t, skipped):
            raise UserError(
                f"{self.name} cannot tell when {inner.name} steps. Have its update() call super().update()."
            )
        vars(self.skips).update(vars(inner.skips), total=self.skips.total + inner.skips.total - skipped)
        self.update_log(results)
        self.after_batch(batch, stepped=inner.t != t)
        return results

    def evaluate(self, batch: Batch) -> Results:
        results = self.predicting.evaluate(batch)
        self.update_log(results)
        return results

    def predict(self, batch: Batch) -> Any:
        return self.predicting.predict(batch)

    def findings(self) -> Tables:
        return self.inner.findings()

    def findings_on(self, split: str, rows: TensorRows) -> Tables:
        return self.inner.findings_on(split, rows)

    def pictures(self) -> dict[str, Picture]:
        return self.predicting.pictures()

    def row_scores(self, outputs: Tensor) -> dict[str, Tensor]:
        return self.inner.row_scores(outputs)

    def build_steppers(self) -> dict[str, Stepper]:
        self.inner.steppers  # noqa: B018  (building them checks their options)
        return {}

    def step_schedulers(self, is_epoch: bool, metrics: Any = None, log_access: bool = False) -> None:
        self.inner.step_schedulers(is_epoch)

    def observe(self, score: float) -> None:
        self.inner.observe(score)

    def training_state(self) -> dict[str, Any]:
        return super().training_state() | {"inner": self.inner.training_state()}

    def load_training_state(self, state: dict[str, Any]) -> None:
        super().load_training_state(state)
        self.inner.load_training_state(state["inner"])
