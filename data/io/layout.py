"""Finding the table among a file's records: its header, and what stands above and below it."""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from statistics import multimode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shiftzoo.core.errors import UserError, warn
from shiftzoo.core.values import is_number
from shiftzoo.data.io import numbers
from shiftzoo.data.io.cells import POINT, tidy
from shiftzoo.data.io.dates import share_of_dates
from shiftzoo.data.io.delimited import Record, Stretch
from shiftzoo.data.io.spelling import folded
from shiftzoo.data.io.table import Piece, check_names

CELLS_AT_ONCE = 500_000
_SAMPLE_RECORDS = 300
_FOOTER_RECORDS = 5
_PROSE = re.compile(r": |(\w\W+){3}\w")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe|gesamt", re.IGNORECASE)


def pieces(
    records: Iterator[Record | Stretch],
    source: str,
    names: Sequence[str],
    header_line: int | None,
    every_row: bool = False,
) -> Iterator[Piece]:
    """The rows under the header, some thousands at a time. `names` is for a file that has no header.

    With `every_row`, whatever can be a row of inputs is one, even if it is empty or looks like a total.
    """
    ahead, sample = [], []
    for record in records:
        if isinstance(record, Stretch):
            records = itertools.chain([record], records)
            break
        ahead.append(record)
        if _n_filled(record[1]):
            sample.append(record)
        if len(sample) == _SAMPLE_RECORDS:
            break
    start = 0
    if sample and not (names and header_line is None):
        start = _header_position(sample, source, header_line) + 1
        if start > 1 and header_line is None:
            warn(f"{source}: the header is taken to be line {sample[start - 1][0]}. If it is not, pass --header_line.")
        names = names or sample[start - 1][1]
    if start >= len(sample):
        raise UserError(f"{source} has no rows of data. It needs a line of column names, then a line for each row.")
    top = [cells for _, cells in sample[start:]]
    names = ["", *names] if _has_row_numbers(names, top) else names
    kept = _column_names(names, top, source)
    width = len(kept)

    below = (record for record in ahead if not start or record[0] > sample[start - 1][0])
    rows = _rows(itertools.chain(below, records), width, every_row)
    found = _in_pieces(_without_footer(rows, source, width, sample[start:], every_row), source, kept)
    always_filled = any(all(len(cells) > i and cells[i].strip() for cells in top) for i in range(width))
    return _without_empty_end(found) if every_row and width > 2 and always_filled else found


def _rows(records: Iterable[Record | Stretch], width: int, every_row: bool) -> Iterator[Record | Stretch]:
    """Without blank lines. A stretch on which no rule here bears stays whole, but for its possible footer."""
    for record in records:
        if isinstance(record, Stretch):
            lines, columns = record
            n_kept = max(0, len(lines) - _FOOTER_RECORDS) if _is_ordinary(columns, width) else 0
            if n_kept:
                yield Stretch(lines[:n_kept], [column[:n_kept] for column in columns])
            rest = map(list, zip(*(column[n_kept:].to_pylist() for column in columns), strict=True))
            yield from _rows(zip(lines[n_kept:], rest, strict=True), width, every_row)
        elif any(map(str.strip, record[1])):
            yield record
        elif every_row and (width == 1 or len(record[1]) >= width):  # a blank line is a gap only in a lone column
            yield record[0], [""] * width


def _in_pieces(rows: Iterator[Record | Stretch], source: str, names: list[str]) -> Iterator[Piece]:
    """The same rows as columns. Each stretch ends a piece."""
    waiting: list[Record] = []

    def piece() -> Piece:
        columns = (tidy(pa.array([cells[k] for _, cells in waiting], pa.string())) for k in range(len(names)))
        return Piece(dict(zip(names, columns, strict=True)), np.array([line for line, _ in waiting], np.int64))

    for row in rows:
        if isinstance(row, Stretch):
            yield Piece.joined([piece(), Piece(dict(zip(names, row.columns, strict=False)), np.array(row.lines))])
            waiting = []
            continue
        line, cells = row
        if len(cells) < len(names) or _n_filled(cells[len(names) :]):
            raise UserError(
                f"{source}, line {line}: {len(cells)} values, but there are {len(names)} columns. Give every line one "
                "value for each column and quote values that hold the separator, or pass --separator."
            )
        waiting.append(row)
        if len(waiting) * len(names) >= CELLS_AT_ONCE:
            yield piece()
            waiting = []
    if waiting:
        yield piece()


def _without_empty_end(found: Iterator[Piece]) -> Iterator[Piece]:
    """Leave out the rows of bare separators that a spreadsheet writes below its table."""
    waiting: list[Piece] = []
    for piece in found:
        end = n_rows = len(piece.lines)
        while end and not any(cells[end - 1].as_py() for cells in piece.cells.values()):
            end -= 1
        if end:
            yield from waiting
            yield piece if end == n_rows else piece.take(np.arange(end))
            waiting = []
        if end < n_rows:
            waiting.append(piece.take(np.arange(end, n_rows)))


