"""The checks of a test-time method. It takes no part in training, so those of steps do not apply to it."""

import dataclasses
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.conformance import learning
from shiftzoo.conformance.bench import NOISY, SHORT, Bench, Failure, differences, relabelled, snapshot, trained
from shiftzoo.core.errors import listing
from shiftzoo.core.seeding import seeded
from shiftzoo.data.dataset import Rows
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.training.adapting import adapted
from shiftzoo.training.experiment import Experiment


def learns(bench: Bench) -> str:
    """Check that on rows like the training rows it is not undone, and leaves an easy task solved."""
    experiment = _trained(bench, 60)
    test = experiment.dataset.splits["test"]
    outputs, undone = _adapted(experiment)
    if undone and bench.is_easy:
        raise Failure(f"On an easy task with no shift: {undone[0]}")
    accuracy = np.mean(outputs.argmax(1).numpy() == test.y)
    if accuracy < learning.LEAST_ACCURACY and bench.is_easy:
        raise Failure(f"It leaves an accuracy of {accuracy:.2f} on an easy task, short of {learning.LEAST_ACCURACY}.")
    return f"accuracy {accuracy:.2f}"


def seed_repeats(bench: Bench) -> None:
    """Check that adapting twice gives the same outputs, whatever the state of torch's generator."""
    experiment, results = _trained(bench), []
    for seed in range(2):
        with seeded(seed, experiment.algorithm.device):
            results.append(_adapted(experiment)[0])
    if not torch.equal(*results):
        raise Failure("Adapting twice to the same rows gave different outputs. Keep no state on the instance.")


def adapting_changes_nothing(bench: Bench) -> None:
    """Check that the run's own model stays as it was."""
    experiment = _trained(bench)
    before = snapshot(experiment.algorithm)
    _adapted(experiment)
    if changed := differences(before, snapshot(experiment.algorithm)):
        raise Failure(f"Adapting changed {listing(changed, 3)} of the model in training. Adapt a copy.")


def predictions_ignore_labels(bench: Bench) -> None:
    """Check that the outputs stay the same when the test rows' labels change."""
    experiment = _trained(bench)
    other = relabelled(experiment.dataset.splits["test"], experiment.dataset.fields)
    if not torch.equal(_adapted(experiment)[0], _adapted(experiment, other)[0]):
        raise Failure("Its outputs change with the labels of the test rows, so its scores are too good.")


def degenerate_domains_stay_finite(bench: Bench) -> None:
    """Check that the method's own outputs are finite for a domain of one class, and of one row repeated."""
    experiment = _trained(bench)
    test = experiment.dataset.splits["test"]
    for kind, rows in {"one class": np.flatnonzero(test.y == 0), "one row": np.zeros(12, int)}.items():
        _, undone = _adapted(experiment, test.take(rows))
        if any("not finite" in reason for reason in undone):
            raise Failure(f"On a domain of {kind}, its outputs are not finite. Mask or clamp before you divide.")


CHECKS: dict[str, Callable[[Bench], str | None]] = {
    "learns": learns,
    "seed": seed_repeats,
    "evaluation": adapting_changes_nothing,
    "labels": predictions_ignore_labels,
    "degenerate": degenerate_domains_stay_finite,
    "search": learning.searched_settings_are_valid,
    "regression": learning.regression_works_or_is_refused,
}


def _trained(bench: Bench, n_steps: int = SHORT["n_steps"]) -> Experiment:
    """A short run, whose test split is one domain of 96 rows."""
    dataset = bench.data(192)
    train, test = map(dataset.splits["train"].take, np.array_split(np.arange(len(dataset.splits["train"])), 2))
    dataset = dataclasses.replace(dataset, splits=dataset.splits | {"train": train, "test": test}, domain_fields=[])
    length = {"n_steps": n_steps} | ({"lr": 0.01} if bench.is_easy else {})
    experiment = bench.experiment(SHORT, NOISY, length, dataset=dataset)
    trained(experiment.algorithm)
    return experiment


def _adapted(experiment: Experiment, test: Rows | None = None) -> tuple[Tensor, list[str]]:
    """The adapted outputs for `test`, by default the run's own test rows, and why any adaptation was undone."""
    dataset = experiment.dataset
    test = dataset.splits["test"] if test is None else test
    dataset = dataclasses.replace(dataset, splits=dataset.splits | {"test": test})
    outputs = outputs_on(experiment.algorithm, tensors_of(test))
    return adapted(dataclasses.replace(experiment, dataset=dataset), test, outputs)
