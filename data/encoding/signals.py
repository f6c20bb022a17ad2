"""Signals: the few numbers for each row by which one input column is compared between two sets of rows.

number, date:            its standardized value, with NaN for a gap.
category:                its position among the categories, `UNSEEN` for one that training lacked, and NaN for a gap.
vector, text, features:  its place along the training rows' main directions, and its distance from those.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.randomness import stream
from shiftzoo.data.column_encoding import Encoding, Record
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.encoding.inputs import is_matrix
from shiftzoo.data.encoding.measurements import Numbers, Season, Vectors
from shiftzoo.data.encoding.predicted import PredictedNumbers
from shiftzoo.data.encoding.typed import TypedColumns

PROJECTED = ("vector", "text", "features")
N_DIRECTIONS, MOST_MATRIX_COLUMNS = 8, 100

Featurizer = Callable[[Rows], Floats]
"""Gives rows x features, for inputs that are no matrix, such as images."""


def is_table(dataset: Dataset) -> bool:
    """Whether the model takes a table's columns, and not a network's features of them."""
    return dataset.has_tabular_columns and not dataset.frozen


def blocks_of(dataset: Dataset, rows: Rows, featurizer: Featurizer) -> list[tuple[Record, Any]]:
    """Each column that has a signal, with its typed values for `rows`: an array or a SciPy matrix."""
    if isinstance(rows.store, TypedColumns):
        table, blocks = rows.store.take(rows.x), []
        for i, fitted in enumerate(dataset.preprocessing):
            block = table.column(i)
            if isinstance(fitted, Vectors):
                block = np.nan_to_num(block.clip(*table.layout.limits[:, table.layout.column_of == i]))
            if has_signal(fitted):
                blocks.append((fitted.record(), block))
        return blocks
    x = rows.x if is_matrix(rows) else featurizer(rows)
    if is_matrix(rows) and not dataset.frozen and x.shape[1] <= MOST_MATRIX_COLUMNS:
        return [(Numbers(column=f"input {i}", std=1.0).record(), x[:, i : i + 1]) for i in range(x.shape[1])]
    name = ", ".join(fitted.column for fitted in dataset.preprocessing if fitted.column != "file")
    return [({"column": f"features of {name}" if name else "features", "kind": "features"}, x)]


def has_signal(fitted: Encoding) -> bool:
    """False for a column that was constant in training and so never reaches the model, a season, or a prediction."""
    if isinstance(fitted, Numbers):
        return bool(np.any(fitted.std)) and not isinstance(fitted, PredictedNumbers)
    return not isinstance(fitted, Season) and fitted.n_inputs > 0


def fit_projection(block: Any) -> dict[str, Any]:
    """The `centre` of these rows, their `scale`, and a `basis` of their main directions, by subspace iteration."""
    block = block.astype(np.float64)
    centre = np.asarray(block.mean(0)).ravel()
    basis = stream(0, "projection").normal(size=(len(centre), min(N_DIRECTIONS, len(centre))))
    for _ in range(6):
        basis = np.linalg.qr(block.T @ (block @ basis - centre @ basis))[0]
    scale = float(np.sqrt(_squared_distances(block, centre).mean())) or 1.0
    return {"centre": centre.astype(np.float32), "basis": basis.astype(np.float32), "scale": scale}


def signal_of(fitted: Record, block: Any, projection: dict[str, Any] | None) -> Any:
    """The column's signal in float32, from its block. It has one axis, or for the `PROJECTED` kinds two."""
    if projection is not None:
        block, centre, basis = (
            array.astype(np.float64) for array in (block, projection["centre"], projection["basis"])
        )
        along = block @ basis - centre @ basis
        away = np.sqrt(np.maximum(_squared_distances(block, centre) - (along**2).sum(1), 0))
        # Rounded, so that equal rows stay equal whatever the rows beside them did to the last digits.
        return (np.column_stack([along, away]) / projection["scale"]).round(2).astype(np.float32)
    if fitted["kind"] in PROJECTED:  # a run that stored no projection
        return np.zeros((block.shape[0], 0), np.float32)
    signal = block[:, 0].astype(np.float32)
    if "" in fitted.get("categories", ()):
        signal[signal == fitted["categories"].index("")] = np.nan
    return signal


def _squared_distances(block: Any, centre: Any) -> Any:
    squares = (block**2).sum(1) if isinstance(block, np.ndarray) else np.asarray(block.power(2).sum(1)).ravel()
    return np.maximum(squares - 2 * block @ centre + centre @ centre, 0)
