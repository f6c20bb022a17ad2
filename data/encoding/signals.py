"""Signals: the few numbers for each row by which one input column is compared between two sets of rows.

number, date:            its standardized value, with NaN for a gap.
category:                its position among the categories, `UNSEEN` for one that training lacked, and NaN for a gap.
vector, text, features:  its place along the training rows' main directions, and its distance from those.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.encoding.features import Fitted, WideRows, is_sparse, is_tabular, n_inputs, values_of
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.table import Table

UNSEEN = -1
PROJECTED = ("vector", "text", "features")
N_DIRECTIONS, MOST_MATRIX_COLUMNS = 8, 100

Featurizer = Callable[[Rows], Tensor]
"""Gives rows x features, for inputs that are no matrix, such as images."""


def is_table(dataset: Dataset) -> bool:
    """Whether the model takes a table's columns, and not a network's features of them."""
    return bool(dataset.preprocessing) and is_tabular(dataset.preprocessing[0]) and not dataset.frozen


def is_matrix(rows: Rows) -> bool:
    """Whether each row's inputs are one list of numbers."""
    is_flat = rows.store is None and isinstance(rows.x, Tensor) and rows.x.ndim == 2 and rows.x.is_floating_point()
    return is_flat or isinstance(rows.store, WideRows)


def blocks_of(dataset: Dataset, rows: Rows, featurizer: Featurizer) -> list[tuple[Fitted, Any]]:
    """Each column that has a signal, with its inputs for `rows`: an array or a SciPy matrix."""
    if is_table(dataset):
        return [(fitted, block) for fitted, block in _table_blocks(dataset.preprocessing, rows) if has_signal(fitted)]
    x = (rows.spread_out(len(rows)).x if is_matrix(rows) else featurizer(rows)).numpy()
    if is_matrix(rows) and not dataset.frozen and x.shape[1] <= MOST_MATRIX_COLUMNS:
        plain = {"kind": "number", "mean": 0.0, "std": 1.0, "flag_missing": False}
        return [({"column": f"input {i}", **plain}, x[:, i : i + 1]) for i in range(x.shape[1])]
    name = ", ".join(it["column"] for it in dataset.preprocessing if it["column"] != "file")
    return [({"column": f"features of {name}" if name else "features", "kind": "features"}, x)]


def _table_blocks(columns: list[Fitted], rows: Rows) -> Iterator[tuple[Fitted, Any]]:
    wide = rows.store if isinstance(rows.store, WideRows) else None
    dense = (rows.x if wide is None else wide.dense[rows.x]).numpy()
    rest, width, start = None if wide is None else wide.rest[rows.x.numpy()], dense.shape[1], 0
    for fitted in columns:
        stop = start + n_inputs(fitted)
        yield (
            fitted,
            rest[:, start - width : stop - width] if rest is not None and is_sparse(fitted) else dense[:, start:stop],
        )
        start = stop


def has_signal(fitted: Fitted) -> bool:
    """False for a column that was constant in training and so never reaches the model, and for a season."""
    return fitted["kind"] != "season" and n_inputs(fitted) > 0 and bool(np.any(fitted.get("std", True)))


def fit_projection(block: Any) -> dict[str, Any]:
    """The `centre` of these rows, their `scale`, and a `basis` of their main directions, by subspace iteration."""
    block = block.astype(np.float64)
    centre = np.asarray(block.mean(0)).ravel()
    basis = stream(0, "projection").normal(size=(len(centre), min(N_DIRECTIONS, len(centre))))
    for _ in range(6):
        basis = np.linalg.qr(block.T @ (block @ basis - centre @ basis))[0]
    scale = float(np.sqrt(_squared_distances(block, centre).mean())) or 1.0
    return {"centre": centre.astype(np.float32), "basis": basis.astype(np.float32), "scale": scale}


def signal_of(fitted: Fitted, block: Any, projection: dict[str, Any] | None) -> Any:
    """The column's signal in float32, from its inputs. It has one axis, or for the `PROJECTED` kinds two."""
    if projection is not None:
        block, centre, basis = (it.astype(np.float64) for it in (block, projection["centre"], projection["basis"]))
        along = block @ basis - centre @ basis
        away = np.sqrt(np.maximum(_squared_distances(block, centre) - (along**2).sum(1), 0))
        # Rounded, so that equal rows stay equal whatever the rows beside them did to the last digits.
        return (np.column_stack([along, away]) / projection["scale"]).round(2).astype(np.float32)
    if fitted["kind"] in PROJECTED:  # a run that stored no projection
        return np.zeros((block.shape[0], 0), np.float32)
    if fitted["kind"] == "category":
        codes = block @ np.arange(1, block.shape[1] + 1, dtype=np.float32) + UNSEEN
        is_gap = codes == fitted["categories"].index("") if "" in fitted["categories"] else False
        return np.where(is_gap, np.nan, codes).astype(np.float32)
    return np.where(block[:, 1] == 1 if fitted["flag_missing"] else False, np.nan, block[:, 0]).astype(np.float32)


def as_written(table: Table, fitted: Fitted, signal: Any) -> Any:
    """`signal` with what the encoding hides of new rows: values beyond its limits, and gaps where it has no flag."""
    if fitted["kind"] in PROJECTED:
        return signal
    column = Column(table, table.find(fitted["column"], "The model's inputs"), fitted.get("habit"))
    if fitted["kind"] == "category":
        return np.where(column.missing & (signal == UNSEEN), np.float32(np.nan), signal)
    return ((values_of(column, fitted) - fitted["mean"]) / fitted["std"]).clip(-1e18, 1e18).astype(np.float32)


def _squared_distances(block: Any, centre: Any) -> Any:
    squares = (block**2).sum(1) if isinstance(block, np.ndarray) else np.asarray(block.power(2).sum(1)).ravel()
    return np.maximum(squares - 2 * block @ centre + centre @ centre, 0)
