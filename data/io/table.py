"""A table as it was read: columns of text, or of numbers where the file says so, from one file or several."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError, listing, suggestion

MAX_COLUMNS = 50_000
POINT = "\ue000"
"""Stands for the decimal point in a cell that its file marks as a number, whatever the conventions of its text."""
_MISSING_WORDS = "? - -- . \u2013 \u2014 na n/a n.a. #n/a #na <na> nan nat null none nil missing \\n"
MISSING = frozenset(["", *_MISSING_WORDS.split(), "#div/0!", "#value!", "#ref!", "#num!"])


def folded(text: str) -> str:
    """A name or a value in lower case, with single spaces and no final full stop, for comparing it with others."""
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return words.removesuffix(".") or words


def cell_text(value: Any) -> str:
    """A Python value as the text of a cell."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else str(value).replace(".", POINT)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.date):
        return value.isoformat()
    return "" if value is None else str(value).encode(errors="replace").decode().strip()


def check_width(n_columns: int, source: str) -> None:
    """Refuse a table of more than `MAX_COLUMNS` columns. `source` names it in the message."""
    if n_columns > MAX_COLUMNS:
        raise UserError(f"{source} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer.")


def tidy(cells: Any) -> Any:
    """An Arrow array of text with the spaces around each cell trimmed, and "" for nulls."""
    return pc.utf8_trim_whitespace(without_nulls(cells))


def without_nulls(cells: Any) -> Any:
    """An Arrow array of text with "" for nulls."""
    return cells.fill_null("") if cells.null_count else cells


def with_nulls(cells: Any, mask: Any) -> Any:
    """An Arrow array with nulls where the NumPy `mask` is true. pyarrow 17's `if_else` garbles sliced text."""
    return cells.take(pa.array(np.arange(len(cells)), mask=mask)) if mask.any() else cells


@dataclass
class Piece:
    """Consecutive rows of one file."""

    cells: dict[str, Any]
    """Arrow arrays of text, of numbers, or of lists of numbers. Durations are numbers of seconds."""
    lines: Ints
    declared: dict[str, str] = field(default_factory=dict)
    """Where the source has types: category, text, vector or duration."""
    durations: dict[str, Any] = field(default_factory=dict)
    """The columns of durations, each in its own unit."""
    marks: dict[str, Any] = field(default_factory=dict)
    """By column, the gaps and infinities that `Column` has found."""

    @classmethod
    def joined(cls, pieces: list["Piece"]) -> "Piece":
        """Pieces of one file, one under another. A column that a piece lacks is empty in its rows."""

        def column(name: str) -> Any:
            parts = [piece.cells[name] if name in piece.cells else pa.repeat("", len(piece.lines)) for piece in pieces]
            return pa.chunked_array([chunk for part in parts for chunk in getattr(part, "chunks", [part])])

        names = dict.fromkeys(name for piece in pieces for name in piece.cells)
        lines = np.concatenate([piece.lines for piece in pieces])
        durations = {
            name: pa.chunked_array([piece.durations[name] for piece in pieces]) for name in pieces[0].durations
        }
        return cls({name: column(name) for name in names}, lines, pieces[0].declared, durations)

    def take(self, rows: Ints) -> "Piece":
        """The rows at the positions `rows`."""
        cells = {name: values.take(rows) for name, values in self.cells.items()}
        durations = {name: values.take(rows) for name, values in self.durations.items()}
        return Piece(cells, self.lines[rows], self.declared, durations)


@dataclass
class FileConventions:
    """How one file writes its values. What has been worked out for a column holds for the rest of the file."""

    source: str
    unit: str = "line"
    folder: Path = Path()
    """Where its relative paths start."""
    missing: frozenset[str] = MISSING
    named_missing: frozenset[str] = field(default=frozenset(), kw_only=True)
    """Those of `missing` that the user named."""
    decimal: str | None = None
    date_order: str | None = None
    usual_decimal: str | None = "."
    """The decimal mark to assume for 1.234 if nothing in the file settles it."""
    settled: dict[tuple[str, str], str] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    """For each column whose values the file does not hold, the message that refuses it."""


