"""`FitResult`: what `Learner.fit` returns."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from shiftzoo.core.arrays import Floats
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.predictors.base import Predictor, State
from shiftzoo.predictors.reference import Reference, held_out_split, reference_of
from shiftzoo.predictors.schema import Schema
from shiftzoo.runs import display
from shiftzoo.runs.record import Setup

History = list[dict[str, Any]]
Record = dict[str, Any]
"""The contents of a run's `config.json`."""
Summary = dict[str, Any]
"""The contents of `summary.json`, or some of them."""


class FitResult:
    """A predictor with the record of its fit. Whatever only a run's folder needs is computed when it is asked for.

    Attributes:
        history: With `keep_history`, each evaluation's epoch, validation scores and test decisions.
        summary: Its entries for `summary.json`, such as the scores under `splits` and what it `found`.
        known: The predictions so far, by split. Those of rows that it trained on may be out of fold.
        reference_by_row, more_reference: For a blend, the fields of its `Reference` that only a fit knows. The first
            has those with an entry for each held-out row.
    """

    def __init__(self, setup: Setup, predictor: Predictor, summary: Summary, history: History) -> None:
        self.setup, self.predictor, self.summary, self.history = setup, predictor, summary, history
        self.known: dict[str, Predictions] = {}
        self.reference_by_row: dict[str, Any] = {}
        self.more_reference: dict[str, Any] = {}

    def predictions(self, split: str) -> Predictions:
        """The predictions for one of the dataset's splits, computed once."""
        if split not in self.known:
            self.known[split] = self._predict(split)
        return self.known[split]

    def _predict(self, split: str) -> Predictions:
        return self.predictor.predict_encoded(self.setup.dataset.splits[split])

    def schema_and_state(self) -> tuple[Schema, State]:
        """What the predictor is stored as."""
        return self.predictor.schema | {"kind": self.predictor.kind}, self.predictor.state

    def reference(self) -> Reference:
        """What `evaluate` and `adapt` need to know of its data."""
        reference = reference_of(self.setup, self._source_values(), self.predictor.features, **self.reference_by_row)
        return replace(reference, **self.more_reference)

    def _source_values(self) -> dict[str, Floats]:
        """The held-out predictions, and those of the training rows if the run computes them anyway."""
        splits = [held_out_split(self.setup), *(["train"] if self.setup.config.save_pred else [])]
        return {split: self.predictions(split).values for split in splits}

    def findings(self) -> dict[str, bytes]:
        """The contents of the run's `found_*` files, by name."""
        return {}

    def closing_lines(self, folder: Path) -> list[str]:
        """What is said once its run is written to `folder`."""
        table = display.group_table(self.setup.dataset, self.summary["splits"])
        return [f"\n{table}", f"\nLogs, predictions and the model are in {folder}"]
