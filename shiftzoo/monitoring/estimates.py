"""Estimating a score without labels. No estimate can see a changed relation between the inputs and the label.

Methods:
    DoC, for accuracy: The held-out accuracy, plus the change in the mean probability of the decision
    CBPE, for other scores of classes: The probabilities are calibrated on the held-out rows, and stand in for the
        labels.
    DLE, for RMSE and MAE: Boosted trees predict each row's error from its prediction, and with `--source` from its
        inputs too.

Other metrics of numbers get an estimate of the RMSE, and `--labels` one of the accuracy.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints, binary_unit
from shiftzoo.core.randomness import stream
from shiftzoo.evaluation.errors import confidences, row_losses
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.predictors.boosting import REPEATABLE_TREES

MOST_ROWS, MOST_CELLS = 100_000, 4_000_000
LEAST_HELD_OUT = 20
MEASURED_ERRORS: dict[str, tuple[float, float]] = {
    "accuracy": (0.09, 0.26),
    "balanced_accuracy": (0.05, 0.22),
    "f1": (0.09, 0.4),
    "auroc": (0.07, 0.22),
    "average_precision": (0.1, 0.59),
    "log_loss": (0.21, 0.82),
    "brier": (0.07, 0.23),
    "rmse": (1.4, 2.5),
    "mae": (1.5, 2.6),
}
"""How far off each estimate was on average and at most, on real shifts, by `benchmarks/deployment.py estimates`.

For RMSE and MAE it is a factor, and otherwise a difference.
"""


def estimated_metric(headline: Headline, task: str) -> Headline:
    """The headline over all rows if it can be estimated, and otherwise the task's usual metric."""
    is_possible = task == "classification" or headline.metric in ("rmse", "mse", "mae")
    return dataclasses.replace(headline, worst_group=False) if is_possible else Headline.named(None, task)


class Estimator:
    """Estimates `metric` from what a model's predictions meant on its `held_out` rows.

    Accuracy is by DoC, other scores of classes by CBPE, and errors of numbers by DLE. For the latter, `inputs` may have
    the held-out rows' inputs as a matrix; then so must the calls.

    If the model's threshold was tuned on `held_out`, `judged` has the same rows, each under a threshold that was tuned
    without it. The estimates then lose what the tuning added to the held-out score.
    """

    def __init__(
        self, held_out: Outcomes, metric: Headline, inputs: Floats | None = None, judged: Outcomes | None = None
    ) -> None:
        own_score = held_out.score(metric)
        self.held_out, self.metric = held_out, metric
        self.held_out_score = own_score if judged is None or judged is held_out else judged.score(metric)
        self._optimism = np.nan_to_num(own_score - self.held_out_score)
        self.measured_errors = MEASURED_ERRORS.get(metric.metric, (None, None))
        self.method = "DoC" if metric.metric == "accuracy" else "CBPE"
        if held_out.task == "regression":  # as in NannyML: LightGBM with its defaults
            self.method, losses = "DLE", row_losses(held_out, metric)
            self._loss_model = loss_trees(_with_prediction(held_out, inputs), losses, held_out.weights, 100)

    def __call__(self, new: Outcomes, g: Ints, n_groups: int, inputs: Floats | None = None) -> Floats:
        """The estimate for each group of `new`, whose labels are not read."""
        if self.method == "DLE":
            losses = self._loss_model(_with_prediction(new, inputs)).clip(min=0)
            means: Floats = new.inputs(g, n_groups).group_means(losses[None])[0]
            return np.sqrt(means) if self.metric.metric == "rmse" else means
        if self.method == "DoC":
            estimates = difference_of_confidence(self.held_out, new, g, n_groups)
        else:
            estimates = confidence_based(self.held_out, new, self.metric, g, n_groups)
        return (estimates - self._optimism).clip(0, 1) if self._optimism else estimates


def difference_of_confidence(held_out: Outcomes, new: Outcomes, g: Ints, n_groups: int) -> Floats:
    """DoC (Guillory et al. 2021): the held-out accuracy, plus the change in the mean probability of the decision."""
    before = np.average(confidences(held_out), weights=held_out.weights)
    now = new.inputs(g, n_groups).group_means(confidences(new)[None])[0]
    return np.asarray((held_out.score(Headline("accuracy")) + now - before).clip(0, 1))


def confidence_based(held_out: Outcomes, new: Outcomes, metric: Headline, g: Ints, n_groups: int) -> Floats:
    """CBPE, as in NannyML: every row counts toward every class, by its calibrated probability of that class."""
    rng, n_classes = stream(0, "estimate"), new.values.shape[1]
    if len(new) > MOST_ROWS:
        some = rng.permutation(len(new))[:MOST_ROWS]
        new, g = new.take(some), g[some]
    chances = calibrated(held_out, new.values)
    if len(new) * n_classes**2 > MOST_CELLS:  # too many to list, so one class is drawn for each row
        drawn = (chances.cumsum(1) < rng.random((len(new), 1))).sum(1).clip(max=n_classes - 1)
        return dataclasses.replace(new, y=drawn).scores(metric, g, n_groups)
    rows, classes = np.divmod(np.arange(chances.size), n_classes)
    possible = dataclasses.replace(new.take(rows), y=classes, weights=new.weights[rows] * chances.ravel())
    return possible.scores(metric, g[rows], n_groups)


def calibrated(held_out: Outcomes, probabilities: Floats) -> Floats:
    """`probabilities` after isotonic regression on the held-out rows, of each class against the rest."""
    from sklearn.isotonic import IsotonicRegression

    def of_class(k: int) -> Any:
        curve = IsotonicRegression(out_of_bounds="clip").fit(held_out.values[:, k], held_out.y == k, held_out.weights)
        return curve.predict(probabilities[:, k])

    if probabilities.shape[1] == 2:
        second = of_class(1)
        return np.column_stack([1 - second, second])
    chances = np.column_stack(list(map(of_class, range(probabilities.shape[1]))))
    totals = chances.sum(1, keepdims=True)
    return np.asarray(np.divide(chances, totals, out=probabilities.copy(), where=totals > 0))


def loss_trees(
    x: Floats, losses: Floats, weights: Floats | None, n_trees: int, **options: Any
) -> Callable[[Floats], Floats]:
    """A function that predicts the loss of rows like `x`, by regression trees with these LightGBM `options`."""
    import lightgbm

    unit = binary_unit(losses)  # LightGBM holds its targets in float32
    trees = lightgbm.train(options | REPEATABLE_TREES, lightgbm.Dataset(x, losses / unit, weight=weights), n_trees)
    return lambda rows: unit * np.asarray(trees.predict(rows))


def _with_prediction(rows: Outcomes, inputs: Floats | None) -> Floats:
    return np.column_stack([rows.values] if inputs is None else [inputs, rows.values])
