"""A number's mean in each month of the year, and how far rows lie from that of their own month.

A July with the temperatures of January is within the source's range, and unlike any of its Julys.
"""

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.periods import LEAST_STEP_ROWS

LEAST_YEARS = 2
LEAST_SWING = 1
"""In standard deviations, how far the highest month must lie above the lowest."""
MOST_DEVIATIONS = 3
"""A standardized value counts as no further from 0 than this, so that a few wild ones do not make a season."""


def months_of(dates: Floats) -> Ints:
    """Each of the `dates` as a number of months since January 1970."""
    return np.floor(dates).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def sizes_by_month(dates: Floats, weights: Floats) -> Floats:
    """The total weight in each month of the year, of the rows that have a date."""
    is_dated = ~np.isnan(dates)
    return np.asarray(np.bincount(months_of(dates[is_dated]) % 12, weights[is_dated], 12), np.float64)


def seasons_of(signal: Floats, months: Ints) -> Floats | None:
    """The 12 means, or None unless every month of the year has enough values and they differ."""
    is_present = ~np.isnan(signal)
    values, of_year = signal[is_present].clip(-MOST_DEVIATIONS, MOST_DEVIATIONS), months[is_present] % 12
    sizes = np.bincount(of_year, minlength=12)
    if sizes.min() < LEAST_YEARS * LEAST_STEP_ROWS:
        return None
    means = np.bincount(of_year, values) / sizes
    return means if np.ptp(means) >= LEAST_SWING else None


def anomalies(seasons: Floats, signal: Floats, months: Ints) -> Floats:
    """How far each value lies above the mean of its month of the year."""
    return np.asarray(signal.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS) - seasons[months % 12])
