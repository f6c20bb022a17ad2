"""Conformal sets and intervals: split conformal prediction, and its cross-validated form.

Each calibration row has a score, which says how badly a model that never saw it predicted it. With one such model this
is split conformal prediction (LAC, or absolute residuals). With one for each fold it is cross-conformal prediction for
classes (Vovk 2015), and CV+ for numbers (Barber et al. 2021).

A row's score is 1 less the probability of its class, or its absolute residual, which for a Gaussian model is in
predicted standard deviations. With `--labels` it is that of the row's least likely yes. Row weights play no part.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Gaussian, Readout

CELLS_AT_ONCE = 2_000_000


def scores_of(rows: Outcomes) -> Floats:
    """1 less the probability of the row's class, or of its least likely yes; or its residual, in any known spread."""
    if rows.task == "regression":
        centre, spread = _centre_and_spread(rows.readout, rows.values)
        return np.asarray(np.abs(rows.y - centre) / spread)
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

    def intervals(self, readout: Readout, values: Floats) -> tuple[Floats, Floats]:
        """Each row's lower and upper end. There must be enough rows for a bound."""
        centres, spreads = _centre_and_spread(readout, values)
        if len(values) == 1:
            return centres[0] - spreads[0] * self.bound, centres[0] + spreads[0] * self.bound
        place, ends = rank_for(len(self.scores), self.coverage) - 1, []
        for rows in np.array_split(np.arange(values.shape[1]), 1 + values.shape[1] * len(self.scores) // CELLS_AT_ONCE):
            centre, reach = centres.T[rows][:, self.folds], spreads.T[rows][:, self.folds] * self.scores
            ends.append([sign * np.partition(sign * centre + reach, place)[:, place] for sign in (-1, 1)])
        lower, upper = np.concatenate(ends, 1)
        return lower, upper


def _centre_and_spread(readout: Readout, values: Floats) -> tuple[Floats, Floats]:
    centres = readout.decided(values)
    return centres, values[..., 1] if isinstance(readout, Gaussian) else np.ones_like(centres)
