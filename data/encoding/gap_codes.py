"""Values that stand in for a gap, such as -999 among temperatures or 1900-01-01 among dates of admission."""

import re
from collections.abc import Callable

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.io.dates import PLACEHOLDERS

USUAL_CODES = (-99999.0, -9999.0, -999.9, -999.0, -99.9, -99.0, 999.0, 999.9, 9999.0, 99999.0, 999999.0)
"""Far outside a column's training range, these are gaps even if training had none."""
MOST_AT_ONE_END = 4
_NINES = re.compile(r"-?(9+[5-8]?|88+|77+)(\.9+)?")


def gap_codes(values: Floats, are_dates: bool = False) -> list[float]:
    """The codes among `values`, which hold no NaN: those of a code's form that lie far beyond all the others.

    Far means that the step to the nearest other value is longer than the range of all the others, and for a number
    than half of that value, so that 99 is no code among the years 92 and 95.
    """
    is_code: Callable[[float], bool] = PLACEHOLDERS.__contains__ if are_dates else _has_form_of_code
    if not len(values) or not (is_code(values.min()) or is_code(values.max())):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    most_low, most_high = _n_codes(distinct, counts, is_code), _n_codes(distinct[::-1], counts[::-1], is_code)
    choices = [(n_low, n_high) for n_low in range(most_low + 1) for n_high in range(most_high + 1)]
    for n_low, n_high in sorted(choices, key=sum, reverse=True):
        rest = slice(n_low, len(distinct) - n_high)
        if len(distinct[rest]) < 2:
            continue
        low, high = distinct[rest][[0, -1]]
        below, above = (high - low if are_dates else max(high - low, abs(end) / 2) for end in (low, high))
        low_is_far = not n_low or low - distinct[n_low - 1] > below
        high_is_far = not n_high or distinct[rest.stop] - high > above
        if high_is_far and (low_is_far or (not are_dates and _is_negative_heap(distinct, counts, rest))):
            return [*distinct[:n_low].tolist(), *distinct[rest.stop :].tolist()]
    return []


def _has_form_of_code(value: float) -> bool:
    is_negative_whole = value < 0 and value % 1 == 0
    return is_negative_whole or _NINES.fullmatch(f"{value:.12g}") is not None


def _n_codes(distinct: Floats, counts: Ints, is_code: Callable[[float], bool]) -> int:
    """How many of the first values may be codes. One row may hold 99 by chance, but hardly 999."""
    for position, value in enumerate(distinct[:MOST_AT_ONE_END].tolist()):
        if not is_code(value) or (counts[position] == 1 and abs(value) < 999):
            return position
    return min(len(distinct), MOST_AT_ONE_END)


def _is_negative_heap(distinct: Floats, counts: Ints, rest: slice) -> bool:
    """Whether the values before `rest` are the only negative ones, and far commoner than those next to them.

    That is how -1 stands out among ages or amounts, although it is close to them.
    """
    are_only_negatives = distinct[rest.start - 1] < 0 <= distinct[rest.start]
    beyond_zero = counts[rest][1:4]
    return bool(are_only_negatives and len(counts[rest]) >= 10 and counts[: rest.start].sum() >= 5 * beyond_zero.mean())
