"""The built-in metrics of classes and of yes/no labels, in the order of their columns."""

import functools
import math

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.evaluation.metrics.base import metric
from shiftzoo.evaluation.metrics.inputs import ScoreInputs, across, group_columns, mean_of_rows, roc_area, sums_by

CALIBRATION_BINS = 15
_EDGES = np.linspace(0, 1, CALIBRATION_BINS + 1)

_fraction = functools.partial(metric, higher_is_better=True, range=(0, 1), raw=True)


@_fraction(tasks=["classification", "multilabel"], by_group=True)
def acc(split: ScoreInputs) -> dict[str, Floats]:
    """Accuracy over all rows, in each group with its size, and in the worst group."""
    by_group, counts = split.group_accuracy
    columns = group_columns("acc", by_group, split.group_names, counts)
    worst = across(by_group.compress(split.filled, 1), np.min)
    return {"acc_avg": mean_of_rows(split.correct, split.weights), **columns, "acc_wg": worst}


@_fraction(tasks=["classification", "multilabel"])
def group_mean_acc(split: ScoreInputs) -> Floats:
    """The mean of the groups' accuracies, each group that has rows counting alike."""
    return across(split.group_accuracy[0].compress(split.filled, 1), np.mean)


@_fraction(tasks=["classification", "multilabel"])
def adj_acc_avg(split: ScoreInputs) -> Floats:
    """The mean of the groups' accuracies, weighted by their sizes in training."""
    (by_group, _), sizes = split.group_accuracy, split.train_counts
    return np.asarray((by_group.compress(sizes > 0, 1) * sizes[sizes > 0]).sum(1) / sizes.sum())


@_fraction(tasks=["classification"])
def balanced_acc(split: ScoreInputs) -> Floats:
    """The mean recall of the classes that occur among the labels."""
    return across(split.recall, np.mean)


@_fraction(tasks=["classification"])
def worst_class_acc(split: ScoreInputs) -> Floats:
    """The least recall of the classes that occur among the labels."""
    return across(split.recall, np.min)


@_fraction(tasks=["classification"])
def macro_f1(split: ScoreInputs) -> Floats:
    """The mean F1 of the classes that occur among the labels."""
    decided, n_true = split.decisions, np.bincount(split.y, split.weights)
    weights = None if split.weights is None else np.broadcast_to(split.weights, decided.shape)
    n_decided = sums_by(weights, decided, split.predictions.shape[2]).take(np.flatnonzero(n_true), 1)
    return across(2 * split.recall * n_true[n_true > 0] / (n_true[n_true > 0] + n_decided), np.mean)


@_fraction(tasks=["classification", "multilabel"])
def auroc(split: ScoreInputs) -> Floats:
    """The area under the ROC curve: the mean over classes, each against the rest, or over the labels that have one."""
    if split.task == "multilabel":
        area = np.mean(list(split.label_areas.values()), 0) if split.label_areas else math.nan
    else:
        classes = np.flatnonzero(np.bincount(split.y, split.weights))
        positive = [1] if split.predictions.shape[2] == 2 else classes
        areas = [
            roc_area(split.predictions[:, :, k], split.y == k, split.weights) for k in positive if len(classes) > 1
        ]
        area = np.stack(areas, 1).mean(1) if areas else math.nan
    return np.where(np.isnan(split.correct.sum(1)), math.nan, area)


@_fraction(tasks=["classification"], higher_is_better=False)
def ece(split: ScoreInputs) -> Floats:
    """The expected calibration error of the top class, in bins of equal width."""
    (likeliest, confidence), weights = split.top_class, split.row_weights
    gaps = sums_by((confidence - (likeliest == split.y)) * weights, _EDGES.searchsorted(confidence), len(_EDGES) + 1)
    return np.asarray(np.abs(gaps).sum(1) / (weights.sum() or math.nan))


@metric(tasks=["classification", "multilabel"], higher_is_better=False, range=(0, math.inf), raw=True)
def log_loss(split: ScoreInputs) -> Floats:
    """The mean negative log-probability of the label. With several labels, a row has the mean of its known ones."""
    return mean_of_rows(split.surprise, split.weights)


@_fraction(tasks=["multilabel"])
def accuracy(split: ScoreInputs) -> dict[str, Floats]:
    """`accuracy:{label}` and `auroc:{label}` for each yes/no label, over the rows in which it is known."""
    columns, undefined = {}, np.full(len(split.predictions), math.nan)
    for k, label in enumerate(split.classes):
        rows = np.flatnonzero((split.y[:, k] >= 0) & (split.row_weights > 0))
        right, weights = split.correct_labels[:, rows, k], None if split.weights is None else split.weights[rows]
        columns[f"accuracy:{label}"] = np.average(right, 1, weights) if len(rows) else undefined
        columns[f"auroc:{label}"] = split.label_areas.get(k, undefined)
    return columns
