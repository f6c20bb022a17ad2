"""The cells that one file gives a column, read with that file's spellings of a gap, decimal mark and date order.

The mark or the order is that of the user's flag, or else the one that the column shows, or else the one that the file's
other columns show. If none does, the likely one is taken, unless training had the other.
"""

from collections.abc import Callable
from statistics import median_high
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, warn
from shiftzoo.core.values import is_number
from shiftzoo.data.io import dates, numbers, vectors
from shiftzoo.data.io.calendars import Calendar, this_year
from shiftzoo.data.io.cells import is_number_type, matches, text_cells, with_nulls, without_nulls
from shiftzoo.data.io.dates import Parts
from shiftzoo.data.io.table import FileConventions, Piece

GAP, INFINITE = 1, 2
"""The marks of the cells that hold no ordinary value. All others have 0."""
_HEAD_ROWS = 200
"""The rows of the other columns that are consulted about a file's conventions."""
_INFINITIES = [sign + word for sign in ("", "+", "-", "\u2212") for word in ("inf", "infinity", "\u221e")]
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class ColumnPart:
    """The column `name` in one piece of a file. `as_trained` is the decimal mark or date order of training."""

    def __init__(self, name: str, piece: Piece, conventions: FileConventions, as_trained: str | None) -> None:
        self.name, self.piece, self.conventions, self.as_trained = name, piece, conventions, as_trained
        cells = piece.cells[name]
        self.is_duration = pa.types.is_duration(cells.type)
        if self.is_duration:
            cells = pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), _PER_SECOND[cells.type.unit])
        self.cells = cells
        """An Arrow array of text, of numbers, or of lists of numbers. Durations are numbers of seconds."""
        self.is_typed = is_number_type(cells.type)
        self.habit: str | None = None
        """The decimal mark or date order that reading it has settled on."""

    def texts(self) -> Any:
        """The cells as an Arrow array of text, with "" for a null."""
        if vectors.is_vector_type(self.cells.type):
            return text_cells(self.cells.to_pylist())
        return without_nulls(self.cells.cast(pa.string()))

    @property
    def marks(self) -> Any:
        """`marks_by` the file's spellings of a gap. The piece keeps these, since a column is read several times."""
        if self.name not in self.piece.marks:
            self.piece.marks[self.name] = self.marks_by(self.conventions.missing)
        return self.piece.marks[self.name]

    def marks_by(self, spellings: frozenset[str]) -> Any:
        """For each cell: `GAP` if it is null or one of the `spellings`, `INFINITE` if it is that, and otherwise 0."""
        cells = self.cells
        if cells.type == pa.string() and spellings:
            # Unicode's rules are slower, and by them the Turkish name NİL would be the gap "nil".
            has_accents = any(letter.isalpha() and not letter.isascii() for text in spellings for letter in text)
            lowered = pc.utf8_lower(cells) if has_accents else pc.ascii_lower(cells)
            found = pc.index_in(lowered, pa.array([*spellings, *_INFINITIES])).fill_null(-1)
            return np.array([GAP] * len(spellings) + [INFINITE] * len(_INFINITIES) + [0], np.int8)[np.asarray(found)]
        marks = np.zeros(len(cells), np.int8)
        if self.is_typed:
            marks[np.isinf(cells.to_numpy(zero_copy_only=False))] = INFINITE
            marks[np.isin(numbers.to_floats(cells), [float(text) for text in spellings if is_number(text)])] = GAP
        marks[np.asarray(cells.is_null(nan_is_null=True))] = GAP
        return marks

    def numbers(self) -> Floats:
        """The values as float64, with NaN where a cell is missing, is infinite or is not a number."""
        if self.is_typed:
            return numbers.to_floats(with_nulls(self.cells, self.marks > 0))
        cells, settled = with_nulls(self.texts(), self.marks > 0), self.conventions.settled
        mark = self.conventions.decimal or settled.get((self.name, "decimal"))
        mark = mark or numbers.infer_mark(cells[:_HEAD_ROWS])[0]
        if mark is None and not matches(cells, "[.,\uff0c\uff0e]").any():
            return numbers.parse(cells, ".")
        self.habit = settled[self.name, "decimal"] = mark or self._decimal_mark(cells)
        return numbers.parse(cells, self.habit)

    def _decimal_mark(self, cells: Any) -> str:
        """That of a column whose first rows do not show it."""
        mark, doubtful = numbers.infer_mark(cells.unique())
        if mark or doubtful is None:
            return mark or "."
        likely = {numbers.infer_mark(head)[0] for head in self._heads(numbers.share_of_numbers)} - {None}
        if len(likely) != 1:
            likely = {self.conventions.usual_decimal if "." in doubtful else None, self.as_trained} - {None}
        if len(likely) != 1:
            raise UserError(
                f"Column '{self.name}' of {self.conventions.source}: the mark in '{doubtful}' may separate decimals or "
                "thousands. Say which is the decimal mark, with --decimal . or --decimal ,"
            )
        return str(likely.pop())

    def dates(self, calendar: Calendar) -> Floats:
        """The values in days since 1970, with NaN where a cell is missing or is not a date."""
        cells, settled = without_nulls(with_nulls(self.texts(), self.marks == GAP)), self.conventions.settled
        texts = cells.unique()
        found = list(map(dates.parse, texts.to_pylist()))
        order = self.conventions.date_order or settled.get((self.name, "order")) or self._date_order(found)
        if order:
            self.habit = settled[self.name, "order"] = order
        self._check_centuries(found, calendar)
        return dates.to_days(found, order, calendar).take(np.asarray(pc.index_in(cells, texts), dtype=np.int64))

    def _date_order(self, found: list[Parts]) -> str | None:
        """Either dmy or mdy, or None if it makes no difference to these dates."""
        shown, matters = dates.infer_order(found)
        if shown or not matters:
            return shown
        heads = self._heads(dates.share_of_dates)
        others = {dates.infer_order(map(dates.parse, head.to_pylist()))[0] for head in heads}
        dotted = any(parts and parts.get("s") == "." and "first" in parts for parts in found)
        likely = others - {None} or {"dmy" if dotted else None, self.as_trained} - {None}
        if len(likely) != 1:
            raise UserError(
                f"Column '{self.name}' of {self.conventions.source}: no date shows whether the day or the month "
                "comes first. Pass --date_order dmy or --date_order mdy."
            )
        return likely.pop()

    def _check_centuries(self, found: list[Parts], calendar: Calendar) -> None:
        """Refuse dates which show that `calendar` is a century out, and two-digit years that it does not settle."""
        years = [int(parts["y"]) for parts in found if calendar.is_guessed and parts and len(parts["y"]) == 4]
        if years and calendar.is_a_century_from(median_high(years)):
            raise UserError(
                f"Column '{self.name}' of {self.conventions.source} has years such as {median_high(years)}, but the "
                f"two-digit years of training were read as {calendar.years[0]} to {calendar.years[1]}. Train again "
                "with all four digits."
            )
        late = []
        for year in sorted(dates.short_years(found)):
            *earlier, full = calendar.full_years(year)
            if earlier:
                raise UserError(
                    f"Column '{self.name}' of {self.conventions.source}: the year {year:02} may be {earlier[-1]} or "
                    f"{full}, since the dates of training span both. Write all four digits."
                )
            if full > this_year():
                late.append(full)
        if late:
            warn(
                f"Column '{self.name}': the year {late[0] % 100:02} is read as {late[0]}. For {late[0] - 100}, write "
                "all four digits."
            )

    def _heads(self, share_of_kind: Callable[[list[str]], float]) -> list[Any]:
        """The first cells of each of the piece's columns of text in which most values are of a kind, such as dates."""
        heads = (cells[:_HEAD_ROWS] for cells in self.piece.cells.values() if cells.type == pa.string())
        return [head for head in heads if share_of_kind([text for text in head.to_pylist() if text] or [""]) > 0.5]
