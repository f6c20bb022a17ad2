"""The encodings of a table's columns: fitting one by its kind, reading stored ones, and finding their flags."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Ints
from shiftzoo.data.column_encoding import Encoding, ImageColumn, Record, TokenColumn
from shiftzoo.data.encoding.categories import Categories, Words
from shiftzoo.data.encoding.measurements import Dates, Numbers, Season, Vectors
from shiftzoo.data.io.column import Column
from shiftzoo.data.settings import DataSettings

KINDS: dict[str, Any] = {
    encoding.kind: encoding
    for encoding in (Numbers, Dates, Vectors, Season, Categories, Words, ImageColumn, TokenColumn)
}


def fit(column: Column, kind: str, train: Ints, config: DataSettings) -> Encoding:
    """The encoding of this `kind`, fitted to the column's rows `train`."""
    fitted: Encoding = KINDS[kind].fit(column, train, config)
    has_durations = any(column.name in piece.durations for piece, _ in column.table.parts)
    return replace(fitted, unit="seconds" if has_durations else None, habit=column.habit)


def from_records(records: Iterable[Record]) -> list[Encoding]:
    """The encodings that a run has stored."""
    return [KINDS[fields.pop("kind")](**fields) for fields in map(dict, records)]


def missing_flags(columns: list[Encoding]) -> dict[int, int]:
    """The position of each input that has a flag for missing values, and that of its flag."""
    flags: dict[int, int] = {}
    for start, fitted in _flagged(columns):
        flag = start + np.size(fitted.mean)
        flags |= dict.fromkeys(range(start, flag), flag)
    return flags


def flag_positions(columns: list[Encoding]) -> list[int]:
    """The positions of all the inputs that flag a gap, those for a code of their own included."""
    positions: list[int] = []
    for start, fitted in _flagged(columns):
        first = start + np.size(fitted.mean)
        positions += range(first, first + 1 + len(fitted.flagged))
    return positions


def _flagged(columns: list[Encoding]) -> list[tuple[int, Numbers]]:
    """The columns that have a flag for gaps, each with the position of its first input."""
    starts = np.cumsum([0, *(fitted.n_inputs for fitted in columns)]).tolist()
    pairs = zip(starts, columns, strict=False)
    return [(start, fitted) for start, fitted in pairs if isinstance(fitted, Numbers) and fitted.flag_missing]
