"""The periods of new rows, and which of the rows speak of the present.

The periods are the dates that the files of a folder are named for. Otherwise a time column gives up to 24 periods of
the calendar.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import listing, warn
from shiftzoo.data.io.column import Mask
from shiftzoo.data.periods import date_in, dates_in, months_in, periods_of
from shiftzoo.evaluation.outcomes import Levels
from shiftzoo.monitoring.chunks import stem_of
from shiftzoo.monitoring.observed import Observed


@dataclass(frozen=True)
class Window:
    """Some rows that an alarm judges."""

    name: str | None
    """That of their periods, or None for all the rows."""
    rows: Mask
    periods: Sequence[int] = ()
    """For the latest rows, the positions of their periods."""
    among: Mask | None = None
    """And the rows that they are the latest of."""
    domain: str | None = None
    """The one that they are all from, if it is judged by itself."""

    @property
    def where(self) -> str | None:
        """The domain and the periods."""
        return ", ".join(filter(None, [self.domain, self.name])) or None


@dataclass(frozen=True)
class Timeline:
    """Each row's period in `g`, and their `names` in order. A row that is in none has the number after the last."""

    g: Ints
    names: list[str]
    times: Floats
    """Each row's, or NaN unless it is on the clock of the run's own `--time`."""
    files: list[list[str]]
    """The paths of each period's files, if the periods are files."""

    @classmethod
    def of(cls, new: Observed, is_folder: bool) -> "Timeline":
        """That of the `new` rows. A folder may have only its first file yet."""
        is_several = is_folder or len(new.files[1]) > 1
        g, files = (is_several and _of_files(new.files, new.times)) or (new.outcomes.one_group, [])
        names = list(map(_name_of_files, files))
        if not names and new.times is not None:
            has_time = ~np.isnan(new.times)
            codes, names = periods_of(new.times[has_time], new.times_are_dates)
            g = np.full(len(has_time), len(names))
            g[has_time] = codes
        return cls(g, names, new.own_times, files)

    @property
    def is_of_files(self) -> bool:
        """Whether the periods are dated files."""
        return bool(self.files)

    @property
    def in_period(self) -> Mask:
        """Which rows are in one."""
        return self.g < len(self.names)

    def periods_in(self, rows: Mask) -> list[int]:
        """The positions of those that have some of the `rows`."""
        return list(np.flatnonzero(np.bincount(self.g[rows])[: len(self.names)]).tolist())

    def name_of(self, rows: Mask) -> str | None:
        """That of the periods from the first of the `rows` to the last, or None for all rows."""
        present = self.periods_in(rows)
        if (rows.all() and not self.is_of_files) or not present:
            return None
        return " through ".join(dict.fromkeys([self.names[present[0]], self.names[present[-1]]]))

    def starting_at(self, first: int, rows: Mask) -> Window:
        """Of `rows`, those from the period at the position `first` on."""
        own = rows & (self.g >= first) & self.in_period
        return Window(self.name_of(own), own, self.periods_in(own), rows)

    def latest(self, rows: Mask, fewest: int, enough: int) -> Iterator[Window]:
        """Of `rows`, those of the last period if it has the `fewest`; and unless those are `enough`, the last few."""
        periods = np.sort(self.g[rows & self.in_period])
        if len(periods):
            for first in dict.fromkeys([periods[-1], periods[-enough:][0]]):
                window = self.starting_at(first, rows)
                if window.rows.sum() >= fewest:
                    yield window

    def since(self, window: Window, was_wrong: Callable[[int], bool]) -> str | None:
        """The first of the periods in a row in which something `was_wrong`, up to the `window`'s last such."""
        if window.among is None:
            return None
        first = max(filter(was_wrong, window.periods), default=window.periods[0])
        earlier = [k for k in reversed(self.periods_in(window.among)) if k < first]
        return self.names[min(itertools.takewhile(was_wrong, earlier), default=first)]


def _of_files(files: Levels, times: Floats | None) -> tuple[Ints, list[list[str]]] | None:
    """Each row's period and each period's files, unless the files seem to be something else, such as sites."""
    codes, paths = files
    dates = dates_in(list(map(stem_of, paths)))
    undated = [path for path in paths if date_in(stem_of(path)) is None]
    if 0 < len(undated) < len(paths) / 2:
        warn(f"The files are not followed over time, for want of a date in a name. Rename or move {listing(undated)}.")
    if dates is None or (times is not None and len(dates[0]) == 1):  # a time column shows more than the years do
        return None
    distinct = sorted(set(dates))
    codes = np.array(list(map(distinct.index, dates)))[codes]
    order = np.arange(len(distinct))
    if times is not None and not (middles := pd.Series(times).groupby(codes).median()).isna().any():
        order = middles.to_numpy().argsort(kind="stable")  # the name of a month may lack its year
    elif months_in(stem_of(paths[0])) and {(0, 1), (0, 12)} <= set(dates):
        warn("The files' names have no year, so they are taken to run from January on. If not, add their years.")
    by_period = [[path for path, date in zip(paths, dates, strict=True) if date == distinct[k]] for k in order]
    return order.argsort()[codes], by_period


def _name_of_files(paths: list[str]) -> str:
    """That of the first; or of several, the words that all their names have, if those give its date."""
    first, *others = (re.split(r"[\W_]+", stem_of(path)) for path in paths)
    in_place = [k for k, word in enumerate(first) if all(word == own[k] for own in others if len(own) == len(first))]
    shared = "-".join(first[k] for k in in_place if all(first[k] in own for own in others))
    return shared if others and date_in(shared) == date_in(stem_of(paths[0])) else stem_of(paths[0])
