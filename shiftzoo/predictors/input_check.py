"""Refusing new rows whose predictions would mean nothing, because inputs that the model leans on are unusable."""

import shlex
from collections import defaultdict
from pathlib import Path

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.signals import PROJECTED, as_written, blocks_of, is_table, signal_of
from shiftzoo.data.encoding.summaries import Summary
from shiftzoo.data.encoding.usability import Fault, fault_of, presence, share_outside
from shiftzoo.data.io.table import Table
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reference import Reference
from shiftzoo.predictors.reliance import stored_reliance
from shiftzoo.runs.folder import RunFolder

MANY_ROWS = 30
"""Fewer rows may all be odd by chance, or by choice."""
SAMPLED_ROWS = 300
LEANED_ON = 0.1
"""The share of the model's reliance that the unusable columns must have between them."""
MANY_OUTSIDE = 0.2


class InputCheck:
    """Is shown each chunk of new rows, and then judges each of their files. With `force` it warns and does not refuse.

    It needs the reference of the run in the folder `run`, and passes whatever that cannot judge.
    """

    def __init__(self, predictor: Predictor, run: Path, force: bool = False) -> None:
        self._predictor, self._folder, self._force = predictor, RunFolder(run), force
        self._steps: dict[str, int] = {}
        self._samples: dict[str, list[Table]] = defaultdict(list)

    def add(self, chunk: Table) -> None:
        """Keep evenly spaced rows of `chunk`, as far apart as those of its file's first chunk."""
        source = chunk.parts[0][1].source
        step = self._steps.setdefault(source, max(1, len(chunk) // SAMPLED_ROWS))
        self._samples[source].append(chunk.take(np.arange(0, len(chunk), step)))

    def conclude(self) -> None:
        """Raise `UserError` if a file's rows are unusable."""
        samples = {source: Table.stacked(parts) for source, parts in self._samples.items()}
        samples = {source: table for source, table in samples.items() if len(table) >= MANY_ROWS}
        if not (samples and is_table(self._predictor.dataset) and self._folder.reference.exists()):
            return
        summaries = Reference.load(self._folder, self._predictor.dataset).summaries or []
        for source, table in samples.items():
            rows = self._predictor.encoder.rows_of(*self._predictor.encoder.read(table, report_unseen=False))
            signals = self._signals(table, rows)
            judged = (summary for summary in summaries if "extremes" in summary)
            faults = [fault for summary in judged if (fault := fault_of(summary, signals[summary["column"]]))]
            _warn_of_ranges(source, summaries, signals, faults)
            if not faults:
                continue
            reliance = stored_reliance(self._predictor, summaries, rows)
            faults.sort(key=lambda fault: -reliance[fault.column])
            causes = "; ".join(map(_cause, faults[:5]))
            if len(faults) > 5:
                causes += f"; and likewise {listing(fault.column for fault in faults[5:])}"
            if sum(reliance[fault.column] * _reach(fault, signals[fault.column]) for fault in faults) < LEANED_ON:
                warn(f"In nearly all rows of {source}, {causes}. The model leans little on that.")
            elif self._force:
                warn(f"In nearly all rows of {source}, {causes}. The model leans on that, so expect large errors.")
            else:
                refit = ""
                if faults[0].kind == "unseen":
                    refit = f" If the values are truly new, fit again with --domain {shlex.quote(faults[0].column)}."
                raise UserError(
                    f"In nearly all rows of {source}, {causes}. The model leans on that, and no domain of its training "
                    f"was like this. Mend the rows, or pass --force to predict anyway.{refit}"
                )

    def _signals(self, table: Table, rows: Rows) -> dict[str, Floats]:
        signals = {}
        for fitted, block in blocks_of(self._predictor.dataset, rows, lambda rows: rows.x):
            if fitted["kind"] in PROJECTED:
                signals[fitted["column"]] = presence(block)
            else:
                signals[fitted["column"]] = as_written(table, fitted, signal_of(fitted, block, None))
        return signals


def _warn_of_ranges(source: str, summaries: list[Summary], signals: dict[str, Floats], faults: list[Fault]) -> None:
    """Name the columns that are usable, but of which many values are unlike any of training."""
    faulty = {fault.column for fault in faults}
    judged = (summary for summary in summaries if "extremes" in summary and summary["column"] not in faulty)
    shares = {summary["column"]: share_outside(summary, signals[summary["column"]]) for summary in judged}
    if outside := [f"{name} in {share:.0%}" for name, share in shares.items() if share >= MANY_OUTSIDE]:
        warn(f"Many rows of {source} lie outside the range of training: {listing(outside)}. Check the units.")


def _reach(fault: Fault, signal: Floats) -> float:
    """How many times further than shuffling the fault moves a column's values. A model clips the farthest."""
    if fault.kind != "unit":
        return 1.0
    return float(np.clip(abs(np.nanmedian(signal)) / np.sqrt(2), 1, 4))


def _cause(fault: Fault) -> str:
    if fault.kind == "gaps":
        return f"'{fault.column}' is missing, or holds nothing that the model knows"
    if fault.kind == "unseen":
        return f"'{fault.column}' has values that training lacked, as if they were spelt otherwise"
    if 0 <= fault.factor < 1e-6:
        return f"'{fault.column}' is 0, which it hardly was in training"
    return f"'{fault.column}' is about {float(f'{fault.factor:.2g}'):g} times what it was, as if in another unit"
