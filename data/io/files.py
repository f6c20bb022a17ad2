"""Reading any kind of table file. The kind is told from the contents, not from the name."""

import base64
import glob
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError
from shiftzoo.data.io import layout, vectors, workbooks
from shiftzoo.data.io.cells import chunks_of, concatenated, is_number_type, text_cells, tidy
from shiftzoo.data.io.delimited import DAMAGE, delimited_records, encoding_of, lines_of, open_bytes
from shiftzoo.data.io.frames import as_arrow
from shiftzoo.data.io.partitions import is_partition
from shiftzoo.data.io.table import MISSING, FileConventions, Piece, Table, check_names
from shiftzoo.data.settings import DataSettings

SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".xls", ".ods", ".jsonl", ".ndjson")
OPTIONS = ("columns", "header_line", "sheet", "separator", "encoding", "decimal", "date_order", "missing_values")
"""The settings that say how to read a file."""
_ROWS_AT_ONCE = 20_000


def table_files(location: str) -> list[Path]:
    """The files that `location` names: itself, a folder's tables or `column=value` folders, or a pattern's matches."""
    path = Path(location).expanduser()
    if path.is_dir():
        visible = sorted(file for file in path.iterdir() if not file.name.startswith((".", "~$")))
        named = (file for file in visible if file.name.lower().removesuffix(".gz").endswith(SUFFIXES))
        return [file for file in named if not is_partition(file)] or _in_partitions(visible)
    if path.exists():
        return [path]
    found = sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    files = list(filter(Path.is_file, found))
    if any(not file.name.startswith("_") for file in files):  # Spark leaves _SUCCESS beside its partitions
        return files
    return _in_partitions(found) or files


def _in_partitions(paths: list[Path]) -> list[Path]:
    return [file for folder in filter(is_partition, paths) for file in table_files(str(folder))]


def read_table(path: Path, config: DataSettings) -> Table:
    """Read a whole table file. Of `config`, the settings in `OPTIONS` say how."""
    parts = [table.parts[0] for table in read_in_chunks(path, config)]
    return Table([(Piece.joined([piece for piece, _ in parts]), parts[0][1])])


