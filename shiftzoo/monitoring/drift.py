"""Whether a column of new rows differs from the training rows'. A change must be both large and beyond chance.

Up to 30,000 new rows are sampled, or 2,000 for a network's features. The tests of chance share a level of 1%, and count
a `--keep_together` unit as one row. Dates, the domain and time columns, and a category that only names the domain are
expected to be new, so only their gaps count.

Changes:
    a number's distribution: The Kolmogorov-Smirnov distance, which is large from 0.2
    the categories' shares: The total variation distance, large from 0.2
    another unit: Four quantiles of the absolute values all moved by about one factor of 1.5 or more, or all values are
        ten times training's greatest
    unseen categories, gaps, numbers far outside training's range: The change in their share of the rows, large from 0.1
    images, text and vectors: The greatest distance along the training features' eight main directions, or away from
        those, large from 0.2
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special, stats

from shiftzoo.core.arrays import Ints
from shiftzoo.data.encoding.categories import UNSEEN, nameable
from shiftzoo.data.encoding.signals import PROJECTED
from shiftzoo.data.encoding.summaries import (
    Summary,
    independent_share,
    magnitudes,
    quantiles_of,
    shares_at,
)

LARGE_DISTANCE = 0.2
"""Between two distributions: the share of the rows that would have to move. Half a standard deviation is 0.2."""
LARGE_SHARE = 0.1
"""Of rows with a new kind of value: an unseen category, a gap, or a number far outside the training range."""
FALSE_ALARMS = 0.01
"""The chance that rows drawn like the training rows pass any of the tests of chance."""
UNIT_FACTOR, FAR_OUT = 1.5, 6


class Share(NamedTuple):
    """The share of the rows that are missing, or that have the `category`: now and in training."""

    now: float
    before: float
    category: str | None = None


class Unseen(NamedTuple):
    """The share of the rows whose category training lacked, and those of the categories that may be named."""

    share: float
    names: list[str]


class Quantiles(NamedTuple):
    """The three quartiles, now and in training; or, for a run that knows no more, the mean alone."""

    now: Sequence[float]
    before: Sequence[float]


class Tail(NamedTuple):
    """The share of the rows above `bound`, or with `inclusive` at least as great: now and in training."""

    now: float
    before: float
    bound: float
    inclusive: bool


class Outside(NamedTuple):
    """The share of the rows well beyond the `ends` of training's range, or without those `FAR_OUT` from its mean."""

    share: float
    ends: Sequence[float] = ()


class Factor(NamedTuple):
    """How many times as great the values have become."""

    factor: float


Facts = Share | Unseen | Quantiles | Tail | Outside | Factor | None
"""What shows a change. A column's values are standardized here. Vectors and texts have nothing to show."""


@dataclass(frozen=True)
class Change:
    """One way in which a column differs."""

    kind: Literal["distribution", "unit", "range", "unseen", "gaps"]
    size: float
    """From 0 to 1."""
    is_clear: bool
    """Whether it is large and beyond chance."""
    facts: Facts


@dataclass(frozen=True)
class ColumnDrift:
    """How the column of `summary` differs. Its most telling change comes first."""

    summary: Summary
    changes: list[Change]
    is_expected: bool
    """Whether it is bound to have new values, as a date is."""
    reliance: float | None = None

    @property
    def column(self) -> str:
        """Its name."""
        return str(self.summary["column"])

    @property
    def size(self) -> float:
        """That of its greatest change."""
        return max((change.size for change in self.changes), default=0.0)

    @property
    def drifted(self) -> bool:
        """Whether it has a clear change that was not to be expected."""
        return any(change.is_clear and (change.kind == "gaps" or not self.is_expected) for change in self.changes)


@dataclass(frozen=True)
class Chance:
    """The `level` of each test, and how many independent rows each new row is `worth`."""

    level: float
    worth: float

    def rows(self, values: Any) -> int:
        """How many independent rows these are."""
        return math.ceil(self.worth * len(values))

    def is_passed_by(self, distance: float, n: int, values: Any, n_tests: int = 1) -> bool:
        """Whether a Kolmogorov-Smirnov distance between `n` rows and these is large, and beyond chance."""
        usual = math.sqrt(-math.log(self.level / n_tests / 2) / 2 * (1 / n + 1 / self.rows(values)))
        return distance >= max(LARGE_DISTANCE, usual)


