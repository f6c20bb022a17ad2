"""What a column of dates leaves unsaid: the century of a two-digit year, and the clock that its times are read on.

Two-digit years lie in the last hundred, unless they run on from the present into the future. In new rows they follow
the training rows, and four-digit years which show that the other century was meant are refused.
"""

import datetime
import zoneinfo
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

YEARS_AHEAD = 5
"""How far past a column's last year, or past today, a two-digit year may lie."""
_CLEAR_GAP = 30
_CONTINENTS = ("America/", "Europe/", "Australia/", "Asia/", "Africa/", "Pacific/", "Atlantic/")


@dataclass(frozen=True)
class Calendar:
    """How the dates of a column are read. It is worked out from the training rows, and then holds for all rows."""

    years: Sequence[int] = (1950, 2049)
    """The first and the last year of the column."""
    time_zone: str | None = None
    """A name such as America/Chicago, or an offset such as +02:00. Times with a zone are moved to this one's clock."""
    is_guessed: bool = False
    """Whether all the years had two digits, so that `years` may be a century out."""

    def is_a_century_from(self, year: int) -> bool:
        """Whether a `year` of new rows is among the other years that the two-digit ones could have stood for."""
        first, last = self.years
        if first <= this_year() <= last:
            return False
        return first <= year + (100 if first > this_year() else -100) <= last

    def full_years(self, year: int) -> list[int]:
        """What a two-digit `year` may stand for: all that fit within `years`, or else the nearest to those."""
        first, last = self.years
        latest = max(last, this_year()) + YEARS_AHEAD
        candidates = range((first // 100 - 1) * 100 + year, latest + 1, 100)
        within = [candidate for candidate in candidates if first <= candidate <= last]
        return within or [min(candidates, key=lambda candidate: max(first - candidate, candidate - last))]


def this_year() -> int:
    """Today's year."""
    return datetime.date.today().year


def span_of_short_years(years: set[int]) -> tuple[int, int] | None:
    """The first and last year that these two-digit years stand for, or None if they do not show it.

    They are read as the last hundred years, unless they run on from the present into the future.
    """
    now = this_year()
    past = np.sort([now - (now - year) % 100 for year in years])
    gaps = np.diff(past, prepend=past[-1] - 100)  # the first is the gap around the present
    widest = int(gaps.argmax())
    if gaps[0] > min(YEARS_AHEAD, gaps[1:].max(initial=0)):
        first, last = int(past[0]), int(past[-1])
    elif gaps[widest] >= _CLEAR_GAP:
        first, last = int(past[widest]), int(past[widest - 1]) + 100
    else:
        return None
    if last + 100 <= now + YEARS_AHEAD:
        return first + 100, last + 100
    if (first + last) / 2 > now + YEARS_AHEAD:
        return first - 100, last - 100
    return first, last


def zone_of(instants: Sequence[float], offsets: Sequence[int]) -> str:
    """A zone whose clock has these `offsets` at these `instants`, both in seconds; or else the commonest offset."""
    if len(set(offsets)) == 2:  # summer and winter time
        names = zoneinfo.available_timezones()
        for name in (name for continent in _CONTINENTS for name in sorted(names) if name.startswith(continent)):
            if all(offset_at(name, instant) == offset for instant, offset in zip(instants, offsets, strict=True)):
                return name
    commonest = Counter(offsets).most_common(1)[0][0]
    hours, minutes = divmod(abs(commonest) // 60, 60)
    return f"{'-' if commonest < 0 else '+'}{hours:02}:{minutes:02}"


def offset_at(time_zone: str, instant: float) -> int:
    """How many seconds the zone's clock is ahead of UTC, at `instant` seconds since 1970."""
    if time_zone.startswith(("+", "-")):
        return offset_seconds(time_zone)
    within_calendar = min(max(instant, -6e10), 2e11)
    moment = datetime.datetime.fromtimestamp(0, datetime.UTC) + datetime.timedelta(seconds=within_calendar)
    offset = moment.astimezone(zoneinfo.ZoneInfo(time_zone)).utcoffset()
    return round(offset.total_seconds()) if offset else 0


def offset_seconds(offset: str) -> int:
    """An offset such as +02:00, -0530 or +01 in seconds. An empty one is 0."""
    digits = offset[1:].replace(":", "")
    return (-60 if offset.startswith("-") else 60) * (60 * int(digits[:2] or 0) + int(digits[2:] or 0))
