"""A linear model and boosted trees, whose scores add up."""

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.predictors.base import State
from shiftzoo.predictors.boosting import BoostingPredictor


class LinearBoostingPredictor(BoostingPredictor):
    """Its state also has `weight`, outputs x inputs with 0 for the categories' codes, and `bias`."""

    def scores(self, x: Floats) -> Floats:
        return super().scores(x) + linear_scores(self.learned, x)


def linear_scores(state: State, x: Floats) -> Floats:
    """The linear model's part. A missing number counts as the mean, which is 0."""
    return np.asarray(np.nan_to_num(x) @ state["weight"].T + state["bias"])
