"""`--model ridge`."""

import warnings

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import warn
from shiftzoo.core.hparams import LogUniform, hparam
from shiftzoo.learners.arrays import Arrays
from shiftzoo.learners.least_squares import least_squares
from shiftzoo.learners.table import TableLearner
from shiftzoo.predictors.base import State
from shiftzoo.predictors.linear import LinearPredictor

MOST_ITERATIONS = 1000


class Ridge(TableLearner):
    """Linear or logistic regression with an L2 penalty."""

    title = "linear model"
    predictor = LinearPredictor
    uses_seed = False
    solves = {"Anchor": ["regression"]}

    l2 = hparam(
        1.0, "the penalty: Ridge's alpha, LogisticRegression's 1/C", valid="(0, inf)", search=LogUniform(0.01, 100)
    )
    l2_per_row = hparam(0.0, "more penalty for each row, so that many do not outweigh it", valid="[0, inf)")

    def fit_arrays(self, train: Arrays, val: Arrays) -> State:
        from sklearn import linear_model
        from sklearn.exceptions import ConvergenceWarning

        l2 = self.l2 + self.l2_per_row * len(train.y)
        if train.n_classes is None:
            gamma = self.config.hparams["gamma"] if self.config.algorithm == "Anchor" else 1

            def stretch(residuals: Floats) -> Floats:
                return residuals if gamma == 1 else residuals + (gamma - 1) * train.group_means(residuals)

            slopes, offset = least_squares(train.x, train.y.astype(float), train.weights, l2, stretch)
            return {"weight": slopes[None], "bias": np.array([offset])}

        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = linear_model.LogisticRegression(C=1 / l2, max_iter=MOST_ITERATIONS).fit(
                train.x, train.y, train.weights
            )
        if model.n_iter_.max() >= MOST_ITERATIONS:
            warn(f"Logistic regression has not converged in {MOST_ITERATIONS:,} iterations. Raise --model_kwargs l2.")
        weight, bias = model.coef_, model.intercept_
        if train.n_classes == 2:  # scikit-learn has only the second class's logit
            weight, bias = np.pad(weight, ((1, 0), (0, 0))), np.pad(bias, (1, 0))
        return {"weight": weight, "bias": bias}
