"""Dates as people write them: 2025-09-15, 15.09.2025, 9/15/25, 15 Sep 2025 and Sep 15, 2025, with or without a time.

A date becomes days since 1970. A `Calendar` gives it its century, and says on which zone's clock its time is read.

pandas's and dateutil's parsers would not do. They swap day and month within a column where that makes a date, take
1.2.3 and 12:30 for dates, and choose the century of a two-digit year without regard to its column.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import date

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.data.io.calendars import Calendar, offset_at, offset_seconds, span_of_short_years, zone_of

_NAMES = "january february march april may june july august september october november december".split()
_MONTHS = {name: number for number, month in enumerate(_NAMES, start=1) for name in (month, month[:3], month[:4])}
_TIME = r"(?:,?[ T]+(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d(?:[.,]\d+)?))? ?"
_TIME += r"(?P<half>[ap])?(?:\.?m\.?)? ?(?P<utc>z|utc|gmt)?(?P<offset>[+-]\d\d:?(?:\d\d)?)?)?"
_YEAR, _MONTH, _DAY = r"(?P<y>\d{4}|\d\d)", rf"(?P<m>{'|'.join(_MONTHS)})\.?", r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<y>\d{4})(?P<s>[-/.])(?P<m>\d\d?)(?P=s)(?P<d>\d\d?)",
        rf"(?P<first>\d\d?)(?P<s>[-/.]) ?(?P<second>\d\d?)(?P=s) ?{_YEAR}",
        rf"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH}[-/, ]*{_YEAR}",
        rf"{_WEEKDAY}{_MONTH} {_DAY},? {_YEAR}",
        r"(?P<y>\d{4})-(?P<m>0\d|1[012])",
        rf"{_MONTH}[- ](?P<y>\d{{4}})",
    )
]
_EPOCH = date(1970, 1, 1).toordinal()
_NO_DATES = "0001-01-01 1753-01-01 1899-12-30 1899-12-31 1900-01-01 1970-01-01 2099-12-31 2999-12-31 9999-12-31"
PLACEHOLDERS = [date.fromisoformat(text).toordinal() - _EPOCH for text in _NO_DATES.split()]
"""The days that databases and spreadsheets write where they have no date."""

Parts = dict[str, str] | None
"""The texts of a date's y, m, d, H, M and S. Where the order is open, `first` and `second` stand for d and m."""


def parse(text: str) -> Parts:
    """The parts of a date, or None if `text` has none of the known forms."""
    text = " ".join(text.split())
    for form in _FORMS:
        if found := form.fullmatch(text):
            return found.groupdict("")
    return None


def share_of_dates(texts: list[str]) -> float:
    """The share of the first 100 `texts` that have the form of a date."""
    return sum(parse(text) is not None for text in texts[:100]) / len(texts[:100])


def infer_order(dates: Iterable[Parts]) -> tuple[str | None, bool]:
    """The order that the dates show (dmy, mdy or None), and whether the order changes any of them."""
    pairs = [(int(parts["first"]), int(parts["second"])) for parts in dates if parts and "first" in parts]
    day_first = sum(first > 12 for first, _ in pairs)
    month_first = sum(second > 12 for _, second in pairs)
    order = None if day_first == month_first == 0 else "dmy" if day_first >= month_first else "mdy"
    return order, any(first != second for first, second in pairs)


def short_years(dates: Sequence[Parts]) -> set[int]:
    """The years that are written with two digits."""
    return {int(parts["y"]) for parts in dates if parts and len(parts["y"]) == 2}


def infer_calendar(dates: Sequence[Parts], order: str | None) -> Calendar | None:
    """The calendar that the dates imply, or None if their two-digit years could be of either century."""
    order = order or infer_order(dates)[0]
    full = [parts for parts in dates if parts and len(parts["y"]) == 4]
    days = to_days(full, order, Calendar())
    years = [int(parts["y"]) for parts, day in zip(full, days, strict=True) if day not in PLACEHOLDERS]
    short = short_years(dates)
    if years:
        span: Sequence[int] | None = min(years), max(years)
    else:
        span = span_of_short_years(short) if short else Calendar().years
    if span is None:
        return None
    zoned = [parts for parts in dates if parts and (parts["utc"] or parts["offset"])]
    offsets = np.array([offset_seconds(parts["offset"]) for parts in zoned])
    instants = 86400 * to_days(zoned, order, Calendar(span)) - offsets
    is_valid = ~np.isnan(instants)
    time_zone = zone_of(instants[is_valid].tolist(), offsets[is_valid].tolist()) if is_valid.any() else None
    return Calendar(span, time_zone, is_guessed=bool(short) and not years)


def to_days(dates: Sequence[Parts], order: str | None, calendar: Calendar) -> Floats:
    """Days since 1970, with NaN where there is no such date. The day comes first unless `order` is mdy."""
    full_years = {year: calendar.full_years(year)[-1] for year in short_years(dates)}
    days = [np.nan if parts is None else _days(parts, order, full_years, calendar.time_zone) for parts in dates]
    return np.array(days, dtype=np.float64)


def _days(parts: dict[str, str], order: str | None, full_years: dict[int, int], time_zone: str | None) -> float:
    if "first" in parts:
        day, month = (parts["second"], parts["first"]) if order == "mdy" else (parts["first"], parts["second"])
    else:
        day, month = parts.get("d", "1"), parts["m"]
    year, hour, minute = int(parts["y"]), int(parts["H"] or 0), int(parts["M"] or 0)
    if len(parts["y"]) == 2:
        year = full_years[year]
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].lower() == "p")
    if hour > 24 or minute >= 60:
        return np.nan
    try:
        whole = date(year, _MONTHS.get(month.lower()) or int(month), int(day)).toordinal() - _EPOCH
    except ValueError:
        return np.nan
    seconds = 3600 * hour + 60 * minute + float(parts["S"].replace(",", ".") or 0)
    if time_zone and (parts["utc"] or parts["offset"]):
        seconds -= offset_seconds(parts["offset"])
        more_days, seconds = divmod(seconds + offset_at(time_zone, 86400 * whole + seconds), 86400)
        whole += int(more_days)
    return whole + seconds / 86400


def written(day: float) -> str:
    """Days since 1970 as an ISO date, such as 2025-09-15."""
    return date.fromordinal(_EPOCH + int(day // 1)).isoformat()


def period_from(start: float, is_date: bool) -> str:
    """The name of a stretch of time that begins at `start`, which is in days or else a plain number."""
    return f"from {written(start) if is_date else f'{start:.12g}'}"
