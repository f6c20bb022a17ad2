"""A model that is not at hand, and whose predictions come with the rows."""

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, listing
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.encoding.predicted import PredictedNumbers
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.data.io.table import Table
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.table import as_logits


class GivenPredictor(Predictor):
    """Its state is `columns`: that of its number, that of the positive class, or one for each class in their order.

    It reads no other column. Those are the inputs that are watched, and by which an adaptation may correct it.
    """

    def is_thread_safe(self) -> bool:
        return True

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        values, scale = given_values(self.dataset, rows, self.state["columns"]), self.dataset.target_scale
        if scale is not None:
            return (values - scale.mean) / scale.std
        if groups is not None:  # rows that are made up, to probe the model, have none
            check_totals(values, self.state["columns"])
        return as_logits(values)


def given_values(dataset: Dataset, rows: Rows, columns: list[str]) -> Floats:
    """Rows x the number or the classes' probabilities, from the `columns` of encoded `rows`."""
    assert isinstance(rows.store, TypedColumns)
    layout = rows.store.layout
    positions = [[fitted.column for fitted in layout.columns].index(name) for name in columns]
    values, first = rows.store.values[np.ix_(rows.x, layout.edges[positions])], layout.columns[positions[0]]
    assert isinstance(first, PredictedNumbers)
    values = first.mean + first.std * values.astype(np.float64)
    if dataset.task == "classification" and len(columns) == 1:
        values = np.hstack([1 - values, values] if dataset.positive else [values, 1 - values])
    return np.asarray(values)


def check_totals(probabilities: Floats, columns: list[str]) -> None:
    """Refuse `probabilities` that do not add up to 1, but for rounding."""
    totals = probabilities.sum(1)
    if (is_off := np.abs(totals - 1) > 0.01 * len(columns)).any():
        raise UserError(
            f"In some rows, {listing(columns)} add up to {totals[is_off][0]:.3g}, and not to 1. Give the probability "
            "of every class, as predict_proba does."
        )
