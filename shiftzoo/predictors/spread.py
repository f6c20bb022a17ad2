"""How far a prediction of a number is likely to be off, below and above, for each row.

Small boosted trees predict the size of a held-out row's residual from its prediction, and from its inputs if the table
has up to 200. Each half of the rows is judged by trees of the other half. The sizes are raised to the least power that
fits about as well as any, which is 0 if the residuals do not vary in size. Under 200 held-out rows there is no model.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.inputs import categories_of, is_matrix, matrix_of
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.predictors.boosting import REPEATABLE_TREES, lightgbm_module

LEAST_ROWS, MOST_INPUTS, N_TREES = 200, 200, 60
POWERS = np.linspace(0, 1, 9)
CLEAR_GAIN = 2.0
"""In log-likelihood."""


@dataclass(frozen=True)
class Spread:
    """A model of the residuals' size, and how much further they reach to one side than to the other."""

    trees: list[str]
    """LightGBM's models of the two halves, or none if `power` is 0."""
    power: float
    takes_inputs: bool
    sides: Floats
    """The reach below and above a prediction, as factors on the size."""
    held_out_sizes: Floats
    """For each of the run's held-out rows, by trees that did not see it."""

    @classmethod
    def fit(cls, rows: Rows, outcomes: Outcomes, domain_fields: list[str]) -> "Spread | None":
        """From encoded held-out `rows`. What a whole domain is off by says nothing of a row, so that is left out."""
        residuals = outcomes.residuals_within(domain_fields)
        if len(rows) < LEAST_ROWS or not np.isfinite(residuals).all() or not residuals.any():
            return None
        takes_inputs = is_matrix(rows) and matrix_of(rows.take(slice(1)), "codes").shape[1] <= MOST_INPUTS
        x, categories = _inputs(rows, outcomes.decisions, takes_inputs), list(categories_of(rows)) * takes_inputs
        residuals, weights = residuals / np.abs(residuals).mean(), outcomes.weights / outcomes.weights.mean()
        errors, subjects = np.abs(residuals) + 1e-3, outcomes.unit_numbers
        is_second = (stream(0, "spread").permutation(subjects.max() + 1) % 2 == 1)[subjects]
        lightgbm, trees, sizes = lightgbm_module(), [], np.ones(len(rows))
        parameters = {"objective": "gamma", "num_leaves": 4, "learning_rate": 0.15, "min_data_in_leaf": 30}
        for half in (is_second, ~is_second) if is_second.any() else ():
            data = lightgbm.Dataset(x[half], errors[half], weight=weights[half] + 1e-9, categorical_feature=categories)
            booster = lightgbm.train(parameters | REPEATABLE_TREES, data, N_TREES)
            trees.append(booster.model_to_string())
            sizes[~half] = booster.predict(x[~half], num_threads=1)

        # The log-likelihood of Laplace residuals whose scale is proportional to each power of the sizes.
        fits = [-len(x) * np.log(weights @ (errors / sizes**p)) - p * (weights @ np.log(sizes)) for p in POWERS]
        power = float(POWERS[np.argmax(fits >= np.max(fits) - CLEAR_GAIN)])
        scaled = residuals / sizes**power
        sides = np.maximum(np.quantile(scaled, [0.05, 0.95]) * [-1, 1], 0.25 * np.abs(scaled).mean())
        return cls(trees if power else [], power, takes_inputs, sides / sides.mean(), sizes**power)

    def sizes(self, rows: Rows, predictions: Floats) -> Floats:
        """For other encoded `rows`, which have these `predictions`."""
        if not self.trees:
            return np.ones(len(rows))
        x = _inputs(rows, predictions, self.takes_inputs)
        logs = np.mean([booster.predict(x, raw_score=True) for booster in self._boosters], 0)
        return np.asarray(np.exp(self.power * logs))

    def reaches(self, sizes: Floats) -> Floats:
        """Two rows: how far below and above their predictions rows of these `sizes` may lie, up to a common factor."""
        return np.outer(self.sides, sizes)

    def with_held_out(self, rows: Rows, predictions: Floats) -> "Spread":
        """The same model, for a run whose held-out rows are these."""
        return replace(self, held_out_sizes=self.sizes(rows, predictions))

    @cached_property
    def _boosters(self) -> list[Any]:
        return [lightgbm_module().Booster(model_str=text) for text in self.trees]


def _inputs(rows: Rows, predictions: Floats, takes_inputs: bool) -> Floats:
    return np.column_stack([matrix_of(rows, "codes"), predictions] if takes_inputs else [predictions])
