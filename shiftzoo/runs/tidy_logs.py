"""The CSV logs of a run, ours or WILDS's, as one long table."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from shiftzoo.core.errors import UserError
from shiftzoo.core.text import from_csv_cell
from shiftzoo.runs.csv_logs import LOG_NAMES
from shiftzoo.runs.files import beginning
from shiftzoo.runs.folder import RunFolder

COLUMNS = ["split", "epoch", "group", "metric", "value", "batch", "step", "stage"]
_PLACE = ("epoch", "batch", "step", "stage")
_OVERALL = {"avg": "all", "all": "all", "wg": "worst"}


def tidy_logs(folder: Path, kind: str) -> pd.DataFrame:
    """The folder's `*_{kind}.csv` files as one frame, with a row for each value. `kind` is eval or algo."""
    names = _training_groups(folder) if kind == "algo" else {}
    paths = sorted(folder.glob(f"*_{kind}.csv"))
    run = RunFolder(folder)
    if run.holds_run():  # WILDS's folder has no record, and may have any splits
        paths = [path for path in paths if (run.part_of(path) if run.record.exists() else path.name in LOG_NAMES)]
    records = [record for path in paths for record in _records(path, path.name.removesuffix(f"_{kind}.csv"), names)]
    frame = pd.DataFrame(records, columns=COLUMNS)
    return frame.drop(columns=[name for name in _PLACE[1:] if frame[name].isna().all()])


def _records(path: Path, split: str, names: dict[str, str]) -> Iterator[dict[str, Any]]:
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        header, *rows = [row for row in csv.reader(file) if row] or [[]]
    groups = {column.removeprefix("count_") for column in header if column.startswith("count_")}
    meanings = {column: _meaning(from_csv_cell(column), groups) for column in header if column not in _PLACE}
    for line, row in enumerate(rows, start=2):
        if row == header:  # WILDS writes it again when it resumes
            continue
        try:
            cells = dict(zip(header, row, strict=True))
            place = {name: int(float(cells[name])) for name in _PLACE[:3] if name in cells}
            values = {column: float(cells[column] or "nan") for column in meanings}
        except ValueError:
            raise UserError(f"{path}, line {line}, is cut off or is not a row of numbers. Mend or remove it.") from None
        for column, (metric, group) in meanings.items():
            empty = metric != "count" and not group.startswith("group:") and values.get(f"count_{group}") == 0
            yield place | {
                "split": split,
                "group": names.get(group, group),
                "metric": metric,
                "value": math.nan if empty else values[column],  # where WILDS writes 0.0
                "stage": cells.get("stage"),
            }


def _meaning(column: str, groups: set[str]) -> tuple[str, str]:
    """The metric and the group."""
    for cut in re.finditer("_", column):
        if column[cut.end() :] in groups:
            return column[: cut.start()], column[cut.end() :]
    metric, _, ending = column.rpartition("_")
    return (metric, _OVERALL[ending]) if ending in _OVERALL else (column, "all")


def _training_groups(folder: Path) -> dict[str, str]:
    """The name of each, by what the columns of the algo files call it."""
    rows = csv.DictReader(io.StringIO(beginning(folder / "groups.csv", -1).decode(), newline=""))
    return {f"group:{row['group']}": from_csv_cell(row["name"]) for row in rows if row["used_in"] in ("algo", "both")}
