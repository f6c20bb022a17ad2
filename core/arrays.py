"""NumPy's array types, and nested states of arrays. Nothing here imports torch."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def input_type() -> type[np.floating[Any]]:
    """The type of a model's inputs: float32, unless the program has made float64 torch's default."""
    torch = sys.modules.get("torch")
    return np.float64 if torch and torch.get_default_dtype() == torch.float64 else np.float32


def effective_size(weights: Any) -> float:
    """How many rows of equal weight would give as exact a mean (Kish 1965)."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def positions_by_group(g: Ints, n_groups: int) -> list[Ints]:
    """For each group the positions of its rows, given each row's group."""
    return np.split(g.argsort(kind="stable"), np.bincount(g, minlength=n_groups).cumsum()[:-1])


def distinct_by_group(codes: Ints, g: Ints, n_groups: int) -> Ints:
    """For each group, how many different `codes` its rows have. Codes count from 0."""
    return np.bincount(np.unique(codes * n_groups + g) % n_groups, minlength=n_groups)


def binary_unit(values: Floats) -> float:
    """A power of two near the greatest of `values` in size. Dividing by it loses no digit."""
    return float(np.ldexp(1.0, np.frexp(np.abs(values).max(initial=0))[1]))


def map_arrays(convert: Callable[[Any], Any], state: Any) -> Any:
    """Apply `convert` to each array or tensor in nested dicts, lists and tuples. NumPy's scalars become Python's."""
    if isinstance(state, dict):
        return {key: map_arrays(convert, item) for key, item in state.items()}
    if isinstance(state, list | tuple):
        items = [map_arrays(convert, item) for item in state]
        return items if isinstance(state, list) else tuple(items)
    if isinstance(state, np.generic):
        return state.item()
    return convert(state) if hasattr(state, "shape") else state


def as_array(values: Any) -> Any:
    """An array or a tensor as an array. A tensor stays one if NumPy lacks its type, as it does bfloat16."""
    if not hasattr(values, "detach"):
        return values
    try:
        return values.numpy(force=True)
    except TypeError:
        return values.detach().cpu()


def as_arrays(state: Any) -> Any:
    """A nested state with arrays in place of its tensors."""
    return map_arrays(as_array, state)


def memory_key(values: Any) -> Any:
    """A key that two arrays, or two tensors, share if they view the same memory in the same layout."""
    if isinstance(values, np.ndarray):
        return values.ctypes.data, values.dtype, values.shape, values.strides
    return values.device, values.data_ptr(), values.dtype, values.shape, values.stride()
