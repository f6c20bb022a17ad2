"""`histories.parquet`: with `--keep_runs winners`, all that is kept of the search's runs, a row for each.

run          the path that its folder had, within the study's
outcome      its `outcome.json`
history      a JSON list with the epoch and the validation scores of each evaluation
predictions  its test predictions at each evaluation, as a NumPy file of evaluations x rows
"""

import functools
import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch

from shiftzoo.core.errors import UserError
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.study.design import Job

FILE = "histories.parquet"
RUNS_IN_A_GROUP = 32
"""Reading one run's predictions reads those of its whole row group."""
_SCHEMA = pa.schema({"run": pa.string(), "outcome": pa.string(), "history": pa.string(), "predictions": pa.binary()})

History = list[dict[str, Any]]
Row = dict[str, Any]


class Archive:
    """The table of the study in `folder`, which need not have one."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        stat = self.path.stat() if self.path.exists() else None
        self._rows = _index(self.path.absolute(), stat.st_mtime_ns, stat.st_ino) if stat else {}

    def __contains__(self, job: Job) -> bool:
        return bool(self._rows) and job.path.as_posix() in self._rows

    def has_any_in(self, folder: Path) -> bool:
        """Whether it holds a run from within `folder`, a path that is relative to the study's."""
        return any(Path(run).is_relative_to(folder) for run in self._rows)

    def outcome(self, job: Job) -> dict[str, Any]:
        """What `outcome.json` held."""
        return dict(json.loads(self._rows[job.path.as_posix()]["outcome"]))

    def scores(self, job: Job) -> History:
        """The run's history without its test predictions."""
        return list(json.loads(self._rows[job.path.as_posix()]["history"]))

    def history(self, job: Job) -> History:
        """The run's history, as its own file had it."""
        group, place = divmod(self._rows[job.path.as_posix()]["position"], RUNS_IN_A_GROUP)
        with pyarrow.parquet.ParquetFile(self.path) as file:
            contents = file.read_row_group(group, ["predictions"])["predictions"][place].as_py()
        predictions = torch.from_numpy(np.load(io.BytesIO(contents), allow_pickle=False))
        return [entry | {"test": test} for entry, test in zip(self.scores(job), predictions, strict=True)]

    def rewrite(self, keep: Callable[[Path], bool], new: Iterable[tuple[Job, dict[str, Any], History]] = ()) -> None:
        """Replace the table by its runs whose paths are to be kept, and by `new` ones with outcome and history."""
        rows = itertools.chain((it for it in self._stored() if keep(Path(it["run"]))), itertools.starmap(_row, new))
        with (
            OwnedFolder(self.path.parent, "study").writing(self.path) as file,
            pyarrow.parquet.ParquetWriter(file, _SCHEMA, compression="zstd", write_page_checksum=True) as writer,
        ):
            while group := list(itertools.islice(rows, RUNS_IN_A_GROUP)):
                writer.write_table(pa.Table.from_pylist(group, _SCHEMA))

    def _stored(self) -> Iterator[Row]:
        if self._rows:
            with pyarrow.parquet.ParquetFile(self.path, page_checksum_verification=True) as file:
                for batch in file.iter_batches(RUNS_IN_A_GROUP):
                    yield from batch.to_pylist()


def _row(job: Job, outcome: dict[str, Any], history: History) -> Row:
    np.save(predictions := io.BytesIO(), np.array([entry["test"].numpy() for entry in history]))
    scores = json.dumps([{name: it for name, it in entry.items() if name != "test"} for entry in history])
    return dict(
        zip(_SCHEMA.names, (job.path.as_posix(), json.dumps(outcome), scores, predictions.getvalue()), strict=True)
    )


@functools.lru_cache(maxsize=2)
def _index(path: Path, modified: int, inode: int) -> dict[str, Row]:
    """Each run's row without its predictions, and with its position."""
    if not OwnedFolder(path.parent, "study").owns(path):
        raise UserError(f"{path} is damaged, or was edited. Restore it, or delete it to have its runs trained again.")
    rows = pyarrow.parquet.read_table(path, columns=_SCHEMA.names[:3]).to_pylist()
    return {row["run"]: row | {"position": position} for position, row in enumerate(rows)}
