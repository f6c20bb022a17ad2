"""`--fail_on_drop`: whether the labels show a model to be worse than its held-out rows allow.

It judges all the rows, the latest period that has labels, and each domain that has 10. Those share a chance of 5% that
a healthy model lies below its limit. So for all rows alone the limit is the end of the 90% interval to expect. If the
last two or more periods have all been poor, they are also judged together, with a chance of 5% of their own. So are
a domain's, if three or more have all missed their intervals. A longer run lasts until a period is as good as expected.

A score that needs both classes needs 5 rows of the rarer, or 10 in a domain of under 50. A correlation needs 20 rows,
or 50 in a domain.

Drops:
    score: The metric is worse than its limit.
    signal: The ranking, which is the AUROC or for numbers the correlation, cannot be told from chance. It is also below
        its limit, or in the lowest quarter of healthy scores and 2.5 times as likely for a model without signal.
    ranking: It is still better than chance, and below a limit that a healthy model misses a fifth as often. For
        numbers, the metric must be poor too.
    labels: All are of one class, where the model expects 20 rows or more of the others.
    harm: An adapted model does far worse than its original, whose score is then the expected one. `advice.py` finds it.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from shiftzoo.core.arrays import Ints, positions_by_group
from shiftzoo.data.encoding.seasons import sizes_by_month
from shiftzoo.data.encoding.summaries import independent_share
from shiftzoo.data.io.column import Mask
from shiftzoo.data.periods import span_of
from shiftzoo.evaluation.expected import Expectation, sizes_of
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS, LEAST_RESAMPLED, Z, n_events, with_intervals
from shiftzoo.evaluation.outcomes import Levels, Outcomes
from shiftzoo.evaluation.sandwich import LEAST_UNITS, Estimate, discrimination
from shiftzoo.monitoring.foresight import Foresight
from shiftzoo.monitoring.observed import Observed
from shiftzoo.monitoring.timeline import Timeline, Window

FALSE_ALARMS, RANKING_SHARE = 0.05, 0.2
ODDS, LOWEST_SHARE, CLEAR_OF_CHANCE = 2.5, 0.25, 2.33
"""For a lost signal, if one test has all of the chance of a false alarm. The last is in standard errors."""
LEAST_DROP = 0.4
"""However many rows there are, a drop must be this share of the spread that `expected.py` assumes between domains.
That is 2 to 3 points of accuracy, or 13% of an error."""
ENOUGH_ROWS, ENOUGH_LABELS, ENOUGH_EVENTS = 50, 100, 20

Kind = Literal["score", "signal", "ranking", "labels", "harm"]


@dataclass(frozen=True)
class Drop:
    """A `score` on the labelled rows in a `window` that is worse than its `limit`."""

    kind: Kind
    metric: Headline
    window: Window
    score: float
    expected: float
    limit: float
    since: str | None
    """The period from which on it has been poor."""
    is_earlier: bool = False
    """Whether later periods have labels, which show neither a drop of their own nor a recovery."""

    @property
    def where(self) -> str | None:
        """The periods or the domain, unless it is of all the rows."""
        return self.window.where

    @property
    def labelled(self) -> int:
        """The number of its rows."""
        return int(self.window.rows.sum())


@dataclass(frozen=True)
class Band:
    """The `score` of some rows, and the `median` and the ends of the 90% interval to expect for it."""

    score: float = np.nan
    median: float = np.nan
    low: float = np.nan
    high: float = np.nan


class Measured(NamedTuple):
    """The `score` of some rows, their `expectation`, and the `size` that they are worth in rows."""

    score: float
    expectation: Expectation | None
    size: float

    def band(self) -> Band:
        if self.expectation and self.size:
            return Band(self.score, *self.expectation.interval(self.size))
        return Band(self.score)


class Watch:
    """Sets one metric's scores on the `new` rows beside what was foreseen. Their `domains` go by `level_key`."""

    def __init__(self, foresight: Foresight, new: Observed, timeline: Timeline, domains: Levels | None) -> None:
        self.foresight, self.metric, self._new, self._timeline = foresight, foresight.metric, new, timeline
        self._domains = domains
        self._of_masks: dict[bytes, Measured] = {}

    def bands(self, g: Ints, n_groups: int) -> list[Band]:
        """That of each group, given every row's in `g`. A row that is in none has the number `n_groups`.

        For a group without labels, it is for as many as it has rows.
        """
        return [own.band() for own in self._measured(g, n_groups)]

    @cached_property
    def of_periods(self) -> list[Band]:
        """The band of each period."""
        return self._bands_of_periods(self._timeline.in_period)

    def band_of(self, rows: Mask) -> Band:
        """That of the rows under a mask."""
        return self._measured_once(rows).band()

    def is_outside(self, band: Band) -> bool:
        """Whether the score is worse than all of its interval."""
        return self.metric.misses(band.score, band.low, band.high)

    def is_poor(self, band: Band) -> bool:
        """Whether the score is over halfway from the expected one to the worse end of its interval."""
        return self.metric.misses(band.score, (band.low + band.median) / 2, (band.high + band.median) / 2)

    def has_recovered(self, gap: float, later: Mask, must_be_sure: bool) -> bool:
        """Whether one of the `later` periods is not poor, and has closed over half of a `gap` to its median.

        Periods with too few labels are joined to the next. If it `must_be_sure`, under 100 labels must close the gap
        with all of their score's own interval.
        """
        joined = np.zeros_like(later)
        for k in self._timeline.periods_in(later):
            joined = joined | (later & (self._timeline.g == k))
            if not self.can_judge(Window(None, joined)):
                continue
            band, rows = self.band_of(joined), self._rows_in(joined)
            scores = [band.score]
            if must_be_sure and len(rows) < ENOUGH_LABELS:
                scores = with_intervals(rows, self.metric, rows.one_group, 1).ravel().tolist()
            if not self.is_poor(band) and all(self.metric.is_worse(band.median + gap / 2, own) for own in scores):
                return True
            if len(rows) >= ENOUGH_LABELS:
                joined = np.zeros_like(later)
        return False

    def last_runs(self, labelled: Mask, is_wrong: Callable[[Band], bool], fewest: int) -> Iterator[Window]:
        """The last periods of the `labelled` rows, if at least `fewest` in a row are wrong. Tiny ones are skipped.

        With one more, the run also lasts through periods that are merely worse than expected.
        """
        sizes, bands = np.bincount(self._timeline.g[labelled]), self._bands_of_periods(labelled)
        telling = [k for k in self._timeline.periods_in(labelled) if sizes[k] >= LEAST_RESAMPLED]
        scored = [k for k in reversed(telling) if not np.isnan(bands[k].score)]
        in_a_row = list(itertools.takewhile(lambda k: is_wrong(bands[k]), scored))
        if len(in_a_row) >= fewest:
            yield self._timeline.starting_at(in_a_row[-1], labelled)
        worse = itertools.takewhile(lambda k: self.metric.is_worse(bands[k].score, bands[k].median), scored)
        wrong = [k for k in worse if is_wrong(bands[k])]
        if len(wrong) > max(fewest, len(in_a_row)):
            yield self._timeline.starting_at(wrong[-1], labelled)

    def drop(self, window: Window, chance: float) -> Drop | None:
        """That of the score of the labelled rows in the `window`, which a healthy model is to show by this `chance`."""
        score, expectation, size = self._measured_once(window.rows)
        if expectation is None or not self.can_judge(window):
            return None
        limit = expectation.limit(size, chance, LEAST_DROP)
        return self._drop("score", window, score, expectation.interval(size)[0], limit)

    def drop_of_ranking(self, window: Window, chance: float) -> Drop | None:
        """The same for a metric that shows whether the model has its signal."""
        rows = self._rows_in(window.rows)
        if rows.task == "classification" and not np.ptp(rows.y):
            n_others = float((1 - rows.values[:, rows.y[0]]).sum() * independent_share(rows.units))
            is_unlikely = n_others >= ENOUGH_EVENTS
            return Drop("labels", self.metric, window, 0, n_others, 1, None) if is_unlikely else None
        score, expectation, size = self._measured_once(window.rows)
        if expectation is None or not self.can_judge(window):
            return None
        if rows.task == "regression" and np.isnan(score) and np.ptp(rows.y):  # the predictions are all alike
            score = 0.0
        kind, limit = _limit_of_ranking(rows, score, expectation, size, chance)
        return self._drop(kind, window, score, expectation.interval(size)[0], limit)

    def can_judge(self, window: Window) -> bool:
        """Scores on a handful of rows have long tails, which show when many small domains are judged."""
        rows, size = self._rows_in(window.rows), self._measured_once(window.rows).size
        if size < 1 or (self.metric.metric == "r" and len(rows) < (ENOUGH_ROWS if window.domain else FEW_TEST_ROWS)):
            return False
        fewest_events = LEAST_RESAMPLED if window.domain and len(rows) < ENOUGH_ROWS else LEAST_UNITS
        return bool(n_events(rows, self.metric, rows.one_group, 1)[0] >= fewest_events)

    def _rows_in(self, rows: Mask) -> Outcomes:
        return self._new.outcomes.take(rows & self._new.is_labelled)

    def _bands_of_periods(self, rows: Mask) -> list[Band]:
        """That of each period's part of the `rows`."""
        n_periods = len(self._timeline.names)
        return self.bands(np.where(rows, self._timeline.g, n_periods), n_periods) if n_periods else []

    def _drop(self, kind: Kind, window: Window, score: float, median: float, limit: float) -> Drop | None:
        if not self.metric.is_worse(score, limit):
            return None
        if window.domain and window.rows.sum() < LEAST_UNITS * len(window.periods):  # too few to date it
            return Drop(kind, self.metric, window, score, median, limit, None)
        bands = [] if window.among is None else self._bands_of_periods(window.among)

        def was_poor(period: int) -> bool:
            return self.is_outside(bands[period]) or self.metric.is_worse(bands[period].score, (score + median) / 2)

        # Periods on both sides of a change of level rank poorly together, though each of them ranks well.
        is_dated = kind == "score" or any(map(was_poor, window.periods))
        since = self._timeline.since(window, was_poor) if is_dated else None
        return Drop(kind, self.metric, window, score, median, limit, since)

    def _measured_once(self, rows: Mask) -> Measured:
        """Several checks ask for the same rows."""
        key = np.packbits(rows).tobytes()
        if key not in self._of_masks:
            self._of_masks[key] = self._measured(1 - rows, 1)[0]
        return self._of_masks[key]

    def _measured(self, g: Ints, n_groups: int) -> list[Measured]:
        grouped = np.flatnonzero(g < n_groups)
        labelled = grouped[self._new.is_labelled[grouped]]
        rows = self._new.outcomes.take(labelled)
        scores = rows.scores(self.metric, g[labelled], n_groups) if rows else np.full(n_groups, np.nan)
        sizes, found = sizes_of(rows, self.metric, g[labelled], n_groups), []
        for k, places in enumerate(positions_by_group(g[grouped], n_groups)):
            own = grouped[places]
            expectation = self._expectation(own)
            size = expectation.worth * sizes[k] if expectation and not np.isnan(scores[k]) else len(own)
            found.append(Measured(float(scores[k]), expectation, float(size)))
        return found

    def _expectation(self, positions: Ints) -> Expectation | None:
        """That for some rows. If any have labels, only those count toward its domains and its season."""
        span, is_labelled = span_of(self._timeline.times[positions]), self._new.is_labelled[positions]
        if is_labelled.any():
            positions = positions[is_labelled]
        expectation = self.foresight.of_rows(span, self._domains_of(positions))
        if expectation is None or not expectation.seasons.any():
            return expectation
        return expectation.in_months(sizes_by_month(self._new.dates[positions], self._new.outcomes.weights[positions]))

    def _domains_of(self, positions: Ints) -> dict[str, float]:
        """How many of these rows are in each domain, shared out by weight."""
        weights = self._new.outcomes.weights[positions]
        if self._domains is None or not weights.any():
            return {}
        codes, names = self._domains
        sizes = np.bincount(codes[positions], weights / weights.mean())
        return {names[code]: float(sizes[code]) for code in np.flatnonzero(sizes)}


