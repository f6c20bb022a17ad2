"""The training loop of a stack. Each run's logs, best epoch and stopping are still its own `Trainer`'s business."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from shiftzoo.algorithms import SingleModelAlgorithm
from shiftzoo.core.seeding import seeded
from shiftzoo.core.tensors import as_tensors
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.models.hardware import repeatable
from shiftzoo.predictors.base import State
from shiftzoo.runs.checkpoint import DamagedCheckpoint, checkpoint_bytes, load_checkpoint
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.training.experiment import Experiment
from shiftzoo.training.fit_result import FitResult
from shiftzoo.training.fitted_network import FittedNetwork
from shiftzoo.training.interrupts import Interrupts, Signalled
from shiftzoo.training.split_evaluation import Columns, SplitResult, split_results
from shiftzoo.training.stacked.batches import StackedLoader
from shiftzoo.training.stacked.stack import Stack
from shiftzoo.training.trainer import Diverged, Trainer


class Member(Trainer):
    """The Trainer of one run in a stack, which does its arithmetic. It touches no file until the stack has ended."""

    ending: str | None = None
    """One of completed and failed, or alone if it has to be trained again by itself."""
    reason = ""

    def catch_up(self, stack: "StackTrainer", ends_epoch: bool, log: Columns, measured: dict[str, SplitResult]) -> None:
        """Move to the stack's step, and log, select and stop as a run alone would after it.

        `log` is this run's row of the training log, and `measured` its SplitResult by split, if an evaluation is due.
        """
        self.at.batch, self.at.step = stack.batch, stack.stack.t
        self._log, self._measured = log, measured
        self.algorithm.set_extra_state(self.at.step)
        try:
            self._after_step(ends_epoch)
        except Diverged as error:
            self.ending, self.reason = "failed", str(error)
        else:
            self.ending = "completed" if self.done else None

    def fitted(self) -> FitResult:
        """The result of a run that has not left the stack. Raises Diverged if it failed."""
        if self.ending == "failed":
            raise Diverged(self.reason)
        return FittedNetwork(self)

    def state(self) -> State:
        return super().state() | {"ending": [self.ending, self.reason], "said": self.console.unwritten}

    def restore(self, state: State) -> None:
        super().restore(state)
        if self.observer.logs is not None:
            self.observer.logs.rewind(state["logs"])
        (self.ending, self.reason), self.console.unwritten = state["ending"], state["said"]

    def _take_log(self) -> Columns:
        return self._log

    def _measure(self, split: str) -> SplitResult:
        return self._measured[split]

    def _save(self) -> None:
        pass


class StackTrainer:
    """Trains `members` together. It saves to `checkpoint`, and resumes from it if it exists.

    `spare` is built like the first member's experiment, and its algorithm becomes the stack's stand-in.
    """

    def __init__(self, members: Sequence[Member], spare: Experiment, checkpoint: Path | None = None) -> None:
        self.members, self.checkpoint, self.config = members, checkpoint, members[0].config
        self._spare, self.epoch, self.batch = spare, 0, 0

    def train(self) -> None:
        """Train until every member has an `ending`. After Ctrl-C or SIGTERM, save and raise Signalled."""
        runs = [cast(SingleModelAlgorithm, member.algorithm) for member in self.members]
        with repeatable(self.config.n_threads or 1), seeded(0, runs[0].device), Interrupts() as interrupts:
            loader = StackedLoader(runs)
            self.stack = Stack(cast(SingleModelAlgorithm, self._spare.algorithm), runs)
            self._restore()
            saved_at = time.monotonic()
            while self._going() and not interrupts.received:
                for parts, ends_epoch in loader.epoch(self.epoch, self.batch):
                    self.stack.step(parts)
                    self.batch += 1
                    if not self._after_step(ends_epoch):
                        continue
                    if not self._going() or interrupts.received:
                        break
                    if time.monotonic() - saved_at >= self.config.checkpoint_seconds:
                        self._save()
                        saved_at = time.monotonic()
            if interrupts.received:
                self._save()
        if interrupts.received:
            raise Signalled(f"Stopped by {interrupts.received}, after step {self.stack.t}.")

    def _going(self) -> bool:
        return any(member.ending is None for member in self.members)

    def _after_step(self, ends_epoch: bool) -> bool:
        """Let the members log and evaluate if that is due, and return whether it was."""
        stack, first = self.stack, self.members[0]
        evaluating = stack.t == first.algorithm.n_train_steps or first.evaluates_at(stack.t, ends_epoch)
        if not (evaluating or ends_epoch or first.logs_at(self.batch)):
            return False
        logs = stack.take_log()
        measured = {split: self._measure(split) for split in first.experiment.splits if evaluating}
        for place, (member, refused) in enumerate(zip(self.members, stack.refused.tolist(), strict=True)):
            if member.ending is not None:
                continue
            if refused:
                member.ending, member.reason = "alone", "one of its steps has to be skipped"
            else:
                member.catch_up(
                    self, ends_epoch, logs[place], {split: value[place] for split, value in measured.items()}
                )
        stack.optimizer.read_rates()
        if ends_epoch:
            self.epoch, self.batch = self.epoch + 1, 0
        return True

    def _measure(self, split: str) -> list[SplitResult]:
        experiment, logged = self.members[0].experiment, split != "train"
        outputs = self.stack.outputs_on(tensors_of(experiment.dataset.splits[split]), logged=logged)
        return split_results(experiment, split, outputs, self.stack.take_log() if logged else [{}] * len(outputs))

    def _save(self) -> None:
        if self.checkpoint is not None:
            state = {"members": [member.state() for member in self.members], "stack": self.stack.state_dict()}
            contents = checkpoint_bytes(state | {"at": [self.epoch, self.batch]})
            OwnedFolder(self.checkpoint.parent, "study").write(self.checkpoint, contents)

    def _restore(self) -> None:
        if self.checkpoint is None or not self.checkpoint.exists():
            return
        try:
            state = load_checkpoint(self.checkpoint)
        except DamagedCheckpoint:
            for member in self.members:
                member.console.note("The stack's checkpoint was damaged, so it started again.")
            return
        for member, own in zip(self.members, state["members"], strict=True):
            member.restore(own)
        self.stack.load_state_dict(as_tensors(state["stack"]))
        self.epoch, self.batch = state["at"]
