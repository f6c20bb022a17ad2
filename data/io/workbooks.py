"""The rows of a spreadsheet: xlsx, xls or ods."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported

from shiftzoo.core.errors import UserError, listing, suggestion, warn
from shiftzoo.data.io import layout
from shiftzoo.data.io.cells import cell_text
from shiftzoo.data.io.delimited import open_bytes
from shiftzoo.data.io.table import FileConventions, Piece, match
from shiftzoo.data.settings import DataSettings

_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"([^>]*)><f\b(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*)</v>)?')


def pieces(path: Path, config: DataSettings, conventions: FileConventions, every_row: bool) -> Iterator[Piece]:
    """The table in the workbook at `path`. A column with a formula that was never calculated becomes unreadable."""
    with open_bytes(path) as file:
        contents = file.read()
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(contents))
        sheets = {name: _loaded(workbook, name) for name in workbook.sheet_names}
    except CalamineError:
        raise UserError(f"{path} is not a workbook that can be read. Unzip it, or save it as xlsx again.") from None
    name = _chosen({name: sheet for name, (sheet, _) in sheets.items() if sheet.height}, path, config)
    if name is None:
        return
    sheet, merged = sheets[name]
    margin = sheet.start[1]
    rows = _filled_down(sheet.to_python(skip_empty_area=False), merged)
    records = ((number, [cell_text(cell) for cell in row[margin:]]) for number, row in enumerate(rows, start=1))
    formulas = _uncalculated(contents, name)
    for piece in layout.pieces(records, str(path), config.columns, config.header_line, every_row):
        rows_read = set(piece.lines.tolist())
        for position, column in enumerate(piece.cells, margin):
            if lines := formulas.get(position, set()) & rows_read:
                conventions.unreadable.setdefault(
                    column,
                    f"Column '{column}' of {path}, row {min(lines)}, is a formula whose value was never stored. "
                    "Open the file in a spreadsheet program, and save it again.",
                )
        yield piece


def _loaded(workbook: CalamineWorkbook, name: str) -> tuple[Any, list[Any]]:
    """A sheet, and the corners of each of its merged ranges."""
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return workbook.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


def _chosen(sheets: dict[str, Any], path: Path, config: DataSettings) -> str | None:
    """The name of the sheet to read: that of `--sheet`, or the only one with a table, or with the target."""
    if config.sheet is not None:
        if config.sheet not in sheets:
            choices = suggestion(config.sheet, sheets)
            raise UserError(f"--sheet: {path} has no sheet '{config.sheet}' with data. {choices}")
        return config.sheet
    if len(sheets) < 2:
        return next(iter(sheets), None)
    tables = [name for name, sheet in sheets.items() if sheet.width > 1 and sheet.height > 1]
    tops = {name: [cell_text(cell) for row in sheets[name].to_python(nrows=10) for cell in row] for name in tables}
    tables = [name for name in tables if config.target and match(config.target, tops[name])] or tables
    if len(tables) != 1:
        raise UserError(f"{path} has several sheets: {listing(sheets)}. Choose one with --sheet.")
    warn(f"Of the sheets of {path}, '{tables[0]}' is read. For another, pass --sheet.")
    return tables[0]


def _filled_down(rows: list[list[Any]], merged: list[Any]) -> list[list[Any]]:
    """Copy each merged cell's value into the rows that it spans. Rows that hold nothing of their own stay empty."""
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and any(cell != "" for cell in row):
                row[left] = rows[top][left]
    return rows


def _uncalculated(contents: bytes, sheet: str) -> dict[int, set[int]]:
    """For each column of an xlsx sheet, the rows of its formulas that have no value. calamine reads those as empty."""
    if not contents.startswith(b"PK"):  # xls, which is no zip archive
        return {}
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return {}
        book = archive.read("xl/workbook.xml")
        entry = next(node for node in ElementTree.fromstring(book).iterfind(".//{*}sheet") if node.get("name") == sheet)
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(node.attrib["Target"] for node in links if node.get("Id") == link)
        cells = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    # XlsxWriter stores 0 for every formula, and asks the program that opens the file to calculate them.
    stand_ins = (b"", b"0") if b'fullCalcOnLoad="1"' in book else (b"",)
    found: dict[int, set[int]] = {}
    for letters, line, attributes, value in _FORMULA.findall(cells):
        if value in stand_ins and b't="str"' not in attributes:
            position = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
            found.setdefault(position - 1, set()).add(int(line))
    return found
