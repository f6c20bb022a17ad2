"""`Predictions`, from which every decision, score and prediction file derives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.metrics.base import by_run, lower_is_better, score_columns
from shiftzoo.evaluation.readouts import Grouped, Readout, readout_of

Asked = Sequence[str | None]
"""The columns that a run's settings name, such as its `val_metric`."""


@dataclass(frozen=True)
class Predictions:
    """What a model says of some rows."""

    values: Floats
    """For each row: its probabilities; or its value in the target's units, with a spread beside it if one is known."""
    readout: Readout
    """What the values mean."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """More columns, such as a density."""
    decided: Ints | None = None
    """Each row's class, if the rows were not all decided by the same threshold."""

    @classmethod
    def from_outputs(cls, dataset: Dataset, outputs: Floats) -> "Predictions":
        """From logits, or from values on the scale of the standardized target."""
        readout = readout_of(dataset)
        return cls(readout.link(outputs), readout)

    @property
    def decisions(self) -> Any:
        """Each row's class index, its yes/no labels, or its value."""
        return self.readout.decided(self.values) if self.decided is None else self.decided

    def columns(self) -> dict[str, Any]:
        """The columns of a prediction file, by name."""
        return self.readout.prediction_columns(self.values, self.decisions) | dict(self.extra)

    def to_frame(self) -> pd.DataFrame:
        """The same columns as a DataFrame."""
        return pd.DataFrame(self.columns())

    def scores(self, dataset: Dataset, rows: Rows, asked: Asked = ()) -> dict[str, float]:
        """The columns of an eval file, given the `rows` of `dataset` that these predictions are for."""
        return Scorer(dataset, rows, asked)(self.values[None], None if self.decided is None else self.decided[None])[0]


class Scorer:
    """Scores predictions for the same rows again and again, those of many runs at once.

    The usual columns are followed by those of the metrics that are `asked` for, with their groups.
    """

    def __init__(self, dataset: Dataset, rows: Rows, asked: Asked = ()) -> None:
        self._dataset, self._groupings = dataset, [Grouped(dataset, rows, grouper) for grouper in dataset.groupings]
        headlines = {name: Headline.of_column(name, dataset.task) for name in asked if name}
        self._asked = [own.columns(dataset, rows, name) for name, own in headlines.items() if own is not None]

    def __call__(self, predictions: Floats, decided: Ints | None = None) -> list[dict[str, float]]:
        """For each run, from the `values` and any `decided` of its `Predictions`, each with a first axis of runs."""
        columns, *others = (score_columns(grouped.inputs(predictions, decided)) for grouped in self._groupings)
        for more in others:
            for name, values in more.items():
                if name.endswith("_wg"):
                    worse = np.fmax if lower_is_better(name) else np.fmin
                    columns[name] = worse(columns[name], values)
                columns.setdefault(name, values)
        for add_to in self._asked:
            add_to(columns, predictions, decided)
        return list(map(self._dataset.rescore, by_run(columns))) if self._dataset.rescore else by_run(columns)


def blank_scores(dataset: Dataset, asked: Asked = ()) -> dict[str, float]:
    """The validation scores of a model that knows nothing. They show which columns exist, and which are undefined."""
    known, key, val = dataset.once(_blanks), tuple(asked), dataset.splits["val"]
    if key not in known:
        blank = Predictions.from_outputs(dataset, np.zeros((len(val), dataset.n_outputs)))
        known[key] = blank.scores(dataset, val, asked)
    return dict(known[key])


def _blanks(dataset: Dataset) -> dict[Asked, dict[str, float]]:
    """Where `blank_scores` keeps a dataset's, by the columns that were asked for."""
    return {}
