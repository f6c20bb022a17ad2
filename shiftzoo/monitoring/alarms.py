"""What is wrong now, and since when: the findings that `--fail_on_drift` and `--fail_on_drop` go by.

The alarms judge the latest period, with the last few if it is small, and all rows together. Two kinds of period are
left out of the latter: those up to the last that the model learned from, and those in which a column was broken that
has since been mended.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from shiftzoo.data.io.column import Mask
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.monitoring.drift import ColumnDrift
from shiftzoo.monitoring.drops import ENOUGH_LABELS, Band, Drop, Watch, windows_to_judge
from shiftzoo.monitoring.observed import Observed
from shiftzoo.monitoring.timeline import Timeline, Window

ENOUGH_ROWS = 50

Drifts = tuple[list[ColumnDrift], ColumnDrift | None]
"""The changes of some rows' columns, and that of their predictions."""


@dataclass(frozen=True)
class Drifted:
    """A column, or the predictions, that has drifted."""

    drift: ColumnDrift
    is_of_predictions: bool
    where: str | None
    """The periods, unless it is in all the rows."""
    since: str | None


@dataclass(frozen=True)
class Alarms:
    """What is wrong, and what that was judged on."""

    drifted: list[Drifted]
    drops: list[Drop]
    can_drop: bool
    """Whether there were labels to judge, and something to set them against."""
    present: Window
    """The latest labelled rows, less any from before a drop. The model would be adapted to those."""
    n_recent_labels: int
    """Those since the drift began, or without drift those of the latest rows."""
    mended: list[str]
    """The periods in which a column was broken that is whole now."""

    @property
    def columns(self) -> list[str]:
        """The names of those that have drifted."""
        return [own.drift.column for own in self.drifted if not own.is_of_predictions]

    @property
    def broken(self) -> list[Drifted]:
        """Those of them that seem to be broken."""
        return [own for own in self.drifted if own.drift.is_broken]


class Judge:
    """Finds the `Alarms` of the `new` rows.

    Args:
        drifts_in: Gives the drifts of the rows under a mask.
        of_periods: Those of each period.
        is_learned: Which rows the model learned from.
        last_time: The latest time that it learned from.
    """

    def __init__(
        self,
        new: Observed,
        timeline: Timeline,
        drifts_in: Callable[[Mask], Drifts],
        of_periods: list[Drifts],
        is_learned: Mask,
        last_time: float | None,
    ) -> None:
        self._new, self._timeline, self._drifts_in, self._of_periods = new, timeline, drifts_in, of_periods
        g, n_periods = timeline.g, len(timeline.names)
        is_after = g > g[is_learned & (g < n_periods)].max(initial=-1)
        self._is_late = is_after & ~(timeline.times <= (-np.inf if last_time is None else last_time))
        self._latest = list(timeline.latest(self._is_late, 1, ENOUGH_ROWS))
        self._late_drift = [own for window in self._latest for own in self._drifted(window)]

        still_broken = {own.drift.column for own in self._late_drift if own.drift.is_broken}
        broken = ({own.column for own in columns if own.is_broken} for columns, _ in of_periods)
        self._mended = [k for k, names in enumerate(broken) if names - still_broken and self._latest]
        self._is_sound = ~np.isin(g, self._mended)
        is_current = is_after & self._is_sound
        is_current |= not is_current.any()
        self._whole = Window(timeline.name_of(is_current), is_current)

    def alarms(self, score: Watch, ranking: Watch | None, bands: dict[Headline, list[Band]], domain: str) -> Alarms:
        """`bands` has those of the periods, by metric."""
        timeline, is_labelled = self._timeline, self._new.is_labelled
        drifted: dict[tuple[str, bool], Drifted] = {}
        for own in [*self._late_drift, *self._drifted(self._whole)]:
            drifted.setdefault((own.drift.column, own.is_of_predictions), own)

        whole = Window(self._whole.name, self._whole.rows & is_labelled)
        latest = list(timeline.latest(self._is_late & self._is_sound & is_labelled, FEW_TEST_ROWS, ENOUGH_LABELS))
        found = []
        for window, chance in windows_to_judge(self._new, timeline, whole, latest, domain) if whole.rows.any() else ():
            found.append(score.drop(window, chance, bands.get(score.metric, []), is_ranking=False))
            if ranking and not (found[-1] and ranking.metric == score.metric):
                found.append(ranking.drop(window, chance, bands.get(ranking.metric, []), is_ranking=True))

        drops, present = list(filter(None, found)), latest[-1] if latest else whole
        if (is_since := self._since_first(drops)) is not None:
            present = Window(timeline.name_of(present.rows & is_since), present.rows & is_since)
        recent = self._since_first(drifted.values())
        if recent is None:
            recent = self._latest[-1].rows if self._latest else is_labelled
        can_drop = whole.rows.any() and any(own and own.foresight.of_rows(False, np.inf) for own in (score, ranking))
        return Alarms(
            list(drifted.values()),
            drops,
            bool(can_drop),
            present,
            int((is_labelled & recent).sum()),
            [timeline.names[k] for k in self._mended],
        )

    def _since_first(self, alarms: Iterable[Drop | Drifted]) -> Mask | None:
        """The rows from the period on in which the first of these began, if that is known."""
        starts = [self._timeline.names.index(alarm.since) for alarm in alarms if alarm.since]
        return self._timeline.g >= min(starts) if starts else None

    def _drifted(self, window: Window) -> Iterator[Drifted]:
        columns, predictions = self._drifts_in(window.rows)
        for drift in (own for own in [*columns, predictions] if own and own.drifted):

            def had_drifted(period: int, now: ColumnDrift = drift) -> bool:
                columns, predictions = self._of_periods[period]
                then = (own for own in [*columns, predictions] if own and own.summary is now.summary)
                return any(own.is_broken if now.is_broken else own.drifted for own in then)

            yield Drifted(drift, drift is predictions, window.name, self._timeline.since(window, had_drifted))
