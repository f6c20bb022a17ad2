"""A fitted scikit-learn estimator of the user's."""

from functools import cached_property
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.predictors.table import TablePredictor, as_logits
from shiftzoo.runs.estimator_file import load_estimator


class EstimatorPredictor(TablePredictor):
    """Its state is `skops`, the bytes of the estimator."""

    @cached_property
    def estimator(self) -> Any:
        return load_estimator(self.learned["skops"].tobytes())

    def forward(self, x: Floats) -> Floats:
        classes = self.schema["fitted_classes"]
        if classes is None:
            return np.reshape(self.estimator.predict(x), (-1, 1))
        probabilities = np.zeros((len(x), len(classes)))  # it has not seen a class whose rows all have no weight
        probabilities[:, self.estimator.classes_] = self.estimator.predict_proba(x)
        return as_logits(probabilities)
