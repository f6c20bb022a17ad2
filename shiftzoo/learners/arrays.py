"""`Arrays`: the rows of a split, as a learner for tables is given them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.encoding.inputs import Form, categories_of, matrix_of
from shiftzoo.evaluation.predictions import Scorer, blank_scores
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.learners.table_scores import TableSetup
from shiftzoo.learners.weights import row_weights
from shiftzoo.predictors.table import as_outputs

_CHOSEN_BY_LOSS = ("acc_avg", "mse_avg", "loss_avg", "log_loss")
"""The default metrics and the losses. Under these a learner goes by its algorithm's own loss, which is less noisy."""
METRIC_OF_LOSS = {"mae": "mae_avg", "poisson": "poisson_deviance"}
"""The column of the eval files that each loss other than the usual ones minimizes."""


@dataclass(frozen=True)
class Arrays:
    """The rows of one split, as `TableLearner.fit_arrays` gets them."""

    x: Any
    """Rows x inputs, in the predictor's `encoding`. By default standardized and one-hot, with no NaN."""
    y: Any
    """Class indices from 0 to `n_classes` - 1, or the standardized target. Under a Poisson `loss`, the target
    over its mean."""
    weights: Floats
    """Each row's weight under the run's algorithm. They average 1."""
    n_classes: int | None
    """How many classes the training rows have, or None for regression."""
    categories: dict[int, int] = field(default_factory=dict)
    """Which inputs are codes, each with its number of categories."""
    groups: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """Each row's group, of those that the run's algorithm trains on."""
    score: Callable[[Floats], float] | None = None
    """On validation rows, the run's `val_metric` of a predictor's outputs for them, signed so that more is better.

    It is None where the learner's own loss is to decide.
    """

    loss: str = "mse"
    """For regression, the one of the learner's `losses` to minimize: mse, mae or poisson."""

    def weighted(self, factors: Floats) -> Self:
        """With each row's weight multiplied by its factor. Rows whose factor is 0 are left out."""
        kept = factors > 0
        weights = (self.weights * factors)[kept]
        x = self.x if kept.all() else self.x[kept]
        return replace(self, x=x, y=self.y[kept], weights=weights / weights.mean(), groups=self.groups[kept])

    def group_means(self, values: Floats) -> Floats:
        """For `values`, rows x anything: in each row, the weighted mean of its group."""
        sizes = np.bincount(self.groups, self.weights)[self.groups]
        return np.stack(
            [np.bincount(self.groups, self.weights * column)[self.groups] / sizes for column in values.T], axis=1
        )


def arrays_of(setup: TableSetup, split: str, form: Form) -> Arrays:
    """The rows of `split` that count, with their inputs in this `form`."""
    config, dataset, rows = setup.config, setup.dataset, setup.dataset.splits[split]
    classes, groups = fitted_classes(dataset), setup.grouper.metadata_to_group(rows.metadata)
    weights, given = row_weights(config, groups, split == "train"), dataset.weights_of(rows)
    if given is not None:
        weights *= given
    kept = weights > 0 if classes is None else (weights > 0) & np.isin(rows.y, classes)
    rows = rows if kept.all() else rows.take(kept)
    x, y = matrix_of(rows, form), rows.y
    if dataset.target_scale and dataset.is_poisson:
        y = dataset.target_scale.values[rows.ids] / dataset.target_scale.mean
    y, n_classes = (y.ravel(), None) if classes is None else (np.searchsorted(classes, y), len(classes))
    weights, categories = weights[kept] / weights[kept].mean(), categories_of(rows) if form == "codes" else {}
    score = _val_score(setup, rows, classes) if split == "val" else None
    return Arrays(x, y, weights, n_classes, categories, groups[kept], score, str(config.loss_function))


def fitted_classes(dataset: Dataset) -> Ints | None:
    """The classes of the training rows, so that a class which only test rows have cannot change the fit."""
    if dataset.task != "classification":
        return None
    train = dataset.splits["train"]
    weights = dataset.weights_of(train)
    return np.unique(train.y if weights is None else train.y[weights > 0])


def _val_score(setup: TableSetup, rows: Rows, classes: Ints | None) -> Callable[[Floats], float] | None:
    """The `Arrays.score` of the validation `rows`, for a model of these `classes`. An undefined score is the worst."""
    dataset, metric = setup.dataset, str(setup.config.val_metric)
    if metric in (*_CHOSEN_BY_LOSS, METRIC_OF_LOSS.get(str(setup.config.loss_function))):
        return None
    sign = -1 if setup.config.val_metric_decreasing else 1
    scorer = Scorer(dataset, rows, [metric]) if metric in blank_scores(dataset, [metric]) else None

    def score(own_outputs: Floats) -> float:
        outputs = as_outputs(own_outputs, classes, dataset)
        if scorer is not None:
            value = scorer(readout_of(dataset).link(outputs)[None])[0][metric]
        else:
            value = setup.logged_row(rows, outputs)[metric]
        return -math.inf if math.isnan(value) else sign * value

    return score


def weighted_medians(values: Floats, weights: Floats, g: Ints) -> Floats:
    """The weighted median of each group that has rows, in the order of the groups."""
    order, totals = np.lexsort([values, g]), np.bincount(g, weights)
    halves = (totals.cumsum() - totals / 2)[totals > 0]
    return np.asarray(values[order][weights[order].cumsum().searchsorted(halves)])
