"""What a column holds: by the type that its file or frame declares, and otherwise by its training rows.

A declared categorical column is categories even if they are numbers. So is a declared column of text that holds only
digits, unless its values hardly recur or no input column has a numeric type.
"""

import re
import shlex
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow.compute as pc

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import listing, warn
from shiftzoo.core.threads import map_in_threads, threads_for
from shiftzoo.data.encoding.odd_values import LEAST_ROWS
from shiftzoo.data.io import images
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.dates import share_of_dates
from shiftzoo.data.io.numbers import mostly_numbers
from shiftzoo.data.io.table import Table
from shiftzoo.data.settings import DataSettings

LEAST_CODES = 3
"""One or two stray values among numbers may be slips of the keyboard."""
_CODE = r"^[A-Za-z]{1,2}\d+(\.\d+)?$"
_LIST = re.compile(r"\[[\s\[']*[-+.\d].*\]$", re.DOTALL)
_PAIRS = re.compile(r"\[\s*(-?\d+,\d+,?\s+)+-?\d+,\d+\s*\]")


def kinds_of(
    config: DataSettings, table: Table, names: Sequence[str], given: Mapping[str, str], rows: Ints
) -> dict[str, str]:
    """For each column: number, vector, date, image, text or category. Those in `given` are settled already."""
    # In a frame of nothing but text, as `dtype=str` makes one, being text says nothing about a column.
    has_types = any(Column(table, name).is_typed for name in names)

    def judged(name: str) -> str:
        column = Column(table, name)
        if name in given or config.by_first_rules:
            return given.get(name) or kind_of(column, rows)
        finite = rows[~(column.infinite | column.missing)[rows]]
        kind = "vector" if _holds_vectors(column, rows) else kind_of(column, finite if len(finite) else rows)
        if kind in ("number", "date") and column.declared == "category":
            return "category"
        if kind == "number" and holds_codes(column, rows):
            warn(f"Column '{name}' mixes numbers with codes such as '{_codes(column, rows)[0]}', so it is categories.")
            return "category"
        if kind != "number" or not holds_digits_as_text(column, rows):
            return kind
        if config.judges_columns and has_types and typical_size(column.codes[rows]) < LEAST_ROWS:
            warn(f"Column '{name}' holds digits as text, which recur too rarely to be categories, so it is numbers.")
            return "number"
        return "digits"

    kinds = dict(zip(names, map_in_threads(judged, names, threads_for(len(table))), strict=True))
    digits = [name for name in names if kinds[name] == "digits"]
    kinds |= dict.fromkeys(digits, "category" if has_types else "number")
    if digits and has_types:
        warn(f"These columns hold digits as text, so they are categories: {listing(digits)}. Convert any amounts.")
    elif digits:
        warn(
            f"No input column has a numeric type, so these are read as numbers although they are text: "
            f"{listing(digits)}. For codes, pass --categorical {shlex.join(digits[:12])}."
        )
    return kinds


def typical_size(codes: Ints) -> float:
    """How many rows have a row's code, as the median over the rows."""
    return float(np.median(np.bincount(codes)[codes]))


def holds_codes(column: Column, rows: Ints) -> bool:
    """Whether what looks like numbers is codes: they are padded with zeros, or several start with a letter."""
    return not column.is_typed and (_is_padded(column.sample(rows)) or len(_codes(column, rows)) >= LEAST_CODES)


def holds_digits_as_text(column: Column, rows: Ints) -> bool:
    """Whether it is declared to be text, with no cell such as `?` or `1,5` to explain why it is not numbers."""
    if column.declared != "text":
        return False
    cells = column.cells.take(rows)
    return bool(pc.all(pc.utf8_is_decimal(cells.filter(pc.not_equal(cells, "")))).as_py())


def kind_of(column: Column, rows: Ints) -> str:
    """What most of the values of `rows` look like, whatever the column declares."""
    sample = [] if column.is_typed else column.sample(rows)
    if not sample:
        return "number"
    if share_of_dates(sample) > 0.5:
        return "date"
    if mostly_numbers(sample):
        return "category" if _is_padded(sample) else "number"
    if np.mean([text.lower().endswith(images.SUFFIXES) for text in sample]) > 0.9:
        return "image"
    wordy = np.mean([len(text.split()) >= 4 or len(text.encode()) >= 2 * len(text) >= 20 for text in sample]) > 0.5
    return "text" if wordy and len(set(sample)) > 0.3 * len(sample) else "category"


def _is_padded(sample: list[str]) -> bool:
    return all(map(str.isdecimal, sample)) and any(text[0] == "0" and len(text) > 2 for text in sample)


def _codes(column: Column, rows: Ints) -> list[str]:
    cells = column.cells.take(rows)
    cells = cells.filter(pc.greater_equal(cells, "A"))  # which leaves out the numbers
    return sorted(cells.filter(pc.match_substring_regex(cells, _CODE)).unique().to_pylist())


def _holds_vectors(column: Column, rows: Ints) -> bool:
    """Lists of many lengths, such as the ids of tags, are not vectors. One odd cell among vectors is refused later."""
    if column.is_typed or column.declared == "category":
        return False
    if column.declared != "vector" and not any(map(_LIST.match, column.sample(rows, 20))):
        return False
    lengths = column.vector_lengths[rows[~column.missing[rows]]]
    if len(lengths) and np.bincount(lengths)[1:].max(initial=0) > 0.9 * len(lengths):
        if pairs := next(filter(_PAIRS.fullmatch, column.sample(rows, 20)), None):
            warn(
                f"Column '{column.name}': in '{pairs[:60]}', every comma is taken to separate two numbers. "
                "If some are decimal marks, write those as points."
            )
        return True
    if column.declared == "vector" or len(set(column.sample(rows))) > 20:
        warn(
            f"Column '{column.name}' holds lists, but not flat and complete ones of one length, so it is read as text. "
            "To have its numbers as inputs, make them so."
        )
    return False
