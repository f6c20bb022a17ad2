"""The encodings of a table's columns: fitting one by its kind, reading stored ones, and finding their flags."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Ints
from shiftzoo.data.column_encoding import Encoding, ImageColumn, Record, TokenColumn
from shiftzoo.data.encoding.categories import Categories, Words
from shiftzoo.data.encoding.measurements import Dates, Numbers, Season, Vectors
from shiftzoo.data.encoding.predicted import PredictedNumbers, Probabilities
from shiftzoo.data.io.column import Column
from shiftzoo.data.settings import DataSettings

KINDS: dict[str, Any] = {
    encoding.kind: encoding
    for encoding in (
        Numbers,
        Dates,
        Vectors,
        Season,
        Categories,
        Words,
        PredictedNumbers,
        Probabilities,
        ImageColumn,
        TokenColumn,
    )
}


def fit(column: Column, kind: str, train: Ints, config: DataSettings) -> Encoding:
    """The encoding of this `kind`, fitted to the column's rows `train`."""
    fitted: Encoding = KINDS[kind].fit(column, train, config)
    return replace(fitted, unit="seconds" if column.is_duration else None, habit=column.habit)


def from_records(records: Iterable[Record]) -> list[Encoding]:
    """The encodings that a run has stored."""
    return [KINDS[fields.pop("kind")](**fields) for fields in map(dict, records)]


def gap_flags(columns: list[Encoding]) -> dict[int, range]:
    """For the position of each input that has flags, theirs: first that for any gap, then one for each code."""
    flags: dict[int, range] = {}
    start = 0
    for fitted in columns:
        if isinstance(fitted, Numbers) and fitted.flag_missing:
            first = start + np.size(fitted.mean)
            flags |= dict.fromkeys(range(start, first), range(first, first + 1 + len(fitted.flagged)))
        start += fitted.n_inputs
    return flags
