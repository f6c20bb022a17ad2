"""Whether a column of new rows is of any use to a model: not empty, not in another unit and not spelt anew.

Domains differ, so a column is judged by how far the training domains lay from each other.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.data.encoding.categories import UNSEEN
from shiftzoo.data.encoding.ids import is_named_as_time
from shiftzoo.data.encoding.summaries import Summary, magnitudes, quantiles_of

NEARLY_ALL = 0.9
UNIT_FACTOR = 2.0
"""Numbers that are this many times greater or smaller than in training, and outside its range, are in another unit."""
SPREAD_FACTOR = 1.6
"""Another unit changes the spread as it does the size, to within this factor."""


@dataclass(frozen=True)
class Fault:
    """Why a `column` is unusable. For another unit, `factor` is the size of its values over that in training."""

    column: str
    kind: Literal["gaps", "unseen", "unit"]
    factor: float = 1.0


def presence(block: Any) -> Floats:
    """For the inputs of a text or a vector: 0 for each row, or NaN if it has no known word or no value."""
    return np.where(np.asarray((block != 0).sum(1)).ravel() > 0, 0.0, np.nan)


def fault_of(summary: Summary, signal: Floats) -> Fault | None:
    """What makes a column unusable in nearly all of some new rows, if no training domain was like them."""
    usual, column, is_gap = summary.usual(), summary.column, np.isnan(signal)
    if is_gap.mean() >= NEARLY_ALL:
        return Fault(column, "gaps") if usual["gaps"] < 0.5 else None
    if summary.kind == "category" and (is_gap | (signal == UNSEEN)).mean() >= NEARLY_ALL:
        return Fault(column, "unseen") if max(usual["unseen"], usual["gaps"], summary.unseen) < 0.5 else None
    if summary.kind != "number" or not summary.n_nonzero or usual["gaps"] + is_gap.mean() >= 1:
        return None
    least, low, lower, upper, high, most = quantiles_of(summary.distribution, [0, 0.01, 0.25, 0.75, 0.97, 1])
    if ((signal >= low - 1e-4) & (signal <= high + 1e-4)).mean() > 1 - NEARLY_ALL:
        return None
    values, zero = signal[~is_gap], -summary.mean / summary.std
    middle = np.median(values)
    factor = _median_size(values, summary) / float(quantiles_of(summary.magnitudes, 0.5))
    if middle < zero - 1e-4 < least and middle < least - (most - least):
        return Fault(column, "unit", -factor)
    is_usual_zero = not len(magnitudes(values, summary)) and usual["commonest"] >= NEARLY_ALL
    if is_usual_zero or max(factor, 1 / factor) <= max(UNIT_FACTOR, usual["factor"] ** 2):
        return None
    # The largest of the usual rows, or the days after training's, are greater without being spread more widely.
    spread, scaled = np.ptp(np.quantile(values, [0.25, 0.75])), factor * (upper - lower)
    is_scaled = scaled / SPREAD_FACTOR <= spread <= scaled * SPREAD_FACTOR
    is_beyond = max(middle - most, least - middle) > (most - least) / 4
    return Fault(column, "unit", factor) if is_scaled or (is_beyond and not is_named_as_time(column)) else None


def share_outside(summary: Summary, signal: Floats) -> float:
    """The share of some new rows whose numbers lie outside the range of training. Times are meant to."""
    if summary.kind != "number" or not summary.n_nonzero or is_named_as_time(summary.column):
        return 0.0
    least, most = quantiles_of(summary.distribution, [0, 1])
    return float(((signal < least - 1e-4) | (signal > most + 1e-4)).mean())


def _median_size(values: Floats, summary: Summary) -> float:
    """The median distance from 0 of the values that are not 0. It is next to nothing if all are."""
    sizes = magnitudes(values, summary)
    return float(np.median(sizes)) if len(sizes) else 1e-9
