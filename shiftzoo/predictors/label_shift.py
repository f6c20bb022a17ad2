"""A model whose classes are reweighted for a new domain."""

from torch import Tensor

from shiftzoo.algorithms.test_time.label_shift import corrected
from shiftzoo.data.dataset import Rows
from shiftzoo.data.io.table import Table
from shiftzoo.predictors.wrapper import WrapperPredictor


class LabelShiftPredictor(WrapperPredictor):
    """Its state has a `scale` for the inner model's log-probabilities, and `offsets`, one for each class."""

    def outputs(self, rows: Rows, groups: Table | None = None) -> Tensor:
        return corrected(self.inner.outputs(rows, groups), self.state["scale"], self.state["offsets"])
