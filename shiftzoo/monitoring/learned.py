"""Which new rows a model has learned from, and so from which period on it is judged."""

import numpy as np
import pandas as pd
from scipy import stats

from shiftzoo.core.arrays import Ints
from shiftzoo.data.digests import without_labels
from shiftzoo.data.io.column import Mask
from shiftzoo.monitoring.observed import Observed
from shiftzoo.monitoring.timeline import Timeline
from shiftzoo.predictors.reference import Reference

COMMON_REPEATS, STRAY_ROWS = 0.1, 10


def trained_on(reference: Reference, digests: Ints, g: Ints) -> Mask:
    """Which of these labelled rows the model learned from, as far as the run can tell. `g` has each one's period.

    Different cases can have equal rows. So none of a period counts unless more are equal to training rows than chance
    explains; and where such repeats are common in training, unless these could all have been copied from there.
    """
    if reference.by_position or reference.training_keys is None or not len(reference.training_keys):
        return np.zeros(len(digests), bool)
    keys, counts = np.unique(reference.training_keys, return_counts=True)
    places = keys.searchsorted(digests).clip(max=len(keys) - 1)
    n_equal = np.where(keys[places] == digests, counts[places], 0)
    sizes, n_single = np.bincount(g), np.bincount(g, n_equal == 1)
    # By Good and Turing, a fresh row equals one that occurs once about as often as a training row has just one twin.
    chance = min(1, 2 * (2 * (counts == 2).sum() + (counts > 1).any()) / counts.sum())
    is_beyond_chance = (n_single > sizes // 1000) & (stats.binom.sf(n_single - 1, sizes, chance) < 1e-3)
    if is_beyond_chance.any() and counts[counts > 1].sum() > COMMON_REPEATS * counts.sum():
        uses = pd.Series(digests).groupby([g, digests]).transform("size").to_numpy()
        is_beyond_chance &= np.bincount(g, uses > n_equal) == 0
    return np.asarray((n_equal > 0) & is_beyond_chance[g])


def last_learned(timeline: Timeline, is_learned: Mask, is_labelled: Mask) -> int:
    """The position of the last period that the model learned from, or 0. A few stray rows in it are not enough."""
    n_learned, n_labelled = (np.bincount(timeline.g, own)[: len(timeline.names)] for own in (is_learned, is_labelled))
    return int(np.flatnonzero((n_learned > 0) & (n_learned >= np.minimum(STRAY_ROWS, n_labelled / 2))).max(initial=0))


def last_adapted_to(timeline: Timeline, new: Observed, adapted: Reference) -> int:
    """The same for the rows that a run was `adapted` with, by their inputs alone. Their labels may be kept elsewhere.

    Each counts where it first occurs, since later rows may equal it by chance.
    """
    if new.digests is None or adapted.held_out is None or adapted.held_out_keys is None:
        return 0
    sought = np.unique(without_labels(adapted.held_out_keys, adapted.held_out.y))
    digests = without_labels(new.digests, new.outcomes.y)
    is_found = np.isin(digests, sought) & timeline.in_period
    firsts = pd.Series(timeline.g[is_found]).groupby(digests[is_found]).min()
    return int(firsts.quantile(0.9, interpolation="lower")) if len(firsts) > len(sought) / 2 else 0
