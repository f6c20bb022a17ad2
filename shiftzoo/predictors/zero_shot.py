"""A zero-shot head on the features of a frozen image tower."""

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.predictors.table import TablePredictor


class ZeroShotPredictor(TablePredictor):
    """Its state is the `weight` and the `projection` of a `ZeroShotHead`."""

    def forward(self, x: Floats) -> Floats:
        frozen, projection = self.schema["frozen"], self.learned["projection"]
        z = x * frozen["scale"].item() + frozen["mean"]  # as the tower gave them, before standardizing
        z = z if projection is None else z @ projection.T
        outputs: Floats = z / np.linalg.norm(z, axis=1, keepdims=True) @ self.learned["weight"].T
        return outputs
