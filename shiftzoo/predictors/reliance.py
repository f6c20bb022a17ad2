"""How much a model leans on each column of a table: how far its predictions move when the column is shuffled.

For drift it is measured on made-up rows drawn from the summaries, so a column that is now stuck keeps its rank.
"""

import math
from collections.abc import Collection

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.core.threads import map_in_threads
from shiftzoo.data.column_encoding import Encoding
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.measurements import Numbers
from shiftzoo.data.encoding.summaries import Summary
from shiftzoo.data.encoding.typed import Layout, TypedColumns
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.made_up import made_up_rows, threads_of, values_for
from shiftzoo.predictors.wrapper import innermost

SHUFFLED_ROWS, MOST_ROWS, LEAST_ROWS = 20_000, 500, 20
"""The rows that are predicted in all, and the bounds for each column."""


def rows_to_shuffle(n_columns: int) -> int:
    """On how many rows the reliance on each of so many columns is measured."""
    return int(np.clip(SHUFFLED_ROWS // n_columns, LEAST_ROWS, MOST_ROWS))


def needs_more(predictor: Predictor) -> bool:
    """Whether its network takes more than a row's inputs, so that it cannot predict for shuffled or made-up rows."""
    return bool(getattr(getattr(innermost(predictor), "model", None), "informed", False))


def reliance(predictor: Predictor, table: TypedColumns) -> Floats:
    """How far the predictions move when each column's values go to other rows, as shares that add up to 1.

    The rows of `table` are in random order. No label is read.
    """
    n_rows, columns = len(table.values), np.arange(len(table.layout.columns))
    others, usual = table.take(np.roll(np.arange(n_rows), 1)), _values(predictor, [table])

    def moves_of(some: Ints) -> Floats:
        shuffled = [table.with_columns_of(others, columns == column) for column in some]
        return np.asarray(np.sqrt(((_values(predictor, shuffled) - usual) ** 2).mean(1)))

    pieces = np.array_split(columns, math.ceil(len(columns) * n_rows / 2000))
    moves = np.concatenate(map_in_threads(moves_of, pieces, threads_of(predictor)))
    return np.asarray(moves / (moves.sum() or 1))


def stored_reliance(predictor: Predictor, summaries: list[Summary], example: Rows) -> dict[str, float]:
    """Each column's `reliance` on made-up rows, whose numbers and categories are drawn from the run's summaries.

    So it does not depend on what has become of a column since. Only the other kinds come from the `example` rows.
    """
    if len(summaries) == 1:
        return {summaries[0].column: 1.0}
    made_up, _ = _made_up(summaries, example)
    names = [fitted.column for fitted in made_up.layout.columns]
    return dict(zip(names, reliance(predictor, made_up).tolist(), strict=True))


def disturbance(predictor: Predictor, summaries: list[Summary], example: Rows, names: Collection[str]) -> float:
    """How far the predictions for made-up rows move when the columns `names` get the values of the `example` rows.

    It is in standard deviations of those predictions.
    """
    made_up, real = _made_up(summaries, example, MOST_ROWS // 2)
    changed = made_up.with_columns_of(real, np.array([fitted.column in names for fitted in real.layout.columns]))
    usual, moved = _values(predictor, [made_up, changed]).reshape(2, len(real.values), -1)
    return float(np.sqrt(((moved - usual) ** 2).mean() / (usual.var(0).mean() + 1e-12 * (usual**2).mean() + 1e-300)))


def _made_up(summaries: list[Summary], example: Rows, n_rows: int | None = None) -> tuple[TypedColumns, TypedColumns]:
    """Made-up rows, and as many of the `example` rows."""
    table, positions = example.store, example.x
    if not isinstance(table, TypedColumns):
        plain: list[Encoding] = [
            Numbers(column=summary.column, std=1.0, limits=[-np.inf, np.inf]) for summary in summaries
        ]
        table, positions = TypedColumns(Layout(plain), example.x, None), np.arange(len(example))
    rng, columns = stream(0, "reliance"), table.layout.columns
    n_rows = n_rows or rows_to_shuffle(len(columns))
    real = table.take(positions[rng.integers(len(positions), size=n_rows)])
    made_up = made_up_rows(table.layout, summaries, rng.uniform(0.01, 0.99, (n_rows, len(columns))))
    drawn = {summary.column for summary in summaries if summary.kind in ("number", "category")}
    return real.with_columns_of(made_up, np.array([fitted.column in drawn for fitted in columns])), real


def _values(predictor: Predictor, tables: list[TypedColumns]) -> Floats:
    """A row of predictions for each of `tables`."""
    return values_for(predictor, TypedColumns.stacked(tables)).reshape(len(tables), -1)
