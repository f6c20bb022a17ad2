"""What is wrong now, and since when: the findings that `--fail_on_drift` and `--fail_on_drop` go by.

The alarms judge the latest period, with the last few if it is small, and all rows together. They pass over:

- the rows that the model learned from, with all earlier periods, unless there are no periods and no other rows;
- the labels of a period in which a column that the model leans on was broken, if that is whole in the latest;
- in a folder of dated files, what is over: drift before the latest rows, and the labels of a drop that has ended.

Each of the largest domains is judged too, on its own latest rows: for a drop, and for a plainly broken column.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shiftzoo.data.io.column import Mask
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.monitoring.drift import ColumnDrift
from shiftzoo.monitoring.drops import ENOUGH_LABELS, MOST_DOMAINS, Drop, Watch, with_chances
from shiftzoo.monitoring.observed import Observed
from shiftzoo.monitoring.timeline import Timeline, Window

ENOUGH_ROWS, ROWS_TO_SHOW_A_FAULT = 50, 10
MOST_CHECKS = 1000
"""Of domains times columns."""

Drifts = tuple[list[ColumnDrift], ColumnDrift | None]
"""The changes of some rows' columns, and that of their predictions."""


@dataclass(frozen=True)
class Drifted:
    """A column, or the predictions, that has drifted."""

    drift: ColumnDrift
    is_of_predictions: bool
    where: str | None
    """The periods or the domain, unless it is in all the rows."""
    since: str | None


@dataclass(frozen=True)
class Alarms:
    """What is wrong, and what that was judged on."""

    drifted: list[Drifted]
    drops: list[Drop]
    first_period: int
    """The position of the first that is judged. The model learned from it, unless it is 0."""
    n_rows: int
    n_labels: int
    """How many of each were judged."""
    has_limits: bool
    """Whether the run can say what score to expect."""
    present: Window
    """The labelled rows that the model would be adapted to."""
    n_recent_labels: int
    """Those since something has been wrong, if that is known."""
    mended: list[str]
    """The periods whose labels were passed over, since a column was broken."""

    @property
    def columns(self) -> list[str]:
        """The names of those that have drifted."""
        return [own.drift.column for own in self.drifted if not own.is_of_predictions]

    @property
    def broken(self) -> list[Drifted]:
        """Those of them that seem to be broken."""
        return [own for own in self.drifted if own.drift.is_broken]


