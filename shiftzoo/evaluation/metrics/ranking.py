"""How well scores rank the positive rows above the others, in many groups at once and with row weights."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.evaluation.metrics.inputs import ratio, sums_by


def roc_areas(scores: Floats, is_positive: Any, weights: Floats | None, g: Ints, n_groups: int) -> Floats:
    """The area under the ROC curve, as runs x groups, from `scores` of runs x rows. NaN without both classes."""
    if weights is None and n_groups == 1:  # as for every epoch's logs, where sorting values is four times as quick
        of_positives, of_negatives = (np.sort(scores.compress(rows, 1)) for rows in (is_positive, ~is_positive))
        beaten = [
            [(others.searchsorted(own, "left") + others.searchsorted(own, "right")).sum() / 2]
            for own, others in zip(of_positives, of_negatives, strict=True)
        ]
        return ratio(ratio(np.array(beaten), is_positive.sum()), (~is_positive).sum())
    sums, positives, negatives = _summed(_pairs_won, scores, is_positive, weights, g, n_groups)
    return ratio(sums, positives * negatives)


def average_precisions(scores: Floats, is_positive: Any, weights: Floats | None, g: Ints, n_groups: int) -> Floats:
    """The mean precision at the positive rows' scores. Shapes are as in `roc_areas`."""
    sums, positives, negatives = _summed(_precisions, scores, is_positive, weights, g, n_groups)
    return ratio(sums, positives * (negatives > 0))


def _pairs_won(positive: Floats, negative: Floats, hits: Floats, false_alarms: Floats) -> Floats:
    """The pairs that each threshold's negative rows lose to a positive row. Ties count half."""
    return negative * (hits - positive / 2)


def _precisions(positive: Floats, negative: Floats, hits: Floats, false_alarms: Floats) -> Floats:
    """The precision at each threshold, times the positive rows that it adds."""
    return positive * hits / np.where(positive > 0, hits + false_alarms, 1)


def _summed(
    curve: Callable[..., Floats], scores: Floats, is_positive: Any, weights: Floats | None, g: Ints, n_groups: int
) -> tuple[Floats, Floats, Floats]:
    """The sum of `curve` in each run and group, and the weights of each group's positive and negative rows.

    `curve` takes the weights of the positive and the negative rows at each threshold, and then of those at or above it.
    """
    sides = np.stack([is_positive, ~is_positive]).astype(np.float64)
    if weights is not None:
        # One running sum passes through all groups. Each gets a mean weight of 1, lest a light one be rounded away.
        sides *= weights * np.nan_to_num(ratio(np.bincount(g), np.bincount(g, weights)))[g]
    keys, sums = g.astype(np.min_scalar_type(n_groups)), []  # NumPy sorts short integers by radix
    for run in scores:
        order = np.argsort(-run)
        order = order[np.argsort(keys[order], kind="stable")]
        ranked, groups = run[order], g[order]
        starts = np.flatnonzero(np.r_[True, (ranked[1:] != ranked[:-1]) | (groups[1:] != groups[:-1])])
        at, groups = np.add.reduceat(sides.take(order, 1), starts, 1), groups[starts]
        running = at.cumsum(1)
        above = np.maximum(running - (running - at).take(groups.searchsorted(groups), 1), at)
        sums.append(np.bincount(groups, curve(*at, *above), n_groups))
    positives, negatives = sums_by(sides, g, n_groups)
    return np.stack(sums), positives, negatives
