"""What a report is made from, wherever the runs came from."""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from shiftzoo.algorithms.composition.build_context import is_adaptation
from shiftzoo.config import Config
from shiftzoo.data.dataset import LABEL
from shiftzoo.data.encoding.suspects import giveaway_warning
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.runs.checkpoint import DamagedCheckpoint, load_checkpoint
from shiftzoo.runs.folder import RunFolder
from shiftzoo.study.goal import AVERAGE
from shiftzoo.study.ground_truth import GroundTruth
from shiftzoo.study.methods import adapter_in

_FIGURES = re.compile(r"(?<= )[-\d.,]*\d")


@dataclass(frozen=True)
class Result:
    """One run of a method's chosen settings, at its chosen epoch."""

    method: str
    domain: str
    seed: int
    trial: int
    epoch: int
    predictions: Any
    curve: list[tuple[int, float]]
    """The validation score at each epoch."""
    folder: Path | None = None
    undone: bool = False
    """Whether its test-time method was undone for some of the test rows."""
    val: dict[str, float] = field(default_factory=dict)
    """The validation scores at the chosen epoch."""


@dataclass
class Recommendation:
    """The method to train, a sentence that says why, and the command that trains it."""

    method: str
    sentence: str
    command: str
    plain_command: str = ""
    """That of ERM, where the test rows do not set the two apart."""
    rows: str = ""
    """Which rows the commands train on."""


@dataclass
class Evidence:
    """The chosen runs of each method, with the test labels of each held-out domain and notes for the reader."""

    title: str
    selection: str
    chosen_by: str
    val_metric: str
    methods: list[str]
    truths: dict[str, GroundTruth]
    results: list[Result] = field(default_factory=list)
    trials: list[dict[str, Any]] = field(default_factory=list)
    """The method, domain, trial, validation score and settings of each."""
    failures: list[dict[str, Any]] = field(default_factory=list)
    unreliable: set[str] = field(default_factory=set)
    """Methods of which a chosen run failed, so that the rest flatter them."""
    about: dict[str, str] = field(default_factory=dict)
    """A few words on each method, such as its sampler."""
    adapting: set[str] = field(default_factory=set)
    """Methods that saw inputs from outside the training split."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Those of the data, and of the chosen runs."""
    leading: list[str] = field(default_factory=list)
    """Warnings that put every score in doubt, and so come before the verdict."""
    settings: list[dict[str, Any]] = field(default_factory=list)
    """Those that the runs were made with, whose paths a page must not show."""
    recommendation: Recommendation | None = None
    repeat: str = ""
    goal: str = AVERAGE
    classes: list[str] = field(default_factory=list)
    model: str = ""
    """The title of ERM's model, unless that is a network."""

    @property
    def task(self) -> str:
        """As far as the scores go: several labels count as classification."""
        return "classification" if next(iter(self.truths.values())).classifies else "regression"

    def only_answer(self, method: str) -> str | None:
        """If each of the method's runs predicts a single class for all its test rows, words that name it."""
        answers = [np.unique(result.predictions) for result in self.results if result.method == method]
        if self.task == "regression" or not answers or any(len(answer) > 1 for answer in answers):
            return None
        truths = self.truths.values()
        if any(truth.y.ndim > 1 for truth in truths) or all(len(np.unique(truth.y)) == 1 for truth in truths):
            return None
        given = np.unique(answers)
        return f", '{self.classes[given[0]]}'" if len(given) == 1 and self.classes else ""

    def small_domains(self) -> dict[str, int]:
        """Those with too few independent test rows to judge by, and how many rows each has."""
        return {
            name: len(truth.y) for name, truth in self.truths.items() if len(np.unique(truth.units)) < FEW_TEST_ROWS
        }

    def read_classes(self, run: RunFolder) -> None:
        """Their names only adorn a sentence, so a run that cannot give them is passed over."""
        if not self.classes:
            with contextlib.suppress(DamagedCheckpoint):
                self.classes = load_checkpoint(run.schema)["fields"].get(LABEL, [])

    def note_warnings(self, method: str, summary: dict[str, Any]) -> None:
        """Add the warnings of a chosen run of `method`. Of those that differ only in their figures, one is enough."""
        if summary.get("giveaways"):
            self.leading = list(dict.fromkeys([*self.leading, giveaway_warning(summary["giveaways"])]))
        known = {_FIGURES.sub("", message) for message in (*self.leading, *self.warnings)}
        for message in summary.get("warnings", []):
            if not known & {_FIGURES.sub("", message), _FIGURES.sub("", f"{method}: {message}")}:
                self.warnings.append(f"{method}: {message}")

    def describe(self, method: str, settings: dict[str, Any], summary: dict[str, Any] | None = None) -> None:
        """Note a method's model, how it draws its batches and whether it adapts, from one of its runs."""
        if method == "ERM":
            self.model = (summary or {}).get("learner", "")
        self.about[method] = sampler_words(settings)
        if _inputs_seen(settings) or (summary or {}).get("adaptation"):
            self.adapting.add(method)


def _inputs_seen(settings: dict[str, Any]) -> str:
    """The splits besides train whose inputs a run with these settings saw, in words."""
    split = settings.get("unlabeled_split")
    seen = [str(split)] if is_adaptation(Config(unlabeled_split=split)) else []
    if adapter_in(settings):
        seen.append("test")
    return " and ".join(dict.fromkeys(seen))


def sampler_words(settings: dict[str, Any]) -> str:
    """A few words on how a run with these settings draws its batches."""
    if settings.get("train_loader") == "group":
        words = "equal shares of several groups"
    elif settings.get("uniform_over_groups") or settings.get("subsample_groups"):
        words = "groups balanced"
    else:
        words = "all rows equally often"
    seen = _inputs_seen(settings)
    return f"{words}; ADAPTATION, saw the {seen} inputs" if seen else words
