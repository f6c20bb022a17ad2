"""The ways in which a column of new rows differs from the training rows', each with its size.

Changes:
    a number's distribution: The Kolmogorov-Smirnov distance, which is large from 0.2
    the categories' shares: The total variation distance, large from 0.2
    another unit: Four quantiles of the absolute values all moved by about one factor of 1.5 or more, or all values are
        ten times training's greatest
    unseen categories, gaps, numbers far outside training's range: The change in their share of the rows, large from 0.1
    stuck: The same for the share of a number's commonest value, if that has gone from under 50% to 90%, or from
        under 10% to 40%
    season: How far a number's mean lies from that of the source in the same months, large from half a standard
        deviation
    images, text and vectors: The greatest distance along the training features' eight main directions, or away from
        those, large from 0.2
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy  # which loads its slow `stats` on first use
from scipy import special

from shiftzoo.core.arrays import Floats
from shiftzoo.data.encoding.categories import UNSEEN
from shiftzoo.data.encoding.odd_values import nameable
from shiftzoo.data.encoding.seasons import anomalies, months_of
from shiftzoo.data.encoding.signals import PROJECTED
from shiftzoo.data.encoding.summaries import (
    Summary,
    magnitudes,
    quantiles_of,
    shares_at,
)
from shiftzoo.data.encoding.usability import NEARLY_ALL
from shiftzoo.data.encoding.variation import is_well_outside
from shiftzoo.data.periods import LEAST_STEP_ROWS

LARGE_DISTANCE = 0.2
"""Between two distributions: the share of the rows that would have to move. Half a standard deviation is 0.2."""
LARGE_SHARE = 0.1
"""Of rows with a new kind of value: an unseen category, a gap, or a number far outside the training range."""
UNIT_FACTOR, FAR_OUT, OFTEN = 1.5, 6, 0.4
HARDLY_ANY = 0.05
"""A fault is new if it touched a smaller share than this of the rows of every part of the source."""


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
    """The share of the rows well beyond the `ends` of training's range, or without those `FAR_OUT` from its mean.

    Unless `is_far`, most of them lie within the range's own width of it.
    """

    share: float
    ends: Sequence[float] = ()
    is_far: bool = True


class Factor(NamedTuple):
    """How many times as great the values have become."""

    factor: float


class Stuck(NamedTuple):
    """The share of the rows that have one `value`."""

    share: float
    value: float


class OffSeason(NamedTuple):
    """The mean now, and that of the source in the same months. The `anomaly` is the gap, with wild values tamed."""

    now: float
    before: float
    anomaly: float


Facts = Share | Unseen | Quantiles | Tail | Outside | Factor | Stuck | OffSeason | None
"""What shows a change. A column's values are standardized here. Vectors and texts have nothing to show."""


@dataclass(frozen=True)
class Change:
    """One way in which a column differs."""

    kind: Literal["distribution", "unit", "range", "unseen", "gaps", "stuck", "season"]
    size: float
    """From 0 to 1."""
    is_clear: bool
    """Whether it is large and beyond chance."""
    facts: Facts
    usual: float = 0.0
    """The greatest such size among the source's own domains or periods."""
    is_unusual: bool = False
    """Whether it is clear, and well beyond that."""
    is_fault: bool = False
    """Whether it is what a fault in the data would make."""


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


def changes_of(summary: Summary, signal: Any, chance: Chance, unseen: Counter[str]) -> Iterator[Change]:
    """Those that the `signal` of some new rows shows. `unseen` has examples of its new values."""
    n = summary.n
    if summary.kind in PROJECTED:
        size = max(map(_distance, summary.distributions, signal.T))
        yield Change("distribution", size, chance.is_passed_by(size, n, signal, signal.shape[1]), None)
        return
    values, gaps = signal[~np.isnan(signal)], float(np.isnan(signal).mean())
    if summary.gaps is not None and gaps != summary.gaps:
        yield _of_share("gaps", summary.gaps, n, gaps, signal, chance, Share(gaps, summary.gaps))
    n = math.ceil(n * (1 - (summary.gaps or 0)))
    if not len(values) or not n:
        return
    if summary.kind == "category":
        if share := np.mean(signal == UNSEEN):
            facts = Unseen(share, nameable(unseen, len(summary.categories)))
            yield _of_share("unseen", min(share, summary.unseen), n, share, signal, chance, facts)
        if not summary.is_rough:
            yield _of_categories(summary, n, values, chance)
    elif summary.is_rough:
        yield from _of_moments(summary, n, values, chance)
    else:
        yield from _of_numbers(summary, n, values, chance)


def changes_from_season(summary: Summary, signal: Any, dates: Floats, chance: Chance) -> Iterator[Change]:
    """That of the new rows which have a value and a date, if the column has seasons and they are not too few."""
    if summary.seasons is None or (is_known := ~np.isnan(signal + dates)).sum() < LEAST_STEP_ROWS:
        return
    values, months = signal[is_known], months_of(dates[is_known])
    own = anomalies(summary.seasons, values, months)
    facts = OffSeason(float(values.mean(dtype=np.float64)), summary.seasons[months % 12].mean(), float(own.mean()))
    size, error = size_of_shift(facts.anomaly), own.std() / math.sqrt(chance.rows(own))
    is_clear = size >= LARGE_DISTANCE and abs(facts.anomaly) > -special.ndtri(chance.level / 2) * error
    yield Change("season", size, is_clear, facts)


def size_of_shift(deviations: float) -> float:
    """The distance between two normal curves that lie so many standard deviations apart."""
    return math.erf(abs(deviations) / 8**0.5)


