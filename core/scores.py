"""The columns of `{split}_eval.csv`, computed in float64 from a whole split's predictions.

A score that is undefined, such as the accuracy of an empty group, is NaN, and worst-group scores pass over it.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

CALIBRATION_BINS = 15
_LOWER_IS_BETTER = ("mse_", "mae_", "ece", "log_loss")


def lower_is_better(column: str) -> bool:
    return column.startswith(_LOWER_IS_BETTER)


def classification_scores(
    probabilities: Floats, y: Ints, g: Ints, group_names: Sequence[str], train_counts: Ints
) -> dict[str, float]:
    n_classes = probabilities.shape[1]
    predicted = probabilities.argmax(1)
    correct = np.where(np.isfinite(probabilities).all(1), predicted == y, math.nan)
    by_group, counts = _means(correct, g, len(group_names))
    by_class, class_counts = _means(correct, y, n_classes)
    trained = train_counts > 0

    scores = {"acc_avg": correct.mean()}
    for name, accuracy, count in zip(group_names, by_group, counts, strict=True):
        scores |= {f"acc_{name}": accuracy, f"count_{name}": count}
    scores |= {
        "acc_wg": by_group[counts > 0].min(),
        "group_mean_acc": by_group[counts > 0].mean(),
        "adj_acc_avg": np.average(by_group[trained], weights=train_counts[trained]),
        "balanced_acc": by_class[class_counts > 0].mean(),
        "worst_class_acc": by_class[class_counts > 0].min(),
        "macro_f1": _macro_f1(correct, predicted, y, n_classes),
        "auroc": _auroc(probabilities, y),
        "ece": _calibration_error(probabilities.max(1), correct),
        "log_loss": -np.log(probabilities[np.arange(len(y)), y].clip(min=np.finfo(np.float64).eps)).mean(),
    }
    return {name: float(score) for name, score in scores.items()}


def regression_scores(predicted: Floats, y: Floats, g: Ints, group_names: Sequence[str]) -> dict[str, float]:
    squared, absolute = (predicted - y) ** 2, np.abs(predicted - y)
    mse, counts = _means(squared, g, len(group_names))
    mae, _ = _means(absolute, g, len(group_names))
    r = _correlations(predicted, y, g, len(group_names))

    scores = {"mse_avg": squared.mean()}
    for name, error, count in zip(group_names, mse, counts, strict=True):
        scores |= {f"mse_{name}": error, f"count_{name}": count}
    scores["mse_wg"] = mse[counts > 0].max()
    scores["r_all"] = _correlations(predicted, y, np.zeros_like(g), 1)[0]
    scores |= {f"r_{name}": value for name, value in zip(group_names, r, strict=True)}
    scores["r_wg"] = _over_defined(np.min, r)
    scores["mae_avg"] = absolute.mean()
    scores |= {f"mae_{name}": value for name, value in zip(group_names, mae, strict=True)}
    scores["mae_wg"] = mae[counts > 0].max()
    return {name: float(score) for name, score in scores.items()}


def _means(values: Floats, g: Ints, n_groups: int) -> tuple[Floats, Ints]:
    counts = np.bincount(g, minlength=n_groups)
    return np.bincount(g, values, n_groups) / np.where(counts > 0, counts, math.nan), counts


def _over_defined(reduce: Callable[[Floats], np.float64], values: Floats) -> float:
    defined = values[~np.isnan(values)]
    return float(reduce(defined)) if len(defined) else math.nan


def _macro_f1(correct: Floats, predicted: Ints, y: Ints, n_classes: int) -> float:
    """The mean over the classes that occur among the labels."""
    actual = np.bincount(y, minlength=n_classes)
    both = actual + np.bincount(predicted, minlength=n_classes)
    return float((2 * np.bincount(y, correct, n_classes)[actual > 0] / both[actual > 0]).mean())


def _auroc(probabilities: Floats, y: Ints) -> float:
    """Each class that occurs against the rest, averaged. With two classes that is the usual area."""
    classes = np.unique(y)
    if len(classes) < 2 or not np.isfinite(probabilities).all():
        return math.nan
    areas = []
    for label in [1] if probabilities.shape[1] == 2 else classes:
        positives, negatives = probabilities[y == label, label], np.sort(probabilities[y != label, label])
        beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
        areas.append(beaten.mean() / (2 * len(negatives)))
    return float(np.mean(areas))


def _calibration_error(confidence: Floats, correct: Floats) -> float:
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1), confidence)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct))


def _correlations(a: Floats, b: Floats, g: Ints, n_groups: int) -> Floats:
    def centred(values: Floats) -> Floats:
        # Subtracting one of the group's own values first makes a constant group exactly 0, and so its r undefined.
        anchors = np.zeros(n_groups)
        anchors[g] = values
        shifted = values - anchors[g]
        return shifted - _means(shifted, g, n_groups)[0][g]

    a, b = centred(a), centred(b)
    spread = np.sqrt(np.bincount(g, a * a, n_groups)) * np.sqrt(np.bincount(g, b * b, n_groups))
    return np.clip(np.bincount(g, a * b, n_groups) / np.where(spread > 0, spread, math.nan), -1, 1)
