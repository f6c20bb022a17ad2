"""The built-in metrics of classes and of yes/no labels, in the order of their columns."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.evaluation.metrics.base import METRICS, Function, built_in, metric
from shiftzoo.evaluation.metrics.inputs import ScoreInputs, Tally, mean_of_defined, ratio, sums_by
from shiftzoo.evaluation.metrics.ranking import average_precisions, roc_areas

CLASSES, CLASSES_OR_LABELS = ["classification"], ["classification", "multilabel"]
CALIBRATION_BINS = 15
LEAST_PROBABILITY = np.finfo(np.float64).eps

of_whole_split = functools.partial(metric, higher_is_better=True, range=(0, 1), raw=True)


def _accuracy(tally: Tally) -> Floats:
    return ratio(tally.hits.sum(2), tally.true.sum(2))


def _class_f1s(tally: Tally) -> Floats:
    return ratio(2 * tally.recalls() * tally.true, tally.true + tally.decided)


def _f1(tally: Tally) -> Floats:
    f1s = _class_f1s(tally)
    return f1s[..., tally.positive] if f1s.shape[2] == 2 else mean_of_defined(f1s)


@built_in("accuracy", "acc", CLASSES_OR_LABELS, by_group=True, ending="_avg", of_tally=_accuracy, row_loss="error rate")
def accuracy(split: ScoreInputs) -> Floats:
    """The share of rows that are right. With several labels, a row counts by the share of its known ones."""
    return split.accuracies


@of_whole_split(tasks=CLASSES_OR_LABELS)
def group_mean_acc(split: ScoreInputs) -> Floats:
    """The mean of the groups' accuracies, each group that has rows counting alike."""
    return _mean_accuracy(split, (np.bincount(split.g, split.weights, len(split.group_names)) > 0) * 1)


@of_whole_split(tasks=CLASSES_OR_LABELS)
def adj_acc_avg(split: ScoreInputs) -> Floats:
    """The mean of the groups' accuracies, weighted by their sizes in training. All those groups must have rows."""
    return _mean_accuracy(split, split.train_counts)


def _mean_accuracy(split: ScoreInputs, weights: Any) -> Floats:
    by_group = METRICS["acc"].in_groups(split).compress(weights > 0, 1)
    return ratio((by_group * weights[weights > 0]).sum(1), weights.sum())


def _of_tally(title: str, stem: str, aliases: str) -> Callable[[Function], Function]:
    """`built_in`, for a function of the tally of the decided classes."""

    def register(function: Function) -> Function:
        of_split = functools.wraps(function)(lambda split: function(split.tally))
        built_in(title, stem, CLASSES, aliases=aliases, needs_classes=True, of_tally=function)(of_split)
        return function

    return register


@_of_tally("balanced accuracy", "balanced_acc", "bacc")
def balanced_accuracy(tally: Tally) -> Floats:
    """The mean recall of the classes that occur among the labels."""
    return mean_of_defined(tally.recalls())


@_of_tally("worst-class accuracy", "worst_class_acc", "worst_class_accuracy")
def worst_class_acc(tally: Tally) -> Floats:
    """The least recall of the classes that occur among the labels."""
    return np.asarray(np.fmin.reduce(tally.recalls(), 2))


@_of_tally("macro F1", "macro_f1", "f1_macro")
def macro_f1(tally: Tally) -> Floats:
    """The mean F1 of the classes that occur among the labels."""
    return mean_of_defined(_class_f1s(tally))


@built_in("F1", "f1", CLASSES_OR_LABELS, needs_classes=True, is_logged=False, of_tally=_f1)
def f1(split: ScoreInputs) -> Floats:
    """The F1 of the positive class."""
    if split.task == "classification":
        return _f1(split.tally)
    return mean_of_defined(np.stack([_f1(label.tally) for label in _labels(split)], 2))


@built_in("AUROC", "auroc", CLASSES_OR_LABELS, needs_classes=True, aliases="auc roc_auc auc_roc")
def auroc(split: ScoreInputs) -> Floats:
    """The area under the ROC curve."""
    return _of_ranking(roc_areas, split)


