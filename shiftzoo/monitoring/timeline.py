"""The periods of new rows, and which of the rows speak of the present.

The periods are the files of a folder, if each is named for a date of its own. Otherwise a time column gives up to 24
periods of the calendar.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import warn
from shiftzoo.data.io.column import Mask
from shiftzoo.data.periods import dates_in, months_in, periods_of
from shiftzoo.evaluation.outcomes import Levels
from shiftzoo.monitoring.chunks import stem_of
from shiftzoo.monitoring.observed import Observed


@dataclass(frozen=True)
class Window:
    """Some rows that an alarm judges."""

    name: str | None
    """None for all the rows."""
    rows: Mask
    periods: range = range(0)
    """For the latest rows, the positions of their periods."""
    history: Sequence[int] = ()
    """And those of all the periods that are judged, in order."""


@dataclass(frozen=True)
class Timeline:
    """Each row's period in `g`, and their `names` in order. A row that is in none has the number after the last."""

    g: Ints
    names: list[str]
    times: Floats
    """Each row's, or NaN unless it is on the clock of the run's own `--time`."""
    files: list[str]
    """The path of each period's file, if the periods are files."""

    @classmethod
    def of(cls, new: Observed, has_own_clock: bool, is_folder: bool) -> "Timeline":
        """That of the `new` rows. A folder may have only its first file yet."""
        unknown = np.full(len(new.outcomes), np.nan)
        is_several = is_folder or len(new.files[1]) > 1
        g, files = (is_several and _of_files(new.files, new.times)) or (new.outcomes.one_group, [])
        names = list(map(stem_of, files))
        if not names and new.times is not None:
            has_time = ~np.isnan(new.times)
            codes, names = periods_of(new.times[has_time], new.times_are_dates)
            g = np.full(len(has_time), len(names))
            g[has_time] = codes
        return cls(g, names, new.times if has_own_clock and new.times is not None else unknown, files)

    @property
    def is_of_files(self) -> bool:
        """Whether the periods are dated files."""
        return bool(self.files)

    @property
    def in_period(self) -> Mask:
        """Which rows are in one."""
        return self.g < len(self.names)

    def spans(self, g: Ints, n_groups: int) -> Floats:
        """How much time each group of rows covers, or 0 if that is unknown."""
        first, last = np.full((2, n_groups), np.nan)
        np.fmin.at(first, g, self.times)
        np.fmax.at(last, g, self.times)
        return np.asarray(np.nan_to_num(last - first))

    def span(self, rows: Mask) -> float:
        """The same for the rows under a mask."""
        return float(self.spans(rows.astype(np.int64), 2)[1])

    def name_of(self, rows: Mask) -> str | None:
        """That of the periods from the first of the `rows` to the last, or None for all rows."""
        present = np.flatnonzero(np.bincount(self.g[rows])[: len(self.names)])
        if (rows.all() and not self.is_of_files) or not len(present):
            return None
        return " through ".join(dict.fromkeys(self.names[k] for k in present[[0, -1]]))

    def latest(self, rows: Mask, fewest: int, enough: int) -> Iterator[Window]:
        """Of `rows`, those of the last period if it has the `fewest`; and unless those are `enough`, the last few."""
        periods = np.sort(self.g[rows & self.in_period])
        if len(periods):
            for first in dict.fromkeys([periods[-1], periods[-enough:][0]]):
                own = rows & (self.g >= first) & self.in_period
                if own.sum() >= fewest:
                    yield Window(self.name_of(own), own, range(first, periods[-1] + 1), np.unique(periods).tolist())

    def since(self, window: Window, was_wrong: Callable[[int], bool]) -> str | None:
        """The first of the judged periods in a row in which something `was_wrong`, up to the `window`'s last such."""
        if not window.periods:
            return None
        first = max((k for k in window.history if k in window.periods and was_wrong(k)), default=window.periods[0])
        earlier = [k for k in reversed(window.history) if k < first]
        return self.names[min(itertools.takewhile(was_wrong, earlier), default=first)]


def _of_files(files: Levels, times: Floats | None) -> Levels | None:
    """The files as periods, unless they seem to be something else, such as sites."""
    codes, names = files
    dates = dates_in(list(map(stem_of, names)))
    if dates is None or (times is not None and len(dates[0]) == 1):  # a time column shows more than the years do
        return None
    keys: list[Any] = dates
    if times is not None and not (middles := pd.Series(times).groupby(codes).median()).isna().any():
        keys = list(zip(middles, dates, strict=True))  # the name of a month may lack its year
    elif months_in(stem_of(names[0])) and {(0, 1), (0, 12)} <= set(dates):
        warn("The files' names have no year, so they are taken to run from January on. If not, add their years.")
    order = sorted(range(len(names)), key=keys.__getitem__)
    return np.argsort(order)[codes], [names[k] for k in order]
