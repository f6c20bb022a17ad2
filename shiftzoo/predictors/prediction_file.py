"""The CSV file that `shiftzoo predict` writes."""

import csv
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.core.text import from_csv_cell
from shiftzoo.data.io.files import table_files
from shiftzoo.data.io.table import Table
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.new_rows import COPIED, chunks_in
from shiftzoo.runs.csv_text import csv_bytes, csv_of_columns
from shiftzoo.runs.destination import OutputKind, check_destination, writing_output
from shiftzoo.runs.files import beginning

_FIGURE_COLUMN = re.compile(r"(?s)std|lower|upper|energy|baseline|contribution_(\d+|others)|(prob|in_set)_.*")
_REASON_COLUMN = re.compile(r"(reason|value)_\d+")


def check_predictions_path(output: Path, overwrite: bool, source: Path | None) -> None:
    """Refuse an `output` that cannot take the predictions for the rows at `source`."""
    if output.suffix.lower() in (".parquet", ".xlsx", ".json", ".jsonl", ".gz", ".tsv"):
        raise UserError(f"Predictions are written as CSV, so {output.name} would mislead. End the name in .csv.")
    check_destination(output, overwrite, table_files(str(source)) if source else ())


def write_predictions_file(
    output: Path, frames: Iterator[pd.DataFrame], overwrite: bool, input_columns: Callable[[], Collection[str]]
) -> int:
    """Write `frames` to `output`, and return the number of rows. `input_columns` gives those that `--keep` can copy."""
    first, n_rows = next(frames), 0
    matches = functools.partial(_holds_predictions, columns=list(first.columns), input_columns=input_columns)
    kind = OutputKind("a table of predictions", matches)
    with writing_output(output, kind, overwrite) as file, ThreadPoolExecutor(1) as thread:
        text = thread.submit(csv_bytes, [first.columns])  # each text is made while the next frame is predicted
        for frame in itertools.chain([first], frames):
            file.write(text.result())
            text = thread.submit(csv_of_columns, [column for _, column in frame.items()])
            n_rows += len(frame)
        file.write(text.result())
    return n_rows


def columns_at(predictor: Predictor, path: Path, reading: Config) -> list[str]:
    """The names of the columns of the new rows at `path`. An array has none."""
    first = next(chunks_in(predictor, path, reading)[0])
    return list(first.names) if isinstance(first, Table) else []


def _holds_predictions(path: Path, columns: Sequence[str], input_columns: Callable[[], Collection[str]]) -> bool:
    """Whether the file has only columns that `predict` writes, and its rows are numbered in order from 0."""
    if not beginning(path, 1 << 20).partition(b"\n")[0].endswith(b"\r"):
        return False
    try:
        with path.open(newline="", encoding="utf-8") as file:
            header = [from_csv_cell(name) for name in next(csv.reader(file))]
        if header[:1] != ["row_id"] or not (header == columns or _are_ours(header[1:], columns, input_columns)):
            return False
        figures = [i for i, name in enumerate(header) if name not in columns and _FIGURE_COLUMN.fullmatch(name)]
        types = {str(i): pa.float64() for i in (0, *figures)}
        names, n_rows = list(map(str, range(len(header)))), 0
        for batch in pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows_after_names=1),
            pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[]),
        ):
            if not np.array_equal(batch[0], np.arange(n_rows, n_rows + len(batch))):
                return False
            n_rows += len(batch)
        return True
    except (csv.Error, UnicodeDecodeError, pa.ArrowInvalid):
        return False


def _are_ours(header: list[str], columns: Sequence[str], input_columns: Callable[[], Collection[str]]) -> bool:
    """Whether `header` has any columns that are copied from the input, and then those of some model."""
    decisions = {"prediction"} | {"prediction_" + name.removeprefix("prob_") for name in header if name[:5] == "prob_"}
    copied = list(itertools.takewhile(lambda name: name not in decisions, header))
    of_model = [name for name in header[len(copied) :] if not _REASON_COLUMN.fullmatch(name)]
    if not of_model or not all(name in decisions or _FIGURE_COLUMN.fullmatch(name) for name in of_model):
        return False
    others = {name.removeprefix(COPIED).casefold() for name in copied if name not in (*columns, "source")}
    return not others or others <= {name.casefold() for name in input_columns()}
