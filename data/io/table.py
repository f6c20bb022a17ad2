"""A table as it was read: columns of text, or of numbers where the file says so, from one file or several."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError, listing, suggestion
from shiftzoo.data.io.cells import concatenated, tidy
from shiftzoo.data.io.spelling import folded

MAX_COLUMNS = 50_000
_MISSING_WORDS = "? - -- . \u2013 \u2014 na n/a n.a. #n/a #na <na> nan nat null none nil missing \\n"
MISSING = frozenset(["", *_MISSING_WORDS.split(), "#div/0!", "#value!", "#ref!", "#num!"])


def check_names(names: Collection[str], source: str) -> None:
    """Refuse more than `MAX_COLUMNS` columns, or two of one name. `source` names the table in the message."""
    if len(names) > MAX_COLUMNS:
        raise UserError(f"{source} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer.")
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise UserError(f"{source} has more than one column named {listing(repeated)}. Rename them.")


@dataclass
class Piece:
    """Consecutive rows of one file."""

    cells: dict[str, Any]
    """Arrow arrays of text, of numbers, of lists of numbers or of durations."""
    lines: Ints
    declared: dict[str, str] = field(default_factory=dict)
    """Where the source has types: category, text or vector."""
    marks: dict[str, Any] = field(default_factory=dict)
    """By column, the gaps and infinities that `ColumnPart` has found."""

    @classmethod
    def joined(cls, pieces: list["Piece"]) -> "Piece":
        """Pieces of one file, one under another."""
        cells = {name: concatenated(piece.cells[name] for piece in pieces) for name in pieces[0].cells}
        return cls(cells, np.concatenate([piece.lines for piece in pieces]), pieces[0].declared)

    def take(self, rows: Ints) -> "Piece":
        """The rows at the positions `rows`."""
        return Piece({name: values.take(rows) for name, values in self.cells.items()}, self.lines[rows], self.declared)


@dataclass
class FileConventions:
    """How one file writes its values. What has been worked out for a column holds for the rest of the file."""

    source: str
    unit: str = "row"
    """What messages call one of its rows."""
    folder: Path = Path()
    """Where its relative paths start."""
    missing: frozenset[str] = MISSING
    named_missing: frozenset[str] = frozenset()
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
        found = match(name, self.parts[0][0].cells)
        if found is None:
            headless = any(re.fullmatch(r"[-+.,\d]+", other) for other in self.names)
            hint = " If the file has no header, name its columns with --columns." if headless else ""
            raise UserError(f"{flag}: the data has no column '{name}'. {suggestion(name, self.names)}{hint}")
        return found

    def why_unreadable(self, name: str) -> str | None:
        """The message that refuses the column `name`, if a file does not hold its values."""
        for _, conventions in self.parts:
            if own := match(name, conventions.unreadable):
                return conventions.unreadable[own]
        return None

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
        """A table of the ascending positions `rows`, one or more. Messages still name the lines of the file."""
        starts = np.cumsum([0, *(len(piece.lines) for piece, _ in self.parts)])
        by_part = zip(self.parts, np.split(rows, np.searchsorted(rows, starts[1:-1])), starts, strict=False)
        return Table([(piece.take(own - start), file) for (piece, file), own, start in by_part if len(own)])

    def keep_rows(self, rows: Ints) -> None:
        """`take`, in place."""
        self.parts = self.take(rows).parts

    def count_durations(self, names: list[str]) -> list[str]:
        """Turn those of these columns that hold durations into bare counts of their own unit, and name them."""
        changed = set()
        for piece, _ in self.parts:
            for name in names:
                if pa.types.is_duration(piece.cells[name].type):
                    piece.cells[name] = tidy(piece.cells[name].cast(pa.int64()).cast(pa.string()))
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
    def with_gaps(cls, parts: list[tuple[Piece, FileConventions]]) -> "Table":
        """The rows of all `parts`. One that lacks a column of the others gets it, with empty cells."""
        tables = [cls([part]) for part in parts]
        names = {name_key(name): name for table in tables for name in table.names}
        for table in tables:
            for key in names.keys() - set(map(name_key, table.names)):
                table.put(names[key], [""] * len(table))
        return cls.stacked(tables)

    @classmethod
    def stacked(cls, tables: list["Table"]) -> "Table":
        """Concatenate the tables' rows. They must have the same columns, in any order and letter case."""
        parts = [part for table in tables for part in table.parts]
        names, first = set(tables[0].names), parts[0][1].source
        for piece, conventions in parts[1:]:
            spelling = {name: match(name, names) or name for name in piece.cells}
            piece.cells = {spelling[name]: cells for name, cells in piece.cells.items()}
            piece.declared = {spelling[name]: kind for name, kind in piece.declared.items()}
            if odd := sorted(piece.cells.keys() ^ names):
                raise UserError(
                    f"{first} and {conventions.source} differ in the columns {listing(odd)}. Give both the same."
                )
        return cls(parts)


def match(name: str, names: Collection[str]) -> str | None:
    """`name` if it is among `names`, or else the only one that differs from it just in case, spaces or underscores."""
    if name in names:
        return name
    key = name_key(name)
    alike = [other for other in names if name_key(other) == key]
    return alike[0] if len(alike) == 1 else None


def name_key(name: str) -> str:
    """A column's name, `folded` and with spaces for underscores."""
    return folded(name.replace("_", " "))
