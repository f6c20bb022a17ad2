"""Reading a comma-separated file as text, without guessing and without losing a row."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from shiftzoo.core.errors import UserError, listing


def read_csv(path: Path, columns: Sequence[str] | None = None, comment: str | None = None) -> pd.DataFrame:
    """A file's cells, stripped of spaces and indexed by line number. `columns` is for a file with no header."""
    reader = csv.reader(io.StringIO(_text(path), newline=""), skipinitialspace=True, strict=True)
    records: dict[int, list[str]] = {}
    line = 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells) and not (comment and cells[0].startswith(comment)):
                records[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Look there for a stray or unclosed quotation mark.") from None

    if columns is None and records:
        columns = _header(path, records.pop(min(records)))
    if not records or columns is None:
        raise UserError(f"{path} has no rows of data. It needs a line of column names, then a line for each row.")
    for line, cells in records.items():
        if len(cells) != len(columns):
            raise UserError(
                f"{path}, line {line}: {len(cells)} values, but there are {len(columns)} columns. "
                "Give every line one value for each column, and put quotation marks around values that hold commas."
            )
    return pd.DataFrame(list(records.values()), index=list(records), columns=list(columns), dtype=object)


def _text(path: Path) -> str:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', uncompressed.")
    return text


def _header(path: Path, names: list[str]) -> list[str]:
    if len(names) == 1 or any(mark in name for name in names[:1] for mark in ";\t"):
        raise UserError(
            f"{path} begins with '{names[0][:60]}', which is not a list of column names separated by commas. "
            "Save it with commas between the columns, and with nothing above the names."
        )
    if "" in names:
        raise UserError(
            f"{path}: column {names.index('') + 1} has no name. Name or remove it; the names go on the first line."
        )
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise UserError(f"{path} has more than one column named {listing(repeated)}. Rename them.")
    return names
