"""The built-in metrics of a numeric target, in its own units and in the order of their columns."""

import math
from typing import Any

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError
from shiftzoo.evaluation.metrics.base import built_in
from shiftzoo.evaluation.metrics.inputs import ScoreInputs, ratio, sums_by

NUMBERS, ERRORS = ["regression"], (0, math.inf)


@built_in(
    "MSE", "mse", NUMBERS, ERRORS, by_group=True, ending="_avg", aliases="mean_squared_error", row_loss="squared error"
)
def mse(split: ScoreInputs) -> Floats:
    """The mean squared error."""
    return split.group_means((split.predictions - split.y) ** 2)


@built_in("RMSE", "rmse", NUMBERS, ERRORS, is_logged=False, aliases="root_mean_squared_error")
def rmse(split: ScoreInputs) -> Any:
    """The root of the mean squared error."""
    return np.sqrt(mse(split))


@built_in("Pearson's r", "r", NUMBERS, (-1, 1), by_group=True, ending="_all", aliases="pearson")
def r(split: ScoreInputs) -> Floats:
    """The correlation of predictions and labels. It is undefined where either is constant."""
    a, b = (_centred(values, split) * np.sqrt(split.row_weights) for values in (split.predictions, split.y[None]))
    ab, aa, bb = (sums_by(products, split.g, len(split.group_names)) for products in (a * b, a * a, b * b))
    return ratio(ab, np.sqrt(aa) * np.sqrt(bb)).clip(-1, 1)


@built_in("R squared", "r2", NUMBERS, (-math.inf, 1), is_logged=False, aliases="r_squared")
def r2(split: ScoreInputs) -> Floats:
    """1 less the squared error over that of each group's own mean. It is undefined where the target is constant."""
    return 1 - ratio(mse(split), split.group_means(_centred(split.y[None], split) ** 2))


@built_in(
    "MAE",
    "mae",
    NUMBERS,
    ERRORS,
    by_group=True,
    ending="_avg",
    aliases="mean_absolute_error",
    row_loss="absolute error",
)
def mae(split: ScoreInputs) -> Floats:
    """The mean absolute error."""
    return split.group_means(np.abs(split.predictions - split.y))


@built_in(
    "Poisson deviance",
    "poisson_deviance",
    NUMBERS,
    ERRORS,
    is_logged=False,
    aliases="poisson mean_poisson_deviance",
    row_loss="deviance",
)
def poisson_deviance(split: ScoreInputs) -> Floats:
    """The mean Poisson deviance, for counts and costs. It is undefined if a label or a prediction is negative."""
    halves = special.kl_div(split.y, split.predictions)
    return split.group_means(np.where(np.isfinite(halves), 2 * halves, math.nan))


@built_in("nll", "nll", NUMBERS, (-math.inf, math.inf), by_group=True, ending="_avg")
def nll(split: ScoreInputs) -> Floats:
    """The mean negative log-likelihood. Only a Gaussian or Poisson loss has one."""
    if split.nll is None:
        raise UserError("The metric nll gives no score over all rows for this model. Choose another.")
    return split.group_means(split.nll)


def _centred(values: Floats, split: ScoreInputs) -> Any:
    """`values` (runs x rows) less the mean of their group."""
    g, n_groups, counted = split.g, len(split.group_names), split.row_weights > 0
    anchors = np.zeros((len(values), n_groups))
    anchors[:, g[counted]] = values[:, counted]
    shifted = values - anchors[:, g]  # so that a constant group is exactly 0
    means = ratio(sums_by(shifted * split.row_weights, g, n_groups), np.bincount(g, split.weights, n_groups))
    return shifted - means[:, g]
