"""Refusing new rows whose predictions would mean nothing, because inputs that the model leans on are unusable.

A file of 30 rows or more is refused for a column if all of these hold:

- In 90% of its rows the column is missing, has values that training lacked, or seems to be in another unit: it lies
  outside the bulk of the training values, and has the opposite sign, or at least twice or at most half their size.
- None of the domains that the model trained on differed from the others in that way.
- In rows like those of training, such columns would move the predictions by 0.3 of their standard deviation or more. A
  column of dates, text or vectors is always taken to matter.

A run without `reference.safetensors` only warns, and so do the scikit-learn estimators.
"""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.signals import PROJECTED, blocks_of, is_table, signal_of
from shiftzoo.data.encoding.summaries import Summary
from shiftzoo.data.encoding.usability import Fault, fault_of, presence, share_outside
from shiftzoo.data.io.table import Table
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reference import Reference
from shiftzoo.predictors.reliance import disturbance
from shiftzoo.runs.folder import RunFolder

MANY_ROWS = 30
"""Fewer rows may all be odd by chance, or by choice."""
SAMPLED_ROWS = 300
LEANED_ON = 0.3
"""How far the unusable columns must move the predictions, in their standard deviations: a tenth of their variance."""
MANY_OUTSIDE = 0.2


def training_summaries(run: Path, predictor: Predictor) -> list[Summary]:
    """Those of the columns of the run in the folder `run`. There are none unless it stored what `InputCheck` needs."""
    folder = RunFolder(run)
    if not (is_table(predictor.dataset) and folder.reference.exists()):
        return []
    summaries = Reference.load(folder, predictor.dataset).summaries or []
    return summaries if all(summary.extremes for summary in summaries) else []


@dataclass
class _File:
    """One in `step` of a file's rows: those of its first chunk as an `example`, and the `signals` of each chunk's."""

    step: int
    example: Rows
    signals: list[dict[str, Floats]] = field(default_factory=list)


class InputCheck:
    """Predicts chunks of new rows, and then judges each of their files. With `force` it warns and does not refuse.

    It goes by the run's `training_summaries`, and passes whatever those cannot judge.
    """

    def __init__(self, predictor: Predictor, summaries: list[Summary], force: bool = False) -> None:
        self._predictor, self._summaries, self._force = predictor, summaries, force
        self._files: dict[str, _File] = {}

    def predict(self, chunk: Table) -> Predictions:
        """The predictions for `chunk`. It keeps the signals of the same share of each of a file's chunks."""
        rows, source = self._predictor.encoder.encode(chunk), chunk.parts[0][1].source
        if self._summaries and (len(chunk) >= MANY_ROWS or source in self._files):
            step = self._files[source].step if source in self._files else max(1, len(chunk) // SAMPLED_ROWS)
            positions = np.sort(stream(0, "input check").permutation(len(chunk))[::step])
            sample = rows.take(positions)
            file = self._files.setdefault(source, _File(step, sample))
            file.signals.append(self._signals(sample))
        return self._predictor.predict_encoded(rows, chunk)

    def conclude(self) -> None:
        """Raise `UserError` if a file's rows are unusable."""
        for source, file in self._files.items():
            signals = {name: np.concatenate([part[name] for part in file.signals]) for name in file.signals[0]}
            faults = [fault for summary in self._summaries if (fault := fault_of(summary, signals[summary.column]))]
            _warn_of_ranges(source, self._summaries, signals, faults)
            if faults:
                self._report(source, faults, self._matter(faults, file.example))

    def _signals(self, rows: Rows) -> dict[str, Floats]:
        return {
            fitted["column"]: presence(block) if fitted["kind"] in PROJECTED else signal_of(fitted, block, None)
            for fitted, block in blocks_of(self._predictor.dataset, rows, self._predictor.features)
        }

    def _matter(self, faults: list[Fault], example: Rows) -> bool:
        """Only numbers and categories can be made up, so any other column is taken to matter."""
        names = {fault.column for fault in faults}
        kinds = {summary.kind for summary in self._summaries if summary.column in names}
        if kinds - {"number", "category"}:
            return True
        return disturbance(self._predictor, self._summaries, example, names) >= LEANED_ON

    def _report(self, source: str, faults: list[Fault], matter: bool) -> None:
        found = f"In nearly all rows of {source}, {'; '.join(map(_cause, faults[:5]))}"
        if len(faults) > 5:
            found += f"; and likewise {listing(fault.column for fault in faults[5:])}"
        if not matter:
            warn(f"{found}. The model leans little on that.")
        elif self._force:
            warn(f"{found}. The model leans on that, so expect large errors.")
        else:
            fix = "Mend the rows, or pass --force to predict anyway."
            if [fault.kind for fault in faults] == ["unseen"]:
                fix += f" If the values are truly new, fit again with --domain {shlex.quote(faults[0].column)}."
            raise UserError(f"{found}. The model leans on that, and no domain of its training was like this. {fix}")


def _warn_of_ranges(source: str, summaries: list[Summary], signals: dict[str, Floats], faults: list[Fault]) -> None:
    """Name the columns that are usable, but of which many values are unlike any of training."""
    faulty = {fault.column for fault in faults}
    judged = (summary for summary in summaries if summary.column not in faulty)
    shares = {summary.column: share_outside(summary, signals[summary.column]) for summary in judged}
    if outside := [f"{name} in {share:.0%}" for name, share in shares.items() if share >= MANY_OUTSIDE]:
        warn(f"Many rows of {source} lie outside the range of training: {listing(outside)}. Check the units.")


def _cause(fault: Fault) -> str:
    if fault.kind == "gaps":
        return f"'{fault.column}' is missing, or holds nothing that the model knows"
    if fault.kind == "unseen":
        return f"'{fault.column}' has values that training lacked, as if they were spelt otherwise"
    if 0 <= fault.factor < 1e-6:
        return f"'{fault.column}' is 0, which it hardly was in training"
    return f"'{fault.column}' is about {float(f'{fault.factor:.2g}'):g} times what it was, as if in another unit"
