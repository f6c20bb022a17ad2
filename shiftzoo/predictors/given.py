"""A model that is not at hand, and whose predictions come with the rows."""

from functools import cached_property

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.encoding.odd_values import OddValueCounts
from shiftzoo.data.encoding.predicted import PredictedNumbers
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.data.io.table import Table
from shiftzoo.data.store import Store
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.encoder import Encoder
from shiftzoo.predictors.table import as_logits


class GivenPredictor(Predictor):
    """Its state is `columns`: that of its number, that of the positive class, or one for each class in their order.

    It reads no other column. Those are the inputs that are watched, and by which an adaptation may correct it.
    """

    has_model = False

    @cached_property
    def encoder(self) -> Encoder:
        return _GivenEncoder(self)

    def is_thread_safe(self) -> bool:
        return True

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        values, scale = given_values(self.dataset, rows, self.state["columns"]), self.dataset.target_scale
        return as_logits(values) if scale is None else (values - scale.mean) / scale.std


class _GivenEncoder(Encoder):
    """A table needs only the predictions. An input that it lacks counts as empty, and so is named as broken."""

    def __init__(self, predictor: GivenPredictor) -> None:
        super().__init__(predictor.config, predictor.schema, predictor.dataset)
        self._dataset, self._predictions = predictor.dataset, predictor.state["columns"]

    def _table(self, table: Table, odd: OddValueCounts) -> Store:
        absent = self._absent_from(table)
        if absent and not set(absent) & set(self._predictions):
            known, source = self._known_in(table), table.parts[0][1].source
            others = [name for name in table.names if name not in known]
            hint = f" One of these may be the same under another name: {listing(others)}." if others else ""
            warn(f"There is no column {listing(map(repr, absent))} in {source}, so it counts as empty.{hint}")
            for name in absent:
                table.put(name, [""] * len(table))
        store = super()._table(table, odd)
        if len(self._predictions) > 1:
            check_totals(self._dataset, Rows.of_inputs(np.arange(len(table)), store), self._predictions)
        return store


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


def check_totals(dataset: Dataset, rows: Rows, columns: list[str]) -> None:
    """Refuse `rows` whose probabilities in the `columns` do not add up to 1, but for rounding."""
    totals = given_values(dataset, rows, columns).sum(1)
    if (is_off := np.abs(totals - 1) > 0.01 * len(columns)).any():
        raise UserError(
            f"In some rows, {listing(columns)} add up to {totals[is_off][0]:.3g}, and not to 1. Give the probability "
            "of every class, as predict_proba does."
        )
