"""Means with intervals that count the noise of both the seeds and the test rows.

A result is a mean over seeds, all scored on the same rows. Its variance has three parts: from the rows, from the
seeds, and from which rows each seed happens to get right. Resampling the rows shows the first and the third. The
spread between seeds shows the second and the third. So the two are added, and the third is taken off once. The
interval is Student's, with the degrees of freedom that the few seeds allow.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from shiftzoo.core.arrays import Floats, effective_size
from shiftzoo.evaluation.intervals import Bootstrap
from shiftzoo.study.ground_truth import GroundTruth

LEVEL = 0.05


class Resampler:
    """Draws the units of one test split again, the same way for every method. Rows of no weight take no part."""

    def __init__(self, truth: GroundTruth) -> None:
        self.truth, self._counted = truth, truth.row_weights > 0
        self._weights, self._units = truth.row_weights[self._counted], truth.units[self._counted]
        self._groups = np.vstack([np.zeros_like(self._units), truth.groups[:, self._counted] + 1])
        """Group 0 has all rows."""
        self._bootstrap = Bootstrap(self._units)

    def sizes(self, group: int) -> list[float]:
        """How many independent rows of equal weight the split is worth, and how many one of its groups is."""
        sizes = []
        for rows in ((self._groups == k).any(0) for k in (0, group + 1)):
            worth = effective_size(self._weights[rows]) / len(self._weights[rows])
            sizes.append(max(1, len(np.unique(self._units[rows])) * worth))
        return sizes

    def scores(self, predictions: object) -> tuple[Floats, Floats, Floats]:
        """The average and the worst group's score, for the real rows and then for each resample; and each group's."""
        scores, n_groups = self.truth.row_scores(predictions)[self._counted], len(self.truth.group_names)
        means = self._bootstrap.means(scores, self._weights, self._groups, 1 + n_groups)
        worst = (np.nanmin if self.truth.classifies else np.nanmax)(means[:, 1:], axis=1)
        return means[:, 0], worst, means[0, 1:]


@dataclass(frozen=True)
class Estimate:
    """Without two seeds in every domain, only the value is known, and the rest is NaN."""

    value: float
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    """Of the two-sided test that the true value is 0."""


def estimate(domains: Sequence[Floats], least_errors: Iterable[float]) -> Estimate:
    """The mean over domains. Each has an array of seeds x (the real rows, then each resample).

    `least_errors` keeps a score of 0 or 100%, or two methods that agree on every row, from seeming certain.
    """
    value = float(np.mean([scores[:, 0].mean() for scores in domains]))
    n_seeds = min(map(len, domains))
    if n_seeds < 2:
        return Estimate(value)
    of_rows = of_seeds = shared = wobble = 0.0
    for scores, least in zip(domains, least_errors, strict=True):
        n, mean = len(scores), scores[:, 1:].mean(0)
        between = scores[:, 0].var(ddof=1) / n
        both = (scores[:, 1:] - mean).var(1).mean() / (n - 1)
        of_rows += max(mean.var(), least**2)
        of_seeds += between
        shared += both
        wobble += max(between, both) ** 2 / (n - 1)
    variance = of_rows + max(0.0, of_seeds - shared)
    if variance == 0:
        return Estimate(value)
    freedom = max(n_seeds - 1, variance**2 / wobble if wobble else math.inf)
    error = math.sqrt(variance) / len(domains)
    reach = float(special.stdtrit(freedom, 1 - LEVEL / 2)) * error
    return Estimate(value, value - reach, value + reach, float(2 * special.stdtr(freedom, -abs(value) / error)))


def holm(p: Sequence[float]) -> list[float]:
    """Corrected so that the chance of any false finding among them all is at most the level. NaN stays NaN."""
    ranked = pd.Series(p, dtype=float).sort_values()
    n_left = ranked.count() - np.arange(len(ranked))
    return (ranked * n_left).cummax().clip(upper=1).sort_index().tolist()
