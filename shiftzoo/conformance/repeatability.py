"""Checks that a result depends on the seed and the data alone."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.conformance.bench import (
    NOISY,
    SHORT,
    Bench,
    Failure,
    differences,
    relabelled,
    snapshot,
    trained,
)
from shiftzoo.core.arrays import as_arrays
from shiftzoo.core.errors import Interrupted, listing
from shiftzoo.core.seeding import seeded
from shiftzoo.data.dataset import Rows
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.runs.csv_logs import HeldLogs
from shiftzoo.runs.folder import RunFolder
from shiftzoo.training.fitted_network import training_noise
from shiftzoo.training.observer import Observer
from shiftzoo.training.trainer import Trainer


def seed_repeats(bench: Bench) -> None:
    """Check that two runs with one seed end in the same state, to the last bit."""
    first, second = (snapshot(trained(bench.short(NOISY))) for _ in range(2))
    if changed := differences(first, second):
        raise Failure(
            f"Two runs with one seed differ in {listing(changed, 3)}. Draw from self.draws or torch's own generator, "
            "and keep no state on the class or the module."
        )


def evaluation_changes_nothing(bench: Bench) -> None:
    """Check that evaluating gives the same outputs twice, and changes neither the state nor later training."""
    algorithm = bench.short(NOISY)

    def predicted(seed: int) -> Any:
        with seeded(seed, algorithm.device):
            return algorithm.predict(next(algorithm.context.val.batches(32)))

    def evaluate() -> None:
        before = snapshot(algorithm)
        first, second = (outputs_on(algorithm, algorithm.context.val, logged=True) for _ in range(2))
        if changed := differences(before, snapshot(algorithm)):
            raise Failure(f"Evaluating changed {listing(changed, 3)}. Write to buffers with self.remember.")
        if not (torch.equal(first, second) and torch.equal(predicted(1), predicted(2))):
            raise Failure("Two evaluations of the same rows gave different outputs. Add noise only if self.training.")

    if differences(snapshot(trained(algorithm, evaluate)), snapshot(trained(bench.short(NOISY)))):
        raise Failure(
            "A run that is evaluated between its steps ends with other weights than one that is not. Evaluation calls "
            "process_batch and objective too, so change an attribute there only if self.training."
        )


def predictions_ignore_labels(bench: Bench) -> None:
    """Check after every step that the validation outputs stay the same when those rows' labels change."""
    algorithm = bench.short()
    val = algorithm.context.val
    x, y, metadata, ids = as_arrays([val.x, val.y, val.metadata, val.ids])
    rows = Rows(x, y, metadata, ids, val.store)
    other = tensors_of(relabelled(rows, algorithm.context.fields))

    def compare() -> None:
        if not torch.equal(outputs_on(algorithm, val, logged=True), outputs_on(algorithm, other, logged=True)):
            raise Failure(
                "Its outputs change with the labels of the rows that it predicts, so its scores are too good. Use y, "
                "and groups that contain it, only in the objective: y_pred must come from x."
            )

    trained(algorithm, compare)


class _Stopping(Trainer):
    """Stops at its first checkpoint."""

    def _save(self) -> None:
        super()._save()
        raise Interrupted


def resume_is_exact(bench: Bench) -> None:
    """Check that a run that is stopped and resumed after every step has the state and CSVs of an unbroken one."""
    settings = SHORT, NOISY, {"checkpoint_every": 1, "log_every": 3, "save_best": False}
    with tempfile.TemporaryDirectory() as scratch:
        whole, broken = HeldLogs(Path(scratch)), HeldLogs(Path(scratch))
        unbroken = Trainer(bench.experiment(*settings), Observer(logs=whole))
        with training_noise(unbroken.algorithm):
            unbroken.train()
        while True:
            resumed = _Stopping(bench.experiment(*settings), Observer(folder=RunFolder(Path(scratch)), logs=broken))
            with training_noise(resumed.algorithm), suppress(Interrupted):
                if checkpoint := resumed.observer.on_first_step():
                    resumed.restore(checkpoint)
                resumed.train()
                break
    changed = differences(snapshot(unbroken.algorithm), snapshot(resumed.algorithm))
    changed += [name for name, text in whole.held.items() if text != broken.held.get(name)]
    if changed:
        raise Failure(
            f"A run that is resumed after every step differs from an unbroken one in {listing(changed, 3)}. Keep all "
            "state in parameters and buffers, and use self.t to count steps."
        )
