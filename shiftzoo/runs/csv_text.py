"""The one writer of CSV. Any text that a spreadsheet would run as a formula is made harmless."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from shiftzoo.core.text import csv_cell


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    """`rows` as lines of CSV in UTF-8."""
    return _joined(map(_field, row) for row in rows)


def csv_of_columns(columns: Iterable[Any]) -> bytes:
    """The same for the rows of these arrays."""
    return _joined(zip(*map(_fields, map(np.asarray, columns)), strict=True))


def _joined(rows: Iterable[Iterable[str]]) -> bytes:
    return "".join([(line or '""') + "\r\n" for line in map(",".join, rows)]).encode()


def _field(cell: Any) -> str:
    return _quoted(cell) if isinstance(cell, str) else "" if cell is None else str(cell)


@functools.lru_cache(maxsize=4096)
def _quoted(text: str) -> str:
    text = csv_cell(text)
    return '"{}"'.format(text.replace('"', '""')) if re.search('[",\r\n]', text) else text


def _fields(column: Any) -> Iterable[str]:
    """Arrow writes a float four times as fast as Python, and in the same way unless it is whole or extreme."""
    if column.dtype.kind != "f":
        return map(_field if column.dtype == object else str, column.tolist())
    values = column.astype(np.float64)
    texts: list[str] = pa.array(values).cast(pa.string()).to_numpy(zero_copy_only=False).tolist()
    for row in np.flatnonzero(~((np.abs(values) >= 1e-4) & (np.abs(values) < 1e9) & (values != np.floor(values)))):
        texts[row] = str(values.item(row))
    return texts
