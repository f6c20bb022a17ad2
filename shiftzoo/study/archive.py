"""`histories.parquet`: a study's trials, a row for each.

run          the path that its folder would have, within the study's
outcome      what its `outcome.json` would hold
history      a JSON list with the epoch and the validation scores of each evaluation
predictions  its test predictions at each evaluation, as a NumPy file of evaluations x rows
results      in the study of a fit, a checkpoint of what the blend needs: a fold's predictions, or a refit's predictor

While the search goes on, each task writes its rows to a part of its own, in a folder beside those of its runs.
"""

import contextlib
import functools
import io
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from shiftzoo.core.errors import UserError
from shiftzoo.data.store import digest
from shiftzoo.runs.checkpoint import checkpoint_bytes
from shiftzoo.runs.files import Stamp, sole_writer, stamp_of
from shiftzoo.runs.ownership import RECORD, OwnedFolder
from shiftzoo.runs.settings import without
from shiftzoo.study.design import Job, runs_of
from shiftzoo.training.fit_result import History

FILE, PARTS = "histories.parquet", "histories"
ROW_ONLY = "history_alone"
"""Marks the outcome of a run of which nothing but the history is kept."""
RUNS_IN_A_GROUP = 32
"""Reading one run's predictions reads those of its whole row group."""
_SCHEMA = pa.schema(
    {
        "run": pa.string(),
        "outcome": pa.string(),
        "history": pa.string(),
        "predictions": pa.binary(),
        "results": pa.large_binary(),
    }
)

Cells = dict[str, Any]


class Trial(NamedTuple):
    """A job that has completed, on its way into the table."""

    job: Job
    outcome: dict[str, Any]
    history: History
    results: dict[str, Any] | None = None

    def cells(self) -> Cells:
        """Its row of the table."""
        predictions = io.BytesIO()
        np.save(predictions, np.array([entry.get("test", ()) for entry in self.history]))
        return {
            "run": self.job.path.as_posix(),
            "outcome": json.dumps({"status": "completed", **self.outcome, ROW_ONLY: True}),
            "history": json.dumps([without(entry, "test") for entry in self.history]),
            "predictions": predictions.getvalue(),
            "results": self.results and checkpoint_bytes(self.results),
        }


class Row(NamedTuple):
    """A stored trial: where it is, and the JSON of its two small cells."""

    file: Path
    position: int
    run: str
    outcome: str
    history: str

    def whole_history(self) -> History:
        """The history with its test predictions, as a run's own file would have it."""
        predictions = np.load(io.BytesIO(self.read("predictions")), allow_pickle=False)
        return [entry | {"test": test} for entry, test in zip(json.loads(self.history), predictions, strict=True)]

    def read(self, column: str) -> bytes:
        """One of its large cells."""
        group, place = divmod(self.position, RUNS_IN_A_GROUP)
        with pyarrow.parquet.ParquetFile(self.file, page_checksum_verification=True) as file:
            return bytes(file.read_row_group(group, [column])[column][place].as_py())


def row_of(folder: Path, job: Job) -> Row | None:
    """The job's row in the table of the study in `folder` or in one of its parts, if it has one."""
    run = job.path
    if row := _table_rows(folder).get(run.as_posix()):
        return row
    parts = folder / run.parent / PARTS
    if not parts.exists():
        return None
    return _rows_of_parts(frozenset(parts.absolute().glob("*.parquet"))).get(run.as_posix())


def has_rows(folder: Path, method: str) -> bool:
    """Whether the study's table or any of its parts holds a run of `method`."""
    runs = runs_of(method)
    in_parts = any((folder / runs).glob(f"*/{PARTS}/*.parquet"))
    return in_parts or any(Path(run).is_relative_to(runs) for run in _table_rows(folder))


def parts_of(folder: Path) -> list[Path]:
    """The files of the study's rows that have yet to join its table."""
    return sorted(folder.glob(f"runs/*/*/{PARTS}/*.parquet"))


def add_part(folder: Path, trials: Sequence[Trial]) -> None:
    """Store trials of one method and split. Workers may do this at the same time."""
    rows = [trial.cells() for trial in trials]
    name = digest(repr([(row["run"], row["outcome"], row["history"]) for row in rows]).encode())[:16]
    parts = folder / trials[0].job.path.parent / PARTS
    with sole_writer(parts / RECORD, wait=True):  # on a network's disk, appends to one file can undo each other
        _write(parts / f"{name}.parquet", iter(rows))


def rewrite_table(folder: Path, new: Iterable[Trial] = (), discarded: Iterable[str] = ()) -> None:
    """Move the study's parts and any `new` trials into its table, and drop the rows of the `discarded` methods."""
    parts, known, gone = parts_of(folder), _table_rows(folder), set(map(runs_of, discarded))
    own = _stored(folder / FILE) if known else ()
    added = (row for part in parts for row in _stored(part) if row["run"] not in known)
    kept = (row for row in itertools.chain(own, added) if gone.isdisjoint(Path(row["run"]).parents))
    _write(folder / FILE, itertools.chain(kept, map(Trial.cells, new)))
    for emptied in {part.parent for part in parts}:
        OwnedFolder(emptied).remove_tree()
        with contextlib.suppress(OSError):  # the folders above it go too, if that leaves them empty
            os.removedirs(emptied.parent)


def _write(path: Path, rows: Iterator[Cells]) -> None:
    with (
        OwnedFolder(path.parent, "study").writing(path) as file,
        pyarrow.parquet.ParquetWriter(file, _SCHEMA, compression="zstd", write_page_checksum=True) as writer,
    ):
        while group := list(itertools.islice(rows, RUNS_IN_A_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, _SCHEMA))


def _stored(path: Path) -> Iterator[Cells]:
    with _opened(path) as file:
        for batch in file.iter_batches(RUNS_IN_A_GROUP):
            yield from batch.to_pylist()


def _table_rows(folder: Path) -> dict[str, Row]:
    path = folder / FILE
    stamp = stamp_of(path)
    return _rows_of_table(path.absolute(), stamp) if stamp else {}


@functools.lru_cache(maxsize=2)
def _rows_of_table(path: Path, stamp: Stamp) -> dict[str, Row]:
    return _index(path)


@functools.lru_cache(maxsize=8)
def _rows_of_parts(paths: frozenset[Path]) -> dict[str, Row]:
    return {run: row for path in sorted(paths) for run, row in _rows_of_part(path).items()}


def _index(path: Path) -> dict[str, Row]:
    """The rows of a file, by their `run`."""
    with _opened(path) as file:
        rows = file.read(_SCHEMA.names[:3], use_threads=False).to_pylist()
    return {cells["run"]: Row(path, position, **cells) for position, cells in enumerate(rows)}


_rows_of_part = functools.lru_cache(maxsize=256)(_index)
"""A part needs no stamp, since its name follows from its contents."""


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """A copy of the study may have lost its record of our files, so the table's own checksums are verified too."""
    damaged = UserError(f"{path} is damaged, or was edited. Restore it, or delete it to have its runs trained again.")
    if not OwnedFolder(path.parent, "study").owns(path):
        raise damaged
    try:
        with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
            if file.schema_arrow.names[:4] != _SCHEMA.names[:4]:
                raise damaged
            yield file
    except (pa.ArrowException, OSError):
        raise damaged from None
