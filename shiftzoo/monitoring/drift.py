"""Whether a column of new rows differs from the training rows', and by more than the source's own parts do.

A change that `changes.py` finds counts if it is large, beyond chance, and beyond what the source's domains showed
among themselves, or its periods of about the same length. With few of those, it must lie further beyond. It is drift
only if the model leans on the column. A broken column always counts. That is one in another unit or stuck at one value;
or one with gaps, unseen categories or far values that the source hardly had, or that are now in nearly all rows;
or one with seasons that is 1.5 standard deviations off its season, and twice as far as any part of the source.

Up to 30,000 new rows are sampled, or 2,000 for a network's features. The tests of chance share a level of 1%, and count
a `--keep_together` unit as one row. Dates, the domain and time columns, and a category that only names the domain are
expected to be new, so only their gaps count.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # which loads its slow `stats` on first use
from scipy import special

from shiftzoo.data.encoding.summaries import (
    Extremes,
    Summary,
    independent_share,
)
from shiftzoo.data.encoding.usability import NEARLY_ALL
from shiftzoo.data.io.column import Mask
from shiftzoo.data.periods import span_of
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.monitoring.changes import (
    HARDLY_ANY,
    LARGE_DISTANCE,
    UNIT_FACTOR,
    Chance,
    Change,
    Factor,
    OffSeason,
    Outside,
    Share,
    Stuck,
    Unseen,
    changes_from_season,
    changes_of,
    is_stuck,
    size_of_shift,
)
from shiftzoo.monitoring.observed import Sample

LEVEL = 0.01
"""The chance that rows drawn like the training rows pass any of the tests of chance."""
_CAUSES = "unit", "unseen", "stuck"
LEANED_ON = 0.1
"""The model leans on a column that has this share of the reliance, or half of what the main column has."""
MARGIN, LEAST_MARGIN = 1.5, 1.0
"""How far a change must lie beyond the source's greatest: as a share of that, and in standard deviations on top. Both
are divided by the root of the number of the source's parts."""
PLAIN_FAULTS = {"gaps": NEARLY_ALL, "unseen": NEARLY_ALL, "commonest": NEARLY_ALL, "factor": UNIT_FACTOR}
"""The least extremes that are plain faults, even in a single domain."""


@dataclass(frozen=True)
class ColumnDrift:
    """How the column of `summary` differs. Its most telling change comes first."""

    summary: Summary
    position: int | None
    """Among the signals of a `Sample`, or None for the predictions."""
    changes: list[Change]
    reliance: float | None
    """The column's share of what the model leans on, if that is known."""
    is_leaned_on: bool

    @property
    def column(self) -> str:
        """Its name."""
        return self.summary.column

    @property
    def is_of_predictions(self) -> bool:
        """Whether it is no input, but what the model makes of them."""
        return self.position is None

    @property
    def size(self) -> float:
        """That of its greatest change."""
        return max((change.size for change in self.changes), default=0.0)

    @property
    def usual(self) -> float:
        """The greatest size of that kind of change among the source's own domains or periods."""
        return max(self.changes, key=lambda change: change.size).usual if self.changes else 0.0

    @property
    def unusual(self) -> list[Change]:
        """Its changes that were not to be expected."""
        expected = self.summary.expects_new_values
        return [change for change in self.changes if change.is_unusual and (change.kind == "gaps" or not expected)]

    @property
    def is_broken(self) -> bool:
        """Whether it seems empty, stuck, in another unit or spelt anew."""
        return any(change.is_fault for change in self.unusual)

    @property
    def is_plainly_broken(self) -> bool:
        """Whether it is nearly all empty, unknown or 0, or off by a factor of 10. No site's season does that.

        A smaller factor is as plain where the source's parts were all alike.
        """
        zero, has_parts = -self.summary.mean / self.summary.std, self.summary.usual(0)["n_parts"] > 0
        for change in (own for own in self.unusual if own.is_fault):
            match change.facts:
                case Share(share, _, None) if share >= PLAIN_FAULTS["gaps"]:
                    return True
                case Unseen(share) if share >= PLAIN_FAULTS["unseen"]:
                    return True
                case Stuck(share, value) if share >= PLAIN_FAULTS["commonest"] and abs(value - zero) <= 1e-4:
                    return True
                case Factor(factor) if not 0.1 < factor < 10 or (has_parts and change.usual < LARGE_DISTANCE):
                    return True
        return False

    @property
    def drifted(self) -> bool:
        """Whether it is broken, or has changed unusually while the model leans on it."""
        return self.is_broken or (bool(self.unusual) and self.is_leaned_on)

    def shows_fault_of(self, later: "ColumnDrift") -> bool:
        """Whether the column that is broken `later` was so here, or had that kind of change without yet seeming so."""
        has_begun = any(change.kind == later.unusual[0].kind for change in self.unusual)
        return self.position == later.position and (self.is_broken or has_begun)


