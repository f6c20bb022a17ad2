"""`Predictor`: a trained model that takes raw rows."""

import importlib.util
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from shiftzoo.config import Config
from shiftzoo.core.arrays import Floats, as_arrays
from shiftzoo.core.errors import UserError
from shiftzoo.core.model_names import import_folder
from shiftzoo.core.settings import Supplied
from shiftzoo.data.dataset import LABEL, Rows
from shiftzoo.data.io.table import Table
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.predictors.encoder import Encoder
from shiftzoo.predictors.schema import Schema, empty_dataset
from shiftzoo.runs.checkpoint import load_checkpoint
from shiftzoo.runs.folder import RunFolder, saved_weights
from shiftzoo.runs.migrations import upgraded_schema
from shiftzoo.runs.settings import Settings, stored_settings

State = dict[str, Any]

_KINDS: dict[str, type["Predictor"]] = {}
_FOR_TRAINING: Settings = dict.fromkeys(["val_metric", "val_metric_decreasing", "scheduler_metric_name"])


class Predictor(ABC):
    """A trained model with its encoding. It needs neither the training rows nor the training loop.

    A subclass defines `outputs`. A run stores the subclass's name, so that `load` finds it again.

    Args:
        settings: The run's settings.
        schema: What `schema.describe` says of its data.
        state: What was learned: arrays, numbers and text, in dicts and lists. It is saved without pickling.
        device: Where a network is to run.
        model: A network, or a function that makes one, if the run's came from Python.
    """

    kind: ClassVar[str]
    has_model: ClassVar[bool] = True
    """False if it does not compute its outputs from the inputs, so that it can be neither explained nor exported."""

    def __init_subclass__(cls) -> None:
        cls.kind = cls.__name__ if cls.__module__.startswith("shiftzoo.predictors.") else f"own {cls.__name__}"
        if _KINDS.get(cls.kind, cls).__module__ != cls.__module__:  # a run stores only the name
            raise UserError(f"Two files define a predictor called {cls.__name__}. Rename the one that no run uses yet.")
        _KINDS[cls.kind] = cls

    def __init__(
        self, settings: Settings, schema: Schema, state: State, device: str = "cpu", model: Any = None
    ) -> None:
        self.settings, self.schema, self.state = settings, schema, state
        self._arguments = settings, schema, state, device, model
        supplied = Supplied(model=model, weights_follow=True)
        self.config = Config(**settings | _FOR_TRAINING, device=device, supplied=supplied)
        self.dataset = empty_dataset(schema).with_likelihood(self.config.loss_function)
        """The classes, the groups and the target's scale. It has no rows."""

    @classmethod
    def like(cls, other: "Predictor", state: State, **changes: Any) -> Self:
        """One with this `state`, and the settings, device and schema of `other`, but for `changes` to the schema."""
        settings, schema, _, device, model = other._arguments
        return cls(settings, schema | changes, state, device, model)

    @cached_property
    def encoder(self) -> Encoder:
        """What turns raw rows into the inputs of `outputs`."""
        return Encoder(self.config, self.schema, self.dataset)

    def predict(self, data: Any, groups: Table | None = None) -> Predictions:
        """The predictions for a `Table`, a torch Dataset or arrays. `groups` has the domains of the latter two."""
        return self.predict_encoded(self.encoder.encode(data), data if isinstance(data, Table) else groups)

    def predict_encoded(self, rows: Rows, groups: Table | None = None) -> Predictions:
        """The predictions for encoded `rows`, whose domains are in `groups`."""
        return self.predictions_from(self.outputs(rows, groups))

    @abstractmethod
    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        """For encoded rows: logits, or values on the scale of the standardized target. Rows x outputs."""

    def predictions_from(self, outputs: Floats) -> Predictions:
        """What `outputs` mean."""
        return Predictions.from_outputs(self.dataset, outputs)

    def features(self, rows: Rows) -> Floats:
        """Rows x the numbers by which encoded rows are compared and adapted to, if they are no matrix themselves."""
        return np.asarray(rows.x).reshape(len(rows), -1)

    def is_thread_safe(self) -> bool:
        """Whether several threads may call `outputs` at once."""
        return False

    def use_float64(self) -> None:  # noqa: B027
        """Compute in float64 where possible, so that a row's result does not depend on the rows beside it."""

    @property
    def classes(self) -> list[str] | None:
        """The names of the classes, in the order of their probabilities."""
        return self.dataset.fields[LABEL] if self.dataset.task == "classification" else None

    @property
    def domain_columns(self) -> list[str]:
        """The names under which it looks for a row's domain."""
        return [self.config.domain or "domain"]

    @staticmethod
    def load(path: Path, device: str = "auto", model: Any = None) -> "Predictor":
        """The predictor of the completed run in the folder `path`."""
        folder = RunFolder(path)
        folder.check_finished()
        record, summary = folder.stored_config() or {}, folder.stored_summary()
        _, state = saved_weights(folder, None, summary.get("best_epoch"))
        schema = upgraded_schema(load_checkpoint(folder.schema), record)
        if folder.stored_config() != record:
            raise UserError(f"Another run has just changed {path}. Try again.")
        settings = stored_settings(record, folder.config)
        return predictor_class(schema["kind"], settings["plugin"])(settings, schema, state, device, model)

    def arguments(self) -> list[Any]:
        """Those of `restore` that build it again, as plain data."""
        return [self.kind, self.settings, self.schema, self.state]

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self.kind, *self._arguments)


def predictor_class(kind: str, plugins: Sequence[str]) -> type[Predictor]:
    """The class named `kind`. It imports only that class's file, unless the run has `plugins`."""
    for path in plugins:
        if not Path(path).is_file():
            raise UserError(
                f"The run needs its plugin {path}. Put it back, or give its new path in the run's config.json."
            )
    if plugins:
        from shiftzoo.algorithms.base.registry import algorithms

        algorithms(plugins)
    module = re.sub(r"(?<=.)(?=[A-Z])", "_", kind.removesuffix("Predictor")).lower()
    if module.isidentifier() and importlib.util.find_spec(f"{__package__}.{module}"):
        importlib.import_module(f"{__package__}.{module}")
    for package in ("shiftzoo.predictors", "shiftzoo.learners"):
        if kind not in _KINDS:
            import_folder(package)
    if kind not in _KINDS:
        raise UserError(f"The run's model is '{kind}', which is not defined here. Define or import it first.")
    return _KINDS[kind]


def restore(kind: str, settings: Settings, schema: Schema, state: State, *others: Any) -> Predictor:
    """The predictor of the class named `kind`, from its constructor's arguments. Pickles name this function."""
    schema = upgraded_schema(as_arrays(schema), settings)
    return predictor_class(kind, settings["plugin"])(settings, schema, as_arrays(state), *others)
