"""A DataFrame's rows as lines of CSV, made column by column. Only a cell that needs care passes through Python."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shiftzoo.core.text import csv_cell

_NEEDS_QUOTES = re.compile('[",\r\n]')
_HARMLESS = r'^([\pL\pN][^",\r\n]*|-\d+(\.\d+)?|)$'


def frame_bytes(frame: pd.DataFrame) -> bytes:
    """The rows of `frame`, without a header. They are the bytes that `spreadsheet_bytes` gives for them."""
    fields = [_fields(column) for _, column in frame.items()]
    lines = pc.binary_join_element_wise(*fields, pa.scalar(",", pa.large_string()))
    lines = pc.replace_substring_regex(lines, "^$", '""') if len(fields) == 1 else lines
    return "\r\n".join([*lines.to_pylist(), ""]).encode()


def _fields(column: "pd.Series[Any]") -> Any:
    """The column's cells as they stand in the file."""
    kind = column.dtype.kind if isinstance(column.dtype, np.dtype) else None
    if kind in ("i", "u"):
        return pa.array(column.to_numpy()).cast(pa.large_string())
    if kind == "f":
        values = column.to_numpy(np.float64)
        # Outside this range, and for whole numbers, Arrow's notation is not Python's.
        ready = (np.abs(values) >= 1e-4) & (np.abs(values) < 1e9) & (values != np.floor(values))
        texts = pa.array(values).cast(pa.large_string())
    elif pd.api.types.infer_dtype(column) == "string" and not column.hasnans:
        texts = pa.array(column.to_numpy(object), pa.large_string())
        ready = np.asarray(pc.match_substring_regex(texts, _HARMLESS))
    else:
        return pa.array(map(_field, column), pa.large_string())
    return pc.replace_with_mask(texts, pa.array(~ready), pa.array(map(_field, column[~ready]), pa.large_string()))


def _field(cell: Any) -> str:
    text = csv_cell(cell) if isinstance(cell, str) else "" if cell is None else str(cell)
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text
