"""How much harder or easier each month of the year is for a model, on the `Scale` of a metric.

Each past month is predicted from the same month of the other years. Its neighbours there count a little too, if that
predicts better. The slope of this regression says how much of a month's difference recurs, and the effects are shrunk
by it. So one bad summer makes no season. There are none unless the years agree clearly.
"""

from dataclasses import dataclass

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.io.column import Mask
from shiftzoo.data.periods import LEAST_STEP_ROWS
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.scale import Scale

ALONE, WITH_NEIGHBOURS = np.eye(12)[0], np.array([1, 0.25, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0.25])
"""How much a month counts for one that comes so many months later in the year."""
LEAST_MONTHS = 12
"""Of those that have the same month in another year. So it takes a year and a half."""
LEAST_AGREEMENT = 1.3
"""The correlation between the years, in standard errors."""
NO_SEASONS = np.zeros(12)


@dataclass(frozen=True)
class Seasons:
    """How far a score lies above that of the whole year."""

    of_months: Floats
    """In each month, from January on."""
    of_rows: Floats
    """In each held-out row's month. Its own year has no part in that, as a new year will have none."""

    @classmethod
    def of(cls, rows: Outcomes, metric: Headline, months: Ints) -> "Seasons | None":
        """Those of `rows`, given each one's month as `months_of` counts them. None if they are too few to tell."""
        scale = Scale.of(metric)
        if scale is None:
            return None
        distinct, g, sizes = np.unique(months, return_inverse=True, return_counts=True)
        least = scale.forward(rows.score(metric)) - scale.most_below
        scores = np.maximum(scale.forward(rows.scores(metric, g, len(distinct))), least)
        is_scored = np.isfinite(scores) & (sizes >= LEAST_STEP_ROWS)
        scored = distinct[is_scored]
        is_paired = is_scored & (np.bincount(scored % 12, minlength=12)[distinct % 12] > 1)
        if is_paired.sum() < LEAST_MONTHS:
            return None

        differences, lags = scores - scores[is_scored].mean(), distinct[:, None] - scored
        fits = []
        for nearness in (ALONE, WITH_NEIGHBOURS):
            of_past = _means(differences[is_scored], nearness[lags % 12] * (np.abs(lags) > 6))
            of_months = _means(differences[is_scored], nearness[(np.arange(12)[:, None] - scored) % 12])
            slope = _recurring_share(of_past[is_paired], differences[is_paired])
            fits.append((slope * of_months, slope * of_past))
        of_months, of_past = min(fits, key=lambda fit: np.square(differences - fit[1])[is_paired].sum())
        whole_year = pooled_effects(of_months[months % 12], rows.weights, rows.one_group, metric)
        return cls(of_months - whole_year, of_past[g] - whole_year)

    def take(self, rows: Mask) -> "Seasons":
        """Those of the held-out rows under a mask."""
        return Seasons(self.of_months, self.of_rows[rows])


def pooled_effects(effects: Floats, weights: Floats, g: Ints, metric: Headline) -> Floats:
    """Each group's, from those of its rows. The scale of an error is its logarithm, and an RMSE pools as its square."""
    power = 2 if metric.metric == "rmse" else 1
    totals = np.bincount(g, weights)
    means = np.divide(np.bincount(g, weights * np.exp(power * effects)), totals, np.ones(len(totals)), where=totals > 0)
    return np.asarray(np.log(means) / power)


def effect_of(of_months: Floats, sizes: Floats, metric: Headline) -> float:
    """That for rows which have these `sizes` in the 12 months, not all 0."""
    return float(pooled_effects(of_months, sizes, np.zeros(12, np.int64), metric)[0])


def _means(values: Floats, weights: Floats) -> Floats:
    """One for each row of `weights`, which is 0 if they all are."""
    return np.asarray(weights @ values / np.maximum(weights.sum(1), 1e-9))


def _recurring_share(foretold: Floats, found: Floats) -> float:
    """The slope through the origin, up to 1; or 0 unless it is clear. Each pair of months is in there twice."""
    product, norms = foretold @ found, np.linalg.norm(foretold) * np.linalg.norm(found)
    if product * np.sqrt(len(found) / 2) <= LEAST_AGREEMENT * norms:
        return 0.0
    return min(1.0, float(product / (foretold @ foretold)))
