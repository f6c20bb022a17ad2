"""The one writer of CSV. Any text that a spreadsheet would run as a formula is made harmless."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from shiftzoo.core.text import csv_cell


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    """`rows` as lines of CSV in UTF-8."""
    return "".join((",".join(map(_field, row)) or '""') + "\r\n" for row in rows).encode()


def csv_of_columns(columns: Iterable[Any]) -> bytes:
    """The same for the rows of two or more arrays. Arrow formats their numbers and joins their cells."""
    lines = pc.binary_join_element_wise(*map(_fields, map(np.asarray, columns)), pa.scalar(",", pa.large_string()))
    return "\r\n".join([*lines.to_numpy(zero_copy_only=False), ""]).encode()


def _field(cell: Any) -> str:
    return _quoted(cell) if isinstance(cell, str) else "" if cell is None else str(cell)


@functools.lru_cache(maxsize=4096)
def _quoted(text: str) -> str:
    text = csv_cell(text)
    return '"{}"'.format(text.replace('"', '""')) if re.search('[",\r\n]', text) else text


def _fields(column: Any) -> Any:
    if column.dtype.kind in "iu":
        return pa.array(column).cast(pa.large_string())
    if infer_dtype(column, skipna=False) == "string":  # names of classes recur, so each is quoted once
        texts = pa.array(column, pa.large_string()).dictionary_encode()
        return pa.array(map(_quoted, texts.dictionary.to_pylist()), pa.large_string()).take(texts.indices)
    if column.dtype.kind != "f":
        return pa.array(map(_field, column.tolist()), pa.large_string())
    values = column.astype(np.float64)
    # Outside this range, and for whole numbers, Arrow's notation is not Python's.
    is_odd = ~((np.abs(values) >= 1e-4) & (np.abs(values) < 1e9) & (values != np.floor(values)))
    odd = pa.array(map(str, values[is_odd].tolist()), pa.large_string())
    return pc.replace_with_mask(pa.array(values).cast(pa.large_string()), pa.array(is_odd), odd)
