"""95% intervals for scores in groups of rows. They allow for the draw of the rows, with the model held fixed.

Accuracy gets Wilson's interval, and the AUROC DeLong's. Other scores get theirs from resampled rows or
`--keep_together` units, or from 20 batches in a group of 2,000 rows or more. Resamples of few units vary too little, so
those intervals are widened. There is none for under 10 units, or for a score that needs both classes if the rarer has
under 10 rows. For the AUROC, 5 are enough. No interval can allow for errors far larger than any in the rows, so that of
an RMSE is too short where errors have a very long tail.
"""

import warnings
from typing import Any

import numpy as np
from scipy import sparse, special

from shiftzoo.core.arrays import Floats, Ints, distinct_by_group, positions_by_group
from shiftzoo.core.randomness import stream
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.metrics.inputs import ratio
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.sandwich import LEAST_UNITS, discrimination
from shiftzoo.evaluation.scale import Scale

MANY_UNITS, N_BATCHES = 2000, 20
N_RESAMPLES, FEWEST_RESAMPLES, MOST_RESAMPLED_ROWS = 400, 30, 4_000_000
CELLS_AT_ONCE = 200_000
Z, T_OF_BATCHES = 1.959964, 2.093024
LEAST_RESAMPLED = 10
FEW_TEST_ROWS = 20
"""With fewer, the 95% interval of an accuracy near a half is wider than 40 points."""


class Bootstrap:
    """Draws the `units` of some rows again and again. The same units and `seed` always get the same resamples."""

    def __init__(self, units: Ints, seed: int = 0, n_resamples: int = N_RESAMPLES) -> None:
        rng, units = stream(seed, "resamples"), np.unique(units, return_inverse=True)[1]
        self.n_units = int(units.max()) + 1
        n_blocks = min(self.n_units, MANY_UNITS)  # random blocks of units vary as the units do
        self.blocks = (rng.permutation(self.n_units) % n_blocks)[units]
        drawn = rng.integers(n_blocks, size=(n_resamples, n_blocks))
        self.counts = np.array([np.bincount(resample, minlength=n_blocks) for resample in drawn])
        """How often each resample has each block."""

    def means(self, values: Floats, weights: Floats, g: Ints | None = None, n_groups: int = 1) -> Floats:
        """Each group's weighted mean: a row for the rows as they are, and then one for each resample.

        `g` has each row's group, or several such rows where groups overlap.
        """
        g = np.atleast_2d(np.zeros_like(self.blocks) if g is None else g)
        places, shape = (g.ravel(), np.tile(self.blocks, len(g))), (n_groups, self.counts.shape[1])
        counts = np.vstack([np.ones(shape[1]), self.counts]).T
        sums = (
            sparse.csr_matrix((np.tile(summed, len(g)), places), shape) @ counts
            for summed in (values * weights, weights)
        )
        return ratio(*sums).T


