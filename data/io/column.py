"""One column of a table, read as numbers, as vectors, as dates or as labels."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError
from shiftzoo.data.io import dates, vectors
from shiftzoo.data.io.calendars import Calendar
from shiftzoo.data.io.cells import concatenated, with_points_as
from shiftzoo.data.io.column_part import GAP, INFINITE, ColumnPart
from shiftzoo.data.io.spelling import merged_levels
from shiftzoo.data.io.table import Table, match

Mask = NDArray[np.bool_]


class Column:
    """The column `name` of a table. Its methods refuse a bad cell with a message that names its line."""

    def __init__(self, table: Table, name: str, as_trained: str | None = None) -> None:
        """`as_trained` is the decimal mark or date order to assume if the file does not show its own."""
        if fault := table.why_unreadable(name):
            raise UserError(fault)
        self.table, self.name = table, name
        self.parts = [ColumnPart(name, piece, conventions, as_trained) for piece, conventions in table.parts]
        self.is_typed = all(part.is_typed for part in self.parts)
        """Whether the file itself says that these are numbers."""
        self.is_duration = any(part.is_duration for part in self.parts)
        """Whether it holds durations, which are read as numbers of seconds."""

    @property
    def habit(self) -> str | None:
        """The decimal mark or date order that reading it has settled on, in the last file that needed one."""
        return next((part.habit for part in reversed(self.parts) if part.habit), None)

    @cached_property
    def cells(self) -> Any:
        """The cells as an Arrow array of text, with "" for a null."""
        return concatenated(with_points_as(part.texts(), ".") for part in self.parts)

    @cached_property
    def _encoded(self) -> Any:
        return self.cells.dictionary_encode().combine_chunks()

    @cached_property
    def codes(self) -> Ints:
        """Each row's position among the distinct texts."""
        return np.asarray(self._encoded.indices, dtype=np.int64)

    @cached_property
    def distinct(self) -> tuple[Ints, list[str]]:
        """The `codes`, and the texts that they stand for."""
        return self.codes, self._encoded.dictionary.to_pylist()

    @property
    def empty(self) -> Mask:
        """A mask of the cells that hold nothing at all."""
        return np.asarray(self.cells.to_numpy() == "")

    @cached_property
    def missing(self) -> Mask:
        """A mask of the cells that are empty, or spell a missing value such as `NA`."""
        return np.concatenate([part.marks == GAP for part in self.parts])

    @cached_property
    def named_missing(self) -> Mask:
        """A mask of the cells that are null, or that `--missing_values` names."""
        return np.concatenate([part.marks_by(part.conventions.named_missing) == GAP for part in self.parts])

    @cached_property
    def infinite(self) -> Mask:
        """A mask of the cells that are plus or minus infinity, and not `missing`."""
        return np.concatenate([part.marks == INFINITE for part in self.parts])

    @property
    def declared(self) -> str | None:
        """What a file or frame with types says that it holds: category, text or vector."""
        kinds = {part.piece.declared.get(self.name) for part in self.parts}
        if kinds == {"text"}:
            return "text"
        return next((kind for kind in ("category", "vector") if kind in kinds), None)

    def take(self, rows: Ints) -> "Column":
        """The same column of the table's `take`."""
        return Column(self.table.take(rows), self.name, self.parts[0].as_trained)

    def sample(self, rows: Ints, most: int = 1000) -> list[str]:
        """The texts of up to `most` of `rows`, evenly spaced among those that are not missing."""
        present = rows[~self.missing[rows]]
        return list(self.cells.take(present[:: 1 + len(present) // most]).to_pylist())

    def refuse(self, bad: Mask, problem: str, fix: str) -> None:
        """If the mask `bad` marks any row, raise a `UserError` with the first one's line, `problem` and `fix`."""
        if bad.any():
            row, count = int(bad.argmax()), int(bad.sum())
            others = f" ({count:,} rows are like this)" if count > 1 else ""
            value = self.cells[row].as_py()[:60]
            raise UserError(f"Column '{self.name}', {self.table.where(row)}: '{value}' {problem}{others}. {fix}")

    def numbers(self, alternative: str = "", *, allow_infinite: bool = False) -> Floats:
        """The values as float64, with NaN where one is missing, or is infinite and `allow_infinite` is set.

        `alternative` is added to the fixes that a message offers for a cell that is not a number.
        """
        gaps = self.missing | self.infinite if allow_infinite else self.missing
        values = np.concatenate([part.numbers() for part in self.parts])
        return self._checked(values, gaps, "a number", f"--missing_values VALUE{alternative}")

    @cached_property
    def _lists(self) -> list[Any]:
        return [vectors.as_lists(part.cells) for part in self.parts]

    @property
    def vector_lengths(self) -> Ints:
        """The length of each row's vector, or 0 where a cell is not one."""
        return np.concatenate(list(map(vectors.lengths, self._lists)))

    def vectors(self, width: int) -> Floats:
        """Rows x `width`, with NaN where a vector or one of its elements is missing."""
        odd = (self.vector_lengths != width) & ~self.missing
        self.refuse(odd, f"is not a vector of {width:,} numbers like the others", "Mend it, or leave the cell empty.")
        return np.concatenate([vectors.matrix(lists, width) for lists in self._lists])

    def dates(self, calendar: Calendar | None = None, alternative: str = "") -> Floats:
        """The values in days since 1970, with NaN where one is missing. `alternative` is as in `numbers`."""
        values = np.concatenate([part.dates(calendar or Calendar()) for part in self.parts])
        return self._checked(values, self.missing, "a date", f"--date_order or --missing_values VALUE{alternative}")

    def calendar(self, rows: Ints) -> Calendar:
        """The calendar that the dates in `rows` imply, with the time zone of the column's type if it has one."""
        conventions = self.parts[0].conventions
        found = [dates.parse(text) for text in dict.fromkeys(self.sample(rows, 5000))]
        declared = conventions.settled.get((self.name, "time zone"))
        calendar = dates.infer_calendar(found, conventions.date_order)
        if calendar is None:
            raise UserError(
                f"Column '{self.name}' of {conventions.source}: its two-digit years fill nearly a whole century, so "
                "some could be of either. Write all four digits, or leave the column out with --drop."
            )
        return replace(calendar, time_zone=declared or calendar.time_zone)

    def levels(self, match_case: bool) -> tuple[Ints, list[str]]:
        """Each row's position among the sorted distinct values, and those values.

        Spellings that differ only in case or spacing are one value, under the commonest. So are 1.0 and 1.
        """
        return merged_levels(self.name, *self.distinct, match_case)

    def _checked(self, values: Floats, gaps: Mask, kind: str, flags: str) -> Floats:
        """`values`, if they are NaN only in the `gaps`. Any other NaN is a cell that is not of this `kind`."""
        bad = np.isnan(values) & ~gaps
        is_limit = bad.any() and self.cells[int(bad.argmax())].as_py().startswith(("<", ">"))
        mend = "Write the limit itself" if is_limit else "Mend it"
        self.refuse(bad, f"is not {kind} like the others", f"{mend}, or pass {flags}.")
        return values


def column_in(table: Table | None, name: str | None, habit: str | None = None) -> Column | None:
    """The column of this name, if there is one."""
    if table is None or name is None:
        return None
    found = match(name, table.names)
    return Column(table, found, habit) if found else None
