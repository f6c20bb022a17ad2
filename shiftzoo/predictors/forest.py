"""Decision trees whose answers are averaged."""

from functools import cached_property

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.predictors.table import TablePredictor, as_logits

LEVELS_AT_ONCE = 4
"""How far rows descend before those that have reached a leaf are set aside."""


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
        both = np.hstack([np.where(np.isnan(x), gap, x) for gap in (-np.inf, np.inf)]).ravel()
        roots, threshold, value = (self.learned[name] for name in ("roots", "threshold", "value"))
        feature, children = self._steps
        column = np.maximum(feature, 0) + x.shape[1] * ~self.learned.get("missing_first", np.True_)
        total = np.zeros((len(x), value.shape[1]))
        for some in np.array_split(roots, -(-len(roots) * len(x) // 16_384)):  # few enough for the processor's cache
            nodes = np.repeat(some, len(x)).astype(np.intp)  # where each row stands in each tree
            moving = np.arange(len(nodes))
            while len(moving):
                at, starts = nodes[moving], moving % len(x) * 2 * x.shape[1]
                for _ in range(LEVELS_AT_ONCE):
                    at = children[2 * at + (both[starts + column[at]] > threshold[at])]
                nodes[moving], moving = at, moving[feature[at] >= 0]
            for leaves in nodes.reshape(-1, len(x)):
                total += value.take(leaves, 0)
        return total / len(roots) if self.classes is None else as_logits(total / len(roots))

    @cached_property
    def _steps(self) -> tuple[Ints, Ints]:
        """`feature`, and `children` in one row, with each leaf as its own child."""
        feature = self.learned["feature"].astype(np.intp)
        return feature, np.where(
            feature[:, None] < 0, np.arange(len(feature))[:, None], self.learned["children"]
        ).ravel()


def with_category_values(x: Floats, category_values: list[Floats]) -> Floats:
    """A copy of `x` in which the codes, its last inputs, are replaced by the numbers that stand for them."""
    x = x.copy()
    for column, values in enumerate(category_values, x.shape[1] - len(category_values)):
        x[:, column] = values[np.nan_to_num(x[:, column], nan=-1).astype(np.intp)]
    return x
