"""How the errors swing between periods, so that `adapt` does not take a few months' luck for a lasting shift.

The labels' time is cut into up to 15 periods, which count in two ways:

- Each period has an offset that is fitted and then left out of the predictions. Otherwise an input that follows the
  calendar would learn every period's luck. These offsets add up to zero.
- The labels count for fewer, by how far the periods' mean errors differ. With fewer than 8 periods, a shift that began
  among them would then hide itself. So there, only a move that the next period takes back makes them count for fewer.
"""

from dataclasses import dataclass

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.evaluation.errors import predicted_and_observed
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.predictors.adapted import Terms, is_by_factors

MANY_PERIODS, MOST_PERIODS = 8, 15
MOST_OFFSETS = 300
"""Of periods times outputs. More would be slow to fit, so there are then none."""
LEAST_SLOPE = 0.01


@dataclass(frozen=True)
class Swings:
    """What the labelled rows of one period have in common."""

    features: Floats
    """Rows x periods, or no columns. With standard normal factors, they add up to the periods' offsets."""
    worth: float = 1.0
    """How many independent rows each is worth."""


@dataclass(frozen=True)
class PeriodErrors:
    """The `means` of some periods' errors, in order; their `sizes`; and the variance of one row's `noise`.

    Each method gives a variance of the periods' true means, so it takes off what that noise adds.
    """

    means: Floats
    sizes: Ints
    noise: float

    @classmethod
    def of(cls, errors: Floats, periods: Ints) -> "PeriodErrors":
        """Those of `errors` with a mean of zero."""
        _, codes, sizes = np.unique(periods, return_inverse=True, return_counts=True)
        means = np.bincount(codes, errors) / sizes
        return cls(means, sizes, ((errors - means[codes]) ** 2).sum() / max(1, len(errors) - len(sizes)))

    def overall(self) -> float:
        """Around their common mean."""
        return float(max(0, self.sizes @ self.means**2 / (len(self.sizes) - 1) - self.noise) / self.sizes.mean())

    def between_neighbours(self) -> float:
        """From the steps between them, to which a slow trend adds little."""
        precisions = 1 / (1 / self.sizes[1:] + 1 / self.sizes[:-1])
        return float(max(0, np.mean(precisions * np.diff(self.means) ** 2) - self.noise) / (2 * precisions.mean()))

    def taken_back(self) -> float:
        """From the products of each step with the next, to which a single lasting step adds nothing."""
        steps, sizes = np.diff(self.means), self.sizes[1:-1]
        if not len(sizes):
            return 0.0
        variance = np.average(-steps[1:] * steps[:-1] - self.noise / sizes, weights=sizes)
        return float(np.clip(variance, 0, self.overall()))


def swings_of(terms: Terms, labelled: Outcomes, times: Floats | None) -> Swings:
    """Those of the rows of `terms`, which have these `times`, or none."""
    no_offsets, counts = np.zeros((len(labelled), 0)), labelled.weights > 0
    if times is None:
        return Swings(no_offsets)
    # About as many rows each, and those of one time stay together.
    ranks = np.sort(times[counts]).searchsorted(times).clip(max=counts.sum() - 1)
    periods, rows = ranks * MOST_PERIODS // counts.sum(), labelled.take(counts)
    predicted, observed, _ = predicted_and_observed(rows)
    row_of = np.nonzero(rows.y >= 0)[0] if rows.task == "multilabel" else np.arange(len(rows))
    line = np.c_[np.ones(len(predicted)), predicted]  # a change of the offset or the slope is no swing
    expected = line @ np.linalg.lstsq(line, observed, rcond=None)[0]
    weights = rows.weights[row_of] / rows.weights[row_of].mean()
    errors = PeriodErrors.of(weights * (observed - expected), periods[counts][row_of])
    if len(errors.sizes) < 2 or np.allclose(observed, expected, rtol=1e-12, atol=0):
        return Swings(no_offsets)

    variance = errors.overall() if len(errors.sizes) >= MANY_PERIODS else errors.taken_back()
    worth = (errors.noise + variance) / (errors.noise + variance * errors.sizes.mean()) if variance else 1.0
    one_hot = periods[:, None] == np.unique(periods[counts])
    if one_hot.shape[1] * terms.bounded.shape[2] > MOST_OFFSETS:
        return Swings(no_offsets, worth)
    deviation = errors.between_neighbours() ** 0.5 / _slope(terms, predicted)
    return Swings(deviation * (one_hot - one_hot[counts].mean(0)), worth)


def _slope(terms: Terms, predicted: Floats) -> float:
    """How far a typical prediction moves when its output moves by 1."""
    dataset = terms.model.dataset
    if dataset.target_scale is None:
        return max(float(np.mean(predicted * (1 - predicted))), LEAST_SLOPE)
    if is_by_factors(terms.model, terms.basis):
        return max(float(predicted.mean()), LEAST_SLOPE * dataset.target_scale.mean)
    return dataset.target_scale.std
