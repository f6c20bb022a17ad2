"""`--model forest` and `--model extra_trees`."""

import math
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.hparams import Choice, hparam, override
from shiftzoo.core.randomness import stream
from shiftzoo.data.encoding.categories import FEW_CATEGORIES
from shiftzoo.learners.arrays import Arrays, weighted_medians
from shiftzoo.learners.table import TableLearner
from shiftzoo.predictors.base import State
from shiftzoo.predictors.forest import ForestPredictor

PRIOR_ROWS, N_FOLDS = 10, 5
"""A mean is shrunk as if the category had so many more rows, with the mean of all."""


class Forest(TableLearner):
    """A random forest, grown by scikit-learn. A category counts as the mean target of its rows."""

    title = "random forest"
    predictor = ForestPredictor
    losses = ("mse", "mae", "poisson")

    n_estimators = hparam(100, "the number of trees", valid="[1, 10000]")
    min_samples_leaf = hparam(5, "the fewest rows in a leaf", valid="[1, inf)", search=Choice(2, 5, 10, 20))
    max_features = hparam(
        0.3, "the share of inputs that a split tries", valid="(0, 1]", search=Choice(0.1, 0.2, 0.3, 0.5)
    )
    max_samples = hparam(10_000, "the most rows that a tree draws", valid="[1, inf)")

    def fit_arrays(self, train: Arrays, val: Arrays) -> State:
        x, category_values = train.x.copy() if train.categories else train.x, []
        for column, n_categories in train.categories.items():
            rng = stream(self.config.seed, "category folds")
            values, x[:, column] = category_means(x[:, column], n_categories, train.y, train.weights, rng)
            category_values.append(values)
        model = self.unfitted(train).set_params(
            n_estimators=self.n_estimators,
            min_samples_leaf=self.min_samples_leaf,
            max_features=math.ceil(self.max_features * x.shape[1]),
            random_state=self.config.seed % 2**32,
            n_jobs=self.config.n_threads,
        )
        trees = [estimator.tree_ for estimator in model.fit(x, train.y, train.weights).estimators_]
        if train.loss == "mae":  # scikit-learn's own criterion for that takes hundreds of times as long
            for tree, leaves in zip(trees, model.apply(x).T, strict=True):
                tree.value[np.unique(leaves), 0, 0] = weighted_medians(train.y, train.weights, leaves)
        return _nodes(trees) | {"category_values": category_values}

    def unfitted(self, train: Arrays) -> Any:
        """scikit-learn's estimator, set to draw each tree's rows."""
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        kind = RandomForestClassifier if train.n_classes else RandomForestRegressor
        return kind(max_samples=min(self.max_samples, len(train.y)))


class ExtraTrees(Forest):
    """Extremely randomized trees: a forest whose thresholds are drawn at random. It is smoother and quicker."""

    name = "extra_trees"
    title = "extra trees"
    is_baseline = False

    n_estimators = 40
    min_samples_leaf = override(3, Choice(2, 3, 5, 10, 20))
    max_features = override(0.5, Choice(0.3, 0.5, 0.7, 1.0))

    def unfitted(self, train: Arrays) -> Any:
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

        kind = ExtraTreesClassifier if train.n_classes else ExtraTreesRegressor
        return kind(bootstrap=True, max_samples=self.max_samples) if len(train.y) > self.max_samples else kind()


def _nodes(trees: list[Any]) -> State:
    """scikit-learn's trees as `ForestPredictor` stores them."""

    def joined(name: str) -> Any:
        return np.concatenate([getattr(tree, name) for tree in trees])

    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    children = np.c_[joined("children_left"), joined("children_right")] + np.repeat(roots, sizes)[:, None]
    # Rounded down, so that every float32 input stays on its side. An infinite one parts the gaps from the numbers.
    exact = joined("threshold").clip(max=np.finfo(np.float32).max)
    threshold = exact.astype(np.float32)
    return {
        "roots": roots,
        "feature": joined("feature").astype(np.int32),
        "threshold": np.where(threshold > exact, np.nextafter(threshold, -np.inf), threshold),
        "children": children.astype(np.int32),
        "value": joined("value")[:, 0].astype(np.float32),
        "missing_first": joined("missing_go_to_left").astype(bool),
    }


def category_means(
    codes: Floats, n_categories: int, y: Any, weights: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The number for each code and lastly for NaN, and the number to train on for each row.

    `y` holds numbers, or class indices. Among many categories, a row trains on the mean of other folds' rows, since a
    mean that includes its own target would give that away.
    """
    known = np.nan_to_num(codes, nan=n_categories).astype(np.intp)
    y = _along_main_axis(known, y, weights) if y.dtype.kind == "i" else y
    centred = y - np.average(y, weights=weights)

    def means(counted: Floats) -> Floats:
        sums, sizes = (np.bincount(known, summed, n_categories + 1) for summed in (counted * centred, counted))
        return np.append((sums / (sizes + PRIOR_ROWS))[:-1], 0).astype(np.float32)

    overall = means(weights)
    if n_categories <= FEW_CATEGORIES:
        return overall, overall[known]
    folds = rng.integers(N_FOLDS, size=len(y))
    return overall, np.stack([means(weights * (folds != fold)) for fold in range(N_FOLDS)])[folds, known]


def _along_main_axis(codes: Ints, y: Ints, weights: Floats) -> Floats:
    """Classes as numbers, along the direction in which the categories' shares differ most (Coppersmith et al. 1999)."""
    counts = np.zeros((codes.max() + 1, y.max() + 1))
    np.add.at(counts, (codes, y), weights)
    sizes = counts.sum(1, keepdims=True)
    excess = (counts - sizes * counts.sum(0) / counts.sum()) / np.sqrt(sizes + PRIOR_ROWS)
    axis: Floats = np.linalg.eigh(excess.T @ excess).eigenvectors[:, -1]
    return axis[y] if axis[-1] >= 0 else -axis[y]
