"""`--impute em`: filling in missing numbers from a row's other values, by a mixture fitted to the training rows."""

from typing import Any

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats
from shiftzoo.core.randomness import stream
from shiftzoo.data.column_encoding import Encoding
from shiftzoo.data.encoding.features import gap_flags
from shiftzoo.data.io.column import Mask

MOST_ROWS, ROWS_PER_COMPONENT = 10_000, 30
N_COMPONENTS, N_KEPT = 16, 4
VARIANCE_FLOOR = 0.3
"""Of standardized values. With a lower one, components form around the repeated values of a single column."""


def fit(dense: Floats, columns: list[Encoding]) -> dict[str, Any]:
    """The parameters of a mixture fitted to the dense inputs of `columns`, with NaN for gaps, as plain lists."""
    import torch

    from shiftzoo.data.encoding.mixture import Mixture, iterate

    rng = stream(0, "imputing")
    x = torch.from_numpy(_without_flags(dense[rng.permutation(len(dense))[:MOST_ROWS]], columns))
    start = Mixture.start(x, max(1, min(N_COMPONENTS, len(x) // ROWS_PER_COMPONENT)), N_KEPT, VARIANCE_FLOOR, rng)
    *_, last = iterate(start, x, VARIANCE_FLOOR, most=100, tolerance=1e-3)
    # Rounded, so that the data's fingerprint does not depend on the last bits of a sum.
    return {name: getattr(last.mixture, name).round(decimals=6).tolist() for name in ("weights", "means", "variances")}


def guesses(dense: Floats, columns: list[Encoding]) -> Floats:
    """Each input's expected value given the rest of its row, under the mixture that is stored in `columns[0]`."""
    weights, means, variances = mixture_of(columns)
    x = _without_flags(dense, columns).astype(np.float64)
    values, constants = np.nan_to_num(x), means**2 / variances + np.log(2 * np.pi * variances)
    distances = values**2 @ (1 / variances).T - 2 * values @ (means / variances).T + ~np.isnan(x) @ constants.T
    with np.errstate(divide="ignore"):
        joint = np.log(weights) - distances / 2
    np.put_along_axis(joint, np.argsort(-joint, 1)[:, N_KEPT:], -np.inf, 1)
    return np.asarray(special.softmax(joint, 1) @ means).round(4)


def mixture_of(columns: list[Encoding]) -> list[Floats]:
    """The weights, the means and the variances that `fit` found."""
    assert columns[0].imputing is not None
    return [np.array(columns[0].imputing[name]) for name in ("weights", "means", "variances")]


def flag_mask(columns: list[Encoding], n_dense: int) -> Mask:
    """Which of the dense inputs flag a gap. Those must not steer a guess: training has no value for such rows."""
    return np.isin(np.arange(n_dense), [flag for flags in gap_flags(columns).values() for flag in flags])


def _without_flags(dense: Floats, columns: list[Encoding]) -> Floats:
    return np.where(flag_mask(columns, dense.shape[1]), np.nan, dense)