def drift_of(
    summaries: list[Summary],
    signals: list[Any],
    units: Ints | None,
    unseen: dict[str, Counter[str]],
    expected: set[str],
) -> list[ColumnDrift]:
    """The changes of each column that can be judged.

    `units` are those of the signals' rows, if they have any. `unseen` has examples of each column's new values. The
    columns in `expected` are bound to have new values.
    """
    tested = [(summary, signal) for summary, signal in zip(summaries, signals, strict=True) if signal.size]
    chance, found = Chance(FALSE_ALARMS / (4 * max(1, len(tested))), independent_share(units)), []
    for summary, signal in tested:
        changes = sorted(_changes(summary, signal, chance, unseen.get(summary["column"])), key=_rank)
        is_expected = summary["column"] in expected or summary["kind"] == "date" or summary.get("names_domain", False)
        found.append(ColumnDrift(summary, changes, is_expected))
    return found


def _rank(change: Change) -> tuple[bool, bool, float]:
    return not change.is_clear, change.kind != "unit" and change.kind != "unseen", -change.size


def _changes(summary: Summary, signal: Any, chance: Chance, unseen: Counter[str] | None) -> Iterator[Change]:
    n = summary["n"]
    if summary["kind"] in PROJECTED:
        size = max(map(_distance, summary["distributions"], signal.T))
        yield Change("distribution", size, chance.is_passed_by(size, n, signal, signal.shape[1]), None)
        return
    values, gaps = signal[~np.isnan(signal)], float(np.isnan(signal).mean())
    if summary["gaps"] is not None and gaps != summary["gaps"]:
        yield _of_share("gaps", summary["gaps"], n, gaps, signal, chance, Share(gaps, summary["gaps"]))
    n = math.ceil(n * (1 - (summary["gaps"] or 0)))
    if not len(values) or not n:
        return
    if summary["kind"] == "category":
        if (share := float((signal == UNSEEN).mean())) > 0:
            facts = Unseen(share, nameable(unseen or Counter(), len(summary["categories"])))
            yield _of_share("unseen", min(share, summary["unseen"]), n, share, signal, chance, facts)
        if "shares" in summary:
            yield _of_categories(summary, n, values, chance)
    elif summary.get("is_rough"):
        yield from _of_moments(summary, n, values, chance)
    else:
        yield from _of_numbers(summary, n, values, chance)


def _of_share(kind: Any, before: float, n: int, now: float, rows: Any, chance: Chance, facts: Facts) -> Change:
    counts = round(before * n), round(now * (m := chance.rows(rows)))
    is_large = round(abs(now - before), 9) >= LARGE_SHARE
    table = [[counts[0], n - counts[0]], [counts[1], m - counts[1]]]
    return Change(kind, abs(now - before), bool(is_large and stats.fisher_exact(table)[1] < chance.level), facts)


def _of_categories(summary: Summary, n: int, values: Any, chance: Chance) -> Change:
    """The total variation distance, with the rare categories as one."""
    shares, m = summary["shares"], chance.rows(values)
    common = np.flatnonzero((shares * n >= 10) & (shares * m >= 3))
    own = np.bincount(values.astype(int) - UNSEEN, minlength=len(shares) + 1)[1:] / len(values)
    before, now = (np.r_[side[common], max(0, 1 - side[common].sum())] for side in (shares, own))
    size, pooled = float(np.abs(now - before).sum() / 2), (n * before + m * now) / (n + m)
    chi_square = n * m / (n + m) * ((now - before) ** 2 / np.maximum(pooled, 1e-12)).sum()
    is_clear = size >= LARGE_DISTANCE and stats.chi2.sf(chi_square, max(1, len(common))) < chance.level
    most = int(np.abs(own - shares).argmax())
    return Change("distribution", size, bool(is_clear), Share(own[most], shares[most], summary["categories"][most]))