@dataclass
class Table:
    """Rows from one or more files: a piece of each, with that file's conventions. `Column` reads their values."""

    parts: list[tuple[Piece, FileConventions]]

    def __len__(self) -> int:
        return sum(len(piece.lines) for piece, _ in self.parts)

    @property
    def names(self) -> list[str]:
        """The columns' names, as the first file spells them."""
        return list(self.parts[0][0].cells)

    def find(self, name: str, flag: str) -> str:
        """The table's spelling of the column `name`, or a `UserError` that begins with `flag`."""
        if (found := match(name, self.names)) is None:
            headless = any(re.fullmatch(r"[-+.,\d]+", other) for other in self.names)
            hint = " If the file has no header, name its columns with --columns." if headless else ""
            raise UserError(f"{flag}: the data has no column '{name}'. {suggestion(name, self.names)}{hint}")
        return found

    def why_unreadable(self, name: str) -> str | None:
        """The message that refuses the column `name`, if a file does not hold its values."""
        faults = (conventions.unreadable for _, conventions in self.parts if conventions.unreadable)
        return next((fault[own] for fault in faults if (own := match(name, fault))), None)

    def where(self, row: int) -> str:
        """Where a row stands in its file, for messages: `line 7`, or `b.csv, line 7` among several files."""
        for piece, conventions in self.parts:
            if row < len(piece.lines):
                place = f"{conventions.unit} {piece.lines[row]}"
                return f"{conventions.source}, {place}" if len(self.parts) > 1 else place
            row -= len(piece.lines)
        raise IndexError(row)

    def put(self, name: str, values: Iterable[str]) -> None:
        """Add or replace a column."""
        cells, start = pa.array(values, pa.string()), 0
        for piece, _ in self.parts:
            piece.cells[name], start = cells[start : start + len(piece.lines)], start + len(piece.lines)
            piece.marks.pop(name, None)

    def take(self, rows: Ints) -> "Table":
        """A table of the ascending positions `rows`, of which there must be one or more."""
        taken = Table(self.parts)
        taken.keep_rows(rows)
        return taken

    def keep_rows(self, rows: Ints) -> None:
        """Keep only `rows`, in place. Messages still name the lines of the file."""
        starts = np.cumsum([0, *(len(piece.lines) for piece, _ in self.parts)])
        each = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        self.parts = [
            (piece.take(own - start), conventions)
            for (piece, conventions), own, start in zip(self.parts, each, starts, strict=False)
            if len(own)
        ]

    def count_durations(self, names: Iterable[str]) -> list[str]:
        """Turn those of these columns that hold durations into bare counts of their own unit, and name them."""
        names, changed = set(names), set()
        for piece, _ in self.parts:
            for name in names & piece.durations.keys():
                piece.cells[name] = tidy(piece.durations.pop(name).cast(pa.int64()).cast(pa.string()))
                piece.declared = {other: kind for other, kind in piece.declared.items() if other != name}
                changed.add(name)
        return sorted(changed)

    def without(self, *names: str) -> "Table":
        """Remove these columns, in place, and return the table."""
        for piece, _ in self.parts:
            piece.cells = {name: cells for name, cells in piece.cells.items() if name not in names}
            piece.marks = {}
        return self

    def clear(self) -> None:
        """Remove every column, and give their memory back to the system."""
        self.without(*self.names)
        pa.default_memory_pool().release_unused()

    @classmethod
    def stacked(cls, tables: list["Table"]) -> "Table":
        """Concatenate the tables' rows. They must have the same columns, in any order and letter case."""
        parts = [part for table in tables for part in table.parts]
        names, first = tables[0].names, parts[0][1].source
        for piece, conventions in parts[1:]:
            spelling = {name: match(name, names) or name for name in piece.cells}
            piece.cells, piece.declared, piece.durations = (
                {spelling[name]: value for name, value in part.items()}
                for part in (piece.cells, piece.declared, piece.durations)
            )
            if odd := sorted(piece.cells.keys() ^ set(names)):
                raise UserError(
                    f"{first} and {conventions.source} differ in the columns {listing(odd)}. Give both the same."
                )
        return cls(parts)


def match(name: str, names: Iterable[str]) -> str | None:
    """`name` if it is among `names`, or else the only one that differs from it just in case, spaces or underscores."""
    if name in (names := list(names)):
        return name
    key = name_key(name)
    alike = [other for other in names if name_key(other) == key]
    return alike[0] if len(alike) == 1 else None


def name_key(name: str) -> str:
    """A column's name, `folded` and with spaces for underscores."""
    return folded(name.replace("_", " "))
