"""A network that an algorithm trains step by step."""

import functools
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import torch

from shiftzoo.algorithms.composition.assembly import with_training_groups
from shiftzoo.algorithms.composition.build_context import steps_per_epoch
from shiftzoo.algorithms.composition.combination import flat_hparams, recipe_of
from shiftzoo.config import Config
from shiftzoo.core.hparams import REFERENCE_STEPS, LogUniform
from shiftzoo.core.model_names import origin
from shiftzoo.core.randomness import derive, stream
from shiftzoo.core.tensors import load_weights
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.learners.base import Learner, StackedRun
from shiftzoo.models.hardware import repeatable
from shiftzoo.predictors.base import State
from shiftzoo.runs.console import Console
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.settings import Settings
from shiftzoo.training.adapting import reported_predictions
from shiftzoo.training.compiled import is_worth_compiling
from shiftzoo.training.convergence import small_data_defaults
from shiftzoo.training.distributed import SharedTrainer
from shiftzoo.training.eval_only import evaluate_saved
from shiftzoo.training.experiment import Experiment, build_experiment
from shiftzoo.training.fit_result import FitResult, Summary
from shiftzoo.training.fitted_network import FittedNetwork, training_context
from shiftzoo.training.observer import Observer
from shiftzoo.training.protocols import PROTOCOLS, counts_steps_as_published, n_train_domains, protocol_settings
from shiftzoo.training.settings import overlay, with_defaults
from shiftzoo.training.stacked.limits import FEWEST_RUNS, most_runs, shape_of, why_cannot_stack
from shiftzoo.training.stacked.merging import Unstackable
from shiftzoo.training.stacked.trainer import Member, StackTrainer
from shiftzoo.training.trainer import Trainer


class NetworkLearner(Learner[Experiment]):
    """The learner of every `--model` that is a network."""

    stacks = True

    def prepare(self, dataset: Dataset) -> Experiment:
        experiment = self._experiment(dataset)
        if (
            self.config.supplied.record is None
            and "compile" not in self.settings
            and is_worth_compiling(experiment.algorithm)
        ):
            experiment.config = replace(experiment.config, compile=True)
        return experiment

    def _experiment(self, dataset: Dataset) -> Experiment:
        return build_experiment(replace(self.config, **self._suited_to(dataset)), dataset)

    def _suited_to(self, dataset: Dataset) -> Settings:
        return small_data_defaults(self.settings, self.config, dataset)

    def _fit(self, setup: Experiment, observer: Observer) -> FitResult:
        watch, device, leader = observer.console.stopwatch, setup.algorithm.device, self.config.supplied.leader
        with training_context(setup):
            trainer = (SharedTrainer if leader else Trainer)(setup, observer)
            if checkpoint := observer.on_first_step():
                trainer.restore(checkpoint)
            if setup.config.profile and device.type != "cpu":
                watch.wait = functools.partial(torch.accelerator.synchronize, device)
            watch.lap("building the model")
            if leader:
                leader.start(self.settings | self._suited_to(setup.source), trainer, checkpoint)
            trainer.train()
        return FittedNetwork(trainer)

    def evaluate(self, setup: Experiment, folder: RunFolder, console: Console) -> Summary:
        def predict(weights: State, rows: Rows) -> Predictions:
            load_weights(setup.algorithm, weights, folder.path)
            return reported_predictions(setup, rows)

        with training_context(setup):
            return evaluate_saved(setup, folder, console, predict)

    def is_finished(self, setup: Experiment, summary: Summary) -> bool:
        return bool(summary["steps"] >= setup.algorithm.n_train_steps or summary["stopped_early"])

    @classmethod
    def short_list(cls, dataset: Dataset) -> list[str]:
        """The best of several families by their validation scores in docs/reference/leaderboard.md."""
        classifies = dataset.task == "classification"
        if n_train_domains(dataset) < 2:
            return ["EMA", "ChiSquareDRO", "EIIL", *(["LfF"] if classifies else [])]
        return ["groupDRO", "ReWeight", "CRT", *(["LISA"] if classifies else []), "deepCORAL", "EMA"]

    @property
    def is_pretrained(self) -> bool:
        is_ours = origin(self.config.model) == "built-in" and self.config.pretrained_model_path is None
        return super().is_pretrained or not is_ours

    def check(self, dataset: Dataset, load_weights: bool = True) -> Config:
        if load_weights or not self.is_pretrained:
            return build_experiment(self.config, dataset).config
        return with_training_groups(self.config, dataset)

    def draw(self, trial: int, seed: int, dataset: Dataset) -> Settings:
        """All methods get the same rates. What the user or the algorithm's class has set is not drawn."""
        config = with_defaults(self.settings | self._suited_to(dataset))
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
        n_epochs = statistics.median(summary["best_epoch"] + 1 for summary in summaries) / math.sqrt(growth)
        length = {"n_epochs": max(1, round(n_epochs))} if self.config.n_epochs else {}
        return length | {"choose_epoch": "last", "patience": None, "eval_every": sys.maxsize}

    def most_stacked(self, dataset: Dataset, on_gpu: bool) -> int:
        return most_runs(build_experiment(self.config, dataset), on_gpu)

    @classmethod
    def fit_stacked(
        cls,
        learners: Sequence[Self],
        dataset: Dataset,
        observers: Sequence[Observer],
        checkpoints: Path,
        due: Sequence[bool],
    ) -> Iterator[StackedRun]:
        """There is a stack for each shape among them. May raise `Unstackable`."""
        shapes: dict[str, dict[int, Member]] = defaultdict(dict)
        for position, (learner, observer) in enumerate(zip(learners, observers, strict=True)):
            with observer.console.showing_warnings():
                experiment = learner._experiment(dataset)
                if reason := why_cannot_stack(experiment):
                    raise Unstackable(reason)
                observer.on_setup(experiment)
                with repeatable(experiment.config.n_threads or 1):
                    shapes[shape_of(experiment)][position] = Member(experiment, observer)
        for number, members in enumerate(shapes.values()):
            if len(members) < FEWEST_RUNS:
                yield from (StackedRun(position, None, "too few other runs have its shape") for position in members)
            elif any(due[position] for position in members):
                spare = learners[next(iter(members))]._experiment(dataset)
                StackTrainer(list(members.values()), spare, checkpoints / f"{number}.safetensors").train()
                for position, member in members.items():
                    if due[position]:
                        fitted = None if member.ending == "alone" else member.fitted
                        yield StackedRun(position, fitted, member.reason, len(members) - 1)
