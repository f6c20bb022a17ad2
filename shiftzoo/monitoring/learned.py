"""Which new rows a model has learned from, and so from which period on it is judged."""

import numpy as np
import pandas as pd
from scipy import special

from shiftzoo.core.arrays import Ints
from shiftzoo.data.digests import without_labels
from shiftzoo.data.io.column import Mask
from shiftzoo.monitoring.observed import Observed
from shiftzoo.monitoring.timeline import Timeline
from shiftzoo.predictors.reference import Reference

COMMON_REPEATS, STRAY_ROWS = 0.1, 10


def learned(new: Observed, timeline: Timeline, reference: Reference, is_adapted: bool) -> tuple[Mask, int]:
    """The labelled rows that the model learned from, and the position of the last period that it did, or 0.

    The rows that it was adapted with are also sought by their inputs alone, since their labels may be kept elsewhere.
    """
    is_learned, labelled = np.zeros(len(timeline.g), bool), new.is_labelled
    if new.digests is None:
        return is_learned, 0
    is_learned[labelled] = trained_on(reference, new.digests[labelled], timeline.g[labelled])
    if not timeline.names:
        return is_learned, 0
    last = _last_period(timeline, is_learned & _are_first(new.digests, timeline.g), labelled) if is_learned.any() else 0
    if is_adapted and reference.held_out is not None and reference.held_out_keys is not None:
        known = without_labels(reference.held_out_keys, reference.held_out.y)
        inputs = without_labels(new.digests, new.outcomes.y)
        is_copy = _copies(known, inputs, timeline.g) & _are_first(inputs, timeline.g)
        # Where rows are often equal, only a period that has just those rows can be told: its digests add up alike.
        is_copy |= pd.Series(inputs).groupby(timeline.g).transform("sum").to_numpy() == known.sum()
        last = max(last, _last_period(timeline, is_copy, timeline.in_period))
    return is_learned, last


def trained_on(reference: Reference, digests: Ints, g: Ints) -> Mask:
    """Which of these labelled rows the model learned from, as far as the run can tell. `g` has each one's period."""
    if reference.by_position or reference.training_keys is None or not len(reference.training_keys):
        return np.zeros(len(digests), bool)
    return _copies(reference.training_keys, digests, g)


def _copies(known: Ints, digests: Ints, g: Ints) -> Mask:
    """Which of the rows with these `digests` were copied from the `known` ones. `g` has each one's period.

    Different cases can have equal rows. So none of a period counts unless more are equal to known rows than chance
    explains; and where such repeats are common among those, unless these could all have been copied from there.
    """
    keys, counts = np.unique(known, return_counts=True)
    places = keys.searchsorted(digests).clip(max=len(keys) - 1)
    n_equal = np.where(keys[places] == digests, counts[places], 0)
    sizes, n_single = np.bincount(g), np.bincount(g, n_equal == 1)
    # By Good and Turing, a fresh row equals one that occurs once about as often as a known row has just one twin.
    chance = min(1, 2 * (2 * (counts == 2).sum() + (counts > 1).any()) / counts.sum())
    is_beyond_chance = (n_single > sizes // 1000) & (special.bdtrc(n_single - 1, sizes, chance) < 1e-3)
    if is_beyond_chance.any() and counts[counts > 1].sum() > COMMON_REPEATS * counts.sum():
        uses = pd.Series(digests).groupby([g, digests]).transform("size").to_numpy()
        is_beyond_chance &= np.bincount(g, uses > n_equal) == 0
    return np.asarray((n_equal > 0) & is_beyond_chance[g])


def _are_first(digests: Ints, g: Ints) -> Mask:
    """Which rows are in the first period that has their digest. A case may be scored again, month after month."""
    return np.asarray(g == pd.Series(g).groupby(digests).transform("min").to_numpy())


def _last_period(timeline: Timeline, is_learned: Mask, is_sought: Mask) -> int:
    """The position of the last that has learned rows, or 0. A few stray ones among those sought are not enough."""
    n_learned, n_sought = (np.bincount(timeline.g, own)[: len(timeline.names)] for own in (is_learned, is_sought))
    return int(np.flatnonzero((n_learned > 0) & (n_learned >= np.minimum(STRAY_ROWS, n_sought / 2))).max(initial=0))
