"""What a report is made from, wherever the runs came from."""

from dataclasses import dataclass, field
from typing import Any

from shiftzoo.study.truth import Truth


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


@dataclass
class Recommendation:
    method: str
    sentence: str
    command: str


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
    notes: list[str] = field(default_factory=list)
    recommendation: Recommendation | None = None
    repeat: str = ""


def sampler_words(settings: dict[str, Any]) -> str:
    if settings.get("train_loader") == "group":
        words = "equal shares of several groups"
    elif settings.get("uniform_over_groups") or settings.get("subsample_groups"):
        words = "groups balanced"
    else:
        words = "rows alike"
    adapts = settings.get("unlabeled_split") not in (None, "train", "train_unlabeled")
    return words + f"; ADAPTATION, saw the {settings.get('unlabeled_split')} inputs" * adapts
