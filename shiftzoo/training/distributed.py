"""One run on several processes.

All go through the same loop on the same batches, and share the featurizer's work (models/sharing.py). The leader,
process 0, prepares the run first and alone, tells the followers what to train, and is the only one that writes.

Followers wait for the leader for up to two hours. A process group that the user has set up is used, with a gloo group
beside it if it takes no CPU tensors. A network may send rows through different weights, but must call its BatchNorm
layers alike in every process. Activation checkpointing needs `use_reentrant=False`, and no BatchNorm inside. An
objective that differs between the processes stops the run.
"""

import contextlib
import math
import os
import signal
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import distributed as dist

from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core import process_group
from shiftzoo.core.errors import RunFailed, UserError
from shiftzoo.core.settings import Supplied
from shiftzoo.data.batch import Batch
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.predictors.base import State
from shiftzoo.runs.console import Console
from shiftzoo.runs.settings import Settings
from shiftzoo.training.experiment import build_experiment
from shiftzoo.training.fit_result import Summary
from shiftzoo.training.fitted_network import FittedNetwork, training_context
from shiftzoo.training.interrupts import Interrupts, Signalled
from shiftzoo.training.observer import Observer
from shiftzoo.training.settings import with_defaults
from shiftzoo.training.trainer import Diverged, Trainer

ROUNDING = 1e-3


class LeaderFailed(RunFailed):
    """On a follower. The leader has said why."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Start:
    """The leader's order to train: the settings, the data's fingerprint, and any run to resume."""

    given: Settings
    fingerprint: str
    checkpoint: State | None
    record: Mapping[str, Any] | None


@dataclass
class End:
    """The leader's last word: the run's folder and summary, or the message and exit status of its failure."""

    folder: Path | None
    summary: Summary
    failure: tuple[str, int] | None = None


_EVERYWHERE = Diverged, Signalled, process_group.Unshareable
"""What all the processes raise at the same step."""


def n_processes() -> int:
    """How many processes were started together, or 0 if this one was started by itself."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_world_size()
    return int(os.environ["WORLD_SIZE"]) if {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys() else 0


@contextlib.contextmanager
def joined(given: Settings) -> Iterator[Settings]:
    """Join the group of processes for the block, and give the settings with this process's own device."""
    if not n_processes():
        raise UserError(
            "--distributed needs several processes. Start them with torchrun --nproc_per_node 2 run_expt.py."
        )
    device, own = str(given.get("device", "auto")).casefold(), int(os.environ.get("LOCAL_RANK", 0))
    on_gpu = device != "cpu" and torch.cuda.is_available()
    if on_gpu and (device not in ("auto", "cuda") or own >= torch.cuda.device_count()):
        raise UserError(
            "Each process takes a GPU of its own. Leave out --device, and start no more than there are GPUs."
        )
    if on_gpu:
        torch.cuda.set_device(own)
    ours = not dist.is_initialized()
    if ours:
        dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=process_group.LONGEST_WAIT)
    try:
        yield given | {"device": f"cuda:{own}" if on_gpu else "cpu" if device == "auto" else device}
    finally:
        if ours:
            # In torch 2.7 the group's destructor holds the GIL while it waits for gloo's threads, and one of them may
            # still need the GIL to free the last message. Sleeping hands it over.
            time.sleep(0.2)
            dist.destroy_process_group()


class Leader:
    """Gives the followers their orders."""

    has_started = False

    def start(self, given: Settings, trainer: Trainer, checkpoint: State | None) -> None:
        """Have the followers train along with `trainer`, whose run has the settings `given`."""
        trainer.console.say(f"Shared among {dist.get_world_size()} processes.")
        self.has_started = True
        _message(Start(given, trainer.experiment.source.fingerprint(), checkpoint, trainer.config.supplied.record))

    def end(self, folder: Path | None, summary: Summary) -> None:
        """Send the followers the finished run's folder and summary."""
        _message(End(folder, summary))

    def fail(self, error: Exception) -> None:
        """Send the followers the `error`, unless they are in a step and so cannot hear it."""
        if not self.has_started or isinstance(error, _EVERYWHERE):
            with contextlib.suppress(process_group.LostContact):
                _message(End(None, {}, (str(error), 2 if isinstance(error, UserError) else 1)))


def follow(device: str, console: Console, supplied: Supplied) -> Summary:
    """Train along with the leader on `device`, and return the run's summary. Raises LeaderFailed if it failed."""
    console.quiet = True
    order: Start | End = _message(None)
    if isinstance(order, Start):
        with console.showing_warnings(), contextlib.suppress(*_EVERYWHERE):
            _train_along(order, device, console, supplied)
        console.warnings.clear()
        order = _message(None)
    assert isinstance(order, End)
    if order.failure is not None:
        raise LeaderFailed(*order.failure)
    console.folder = order.folder
    return order.summary


def _message(value: Start | End | None) -> Any:
    with process_group.together():
        return process_group.from_leader(value)


def _train_along(order: Start, device: str, console: Console, supplied: Supplied) -> None:
    config = with_defaults(order.given | {"device": device}, replace(supplied, record=order.record))
    dataset = load_dataset(config)
    if dataset.fingerprint() != order.fingerprint:
        raise UserError(
            f"Process {dist.get_rank()} reads other data than process 0. Give every machine the same files."
        )
    experiment = build_experiment(config, dataset)
    with training_context(experiment):
        trainer = SharedTrainer(experiment, Observer(console))
        if order.checkpoint is not None:
            trainer.restore(order.checkpoint)
        trainer.train()
    if trainer.best.epoch is not None and config.save_pred:
        fitted = FittedNetwork(trainer)
        for split in experiment.splits:
            fitted.predictions(split)


class _AgreedInterrupts(Interrupts):
    """A signal counts once every process knows of it."""

    pending = 0

    def take(self, number: signal.Signals) -> None:
        self.pending = number


class SharedTrainer(Trainer):
    """Keeps the processes at the same place in the loop."""

    def train(self) -> None:
        self.interrupts: _AgreedInterrupts = _AgreedInterrupts()
        with process_group.together():
            super().train()

    def _update(self, batch: Batch) -> Results:
        results = super()._update(batch)
        objective = torch.as_tensor(results.get("objective", 0.0)).item()
        objective = objective if math.isfinite(objective) else 0.0
        number, most, minus_least = process_group.largest(self.interrupts.pending, objective, -objective)
        if most + minus_least > ROUNDING * max(abs(most), abs(minus_least), ROUNDING):
            raise process_group.Unshareable(
                f"At step {self.at.step + 1} the processes have different objectives. {self.config.algorithm} reads "
                "activations from inside the featurizer, or draws unseeded numbers. Run it in one process."
            )
        self.interrupts.received = signal.Signals(int(number)).name if number else None
        return results

    def _evaluate(self) -> None:
        # Where a GPU adds in no fixed order, the copies drift apart in their last bits.
        for tensor in (*self.algorithm.parameters(), *self.algorithm.buffers()):
            if tensor.is_floating_point() and tensor.is_contiguous() and tensor.numel():
                process_group.copy_from_leader(tensor.detach())
        super()._evaluate()

    def _call(self, hook: str, *arguments: Any) -> None:
        super()._call(hook, *arguments)
        self.at.stopped_early = bool(*process_group.largest(self.at.stopped_early))