def _is_ordinary(columns: list[Any], width: int) -> bool:
    """Whether every row has a value and none past `width`, and none begins with the word for a total."""
    if len(columns) < width or any(pc.any(pc.not_equal(extra, "")).as_py() for extra in columns[width:]):
        return False
    unfilled = pa.array(np.arange(len(columns[0])))
    for column in columns:
        cells = column.take(unfilled)
        suspects = pc.match_substring_regex(cells, f"{_TOTAL.pattern}|[^ -~]", ignore_case=True)
        if any(_is_total([cell]) for cell in cells.filter(suspects).unique().to_pylist()):
            return False
        unfilled = unfilled.filter(pc.equal(cells, ""))
        if not len(unfilled):
            return True
    return False


def _as_shown(cell: str) -> str:
    return cell.strip().replace(POINT, ".")


def _n_filled(cells: list[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _header_position(sample: list[Record], source: str, header_line: int | None) -> int:
    """The first record that is as wide as the data, and has a name over most of the columns that hold any."""
    if header_line is not None:
        lines = [line for line, _ in sample]
        if header_line not in lines:
            raise UserError(f"--header_line: line {header_line} of {source} is empty, or is not near the top.")
        return lines.index(header_line)
    width = max(multimode(len(cells) for _, cells in sample))
    most = max(_n_filled(cells) for _, cells in sample if len(cells) == width)

    def is_title(position: int) -> bool:
        cells, below = sample[position][1], sample[position + 1][1]
        if _n_filled(cells) == 1 and most > 1:
            return len(cells) == 1 or most > 2 or bool(cells[0].strip())
        # Group names or export details, with a full line of words under them. Only an index may lack a name.
        gaps = _n_filled(cells) < most - (not cells[0].strip())
        words_below = not any(is_number(_as_shown(cell)) for cell in below)
        return gaps and words_below and _n_filled(below) >= _n_filled(cells)

    position = next((i for i in range(min(len(sample) - 1, 30)) if not is_title(i)), 0)
    return position if _n_filled(sample[position][1]) >= most - 1 else 0


def _has_row_numbers(header: Sequence[str], rows: list[list[str]]) -> bool:
    """R's write.table numbers the rows, and leaves that column out of the header."""
    numbered = all(len(cells) == len(header) + 1 and cells[0] == str(i) for i, cells in enumerate(rows, start=1))
    return numbered and len(rows) > 2 and any(cells[-1].strip() for cells in rows)


def _column_names(header: Sequence[str], rows: list[list[str]], source: str) -> list[str]:
    names = [" ".join(_as_shown(name).split()) for name in header]
    while not names[-1] and not any(cells[len(names) - 1].strip() for cells in rows if len(cells) >= len(names)):
        names.pop()
    names = [name or f"unnamed {position + 1}" for position, name in enumerate(names)]
    check_names(names, source)
    return names


def _without_footer(
    records: Iterator[Record | Stretch], source: str, width: int, top: list[Record], every_row: bool
) -> Iterator[Record | Stretch]:
    """`records` without the totals and notes at their end. `top` has the first of them that are not empty."""
    last: deque[Record] = deque()
    seen_total = False
    for record in records:
        while len(last) >= (1 if isinstance(record, Stretch) else _FOOTER_RECORDS):
            seen_total = seen_total or _is_total(last[0][1])
            yield last.popleft()
        if isinstance(record, Stretch):
            yield record
        else:
            last.append(record)
    rows = list(last)
    for position in reversed(range(1, len(rows))):
        line, cells = rows[position]
        if not _n_filled(cells):
            continue
        only_first = _n_filled(cells) == _n_filled(cells[:1]) == 1
        note = width > 2 and only_first and (len(cells) == 1 or _PROSE.search(cells[0]))
        total = _is_total(cells) and not seen_total and not any(_is_total(other) for _, other in rows[:position])
        above = [other for number, other in top if number < line and len(other) >= width]
        if not (note or total) or not above:
            break
        kind = "a total" if total else "a note"
        if _can_be_data(cells, above, width):
            if every_row:
                warn(f"{source}, line {line}, may be {kind}, but is read as a row.")
                break
            if not (note or _sums_up(cells, above, width)):
                break
        warn(f"{source}, line {line}, is passed over as {kind} below the table.")
        del rows[position:]
    yield from rows


def _can_be_data(cells: list[str], above: list[list[str]], width: int) -> bool:
    """Whether a last row is as wide as the table, and its first word does not stand among numbers or dates."""
    position = next(i for i, cell in enumerate(cells) if cell.strip())
    if len(cells) < width or position >= width:
        return False
    texts = [_as_shown(row[position]) for row in above if row[position].strip()]
    return not texts or max(numbers.share_of_numbers(texts), share_of_dates(texts)) <= 0.5


def _sums_up(cells: list[str], above: list[list[str]], width: int) -> bool:
    """Whether a last row leaves empty a column that is always filled, or has a number as great as its column's sum."""
    for position in range(width):
        texts = [_as_shown(row[position]) for row in (*above, cells)]
        if all(texts[:-1]) and not texts[-1]:
            return True
        column = pa.array(texts, pa.string())
        values = np.nan_to_num(numbers.parse(column, numbers.infer_mark(column)[0] or "."))
        if values[-1] > values[:-1].max() > 0 and values[-1] >= 0.99 * values[:-1].sum() >= values[:-1].max():
            return True
    return False


def _is_total(cells: list[str]) -> bool:
    return _TOTAL.fullmatch(folded(next((cell for cell in cells if cell.strip()), ""))) is not None
