"""What metrics are computed from, and the arithmetic that they share."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shiftzoo.core.arrays import Floats, Ints

WHOLE_SPLIT = "the whole split"


class Tally(NamedTuple):
    """The weight of the rows that have each class, that are given it, and both. Each is runs x groups x classes."""

    true: Floats
    decided: Floats
    hits: Floats
    positive: int = 1
    """Of two classes, the position of the one of interest."""

    def recalls(self) -> Floats:
        """Each class's recall. It is NaN for a class that a group lacks, and in a group of one class."""
        has_two = (self.true > 0).sum(2, keepdims=True) > 1
        return ratio(self.hits, self.true * has_two)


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
        decided: each row's class, runs x rows, if that is not simply the likeliest.
        positive: of two classes, the index of the one of interest.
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
    decided: Ints | None = None
    positive: int = 1

    def take(self, rows: Ints) -> "ScoreInputs":
        """The same of some rows."""
        return replace(
            self,
            predictions=self.predictions[:, rows],
            y=self.y[rows],
            g=self.g[rows],
            nll=None if self.nll is None else self.nll[:, rows],
            weights=None if self.weights is None else self.weights[rows],
            decided=None if self.decided is None else self.decided[:, rows],
        )

    @cached_property
    def row_weights(self) -> Floats:
        """Each row's weight, which is 1 without `--weight`."""
        return np.ones(len(self.g)) if self.weights is None else self.weights

    @cached_property
    def whole(self) -> "ScoreInputs":
        """The same rows as one group. It shares what has been worked out for each row."""
        whole = copy.copy(self)
        whole.g, whole.group_names, whole.train_counts = np.zeros_like(self.g), [WHOLE_SPLIT], np.ones(1)
        vars(whole).pop("tally", None)
        vars(whole).pop("accuracies", None)
        return whole

    @cached_property
    def is_finite(self) -> Any:
        """Whether all of a run's predictions are finite, for each run."""
        return np.isfinite(self.predictions).reshape(len(self.predictions), -1).all(1)

    @cached_property
    def decisions(self) -> Any:
        """The class that is decided on, runs x rows; or each yes/no label, at a threshold of 0.5."""
        if self.decided is not None:
            return self.decided
        return self.predictions > 0.5 if self.task == "multilabel" else self.predictions.argmax(2)

    @cached_property
    def right(self) -> Floats:
        """`share_right` for each run and row."""
        return share_right(self.decisions, self.y)

    @cached_property
    def accuracies(self) -> Floats:
        """Runs x groups."""
        return self.group_means(self.right)

    @cached_property
    def tally(self) -> Tally:
        """That of the decided classes."""
        n_groups, n_classes, weights = len(self.group_names), self.predictions.shape[2], self.row_weights

        def sums(values: Floats, classes: Ints) -> Floats:
            return sums_by(values, self.g * n_classes + classes, n_groups * n_classes).reshape(-1, n_groups, n_classes)

        decided = sums(np.broadcast_to(weights, self.decisions.shape), self.decisions)
        return Tally(sums(weights[None], self.y), decided, sums(self.weighted(self.right), self.y), self.positive)

    def weighted(self, values: Floats) -> Floats:
        """`values` times the rows' weights."""
        return values if self.weights is None else values * self.weights

    def group_means(self, values: Floats) -> Floats:
        """Each group's weighted mean, from runs x rows to runs x groups. It is NaN for a group with no weight."""
        if self.group_names == [WHOLE_SPLIT]:  # a sum in pairs rounds less than the running sums below
            return ratio(self.weighted(values).sum(1, keepdims=True), self.row_weights.sum())
        n_groups = len(self.group_names)
        return ratio(sums_by(self.weighted(values), self.g, n_groups), np.bincount(self.g, self.weights, n_groups))

    def mean_of_known(self, values: Floats) -> Floats:
        """From runs x rows x labels to runs x rows, leaving out the labels that are gaps."""
        known = self.y >= 0
        return ratio((values * known).sum(2), known.sum(1))


def share_right(decisions: Any, y: Any) -> Floats:
    """For each row: 1 if its class is right and otherwise 0, or the share of its known labels that are right."""
    return ratio((decisions == y).sum(-1), (y >= 0).sum(1)) if y.ndim == 2 else (decisions == y).astype(np.float64)


def ratio(a: Any, b: Any) -> Floats:
    """`a / b`, and NaN where `b` is not positive."""
    return np.asarray(a / np.where(b > 0, b, math.nan))


def mean_of_defined(values: Floats) -> Floats:
    """The mean along the last axis of the values that are not NaN."""
    return ratio(np.nansum(values, -1), (~np.isnan(values)).sum(-1))


def sums_by(values: Floats | None, g: Ints, n_groups: int) -> Floats:
    """Sum `values` (runs x rows) by group, giving runs x groups. With no values, count the rows.

    `g` holds each row's group: runs x rows, or with values one row for all the runs.
    """
    n_runs = len(g if values is None else values)
    slots = g if n_runs == 1 else g + n_groups * np.arange(n_runs)[:, None]
    sums: Any = np.bincount(slots.ravel(), None if values is None else values.ravel(), n_runs * n_groups)
    return np.asarray(sums.reshape(n_runs, n_groups))
