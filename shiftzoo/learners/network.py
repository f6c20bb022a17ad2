"""A network that an algorithm trains step by step."""

import functools
import math
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch

from shiftzoo.algorithms.composition.assembly import check_needs
from shiftzoo.algorithms.composition.build_context import steps_per_epoch
from shiftzoo.algorithms.composition.combination import flat_hparams, recipe_of
from shiftzoo.core.errors import UserError
from shiftzoo.core.hparams import REFERENCE_STEPS, LogUniform
from shiftzoo.core.model_names import origin
from shiftzoo.core.randomness import derive, stream
from shiftzoo.core.seeding import seeded
from shiftzoo.core.tensors import load_weights
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.learners.base import Learner, StackedRun, Summary, for_fitting
from shiftzoo.learners.network_stack import train_stacks
from shiftzoo.models.hardware import repeatable
from shiftzoo.predictors.algorithm import algorithm_predictions
from shiftzoo.predictors.base import Predictor
from shiftzoo.runs import display
from shiftzoo.runs.console import Console
from shiftzoo.runs.files import json_bytes
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.record import make_record
from shiftzoo.runs.settings import Settings
from shiftzoo.training import outputs
from shiftzoo.training.adapting import reported_outputs
from shiftzoo.training.compiled import repays
from shiftzoo.training.convergence import small_data_defaults
from shiftzoo.training.eval_only import evaluate_saved
from shiftzoo.training.experiment import Experiment, build_experiment
from shiftzoo.training.profile import profile_text
from shiftzoo.training.protocols import PROTOCOLS, counts_steps_as_published, protocol_settings
from shiftzoo.training.settings import overlay, with_defaults
from shiftzoo.training.stacked.limits import most_runs
from shiftzoo.training.trainer import Trainer


class NetworkLearner(Learner[Experiment]):
    """The learner of every `--model` that is a network."""

    stacks = True

    def fit(self, dataset: Dataset) -> Predictor:
        with tempfile.TemporaryDirectory() as scratch:
            self.train(self.prepare(for_fitting(dataset)), RunFolder(Path(scratch)), Console(quiet=True), None)
            return Predictor.load(Path(scratch), self.config.device, self.config.supplied.model)

    def prepare(self, dataset: Dataset) -> Experiment:
        self._suited = small_data_defaults(self.settings, self.config, dataset)
        self.config.fill_in(**self._suited)
        return build_experiment(self.config, dataset)

    def train(self, setup: Experiment, folder: RunFolder, console: Console, record: dict[str, Any] | None) -> Summary:
        if record is None and "compile" not in self.settings and repays(setup.algorithm):
            self.config.fill_in(compile=True)
        leader = self.config.supplied.leader
        new_trainer = functools.partial(leader.trainer, self.settings | self._suited) if leader else Trainer
        with _repeatable(setup):
            trainer = new_trainer(setup, folder, console)
            return _start(trainer, make_record(setup, self.settings)) if record is None else _resume(trainer, record)

    def evaluate(self, setup: Experiment, folder: RunFolder, console: Console) -> Summary:
        return evaluate_run(setup, folder, console)

    def is_finished(self, setup: Experiment, summary: Summary) -> bool:
        return bool(summary["steps"] >= setup.algorithm.n_train_steps or summary["stopped_early"])

    @classmethod
    def short_list(cls, dataset: Dataset) -> list[str]:
        """docs/leaderboard.md says how validation scores chose these."""
        classifies = dataset.task == "classification"
        if (dataset.domains.counts(dataset.splits["train"].metadata) > 0).sum() < 2:
            return ["EMA", "ChiSquareDRO", "EIIL", *["LfF"] * classifies]
        return ["groupDRO", "ReWeight", "CRT", *["LISA"] * classifies, "deepCORAL", "EMA"]

    @property
    def is_pretrained(self) -> bool:
        is_ours = origin(self.config.model) == "built-in" and self.config.pretrained_model_path is None
        return super().is_pretrained or not is_ours

    def check(self, dataset: Dataset, load_weights: bool = True) -> None:
        (build_experiment if load_weights or not self.is_pretrained else check_needs)(self.config, dataset)

    def draw(self, trial: int, seed: int, dataset: Dataset) -> Settings:
        """All methods get the same rates. What the user or the algorithm's class has set is not drawn."""
        config = with_defaults(self.settings | small_data_defaults(self.settings, self.config, dataset))
        drawn: Settings = {"lr": config.lr, "weight_decay": config.weight_decay}
        if trial == 0:
            return drawn
        seed = derive(seed, "trial", trial)
        fixed = overlay(recipe_of(self.settings).defaults(), self.settings)
        if config.protocol in PROTOCOLS:
            found = protocol_settings(self.settings, self.config, dataset, trial)
            drawn |= {name: found[name] for name in ("lr", "weight_decay", "batch_size") if name in found}
            if "model_kwargs" in found:
                own = self.settings.get("model_kwargs", {})
                drawn["model_kwargs"] = {"dropout": found["model_kwargs"]["dropout"]} | own
        else:
            if "lr" not in fixed:
                drawn["lr"] *= LogUniform(0.1, 10).draw(stream(seed, "lr"))
            if "weight_decay" not in fixed:
                drawn["weight_decay"] = LogUniform(1e-6, 1e-2).draw(stream(seed, "weight_decay"))
        n_steps = config.n_steps or steps_per_epoch(config, dataset) * (config.n_epochs or 1)
        recipe = recipe_of(fixed).under(config.method_protocol, searching=True)
        if counts_steps_as_published(self.settings, config):
            n_steps = REFERENCE_STEPS
        recipe = recipe.drawn(seed, n_steps, drawn["lr"], config.hparam_defaults == "small")
        return drawn | {"hparams": flat_hparams(recipe, config.algorithm)}

    def refit_settings(self, summaries: Sequence[Summary], growth: float) -> Settings:
        """The folds' best number of steps grows with the root of the rows, and every row is seen."""
        n_epochs = statistics.median(it["best_epoch"] + 1 for it in summaries) / math.sqrt(growth)
        length = {"n_epochs": max(1, round(n_epochs))} if self.config.n_epochs else {}
        return length | {"choose_epoch": "last", "patience": None, "eval_every": sys.maxsize}

    def most_stacked(self, dataset: Dataset, on_gpu: bool) -> int:
        return most_runs(build_experiment(self.config, dataset), on_gpu)

    @classmethod
    def train_stacked(
        cls, learners: Sequence[Self], dataset: Dataset, checkpoints: Path, due: Sequence[bool]
    ) -> Iterator[StackedRun]:
        return train_stacks(learners, dataset, checkpoints, due)


