"""How much a model leans on each column, if it cannot be asked to predict: by boosted trees that imitate it.

A column's reliance is the root of what the trees gain by it, as a share among all columns. A column that follows from
the predictions, such as the decision, would take all of that. It is left out if the others imitate the model well, and
its reliance is then unknown.
"""

from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.inputs import categories_of, matrix_of
from shiftzoo.data.encoding.predicted import PredictedNumbers
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.predictors.boosting import REPEATABLE_TREES, lightgbm_module

MOST_ROWS, FEWEST_ROWS, MOST_CELLS, MOST_DIRECTIONS = 5000, 500, 1_000_000, 3
N_TREES, TREES = 40, {"num_leaves": 16, "learning_rate": 0.2, "min_data_in_leaf": 10, "max_bin": 63}


def imitated_reliance(rows: Rows, values: Floats) -> dict[str, float | None]:
    """By column, for a model that has predicted these `values` for the `rows` of a table."""
    assert isinstance(rows.store, TypedColumns)
    layout, n_columns = rows.store.layout, len(rows.store.layout.columns)
    column_of = np.r_[
        layout.column_of[layout.tree_numbers[0]], layout.column_of_sparse[layout.words], layout.column_of[layout.codes]
    ]
    some = stream(0, "imitation").permutation(len(rows))[
        : np.clip(MOST_CELLS // len(column_of), FEWEST_ROWS, MOST_ROWS)
    ]
    x, targets = matrix_of(rows.take(some), "codes"), _main_directions(values.reshape(len(values), -1)[some])

    def roughness(order: Any) -> Any:
        """By column, how far its value moves from each of the rows to the next."""
        return np.bincount(column_of, np.abs(np.diff(np.nan_to_num(x[order]), axis=0)).sum(0), n_columns)

    is_prediction = np.array([isinstance(fitted, PredictedNumbers) for fitted in layout.columns])
    follows = roughness(targets[0].argsort(kind="stable")) < 0.02 * roughness(np.arange(len(x)))
    for is_left_out in (is_prediction | follows, is_prediction):
        gains, share_explained = _gains(np.where(is_left_out[column_of], 0, x), targets, list(categories_of(rows)))
        if share_explained > 0.5 or not (follows & ~is_prediction).any():
            break
    roots = np.sqrt(np.bincount(column_of, gains, n_columns))
    each = zip(layout.columns, (roots / (roots.sum() or 1)).tolist(), is_left_out, is_prediction, strict=True)
    return {fitted.column: None if unknown else share for fitted, share, unknown, is_own in each if not is_own}


def _main_directions(values: Floats) -> Floats:
    """Directions x rows: the few along which the predictions vary most. The first has a variance of 1, or else 0."""
    directions, sizes, _ = np.linalg.svd(values - values.mean(0), full_matrices=False)
    n = np.clip((sizes > 0.2 * sizes[0]).sum(), 1, MOST_DIRECTIONS)
    return np.asarray((directions * sizes).T[:n] * len(values) ** 0.5 / (sizes[0] or 1))


def _gains(x: Floats, targets: Floats, categories: list[int]) -> tuple[Floats, float]:
    """What the trees gain by each input, and the share of the `targets`' variance that they explain in other rows."""
    lightgbm, gains, errors, n = lightgbm_module(), np.zeros(x.shape[1]), 0.0, len(x) * 4 // 5
    if not targets.any() or not np.ptp(np.nan_to_num(x[:n]), axis=0).any():
        return gains, 0.0
    for target in targets:
        data = lightgbm.Dataset(x[:n], target[:n], categorical_feature=categories)
        trees = lightgbm.train(TREES | REPEATABLE_TREES | {"feature_pre_filter": False}, data, N_TREES)
        gains += trees.feature_importance("gain")
        errors += np.mean((trees.predict(x[n:]) - target[n:]) ** 2)
    return gains, float(1 - errors / targets.var(1).sum())