def with_intervals(rows: Outcomes, metric: Headline, g: Ints, n_groups: int) -> Floats:
    """Three rows, with a column for each group: its score, and the two ends of its interval, or NaN."""
    scores = rows.scores(metric, g, n_groups)
    if metric.score.stem == "acc" and rows.units is None and rows.task == "classification":
        totals, squares = (np.bincount(g, rows.weights**power, n_groups) for power in (1, 2))
        return np.vstack([scores, wilson(scores, ratio(totals**2, squares))])
    if metric.metric == "auroc" and metric.score.is_built_in and rows.task == "classification":
        members, ends = positions_by_group(g, n_groups), np.full((2, n_groups), np.nan)
        for k in np.flatnonzero(~np.isnan(scores)):
            ends[:, k] = discrimination(rows.take(members[k]).counted)[1:]
        return np.vstack([scores, ends])

    rng, units = stream(0, "intervals"), np.arange(len(rows)) if rows.units is None else rows.units
    n_units = np.bincount(g, minlength=n_groups) if rows.units is None else distinct_by_group(units, g, n_groups)
    events = n_events(rows, metric, g, n_groups)
    n_telling = np.minimum(n_units, events)
    ends = np.full((2, n_groups), np.nan)
    is_large = (n_units >= MANY_UNITS) & (events >= N_BATCHES * LEAST_UNITS)
    if is_large.any():
        batches = rng.integers(N_BATCHES, size=units.max() + 1)[units]
        each = rows.scores(metric, g * N_BATCHES + batches, n_groups * N_BATCHES).reshape(n_groups, N_BATCHES)
        margins = T_OF_BATCHES * each.std(1, ddof=1) / N_BATCHES**0.5
        ends = np.where(is_large, [scores - margins, scores + margins], ends)
    is_left = np.isnan(ends[0]) & ~np.isnan(scores) & (n_telling >= LEAST_RESAMPLED)
    left = np.flatnonzero(is_left[g])
    if len(left):
        n_resamples = int(np.clip(MOST_RESAMPLED_ROWS // len(left), FEWEST_RESAMPLES, N_RESAMPLES))
        resampled = resampled_scores(rows.take(left), metric, g[left], n_groups, n_resamples)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of the groups that are not left
            if n_resamples == N_RESAMPLES:
                found = np.nanquantile(resampled, [0.025, 0.975], axis=0)
            else:
                found = scores + np.outer([-Z, Z], np.nanstd(resampled, 0, ddof=1))
        # Where every resample gives the same score, they say nothing of what other rows would.
        is_left &= found[0] < found[1]
        found = _widened_on(Scale.of(metric), scores, found, n_telling)
        if metric.judges_decisions:  # no resample shows a miss if none of the few events was missed
            found[0] = np.minimum(found[0], scores - 1.5 / np.maximum(events, 1))
        ends = np.where(is_left, found, ends)
    return np.vstack([scores, ends.clip(*metric.score.range)])


def widened(scores: Any, ends: Floats, n_units: Any) -> Floats:
    """The `ends` of an interval from resamples of so many units, moved out by Student's t.

    Losses are skewed, so a unit counts as half a degree of freedom, and the shorter side grows toward the longer.
    """
    n, reaches = np.maximum(n_units, 3), np.abs(ends - scores)
    reaches += (reaches.max(0) - reaches) * np.minimum(1, 50 / n)
    low, high = reaches * special.stdtrit(n / 2 - 1, 0.975) / Z * np.sqrt(n / (n - 1))
    return np.stack([scores - low, scores + high])


def _widened_on(scale: Scale | None, scores: Floats, ends: Floats, n_units: Any) -> Floats:
    """The same on a `scale`. The few units may have missed the largest errors, so their interval must reach up more."""
    if scale is None:
        return widened(scores, ends, n_units)
    middles = scale.forward(scores)
    on_scale = np.sort(np.maximum(scale.forward(ends), middles - scale.most_below), 0)
    low, high = np.sort(scale.back(widened(middles, on_scale, n_units)), 0)
    return np.stack([np.minimum(low, ends[0]), np.maximum(high, ends[1])])


def has_few_events(rows: Outcomes, metric: Headline, g: Ints, n_groups: int) -> Any:
    """For each group, whether the metric needs both classes and under 10 rows are not of the commonest."""
    return n_events(rows, metric, g, n_groups) < LEAST_RESAMPLED


def n_events(rows: Outcomes, metric: Headline, g: Ints, n_groups: int) -> Floats:
    """Each group's rows that are not of its commonest class. It is infinite if the metric does not need them."""
    if not metric.score.needs_classes or rows.task != "classification":
        return np.full(n_groups, np.inf)
    n_classes = rows.values.shape[1]
    counts = np.bincount(g * n_classes + rows.y, minlength=n_groups * n_classes).reshape(n_groups, n_classes)
    return np.asarray(counts.sum(1) - counts.max(1), np.float64)


def resampled_scores(
    rows: Outcomes, metric: Headline, g: Ints, n_groups: int, n_resamples: int = N_RESAMPLES
) -> Floats:
    """The metric in each resample and group."""
    bootstrap, found = Bootstrap(rows.unit_numbers, 0, n_resamples), []
    n_cells = n_resamples * max(rows.values.size, n_groups * rows.values[0].size)
    for some in np.array_split(bootstrap.counts, min(n_resamples, 1 + n_cells // CELLS_AT_ONCE)):
        counts = some[:, bootstrap.blocks]
        resample, drawn = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(rows))
        found.append(rows.take(drawn).scores(metric, resample * n_groups + g[drawn], len(some) * n_groups))
    return np.concatenate(found).reshape(n_resamples, n_groups)


def wilson(shares: Floats, n: Floats) -> Floats:
    """The two ends of Wilson's interval for shares of `n` rows."""
    middle, margin = shares + Z**2 / (2 * n), Z * np.sqrt(shares * (1 - shares) / n + Z**2 / (4 * n**2))
    return np.asarray((np.stack([middle - margin, middle + margin]) / (1 + Z**2 / n)).clip(0, 1))