def _limit_of_ranking(
    rows: Outcomes, score: float, expectation: Expectation, size: float, chance: float
) -> tuple[Kind, float]:
    """The kind of drop that a ranking of this `score` would be, and the limit for that."""
    by_chance = 0.0 if rows.task == "regression" else 0.5
    if expectation.interval(size)[0] < by_chance + 0.1 * (1 - by_chance):  # it never had a signal
        return "signal", -np.inf
    lenient = expectation.limit(size, LOWEST_SHARE * chance / FALSE_ALARMS, LEAST_DROP)
    if not score < lenient:
        return "signal", lenient
    _, low, high = Estimate() if rows.task == "multilabel" else discrimination(rows)
    error, gain = (high - low) / (2 * Z) or np.nan, max(0, score - by_chance)
    if gain > CLEAR_OF_CHANCE * np.nan_to_num(error):
        return "ranking", expectation.limit(size, chance * RANKING_SHARE, LEAST_DROP)
    odds = NormalDist(0, error).pdf(gain) / (expectation.density(by_chance + gain, size) + 1e-300)
    return "signal", lenient if odds > ODDS * FALSE_ALARMS / chance else expectation.limit(size, chance, LEAST_DROP)


def with_chances(kinds: list[list[Window]]) -> Iterator[tuple[Window, float]]:
    """Each window with its chance of a false alarm. The `kinds` of them get equal shares.

    Among domains, those with under 50 rows get less, so that they take little from the large ones.
    """
    kinds = list(filter(None, kinds))
    for windows in kinds:
        weights = np.array([min(1, own.rows.sum() / ENOUGH_ROWS) ** 2 if own.domain else 1 for own in windows])
        yield from zip(windows, (FALSE_ALARMS / len(kinds) * weights / weights.sum()).tolist(), strict=True)