def evaluate_run(experiment: Experiment, folder: RunFolder, console: Console) -> Summary:
    """Score the saved weights of the run in `folder` with the algorithm of `experiment`."""

    def predict(weights: dict[str, Any], rows: Rows) -> Predictions:
        load_weights(algorithm := experiment.algorithm, weights, folder.path)
        return algorithm_predictions(algorithm, experiment.dataset, reported_outputs(experiment, rows))

    with _repeatable(experiment):
        return evaluate_saved(experiment, folder, console, predict)


@contextmanager
def _repeatable(experiment: Experiment) -> Iterator[None]:
    config = experiment.config
    with repeatable(config.n_threads or 1), seeded(derive(config.seed, "training"), experiment.algorithm.device):
        yield


def _start(trainer: Trainer, record: dict[str, Any]) -> Summary:
    outputs.begin(trainer, record)
    trainer.console.note(display.settings_text(trainer.experiment))
    try:
        return _train(trainer)
    except UserError:
        if trainer.at.step <= 1:  # such as a plugin's mistake: leave nothing in the way of the next attempt
            trainer.folder.clear()
        raise


def _resume(trainer: Trainer, record: dict[str, Any]) -> Summary:
    experiment, folder, console = trainer.experiment, trainer.folder, trainer.console
    n_epochs = experiment.config.n_epochs
    kept = [folder.config] if n_epochs == record["n_epochs"] else []
    needed = folder.needed_by(experiment.config, experiment.splits)
    folder.check_free(path for path in needed if path not in kept)
    if (state := folder.latest_checkpoint(record.get("checkpoint_seconds", 0) > 0)) is None:
        if folder.stored_summary().get("status") == "completed":
            raise UserError(f"{folder.last} was not kept, so the run cannot be made longer. Start a new one.")
        trainer.logs.rewind({})
        console.say("The run was stopped before its first checkpoint, so it starts from the beginning.")
    else:
        trainer.restore(state)
        console.say(f"Resuming after step {trainer.at.step}.")
    if n_epochs != record["n_epochs"]:
        folder.write(folder.config, json_bytes(record | {"n_epochs": n_epochs}))
    folder.remove(folder.owned("report"))  # it describes the run as it was
    return _train(trainer)


def _train(trainer: Trainer) -> Summary:
    watch = trainer.console.stopwatch
    try:
        trainer.console.note("")
        outputs.introduce(trainer)
        outputs.note_running(trainer)
        trainer.console.say(display.introduction(trainer.experiment))
        if trainer.config.profile and (device := trainer.algorithm.device).type != "cpu":
            watch.wait = functools.partial(torch.accelerator.synchronize, device)
        watch.lap("building the model")
        trainer.train()
        summary = outputs.finish(trainer)
        watch.lap("final predictions and files")
        if trainer.config.profile:
            trainer.console.say(f"\n{profile_text(watch, trainer.config, trainer.algorithm.device)}")
        return summary
    except Exception as error:
        outputs.note_failure(trainer, error)
        raise
