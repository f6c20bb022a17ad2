"""Moving the decision between classes, for metrics that the likeliest class does not serve best."""

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.evaluation.metrics.inputs import ScoreInputs, Tally

MOST_CELLS = 1_000_000
"""Every threshold is tried while there are no more thresholds times groups than this."""
FEWEST_THRESHOLDS = 200
POWERS = np.linspace(0, 1.5, 16)
"""With more than two classes, a class's weight is its share of the rows to the power of minus one of these."""
_ROUNDING = 1e-12


def thresholds_for(p: Floats, n_groups: int) -> Floats:
    """Ascending thresholds, each half way between two neighbours among the probabilities `p`, 0 and 1."""
    values = np.unique(np.r_[0, p, 1])
    middles = ((values[1:] + values[:-1]) / 2)[np.diff(values) > _ROUNDING]
    most = min(len(middles), max(FEWEST_THRESHOLDS, MOST_CELLS // n_groups))
    return np.asarray(middles[np.linspace(0, len(middles) - 1, most).round().astype(int)])


def tally_at(thresholds: Floats, split: ScoreInputs, flagged: int) -> Tally:
    """The tally of one run's two classes, with a run for each of the ascending `thresholds`.

    A row gets the class at position `flagged` if that one's probability is above the threshold.
    """
    shape = len(thresholds) + 1, len(split.group_names), 2
    slots = np.ravel_multi_index((thresholds.searchsorted(split.predictions[0, :, flagged]), split.g, split.y), shape)
    running = np.bincount(slots, split.weights, np.prod(shape)).reshape(shape).cumsum(0, np.float64)
    true, below = running[-1:], running[:-1]
    first, second = (below, true - below) if flagged else (true - below, below)
    decided, hits = np.stack([first.sum(2), second.sum(2)], 2), np.stack([first[..., 0], second[..., 1]], 2)
    return Tally(true, decided, hits, split.positive)


def class_weights(shares: Floats) -> Floats:
    """The weights to try, `POWERS` x classes, each row adding up to 1. An absent class counts as the commonest."""
    weights = np.where(shares > 0, shares, shares.max()) ** -POWERS[:, None]
    return np.asarray(weights / weights.sum(1, keepdims=True))


def middle_of_best(merits: Floats) -> int | None:
    """The middle of the longest stretch of the greatest merit, or None if no merit is below another."""
    best = merits >= np.fmax.reduce(merits) - _ROUNDING
    if best.all() or not best.any():
        return None
    starts, ends = np.flatnonzero(np.diff(np.r_[False, best, False])).reshape(-1, 2).T
    longest = (ends - starts).argmax()
    return int(starts[longest] + ends[longest] - 1) // 2
