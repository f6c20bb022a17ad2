"""Finding new rows whose predictions would mean nothing, because inputs that the model leans on are unusable.

A file of 30 rows or more is refused for a column if all of these hold:

- In 90% of its rows the column is missing, has values that training lacked, or seems to be in another unit: it lies
  outside the bulk of the training values, and has the opposite sign, or at least twice or at most half their size.
- None of the domains that the model trained on differed from the others in that way.
- In rows like those of training, such columns would move the predictions by 0.3 of their standard deviation or more. A
  column of dates, text or vectors is always taken to matter.

A run without `reference.safetensors` only warns, and so do the scikit-learn estimators.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shiftzoo.core.arrays import Floats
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


@dataclass(frozen=True)
class OddInputs:
    """How the columns of the file `source` are unlike those of training."""

    source: str
    faults: list[Fault]
    """The columns that are unusable."""
    faults_matter: bool
    """Whether the model leans on those."""
    outside: dict[str, float]
    """For each usable column that has many values outside the range of training, their share."""


@dataclass
class _File:
    """One in `step` of a file's rows: those of its first chunk as an `example`, and the `signals` of each chunk's."""

    step: int
    example: Rows
    signals: list[dict[str, Floats]] = field(default_factory=list)


class InputCheck:
    """Predicts chunks of new rows, and then judges each of their files.

    It goes by the run's `training_summaries`, and passes whatever those cannot judge.
    """

    def __init__(self, predictor: Predictor, summaries: list[Summary]) -> None:
        self._predictor, self._summaries = predictor, summaries
        self._files: dict[str, _File] = {}

    def predict(self, chunk: Table, rows: Rows) -> Predictions:
        """The predictions for the encoded `rows` of `chunk`. It keeps the signals of the same share of each chunk."""
        source = chunk.parts[0][1].source
        if self._summaries and (len(chunk) >= MANY_ROWS or source in self._files):
            step = self._files[source].step if source in self._files else max(1, len(chunk) // SAMPLED_ROWS)
            positions = np.sort(stream(0, "input check").permutation(len(chunk))[::step])
            sample = rows.take(positions)
            file = self._files.setdefault(source, _File(step, sample))
            file.signals.append(self._signals(sample))
        return self._predictor.predict_encoded(rows, chunk)

    def findings(self) -> Iterator[OddInputs]:
        """For each file that has been predicted."""
        for source, file in self._files.items():
            faults, outside = [], {}
            for summary in self._summaries:
                signal = np.concatenate([part[summary.column] for part in file.signals])
                fault, share = fault_of(summary, signal), share_outside(summary, signal)
                if fault:
                    faults.append(fault)
                elif share >= MANY_OUTSIDE:
                    outside[summary.column] = share
            yield OddInputs(source, faults, bool(faults) and self._matter(faults, file.example), outside)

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