def drift_of(
    summaries: list[Summary],
    sample: Sample,
    unseen: dict[str, Counter[str]],
    reliance: Mapping[str, float | None],
    new_share: float = 1.0,
    before: Sequence[ColumnDrift] = (),
) -> list[ColumnDrift]:
    """The changes of each column that can be judged: the drifted ones first, and then by their `reliance`.

    `unseen` has examples of each column's new values, and `new_share` is as for `Summary.usual`. A fault of the period
    `before` stays one while that kind of change is unusual: Celsius is far from Fahrenheit in July, and nearer later.
    """
    faults = {drift.position: [own.kind for own in drift.unusual if own.is_fault] for drift in before}
    tested = [position for position, signal in enumerate(sample.signals) if signal.size]
    chance, found = Chance(LEVEL / (4 * max(1, len(tested))), independent_share(sample.outcomes.units)), []
    least_reliance, span = min(LEANED_ON, max(filter(None, reliance.values()), default=0) / 2), span_of(sample.times)
    for position in tested:
        summary, signal = summaries[position], sample.signals[position]
        changes = list(changes_of(summary, signal, chance, unseen.get(summary.column, Counter())))
        changes += changes_from_season(summary, signal, sample.times, chance)
        judged = _against(summary.usual(span, new_share), changes, chance.rows(signal), faults.get(position, []))
        share = reliance.get(summary.column)
        found.append(ColumnDrift(summary, position, judged, share, share is None or share >= least_reliance))
    return sorted(found, key=lambda drift: (not drift.drifted, -(drift.reliance or 0), -drift.size))


def drift_of_predictions(summary: Summary | None, sample: Sample) -> ColumnDrift | None:
    """The change in the distribution of the model's predictions, if the run has their `summary`.

    They are broken only if nearly all have one value.
    """
    if summary is None or not sample:
        return None
    chance = Chance(LEVEL / 4, independent_share(sample.outcomes.units))
    changes = [
        own
        for own in changes_of(summary, sample.predicted, chance, Counter())
        if own.kind == "distribution" or (own.kind == "stuck" and own.size >= NEARLY_ALL)
    ]
    judged = _against(summary.usual(span_of(sample.times)), changes, chance.rows(sample))
    if summary.kind == "category" and len(sample) >= FEW_TEST_ROWS and not np.ptp(sample.predicted):
        judged = [Change("stuck", 1.0, True, Stuck(1.0, sample.predicted[0]), is_unusual=True, is_fault=True)]
    return ColumnDrift(summary, None, judged, None, True)


def are_alike(drift: ColumnDrift, sample: Sample, first: Mask, second: Mask) -> bool:
    """Whether the column of `drift` may well have one distribution under two masks of all rows. A gap is a value."""
    signal = sample.predicted if drift.position is None else sample.signals[drift.position]
    sides = [np.nan_to_num(signal[rows[sample.positions]], nan=np.inf) for rows in (first, second)]
    return not all(map(len, sides)) or bool(scipy.stats.ks_2samp(*sides, method="asymp").pvalue > LEVEL)


def _against(usual: Extremes, changes: list[Change], n_rows: int, lasting: Sequence[str] = ()) -> list[Change]:
    """The `changes` of so many rows, each set against the source's. Those that matter and name a cause come first.

    Those of the `lasting` kinds were faults in the period before.
    """
    judged = []
    for change in changes:
        size, is_fault = _in_source(change, usual)
        is_unusual = change.is_clear and (is_fault or _is_beyond(change.size, n_rows, size, usual["n_parts"]))
        is_fault = is_fault or (change.kind in lasting and not _has_fewer_gaps(change))
        judged.append(replace(change, usual=size, is_unusual=bool(is_unusual), is_fault=bool(is_fault)))
    return sorted(
        judged,
        key=lambda own: (not own.is_unusual, not own.is_clear, own.kind not in _CAUSES, not own.is_fault, -own.size),
    )


def _has_fewer_gaps(change: Change) -> bool:
    return change.kind == "gaps" and isinstance(change.facts, Share) and change.facts.now < change.facts.before


def _in_source(change: Change, usual: Extremes) -> tuple[float, bool]:
    """The greatest size of such a change among the source's parts, and whether this one looks like a fault."""

    def is_new(share: float, most: float) -> bool:
        return most < HARDLY_ANY or (most < 0.5 and share >= NEARLY_ALL) or (most < NEARLY_ALL and share == 1)

    match change.facts:
        case Share(now, before, None) if now > before:
            return max(0, usual["gaps"] - before), is_new(now, usual["gaps"])
        case Share(_, before, None):
            return max(0, before - usual["fewest_gaps"]), False
        case Unseen(share):
            return usual["unseen"], is_new(share, usual["unseen"])
        case Outside(share, _, is_far):
            return max(usual["outside"], usual["distance"]), is_far and is_new(share, usual["outside"])
        case Stuck(share):
            return usual["commonest"], is_stuck(share, usual["commonest"], NEARLY_ALL)
        case Factor(factor):
            return usual["distance"], max(factor, 1 / factor) > min(usual["factor"] ** 2, 10 * usual["factor"])
        case OffSeason(anomaly=anomaly):
            return size_of_shift(usual["anomaly"]), abs(anomaly) > max(1.5, 2 * usual["anomaly"])
    return usual["distance"], False


def _is_beyond(size: float, n_rows: int, usual: float, n_parts: float) -> bool:
    """Whether a `size` is well beyond the `usual` one. They are compared as shifts between normal curves."""
    if not n_parts:
        return True
    shift = 2 * special.ndtri((1 + min(usual, 1)) / 2)
    limit = 2 * special.ndtr((shift + (MARGIN * shift + LEAST_MARGIN) / math.sqrt(n_parts)) / 2) - 1
    return bool(size**2 - (1 - size**2) / n_rows > limit**2)
