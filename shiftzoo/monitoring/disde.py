"""Why a score fell: DISDE (Cai, Namkoong and Yadlowsky 2023, arXiv 2303.02011).

The source and the new rows are both weighted to stand for the inputs that they share. What is left between their
losses there is a changed relation of inputs and label. The rest of the change is due to the inputs.

A cross-fitted classifier gives the weights, from up to 5,000 rows of each side and the 100 columns that the model leans
on most. The loss is the metric's own if that is a mean over rows, and otherwise the Brier score or the squared error. A
cause that no column records counts as a changed relation, and so does part of a change in the classes' shares. The
split is withheld if either side has under 30 rows like the other's. Its intervals hold the classifier fixed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads `optimize` on first use
from scipy import special
from threadpoolctl import threadpool_limits

from shiftzoo.core.arrays import Floats, Ints, effective_size
from shiftzoo.core.randomness import stream
from shiftzoo.core.threads import map_in_threads, threads_for
from shiftzoo.evaluation.intervals import Bootstrap
from shiftzoo.monitoring.region import commonest
from shiftzoo.predictors.boosting import REPEATABLE_TREES, lightgbm_module

N_FOLDS, MOST_ROWS = 4, 5000
LEAST_ROWS, LEAST_OVERLAP = 30, 0.05


@dataclass(frozen=True)
class Side:
    """The source's held-out rows, or the new rows."""

    x: Floats
    losses: Floats
    weights: Floats
    units: Ints | None = None

    def drawn(self, rng: np.random.Generator, most: int) -> "Side":
        """Up to `most` of the rows, with their units numbered from 0."""
        some = rng.permutation(len(self.x))[:most]
        units = np.unique(some if self.units is None else self.units[some], return_inverse=True)[1]
        return Side(self.x[some], self.losses[some], self.weights[some], units)


@dataclass(frozen=True)
class Decomposition:
    """A change in the mean loss, split into its causes."""

    overlap: float | None
    """From 0 to 1."""
    shared_rows: int
    """The effective number of rows that are like the other side's, on the side that has fewer."""
    terms: dict[str, list[float]]
    """Each a value with the ends of its 95% interval. There are none if the sides share too little.

    `leaving_inputs`, `relation` and `new_inputs` add up to `total`, and the first and the last of them to `inputs`.
    """


def decompose(source: Side, new: Side, is_category: list[bool], most_rows: int = MOST_ROWS) -> Decomposition:
    """Split the change in the mean loss from `source` to `new`."""
    rng = stream(0, "disde")
    sides = source.drawn(rng, most_rows), new.drawn(rng, most_rows)
    units: list[Any] = [side.units for side in sides]
    folds = np.concatenate([(rng.permutation(unit.max() + 1) % N_FOLDS)[unit] for unit in units])
    if min(map(np.max, units)) + 1 < 2 * N_FOLDS:
        return Decomposition(None, 0, {})
    is_new = np.repeat([False, True], list(map(len, units)))
    # The log of the new rows' density over the source's, at each row.
    ratios = domain_logits(np.concatenate([side.x for side in sides]), is_category, is_new, folds)
    ratios -= special.logit(is_new.mean())
    shared = special.expit(ratios[~is_new]), special.expit(-ratios[is_new])
    overlap = float(min(1, shared[0].mean() + shared[1].mean()))
    n_shared = min(
        min(2 * share.sum(), effective_size(share * side.weights)) for share, side in zip(shared, sides, strict=True)
    )
    if n_shared < LEAST_ROWS or overlap < LEAST_OVERLAP:
        return Decomposition(overlap, int(n_shared), {})

    def means(k: int) -> list[Floats]:
        """One side's plain and shared mean loss: as they are, and then in each resample of its units."""
        bootstrap = Bootstrap(units[k], seed=k)
        return [bootstrap.means(sides[k].losses, sides[k].weights * share)[:, 0] for share in (1, shared[k])]

    (before, before_shared), (now, now_shared) = means(0), means(1)
    leaving, entering = before_shared - before, now - now_shared
    resampled = {
        "leaving_inputs": leaving,
        "relation": now_shared - before_shared,
        "new_inputs": entering,
        "total": now - before,
        "inputs": leaving + entering,
    }
    terms = {name: [value[0], *np.nanquantile(value[1:], [0.025, 0.975])] for name, value in resampled.items()}
    return Decomposition(overlap, int(n_shared), terms)


def domain_logits(x: Floats, is_category: list[bool], is_new: Any, folds: Ints) -> Floats:
    """Each row's calibrated log odds of being a new row, from classifiers that did not see it.

    A linear one suits few rows and smooth shifts, and boosted trees the others. A logistic regression joins the two.
    """
    lightgbm, plain, logits = lightgbm_module(), _for_linear(x, is_category), np.zeros((len(x), 2))
    trees = {"objective": "binary", "num_leaves": 6, "learning_rate": 0.15, "max_bin": 63, "lambda_l2": 5}

    def predict(held_out: Any) -> None:
        train, labels = plain[~held_out], is_new[~held_out]
        logits[held_out, 0] = _logistic_regression(train, labels, 3.0, plain[held_out])
        booster = lightgbm.train(trees | REPEATABLE_TREES, lightgbm.Dataset(train, labels), 60)
        logits[held_out, 1] = booster.predict(plain[held_out], raw_score=True, num_threads=1)

    with threadpool_limits(1):
        map_in_threads(predict, (folds == k for k in range(N_FOLDS)), threads_for(len(x)))
        # Without the bound, their noise would be read backwards where the two sets of rows are alike.
        useful = logits[:, (logits[is_new].mean(0) > logits[~is_new].mean(0))]
        if not useful.size:
            return np.full(len(x), special.logit(is_new.mean()))
        return _logistic_regression(useful, is_new, 0.01, useful)


def _logistic_regression(x: Floats, y: Any, l2: float, new: Floats) -> Floats:
    """The log odds for `new` rows. scikit-learn's would take longer to import than all of the split takes."""

    def objective(parameters: Floats) -> tuple[float, Floats]:
        weights, logits = parameters[1:], parameters[0] + x @ parameters[1:]
        loss, slopes = np.logaddexp(0, logits).sum() - logits @ y, special.expit(logits) - y
        return (loss + l2 * weights @ weights / 2) / len(x), np.r_[slopes.sum(), slopes @ x + l2 * weights] / len(x)

    start, options = np.zeros(1 + x.shape[1]), {"maxiter": 100, "gtol": 1e-4}
    found = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    return np.asarray(found[0] + new @ found[1:])


def _for_linear(x: Floats, is_category: list[bool]) -> Floats:
    """Standardized numbers without their extremes, indicators of the commonest categories, and flags for gaps."""
    columns = []
    for values, is_coded in zip(x.T, is_category, strict=True):
        is_gap = np.isnan(values)
        if is_gap.any():
            columns.append(is_gap)
        if is_coded:
            columns += [values == code for code in commonest(values[~is_gap], 20)]
        elif not is_gap.all():
            values = values.clip(*np.nanquantile(values, [0.002, 0.998]))
            columns.append(np.nan_to_num((values - np.nanmean(values)) / (np.nanstd(values) or 1)))
    return np.column_stack(columns).astype(np.float64)
