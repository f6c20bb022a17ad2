"""The built-in metrics of a numeric target, in its own units and in the order of their columns."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.evaluation.metrics.base import metric
from shiftzoo.evaluation.metrics.inputs import ScoreInputs, across, group_columns, mean_of_rows, means_by, sums_by

_of_numbers = functools.partial(metric, tasks=["regression"], by_group=True, raw=True)


@_of_numbers(higher_is_better=False, range=(0, math.inf))
def mse(split: ScoreInputs) -> dict[str, Floats]:
    """The mean squared error over all rows, in each group with its size, and in the worst group."""
    return _columns_of("mse", (split.predictions - split.y) ** 2, split, with_counts=True)


@_of_numbers(higher_is_better=True, range=(-1, 1))
def r(split: ScoreInputs) -> dict[str, Floats]:
    """Pearson's r over all rows, in each group, and in the worst of the groups that have one."""
    by_group = correlations(split, split.g, len(split.group_names))
    overall = correlations(split, np.zeros_like(split.g), 1)[:, 0]
    return {"r_all": overall, **group_columns("r", by_group, split.group_names), "r_wg": np.fmin.reduce(by_group, 1)}


@_of_numbers(higher_is_better=False, range=(0, math.inf))
def mae(split: ScoreInputs) -> dict[str, Floats]:
    """The mean absolute error over all rows, in each group, and in the worst group."""
    return _columns_of("mae", np.abs(split.predictions - split.y), split)


@_of_numbers(higher_is_better=False, range=(-math.inf, math.inf))
def nll(split: ScoreInputs) -> dict[str, Floats]:
    """The mean negative log-likelihood, overall and by group. Only a Gaussian or Poisson loss has these columns."""
    with np.errstate(all="ignore"):
        return {} if split.nll is None else _columns_of("nll", split.nll, split)


def error_columns(
    name: str,
    errors: Floats,
    g: Ints,
    group_names: Sequence[str],
    with_counts: bool = False,
    weights: Floats | None = None,
) -> dict[str, Floats]:
    """The mean of `errors` (runs x rows) as `{name}_avg`, that of each group, and the largest as `{name}_wg`."""
    means, counts = means_by(errors, g, len(group_names), weights)
    by_group = group_columns(name, means, group_names, counts if with_counts else None)
    worst = across(means[:, np.bincount(g, weights, len(group_names)) > 0], np.max)
    return {f"{name}_avg": mean_of_rows(errors, weights), **by_group, f"{name}_wg": worst}


def _columns_of(name: str, errors: Floats, split: ScoreInputs, with_counts: bool = False) -> dict[str, Floats]:
    return error_columns(name, errors, split.g, split.group_names, with_counts, split.weights)


def centred(values: Floats, g: Ints, n_groups: int, weights: Floats | None) -> Floats:
    """`values` (runs x rows) less the mean of their group. A constant group is exactly 0."""
    # Subtracting one of the group's own values first leaves no rounding error in a constant group.
    anchors, counted = np.zeros((len(values), n_groups)), slice(None) if weights is None else weights > 0
    anchors[:, g[counted]] = values[:, counted]
    shifted = values - anchors[:, g]
    return shifted - means_by(shifted, g, n_groups, weights)[0][:, g]


def correlations(split: ScoreInputs, g: Ints, n_groups: int) -> Floats:
    """Pearson's r in each of the groups `g`, as runs x groups. NaN where labels or predictions are constant."""
    roots = np.sqrt(split.row_weights)
    a, b = (centred(values, g, n_groups, split.weights) * roots for values in (split.predictions, split.y[None]))
    spread = np.sqrt(sums_by(a * a, g, n_groups)) * np.sqrt(sums_by(b * b, g, n_groups))
    return np.clip(sums_by(a * b, g, n_groups) / np.where(spread > 0, spread, math.nan), -1, 1)
