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
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from shiftzoo.core.errors import UserError
from shiftzoo.data.store import digest
from shiftzoo.runs.checkpoint import checkpoint_bytes, read_checkpoint
from shiftzoo.runs.files import sole_writer
from shiftzoo.runs.ownership import RECORD, OwnedFolder
from shiftzoo.study.design import Job
from shiftzoo.training.fit_result import History

FILE, PARTS = "histories.parquet", "histories"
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

Row = dict[str, Any]


class Trial(NamedTuple):
    """A job that has completed, as it becomes a row."""

    job: Job
    outcome: dict[str, Any]
    history: History
    results: dict[str, Any] | None = None


class Archive:
    """The table of the study in `folder`, which need not have one, and its parts."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / FILE
        stat = self.path.stat() if self.path.exists() else None
        self._rows = _of_table(self.path.absolute(), stat.st_mtime_ns, stat.st_ino) if stat else {}

    def __contains__(self, job: Job) -> bool:
        return bool(self._find(job))

    def has_any_in(self, folder: Path) -> bool:
        """Whether it holds a run of the method whose `folder` this is, relative to the study's."""
        in_parts = any((self.folder / folder).glob(f"*/{PARTS}/*.parquet"))
        return in_parts or any(Path(run).is_relative_to(folder) for run in self._rows)

    def outcome(self, job: Job) -> dict[str, Any]:
        """What `outcome.json` held."""
        return dict(json.loads(self._find(job)["outcome"]))

    def scores(self, job: Job) -> History:
        """The run's history without its test predictions."""
        return list(json.loads(self._find(job)["history"]))

    def history(self, job: Job) -> History:
        """The run's history, as its own file would have it."""
        predictions = np.load(io.BytesIO(self._cell(job, "predictions")), allow_pickle=False)
        return [entry | {"test": test} for entry, test in zip(self.scores(job), predictions, strict=True)]

    def results(self, job: Job) -> dict[str, Any]:
        """The `results` of a fit's trial."""
        return read_checkpoint(self._cell(job, "results"), self.path)

    def _cell(self, job: Job, column: str) -> bytes:
        group, place = divmod((row := self._find(job))["position"], RUNS_IN_A_GROUP)
        with pyarrow.parquet.ParquetFile(row["file"], page_checksum_verification=True) as file:
            return bytes(file.read_row_group(group, [column])[column][place].as_py())

    def add_part(self, trials: Sequence[Trial]) -> None:
        """Store trials of one method and split. Workers may do this at the same time."""
        rows = list(map(_row, trials))
        name = digest(repr([(row["run"], row["outcome"], row["history"]) for row in rows]).encode())[:16]
        parts = self.folder / trials[0].job.path.parent / PARTS
        with sole_writer(parts / RECORD, wait=True):  # on a network's disk, appends to one file can undo each other
            _write(parts / f"{name}.parquet", iter(rows))

    def rewrite(self, keep: Callable[[Path], bool], new: Iterable[Trial] = ()) -> None:
        """Replace the table by those of its and its parts' runs whose paths are to be kept, and by `new` ones."""
        parts = sorted(self.folder.glob(f"runs/*/*/{PARTS}/*.parquet"))
        own = _stored(self.path) if self._rows else iter(())
        added = (row for part in parts for row in _stored(part) if row["run"] not in self._rows)
        kept = (row for row in itertools.chain(own, added) if keep(Path(row["run"])))
        _write(self.path, itertools.chain(kept, map(_row, new)))
        for folder in {part.parent for part in parts}:
            OwnedFolder(folder).remove_tree()
            with contextlib.suppress(OSError):  # the folders above it go too, if that leaves them empty
                os.removedirs(folder.parent)

    def has_parts(self) -> bool:
        """Whether some runs have yet to join the table."""
        return any(self.folder.glob(f"runs/*/*/{PARTS}/*.parquet"))

    def _find(self, job: Job) -> Row:
        if row := self._rows.get((run := job.path).as_posix()):
            return row
        if not (parts := self.folder / run.parent / PARTS).exists():
            return {}
        names = frozenset(path.name for path in parts.glob("*.parquet"))
        return _of_parts(parts.absolute(), names).get(run.as_posix(), {})


def _write(path: Path, rows: Iterator[Row]) -> None:
    with (
        OwnedFolder(path.parent, "study").writing(path) as file,
        pyarrow.parquet.ParquetWriter(file, _SCHEMA, compression="zstd", write_page_checksum=True) as writer,
    ):
        while group := list(itertools.islice(rows, RUNS_IN_A_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, _SCHEMA))


def _stored(path: Path) -> Iterator[Row]:
    with _opened(path) as file:
        for batch in file.iter_batches(RUNS_IN_A_GROUP):
            yield from batch.to_pylist()


def _row(trial: Trial) -> Row:
    predictions = io.BytesIO()
    np.save(predictions, np.array([entry.get("test", ()) for entry in trial.history]))
    scores = [{name: value for name, value in entry.items() if name != "test"} for entry in trial.history]
    return {
        "run": trial.job.path.as_posix(),
        "outcome": json.dumps(trial.outcome),
        "history": json.dumps(scores),
        "predictions": predictions.getvalue(),
        "results": trial.results and checkpoint_bytes(trial.results),
    }


@functools.lru_cache(maxsize=2)
def _of_table(path: Path, modified: int, inode: int) -> dict[str, Row]:
    return _index(path)


@functools.lru_cache(maxsize=8)
def _of_parts(folder: Path, names: frozenset[str]) -> dict[str, Row]:
    return {run: row for name in sorted(names) for run, row in _of_part(folder / name).items()}


@functools.lru_cache(maxsize=256)
def _of_part(path: Path) -> dict[str, Row]:
    """Its name follows from its contents."""
    return _index(path)


def _index(path: Path) -> dict[str, Row]:
    """Each run's row without its predictions, and with its file and position."""
    with _opened(path) as file:
        rows = file.read(_SCHEMA.names[:3], use_threads=False).to_pylist()
    return {row["run"]: row | {"file": path, "position": position} for position, row in enumerate(rows)}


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
