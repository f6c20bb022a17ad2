"""One column of a table, read as numbers, as vectors, as dates or as labels."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.core.values import is_number
from shiftzoo.data.io import dates, numbers, vectors
from shiftzoo.data.io.calendars import Calendar, this_year
from shiftzoo.data.io.dates import Parts
from shiftzoo.data.io.table import POINT, FileConventions, Piece, Table, cell_text, folded, with_nulls, without_nulls

Mask = NDArray[np.bool_]
_FEW_VALUES = 20
_HEAD_ROWS = 200
"""The rows of the other columns that are consulted about a file's conventions."""
_INFINITIES = [sign + word for sign in ("", "+", "-", "\u2212") for word in ("inf", "infinity", "\u221e")]
_GAP, _INFINITE = 1, 2


class Column:
    """The column `name` of a table. Its methods refuse a bad cell with a message that names its line."""

    def __init__(self, table: Table, name: str, as_trained: str | None = None) -> None:
        """`as_trained` is the decimal mark or date order to assume if the file does not show its own."""
        self.table, self.name, self._as_trained = table, name, as_trained
        self.habit: str | None = None
        """The decimal mark or date order that reading it has settled on."""
        if fault := table.why_unreadable(name):
            raise UserError(fault)

    @cached_property
    def cells(self) -> Any:
        """The cells as an Arrow array of text, with "" for a null."""
        parts = (_as_text(piece.cells[self.name]) for piece, _ in self.table.parts)
        parts = (_with_points_as(part, ".") for part in parts)
        return pa.chunked_array([chunk for part in parts for chunk in getattr(part, "chunks", [part])], pa.string())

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

    @cached_property
    def missing(self) -> Mask:
        """A mask of the cells that are empty, or spell a missing value such as `NA`."""
        return np.asarray(self._marks == _GAP)

    @property
    def named_missing(self) -> Mask:
        """A mask of the cells that are null, or that `--missing_values` names."""
        marks = [_marks_of(piece.cells[self.name], file.named_missing) for piece, file in self.table.parts]
        return np.asarray(np.concatenate(marks) == _GAP)

    @cached_property
    def infinite(self) -> Mask:
        """A mask of the cells that are plus or minus infinity, and not `missing`."""
        return np.asarray(self._marks == _INFINITE)

    @cached_property
    def _marks(self) -> Any:
        """The pieces keep these, since a column is read several times."""
        for piece, file in self.table.parts:
            if self.name not in piece.marks:
                piece.marks[self.name] = _marks_of(piece.cells[self.name], file.missing)
        return np.concatenate([piece.marks[self.name] for piece, _ in self.table.parts])

    @property
    def declared(self) -> str | None:
        """What a file or frame with types says that it holds: category, text, vector or duration."""
        kinds = {piece.declared.get(self.name) for piece, _ in self.table.parts}
        if kinds == {"text"}:
            return "text"
        return next((kind for kind in ("category", "vector", "duration") if kind in kinds), None)

    @property
    def is_typed(self) -> bool:
        """Whether the file itself says that these are numbers."""
        return all(_has_numbers(piece.cells[self.name]) for piece, _ in self.table.parts)

    def take(self, rows: Ints) -> "Column":
        """The same column of the table's `take`."""
        return Column(self.table.take(rows), self.name, self._as_trained)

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
        return self._read(self._numbers, gaps, "a number", f"--missing_values VALUE{alternative}")

    @cached_property
    def _lists(self) -> list[Any]:
        return [vectors.as_lists(piece.cells[self.name]) for piece, _ in self.table.parts]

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
        read = partial(self._dates, calendar or Calendar())
        return self._read(read, self.missing, "a date", f"--date_order or --missing_values VALUE{alternative}")

    def calendar(self, rows: Ints) -> Calendar:
        """The calendar that the dates in `rows` imply, with the time zone of the column's type if it has one."""
        conventions = self.table.parts[0][1]
        found = [dates.parse(text) for text in dict.fromkeys(self.sample(rows, 5000))]
        declared = conventions.settled.get((self.name, "time zone"))
        calendar = dates.infer_calendar(found, conventions.date_order)
        if calendar is None:
            raise UserError(
                f"Column '{self.name}' of {conventions.source}: its two-digit years fill nearly a whole century, so "
                "some could be of either. Write all four digits, or leave the column out with --drop."
            )
        return Calendar(calendar.years, declared or calendar.time_zone, calendar.is_guessed)

    def levels(self, match_case: bool, *, merge_numbers: bool = False) -> tuple[Ints, list[str]]:
        """Each row's position among the sorted distinct values, and those values.

        Spellings that differ only in case or spacing are one value, under the commonest. Merging makes 1.0 equal 1.
        """
        codes, texts = self.distinct
        merge_numbers = merge_numbers and all_whole(texts)
        texts = [unicodedata.normalize("NFC", without_zeros(text) if merge_numbers else text) for text in texts]
        keys = texts if match_case else list(map(folded, texts))
        names: dict[str, str] = {}
        merged: list[tuple[str, str]] = []
        for position in np.argsort(-np.bincount(codes), kind="stable"):
            if names.setdefault(keys[position], texts[position]) != texts[position]:
                merged.append((texts[position], names[keys[position]]))
        if merged:
            pairs = listing((f"{spelling!r} counts as {name!r}" for spelling, name in merged), 3)
            warn(f"Column '{self.name}': {pairs}. To keep them apart, pass --match_case.")
        bare: dict[str, str] = {}
        for key, name in names.items() if not match_case else ():
            # Only marks after a letter, since a sign or a decimal point does make another value.
            if (other := bare.setdefault(re.sub(r"(?<=[^\W\d])[.'\u2019 _-]+(?=\w)", "", key), name)) != name:
                warn(f"Column '{self.name}': {name!r} and {other!r} stay apart. If they are the same, mend the file.")
                break
        order = {key: position for position, key in enumerate(in_order(set(keys)))}
        return np.array([order[key] for key in keys], dtype=np.int64)[codes], [names[key] for key in order]

    def _read(
        self, read: Callable[[Any, Piece, FileConventions], Floats], missing: Mask, kind: str, flags: str
    ) -> Floats:
        parts, start = [], 0
        for piece, conventions in self.table.parts:
            gaps, start = missing[start : start + len(piece.lines)], start + len(piece.lines)
            cells = piece.cells[self.name]
            cells = cells if _has_numbers(cells) else _as_text(cells)
            parts.append(read(with_nulls(cells, gaps), piece, conventions))
        values = np.concatenate(parts)
        bad = np.isnan(values) & ~missing
        is_limit = bad.any() and self.cells[int(bad.argmax())].as_py().startswith(("<", ">"))
        mend = "Write the limit itself" if is_limit else "Mend it"
        self.refuse(bad, f"is not {kind} like the others", f"{mend}, or pass {flags}.")
        return values

    def _numbers(self, cells: Any, piece: Piece, conventions: FileConventions) -> Floats:
        if cells.type != pa.string():
            return numbers.to_floats(cells)
        mark = conventions.decimal or conventions.settled.get((self.name, "decimal"))
        mark = mark or numbers.infer_mark(numbers.strip_symbols(cells[:_HEAD_ROWS]))[0]
        if mark is None and not pc.any(pc.match_substring_regex(cells, "[.,\uff0c\uff0e]")).as_py():
            return _with_mark(cells, ".")
        if mark is None:
            mark, doubtful = numbers.infer_mark(numbers.strip_symbols(cells.unique()))
            mark = mark or self._mark_of_file(piece, conventions, doubtful)
        self.habit = conventions.settled[self.name, "decimal"] = mark
        return _with_mark(cells, mark)

    def _mark_of_file(self, piece: Piece, conventions: FileConventions, doubtful: str | None) -> str:
        if doubtful is None:
            return "."
        heads = _heads(piece, share_of_numbers)
        shown = {numbers.infer_mark(numbers.strip_symbols(head))[0] for head in heads} - {None}
        if len(shown) == 1:
            return str(shown.pop())
        likely = {conventions.usual_decimal if "." in doubtful else None, self._as_trained} - {None}
        if len(likely) == 1:
            return str(likely.pop())
        raise UserError(
            f"Column '{self.name}' of {conventions.source}: the mark in '{doubtful}' may separate decimals or "
            "thousands. Say which is the decimal mark, with --decimal . or --decimal ,"
        )

    def _dates(self, calendar: Calendar, cells: Any, piece: Piece, conventions: FileConventions) -> Floats:
        cells = without_nulls(cells.cast(pa.string()))
        texts = cells.unique()
        found = [dates.parse(text) for text in texts.to_pylist()]
        shown, matters = dates.infer_order(found)
        order = conventions.date_order or conventions.settled.get((self.name, "order")) or shown
        if order is None and matters:
            heads = (head.to_pylist() for head in _heads(piece, share_of_dates))
            others = {dates.infer_order(list(map(dates.parse, head)))[0] for head in heads}
            dotted = any(parts and parts.get("s") == "." and "first" in parts for parts in found)
            likely = others - {None} or {"dmy" if dotted else None, self._as_trained} - {None}
            order = likely.pop() if len(likely) == 1 else None
            if order is None:
                raise UserError(
                    f"Column '{self.name}' of {conventions.source}: no date shows whether the day or the month "
                    "comes first. Pass --date_order dmy or --date_order mdy."
                )
        if order is not None:
            self.habit = conventions.settled[self.name, "order"] = order
        if calendar.is_guessed:
            self._check_guessed_century(found, calendar, conventions.source)
        self._check_centuries(dates.short_years(found), calendar, conventions.source)
        return dates.to_days(found, order, calendar).take(np.asarray(pc.index_in(cells, texts), dtype=np.int64))

    def _check_guessed_century(self, found: list[Parts], calendar: Calendar, source: str) -> None:
        years = sorted(int(parts["y"]) for parts in found if parts and len(parts["y"]) == 4)
        if not years:
            return
        middle = years[len(years) // 2]
        if calendar.is_a_century_from(middle):
            raise UserError(
                f"Column '{self.name}' of {source} has years such as {middle}, but the two-digit years of training "
                f"were read as {calendar.years[0]} to {calendar.years[1]}. Train again with all four digits."
            )

    def _check_centuries(self, short_years: set[int], calendar: Calendar, source: str) -> None:
        readings = {year: calendar.full_years(year) for year in sorted(short_years)}
        for year, full in readings.items():
            if len(full) > 1:
                raise UserError(
                    f"Column '{self.name}' of {source}: the year {year:02} may be {full[-2]} or {full[-1]}, since the "
                    "dates of training span both. Write all four digits."
                )
        if late := [full[0] for full in readings.values() if full[0] > this_year()]:
            warn(
                f"Column '{self.name}': the year {late[0] % 100:02} is read as {late[0]}. For {late[0] - 100}, write "
                "all four digits."
            )


def share_of_numbers(texts: list[str]) -> float:
    """The share of `texts` that are numbers under either decimal mark."""
    stripped = numbers.strip_symbols(pa.array(texts, pa.string()))
    return float((numbers.matches_mark(stripped, ".") | numbers.matches_mark(stripped, ",")).mean())


def mostly_numbers(texts: list[str]) -> bool:
    """Whether `texts` are numbers with a few typing errors, rather than categories such as 0, 1, 2, 3+."""
    return share_of_numbers(texts) > (0.5 if len(set(texts)) > min(_FEW_VALUES, len(texts) / 4) else 0.95)


def share_of_dates(texts: list[str]) -> float:
    """The share of the first 100 `texts` that have the form of a date."""
    return sum(dates.parse(text) is not None for text in texts[:100]) / len(texts[:100])


def without_zeros(text: str) -> str:
    """`1.0` and `1,00` as `1`. Other text, such as `1.000`, stays as it is."""
    return re.sub(r"^([+-]?\d+)[.,]0{0,2}$", r"\1", text)


def level_key(text: str, match_case: bool = False) -> str:
    """What two spellings of one class or group have in common."""
    return without_zeros(unicodedata.normalize("NFC", text) if match_case else folded(text))


def all_whole(texts: Iterable[str]) -> bool:
    """Whether 1.0 can be taken for 1. Among codes such as 250.0, 250.00 and 401.9 it cannot."""
    return all(re.fullmatch(r"[+-]?\d+", without_zeros(text)) for text in texts if any(map(str.isdigit, text)))


def in_order(texts: set[str]) -> list[str]:
    """`texts` sorted: numbers first and by value, then the rest."""
    return sorted(texts, key=lambda text: (0, float(text), text) if is_number(text) else (1, 0, text))


def _with_mark(cells: Any, mark: str) -> Floats:
    if (values := numbers.parse_plain(cells, mark)) is not None:
        return values
    cells = _with_points_as(cells, mark)
    return numbers.parse_formatted(cells, numbers.strip_symbols(cells), mark)


def _with_points_as(cells: Any, mark: str) -> Any:
    return cells if pc.all(pc.string_is_ascii(cells)).as_py() else pc.replace_substring(cells, POINT, mark)


def _has_numbers(cells: Any) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def _as_text(cells: Any) -> Any:
    if vectors.is_vector_type(cells.type):
        return pa.array(map(cell_text, cells.to_pylist()), pa.string())
    return without_nulls(cells.cast(pa.string()))


def _marks_of(cells: Any, spellings: frozenset[str]) -> Any:
    """For each cell: `_GAP` if it is null or one of the `spellings`, `_INFINITE` if it is infinite, and otherwise 0."""
    if cells.type == pa.string() and spellings:
        has_accents = any(letter.isalpha() and not letter.isascii() for text in spellings for letter in text)
        lowered = pc.utf8_lower(cells) if has_accents else pc.ascii_lower(cells)  # which is far quicker
        found = pc.index_in(lowered, pa.array([*spellings, *_INFINITIES])).fill_null(-1)
        return np.array([_GAP] * len(spellings) + [_INFINITE] * len(_INFINITIES) + [0], np.int8)[np.asarray(found)]
    marks = np.zeros(len(cells), np.int8)
    if _has_numbers(cells):
        marks[np.isinf(cells.to_numpy(zero_copy_only=False))] = _INFINITE
        marks[np.isin(numbers.to_floats(cells), [float(text) for text in spellings if is_number(text)])] = _GAP
    marks[np.asarray(cells.is_null(nan_is_null=True))] = _GAP
    return marks


def _heads(piece: Piece, share_of_kind: Callable[[list[str]], float]) -> list[Any]:
    """The first cells of each column of text in which most values are of a kind, such as dates."""
    heads = (cells[:_HEAD_ROWS] for cells in piece.cells.values() if cells.type == pa.string())
    return [head for head in heads if share_of_kind([text for text in head.to_pylist() if text] or [""]) > 0.5]
