"""The training loop: step, log, evaluate every split, keep the best, save."""

import dataclasses
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.algorithms.composition.build_context import is_adaptation
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.errors import RunFailed, UserError, warn
from shiftzoo.core.seeding import global_state, set_global_state
from shiftzoo.core.tensors import as_tensors, copied, load_weights
from shiftzoo.data.batch import Batch
from shiftzoo.data.loader import TrainLoader
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.predictors.base import State
from shiftzoo.runs.display import evaluation_line
from shiftzoo.runs.record import JUDGED_SPLITS, overall
from shiftzoo.training.adapting import adapted
from shiftzoo.training.callbacks import Progress, TensorBoard
from shiftzoo.training.compiled import CompiledStep, can_compile_whole, first_line
from shiftzoo.training.deferred_checks import DeferredChecks
from shiftzoo.training.divergence import LossWatch, too_many_skips
from shiftzoo.training.experiment import Experiment
from shiftzoo.training.fit_result import History, Summary
from shiftzoo.training.interrupts import Interrupts, Signalled
from shiftzoo.training.observer import Observer
from shiftzoo.training.prefetch import batches_for
from shiftzoo.training.row_monitor import log_row_losses
from shiftzoo.training.split_evaluation import Columns, SplitResult, split_results
from shiftzoo.training.wide_tables import for_network

ROWS_FOR_STARTING_LOSS = 256


class Diverged(RunFailed):
    """The loss blew up, or too many steps had to be skipped."""


@dataclass
class Position:
    """How far a run has got."""

    epoch: int = 0
    batch: int = 0
    """Batches done in this epoch."""
    step: int = 0
    """Steps done in the run, skipped ones included."""
    stopped_early: bool = False


@dataclass
class Best:
    """The first evaluation with the best validation score so far."""

    score: float | None = None
    epoch: int | None = None
    step: int | None = None
    evaluations_since: int = 0
    splits: dict[str, Columns] = field(default_factory=dict)
    weights: State = field(default_factory=dict)
    undone: list[str] = field(default_factory=list)
    """A sentence for each test domain in which a test-time method was undone."""

    def beaten_by(self, score: float, decreasing: bool) -> bool:
        """Whether `score` is finite and better than the best so far. With `decreasing`, lower is better."""
        if not math.isfinite(score):
            return False
        return self.score is None or (score < self.score if decreasing else score > self.score)


