"""A model that is not at hand, and whose predictions come with the rows."""

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.predicted import PredictedNumbers
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.data.io.table import Table
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.table import as_logits


class GivenPredictor(Predictor):
    """Its state is `columns`: that of its number, that of the positive class, or one for each class in their order.

    It reads no other column. Those are the inputs that are watched, and by which an adaptation may correct it.
    """

    @property
    def optional_columns(self) -> list[str]:
        return [fitted.column for fitted in self.dataset.preprocessing if not isinstance(fitted, PredictedNumbers)]

    def is_thread_safe(self) -> bool:
        return True

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        assert isinstance(rows.store, TypedColumns)
        layout, scale = rows.store.layout, self.dataset.target_scale
        names = [fitted.column for fitted in layout.columns]
        positions = [names.index(name) for name in self.state["columns"]]
        values = rows.store.values[np.ix_(rows.x, layout.edges[positions])].astype(np.float64)
        if scale is not None:
            fitted = layout.columns[positions[0]]
            assert isinstance(fitted, PredictedNumbers)
            return np.asarray((fitted.mean + fitted.std * values - scale.mean) / scale.std)
        if len(positions) == 1:
            values = np.hstack([1 - values, values] if self.dataset.positive else [values, 1 - values])
        return as_logits(values)