def _of_share(kind: Any, before: float, n: int, now: float, rows: Any, chance: Chance, facts: Facts) -> Change:
    """The change from a share of `n` training rows to one of these `rows`, by Fisher's exact test."""
    size, totals = float(abs(now - before)), np.array([n, chance.rows(rows)])
    counts = np.round(totals * [before, now])
    is_clear = round(size, 9) >= LARGE_SHARE
    is_clear = is_clear and scipy.stats.fisher_exact(np.c_[counts, totals - counts]).pvalue < chance.level
    return Change(kind, size, is_clear, facts)


def _of_categories(summary: Summary, n: int, values: Any, chance: Chance) -> Change:
    """The total variation distance, with the categories that are rare both now and in training as one."""
    shares, m = summary.shares, chance.rows(values)
    own = np.bincount(values.astype(int) - UNSEEN, minlength=len(shares) + 1)[1:] / len(values)
    common = np.flatnonzero(((shares * n >= 10) & (shares * m >= 3)) | (own * m >= 10))
    before, now = (np.r_[side[common], max(0, 1 - side[common].sum())] for side in (shares, own))
    size, pooled = float(np.abs(now - before).sum() / 2), (n * before + m * now) / (n + m)
    chi_square = n * m / (n + m) * ((now - before) ** 2 / np.maximum(pooled, 1e-12)).sum()
    is_clear = size >= LARGE_DISTANCE and special.chdtrc(max(1, len(common)), chi_square) < chance.level
    most = int(np.abs(own - shares).argmax())
    return Change("distribution", size, is_clear, Share(own[most], shares[most], summary.categories[most]))


def _of_numbers(summary: Summary, n: int, values: Any, chance: Chance) -> Iterator[Change]:
    stored = summary.distribution
    size = _distance(stored, values)
    is_clear = chance.is_passed_by(size, n, values)
    yield Change("distribution", size, is_clear, _contrast(summary, values))
    if summary.kind == "date":
        return

    low, high = stored[0, [0, -1]]
    if len(outside := values[is_well_outside(values, low, high)]):
        share, is_far = len(outside) / len(values), np.median(np.abs(outside - outside.clip(low, high))) > high - low
        yield _of_share("range", 0, n, share, values, chance, Outside(share, (low, high), bool(is_far)))
    distinct, counts = np.unique(values, return_counts=True)
    share, commonest = counts.max() / len(values), summary.commonest
    if is_stuck(share, commonest, 0.5):
        facts = Stuck(share, distinct[counts.argmax()])
        yield replace(_of_share("stuck", commonest, n, share, values, chance, facts), size=float(share))
    # A change of unit leaves zeros where they are, and hardly moves a column that is centred on zero.
    sizes, levels = magnitudes(values, summary), [0.3, 0.5, 0.7, 0.9]
    if len(sizes) and summary.n_nonzero:
        size = _distance(summary.magnitudes, sizes)
        ratios = np.quantile(sizes, levels, method="inverted_cdf") / quantiles_of(summary.magnitudes, levels)
        # However few they are, values that all dwarf every one in training are no chance.
        if len(sizes) > 1 and summary.n_nonzero >= 10 and sizes.min() > 10 * summary.magnitudes[0, -1]:
            yield from _of_unit(size, np.median(ratios, keepdims=True))
        elif chance.is_passed_by(size, summary.n_nonzero, sizes) and not (is_clear and _is_moved(summary, values)):
            yield from _of_unit(size, ratios)


def is_stuck(share: float, usual: float, most_usual: float) -> bool:
    """Whether a `share` of the rows with one value is far above the `usual` one."""
    return (share >= NEARLY_ALL and usual < most_usual) or (share >= OFTEN and usual < 2 * HARDLY_ANY)


def _is_moved(summary: Summary, values: Any) -> bool:
    """Whether the values have kept their spread, as they do when they are moved and not multiplied."""
    levels = [0.1, 0.9]
    now, before = np.ptp(np.quantile(values, levels)), np.ptp(quantiles_of(summary.distribution, levels))
    return bool(before / 1.3 < now < before * 1.3)


def _contrast(summary: Summary, values: Any) -> Facts:
    """The quartiles now and before; or if the medians are alike, the share of rows beyond the value that tells most."""
    stored, levels = summary.distribution, [0.25, 0.5, 0.75]
    now, before = np.quantile(values, levels, method="inverted_cdf"), quantiles_of(stored, levels)
    if now[1] != before[1] and stored.shape[1] > 2:
        return Quantiles(now.tolist(), before.tolist())
    shares = shares_at(stored[0], np.sort(values))
    side, k = np.unravel_index(np.abs(shares - stored[1:])[::-1].argmax(), shares.shape)
    return Tail(1 - shares[1 - side, k], 1 - stored[2 - side, k], stored[0, k], bool(side))


def _of_moments(summary: Summary, n: int, values: Any, chance: Chance) -> Iterator[Change]:
    """For a run that knows only the mean and the spread. The size is the distance of two such normal curves."""
    values, m = values.astype(np.float64), chance.rows(values)
    mean, spread, centre = values.mean(), values.std(), summary.mean / summary.std
    size = size_of_shift(mean)
    is_clear = (
        size >= LARGE_DISTANCE
        and abs(mean) > -special.ndtri(chance.level / 2) * (1 / n + max(1, spread) ** 2 / m) ** 0.5
    )
    yield Change("distribution", size, is_clear, Quantiles([mean], [0]))
    share = np.mean(np.abs(values) > FAR_OUT)
    if share > FAR_OUT**-2:  # Chebyshev's bound
        yield _of_share("range", FAR_OUT**-2, n, share, values, chance, Outside(share))
    if is_clear and centre and summary.kind == "number" and spread and (mean + centre) / centre > 0:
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