def read_in_chunks(path: Path, config: DataSettings, every_row: bool = False) -> Iterator[Table]:
    """Read a table file some thousands of rows at a time. The chunks share one `FileConventions`.

    With `every_row`, whatever can be a row of inputs is one, even if it is empty or looks like a total.
    """
    conventions, n_rows = _conventions(config, str(path), path.parent), 0
    try:
        for piece in _pieces(path, config, conventions, every_row):
            n_rows += len(piece.lines)
            yield Table([(piece, conventions)])
    except (*DAMAGE, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {cause}. Check that it is there, whole and readable.") from None
    if n_rows == 0:
        raise UserError(f"{path} has no rows of data.")


def frame_table(frame: pd.DataFrame, config: DataSettings | None = None) -> Table:
    """A DataFrame as a table that keeps its columns' types. Saved as Parquet, it would be read the same."""
    if len(frame) == 0:
        raise UserError("The DataFrame has no rows.")
    conventions = _conventions(config or DataSettings(), "the DataFrame", Path())
    columns = [(str(name), as_arrow(column)) for name, column in frame.items()]
    return Table([(_typed_piece(columns, np.arange(len(frame)), conventions), conventions)])


def _conventions(config: DataSettings, source: str, folder: Path) -> FileConventions:
    given = {value.casefold() for value in config.missing_values}
    given |= {re.sub(r"\.0*$", "", value) for value in given}
    given |= {f"{value}{mark}{zeros}" for value in given for mark in ".," for zeros in ("0", "00")}
    return FileConventions(
        source,
        folder=folder,
        missing=MISSING | given,
        named_missing=frozenset(given),
        decimal=config.decimal,
        date_order=config.date_order,
    )


def _pieces(path: Path, config: DataSettings, conventions: FileConventions, every_row: bool) -> Iterator[Piece]:
    with open_bytes(path) as file:
        start = file.read(256)
    opening = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").translate(None, b" \t\r\n")

    def allow(kind: str, *options: str) -> None:
        for name in {"columns", "header_line", "sheet", "separator", "encoding"} - set(options):
            if getattr(config, name):
                raise UserError(f"--{name} does not apply to {path}, which is {kind}. Leave it out.")

    if start.startswith(b"PAR1"):
        allow("a Parquet file")
        return _parquet(path, conventions)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        allow("a workbook", "columns", "header_line", "sheet")
        return workbooks.pieces(path, config, conventions, every_row)
    if opening.startswith((b'{"', b"[{")) or path.suffix.lower() in (".jsonl", ".ndjson"):
        allow("JSON", "encoding")
        conventions.unit = "object" if opening.startswith(b"[") else "line"
        return _json(path, encoding_of(path, config.encoding), conventions.unit)
    allow("a text file", "columns", "header_line", "separator", "encoding")
    records, separator = delimited_records(path, config.encoding, config.separator)
    conventions.unit = "line"
    conventions.usual_decimal = None if separator == ";" else "."
    return layout.pieces(records, str(path), config.columns, config.header_line, every_row)


def _typed_piece(columns: list[tuple[str, Any]], lines: Ints, conventions: FileConventions) -> Piece:
    """A piece of these named Arrow arrays, with what their types declare."""
    columns = [(name.strip(), values) for name, values in columns]
    check_names([name for name, _ in columns], conventions.source)
    piece = Piece({}, lines)
    for name, values in columns:
        if pa.types.is_dictionary(values.type):
            piece.declared[name] = "category"
            values = concatenated(chunk.dictionary_decode() for chunk in chunks_of(values))
        elif values.type in (pa.string(), pa.large_string(), pa.string_view()):
            piece.declared[name] = "text"
        elif vectors.is_vector_type(values.type):
            piece.declared[name] = "vector"
        if pa.types.is_timestamp(values.type) and values.type.tz:
            conventions.settled[name, "time zone"] = values.type.tz
        piece.cells[name] = _plain(values)
    return piece


def _plain(values: Any) -> Any:
    """An Arrow array as numbers, as lists of numbers, as durations, or else as text."""
    if pa.types.is_float16(values.type):  # few of Arrow's functions take half floats
        return values.cast(pa.float64())
    if is_number_type(values.type) or vectors.is_vector_type(values.type) or pa.types.is_duration(values.type):
        return values
    try:
        return tidy(values.cast(pa.string()))
    except pa.ArrowException:
        return text_cells(values.to_pylist())


def _parquet(path: Path, conventions: FileConventions) -> Iterator[Piece]:
    import pyarrow.parquet

    with open_bytes(path) as file:
        parquet, first_row = pyarrow.parquet.ParquetFile(file), 1
        # Arrow restores dictionaries of text only, but the schema that the writer stored names them all.
        stored = (parquet.metadata.metadata or {}).get(b"ARROW:schema")
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else []
        categories = {field.name.strip(): "category" for field in schema if pa.types.is_dictionary(field.type)}
        for batch in parquet.iter_batches(_ROWS_AT_ONCE):
            named = zip(batch.schema.names, batch.columns, strict=True)
            columns = [(name, values) for name, values in named if not name.startswith("__index_level_")]
            piece = _typed_piece(columns, first_row + np.arange(len(batch)), conventions)
            piece.declared |= {name: kind for name, kind in categories.items() if name in piece.cells}
            yield piece
            first_row += len(batch)


def _json(path: Path, encoding: str, unit: str) -> Iterator[Piece]:
    """The rows of JSON Lines if `unit` is "line", or of one array if it is "object". A row may lack some columns."""

    def parsed(text: str, line: int) -> Any:
        try:
            return json.loads(text, parse_int=str, parse_constant=str)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {line}, is not JSON ({error}). Write one object on each line.") from None

    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        lines = lines_of(path, encoding)
        by_line = ((number, parsed(line, number)) for number, line in enumerate(lines, start=1) if line.strip())
        for number, found in enumerate(parsed("".join(lines), 1), start=1) if unit == "object" else by_line:
            if not isinstance(found, dict):
                raise UserError(f"{path}, {unit} {number}, is not an object with a value for each column.")
            yield number, found

    names, rows = dict.fromkeys(name for _, found in objects() for name in found), objects()
    check_names([name.strip() for name in names], str(path))
    while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        cells = {name.strip(): text_cells([found.get(name) for _, found in chunk]) for name in names}
        yield Piece(cells, np.array([number for number, _ in chunk]))
