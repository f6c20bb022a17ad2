"""What `shiftzoo evaluate` finds. `report/` puts it into words, pictures and JSON."""

from dataclasses import dataclass
from typing import Literal

from shiftzoo.evaluation.errors import Errors
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.validation import Validations
from shiftzoo.monitoring.alarms import Alarms
from shiftzoo.monitoring.causes import Failure, Why
from shiftzoo.monitoring.disde import Decomposition
from shiftzoo.monitoring.drift import ColumnDrift
from shiftzoo.monitoring.drops import Band
from shiftzoo.monitoring.inquiry import Inquiry


@dataclass(frozen=True)
class Interval:
    """A score with the ends of its 95% interval. What is undefined is NaN."""

    score: float
    low: float
    high: float


@dataclass(frozen=True)
class OtherScore(Interval):
    """The score by another `metric` than the headline, on the new rows and on the held-out ones."""

    metric: str
    held_out: float | None


@dataclass(frozen=True)
class HeldOut(Interval):
    """The score on the run's held-out `rows`, which for an adapted run are the labels that it was given."""

    of: Literal["source", "new labels"]
    rows: int


@dataclass(frozen=True)
class Ranking(Interval):
    """The AUROC on the new rows, beside that on the held-out ones and what those foresee."""

    held_out: HeldOut | None
    expected: Interval | None


@dataclass(frozen=True)
class Group(Interval):
    """Some `rows`. The score is of those that are `labelled`."""

    name: str
    rows: int
    labelled: int
    expected: Interval | None
    """What the run's held-out rows foresee for a new domain of this size. Its interval is one of 90%."""
    lacks_events: bool
    """Whether the score needs both classes, and rests on very few rows of one."""


@dataclass(frozen=True)
class ExaminedGroup(Group):
    """A period, or all rows together. It is also searched for drift and for the causes of errors."""

    drift: list[ColumnDrift]
    drift_of_predictions: ColumnDrift | None
    errors: Errors | None
    why: Why
    failure: Failure | None

    @property
    def terms(self) -> dict[str, list[float]]:
        """Those of `why`, if it has any."""
        return self.why.terms if isinstance(self.why, Decomposition) else {}


@dataclass(frozen=True)
class Findings(ExaminedGroup):
    """The figures of all rows together, with their groups and periods, and what makes them less than they seem."""

    inquiry: Inquiry
    metric: Headline
    held_out: HeldOut | None
    held_out_decisions: dict[str, float] | None
    """For two classes: the recall, the precision and the like."""
    fallen: list[str]
    """Which of the recall and the specificity are far below the held-out ones."""
    ranking: Ranking | None
    """If the metric is an accuracy that says little of the model."""
    validation: Validations | None
    """Of the labelled rows, with their periods as the parts. Several labels have none."""
    other_scores: list[OtherScore]
    groups: list[Group]
    periods: list[ExaminedGroup]
    bands: dict[Headline, list[Band]]
    """For the metric and for the ranking, each period's score beside the interval to expect."""
    alarms: Alarms
    follows_files: bool
    """Whether the periods are dated files."""
    files: list[list[str]]
    """The paths of the rows' files, which are then grouped by period."""
    sampled_rows: int
    n_trained_on: int
    predicts_medians: bool
    """Whether the run was made for the absolute error, so that its mean need not be the target's."""
    is_blind: bool
    """Whether the run was adapted without labels, so that its held-out rows speak of another model."""
    needs_source: bool
    """Whether the run's source would let a change in the score be split into its causes."""
    summaries: Literal["whole", "rough", "none"]

    @property
    def judged_for_drift(self) -> ExaminedGroup:
        """The latest of dated files, or else all rows."""
        return self.periods[-1] if self.follows_files else self

    @property
    def leading_metrics(self) -> list[Headline]:
        """Those of the `bands`, with the ranking first if the accuracy says little."""
        return list(self.bands)[:: -1 if self.ranking else 1]
