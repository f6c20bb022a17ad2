"""The types of NumPy arrays, and a unit in which their values fit float32."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def binary_unit(values: Floats) -> float:
    """A power of two near the greatest of `values` in size. Dividing by it loses no digit."""
    return float(np.ldexp(1.0, np.frexp(np.abs(values).max(initial=0))[1]))
