"""How far a source's own domains and periods lie from each other in a column. That is the measure of normal.

Each part is set against all the other rows, and the greatest difference of each kind is kept.

Extremes:
    distance: Between the distributions, less what chance gives: Kolmogorov and Smirnov's, or the total variation
    gaps, fewest_gaps: The greatest and the least share of gaps
    unseen: The share of categories that no other part has
    outside: The share of numbers that lie well outside the others' range
    commonest: The share of the rows that have one and the same number
    factor: The ratio between the sizes of the numbers that are not 0
    anomaly: For a number with `seasons`, how far a part lies from those on average, in standard deviations
    n_parts: How many parts were compared
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.data.encoding.categories import UNSEEN
from shiftzoo.data.encoding.seasons import LEAST_YEARS, anomalies, months_of, seasons_of
from shiftzoo.data.encoding.signals import PROJECTED
from shiftzoo.data.encoding.summaries import Extremes, Summary, independent_share, magnitudes
from shiftzoo.data.periods import LEAST_STEP_ROWS, steps_of

LEAST_DOMAIN_ROWS, MOST_PARTS = 20, 200
MOST_FACTOR_OF_SEASONS = 1.75
"""Dates of under a year show only part of how a number's size follows the seasons. So the factor between their periods
is squared, up to this. A fault is the square of that again, so about 3 at most."""


class Parts:
    """Some rows, cut into domains or periods. Up to 200 of those with enough rows are compared."""

    def __init__(self, numbers: Ints, least_rows: int, units: Ints | None) -> None:
        _, self.every, sizes = np.unique(numbers, return_inverse=True, return_counts=True)
        large = np.flatnonzero((sizes >= least_rows) & (len(sizes) > 1))
        compared = stream(0, "parts").permutation(large)[:MOST_PARTS]
        self.n = len(compared)
        places = np.full(len(sizes), self.n)
        places[compared] = np.arange(self.n)
        self.g = places[self.every]
        """Each row's position among the compared parts, or else `n`."""
        self.sizes = sizes[compared]
        self.worth = independent_share(units)

    def shares(self, mask: Any) -> Floats:
        """That of each part's rows which are under the `mask`, and then that of all rows."""
        return np.append(np.bincount(self.g, mask, self.n + 1)[:-1] / self.sizes, mask.mean())

    def counts(self, bins: Ints, is_present: Any, n_bins: int) -> tuple[Floats, Floats]:
        """Twice parts x bins: how many of its own rows are in each, and how many of the other rows."""
        cells = np.bincount(self.g[is_present] * n_bins + bins, minlength=(self.n + 1) * n_bins).reshape(-1, n_bins)
        own, others = cells[:-1], cells.sum(0) - cells[:-1]
        is_compared = own.any(1) & others.any(1)
        return own[is_compared], others[is_compared]


class Variation:
    """The `domains` of some rows, and if they have `times`, their periods of each length. Dates also have seasons."""

    def __init__(self, domains: Ints, times: Floats | None, units: Ints | None, are_dates: bool = False) -> None:
        self._domains = Parts(domains, LEAST_DOMAIN_ROWS, units)
        steps = {} if times is None else steps_of(times)
        self._periods = {length: Parts(numbers, LEAST_STEP_ROWS, units) for length, numbers in steps.items()}
        self._months = months_of(times) if times is not None and are_dates else np.zeros(0, np.int64)
        self._n_years = len(np.unique(self._months)) // 12
        self._lacks_seasons = are_dates and not self._n_years

    def added_to(self, summary: Summary, signal: Any, is_gap: Any) -> Summary:
        """`summary` with the seasons and the extremes of the rows' `signal`."""
        off_season = None
        if summary.kind == "number" and self._n_years >= LEAST_YEARS:
            summary = replace(summary, seasons=seasons_of(signal, self._months))
        if summary.seasons is not None:
            # A year lies nearer to means that include it than a new year would, by a factor of (n - 1) / n.
            off_season = anomalies(summary.seasons, signal, self._months) * self._n_years / (self._n_years - 1)

        def among(parts: Parts) -> Extremes:
            found = extremes_of(summary, signal, is_gap, parts)
            return found if off_season is None else found | {"anomaly": _greatest_mean(off_season, parts)}

        of_periods = [{"length": length} | among(parts) for length, parts in self._periods.items()]
        if self._lacks_seasons:
            for own in of_periods:
                if factor := own.get("factor"):
                    own["factor"] = max(factor, min(factor**2, MOST_FACTOR_OF_SEASONS))
        return replace(summary, extremes=among(self._domains), extremes_of_periods=of_periods or None)


