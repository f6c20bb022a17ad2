"""Cutting time into periods: those of the calendar, those that files are named for, and steps of every length."""

import calendar
import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.io.dates import period_from

MOST_PERIODS, ROWS_FOR_EACH = 24, 30
LEAST_STEP_ROWS = 10
_CALENDAR = {"h": "%Y-%m-%d %H:00", "D": "%Y-%m-%d", "W": "week of %Y-%m-%d", "M": "%Y-%m", "Q": "%Y Q%q", "Y": "%Y"}
_MONTHS = {name.lower(): k % 13 for k, name in enumerate([*calendar.month_name, *calendar.month_abbr]) if name}
_YEAR_FIRST = re.compile(r"(?<!\d)((?:19|20)\d\d)(\d\d)?(\d\d)?(?!\d)")
_COUNTED = re.compile(r"(?<![a-z])(?:day|week|month|quarter|period)[\W_]*(\d+)")


def periods_of(times: Floats, are_dates: bool) -> tuple[Ints, list[str]]:
    """Each row's period, and their names in order: the shortest periods of which there are not too many."""
    most = int(np.clip(len(times) // ROWS_FOR_EACH, 2, MOST_PERIODS))
    distinct, codes = np.unique(np.floor(times * 24 + 1e-6) if are_dates else times, return_inverse=True)
    if are_dates:
        hours = pd.PeriodIndex.from_ordinals(distinct.astype(np.int64), freq="h")
        for unit, form in _CALENDAR.items():
            if unit == "h" and not (distinct % 24).any():  # no row has a time of day
                continue
            places, periods = hours.asfreq(unit).factorize(sort=True)
            if len(periods) <= most:
                return places[codes], [period.asfreq("h", "start").strftime(form) for period in periods]
    elif len(distinct) <= most:
        return codes, [f"{value:.12g}" for value in distinct]
    n_periods = min(most, 12)
    starts = np.unique(np.quantile(times, np.arange(n_periods) / n_periods, method="lower"))
    return starts.searchsorted(times, "right") - 1, [period_from(start, are_dates) for start in starts]


def steps_of(times: Floats) -> dict[float, Ints]:
    """For each length of a step, the longest first, each row's step from 0.

    The lengths are powers of 3, so for dates they include a day and about a month. They run from a third of the whole
    time down to where a typical step has under 10 rows.
    """
    found: dict[float, Ints] = {}
    if not np.ptp(times):
        return found
    power, n_distinct = math.floor(math.log(np.ptp(times) / 2, 3)), len(np.unique(times))
    while True:
        _, steps, sizes = np.unique(_steps(times, 3.0**power), return_inverse=True, return_counts=True)
        if np.median(sizes[steps]) < LEAST_STEP_ROWS:
            return found
        found[3.0**power], power = steps, power - 1
        if len(sizes) == n_distinct:
            return found


def starts_of_steps(times: Floats) -> Floats | None:
    """Where each row's shortest step starts, which tells the steps and not the times themselves."""
    length = min(steps_of(times), default=None)
    return None if length is None else _steps(times, length) * length


def _steps(times: Floats, length: float) -> Floats:
    return np.floor(times / length + 1e-9)


def span_of(times: Floats) -> float:
    """How much time lies between the first and the last of some `times`, which may have gaps."""
    known = times[~np.isnan(times)]
    return float(np.ptp(known)) if len(known) else 0.0


def step_like(span: float, lengths: Sequence[float]) -> float:
    """Of the `lengths` of steps, the longest that rows which `span` so much time would fill, or else the shortest."""
    return max((length for length in lengths if length <= 1.25 * span), default=min(lengths))


def dates_in(names: Sequence[str]) -> list[tuple[int, ...]] | None:
    """The `date_in` each of some files' `names`, or None if one has no date, or several all have the same.

    Months without a year run over the new year if they have December and January, and lack three in a row.
    """
    dates = list(filter(None, map(date_in, names)))
    if len(dates) < len(names) or len(set(dates)) < min(2, len(names)):
        return None
    if all(date[0] == 0 and months_in(name) for name, date in zip(names, dates, strict=True)):
        months = np.sort([date[1] for date in dates])
        steps = np.diff(months, prepend=months[0])
        if months[-1] - months[0] == 11 and steps.max() > 3:
            return [(int(month < months[steps.argmax()]), month) for _, month in dates]
    return dates


def months_in(name: str) -> list[int]:
    """The numbers of those that are written in `name` as words."""
    return [_MONTHS[word] for word in re.findall(r"[a-z]+", name.lower()) if word in _MONTHS]


def date_in(name: str) -> tuple[int, ...] | None:
    """What orders files by the period in their `name`, or None if it shows none or is ambiguous.

    Example:
        >>> from shiftzoo.data.periods import date_in
        >>> date_in("scores_2025-03"), date_in("March 2025"), date_in("week_9"), date_in("site_2")
        ((2025, 3), (2025, 3), (0, 9), None)
    """
    name, months = name.lower(), months_in(name)
    year = _YEAR_FIRST.search(name)
    if year is None:
        counts = months or _COUNTED.findall(name)
        return (0, int(counts[0])) if len(counts) == 1 else None
    before = re.search(r"(?:^|[\W_])(?:q|w)?((?:\d\d?[-._ ])*)[a-z]*[-._ ]?$", name[: year.start()])
    after = re.match(r"(?:[-._ ]?[qwm]?\d\d?(?!\d)){0,2}", name[year.end() :])
    earlier, later = (re.findall(r"\d+", found[group]) if found else [] for found, group in ((before, 1), (after, 0)))
    later = [*filter(None, year.groups()[1:]), *later]
    if not later and len(earlier) > 1:  # a day and a month, in either order
        return None
    return int(year[1]), *months[:1], *map(int, later or earlier)
