"""The small problems that the checks train on, and ways to drive an algorithm over them."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.algorithms.composition.combination import recipe_of
from shiftzoo.core.arrays import input_type
from shiftzoo.core.model_names import origin
from shiftzoo.data.batch import Batch
from shiftzoo.data.dataset import LABEL, Dataset, Rows, TargetScale
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.io.images import Images
from shiftzoo.runs.settings import Settings
from shiftzoo.training.experiment import Experiment, build_experiment
from shiftzoo.training.fitted_network import training_noise
from shiftzoo.training.observer import Observer
from shiftzoo.training.settings import overlay, with_defaults
from shiftzoo.training.trainer import Trainer

N_DOMAINS, N_CLASSES = 4, 3
SIDE = 32
"""Of images, unless the user sets `target_resolution`."""
SHORT: Settings = {"n_steps": 12, "batch_size": 24, "model_kwargs": {"width": 16}}
"""Three epochs of `blobs(96)`. Step counts scale with the run, so it passes through every switch and stage."""
NOISY: Settings = {"model_kwargs": {"batch_norm": True, "dropout": 0.2}}


class Failure(Exception):
    """Raised by a check that fails. The message says what it found, and how to put it right."""


class Skipped(Exception):
    """Raised by a check that does not apply. The message says why."""


def blobs(n_train: int = 96, regression: bool = False) -> Dataset:
    """An easy dataset of `n_train` training and 96 validation rows, alike in all four domains.

    Lines separate its three classes but for about one row in a hundred. With `regression`, the target is instead the
    difference of two inputs.
    """
    rng, n = np.random.default_rng(0), n_train + 96
    domain, y = np.arange(n) % N_DOMAINS, rng.permutation(n) % N_CLASSES
    x = (0.5 * rng.normal(size=(n, 6)) + 1.8 * np.eye(6)[y]).astype(input_type())
    splits = {"train": np.arange(n_train), "val": np.arange(n_train, n)}
    groups: dict[str, Any] = {
        "fields": {"domain": list("ABCD")},
        "domain_fields": ["domain"],
        "cell_fields": ["domain"],
    }
    if regression:
        scale = TargetScale.fit((x[:, 0] - x[:, 1]).astype(np.float64), splits["train"])
        return Dataset.from_rows(x, scale.normalized(), domain[:, None], splits, target_scale=scale, **groups)
    groups["fields"][LABEL], groups["cell_fields"] = list("012"), ["domain", LABEL]
    return Dataset.from_rows(x, y, np.stack([domain, y], 1), splits, **groups)


def as_images(dataset: Dataset, side: int) -> Dataset:
    """`blobs`, with each row's six inputs as the brightness of the two halves of three channels, plus a texture."""

    def drawn(rows: Rows) -> Rows:
        halves = (0.35 + 0.15 * rows.x).reshape(-1, 2, 3, 1).transpose(0, 2, 1, 3)
        texture = np.random.default_rng(0).normal(0, 0.03, (len(rows), 3, side, side)).astype(halves.dtype)
        return dataclasses.replace(rows, x=(halves.repeat(side // 2, 2) + texture).clip(0, 1))

    return dataset.with_rows(drawn)


def relabelled(rows: Rows, fields: Mapping[str, Sequence[str]]) -> Rows:
    """`rows` with other labels, in their metadata too."""
    if LABEL not in fields:
        return dataclasses.replace(rows, y=np.roll(rows.y, 1, 0))
    metadata = rows.metadata.copy()
    y = metadata[:, list(fields).index(LABEL)] = (rows.y + 1) % len(fields[LABEL])
    return dataclasses.replace(rows, y=y, metadata=metadata)


@dataclass(frozen=True)
class Bench:
    """Builds small runs of the method that is being checked."""

    method: Settings
    """The algorithm, whatever it is combined with, and any hyperparameters, model and data that the user set."""

    @cached_property
    def model(self) -> str:
        """The user's, or that of their dataset, or else the simplest that the method can take."""
        if "model" in self.method or self.has_users_data:
            return with_defaults(self.method).model
        return "cnn" if recipe_of(self.method).needs().images else "mlp"

    @property
    def has_users_data(self) -> bool:
        """Whether it trains on rows of the user's, and not on `blobs`."""
        return "dataset" in self.method

    @property
    def is_easy(self) -> bool:
        """Whether the network and the data are such that every sound method solves the task."""
        return not self.has_users_data and self.model in ("mlp", "cnn") and not self.method.get("model_kwargs")

    def data(self, n_train: int = 96, regression: bool | None = None) -> Dataset:
        """`n_train` training rows and 96 validation rows: some of the user's, or else `blobs` in the model's form."""
        if self.has_users_data:
            rng, whole = np.random.default_rng(0), self._users_data
            sizes = {"train": n_train, "val": 96}
            kept = {name: rng.permutation(len(whole.splits[name]))[:size] for name, size in sizes.items()}
            splits = {name: whole.splits[name].take(rows) for name, rows in kept.items()}
            return dataclasses.replace(whole, splits=splits)
        needs = recipe_of(self.method).needs()
        dataset = blobs(n_train, needs.regression if regression is None else regression)
        if self.model == "cnn" or needs.images or origin(self.model) in ("timm", "hub"):
            return as_images(dataset, 8 if self.model == "cnn" else SIDE)
        return dataset

    @cached_property
    def _usual_data(self) -> Dataset:
        """Most runs share it, as those of a study do."""
        return self.data()

    @cached_property
    def _users_data(self) -> Dataset:
        return load_dataset(with_defaults(self.method))

    def experiment(self, *settings: Settings, dataset: Dataset | None = None) -> Experiment:
        """An untrained run on one CPU thread, on `dataset` or else `data()`. Later `settings` override earlier."""
        dataset = dataset or self._usual_data
        given: Settings = {"device": "cpu", "n_threads": 1, "val_metric": "loss_avg", "model": self.model}
        given |= {"target_resolution": [SIDE]} if isinstance(dataset.splits["train"].store, Images) else {}
        normalized = {"model_kwargs": {"batch_norm": True}} if recipe_of(self.method).needs().norm_layers else {}
        given |= self.method
        for more in (normalized, *settings):
            # The checks' options are for our small networks, and give way to the user's.
            options = more.get("model_kwargs", {}) if self.model in ("mlp", "cnn") else {}
            given = overlay(given, more | {"model_kwargs": options | self.method.get("model_kwargs", {})})
        return build_experiment(with_defaults(given), dataset)

    def short(self, *settings: Settings) -> GroupAlgorithm:
        """The untrained algorithm of a run with the `SHORT` settings, and `settings` over those."""
        return self.experiment(SHORT, *settings).algorithm

    def with_erm(self) -> "Bench":
        """The same model and data, for ERM."""
        shared = {
            name: value for name, value in self.method.items() if name not in ("combine", "infer_groups", "hparams")
        }
        return Bench(shared | {"algorithm": "ERM", "model": self.model})


def steps(algorithm: GroupAlgorithm) -> Iterator[Batch]:
    """The batches of a run, in all its stages. The caller passes each to `update` before it takes the next."""
    per_epoch = algorithm.context.steps_per_epoch
    with training_noise(algorithm):
        for step in range(algorithm.n_train_steps):
            yield next(algorithm.train_loader().epoch(*divmod(step, per_epoch)))
            algorithm.advance()
            if algorithm.finished:
                return


def trained(algorithm: GroupAlgorithm, between: Callable[[], object] = lambda: None) -> GroupAlgorithm:
    """Train `algorithm` to the end and return it, calling `between` after every step."""
    for batch in steps(algorithm):
        algorithm.update(batch)
        between()
    return algorithm


def best_scores(experiment: Experiment, enough: Mapping[str, float] | None = None) -> dict[str, float]:
    """Train the run, and return the validation scores of its best epoch. It ends once those reach `enough`."""

    class UntilEnough(Trainer):
        def _evaluate(self) -> None:
            super()._evaluate()
            if enough and self.best.splits and all(self.best.splits["val"][key] >= enough[key] for key in enough):
                self._stop()

    with training_noise(experiment.algorithm):
        trainer = UntilEnough(experiment, Observer())
        trainer.train()
    if not trainer.best.splits:
        raise Failure("No evaluation of the run could be chosen as the best.")
    return trainer.best.splits["val"]


def snapshot(algorithm: GroupAlgorithm) -> dict[str, Any]:
    """Copies of the tensors in the algorithm's `state_dict`, by key."""
    return {key: value.clone() for key, value in algorithm.state_dict().items() if isinstance(value, Tensor)}


def differences(a: dict[str, Tensor], b: dict[str, Tensor]) -> list[str]:
    """The keys whose tensors are not the same to the last bit."""

    def same(x: Tensor, y: Tensor) -> bool:
        return x.shape == y.shape and bool(((x == y) | (x.isnan() & y.isnan())).all())

    return [key for key in a | b if key not in a or key not in b or not same(a[key], b[key])]
