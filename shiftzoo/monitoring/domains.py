"""The domains of new rows: which of them the alarms judge by themselves, and which lack recent labels."""

from dataclasses import replace

import numpy as np
import pandas as pd

from shiftzoo.data.io.column import Mask
from shiftzoo.monitoring.drops import ENOUGH_ROWS
from shiftzoo.monitoring.observed import Observed
from shiftzoo.monitoring.timeline import Timeline, Window

MOST_DOMAINS, SILENT_PERIODS = 50, 2


class Domains:
    """Those that the `column` of the `new` rows names. Without that column, all rows are of one."""

    def __init__(self, new: Observed, timeline: Timeline, column: str) -> None:
        self._codes, names = new.outcomes.fields.get(column, (new.outcomes.one_group, [""]))
        self._names = [f"{column} = {name}" for name in names]
        self._timeline, self._is_labelled = timeline, new.is_labelled

    def largest(self, rows: Mask, fewest: int, enough: int) -> list[Window]:
        """If the latest `rows` are of several, the largest: each with its own latest rows, as `Timeline.latest` has."""
        latest, windows = self._latest(rows, enough), []
        # A domain whose labels are late is still there.
        sizes = np.bincount(self._codes[self._timeline.g >= latest.periods[0] if latest.periods else rows])
        for k in np.argsort(-sizes, kind="stable")[: min(MOST_DOMAINS, np.count_nonzero(sizes))]:
            own = self._latest(rows & (self._codes == k), enough)
            if own.rows.sum() >= fewest and sizes[k] < sizes.sum():
                windows.append(replace(own, domain=self._names[k]))
        return windows

    def awaiting_labels(self, rows: Mask) -> Mask:
        """All rows of those that have some of these `rows`, and no label for any of them."""
        return np.isin(self._codes, np.setdiff1d(self._codes[rows], self._codes[rows & self._is_labelled]))

    def silent(self, rows: Mask) -> dict[str, str]:
        """The large ones whose labels end two or more periods before the others' do, each with its last period."""
        labelled = rows & self._is_labelled & self._timeline.in_period
        periods = pd.Series(self._timeline.g[labelled]).groupby(self._codes[labelled]).agg(["size", "max"])
        is_silent = (periods["size"] >= ENOUGH_ROWS) & (periods["max"] <= periods["max"].max() - SILENT_PERIODS)
        return {self._names[k]: self._timeline.names[last] for k, last in periods["max"][is_silent].items()}

    def _latest(self, rows: Mask, enough: int) -> Window:
        """Those of the last few periods, or without periods all of the `rows`."""
        windows = list(self._timeline.latest(rows, 1, enough))
        return windows[-1] if windows else Window(None, rows)
