"""A model whose classes are reweighted for a new domain."""

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.data.dataset import Rows
from shiftzoo.data.io.table import Table
from shiftzoo.evaluation.readouts import softmax
from shiftzoo.predictors.table import as_logits
from shiftzoo.predictors.wrapper import WrapperPredictor


class LabelShiftPredictor(WrapperPredictor):
    """Its state has a `scale` for the inner model's log-probabilities, and `offsets`, one for each class."""

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        log_probabilities = as_logits(softmax(self.inner.outputs(rows, groups)))
        return np.asarray(self.state["scale"] * log_probabilities + self.state["offsets"])
