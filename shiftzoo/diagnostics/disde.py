"""Why a score fell: DISDE (Cai, Namkoong and Yadlowsky 2023, arXiv 2303.02011).

The source and the new rows are both weighted to stand for the inputs that they share. What is left between their
losses there is a changed relation of inputs and label. The rest of the change is due to the inputs.
"""

import warnings
from typing import Any

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from shiftzoo.core.arrays import Floats
from shiftzoo.core.randomness import stream

N_FOLDS, N_RESAMPLES, MOST_ROWS = 4, 400, 5000
LEAST_ROWS, LEAST_OVERLAP = 30, 0.05
TERMS = ("leaving_inputs", "relation", "new_inputs")


def decompose(
    x: tuple[Floats, Floats], is_category: list[bool], losses: tuple[Floats, Floats], weights: tuple[Floats, Floats]
) -> dict[str, Any]:
    """Split the change in the mean loss. Each pair is the source's held-out rows, and then the new rows.

    Returns:
        `overlap`, from 0 to 1, and the effective number of `shared_rows` on the side that has fewer. If those suffice,
        also the `total` change and its three `TERMS`, each a value with the ends of its 95% interval; and `inputs`, the
        sum of the first and the last.
    """
    rng = stream(0, "disde")
    some = [rng.permutation(len(it))[:MOST_ROWS] for it in x]
    x, losses, weights = ((pair[0][some[0]], pair[1][some[1]]) for pair in (x, losses, weights))
    is_new = np.repeat([False, True], list(map(len, x)))
    # The log of the new rows' density over the source's, at each row.
    ratios = domain_logits(np.concatenate(x), is_category, is_new) - special.logit(is_new.mean())
    shared = special.expit(ratios[~is_new]), special.expit(-ratios[is_new])
    overlap = float(min(1, shared[0].mean() + shared[1].mean()))
    n_shared = min(
        min(2 * it.sum(), (it @ own) ** 2 / ((it * own) ** 2).sum()) for it, own in zip(shared, weights, strict=True)
    )
    found: dict[str, Any] = {"overlap": overlap, "shared_rows": int(n_shared)}
    if n_shared < LEAST_ROWS or overlap < LEAST_OVERLAP:
        return found

    def means(side: int) -> tuple[Floats, Floats]:
        """The plain and the shared mean loss: as they are, and then in each resample."""
        counts = np.vstack([np.ones(len(losses[side])), rng.exponential(size=(N_RESAMPLES, len(losses[side])))])
        plain, weighted = (
            counts @ (it * losses[side]) / (counts @ it) for it in (weights[side], weights[side] * shared[side])
        )
        return plain, weighted

    (source, source_shared), (new, new_shared) = means(0), means(1)
    terms = dict(zip(TERMS, (source_shared - source, new_shared - source_shared, new - new_shared), strict=True))
    terms |= {"total": new - source, "inputs": terms["leaving_inputs"] + terms["new_inputs"]}
    return found | {name: [float(it[0]), *np.quantile(it[1:], [0.025, 0.975]).tolist()] for name, it in terms.items()}


def domain_logits(x: Floats, is_category: list[bool], is_new: Any) -> Floats:
    """Each row's calibrated log odds of being a new row, from classifiers that did not see it.

    A linear one suits few rows and smooth shifts, and boosted trees the others. A logistic regression joins the two.
    """
    import lightgbm
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    folds = np.empty(len(x), int)
    folds[np.lexsort([stream(0, "domain folds").random(len(x)), is_new])] = np.arange(len(x)) % N_FOLDS
    plain, logits = _for_linear(x, is_category), np.zeros((len(x), 2))
    trees = {"objective": "binary", "num_leaves": 6, "learning_rate": 0.15, "max_bin": 63, "lambda_l2": 5}
    trees |= {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbosity": -1}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        for held_out in (folds == k for k in range(N_FOLDS)):
            train, labels = plain[~held_out], is_new[~held_out]
            logits[held_out, 0] = LogisticRegression(C=0.3).fit(train, labels).decision_function(plain[held_out])
            booster = lightgbm.train(trees, lightgbm.Dataset(train, labels), 60)
            logits[held_out, 1] = booster.predict(plain[held_out], raw_score=True, num_threads=1)
        # Without the bound, their noise would be read backwards where the two sets of rows are alike.
        useful = logits[:, (logits[is_new].mean(0) > logits[~is_new].mean(0))]
        if not useful.size:
            return np.full(len(x), special.logit(is_new.mean()))
        return np.asarray(LogisticRegression(C=100).fit(useful, is_new).decision_function(useful))


def _for_linear(x: Floats, is_category: list[bool]) -> Floats:
    """Standardized numbers without their extremes, indicators of the commonest categories, and flags for gaps."""
    columns = []
    for values, is_coded in zip(x.T, is_category, strict=True):
        is_gap = np.isnan(values)
        columns += [is_gap] * bool(is_gap.any())
        if is_coded:
            codes, counts = np.unique(values[~is_gap], return_counts=True)
            columns += [values == code for code in codes[np.argsort(-counts, kind="stable")[:20]]]
        elif not is_gap.all():
            values = values.clip(*np.nanquantile(values, [0.002, 0.998]))
            columns.append(np.nan_to_num((values - np.nanmean(values)) / (np.nanstd(values) or 1)))
    return np.column_stack(columns).astype(np.float64)