def extremes_of(summary: Summary, signal: Any, is_gap: Any, parts: Parts) -> Extremes:
    """Those among the `parts`, for the column of `summary`."""
    gaps = parts.shares(is_gap)
    found = {"n_parts": parts.n, "gaps": gaps.max(), "fewest_gaps": gaps.min()}
    if summary.kind in PROJECTED:
        each = zip(summary.distributions, signal.T, strict=True)
        found["distance"] = max(_of_distribution(stored[0], own, parts)["distance"] for stored, own in each)
    elif summary.kind == "category":
        found |= _of_categories(signal, parts)
    elif not is_gap.all():
        found |= _of_distribution(summary.distribution[0], signal, parts) | _of_sizes(summary, signal, parts)
    return {name: float(value) for name, value in found.items()}


def is_well_outside(values: Floats, low: Any, high: Any) -> Any:
    """Which `values` lie further than a tenth of the range from `low` to `high` beyond its ends."""
    return np.abs(values - (low + high) / 2) > 0.6 * (high - low)


def _of_distribution(edges: Floats, signal: Floats, parts: Parts) -> Extremes:
    is_present = ~np.isnan(signal)
    values, edges = signal[is_present], edges.astype(signal.dtype)
    bins = edges.searchsorted(values, "left") + edges.searchsorted(values, "right")  # an odd one holds a single value
    own, others = parts.counts(bins, is_present, 2 * len(edges) + 1)
    n, m = own.sum(1, keepdims=True), others.sum(1, keepdims=True)
    distances = np.abs(own.cumsum(1) / n - others.cumsum(1) / m).max(1, keepdims=True)
    by_chance = np.sqrt(math.log(2 * max(1, parts.n)) / 2 * (1 / n + 1 / m) / parts.worth)
    overall = np.bincount(bins)[1::2].max(initial=0) / len(values)
    return {"distance": _beyond(distances, by_chance), "commonest": (own / n)[:, 1::2].max(initial=overall)}


def _of_categories(signal: Floats, parts: Parts) -> Extremes:
    is_present = ~np.isnan(signal)
    codes = np.nan_to_num(signal, nan=UNSEEN).astype(np.int64) - UNSEEN
    width = int(codes.max()) + 1
    own, others = parts.counts(codes[is_present], is_present, width)
    n, m = own.sum(1, keepdims=True), others.sum(1, keepdims=True)
    distances = np.abs(own / n - others / m).sum(1) / 2
    pooled = (own + others) / (n + m)
    # The mean distance of a share from the truth is that of a normal curve, or for a rare category twice the share.
    errors = np.minimum(np.sqrt(2 / np.pi * pooled * (1 - pooled) * (1 / n + 1 / m) / parts.worth), 2 * pooled)

    n_with = np.bincount(np.unique(parts.every * width + codes) % width)
    is_own = (codes == 0) | ((n_with[codes] == 1) & parts.every.any())
    return {"distance": _beyond(distances, errors.sum(1) / 2), "unseen": parts.shares(is_present & is_own).max()}


def _of_sizes(summary: Summary, signal: Floats, parts: Parts) -> Extremes:
    """Only a part that has the least or the greatest numbers can lie furthest from the others."""
    found, is_present = {"outside": 0.0, "factor": 1.0}, ~np.isnan(signal)
    values, g = signal[is_present], parts.g[is_present]
    sizes = np.abs(values - np.float32(-summary.mean / summary.std))
    means = np.ma.masked_invalid(np.ma.divide(np.bincount(g, sizes), np.bincount(g, sizes > 0))[: parts.n])
    furthest = {g[values.argmin()], g[values.argmax()], *([means.argmin(), means.argmax()] if means.count() else [])}
    for part in furthest - {parts.n}:
        own, others = values[g == part], values[g != part]
        if len(others):
            found["outside"] = max(found["outside"], is_well_outside(own, others.min(), others.max()).mean())
        own, others = magnitudes(own, summary), magnitudes(others, summary)
        if len(own) and len(others):
            ratio = np.median(own) / np.median(others)
            found["factor"] = max(found["factor"], ratio, 1 / ratio)
    return found


def _greatest_mean(values: Floats, parts: Parts) -> float:
    """The greatest absolute mean of the `values` in any of the `parts` that has enough of them."""
    is_present = ~np.isnan(values)
    sizes, sums = (np.bincount(parts.g, own, parts.n)[: parts.n] for own in (is_present, np.nan_to_num(values)))
    return float(np.abs(sums / sizes.clip(1))[sizes >= LEAST_STEP_ROWS].max(initial=0))


def _beyond(distances: Floats, by_chance: Floats) -> float:
    """The greatest of the `distances`, less what they are `by_chance`. That adds little to one that is nearly 1."""
    return float(np.sqrt((distances**2 - by_chance**2 * (1 - distances**2)).max(initial=0)))
