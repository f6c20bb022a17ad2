"""Small operations on Arrow arrays of cells, which hold text, numbers, lists of numbers or durations."""

import datetime
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

POINT = "\ue000"
"""Stands for the decimal point in a cell that its file marks as a number, whatever the conventions of its text."""


def cell_text(value: Any) -> str:
    """A Python value as the text of a cell."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else str(value).replace(".", POINT)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.date):
        return value.isoformat()
    return "" if value is None else str(value).encode(errors="replace").decode().strip()


def text_cells(values: Iterable[Any]) -> Any:
    """Python values as an Arrow array of text."""
    return pa.array(map(cell_text, values), pa.string())


def with_points_as(cells: Any, mark: str) -> Any:
    """An Arrow array of text with `mark` in place of each `POINT`."""
    return cells if pc.all(pc.string_is_ascii(cells)).as_py() else pc.replace_substring(cells, POINT, mark)


def is_number_type(kind: Any) -> bool:
    """Whether an Arrow type is one of integers or of floats."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def matches(cells: Any, pattern: str) -> Any:
    """A NumPy mask of the cells in which the regular expression `pattern` is found. A null has no match."""
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def tidy(cells: Any) -> Any:
    """An Arrow array of text with the spaces around each cell trimmed, and "" for nulls."""
    return pc.utf8_trim_whitespace(without_nulls(cells))


def without_nulls(cells: Any) -> Any:
    """An Arrow array of text with "" for nulls."""
    return cells.fill_null("") if cells.null_count else cells


def with_nulls(cells: Any, mask: Any) -> Any:
    """An Arrow array with nulls where the NumPy `mask` is true. pyarrow 17's `if_else` garbles sliced text."""
    return cells.take(pa.array(np.arange(len(cells)), mask=mask)) if mask.any() else cells


def chunks_of(cells: Any) -> Any:
    """The chunks of a chunked array. A plain array is its own only chunk."""
    return getattr(cells, "chunks", [cells])


def concatenated(arrays: Iterable[Any]) -> Any:
    """Arrow arrays of one type as one chunked array, without copying them."""
    return pa.chunked_array([chunk for cells in arrays for chunk in chunks_of(cells)])
