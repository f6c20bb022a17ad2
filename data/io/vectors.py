"""Cells that hold a vector of numbers, such as an embedding: Arrow lists, or text such as `[0.1, 0.2]`."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.io.cells import is_number_type, matches, with_nulls

_NUMBER = r"(?i:[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan|none|null))"
_ELEMENT = rf"'?{_NUMBER}'?"  # quoted if it was a whole number in a JSON file
_WRITTEN = rf"^\[\s*{_ELEMENT}(?:[\s,]+{_ELEMENT})*\s*\]$"


def is_vector_type(kind: Any) -> bool:
    """Whether an Arrow type is a list of numbers."""
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and is_number_type(kind.value_type))


def as_lists(cells: Any) -> Any:
    """Arrow lists of numbers. A cell that is not a vector becomes null."""
    if is_vector_type(cells.type):
        return cells
    texts = cells.cast(pa.string())
    texts = with_nulls(texts, ~matches(texts, _WRITTEN))
    texts = pc.replace_substring_regex(pc.replace_substring_regex(texts, r"[][',]", " "), "(?i)none|null", "nan")
    return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(texts)).cast(pa.large_list(pa.float64()))


def lengths(lists: Any) -> Ints:
    """The length of each list, and 0 for a null."""
    return np.asarray(pc.list_value_length(lists).fill_null(0), dtype=np.int64)


def matrix(lists: Any, width: int) -> Floats:
    """Rows x `width`, with NaN for a missing element, and in every row whose vector has another length."""
    fits, values = lengths(lists) == width, np.full((len(lists), width), np.nan)
    elements = pc.list_flatten(lists.filter(pa.array(fits)))
    values[fits] = elements.to_numpy(zero_copy_only=False).reshape(-1, width)
    return values
