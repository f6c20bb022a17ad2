"""Rows that are made up from a run's summaries, in order to see what its model does with them."""

import numpy as np
from scipy import sparse, special

from shiftzoo.core.arrays import Floats, input_type
from shiftzoo.core.threads import MOST_THREADS, available_threads
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.categories import UNSEEN, Categories
from shiftzoo.data.encoding.measurements import CYCLES, Numbers, Season, Vectors, waves
from shiftzoo.data.encoding.signals import is_table
from shiftzoo.data.encoding.summaries import Summary, quantiles_of
from shiftzoo.data.encoding.typed import Layout, TypedColumns
from shiftzoo.data.io.table import Table
from shiftzoo.predictors.base import Predictor


def made_up_rows(layout: Layout, summaries: list[Summary], levels: Floats) -> TypedColumns:
    """Rows with each column's values at these `levels`, rows x columns from 0 to 1. The lowest are the column's gaps.

    A text has no words, and a vector is the mean.
    """
    words = sparse.csr_matrix((len(levels), layout.n_sparse), dtype=np.float32) if len(layout.words) else None
    rows = TypedColumns(layout, np.zeros((len(levels), layout.edges[-1]), input_type()), words)
    by_name = {summary.column: summary for summary in summaries}
    for i, fitted in enumerate(layout.columns):
        summary, values = by_name.get(fitted.column), rows.column(i)
        if isinstance(fitted, Season) and fitted.cycles:
            days = [waves(levels[:, i] * CYCLES[cycle], [cycle]) for cycle in fitted.cycles]
            values[:] = np.concatenate(days).T
        if summary is None or isinstance(fitted, Vectors):
            continue
        gaps = summary.gaps or 0.0
        is_gap, of_present = levels[:, i] < gaps, ((levels[:, i] - gaps) / (1 - gaps or 1)).clip(1e-9, 1)
        if isinstance(fitted, Categories):
            known = np.ones(fitted.n_inputs) / fitted.n_inputs if summary.shares is None else summary.shares
            codes = known.cumsum().searchsorted(of_present)
            gap = fitted.categories.index("") if "" in fitted.categories else np.nan
            values[:, 0] = np.where(is_gap, gap, np.where(codes < fitted.n_inputs, codes, UNSEEN))
        elif isinstance(fitted, Numbers):
            is_known = np.any(summary.distribution)
            numbers = quantiles_of(summary.distribution, of_present) if is_known else special.ndtri(of_present)
            values[:] = fitted.typed(np.where(is_gap, np.nan, numbers))
    return rows


def threads_of(predictor: Predictor) -> int:
    """How many threads may share the predicting of many made-up rows."""
    return min(available_threads(), MOST_THREADS) if predictor.is_thread_safe() else 1


def values_for(predictor: Predictor, table: TypedColumns, groups: Table | None = None) -> Floats:
    """Rows x the model's probabilities or its value, with nothing that a wrapper adds to them."""
    inputs = (np.arange(len(table.values)), table) if is_table(predictor.dataset) else (table.values,)
    outputs = predictor.outputs(Rows.of_inputs(*inputs), groups)
    return predictor.predictions_from(outputs).values.reshape(len(table.values), -1)