def _of_numbers(summary: Summary, n: int, values: Any, chance: Chance) -> Iterator[Change]:
    stored = summary["distribution"]
    size = _distance(stored, values)
    yield Change("distribution", size, is_clear := chance.is_passed_by(size, n, values), _contrast(summary, values))
    if summary["kind"] == "date":
        return

    low, high = stored[0, [0, -1]]
    if (share := float((np.abs(values - (low + high) / 2) > 0.6 * (high - low)).mean())) > 0:
        yield _of_share("range", 0, n, share, values, chance, Outside(share, (low, high)))
    # A change of unit leaves zeros where they are, and hardly moves a column that is centred on zero.
    sizes, levels = magnitudes(values, summary), [0.3, 0.5, 0.7, 0.9]
    if len(sizes) and summary["n_nonzero"]:
        size = _distance(summary["magnitudes"], sizes)
        ratios = np.quantile(sizes, levels, method="inverted_cdf") / quantiles_of(summary["magnitudes"], levels)
        # However few they are, values that all dwarf every one in training are no chance.
        if len(sizes) > 1 and summary["n_nonzero"] >= 10 and sizes.min() > 10 * summary["magnitudes"][0, -1]:
            yield from _of_unit(size, np.median(ratios, keepdims=True))
        elif chance.is_passed_by(size, summary["n_nonzero"], sizes) and not (is_clear and _is_moved(summary, values)):
            yield from _of_unit(size, ratios)


def _is_moved(summary: Summary, values: Any) -> bool:
    """Whether the values have kept their spread, as they do when they are moved and not multiplied."""
    levels = [0.1, 0.9]
    now, before = np.ptp(np.quantile(values, levels)), np.ptp(quantiles_of(summary["distribution"], levels))
    return bool(before / 1.3 < now < before * 1.3)


def _contrast(summary: Summary, values: Any) -> Facts:
    """The quartiles now and before; or if the medians are alike, the share of rows beyond the value that tells most."""
    stored, levels = summary["distribution"], [0.25, 0.5, 0.75]
    now, before = np.quantile(values, levels, method="inverted_cdf"), quantiles_of(stored, levels)
    if now[1] != before[1] and stored.shape[1] > 2:
        return Quantiles(now.tolist(), before.tolist())
    shares = shares_at(stored[0], np.sort(values))
    side, k = np.unravel_index(np.abs(shares - stored[1:])[::-1].argmax(), shares.shape)
    return Tail(1 - shares[1 - side, k], 1 - stored[2 - side, k], stored[0, k], bool(side))


def _of_moments(summary: Summary, n: int, values: Any, chance: Chance) -> Iterator[Change]:
    """For a run that knows only the mean and the spread. The size is the distance of two such normal curves."""
    values, m = values.astype(np.float64), chance.rows(values)
    mean, spread, centre = values.mean(), values.std(), summary["mean"] / summary["std"]
    size = math.erf(abs(mean) / 8**0.5)
    is_clear = (
        size >= LARGE_DISTANCE
        and abs(mean) > -special.ndtri(chance.level / 2) * (1 / n + max(1, spread) ** 2 / m) ** 0.5
    )
    yield Change("distribution", size, is_clear, Quantiles([mean], [0]))
    if (share := float((np.abs(values) > FAR_OUT).mean())) > FAR_OUT**-2:  # Chebyshev's bound
        yield _of_share("range", FAR_OUT**-2, n, share, values, chance, Outside(share))
    if is_clear and centre and summary["kind"] == "number" and spread and (mean + centre) / centre > 0:
        yield from _of_unit(size, np.array([(mean + centre) / centre, spread]))


def _of_unit(size: float, ratios: Any) -> Iterator[Change]:
    """A change of unit, if several measures of the values' size have all changed by about the same large factor."""
    logs = np.log(ratios)
    middle = float(np.median(logs))
    if np.abs(logs).min() >= math.log(UNIT_FACTOR) and np.ptp(logs) < min(0.7 * abs(middle), 1):
        yield Change("unit", size, True, Factor(math.exp(middle)))


def _distance(stored: Any, values: Any) -> float:
    """The Kolmogorov-Smirnov distance, taken at the stored quantiles."""
    return float(np.abs(shares_at(stored[0], np.sort(values)) - stored[1:]).max())