@built_in(
    "average precision",
    "average_precision",
    CLASSES_OR_LABELS,
    needs_classes=True,
    is_logged=False,
    aliases="ap auprc pr_auc aucpr",
)
def average_precision(split: ScoreInputs) -> Floats:
    """The mean precision at the positive rows' scores."""
    return _of_ranking(average_precisions, split)


def _of_ranking(area: Function, split: ScoreInputs) -> Floats:
    if split.task == "multilabel":
        areas = [_of_ranking(area, label) for label in _labels(split)]
    else:
        positives = [split.positive] if split.predictions.shape[2] == 2 else np.unique(split.y)
        n_groups = len(split.group_names)
        areas = [area(split.predictions[..., k], split.y == k, split.weights, split.g, n_groups) for k in positives]
    return mean_of_defined(np.stack(areas, 2))


def _labels(split: ScoreInputs) -> Iterator[ScoreInputs]:
    """Each yes/no label as a classification, in which the rows that lack it have no weight."""
    for k, y in enumerate(split.y.T):
        yes, weights = split.predictions[..., k], split.weights if y.min() >= 0 else split.row_weights * (y >= 0)
        both = np.stack([1 - yes, yes], 2)
        yield replace(split, task="classification", predictions=both, y=(y == 1) * 1, weights=weights)


@of_whole_split(tasks=CLASSES, higher_is_better=False)
def ece(split: ScoreInputs) -> Floats:
    """The expected calibration error of the likeliest class, in 15 bins of equal width."""
    likeliest = split.decisions if split.decided is None else split.predictions.argmax(2)
    confidence = split.predictions.take(
        np.arange(0, split.predictions.size, split.predictions.shape[2]).reshape(likeliest.shape) + likeliest
    )
    bins = np.linspace(0, 1, CALIBRATION_BINS + 1).searchsorted(confidence)
    gaps = sums_by(split.weighted(confidence - (likeliest == split.y)), bins, CALIBRATION_BINS + 2)
    return ratio(np.abs(gaps).sum(1), split.row_weights.sum())


@built_in("log loss", "log_loss", CLASSES_OR_LABELS, (0, math.inf), aliases="cross_entropy", row_loss="log loss")
def log_loss(split: ScoreInputs) -> Floats:
    """The mean negative log-probability of the label. With several labels, a row has the mean of its known ones."""
    p, y = split.predictions, split.y
    if split.task == "multilabel":
        return split.group_means(split.mean_of_known(-np.log(np.where(y == 1, p, 1 - p).clip(LEAST_PROBABILITY))))
    of_label = p.reshape(len(p), -1).take(np.arange(len(y)) * p.shape[2] + y, 1)
    return split.group_means(-np.log(of_label.clip(LEAST_PROBABILITY)))


@built_in(
    "Brier score",
    "brier",
    CLASSES_OR_LABELS,
    (0, 2),
    is_logged=False,
    aliases="brier_score_loss",
    row_loss="Brier score",
)
def brier(split: ScoreInputs) -> Floats:
    """The squared error of the positive class's probability. With more than two classes, the sum over them."""
    p, y = split.predictions, split.y
    if split.task == "multilabel":
        return split.group_means(split.mean_of_known((p - y) ** 2))
    return split.group_means((p[..., 1] - y) ** 2 if p.shape[2] == 2 else ((p - np.eye(p.shape[2])[y]) ** 2).sum(2))


@of_whole_split(tasks=["multilabel"])
def each_label(split: ScoreInputs) -> dict[str, Floats]:
    """`accuracy:{label}` and `auroc:{label}` for each yes/no label, over the rows in which it is known."""
    columns: dict[str, Floats] = {}
    for name, label in zip(split.classes, _labels(split.whole), strict=True):
        columns |= {f"{score.name}:{name}": score.overall(label) for score in (METRICS["acc"], METRICS["auroc"])}
    return columns