class Trainer:
    """Trains `experiment` and keeps its `best` evaluation. Its logs and checkpoints go to `observer`."""

    def __init__(self, experiment: Experiment, observer: Observer) -> None:
        self.experiment, self.observer, self.console = experiment, observer, observer.console
        self.config, self.dataset, self.algorithm = experiment.config, experiment.dataset, experiment.algorithm
        observer.progress = self.progress
        self.at, self.best = Position(), Best()
        self.history: History = []
        self.val_losses: list[float] = []
        """At each evaluation of the current stage."""
        self._lap = self.console.stopwatch.lap
        self._saved_at, self.interrupts = time.monotonic(), Interrupts()
        self._train_outputs: Tensor | None = None
        self._undone: list[str] = []
        self._compiled = (
            CompiledStep(self.algorithm) if self.config.compile and can_compile_whole(self.algorithm) else None
        )
        self.callbacks = list(self.config.supplied.callbacks)
        if self.config.tensorboard and observer.folder is not None:
            self.callbacks.append(TensorBoard(observer.folder.path / "tensorboard"))
        train = tensors_of(self.dataset.splits["train"])
        sample = train.take(torch.arange(0, len(train), 1 + len(train) // ROWS_FOR_STARTING_LOSS))
        self.watch = LossWatch(self.algorithm.loss.mean(outputs_on(self.algorithm, sample), sample.y).item())

    @property
    def done(self) -> bool:
        """Whether the run has taken all its steps, or has been stopped early."""
        spent = self.at.step >= self.algorithm.n_train_steps and not self.algorithm.stage_over
        return self.at.stopped_early or self.algorithm.finished or spent

    def progress(self) -> Summary:
        """What `summary.json` says of how far training went."""
        at, algorithm = self.at, self.algorithm
        return {
            "adaptation": is_adaptation(self.config),
            "steps": at.step,
            "skipped_steps": algorithm.skips.total,
            "stopped_early": at.stopped_early or (self.done and at.step < algorithm.n_train_steps),
        }

    def train(self) -> None:
        """Train from the current position until the run is done. Raises Diverged or Signalled if it cannot be."""
        progress = self.console.progress_bar(self.at.step, self.algorithm.n_train_steps, self.config.progress_bar)
        self._unchecked = DeferredChecks(self.algorithm, self._state_in_memory, self._restore_in_memory)
        with self.interrupts, progress:
            self._call("on_fit_start")
            while not self.done:
                if self.at.batch == 0:
                    self._call("on_epoch_start")
                self._go_through_epoch(progress)
            self._call("on_fit_end")
        for sentence in self.best.undone:
            warn(sentence)

    def _go_through_epoch(self, progress: Any) -> None:
        """Train to the end of the epoch, or of the run or its stage if that comes sooner."""
        at, algorithm, loader = self.at, self.algorithm, self.algorithm.train_loader()
        stage = algorithm.stage
        if type(loader) is TrainLoader and not (loader.view or loader.strong_view):
            loader = dataclasses.replace(loader, rows=for_network(algorithm, loader.rows))
        for batch in batches_for(algorithm.device, loader, at.epoch, at.batch):
            self._lap("making batches")
            self._unchecked.before_step()
            self._update(batch)
            self._lap("training steps")
            at.batch += 1
            if batch.ends_epoch or at.batch % self.config.gradient_accumulation_steps == 0:
                at.step += 1
                if self._anything_due(batch.ends_epoch):
                    if not self._unchecked.hold():
                        return
                    self._after_step(batch.ends_epoch)
                    if self.done or algorithm.stage != stage:
                        return
                progress.update(at.step - progress.n)

    def _update(self, batch: Batch) -> Results:
        try:
            return (self._compiled or self.algorithm).update(batch)
        except RuntimeError as error:
            if not self.config.compile or self.at.step > 0:
                raise
            raise UserError(
                f"The first step failed under --compile ({first_line(error)}). Pass --compile false."
            ) from error

    def _anything_due(self, ends_epoch: bool) -> bool:
        at, algorithm = self.at, self.algorithm
        return bool(
            ends_epoch
            or self.logs_at(at.batch)
            or self.evaluates_at(at.step, ends_epoch)
            or self._checkpoints_at(at.step)
            or self.interrupts.received
            or algorithm.skips.in_a_row
            or algorithm.stage_over
            or self.done
        )

    def logs_at(self, batch: int) -> bool:
        """Whether a row of the training log is due after this many batches of an epoch."""
        return batch % (self.config.log_every * self.config.gradient_accumulation_steps) == 0

    def evaluates_at(self, step: int, ends_epoch: bool) -> bool:
        """Whether an evaluation is due, other than the one at the end."""
        return step % self.config.eval_every == 0 if self.config.eval_every else ends_epoch

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            progress = Progress(self.algorithm, Path(str(self.config.log_dir)), self.at.epoch, self.at.step, self._stop)
            getattr(callback, hook)(progress, *arguments)

    def _stop(self) -> None:
        self.at.stopped_early = True

    def _after_step(self, ends_epoch: bool) -> None:
        """Do what is due, in the order on which resuming relies: log, evaluate, move on, and only then save."""
        at, algorithm = self.at, self.algorithm
        done, stage_over = self.done, algorithm.stage_over
        fault = too_many_skips(algorithm.skips, at.step, at_end=done)
        evaluating = done or stage_over or self.evaluates_at(at.step, ends_epoch)
        if fault or evaluating or ends_epoch or self.logs_at(at.batch):
            self._log_training()
        self._fail_if(fault)
        if evaluating:
            self._evaluate()
        if self.config.monitor_rows and (ends_epoch or self.done or at.step >= algorithm.n_train_steps):
            outputs = self._train_outputs if evaluating else None
            log_row_losses(self.observer.logs, self.experiment, at.epoch, outputs)
        if ends_epoch:
            algorithm.step_schedulers(is_epoch=True)
            self._keep_epoch()
        if stage_over:
            self._next_stage()
        if ends_epoch or self.done:
            self._call("on_epoch_end")
        if ends_epoch:
            at.epoch, at.batch = at.epoch + 1, 0
        self._save_if_due(evaluating or ends_epoch or self._checkpoints_at(at.step))

    def _log_training(self) -> None:
        row = {"epoch": self.at.epoch, "batch": self.at.batch, **self._take_log(), **self._stage()}
        self.observer.log("train_algo.csv", row)
        self._lap("the training log")

    def _next_stage(self) -> None:
        self.algorithm.advance()
        self.val_losses = []
        self._lap("work between stages")
        if self.algorithm.finished:  # the last stage takes no steps
            self._check_skips()
            self._evaluate()
            self._keep_epoch()

    def _checkpoints_at(self, step: int) -> bool:
        return self.config.checkpoint_every is not None and step % self.config.checkpoint_every == 0

    def _save_if_due(self, due: bool) -> None:
        """A signal always saves, and then ends the run."""
        config, signal = self.config, self.interrupts.received
        recent = time.monotonic() - self._saved_at < config.checkpoint_seconds and not (self.done and config.save_last)
        if signal or (due and not recent):
            self._save()
            self._lap("checkpoints")
        if signal and not self.done:
            advice = "add --resume in place of --overwrite" if config.overwrite else "add --resume"
            raise Signalled(f"Stopped by {signal} and saved after step {self.at.step}. To continue, {advice}.")

    def _keep_epoch(self) -> None:
        folder = self.observer.folder
        if folder is not None and self.config.save_step and (self.at.epoch + 1) % self.config.save_step == 0:
            folder.save(folder.epoch_weights(self.at.epoch), self.algorithm.state_dict())

    def _stage(self) -> dict[str, Any]:
        return {} if self.algorithm.stage is None else {"stage": self.algorithm.stage}

    def _evaluate(self) -> None:
        at, config = self.at, self.config
        place = ({"step": at.step} if config.n_steps or config.eval_every else {}) | self._stage()
        self._call("on_evaluation_start")
        scores, columns, kept = {}, {}, {}
        for split in self.experiment.splits:
            found = self._measure(split)
            scores[split], columns[split] = found.scores, found.log | found.scores
            self.observer.log(f"{split}_eval.csv", {"epoch": at.epoch, **found.scores, **place})
            if found.decisions is not None:
                kept[split] = found.decisions
            if split == "train":
                train_loss = found.loss
            else:
                row = {"epoch": at.epoch, "batch": found.n_batches, **found.log, **place}
                self.observer.log(f"{split}_algo.csv", row)

        self.val_losses.append(columns["val"].get("loss_avg", math.nan))
        self._fail_if(self.watch.check(train_loss, at.step, at_end=self.done))
        if config.keep_history and self.watch.far_since is None and self.algorithm.selectable:
            judged = {split: overall(row, config) for split, row in columns.items() if split in JUDGED_SPLITS}
            undone = {"undone": True} if self._undone else {}
            self.history.append({"epoch": at.epoch, **judged, **kept, **undone})
        improved = self._select(columns["val"][str(config.val_metric)], scores)
        if at.stopped_early:
            self._check_skips()
        if config.scheduler_metric_name is not None:
            followed = columns[config.scheduler_metric_split][config.scheduler_metric_name]
            if not math.isnan(followed):  # as it is in a stage that lacks this score
                self.algorithm.observe(followed)
        self._call("on_evaluation_end", {"train": columns["train"], "val": columns["val"]})
        when = f"Epoch [{at.epoch}]" + "".join(f" {name} {value}" for name, value in place.items())
        mark = "   best" if improved and config.choose_epoch == "best" else ""
        self.console.say(f"{when}: {evaluation_line(self.dataset, scores, train_loss)}{mark}")
        self._lap("evaluation")

    def _measure(self, split: str) -> SplitResult:
        rows, logged = self.dataset.splits[split], split != "train"
        outputs = self.experiment.outputs(rows, logged)
        if split == "test":
            outputs, self._undone = adapted(self.experiment, rows, outputs)
        if self.config.monitor_rows and split == "train":
            self._train_outputs = outputs
        return split_results(self.experiment, split, outputs.unsqueeze(0), [self._take_log() if logged else {}])[0]

    def _select(self, value: float, scores: dict[str, Columns]) -> bool:
        if self.watch.far_since is not None or not self.algorithm.selectable:
            return False
        if self.config.choose_epoch == "last" or self.best.beaten_by(value, bool(self.config.val_metric_decreasing)):
            weights = copied(self.algorithm.state_dict())
            self.best = Best(value, self.at.epoch, self.at.step, 0, scores, weights, self._undone)
            return True
        self.best.evaluations_since += 1
        if self.config.patience and self.best.epoch is not None:
            self.at.stopped_early |= self.best.evaluations_since >= self.config.patience
        return False

    def _take_log(self) -> Columns:
        row = self.algorithm.get_log()
        self.algorithm.reset_log()
        return row

    def _check_skips(self) -> None:
        """Fail if too many steps were skipped, in a run that ends other than at its last step."""
        self._fail_if(too_many_skips(self.algorithm.skips, self.at.step, at_end=True))

    def _fail_if(self, fault: str | None) -> None:
        if fault:
            raise Diverged(
                f"The run diverged in epoch {self.at.epoch}, at step {self.at.step}: {fault}. "
                "Try a lower --lr, a smaller penalty weight, or --max_grad_norm 1."
            )

    def _save(self) -> None:
        self._saved_at, folder = time.monotonic(), self.observer.folder
        if folder is None:
            return
        folder.save(folder.last, self.state(), keep_old_as=folder.previous)
        if self.config.save_best and self.best.step == self.at.step:
            folder.save(folder.best, self.best.weights)

    def state(self) -> State:
        """Everything that a checkpoint needs to continue the run exactly."""
        return self._state_in_memory() | {
            "logs": self.observer.logs.mark() if self.observer.logs else {},
            "best": vars(self.best),
            "watch": vars(self.watch),
            "history": self.history,
            "val_losses": self.val_losses,
        }

    def restore(self, state: State) -> None:
        """Go back to what `state` gave. The observer cuts its own logs back to that point."""
        self.history, self.val_losses = state.get("history", []), state.get("val_losses", [])
        state = as_tensors(state)
        self._restore_in_memory(state)
        self.best, self.watch = Best(**state["best"]), LossWatch(**state["watch"])

    def _state_in_memory(self) -> State:
        """What steps alone change."""
        return {
            "algorithm": self.algorithm.state_dict(),
            "training": self.algorithm.training_state(),
            "random": global_state(self.algorithm.device),
            "at": vars(self.at),
        }

    def _restore_in_memory(self, state: State) -> None:
        load_weights(self.algorithm, state["algorithm"], Path(str(self.config.log_dir), "last.safetensors"))
        self.algorithm.load_training_state(state["training"])
        set_global_state(state["random"], self.algorithm.device)
        self.at = Position(**state["at"])