@dataclass(frozen=True)
class Judge:
    """Finds the `Alarms` of the `new` rows."""

    new: Observed
    timeline: Timeline
    domain: str
    is_learned: Mask
    """Which rows the model learned from."""
    drifts_in: Callable[[Mask], Drifts]
    """Gives those of the rows under a mask."""
    watch: Watch
    ranking_watch: Watch | None

    @property
    def watches(self) -> list[Watch]:
        """That of the metric, and then any other of the ranking."""
        return list(dict.fromkeys(filter(None, [self.watch, self.ranking_watch])))

    def alarms(self) -> Alarms:
        """Those of drift, and then those of the labels."""
        timeline, first = self.timeline, int(self.timeline.g[self.is_learned & self.timeline.in_period].max(initial=0))
        rows = (timeline.g >= first) & ~self.is_learned if timeline.names else np.ones(len(timeline.g), bool)
        mended = self._mended(rows)
        drifted = self._drifted(rows & ~np.isin(timeline.g, list(mended)) if timeline.is_of_files else rows)

        spoiled = [period for period, is_leaned_on in mended.items() if is_leaned_on]
        labelled = rows & self.new.is_labelled & (self.new.outcomes.weights > 0) & ~np.isin(timeline.g, spoiled)
        if timeline.is_of_files:
            labelled &= ~np.isin(timeline.g, self._poor_but_over(labelled))
        drops = list(self._drops(labelled)) if labelled.any() else []

        recent = self._since_first(drops or drifted, labelled)
        return Alarms(
            drifted,
            drops,
            first,
            int(rows.sum()),
            int(labelled.sum()),
            any(watch.foresight.of_rows(False, np.inf) for watch in self.watches),
            self._present(recent & ~self.is_learned),
            int(recent.sum()),
            [timeline.names[k] for k in spoiled],
        )

    def _mended(self, rows: Mask) -> dict[int, bool]:
        """The periods in which a column was broken that is whole in the latest rows; and if the model leans on it."""
        latest, mended = list(self.timeline.latest(rows, ROWS_TO_SHOW_A_FAULT, ROWS_TO_SHOW_A_FAULT)), {}
        if not latest:
            return {}
        still_broken = {own.column for own in self.drifts_in(latest[-1].rows)[0] if own.is_broken}
        for k in np.unique(self.timeline.g[rows & (self.timeline.g < latest[-1].periods[0])]).tolist():
            columns, _ = self.drifts_in(self.timeline.g == k)
            if broken := [own for own in columns if own.is_broken and own.column not in still_broken]:
                mended[k] = any(own.is_leaned_on for own in broken)
        return mended

    def _drifted(self, rows: Mask) -> list[Drifted]:
        if not rows.any():
            return []
        latest, whole = list(self.timeline.latest(rows, 1, ENOUGH_ROWS)), Window(self.timeline.name_of(rows), rows)
        windows = latest if latest and self.timeline.is_of_files else [*latest, whole]
        found = [own for window in windows for own in self._drifted_in(window)]
        most = MOST_CHECKS // max(1, len(self.new.sample.signals))
        for window in self._domains_in(rows, FEW_TEST_ROWS, FEW_TEST_ROWS)[:most]:
            columns, _ = self.drifts_in(window.rows)
            found += [Drifted(own, False, window.name, None) for own in columns if own.is_plainly_broken]
        first_of_each: dict[tuple[str, bool], Drifted] = {}
        for own in sorted(found, key=lambda own: not own.drift.is_broken):
            first_of_each.setdefault((own.drift.column, own.is_of_predictions), own)
        return list(first_of_each.values())

    def _drifted_in(self, window: Window) -> Iterator[Drifted]:
        columns, predictions = self.drifts_in(window.rows)
        for drift in (own for own in [*columns, predictions] if own and own.drifted):

            def had_drifted(period: int, now: ColumnDrift = drift) -> bool:
                columns, predictions = self.drifts_in(self.timeline.g == period)
                then = (own for own in [*columns, predictions] if own and own.summary is now.summary)
                return any(own.is_broken if now.is_broken else own.drifted for own in then)

            yield Drifted(drift, drift is predictions, window.name, self.timeline.since(window, had_drifted))

    def _poor_but_over(self, labelled: Mask) -> list[int]:
        """The periods that were worse than expected, up to the last one after which 100 labels or more recovered."""
        g, n_periods = self.timeline.g, len(self.timeline.names)
        missed = [[own for own in self.watches if own.is_outside(own.of_periods[k])] for k in range(n_periods)]
        poor = [k for k in range(n_periods) if missed[k]]
        for k, next_poor in reversed(list(itertools.pairwise([*poor, n_periods]))):
            after = labelled & (k < g) & (g < next_poor)
            has_recovered = all(watch.has_recovered(after, watch.of_periods[k]) for watch in missed[k])
            if has_recovered and after.sum() >= ENOUGH_LABELS:
                return poor[: poor.index(k) + 1]
        return []

    def _drops(self, labelled: Mask) -> Iterator[Drop]:
        latest = list(self.timeline.latest(labelled, FEW_TEST_ROWS, ENOUGH_LABELS))
        is_latest = any((own.rows == labelled).all() for own in latest)
        whole = [] if is_latest else [Window(self._name_of(labelled), labelled)]
        for window, chance in with_chances([latest, whole, self._domains_in(labelled, ENOUGH_ROWS, ENOUGH_LABELS)]):
            of_ranking = self.ranking_watch and self.ranking_watch.drop_of_ranking(window, chance)
            if self.ranking_watch is self.watch and of_ranking:
                yield of_ranking
            else:
                yield from filter(None, [self.watch.drop(window, chance), of_ranking])

    def _domains_in(self, rows: Mask, fewest: int, enough: int) -> list[Window]:
        """If the latest `rows` are of several, the largest: each with its own latest rows, as `Timeline.latest` has."""
        if self.domain not in self.new.outcomes.fields:
            return []
        (codes, names), windows = self.new.outcomes.fields[self.domain], []
        *_, latest = [Window(None, rows), *self.timeline.latest(rows, 1, enough)]
        sizes = np.bincount(codes[latest.rows])
        for k in np.argsort(-sizes, kind="stable")[: min(MOST_DOMAINS, np.count_nonzero(sizes))]:
            *_, own = [Window(None, rows & (codes == k)), *self.timeline.latest(rows & (codes == k), 1, enough)]
            if own.rows.sum() >= fewest and sizes[k] < sizes.sum():
                windows.append(Window(", ".join(filter(None, [f"{self.domain} = {names[k]}", own.name])), own.rows))
        return windows

    def _since_first(self, alarms: Sequence[Drop] | Sequence[Drifted], rows: Mask) -> Mask:
        """Of the `rows`, those from the period on in which the first of the `alarms` began, if that is known."""
        starts = [self.timeline.names.index(alarm.since) for alarm in alarms if alarm.since]
        return rows & (self.timeline.g >= min(starts, default=0))

    def _present(self, rows: Mask) -> Window:
        """Of dated files, only the last few that have enough labels."""
        if self.timeline.is_of_files and rows.any():
            return list(self.timeline.latest(rows, 1, ENOUGH_LABELS))[-1]
        return Window(self._name_of(rows), rows)

    def _name_of(self, labelled: Mask) -> str | None:
        return None if (labelled == self.new.is_labelled).all() else self.timeline.name_of(labelled)
