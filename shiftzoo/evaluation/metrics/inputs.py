"""What metrics are computed from, and the arithmetic that they share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.evaluation.metrics.ranking import roc_areas

_LEAST_PROBABILITY = np.finfo(np.float64).eps


@dataclass
class ScoreInputs:
    """One split's labels and groups, with the predictions of one run or of a stack of runs.

    Attributes:
        task: classification, multilabel or regression.
        predictions: probabilities, runs x rows x classes (or labels); or values in the target's units, runs x rows.
        y: class indices; 1, 0 or -1 (a gap) for each label; or values in the target's units.
        g: each row's group, as an index into `group_names`.
        group_names: as they are written in a column's name.
        train_counts: each group's number of training rows, or the sum of their weights.
        classes: the names of the classes or labels.
        nll: each row's negative log-likelihood, runs x rows, if a regression has a likelihood.
        weights: each row's weight, with `--weight`.
        decide: turns probabilities into classes, if a row's class is not simply the likeliest.
    """

    task: str
    predictions: Floats
    y: Any
    g: Ints
    group_names: Sequence[str]
    train_counts: Ints | Floats
    classes: Sequence[str] = ()
    nll: Floats | None = None
    weights: Floats | None = None
    decide: Callable[[Floats], Ints] | None = None

    def take(self, rows: Ints) -> "ScoreInputs":
        """The same of some rows."""
        nll, weights = None if self.nll is None else self.nll[:, rows], self.weights
        taken = {"predictions": self.predictions[:, rows], "y": self.y[rows], "g": self.g[rows], "nll": nll}
        return replace(self, **taken, weights=None if weights is None else weights[rows])

    @cached_property
    def row_weights(self) -> Floats:
        """Each row's weight, which is 1 without `--weight`."""
        return np.ones(len(self.g)) if self.weights is None else self.weights

    @cached_property
    def filled(self) -> Any:
        """Whether each group has a row that counts."""
        return np.bincount(self.g, self.weights, len(self.group_names)) > 0

    def group_means(self, values: Floats) -> tuple[Floats, Floats]:
        """Each group's weighted mean of `values` (runs x rows) and its number of rows, each runs x groups."""
        return means_by(values, self.g, len(self.group_names), self.weights)

    @cached_property
    def top_class(self) -> tuple[Ints, Floats]:
        """The likeliest class and its probability, each runs x rows. A NaN counts as the likeliest."""
        predicted, flat = self.predictions.argmax(2), self.predictions.reshape(-1, self.predictions.shape[2])
        return predicted, flat[np.arange(len(flat)), predicted.ravel()].reshape(predicted.shape)

    @cached_property
    def decisions(self) -> Ints:
        """The class that is decided on, runs x rows."""
        return self.top_class[0] if self.decide is None else self.decide(self.predictions)

    @cached_property
    def correct(self) -> Floats:
        """Runs x rows: 1 or 0, or the share of a row's known labels that are right. NaN without a prediction."""
        if self.task == "multilabel":
            return self.mean_of_known(self.correct_labels)
        return np.where(np.isfinite(self.top_class[1]), self.decisions == self.y, math.nan)

    @cached_property
    def surprise(self) -> Floats:
        """Runs x rows: the negative log-probability of the label, or its mean over a row's known labels."""
        p, y = self.predictions, self.y
        if self.task == "multilabel":
            return self.mean_of_known(-np.log(np.maximum(np.where(y == 1, p, 1 - p), _LEAST_PROBABILITY)))
        of_label = p.reshape(len(p), -1).take(np.arange(len(y)) * p.shape[2] + y, 1)
        return np.asarray(-np.log(np.maximum(of_label, _LEAST_PROBABILITY)))

    @cached_property
    def correct_labels(self) -> Floats:
        """Runs x rows x labels: whether each yes/no label is right, at a threshold of 0.5."""
        return np.where(np.isfinite(self.predictions), (self.predictions > 0.5) == self.y, math.nan)

    @cached_property
    def group_accuracy(self) -> tuple[Floats, Floats]:
        """Each group's accuracy and its number of rows, each runs x groups."""
        return self.group_means(self.correct)

    @cached_property
    def recall(self) -> Floats:
        """The recall of the classes that occur among the labels, runs x those classes."""
        recall, _ = means_by(self.correct, self.y, self.predictions.shape[2], self.weights)
        return recall.compress(np.bincount(self.y, self.weights) > 0, 1)

    @cached_property
    def label_areas(self) -> dict[int, Floats]:
        """Each run's area under the ROC curve, by the index of the label, for those that have both a yes and a no."""
        areas = {}
        for k, y in enumerate(self.y.T):
            known = (y >= 0) & (self.row_weights > 0)
            if (y[known] == 0).any() and (y[known] == 1).any():
                weights = None if self.weights is None else self.weights[known]
                areas[k] = roc_area(self.predictions[:, known, k], y[known] == 1, weights)
        return areas

    def mean_of_known(self, values: Floats) -> Floats:
        """From runs x rows x labels to runs x rows, leaving out the labels that are gaps."""
        known = self.y >= 0
        return np.asarray((values * known).sum(2) / known.sum(1))


