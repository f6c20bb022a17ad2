"""How well scores rank the positive rows above the others, in many groups at once and with row weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints

Curve = Callable[[Floats, Floats, Floats, Floats], Floats]
"""Takes the weights of the positive and the negative rows at each threshold, and then of those at or above it."""


def roc_steps(positive: Floats, negative: Floats, hits: Floats, false_alarms: Floats) -> Floats:
    """The pairs that each threshold's negative rows lose to a positive row. Ties count half."""
    return negative * (hits - positive / 2)


def precision_steps(positive: Floats, negative: Floats, hits: Floats, false_alarms: Floats) -> Floats:
    """The precision at each threshold, times the positive rows that it adds."""
    return positive * hits / np.where(positive > 0, hits + false_alarms, 1)


def roc_areas(scores: Floats, is_positive: Any, weights: Floats, g: Ints, n_groups: int) -> Floats:
    """The area under the ROC curve, as runs x groups, from `scores` of runs x rows. NaN without both classes."""
    sums, positives, negatives = _summed(roc_steps, scores, is_positive, weights, g, n_groups)
    return sums / (positives * negatives)


def average_precisions(scores: Floats, is_positive: Any, weights: Floats, g: Ints, n_groups: int) -> Floats:
    """The mean precision at the positive rows' scores. Shapes are as in `roc_areas`."""
    sums, positives, _ = _summed(precision_steps, scores, is_positive, weights, g, n_groups)
    return sums / positives


def _summed(
    curve: Curve, scores: Floats, is_positive: Any, weights: Floats, g: Ints, n_groups: int
) -> tuple[Floats, Floats, Floats]:
    """The sum of `curve` in each run and group, and the weights of each group's positive and negative rows."""
    # One running sum passes through all groups, so each gets a mean weight of 1, or a light one would be rounded away.
    sizes, totals = np.bincount(g, minlength=n_groups), np.bincount(g, weights, n_groups)
    weights = weights * (sizes / np.where(totals > 0, totals, 1))[g]
    sides = np.stack([weights * is_positive, weights * ~is_positive])
    positives, negatives = (np.bincount(g, side, n_groups).astype(np.float64) for side in sides)
    keys, sums = g.astype(np.min_scalar_type(n_groups)), []  # NumPy sorts short integers by radix
    for run in scores:
        order = np.argsort(-run)
        order = order[np.argsort(keys[order], kind="stable")]
        ranked, groups = run[order], g[order]
        starts = np.flatnonzero(np.r_[True, (ranked[1:] != ranked[:-1]) | (groups[1:] != groups[:-1])])
        at, groups = np.add.reduceat(sides.take(order, 1), starts, 1), groups[starts]
        running = at.cumsum(1)
        first = np.maximum.accumulate(np.arange(len(groups)) * np.r_[True, groups[1:] != groups[:-1]])
        above = np.maximum(running - (running - at).take(first, 1), at)
        sums.append(np.bincount(groups, curve(*at, *above), n_groups))
    return np.stack(sums), np.where((positives > 0) & (negatives > 0), positives, math.nan), negatives
