"""Dates as people write them: 2025-09-15, 15.09.2025, 9/15/25, 15 Sep 2025 and Sep 15, 2025, with or without a time.

A date becomes days since 1970, by the clock time as written: a time zone is ignored.

pandas's and dateutil's parsers would not do. They swap day and month within a column where that makes a date, take
1.2.3 and 12:30 for dates, and choose the century of a two-digit year by today's date.
"""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np

from shiftzoo.core.arrays import Floats

_NAMES = "january february march april may june july august september october november december".split()
_MONTHS = {name: number for number, month in enumerate(_NAMES, start=1) for name in (month, month[:3], month[:4])}
_TIME = r"(?:,?[ T]+(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d(?:[.,]\d+)?))? ?"
_TIME += r"(?P<half>[ap])?(?:\.?m\.?)? ?(?:z|utc|gmt)?(?:[+-]\d\d:?(?:\d\d)?)?)?"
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
_CENTURY_TURNS_AT = 50

Parts = dict[str, str] | None
"""The texts of a date's y, m, d, H, M and S. Where the order is open, `first` and `second` stand for d and m."""


def parse(text: str) -> Parts:
    """The parts of a date, or None if `text` has none of the known forms."""
    text = " ".join(text.split())
    return next((found.groupdict("") for form in _FORMS if (found := form.fullmatch(text))), None)


def infer_order(dates: Sequence[Parts]) -> tuple[str | None, bool]:
    """The order that the dates show (dmy, mdy or None), and whether the order changes any of them."""
    pairs = [(int(parts["first"]), int(parts["second"])) for parts in dates if parts and "first" in parts]
    day_first = sum(first > 12 for first, _ in pairs)
    month_first = sum(second > 12 for _, second in pairs)
    order = None if day_first == month_first == 0 else "dmy" if day_first >= month_first else "mdy"
    return order, any(first != second for first, second in pairs)


def future_year(dates: Sequence[Parts]) -> str | None:
    """The first two-digit year that would be read as lying in the future, or None."""
    years = (parts["y"] for parts in dates if parts and len(parts["y"]) == 2)
    return next((year for year in years if date.today().year - 2000 < int(year) < _CENTURY_TURNS_AT), None)


def to_days(dates: Sequence[Parts], order: str | None) -> Floats:
    """Days since 1970, with NaN where there is no such date. The day comes first unless `order` is mdy."""
    return np.array([np.nan if parts is None else _days(parts, order) for parts in dates], dtype=np.float64)


def _days(parts: dict[str, str], order: str | None) -> float:
    if "first" in parts:
        day, month = (parts["second"], parts["first"]) if order == "mdy" else (parts["first"], parts["second"])
    else:
        day, month = parts.get("d", "1"), parts["m"]
    year, hour, minute = int(parts["y"]), int(parts["H"] or 0), int(parts["M"] or 0)
    if len(parts["y"]) == 2:
        year += 2000 if year < _CENTURY_TURNS_AT else 1900
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].lower() == "p")
    try:
        whole = date(year, _MONTHS.get(month.lower()) or int(month), int(day)).toordinal() - _EPOCH
    except ValueError:
        return np.nan
    seconds = 3600 * hour + 60 * minute + float(parts["S"].replace(",", ".") or 0)
    return whole + seconds / 86400 if hour <= 24 and minute < 60 else np.nan


def written(day: float) -> str:
    """Days since 1970 as an ISO date, such as 2025-09-15."""
    return date.fromordinal(_EPOCH + int(day // 1)).isoformat()


def period_from(start: float, is_date: bool) -> str:
    """The name of a stretch of time that begins at `start`, which is in days or else a plain number."""
    return f"from {written(start) if is_date else f'{start:.12g}'}"
