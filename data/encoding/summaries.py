"""How each input column's signal is distributed in some rows. A run stores this in place of the rows."""

from typing import Any

import numpy as np

from shiftzoo.data.encoding.features import Fitted
from shiftzoo.data.encoding.signals import PROJECTED, UNSEEN

N_QUANTILES = 51

Summary = dict[str, Any]
"""Of one column: `column`, `kind`, the number of rows `n`, and the share of them that are `gaps`. Then by its kind:

number, date:  `mean` and `std`, by which it is standardized; its `distribution`; and `magnitudes`, which is that of the
               distance from 0 of the values that are not 0, of which there are `n_nonzero`.
category:      its `categories`, their `shares`, and the share of `unseen` values to expect in fresh rows.
the others:    the `projection`, and `distributions`, one for each of the signal's numbers.

One that `is_rough` was put together from the column's encoding. It has no distributions or shares, and its `gaps` are
None if there were some.
"""


def summarize(fitted: Fitted, signal: Any, projection: dict[str, Any] | None) -> Summary:
    """The summary of a column's `signal`. `fitted` may be an earlier summary of it."""
    summary: Summary = {
        name: fitted[name] for name in ("column", "kind", "mean", "std", "categories") if name in fitted
    }
    if fitted["kind"] in PROJECTED:
        found = {"projection": projection, "distributions": list(map(distribution, signal.T))}
        return {"column": fitted["column"], "kind": fitted["kind"], "n": len(signal), "gaps": 0.0, **found}
    values = signal[~np.isnan(signal)]
    summary |= {"n": len(signal), "gaps": 1 - len(values) / len(signal)}
    if fitted["kind"] == "category":
        counts = np.bincount(values[values != UNSEEN].astype(int), minlength=len(fitted["categories"]))
        # Good and Turing: fresh rows have about as many new values as these have values that occur once.
        n_unseen = (values == UNSEEN).sum() + (counts == 1).sum()
        return summary | {"shares": counts / max(len(values), 1), "unseen": float(n_unseen / len(signal))}
    sizes = magnitudes(values, fitted)
    return summary | {"distribution": distribution(values), "magnitudes": distribution(sizes), "n_nonzero": len(sizes)}


def distribution(values: Any) -> Any:
    """Three rows: some quantiles of `values`, the share of values below each, and the share up to each."""
    if not len(values):
        return np.zeros((3, 0))
    ordered = np.sort(values)
    edges = np.unique(ordered[np.linspace(0, len(ordered) - 1, N_QUANTILES).round().astype(int)])
    return np.vstack([edges, shares_at(edges, ordered)])


def shares_at(edges: Any, ordered: Any) -> Any:
    """Two rows: the share of the sorted values that are below each edge, and the share up to each."""
    return np.stack([ordered.searchsorted(edges, side) for side in ("left", "right")]) / len(ordered)


def quantiles_of(distribution: Any, levels: Any) -> Any:
    """The stored quantiles nearest above these `levels`."""
    return distribution[0, distribution[2].searchsorted(levels).clip(max=distribution.shape[1] - 1)]


def magnitudes(values: Any, fitted: Fitted) -> Any:
    """The distance from 0, in standard deviations, of those standardized `values` that do not stand for 0."""
    sizes = np.abs(values - np.float32(-fitted["mean"] / fitted["std"]))
    return sizes[sizes > 0]
