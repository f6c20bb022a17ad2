"""Lines of delimited text that Arrow parses just as `csv` does: each is one row, and its quotes enclose whole cells."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shiftzoo.data.io.table import tidy
from shiftzoo.data.io.text_bytes import all_between

_MOST_CHARACTERS = 1 << 26


def are_rows(lines: Sequence[str], separator: str) -> bool:
    """Whether each line is empty, or is a row with a letter or a digit whose quotation marks enclose whole cells."""
    if sum(map(len, lines)) >= _MOST_CHARACTERS:
        return False
    texts = pa.array([line.encode(errors="replace") for line in lines], pa.string())
    cell = rf'(?:[^"{separator}\r\n]*|"(?:[^"\r\n]|"")*")'
    patterns = rf"^{cell}(?:[{separator}]{cell})*[\r\n]*$", r"[\pL\pN]|^[\r\n]*$"
    return all(pc.all(pc.match_substring_regex(texts, pattern)).as_py() for pattern in patterns)


def columns_of(lines: Sequence[str], separator: str, quoted: bool, width: int) -> list[Any] | None:
    """The trimmed cells as Arrow arrays of text, or None unless every line is a regular row of `width` cells."""
    text = "\n" + "".join(lines)  # Arrow would drop a byte order mark from the very start
    if len(text) >= _MOST_CHARACTERS or (quoted and '"' in text and not are_rows(lines, separator)):
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(1 << 20, 8 * max(map(len, lines)))),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char='"' if quoted else False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except (UnicodeError, pa.ArrowInvalid):
        return None
    if len(table) != len(lines):
        return None
    columns = (column.combine_chunks() for column in table.columns)
    return [column if all_between(column, "!", "~") else tidy(column) for column in columns]
