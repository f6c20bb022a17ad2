"""Columns that hold another model's predictions. Every row needs one, and none is ever clipped."""

from typing import Any, Self

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.encoding.measurements import Numbers
from shiftzoo.data.io.column import Column
from shiftzoo.data.settings import DataSettings

NO_LIMITS = [-1e18, 1e18]
ROUNDING = 1e-6


class PredictedNumbers(Numbers):
    """Predictions of a number, standardized."""

    kind = "predicted number"

    @classmethod
    def fit(cls, column: Column, train: Ints, config: DataSettings) -> Self:
        values = cls(column=column.name)._as_written(column)[train]
        return cls(column=column.name, mean=float(values.mean()), std=float(values.std()) or 1.0, limits=NO_LIMITS)

    def _as_written(self, column: Column, alternative: str = "") -> Floats:
        column.refuse(column.missing, "is missing, but every row needs a prediction", "Fill it in, or remove the row.")
        return column.numbers()


class Probabilities(PredictedNumbers):
    """Those of one class, as they are."""

    kind = "probability"

    @classmethod
    def fit(cls, column: Column, train: Ints, config: DataSettings) -> Self:
        return cls(column=column.name, mean=0.0, std=1.0, limits=NO_LIMITS)

    def _as_written(self, column: Column, alternative: str = "") -> Any:
        values = super()._as_written(column)
        fix = "Give probabilities from 0 to 1, as predict_proba does."
        column.refuse(np.abs(values - 0.5) > 0.5 + ROUNDING, "is no probability", fix)
        return values.clip(0, 1)