def mean_of_rows(values: Floats, weights: Floats | None) -> Floats:
    """Each run's weighted mean, from runs x rows. NaN if no row has any weight."""
    return np.asarray(values.mean(1) if weights is None else (values * weights).sum(1) / (weights.sum() or math.nan))


def sums_by(values: Floats | None, g: Ints, n_groups: int) -> Floats:
    """Sum `values` (runs x rows) by group, giving runs x groups. With no values, count the rows.

    `g` holds each row's group: runs x rows, or with values one row for all the runs.
    """
    n_runs = len(g if values is None else values)
    slots = g if n_runs == 1 else g + n_groups * np.arange(n_runs)[:, None]
    sums: Any = np.bincount(slots.ravel(), None if values is None else values.ravel(), n_runs * n_groups)
    table: Floats = sums.reshape(n_runs, n_groups)
    return table


def means_by(values: Floats, g: Ints, n_groups: int, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """The mean of `values` in each group, NaN for one with no weight, and its number of rows. See `sums_by`."""
    counts = sums_by(None, g, n_groups) if g.ndim == 2 else sums_by(None, g[None], n_groups).repeat(len(values), 0)
    totals = counts
    if weights is not None:
        values, totals = (
            values * weights,
            sums_by(np.broadcast_to(weights, g.shape).reshape(-1, len(weights)), g, n_groups),
        )
    return sums_by(values, g, n_groups) / np.where(totals > 0, totals, math.nan), counts


def across(values: Floats, reduce: Callable[..., Any]) -> Floats:
    """`reduce` over the groups or classes of `values` (runs x those), or NaN if there are none."""
    return np.asarray(reduce(values, 1)) if values.shape[1] else np.full(len(values), math.nan)


def roc_area(scores: Floats, is_positive: Any, weights: Floats | None = None) -> Floats:
    """For each run in `scores` (runs x rows), the chance that a positive row outscores a negative. Ties count half."""
    if weights is not None:
        return roc_areas(scores, is_positive, weights, np.zeros(len(weights), int), 1)[:, 0]
    positives, negatives = (np.sort(scores.compress(rows, 1)) for rows in (is_positive, ~is_positive))
    beaten = [
        (others.searchsorted(own, "left") + others.searchsorted(own, "right")).sum()
        for own, others in zip(positives, negatives, strict=True)
    ]
    return np.asarray(np.array(beaten) / positives.shape[1] / (2 * negatives.shape[1]))


def group_columns(
    name: str, values: Floats, group_names: Sequence[str], counts: Floats | None = None
) -> dict[str, Floats]:
    """A column `{name}_{group}` for each group, from runs x groups. With `counts`, `count_{group}` follows each."""
    columns = {}
    for k, group in enumerate(group_names):
        columns[f"{name}_{group}"] = values[:, k]
        if counts is not None:
            columns[f"count_{group}"] = counts[:, k]
    return columns
