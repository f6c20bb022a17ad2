"""Choosing an adjustment by cross-validation, and cross-validating that choice in turn.

Adjustments are judged by the Brier score or the squared error in 10 folds of the labels, or in 5 with `--source` or
over 300 labels. The best is taken only if it beats leaving the model alone by a standard error. Where recalibration
passes that test, a richer adjustment must beat recalibration by a standard error. The whole choice is then repeated
without each fold in turn, which gives every label a prediction that it had no part in.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftzoo.adaptation.adjustments import ALONE, RECALIBRATE, Labelled, candidates
from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.monitoring.errors import row_losses
from shiftzoo.predictors.adapted import Adjustment

FEW_ROWS = 300
"""Up to this many get 10 folds, unless trees are refitted. Otherwise there are 5."""
MARGIN = 1.0
"""The gain that an adjustment must show over a simpler one, in standard errors."""


@dataclass(frozen=True)
class ChosenAdjustment:
    """The chosen `adjustment`, and what the same procedure gave without each fold's labels."""

    adjustment: Adjustment
    by_fold: list[Adjustment]
    folds: Ints
    """Each row's."""
    values: Floats
    """Each row's prediction under its fold's adjustment, which neither fitted nor chose by its label."""
    losses: dict[str, float]
    """Each candidate's, out of fold: the Brier score, or the mean squared error."""


def choose(rows: Labelled, before: Outcomes, seed: int) -> ChosenAdjustment:
    """`before` has the model's own predictions for the same rows."""
    fitters, units = candidates(rows), before.unit_numbers
    n_folds = min(units.max() + 1, 10 if len(before) <= FEW_ROWS and rows.source is None else 5)
    # The folds ignore the labels, as the proof of CV+ asks.
    folds = (stream(seed, "adapt folds").permutation(units.max() + 1) % n_folds)[units]

    @functools.cache
    def fitted(name: str, left_out: frozenset[int]) -> tuple[Adjustment, Floats]:
        adjustment = {"name": name, **fitters[name](np.flatnonzero(~np.isin(folds, list(left_out))))}
        values = before.readout.link(rows.terms.adjusted(adjustment))
        return adjustment if len(left_out) < 2 else {}, values

    def losses_without(*left_out: int) -> dict[str, Floats]:
        """Each candidate's weighted loss on each unit of the other folds, by cross-validation among those."""
        found: dict[str, Any] = {}
        is_used = ~np.isin(folds, left_out)
        for name in fitters:
            values = before.values.copy()
            for k in set(range(n_folds)) - set(left_out):
                values[folds == k] = fitted(name, frozenset([k, *left_out]))[1][folds == k]
            losses = row_losses(replace(before, values=values), Headline("mse"))
            found[name] = np.bincount(units, rows.weights * losses)[np.unique(units[is_used])]
        return found

    values, by_fold = before.values.copy(), []
    for k in range(n_folds):
        adjustment, own = fitted(_best(losses_without(k)), frozenset([k]))
        values[folds == k] = own[folds == k]
        by_fold.append(adjustment)
    losses = losses_without()
    means = {name: float(value.sum() / len(before)) for name, value in losses.items()}
    return ChosenAdjustment(fitted(_best(losses), frozenset())[0], by_fold, folds, values, means)


def _best(losses: dict[str, Floats]) -> str:
    """The candidate with the least loss, if it clearly beats leaving the model alone.

    Recalibrating takes its place if that does so too, and is not clearly worse.
    """

    def beats(name: str, other: str) -> bool:
        gains = losses[other] - losses[name]
        return bool(gains.mean() > MARGIN * gains.std(ddof=1) / math.sqrt(len(gains)))

    best = min(losses, key=lambda name: losses[name].mean())
    if not beats(best, ALONE):
        return ALONE
    return RECALIBRATE if beats(RECALIBRATE, ALONE) and not beats(best, RECALIBRATE) else best
