"""The region in which a model fails, as a rule that a person can read. It is found on half of the rows only.

The rule has up to three conditions, and is shown only if the other half confirms it at the 1% level. With `--source`
the region is where the loss most exceeds that of like source rows, and otherwise where the loss is greatest.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats, Ints, binary_unit
from shiftzoo.core.randomness import stream
from shiftzoo.data.encoding.summaries import Summary, independent_share

MOST_CONDITIONS, MOST_CATEGORIES, MOST_ROWS = 3, 15, 10_000
LEAST_ROWS, LEAST_SHARE, LEAST_GAIN, LEVEL = 10, 0.04, 1.08, 0.01
EQUALITIES, INEQUALITIES = ("is", "is not"), {"<=": np.less_equal, ">": np.greater}


@dataclass(frozen=True)
class Condition:
    """A test of the column of `summary`, whose signal is the one at `position`."""

    position: int
    summary: Summary
    relation: str
    """One of `EQUALITIES` or `INEQUALITIES`."""
    value: Any
    """For the former, a category's code or None for a gap. For the latter, a bound in the column's own units."""

    def holds(self, signal: Any) -> Any:
        """Which of the rows with this signal pass it."""
        if self.relation in INEQUALITIES:
            return INEQUALITIES[self.relation](_in_units(self.summary, signal), self.value)
        is_equal = np.isnan(signal) if self.value is None else signal == self.value
        return is_equal if self.relation == "is" else ~is_equal


@dataclass(frozen=True)
class Region:
    """Conditions that must all hold, and the rows on which that was confirmed, which had no part in finding it."""

    conditions: list[Condition]
    confirmed_on: Any

    def holds(self, signals: list[Any]) -> Any:
        """Which of the rows with these signals are in it."""
        return np.array([condition.holds(signals[condition.position]) for condition in self.conditions]).all(0)


def failing_region(summaries: dict[int, Summary], signals: list[Any], excess: Floats, units: Ints) -> Region | None:
    """The region whose `excess` loss stands out most, or None if the other half of the rows does not confirm it.

    `summaries` has the columns that a rule may name, by their position among the `signals`. `units` has each
    row's, counted from 0, and a unit stays in one half.
    """
    rng = stream(0, "region")
    is_second = (rng.permutation(units.max() + 1) % 2 == 1)[units]
    found_on, confirmed_on = rng.permutation(np.flatnonzero(~is_second))[:MOST_ROWS], np.flatnonzero(is_second)
    tried = [
        condition
        for position, summary in summaries.items()
        for condition in _conditions(position, summary, signals[position][found_on])
    ]
    if not tried or len(found_on) < 2 * LEAST_ROWS:
        return None
    masks = np.array([condition.holds(signals[condition.position][found_on]) for condition in tried])
    excess = excess / binary_unit(excess)
    centred, n = (excess[found_on] - excess[found_on].mean()).astype(np.float32), len(found_on)

    def best_within(chosen: list[int]) -> tuple[float, int]:
        """The condition to add, and the merit then: in effect the t statistic of the region against the rest."""
        inside = masks[chosen].all(0)
        passing = masks[:, inside].astype(np.float32)
        sizes = passing.sum(1)
        is_allowed = (sizes >= max(LEAST_ROWS, LEAST_SHARE * n)) & (sizes <= n - LEAST_ROWS)
        merits = np.where(is_allowed, passing @ centred[inside] / np.sqrt(np.maximum(sizes * (1 - sizes / n), 1)), 0)
        return float(merits.max()), int(merits.argmax())

    chosen: list[int] = []
    merit = 0.0
    for _ in range(MOST_CONDITIONS):
        greater_merit, added = best_within(chosen)
        if greater_merit <= LEAST_GAIN * merit:
            break
        chosen.append(added)
        for place in range(len(chosen)):  # each bound was set without the later ones
            merit, chosen[place] = best_within(chosen[:place] + chosen[place + 1 :])
    if not chosen:
        return None
    conditions = sorted((tried[index] for index in set(chosen)), key=lambda own: (own.position, own.relation == "<="))
    region = Region(conditions, confirmed_on)
    inside, rest = region.holds(signals)[confirmed_on], excess[confirmed_on]
    if min(inside.sum(), (~inside).sum()) < LEAST_ROWS / 2:
        return None
    # The spread of all rows stands in for that of a side which has less, as one with few rows may by chance.
    variances = (
        max(rest[side].var(), rest.var()) / (side.sum() * independent_share(units[confirmed_on][side]))
        for side in (inside, ~inside)
    )
    error = math.sqrt(sum(variances))
    return region if rest[inside].mean() - rest[~inside].mean() > special.ndtri(1 - LEVEL) * error else None


def commonest(codes: Any, most: int) -> list[Any]:
    """Up to `most` of the distinct `codes` of some categories, the commonest first."""
    distinct, counts = np.unique(codes.astype(int), return_counts=True)
    return list(distinct[np.argsort(-counts, kind="stable")[:most]])


def _conditions(position: int, summary: Summary, signal: Any) -> list[Condition]:
    """Those to try on one column: its gaps, and its commonest categories or round bounds among its numbers."""
    values = signal[~np.isnan(signal)]
    codes, bounds = [None] if len(values) < len(signal) else [], []
    if summary.kind == "category":
        codes += commonest(values, MOST_CATEGORIES)
    elif len(values):
        quantiles = np.quantile(_in_units(summary, values), np.linspace(0.05, 0.95, 19), method="lower")
        scale = 10.0 ** (2 - math.floor(math.log10(np.ptp(quantiles) or 1)))
        bounds = np.unique(np.ceil(np.round(quantiles * scale, 6)) / scale).tolist()
    tests = [*product(codes, EQUALITIES), *product(bounds, INEQUALITIES)]
    return [Condition(position, summary, relation, value) for value, relation in tests]


def _in_units(summary: Summary, standardized: Any) -> Any:
    """Rounded, since a standardized value lacks its last digits."""
    values = standardized.astype(np.float64) * summary.std + summary.mean
    return values.round(4 - math.floor(math.log10(summary.std)))
