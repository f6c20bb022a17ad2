"""What a report is made from, wherever the runs came from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shiftzoo.core.config import Config
from shiftzoo.study.truth import Truth
from shiftzoo.training.context import is_adaptation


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


@dataclass
class Recommendation:
    method: str
    sentence: str
    command: str
    plain_command: str = ""
    """That of ERM, where the test rows do not set the two apart."""


@dataclass
class Evidence:
    title: str
    selection: str
    chosen_by: str
    val_metric: str
    methods: list[str]
    truths: dict[str, Truth]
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
    recommendation: Recommendation | None = None
    repeat: str = ""

    def describe(self, method: str, settings: dict[str, Any]) -> None:
        self.about[method] = sampler_words(settings)
        if _adapts(settings):
            self.adapting.add(method)


def _adapts(settings: dict[str, Any]) -> bool:
    return is_adaptation(Config(unlabeled_split=settings.get("unlabeled_split")))


def sampler_words(settings: dict[str, Any]) -> str:
    if settings.get("train_loader") == "group":
        words = "equal shares of several groups"
    elif settings.get("uniform_over_groups") or settings.get("subsample_groups"):
        words = "groups balanced"
    else:
        words = "all rows equally often"
    return words + f"; ADAPTATION, saw the {settings.get('unlabeled_split')} inputs" * _adapts(settings)
