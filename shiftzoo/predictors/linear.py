"""A linear model, which with weights of zero is a constant."""

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.features import WideRows
from shiftzoo.predictors.table import TablePredictor


class LinearPredictor(TablePredictor):
    """Its state is `weight`, outputs x inputs, and `bias`."""

    encoding = "sparse"

    def forward(self, x: Floats) -> Floats:
        outputs: Floats = x @ self.learned["weight"].T + self.learned["bias"]
        return outputs

    def _forward_rows(self, rows: Rows) -> Floats:
        """Wide rows are multiplied in their two parts, since joining those takes far longer than the product."""
        if not isinstance(rows.store, WideRows) or type(self) is not LinearPredictor:
            return super()._forward_rows(rows)
        dense, rest = rows.store.dense.numpy()[rows.x.numpy()], rows.store.rest[rows.x.numpy()]
        first, second = np.split(self.learned["weight"].T.astype(np.float64), [dense.shape[1]])
        outputs: Floats = dense @ first + rest @ second + self.learned["bias"]
        return outputs
