"""A linear model, which with weights of zero is a constant."""

from shiftzoo.core.arrays import Floats
from shiftzoo.predictors.table import TablePredictor


class LinearPredictor(TablePredictor):
    """Its state is `weight`, outputs x inputs, and `bias`."""

    encoding = "sparse"

    def is_thread_safe(self) -> bool:
        return True

    def forward(self, x: Floats) -> Floats:
        return self.linked(x @ self.learned["weight"].T + self.learned["bias"])
