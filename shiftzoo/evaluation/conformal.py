"""Conformal sets and intervals: split conformal prediction, and its cross-validated form.

Each calibration row has a score, which says how badly a model that never saw it predicted it. With one such model this
is split conformal prediction (LAC, or absolute residuals). With one for each fold it is cross-conformal prediction for
classes (Vovk 2015), and CV+ for numbers (Barber et al. 2021).

A row's score is 1 less the probability of its class, or its residual over how far such a row's residuals reach on that
side. For a Gaussian model that reach is the predicted standard deviation. With `--labels` the score is that of the
row's least likely yes. Under `--weight`, the coverage is a share of the rows' weight.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints, effective_size
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Gaussian, Readout

CELLS_AT_ONCE = 2_000_000


def scores_of(rows: Outcomes, reaches: Floats | None = None) -> Floats:
    """1 less the probability of the row's class, or of its least likely yes; or its residual over its reach.

    `reaches` has two rows: how far below and above its prediction each row may lie, up to a common factor.
    """
    if rows.task == "regression":
        centres, below, above = _centres_and_reaches(rows.readout, rows.values, reaches)
        return np.asarray(np.maximum((centres - rows.y) / below, (rows.y - centres) / above))
    if rows.task == "multilabel":
        return np.asarray(np.where(rows.y == 1, 1 - rows.values, 0).max(1))
    return np.asarray(1 - rows.values[np.arange(len(rows)), rows.y])


def rank_for(n: int, coverage: float) -> int:
    """Which of `n` scores is the bound, counting from 1 at the least. If that is over `n`, there is no bound."""
    return math.ceil((n + 1) * coverage - 1e-9)


def least_rows(coverage: float) -> int:
    """The fewest calibration rows that give a bound."""
    return math.ceil(coverage / (1 - coverage) - 1e-9)


def guarantee(coverage: float, n: int, n_folds: int) -> float:
    """The coverage that is proven for `n_folds` folds of `n` rows, whatever the model (Barber et al., theorem 4)."""
    slack = min(2 * (1 - 1 / n_folds) / (n / n_folds + 1), (1 - n_folds / n) / (n_folds + 1))
    return max(0, 2 * coverage - 1 - slack)


@dataclass(frozen=True)
class Calibration:
    """Calibration rows' `scores`, and the fold of each. The methods take values with a first axis of folds."""

    scores: Floats
    folds: Ints
    coverage: float

    def take(self, rows: Any) -> "Calibration":
        """With only these rows."""
        return Calibration(self.scores[rows], self.folds[rows], self.coverage)

    def weighted(self, weights: Floats) -> "Calibration":
        """Rows that count alike in place of these, which have `weights`: as many as they are worth, evenly spaced."""
        if not len(weights) or np.ptp(weights) == 0:
            return self
        n = min(len(weights), max(least_rows(self.coverage), round(effective_size(weights))))
        order = self.scores.argsort()
        return self.take(order[weights[order].cumsum().searchsorted((np.arange(n) + 0.5) / n * weights.sum())])

    @property
    def bound(self) -> float:
        """The greatest score that is let in, if all rows are one fold."""
        rank = rank_for(len(self.scores), self.coverage)
        return float(np.sort(self.scores)[rank - 1]) if rank <= len(self.scores) else math.inf

    def sets(self, probabilities: Floats) -> Any:
        """For each probability, whether its class is in its row's set. A set can be empty."""
        n_lower = sum(
            np.sort(self.scores[self.folds == k]).searchsorted(1 - probability)
            for k, probability in enumerate(probabilities)
        )
        return n_lower < rank_for(len(self.scores), self.coverage)

    def intervals(self, readout: Readout, values: Floats, reaches: Floats | None = None) -> tuple[Floats, Floats]:
        """Each row's lower and upper end. There must be enough rows for a bound. `reaches` is as for `scores_of`."""
        centres, below, above = _centres_and_reaches(readout, values, reaches)
        if len(values) == 1:
            return centres[0] - below[0] * self.bound, centres[0] + above[0] * self.bound
        place, ends = rank_for(len(self.scores), self.coverage) - 1, []
        for rows in np.array_split(np.arange(values.shape[1]), 1 + values.shape[1] * len(self.scores) // CELLS_AT_ONCE):
            centre, down, up = (by_fold.T[rows][:, self.folds] for by_fold in (centres, below, above))
            lowers, uppers = centre - down * self.scores, centre + up * self.scores
            ends.append([-np.partition(-lowers, place)[:, place], np.partition(uppers, place)[:, place]])
        lower, upper = np.concatenate(ends, 1)
        return lower, upper


def _centres_and_reaches(readout: Readout, values: Floats, reaches: Floats | None) -> tuple[Floats, ...]:
    """The predictions, and the reach below and above each, all of one shape."""
    centres = readout.decided(values)
    usual = values[..., 1] if isinstance(readout, Gaussian) else np.ones(1)
    return tuple(np.broadcast_arrays(centres, *((usual, usual) if reaches is None else reaches)))
