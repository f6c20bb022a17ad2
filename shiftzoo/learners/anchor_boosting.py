"""`--model boosting --algorithm Anchor`: the objective of algorithms/invariant/anchor.py, for LightGBM."""

from typing import Any

import numpy as np
from scipy.special import log_softmax

from shiftzoo.core.arrays import Floats
from shiftzoo.learners.arrays import Arrays
from shiftzoo.learners.best_round import train_to_best_round
from shiftzoo.predictors.table import as_logits


class AnchorLoss:
    """The objective on some `rows`, as a function of LightGBM's scores: for two classes, the second one's logit.

    Like LightGBM's own, it is half the squared error for regression. `start` is the scores of the best constant.
    """

    def __init__(self, rows: Arrays, gamma: float, learning_rate: float) -> None:
        self.rows, self.gamma, self.damping = rows, gamma, max(1.0, gamma * learning_rate)
        self.target = np.eye(rows.n_classes)[rows.y] if rows.n_classes else rows.y[:, None].astype(float)
        self.start: Floats = np.average(self.target, 0, rows.weights)
        if rows.n_classes:
            self.start = np.diff(as_logits(self.start)) if rows.n_classes == 2 else as_logits(self.start)

    def value(self, scores: Floats, _: Any = None) -> tuple[str, float, bool]:
        """As LightGBM takes a metric: its name, its value, and whether more is better."""
        outputs, means = self._outputs(scores)
        losses = -self.target * as_logits(outputs) if self.rows.n_classes else (outputs - self.target) ** 2 / 2
        losses = (losses + (self.gamma - 1) / 2 * means**2).sum(1)
        return "anchor", float(np.average(losses, weights=self.rows.weights)), False

    def derivatives(self, scores: Floats, _: Any = None) -> tuple[Floats, Floats]:
        """For each score, the gradient, and the plain loss's curvature.

        A tree that moves whole domains meets up to gamma times that curvature, so `damping` keeps it from overshooting.
        """
        outputs, means = self._outputs(scores)
        curvature, n_classes = np.ones_like(outputs), self.rows.n_classes
        if n_classes:
            means = outputs * (means - (outputs * means).sum(1, keepdims=True))  # back through the softmax
            curvature = outputs * (1 - outputs) * (1 if n_classes == 2 else n_classes / (n_classes - 1))
        gradient, weights = outputs - self.target + (self.gamma - 1) * means, self.rows.weights[:, None]
        own = slice(None) if scores.ndim == 2 else -1
        return (weights * gradient)[:, own], (weights * self.damping * curvature)[:, own]

    def _outputs(self, scores: Floats) -> tuple[Floats, Floats]:
        """The probabilities or values, and in each row the mean residual of its domain."""
        outputs = scores.reshape(len(scores), -1)
        if self.rows.n_classes:
            outputs = np.exp(log_softmax(np.pad(outputs, ((0, 0), (self.rows.n_classes - outputs.shape[1], 0))), 1))
        return outputs, self.rows.group_means(outputs - self.target)


def boost(parameters: dict[str, Any], n_rounds: int, train: Arrays, val: Arrays | None, gamma: float) -> Any:
    """A LightGBM booster for the objective, which stops early if it is given `val`."""
    import lightgbm

    loss = AnchorLoss(train, gamma, parameters["learning_rate"])

    def started(rows: Arrays) -> Floats:
        return np.tile(loss.start, (len(rows.y), 1)).ravel("F")

    data = lightgbm.Dataset(
        train.x, train.y, init_score=started(train), categorical_feature=list(train.categories), params=parameters
    ).construct()
    if not any(map(data.feature_num_bin, range(data.num_feature()))):  # a custom objective needs an input to split
        constant = lightgbm.Dataset(train.x, train.y, weight=train.weights)
        return lightgbm.train(parameters, constant, 1)
    parameters = parameters | {"objective": loss.derivatives, "metric": "None"}
    if val is None:
        booster = lightgbm.train(parameters, data, n_rounds)
    else:
        val_data = data.create_valid(val.x, val.y, init_score=started(val))
        val_loss = AnchorLoss(val, gamma, parameters["learning_rate"]).value
        booster = train_to_best_round(parameters, data, n_rounds, val, val_data, val_loss)
    # LightGBM does not store the scores that it started from, so they go into the leaves of each output's first tree.
    for tree, start in zip(booster.dump_model(num_iteration=1)["tree_info"], loss.start, strict=True):
        for leaf in range(tree["num_leaves"]):
            booster.set_leaf_output(tree["tree_index"], leaf, booster.get_leaf_output(tree["tree_index"], leaf) + start)
    return booster
