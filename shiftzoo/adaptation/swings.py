"""How the errors swing from one period to the next, so that `adapt` does not take a good month for a lasting shift.

The labels' time is cut into up to 15 periods. Each has an offset of its own, which is fitted and then left out of the
predictions. Its prior is the usual step in the mean error from one period to the next, beyond the rows' own noise.
Labels from one or two distinct times cannot show that step, so it is that of the source's periods.

The inputs' effects swing too. So the labels count for fewer, by how far their periods' mean errors differ.
"""

from dataclasses import dataclass

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.evaluation.errors import predicted_and_observed
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.predictors.adapted import Terms
from shiftzoo.predictors.reference import Reference

FEWEST_PERIODS, MOST_PERIODS, MOST_OFFSETS = 3, 15, 300


@dataclass(frozen=True)
class Swings:
    """What the labelled rows of one period have in common."""

    features: Floats
    """Rows x periods: in the row's own period, the standard deviation of a period's offset. It may have no columns."""
    worth: float = 1.0
    """How many independent rows each is worth."""


def swings_of(terms: Terms, labelled: Outcomes, times: Floats | None, reference: Reference) -> Swings:
    """Those of the rows of `terms`, which have these `times` without gaps, or none."""
    none = np.zeros((len(labelled), 0))
    if times is None:
        return Swings(none)
    distinct, ranks = np.unique(times, return_inverse=True)
    n_periods = min(len(distinct), MOST_PERIODS)
    periods = ranks * n_periods // len(distinct)
    step, worth = 0.0, 1.0
    if n_periods >= FEWEST_PERIODS:
        step, worth = _usual_step(terms, labelled, periods), _worth(labelled, periods)
    elif reference.held_out and reference.times is not None:
        step = _usual_step(terms, reference.held_out, reference.times)
    if step == 0 or n_periods * terms.bounded.shape[2] > MOST_OFFSETS:
        return Swings(none, worth)
    return Swings(step * np.eye(n_periods)[periods], worth)


def _usual_step(terms: Terms, rows: Outcomes, periods: Ints | Floats) -> float:
    """The standard deviation of a period's offset, on the scale of the outputs. A slow trend adds little to it."""
    predicted, observed, weights, codes = _items(rows, periods)
    sizes = np.bincount(codes)
    if len(sizes) < FEWEST_PERIODS:
        return 0.0
    line = np.c_[np.ones(len(predicted)), predicted]  # takes out a lasting change of the offset and the slope
    errors = weights * (observed - line @ np.linalg.lstsq(line, observed, rcond=None)[0])
    means = np.bincount(codes, errors) / sizes
    within = ((errors - means[codes]) ** 2).sum() / max(1, len(errors) - len(sizes))
    precisions = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    variance = (np.mean(precisions * np.diff(means) ** 2) - within) / (2 * precisions.mean())

    dataset = terms.model.dataset
    if dataset.target_scale is None:
        slope = errors.var()  # of a probability in its log odds
    elif dataset.is_poisson or "relative_std" in terms.basis:
        slope = np.average(observed, weights=weights)
    else:
        slope = dataset.target_scale.std
    return float(variance**0.5 / slope) if variance > 0 and slope > 0 else 0.0


def _worth(rows: Outcomes, periods: Ints) -> float:
    """The variance of the errors, over that which the periods' means would have if the rows were independent."""
    predicted, observed, weights, codes = _items(rows, periods)
    errors = weights * (observed - predicted - np.average(observed - predicted, weights=weights))
    sizes = np.bincount(codes)
    between = (np.bincount(codes, errors) ** 2 / sizes).sum() / max(1, len(sizes) - 1)
    return float(min(1, errors.var() / between)) if between > 0 else 1.0


def _items(rows: Outcomes, periods: Ints | Floats) -> tuple[Floats, Floats, Floats, Ints]:
    """For each label that counts: its prediction, its value, its weight over the mean one, and its period from 0."""
    counts = rows.weights > 0
    rows, periods = rows.take(counts), periods[counts]
    predicted, observed, _ = predicted_and_observed(rows)
    own = np.nonzero(rows.y >= 0)[0] if rows.task == "multilabel" else np.arange(len(rows))
    weights = rows.weights[own] / rows.weights[own].mean()
    return predicted, observed.astype(float), weights, np.unique(periods[own], return_inverse=True)[1]
