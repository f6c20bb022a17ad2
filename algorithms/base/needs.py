"""What an algorithm requires, as data, so that a run can supply it or refuse before training."""

from dataclasses import dataclass
from typing import Any, Literal

from shiftzoo.core.errors import UserError
from shiftzoo.core.values import convert

SAMPLERS: dict[str, dict[str, Any]] = {
    "standard": {},
    "balanced": {"uniform_over_groups": True},
    "subsampled": {"subsample_groups": True},
    "groups": {"train_loader": "group", "uniform_over_groups": True},
}
PLAIN_SAMPLER: dict[str, Any] = {
    "train_loader": "standard",
    "uniform_over_groups": False,
    "subsample_groups": False,
    "n_groups_per_batch": None,
    "distinct_groups": None,
}
"""The settings under which batches do not depend on groups."""


@dataclass(frozen=True)
class Needs:
    """What an algorithm requires of a run. The run supplies it, or is refused before it trains.

    Example:
        >>> from shiftzoo.algorithms import IRM
        >>> IRM.needs.groups, IRM.needs.sampler
        ('domains', 'groups')
    """

    groups: Literal["domains", "cells", "attributes", "classes"] | None = None
    """The grouping that it trains on; attributes are the cells without the label. With none it is logged by cells."""
    sampler: Literal["standard", "balanced", "subsampled", "groups"] = "standard"
    """Its default batches: rows alike, groups alike, groups cut to one size, or equal shares of several groups."""
    features: bool = False
    """Whether it acts on learned features, which a linear model lacks."""
    classification: bool = False
    """Whether the target must be classes."""
    unlabeled: Literal["no", "optional", "required"] = "no"
    """Whether its training batches come with unlabeled rows, whose outputs and features are then in `results`."""
    views: Literal["same", "strong", "both"] = "same"
    """Unlabeled rows are augmented like the others; or strongly; or weakly, with a strong view in `x_strong`."""
    augments_images: bool = False
    """Whether RandAugment is its default for labeled images."""
    held_out: bool = False
    """Whether it trains on half of the validation rows."""
    whole_groups: bool = False
    """Whether a prediction depends on the other rows of its group, so that evaluation must batch by group."""
    support: int = 0
    """With `whole_groups`: every evaluation batch has the same so many rows of its group, unlabeled, in `support`."""
    eval_gradients: bool = False
    """Whether it takes gradients in order to predict."""
    one_process: bool = False
    """Whether it reads activations from inside the featurizer, of which a process has only those of its own rows."""
    norm_layers: Literal["BatchNorm", "normalization layers"] | None = None
    """For a test-time method: the layers that it adapts."""
    source_rows: bool = False
    """For a test-time method: whether it reads the model's predictions for held-out source rows, and their labels."""
    images: bool = False
    """Whether its inputs must be images."""
    regression: bool = False
    """Whether the target must be a number."""

    def __post_init__(self) -> None:
        convert(self.groups, str | None, "Needs(groups=...)", ("domains", "cells", "attributes", "classes"))
        convert(self.sampler, str, "Needs(sampler=...)", tuple(SAMPLERS))
        convert(self.unlabeled, str, "Needs(unlabeled=...)", ("no", "optional", "required"))
        convert(self.views, str, "Needs(views=...)", ("same", "strong", "both"))
        if self.support and not self.whole_groups:
            raise UserError("Needs(support=...) takes its rows from a group, so add whole_groups=True.")

    def words(self) -> list[str]:
        """The needs as short phrases, for listings."""
        flags = {
            self.groups or "": self.groups is not None,
            "features": self.features,
            "classification": self.classification,
            "regression": self.regression,
            "images": self.images,
            "unlabeled rows": self.unlabeled == "required",
            "unlabeled rows (optional)": self.unlabeled == "optional",
            "half of val": self.held_out,
            "domains at test time": self.whole_groups,
            self.norm_layers or "no layers": self.norm_layers is not None,
            "held-out source rows": self.source_rows,
        }
        return [word for word, on in flags.items() if on]
