"""Decision trees whose answers are averaged."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.predictors.table import TablePredictor, as_logits

FIRST_LEVELS, LEVELS_AT_ONCE = 12, 4
"""How far rows descend, at first and later, before those that have reached a leaf are set aside."""


class ForestPredictor(TablePredictor):
    """Its state lists the nodes of all trees in a row. Runs of earlier releases lack the last two.

    roots:            each tree's first node.
    feature:          the input that a node tests. It is negative in a leaf.
    threshold:        a row goes to the first child if that input is at most this, and otherwise to the second.
    children:         nodes x 2.
    value:            nodes x outputs: a leaf's share of each class, or its mean.
    missing_first:    whether a row whose input is NaN goes to the first child.
    category_values:  for each category column, the number that stands for each code, and lastly for NaN.
    """

    encoding = "codes"

    def forward(self, x: Floats) -> Floats:
        x = with_category_values(x, self.learned.get("category_values", []))
        x = x.astype(np.float32 if ((x.astype(np.float32) == x) | np.isnan(x)).all() else x.dtype)  # if that is exact
        both = np.stack([np.fmax(x, -np.inf), np.fmin(x, np.inf)], axis=2).reshape(len(x), -1)
        roots, value = self.learned["roots"], self.learned["value"]
        total = np.zeros((len(x), value.shape[1]))
        for some in np.array_split(roots, -(-len(roots) * len(x) // 16_384)):  # few enough for the processor's cache
            for leaves in self._leaves(both, some):
                total += value.take(leaves, 0)
        return total / len(roots) if self.classes is None else as_logits(total / len(roots))

    def is_thread_safe(self) -> bool:
        return True

    def _leaves(self, both: Floats, roots: Ints) -> Ints:
        """Trees x rows: where each row ends. `both` has each input twice, with gaps as -inf and as inf."""
        column, threshold, children, is_inner = self._steps
        inputs, at = both.ravel(), np.repeat(2 * roots.astype(np.intp), len(both))
        starts = np.tile(np.arange(len(both)) * both.shape[1], len(roots))
        ends, moving, n_levels = at.copy(), np.arange(len(at)), FIRST_LEVELS
        while len(at):
            for _ in range(n_levels):  # "wrap" is the quickest mode, and no index is out of range
                at += inputs.take(column.take(at, mode="wrap") + starts, mode="wrap") > threshold.take(at, mode="wrap")
                at = children.take(at, mode="wrap")
            ends[moving], inner, n_levels = at, np.flatnonzero(is_inner.take(at)), LEVELS_AT_ONCE
            at, moving, starts = at.take(inner), moving.take(inner), starts.take(inner)
        return ends.reshape(-1, len(both)) // 2

    @cached_property
    def _steps(self) -> tuple[Ints, Floats, Ints, NDArray[np.bool_]]:
        """At twice a node's index: its column of `both`, its threshold, its two children, and whether it is no leaf.

        Children are given by twice their index too, and a leaf is its own child.
        """
        feature = self.learned["feature"].astype(np.intp)
        column = 2 * np.maximum(feature, 0) + ~self.learned.get("missing_first", np.True_)
        children = np.where(feature[:, None] < 0, np.arange(len(feature))[:, None], self.learned["children"])
        return column.repeat(2), self.learned["threshold"].repeat(2), 2 * children.ravel(), (feature >= 0).repeat(2)


def with_category_values(x: Floats, category_values: list[Floats]) -> Floats:
    """A copy of `x` in which the codes, its last inputs, are replaced by the numbers that stand for them."""
    x = x.copy()
    for column, values in enumerate(category_values, x.shape[1] - len(category_values)):
        x[:, column] = values[np.nan_to_num(x[:, column], nan=-1).astype(np.intp)]
    return x
