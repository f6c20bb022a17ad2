"""The CSV logs of a run. A checkpoint records how far each has got, and resuming cuts each back to there."""

import csv
import io
import math
import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from shiftzoo.core.arrays import as_array
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.core.text import from_csv_cell
from shiftzoo.data.splits import SPLITS
from shiftzoo.runs.csv_text import csv_bytes
from shiftzoo.runs.ownership import OwnedFolder

ROW_LOSSES = "train_rows.csv"
LOG_NAMES = [*(f"{split}_{kind}.csv" for split in SPLITS for kind in ("algo", "eval")), ROW_LOSSES]

Marks = dict[str, tuple[int, int]]
"""For each file, its length and checksum."""


class CsvLogs:
    """Appends rows to the CSV files in a run's folder. Each file keeps the columns of its first row."""

    def __init__(self, folder: Path, on_row: Callable[[str, Mapping[str, Any]], None] | None = None) -> None:
        self._folder, self._owner, self._on_row = folder, OwnedFolder(folder), on_row
        self._marks: Marks = {}
        self._unsynced: set[str] = set()
        self._headers: dict[str, list[str]] = {}

    def write(self, name: str, row: Mapping[str, Any]) -> None:
        """Add a row to the file `name`. With a warning, a new column is left out and a missing one is NaN."""
        header = self._headers.setdefault(name, list(row))
        if added := sorted(row.keys() - header):
            warn(f"The logs keep the columns that they began with, so they leave out {listing(added, most=4)}.")
        if gone := sorted(header - row.keys()):
            warn(f"The logs began with columns that nothing computes now, so these are nan: {listing(gone, most=4)}.")
        self.write_lines(name, header, [[row.get(column, math.nan) for column in header]])
        if self._on_row:
            self._on_row(name, row)

    def write_lines(self, name: str, header: Iterable[str], lines: Iterable[Iterable[Any]]) -> None:
        """Add rows of values to the file `name`, after `header` if they are its first."""
        length, checksum = self._marks.get(name, (0, 0))
        text = csv_bytes(lines if length else [header, *lines])
        self._owner.append(self._folder / name, text, anew=not length)
        self._marks[name] = (length + len(text), zlib.crc32(text, checksum))
        self._unsynced.add(name)

    def mark(self) -> Marks:
        """Make sure that every row so far is on disk, and say where the files end."""
        while self._unsynced:
            with (self._folder / self._unsynced.pop()).open("ab") as file:
                os.fsync(file.fileno())
        return dict(self._marks)

    def rewind(self, marks: Marks) -> None:
        """Cut each file back to where `mark` said that it ended, and remove the logs that were begun since."""
        for name, (length, checksum) in marks.items():
            path = self._folder / name
            if name not in LOG_NAMES or not path.is_file() or zlib.crc32(path.read_bytes()[:length]) != checksum:
                raise UserError(
                    f"{path} was changed or removed after the checkpoint was saved, so the run cannot be continued. "
                    "Restore the file, or start again with --overwrite."
                )
        self._owner.check_free(self._folder / name for name in marks)
        for name, (length, _) in marks.items():
            os.truncate(self._folder / name, length)
        self._owner.remove(self._folder / name for name in LOG_NAMES if name not in marks)
        self._marks = dict(marks)
        self._headers = {name: _header((self._folder / name).read_bytes()) for name in marks}


class HeldLogs(CsvLogs):
    """Logs that are kept in memory until `flush`. Their marks are their whole contents."""

    def __init__(self, folder: Path, on_row: Callable[[str, Mapping[str, Any]], None] | None = None) -> None:
        super().__init__(folder, on_row)
        self.held: dict[str, bytearray] = {}

    def write_lines(self, name: str, header: Iterable[str], lines: Iterable[Iterable[Any]]) -> None:
        text = self.held.setdefault(name, bytearray())
        text += csv_bytes(lines if text else [header, *lines])

    def mark(self) -> Any:
        return {name: np.frombuffer(bytes(text), np.uint8) for name, text in self.held.items()}

    def rewind(self, marks: Any) -> None:
        self.held = {name: bytearray(as_array(text)) for name, text in marks.items()}
        self._headers = {name: _header(text) for name, text in self.held.items()}

    def flush(self) -> None:
        """Write each log to its file, from the beginning."""
        for name, text in self.held.items():
            self._owner.append(self._folder / name, bytes(text), anew=True)


def _header(contents: bytes | bytearray) -> list[str]:
    return list(map(from_csv_cell, next(csv.reader(io.StringIO(contents.decode(), newline="")))))
