"""`Outcomes`: what a model predicted for some rows, beside what was true of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.dataset import LABEL, Dataset, Rows
from shiftzoo.evaluation.decision_rule import decision_figures
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.metrics.inputs import ScoreInputs
from shiftzoo.evaluation.readouts import Readout, readout_of

Levels = tuple[Ints, list[str]]
"""Each row's position among some names, and those names."""


@dataclass(frozen=True)
class Outcomes:
    """Predictions with their labels, and without the rows' inputs."""

    readout: Readout
    values: Floats
    """As `Predictions.values`."""
    y: Any
    """Class indices, yes/no labels, or values in the target's units."""
    weights: Floats
    fields: Mapping[str, Levels] = field(default_factory=dict)
    """The columns that the rows may be grouped by, such as their domain."""
    units: Ints | None = None
    """Rows with the same number, such as those of one patient, are not independent."""

    @classmethod
    def of(cls, dataset: Dataset, rows: Rows, values: Floats) -> "Outcomes":
        """From a model's `values` for some `rows` of `dataset`."""
        readout, weights = readout_of(dataset), dataset.weights_of(rows)
        columns = zip(dataset.fields.items(), rows.metadata.T, strict=True)
        fields = {name: (codes, names) for (name, names), codes in columns if name != LABEL}
        units = None if dataset.units is None else dataset.units[rows.ids]
        weights = np.ones(len(rows)) if weights is None else weights
        return cls(readout, values, readout.labels(rows), weights, fields, units)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def decisions(self) -> Any:
        """Each row's class index, its yes/no labels, or its value."""
        return self.readout.decided(self.values)

    @property
    def task(self) -> str:
        """Classification, multilabel or regression."""
        return self.readout.task

    @property
    def one_group(self) -> Ints:
        """Each row's group, if all are in the same."""
        return np.zeros(len(self), np.int64)

    @property
    def unit_numbers(self) -> Ints:
        """Each row's unit, counted from 0. Without `units`, every row is one."""
        return np.arange(len(self)) if self.units is None else np.unique(self.units, return_inverse=True)[1]

    @property
    def counted(self) -> "Outcomes":
        """Its rows that have some weight."""
        return self.take(self.weights > 0)

    def take(self, rows: Any) -> "Outcomes":
        """The same for the rows at these positions, or under this mask."""
        if rows.dtype == bool and rows.all():
            return self
        fields = {name: (codes[rows], names) for name, (codes, names) in self.fields.items()}
        units = None if self.units is None else self.units[rows]
        return Outcomes(self.readout, self.values[rows], self.y[rows], self.weights[rows], fields, units)

    def groups(self, by: Sequence[str]) -> Levels:
        """The combinations of the fields `by` that occur, named as in `hospital = va, y = 1`. The class is `y`.

        With no field, all rows are one group.
        """
        known = {LABEL: (self.y, self.readout.names), **self.fields}
        g, fields = self.one_group, {name: known[name] for name in by}
        for codes, names in fields.values():
            g = np.unique(g * len(names) + codes, return_inverse=True)[1]
        firsts = np.unique(g, return_index=True)[1]
        titles = (
            ", ".join(f"{name} = {names[codes[row]]}" for name, (codes, names) in fields.items()) for row in firsts
        )
        return g, [title or "all rows" for title in titles]

    def domains(self, fields: Sequence[str]) -> Levels:
        """The `groups` by those of a run's domain `fields` that these rows have."""
        return self.groups([name for name in fields if name in self.fields])

    def decision_figures(self) -> dict[str, float]:
        """For two classes: the recall, the precision and the like, over all rows."""
        return {name: float(own[0]) for name, own in decision_figures(self.inputs(self.one_group, 1).tally).items()}

    def residuals_within(self, by: Sequence[str]) -> Floats:
        """The labels less the predictions, and less what their whole group by these fields is off by.

        A group's mean counts as if it had ten more rows of no error. Fields that these rows lack are passed over.
        """
        residuals, (g, _) = self.y - self.decisions, self.domains(by)
        weights = self.weights / self.weights.mean()
        return np.asarray(residuals - (np.bincount(g, weights * residuals) / (np.bincount(g, weights) + 10))[g])

    def score(self, headline: Headline) -> float:
        """The metric over all rows, or NaN if it is undefined."""
        return float(self.scores(headline, self.one_group, 1)[0])

    def scores(self, headline: Headline, g: Ints, n_groups: int) -> Floats:
        """The metric in each group, given each row's in `g`."""
        return np.asarray(headline.score.in_groups(self.inputs(g, n_groups))[0])

    def losses(self, metric: str) -> Floats:
        """Each row's own loss, by a metric that is a mean over rows. By accuracy it is 1 for a wrong decision."""
        alike = replace(self, weights=np.ones(len(self)))
        scores = alike.scores(Headline(metric), np.arange(len(self)), len(self))
        return 1 - scores if metric == "accuracy" else scores

    def inputs(self, g: Ints, n_groups: int) -> ScoreInputs:
        """What metrics are computed from."""
        return self.readout.inputs(self.values[None], self.y, g, list(map(str, range(n_groups))), self.weights)
