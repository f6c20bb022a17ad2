"""Values that stand in for a gap, such as -999 among temperatures or 1900-01-01 among dates of admission.

Such a code lies far beyond all other values. Each kind of gap gets a flag of its own, so a code that meant something is
still learned. In the labels given to `evaluate` and `adapt`, a code must also lie apart from the targets of training.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.values import is_number
from shiftzoo.data.io.dates import PLACEHOLDERS

USUAL_CODES = (-99999.0, -9999.0, -999.9, -999.0, -99.9, -99.0, 999.0, 999.9, 9999.0, 99999.0, 999999.0)
"""Far outside a column's training range, these are gaps even if training had none."""
MOST_AT_ONE_END = 4
_NINES = re.compile(r"-?(9+[5-8]?|88+|77+)(\.9+)?")


def gap_codes(values: Floats, true_values: Sequence[str], are_dates: bool = False) -> list[float]:
    """The codes among `values`: those of a code's form that lie far beyond all others, and are not in `true_values`.

    Far means that the step to the nearest other value is longer than the range of all the others, and for a number
    than half of that value, so that 99 is no code among the years 92 and 95.
    """
    real, values = {float(text) for text in true_values if is_number(text)}, values[~np.isnan(values)]

    def is_code(value: float) -> bool:
        return value in PLACEHOLDERS if are_dates else _has_form_of_code(value) and value not in real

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
        if n_high and not are_dates and _is_next_price(distinct[rest.stop], distinct[rest]):
            continue
        if high_is_far and (low_is_far or (not are_dates and _are_stray_negatives(distinct, counts, rest))):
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


def _is_next_price(value: float, lower: Floats) -> bool:
    """Whether `value` continues prices that end in a nine, as 999 does 19, 49 and 79.99, and 9999 does not."""
    greatest = lower[-20:].tolist()
    n_nines = sum(f"{price:.12g}".endswith("9") for price in greatest)
    return n_nines > len(greatest) / 2 and value <= 25 * greatest[-1]


def _are_stray_negatives(distinct: Floats, counts: Ints, rest: slice) -> bool:
    """Whether the values before `rest` are the only negative ones, and do not continue the others.

    They are usual codes; or are far commoner than the next values; or recur, and lie much further from the next values
    than those do from each other. That is how -1 stands out among ages, and -999 among prices, although it is not far.
    """
    negatives, lowest = distinct[: rest.start], distinct[rest][:10]
    if not negatives[-1] < 0 <= lowest[0] or len(lowest) < 10:
        return False
    is_heap = counts[: rest.start].sum() >= 5 * counts[rest][1:4].mean()
    is_apart = counts[rest.start - 1] > 1 and lowest[0] - negatives[-1] > 4 * np.diff(lowest).max()
    return bool(is_heap or is_apart or np.isin(negatives, USUAL_CODES).all())
