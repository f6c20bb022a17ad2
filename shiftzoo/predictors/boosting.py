"""Boosted trees, as LightGBM stores them."""

from functools import cached_property
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.predictors.table import TablePredictor


class BoostingPredictor(TablePredictor):
    """Its state is `model`: the trees in LightGBM's text format."""

    encoding = "codes"

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.learned["model"])

    def _shares_pieces(self) -> bool:
        return self.codes is not None and self.config.n_threads == 1

    def forward(self, x: Floats) -> Floats:
        scores = self._booster.predict(x, raw_score=True, num_threads=self.config.n_threads).reshape(len(x), -1)
        # Of two classes, LightGBM gives only the second one's logit.
        return np.pad(scores, ((0, 0), (1, 0))) if self.classes and scores.shape[1] == 1 else np.asarray(scores)
