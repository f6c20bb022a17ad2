"""Cutting new rows into periods: days, weeks, months, quarters or years, or bands of a time that is a number."""

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats
from shiftzoo.data.io.dates import period_from
from shiftzoo.evaluation.outcomes import Levels

MOST_PERIODS, ROWS_FOR_EACH = 24, 30
_CALENDAR = {"h": "%Y-%m-%d %H:00", "D": "%Y-%m-%d", "W": "week to %Y-%m-%d", "M": "%Y-%m", "Q": "%Y Q%q", "Y": "%Y"}


def periods_of(times: Floats, are_dates: bool) -> Levels:
    """Each row's period, and their names in order: the shortest periods of which there are not too many."""
    most = int(np.clip(len(times) // ROWS_FOR_EACH, 2, MOST_PERIODS))
    distinct, codes = np.unique(np.floor(times * 24 + 1e-6) if are_dates else times, return_inverse=True)
    if are_dates:
        hours = pd.PeriodIndex.from_ordinals(distinct.astype(np.int64), freq="h")
        for unit, form in list(_CALENDAR.items())[not (distinct % 24).any() :]:
            places, periods = hours.asfreq(unit).factorize(sort=True)
            if len(periods) <= most:
                return places[codes], [it.strftime(form) for it in periods]
    elif len(distinct) <= most:
        return codes, [f"{it:.12g}" for it in distinct]
    starts = np.unique(np.quantile(times, np.arange(n := min(most, 12)) / n, method="lower"))
    return starts.searchsorted(times, "right") - 1, [period_from(it, are_dates) for it in starts]
