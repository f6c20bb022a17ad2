"""How much a model leans on each column of a table: how far its predictions move when the column is shuffled."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from scipy import sparse

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.codes import sparse_if_wide
from shiftzoo.data.encoding.features import WideRows, n_inputs
from shiftzoo.data.encoding.summaries import Summary, quantiles_of
from shiftzoo.predictors.base import Predictor

SHUFFLED_ROWS, MOST_ROWS, LEAST_ROWS = 20_000, 500, 20
"""The rows that are predicted in all, and the bounds for each column."""


def rows_to_shuffle(n_columns: int) -> int:
    """On how many rows the reliance on each of so many columns is measured."""
    return int(np.clip(SHUFFLED_ROWS // n_columns, LEAST_ROWS, MOST_ROWS))


def reliance(predictor: Predictor, rows: Rows, edges: Ints) -> Floats:
    """How far the predictions move when each column's values go to other rows, as shares that add up to 1.

    `rows` are in random order, and `edges` says where each column's inputs start and stop. No label is read.
    """
    return _reliance(predictor, sparse.csc_matrix(sparse_if_wide(rows), dtype=np.float32), rows, edges)


def stored_reliance(predictor: Predictor, summaries: list[Summary], example: Rows) -> dict[str, float]:
    """Each column's `reliance` on made-up rows, whose numbers and categories are drawn from the run's summaries.

    So it does not depend on what has become of a column since. Only the other kinds come from the `example` rows.
    """
    if len(summaries) == 1:
        return {summaries[0]["column"]: 1.0}
    x, rows, edges = _made_up(predictor, summaries, example)
    columns = predictor.dataset.preprocessing or summaries
    return {
        it["column"]: share for it, share in zip(columns, _reliance(predictor, x, rows, edges).tolist(), strict=True)
    }


def disturbance(predictor: Predictor, summaries: list[Summary], example: Rows, names: Collection[str]) -> float:
    """How far the predictions for made-up rows move when the columns `names` get the values of the `example` rows.

    It is in standard deviations of those predictions.
    """
    x, rows, edges = _made_up(predictor, summaries, example, MOST_ROWS // 2)
    is_named = np.repeat([fitted["column"] in names for fitted in predictor.dataset.preprocessing], np.diff(edges))
    own = sparse.csc_matrix(sparse_if_wide(rows), dtype=np.float32)
    changed = (x.multiply(~is_named) + own.multiply(is_named)).astype(np.float32)
    usual, moved = _values(predictor, [x, changed], rows).reshape(2, len(rows), -1)
    return float(np.sqrt(((moved - usual) ** 2).mean() / (usual.var(0).mean() + 1e-12 * (usual**2).mean() + 1e-300)))


def _made_up(
    predictor: Predictor, summaries: list[Summary], example: Rows, n_rows: int | None = None
) -> tuple[Any, Rows, Ints]:
    """Made-up inputs in a SciPy matrix, as many of the `example` rows, and the edges of each column's inputs."""
    columns = predictor.dataset.preprocessing or summaries
    widths = list(map(n_inputs, columns)) if predictor.dataset.preprocessing else [1] * len(columns)
    rng, edges, by_name = stream(0, "reliance"), np.cumsum([0, *widths]), {it["column"]: it for it in summaries}
    n = n_rows or rows_to_shuffle(len(columns))
    rows = example.take(torch.from_numpy(rng.integers(len(example), size=n)))
    x = sparse.csc_matrix(sparse_if_wide(rows), dtype=np.float32)

    def drawn(summary: Summary, block: Any) -> Any:
        values, places, shares = np.ones(n), np.zeros(n, int), summary.get("shares", np.zeros(0))
        if summary.get("kind") == "category":
            places = rng.choice(block.shape[1], n, p=shares / shares.sum() if shares.any() else None)
        elif summary.get("kind") != "number":
            return block
        elif summary.get("distribution", np.zeros(0)).size:
            values = quantiles_of(summary["distribution"], rng.uniform(0.01, 0.99, n))
        else:
            values = rng.normal(size=n)
        return sparse.csc_matrix((values, (np.arange(n), places)), block.shape, np.float32)

    blocks = [drawn(by_name.get(it["column"], {}), x[:, edges[i] : edges[i + 1]]) for i, it in enumerate(columns)]
    return sparse.hstack(blocks, "csc"), rows, edges


def _reliance(predictor: Predictor, x: Any, rows: Rows, edges: Ints) -> Floats:
    """For the inputs `x`, in a SciPy matrix."""
    others = x[np.roll(np.arange(len(rows)), 1)]
    usual, moves = _values(predictor, [x], rows), []
    for some in np.array_split(np.arange(len(edges) - 1), math.ceil(len(edges) * len(rows) / 5000)):
        shuffled = [
            sparse.hstack([x[:, : edges[i]], others[:, edges[i] : edges[i + 1]], x[:, edges[i + 1] :]]) for i in some
        ]
        moves += np.sqrt(((_values(predictor, shuffled, rows) - usual) ** 2).mean(1)).tolist()
    return np.asarray(np.array(moves) / (sum(moves) or 1))


def _values(predictor: Predictor, matrices: list[Any], like: Rows) -> Floats:
    """A row of predictions for each matrix of inputs, which the predictor gets in the form of the rows `like`."""
    joined = sparse.vstack(matrices, "csr")
    n_dense = like.store.dense.shape[1] if isinstance(like.store, WideRows) else joined.shape[1]
    ids, dense = torch.arange(joined.shape[0]), torch.from_numpy(joined[:, :n_dense].toarray())
    store = WideRows(dense, joined[:, n_dense:]) if like.store else None
    outputs = predictor.outputs(Rows(ids if store else dense, None, ids.unsqueeze(1), ids, store))
    return np.asarray(predictor.predictions_from(outputs).values.reshape(len(matrices), -1))
