"""`--model linear_boosting`."""

from dataclasses import replace

import numpy as np

from shiftzoo.core.hparams import Choice, LogUniform, hparam, override
from shiftzoo.learners.arrays import Arrays
from shiftzoo.learners.boosting import Boosting
from shiftzoo.learners.ridge import linear_model
from shiftzoo.predictors.base import State
from shiftzoo.predictors.linear_boosting import LinearBoostingPredictor, linear_scores


class LinearBoosting(Boosting):
    """A linear model of the numbers, whose errors boosted trees with random thresholds then fit.

    Unlike trees alone, it carries a trend on beyond the range of the training rows.
    """

    name, title = "linear_boosting", "linear boosting"
    predictor = LinearBoostingPredictor
    solves = {}
    is_baseline = False

    max_leaf_nodes = override(8, Choice(4, 8, 16))
    l2_per_row = hparam(0.01, "the linear model's penalty for each row", valid="[0, inf)", search=LogUniform(1e-3, 1))

    def fit_arrays(self, train: Arrays, val: Arrays) -> State:
        numbers = np.nan_to_num(train.x)
        numbers[:, list(train.categories)] = 0
        start = linear_model(replace(train, x=numbers), 1 + self.l2_per_row * len(train.y))
        scores = [linear_scores(start, rows.x) for rows in (train, val)]
        if train.n_classes == 2:  # LightGBM has only the second class's logit
            scores = [own[:, 1:] for own in scores]
        return start | self.boosted(train, val, scores[0].squeeze(), scores[1].squeeze(), extra_trees=True)
