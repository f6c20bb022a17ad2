"""What is wrong now, and since when: the findings that `--fail_on_drift` and `--fail_on_drop` go by.

The alarms judge the latest period, with the last few if it is small, and all rows together. They pass over:

- the rows that the model learned from, with all earlier periods, unless there are no periods and no other rows;
- the labels of a period in which a column that the model leans on was broken, if that is whole in the latest;
- in a folder of dated files, what is over: drift before the latest rows, and labels up to a drop that has ended.

Among the latest rows, each of the largest domains is also searched for a column that is plainly broken there.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from shiftzoo.data.io.column import Mask
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.monitoring.drift import ColumnDrift
from shiftzoo.monitoring.drops import ENOUGH_LABELS, FALSE_ALARMS, MOST_DOMAINS, Band, Drop, Watch, with_chances
from shiftzoo.monitoring.observed import Observed
from shiftzoo.monitoring.timeline import Timeline, Window

ENOUGH_ROWS = 50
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
    n_rows: int
    n_labels: int
    """How many of each were judged."""
    has_limits: bool
    """Whether the run can say what score to expect."""
    present: Window
    """The labelled rows that the model would be adapted to."""
    n_recent_labels: int
    """Those since something has been wrong, or else those of the latest rows."""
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
    watches: list[Watch]
    """That of the metric, and then any of the ranking."""
    bands: dict[Headline, list[Band]]
    """By metric, those of the periods."""

    def alarms(self) -> Alarms:
        """Those of drift, and then those of the labels."""
        timeline, rows = self.timeline, self._fresh_rows()
        latest = list(timeline.latest(rows, 1, ENOUGH_ROWS))
        drifted = self._drifted(rows, latest)

        mended = self._mended(rows, drifted) if latest else []
        labelled = rows & self.new.is_labelled & (self.new.outcomes.weights > 0) & ~np.isin(timeline.g, mended)
        latest_labelled = list(timeline.latest(labelled, FEW_TEST_ROWS, ENOUGH_LABELS))
        if timeline.is_of_files:
            labelled &= timeline.g > self._end_of_last_drop(labelled)
        drops = list(self._drops(labelled, latest_labelled)) if labelled.any() else []

        since = self._since_first(drops or drifted)
        recent = latest[-1].rows if since is None and not drops and latest and timeline.is_of_files else since
        recent = labelled if recent is None else labelled & recent
        return Alarms(
            drifted,
            drops,
            int(rows.sum()),
            int(labelled.sum()),
            any(watch.foresight.of_rows(False, np.inf) for watch in self.watches),
            self._present((recent if since is not None else labelled) & ~self.is_learned),
            int(recent.sum()),
            [timeline.names[k] for k in mended],
        )

    def _fresh_rows(self) -> Mask:
        g, n_periods = self.timeline.g, len(self.timeline.names)
        if not n_periods:
            return np.ones(len(g), bool)
        return np.asarray(~self.is_learned & (g >= g[self.is_learned & (g < n_periods)].max(initial=0)))

    def _drifted(self, rows: Mask, latest: list[Window]) -> list[Drifted]:
        if not rows.any():
            return []
        whole = Window(self.timeline.name_of(rows), rows)
        windows = latest if latest and self.timeline.is_of_files else [*latest, whole]
        found = [own for window in windows for own in self._drifted_in(window)]
        most = min(MOST_DOMAINS, MOST_CHECKS // max(1, len(self.new.sample.signals)))
        for window in self._domains_in(latest[-1] if latest else whole)[:most]:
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

    def _mended(self, rows: Mask, drifted: list[Drifted]) -> list[int]:
        still_broken, mended = {own.drift.column for own in drifted if own.drift.is_broken}, []
        for k in np.unique(self.timeline.g[rows & (self.timeline.g < len(self.timeline.names))]).tolist()[:-1]:
            columns, _ = self.drifts_in(self.timeline.g == k)
            if any(own.is_broken and own.is_leaned_on and own.column not in still_broken for own in columns):
                mended.append(k)
        return mended

    def _end_of_last_drop(self, labelled: Mask) -> int:
        """The last period that was worse than expected, and is followed by a well labelled one that was not; or -1."""
        g, n_periods = self.timeline.g, len(self.timeline.names)
        n_labels, n_rows = (np.bincount(own, minlength=n_periods) for own in (g[labelled], g))
        is_poor = [any(own.is_outside(self.bands[own.metric][k]) for own in self.watches) for k in range(n_periods)]
        is_known = n_labels >= np.clip(n_rows, FEW_TEST_ROWS, ENOUGH_LABELS)
        last_sound = max((k for k in range(n_periods) if is_known[k] and not is_poor[k]), default=0)
        return max((k for k in range(last_sound) if is_poor[k]), default=-1)

    def _drops(self, labelled: Mask, latest: list[Window]) -> Iterator[Drop]:
        whole = Window(self._name_of(labelled), labelled)
        wholes = [] if any((own.rows == labelled).all() for own in latest) else [whole]
        domains = [own for own in self._domains_in(latest[-1] if latest else whole) if own.rows.sum() >= ENOUGH_ROWS]
        last_two = np.unique(self.timeline.g[labelled & (self.timeline.g < len(self.timeline.names))])[-2:]
        for window, chance in with_chances([latest, wholes, domains]):
            found: dict[Headline, Drop] = {}
            for position, watch in enumerate(self.watches):
                bands = self.bands.get(watch.metric, [])
                is_repeated = window.periods and sum(watch.is_outside(bands[k]) for k in last_two) == 2
                if drop := watch.drop(window, FALSE_ALARMS if is_repeated else chance, bands, is_ranking=position > 0):
                    found[watch.metric] = drop
            yield from found.values()

    def _domains_in(self, window: Window) -> list[Window]:
        """The largest of them, if there are several."""
        if self.domain not in self.new.outcomes.fields:
            return []
        codes, names = self.new.outcomes.fields[self.domain]
        sizes, when = np.bincount(codes[window.rows]), f", {window.name}" if window.name else ""
        largest = np.argsort(-sizes, kind="stable")[:MOST_DOMAINS]
        return [
            Window(f"{self.domain} = {names[k]}{when}", window.rows & (codes == k))
            for k in largest
            if FEW_TEST_ROWS <= sizes[k] < sizes.sum()
        ]

    def _since_first(self, alarms: Iterable[Drop | Drifted]) -> Mask | None:
        """The rows from the period on in which the first of these began, if that is known."""
        starts = [self.timeline.names.index(alarm.since) for alarm in alarms if alarm.since]
        return self.timeline.g >= min(starts) if starts else None

    def _present(self, rows: Mask) -> Window:
        """Of dated files, one that `adapt` can take: the last with enough labels, or else that with the most."""
        g = self.timeline.g
        if self.timeline.is_of_files:
            rows = rows & ~np.isin(g, g[self.is_learned])
            counts = np.minimum(np.bincount(g[rows], minlength=1), ENOUGH_LABELS)
            period = len(counts) - 1 - counts[::-1].argmax()
            return Window(self.timeline.names[period], rows & (g == period))
        return Window(self._name_of(rows), rows)

    def _name_of(self, labelled: Mask) -> str | None:
        return None if (labelled == self.new.is_labelled).all() else self.timeline.name_of(labelled)
