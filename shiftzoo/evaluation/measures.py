"""The metrics that can be a headline, each computed for all runs and groups at once, as runs x groups.

With two classes the positive one is the second. With more, F1, AUROC and average precision are the mean over the
classes that a group has, each against the rest, and with several labels the mean over those.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.evaluation.metrics.inputs import ScoreInputs, sums_by
from shiftzoo.evaluation.metrics.ranking import average_precisions, roc_areas
from shiftzoo.evaluation.metrics.regression import centred, correlations

CLASSES, YES_OR_NO, NUMBERS = ("classification",), ("classification", "multilabel"), ("regression",)


class Tally(NamedTuple):
    """The weight of the rows that have each class, that are given it, and both: runs x groups x classes."""

    true: Floats
    decided: Floats
    hits: Floats

    @classmethod
    def of(cls, split: ScoreInputs) -> "Tally":
        """The tally of a classification."""
        n_groups, n_classes, weights = len(split.group_names), split.predictions.shape[2], split.row_weights

        def sums(values: Floats, classes: Any) -> Floats:
            return sums_by(values, split.g * n_classes + classes, n_groups * n_classes).reshape(-1, n_groups, n_classes)

        decided = sums(np.broadcast_to(weights, split.decisions.shape), split.decisions)
        return cls(sums(weights[None], split.y), decided, sums(weights * (split.decisions == split.y), split.y))

    def accuracy(self) -> Floats:
        """The share of rows that are right."""
        return _ratio(self.hits.sum(2), self.true.sum(2))

    def balanced_accuracy(self) -> Floats:
        """The mean recall."""
        return _mean_of_defined(self._of_mixed_groups(_ratio(self.hits, self.true)))

    def worst_class(self) -> Floats:
        """The least recall."""
        return np.asarray(np.fmin.reduce(self._of_mixed_groups(_ratio(self.hits, self.true)), 2))

    def macro_f1(self) -> Floats:
        """The mean F1."""
        return _mean_of_defined(self._f1s())

    def f1(self) -> Floats:
        """The F1 of the second of two classes, and otherwise the mean."""
        return self._f1s()[..., 1] if self.true.shape[2] == 2 else self.macro_f1()

    def _f1s(self) -> Floats:
        return self._of_mixed_groups(_ratio(2 * self.hits, self.true + self.decided))

    def _of_mixed_groups(self, values: Floats) -> Floats:
        """NaN for a class that a group lacks, and for a group of one class."""
        occurs = self.true > 0
        return np.where(occurs & (occurs.sum(2, keepdims=True) > 1), values, math.nan)


@dataclass(frozen=True)
class Measure:
    """A metric with its names."""

    title: str
    spellings: str
    """Its other names, with spaces between. The first is the one in the eval files."""
    tasks: tuple[str, ...]
    higher_is_better: bool
    by_group: Callable[[ScoreInputs], Floats]
    needs_classes: bool = False
    """Whether it is undefined on rows of one class."""
    of_tally: Callable[[Tally], Floats] | None = None
    """Set if it judges the decided classes alone."""


def _ratio(a: Floats, b: Floats) -> Floats:
    return a / np.where(b > 0, b, math.nan)


def _mean_of_defined(values: Floats) -> Floats:
    return _ratio(np.nansum(values, 2), (~np.isnan(values)).sum(2))


def _mean_of(rows: Callable[[ScoreInputs], Floats]) -> Callable[[ScoreInputs], Floats]:
    return lambda split: split.group_means(rows(split))[0]


def _questions(split: ScoreInputs) -> Iterator[tuple[Floats, Any, Floats]]:
    """For each class or label that is asked about: its probabilities, which rows have it, and the rows' weights."""
    if split.task == "multilabel":
        for k, y in enumerate(split.y.T):
            yield split.predictions[..., k], y == 1, split.row_weights * (y >= 0)
    else:
        for k in [1] if split.predictions.shape[2] == 2 else np.unique(split.y):
            yield split.predictions[..., k], split.y == k, split.row_weights


def _over_questions(answer: Callable[..., Floats], split: ScoreInputs) -> Floats:
    return _mean_of_defined(np.stack([answer(*it, split.g, len(split.group_names)) for it in _questions(split)], 2))


def _f1(split: ScoreInputs) -> Floats:
    def of_label(p: Floats, is_yes: Any, weights: Floats, g: Any, n_groups: int) -> Floats:
        both = np.stack([1 - p, p], 2)
        label = ScoreInputs(CLASSES[0], both, is_yes * 1, g, split.group_names, split.train_counts, weights=weights)
        return Tally.of(label).f1()

    return _over_questions(of_label, split) if split.task == "multilabel" else Tally.of(split).f1()


def _brier(split: ScoreInputs) -> Floats:
    """As in scikit-learn: from 0 to 1 for two classes, and the sum over the classes, up to 2, for more."""
    p, y = split.predictions, split.y
    if split.task == "multilabel":
        return split.mean_of_known((p - y) ** 2)
    return np.asarray((p[..., 1] - y) ** 2 if p.shape[2] == 2 else ((p - np.eye(p.shape[2])[y]) ** 2).sum(2))


_mse = _mean_of(lambda split: (split.predictions - split.y) ** 2)


def _r2(split: ScoreInputs) -> Floats:
    """Against each group's own mean, so it is undefined where the target is constant."""
    variance, _ = split.group_means(centred(split.y[None], split.g, len(split.group_names), split.weights) ** 2)
    return 1 - _ratio(_mse(split), variance)


def _of_recalls(title: str, spellings: str, of_tally: Callable[[Tally], Floats]) -> Measure:
    return Measure(title, spellings, CLASSES, True, lambda split: of_tally(Tally.of(split)), True, of_tally)


def _of_ranks(title: str, spellings: str, answer: Callable[..., Floats]) -> Measure:
    return Measure(title, spellings, YES_OR_NO, True, functools.partial(_over_questions, answer), True)


MEASURES = {
    "accuracy": Measure("accuracy", "acc", YES_OR_NO, True, _mean_of(lambda it: it.correct), False, Tally.accuracy),
    "balanced_accuracy": _of_recalls("balanced accuracy", "balanced_acc bacc", Tally.balanced_accuracy),
    "worst_class_acc": _of_recalls("worst-class accuracy", "worst_class_acc worst_class_accuracy", Tally.worst_class),
    "macro_f1": _of_recalls("macro F1", "macro_f1 f1_macro", Tally.macro_f1),
    "f1": Measure("F1", "f1", YES_OR_NO, True, _f1, True, Tally.f1),
    "auroc": _of_ranks("AUROC", "auroc auc roc_auc auc_roc", roc_areas),
    "average_precision": _of_ranks("average precision", "average_precision ap auprc pr_auc aucpr", average_precisions),
    "log_loss": Measure("log loss", "log_loss cross_entropy", YES_OR_NO, False, _mean_of(lambda it: it.surprise)),
    "brier": Measure("Brier score", "brier brier_score_loss", YES_OR_NO, False, _mean_of(_brier)),
    "mse": Measure("MSE", "mse mean_squared_error", NUMBERS, False, _mse),
    "rmse": Measure("RMSE", "rmse root_mean_squared_error", NUMBERS, False, lambda it: np.sqrt(_mse(it))),
    "mae": Measure("MAE", "mae mean_absolute_error", NUMBERS, False, _mean_of(lambda it: abs(it.predictions - it.y))),
    "r2": Measure("R squared", "r2 r_squared", NUMBERS, True, _r2),
    "r": Measure("Pearson's r", "r pearson", NUMBERS, True, lambda it: correlations(it, it.g, len(it.group_names))),
}
