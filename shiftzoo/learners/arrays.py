"""`Arrays`: the rows of a split, as a learner for tables is given them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from shiftzoo.core.arrays import Floats, Ints


@dataclass(frozen=True)
class Arrays:
    """The rows of one split, as `TableLearner.fit_arrays` gets them."""

    x: Any
    """Rows x inputs, in the predictor's `encoding`. By default standardized and one-hot, with no NaN."""
    y: Any
    """Class indices from 0 to `n_classes` - 1, or the standardized target. Under a Poisson `loss`, the target
    over its mean."""
    weights: Floats
    """Each row's weight under the run's algorithm. They average 1."""
    n_classes: int | None
    """How many classes the training rows have, or None for regression."""
    categories: dict[int, int] = field(default_factory=dict)
    """Which inputs are codes, each with its number of categories."""
    groups: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """Each row's group, of those that the run's algorithm trains on."""
    score: Callable[[Floats], float] | None = None
    """On validation rows, the run's `val_metric` of a predictor's outputs for them, signed so that more is better.

    It is None where the learner's own loss is to decide.
    """

    loss: str = "mse"
    """For regression, the one of the learner's `losses` to minimize: mse, mae or poisson."""

    def weighted(self, factors: Floats) -> Self:
        """With each row's weight multiplied by its factor. Rows whose factor is 0 are left out."""
        kept = factors > 0
        weights = (self.weights * factors)[kept]
        x = self.x if kept.all() else self.x[kept]
        return replace(self, x=x, y=self.y[kept], weights=weights / weights.mean(), groups=self.groups[kept])

    def group_means(self, values: Floats) -> Floats:
        """For `values`, rows x anything: in each row, the weighted mean of its group."""
        sizes = np.bincount(self.groups, self.weights)[self.groups]
        return np.stack(
            [np.bincount(self.groups, self.weights * column)[self.groups] / sizes for column in values.T], axis=1
        )


def weighted_medians(values: Floats, weights: Floats, g: Ints) -> Floats:
    """The weighted median of each group that has rows, in the order of the groups."""
    order, totals = np.lexsort([values, g]), np.bincount(g, weights)
    halves = (totals.cumsum() - totals / 2)[totals > 0]
    return np.asarray(values[order][weights[order].cumsum().searchsorted(halves)])
