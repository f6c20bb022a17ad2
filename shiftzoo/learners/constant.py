"""`--model constant`."""

import numpy as np

from shiftzoo.learners.arrays import Arrays, weighted_medians
from shiftzoo.learners.table import TableLearner
from shiftzoo.predictors.base import State
from shiftzoo.predictors.linear import LinearPredictor
from shiftzoo.predictors.table import as_logits


class Constant(TableLearner):
    """The same answer for every row: the training rows' share of each class, or their mean or median."""

    predictor = LinearPredictor
    losses = ("mse", "mae", "poisson")
    uses_seed = False

    def fit_arrays(self, train: Arrays, val: Arrays) -> State:
        if train.n_classes is not None:
            bias = as_logits(np.bincount(train.y, train.weights, train.n_classes) / train.weights.sum())
        elif train.loss == "mae":
            bias = weighted_medians(train.y, train.weights, np.zeros(len(train.y), np.int64))
        else:
            mean = np.array([np.average(train.y, weights=train.weights)])
            bias = as_logits(mean) if train.loss == "poisson" else mean
        return {"weight": np.zeros((len(bias), train.x.shape[1])), "bias": bias}
