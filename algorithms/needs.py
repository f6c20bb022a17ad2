"""What an algorithm requires, as data, so that a run can supply it or refuse before training."""

from dataclasses import dataclass
from typing import Any, Literal

from shiftzoo.core.values import convert

SAMPLERS: dict[str, dict[str, Any]] = {
    "standard": {},
    "balanced": {"uniform_over_groups": True},
    "groups": {"train_loader": "group", "uniform_over_groups": True},
}


@dataclass(frozen=True)
class Needs:
    groups: Literal["domains", "cells"] | None = None
    """The grouping that it trains on. One that needs none is still logged by cells."""
    sampler: Literal["standard", "balanced", "groups"] = "standard"
    """Its default batches: rows alike, groups alike, or equally many rows from each of several groups."""
    features: bool = False
    """Whether it acts on learned features, which a linear model lacks."""
    classification: bool = False
    unlabeled: Literal["no", "optional", "required"] = "no"

    def __post_init__(self) -> None:
        convert(self.groups, str | None, "Needs(groups=...)", ("domains", "cells"))
        convert(self.sampler, str, "Needs(sampler=...)", tuple(SAMPLERS))
        convert(self.unlabeled, str, "Needs(unlabeled=...)", ("no", "optional", "required"))

    def words(self) -> list[str]:
        flags = {"features": self.features, "classification": self.classification}
        unlabeled = {"no": [], "optional": ["unlabeled rows (optional)"], "required": ["unlabeled rows"]}
        return [*filter(None, [self.groups]), *(word for word, on in flags.items() if on), *unlabeled[self.unlabeled]]
