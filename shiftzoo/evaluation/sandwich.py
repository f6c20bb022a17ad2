"""Figures with 95% intervals from each row's influence on them (sandwich estimates).

For the AUROC that is the interval of DeLong et al. 1988. The rows of one `--keep_together` unit count as one draw. An
interval is withheld where fewer than 5 units have the event, or lack it. A correlation needs 10.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.evaluation.outcomes import Outcomes

LEAST_UNITS = 5


class Estimate(NamedTuple):
    """A figure and the ends of its interval. Any that is unknown is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def discrimination(rows: Outcomes) -> Estimate:
    """The AUROC, or the correlation. Its interval is taken on the scale of the log odds, or of Fisher's z."""
    weights, units = rows.weights / rows.weights.sum(), rows.unit_numbers
    if rows.task == "regression":
        if is_constant(rows.decisions) or is_constant(rows.y):
            return Estimate()
        x, y = (
            (own - weights @ own) / np.sqrt(np.cov(own, aweights=weights, ddof=0)) for own in (rows.decisions, rows.y)
        )
        r = np.clip(weights @ (x * y), -1 + 1e-12, 1 - 1e-12)
        influence = weights * (x * y - r * (x**2 + y**2) / 2) / (1 - r**2)
        n_units = (units.max() + 1) // 2  # products are skewed, and show their own spread only half as well
        return Estimate(*np.tanh(interval(np.arctanh(r), influence, units, n_units)).tolist())
    present = np.unique(rows.y)
    if len(present) < 2:
        return Estimate()
    ranked = [rows.readout.positive] if rows.values.shape[1] == 2 else present  # of two, both have the same area
    areas, influences = zip(*(_area(rows.values[:, k], rows.y == k, weights) for k in ranked), strict=True)
    area, n_units = np.clip(np.mean(areas), 0, 1), units_with(rows.y != np.bincount(rows.y).argmax(), units)
    if not 1e-12 < area < 1 - 1e-12:
        return Estimate(float(area))
    influence = np.mean(influences, 0) / (area * (1 - area))
    return Estimate(*special.expit(interval(special.logit(area), influence, units, n_units)).tolist())


def share_saved(losses: Floats, others: Floats, rows: Outcomes) -> Estimate:
    """By what share the mean of the `rows`' `losses` is less than that of some `others`."""
    total, units = rows.weights @ others, rows.unit_numbers
    if not total > 0:
        return Estimate()
    kept = rows.weights @ losses / total
    return interval(1 - kept, rows.weights * (losses - kept * others) / total, units, units.max() + 1)


def _area(scores: Floats, is_event: Any, weights: Floats) -> tuple[float, Floats]:
    """The area under the ROC curve, and each row's influence on it."""
    places = np.unique(scores, return_inverse=True)[1]
    events, others = (weights * side / (weights @ side) for side in (is_event, ~is_event))
    events_at, others_at = np.bincount(places, events), np.bincount(places, others)
    beaten, beating = (others_at.cumsum() - others_at / 2)[places], (1 - events_at.cumsum() + events_at / 2)[places]
    area = float(events @ beaten)
    return area, events * (beaten - area) + others * (beating - area)


def interval(value: Any, influence: Floats, units: Ints, n_units: int) -> Estimate:
    """By Student's t, as if there were only the `n_units` that the figure mostly rests on."""
    if n_units < LEAST_UNITS:
        return Estimate(float(value))
    variance = (np.bincount(units, influence) ** 2).sum() * n_units / (n_units - 1)
    margin = special.stdtrit(n_units - 1, 0.975) * np.sqrt(variance)
    return Estimate(float(value), float(value - margin), float(value + margin))


def units_with(mask: Any, units: Ints) -> int:
    """The number of units that have a row under the `mask`."""
    return int(np.count_nonzero(np.bincount(units, mask)))


def is_constant(values: Floats) -> bool:
    """Whether they differ by no more than rounding."""
    return bool(np.ptp(values) <= 1e-9 * np.abs(values).max())
