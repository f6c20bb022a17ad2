"""`--model ridge`."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import warn
from shiftzoo.core.hparams import LogUniform, hparam
from shiftzoo.learners.arrays import Arrays
from shiftzoo.learners.table import TableLearner
from shiftzoo.predictors.base import State
from shiftzoo.predictors.linear import LinearPredictor

MOST_ITERATIONS, N_REWEIGHTINGS = 1000, 20
MOST_DIRECT, CELLS_AT_ONCE = 2000, 4_000_000
"""The most inputs for which the equations are written out."""


class Ridge(TableLearner):
    """Linear, logistic, Poisson or median regression with an L2 penalty."""

    title = "linear model"
    predictor = LinearPredictor
    losses = ("mse", "mae", "poisson")
    uses_seed = False
    solves = {"Anchor": ["regression"]}

    l2 = hparam(
        1.0, "the penalty: Ridge's alpha, LogisticRegression's 1/C", valid="(0, inf)", search=LogUniform(0.01, 100)
    )
    l2_per_row = hparam(0.0, "more penalty for each row, so that many do not outweigh it", valid="[0, inf)")

    def fit_arrays(self, train: Arrays, val: Arrays) -> State:
        l2 = self.l2 + self.l2_per_row * len(train.y)
        if self.config.algorithm == "Anchor":
            return least_squares(train, l2, self.config.hparams["gamma"])
        return linear_model(train, l2)


def linear_model(rows: Arrays, l2: float) -> State:
    """The `weight` and `bias` of the linear model that suits the rows' classes or loss, under the penalty `l2`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    if rows.n_classes is not None:
        model = LogisticRegression(C=1 / l2, max_iter=MOST_ITERATIONS)
    elif rows.loss == "poisson":
        model = PoissonRegressor(alpha=l2 / len(rows.y), max_iter=MOST_ITERATIONS)
    else:
        return least_deviations(rows, l2) if rows.loss == "mae" else least_squares(rows, l2)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(rows.x, rows.y, rows.weights)
    if np.max(model.n_iter_) >= MOST_ITERATIONS:
        warn(f"The linear model has not converged in {MOST_ITERATIONS:,} iterations. Raise --model_kwargs l2.")
    weight, bias = np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)
    if rows.n_classes == 2:  # scikit-learn has only the second class's logit
        weight, bias = np.pad(weight, ((1, 0), (0, 0))), np.pad(bias, (1, 0))
    return {"weight": weight, "bias": bias}


def least_deviations(rows: Arrays, l2: float) -> State:
    """Median regression, by least squares in which each row is weighted by the inverse of its last residual."""
    state = least_squares(rows, l2)
    for _ in range(N_REWEIGHTINGS):
        sizes = np.abs(rows.x @ state["weight"][0] + state["bias"] - rows.y)
        state = least_squares(rows.weighted(1 / np.maximum(sizes, 0.01 * sizes.mean() + 1e-12)), l2)
    return state


def least_squares(rows: Arrays, l2: float, gamma: float = 1) -> State:
    """The `weight` w and `bias` b that minimize sum_i weights_i (r_i^2 + (gamma - 1) m_i^2) + l2 |w|^2.

    r = x w + b - y are the residuals, and m_i is their mean in the group of row i. `gamma` 1 is plain ridge regression.
    The normal equations are solved directly if `x` is dense and narrow, and otherwise by conjugate gradients.
    """
    x, y, weights = rows.x, rows.y.astype(float), rows.weights
    shares, (n_rows, width) = weights / weights.sum(), x.shape

    def moments(columns: Floats) -> Any:
        centred = columns - shares @ columns
        if gamma != 1:
            centred += (gamma - 1) * rows.group_means(centred)
        return x.T @ (weights[:, None] * centred)

    target = moments(y[:, None]).ravel()
    if not sparse.issparse(x) and width <= MOST_DIRECT:
        step = max(1, CELLS_AT_ONCE // n_rows)
        gram = np.hstack([moments(x[:, start : start + step]) for start in range(0, width, step)])
        w = np.linalg.solve(gram + l2 * np.eye(width), target)
    else:
        normal = LinearOperator((width, width), lambda w: moments(x @ w[:, None]).ravel() + l2 * w, dtype=float)
        # A rare category's weight converges as fast as a common one's once each is scaled by its own curvature.
        pieces = (slice(start, start + 4096) for start in range(0, n_rows, 4096))
        curvature = l2 + sum(sparse.csr_matrix(x[at]).power(2).T @ weights[at] for at in pieces)
        w, unfinished = cg(normal, target, rtol=1e-8, M=sparse.diags(1 / curvature))
        if unfinished:
            warn(f"Linear regression has not converged in {unfinished:,} iterations. Raise --model_kwargs l2.")
    return {"weight": w[None], "bias": np.array([shares @ (y - x @ w)])}
