"""How each input column's signal is distributed in some rows. A run stores this in place of the rows."""

import math
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Ints
from shiftzoo.data.column_encoding import Record
from shiftzoo.data.encoding.categories import UNSEEN
from shiftzoo.data.encoding.signals import PROJECTED

N_QUANTILES = 51

Summary = dict[str, Any]
"""Of one column: `column`, `kind`, the number of independent rows `n`, and the share of `gaps`. Then by its kind:

number, date:  `mean` and `std`, by which it is standardized; its `distribution`; and `magnitudes`, which is that of the
               distance from 0 of the values that are not 0, of which there are `n_nonzero`.
category:      its `categories`, their `shares`, and the share of `unseen` values to expect in fresh rows.
the others:    the `projection`, and `distributions`, one for each of the signal's numbers.

That of a run's training rows also has the `extremes` of its domains, by which `predict` judges new rows.
One that `is_rough` was put together from the column's encoding. It has no distributions or shares, and its `gaps` are
None if there were some.
"""


def summarize(fitted: Record, signal: Any, projection: dict[str, Any] | None, units: Ints | None = None) -> Summary:
    """The summary of a column's `signal`, given any `units` of its rows. `fitted` may be an earlier summary of it."""
    worth = independent_share(units)
    summary: Summary = {"column": fitted["column"], "kind": fitted["kind"], "n": max(1, round(worth * len(signal)))}
    if fitted["kind"] in PROJECTED:
        return summary | {"gaps": 0.0, "projection": projection, "distributions": list(map(distribution, signal.T))}
    is_present = ~np.isnan(signal)
    values = signal[is_present]
    summary |= {name: fitted[name] for name in ("mean", "std", "categories") if name in fitted}
    summary["gaps"] = 1 - len(values) / len(signal)
    if fitted["kind"] == "category":
        codes, width = values.astype(np.int64) - UNSEEN, 1 + len(fitted["categories"])
        own = np.arange(len(codes)) if units is None else units[is_present]
        counts, n_units = (
            np.bincount(counted, minlength=width) for counted in (codes, np.unique(own * width + codes) % width)
        )
        # By Good and Turing, a fresh row is unseen as often as one of these would be, had its own unit been left out.
        is_barely_kept = (counts == fitted.get("least_rows")) & bool(fitted.get("n_rare"))
        is_rare = (n_units == 1) | (np.arange(width) == 0) | is_barely_kept
        return summary | {"shares": counts[1:] / max(len(values), 1), "unseen": counts[is_rare].sum() / len(signal)}
    sizes = magnitudes(values, fitted)
    found = {"distribution": distribution(values), "magnitudes": distribution(sizes)}
    return summary | found | {"n_nonzero": math.ceil(worth * len(sizes))}


def independent_share(units: Ints | None) -> float:
    """How many independent rows each row is worth, if the rows of one unit are all alike (Kish 1965)."""
    if units is None or not len(units):
        return 1.0
    return len(units) / float((np.unique(units, return_counts=True)[1] ** 2).sum())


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


def magnitudes(values: Any, fitted: Record) -> Any:
    """The distance from 0, in standard deviations, of those standardized `values` that do not stand for 0."""
    sizes = np.abs(values - np.float32(-fitted["mean"] / fitted["std"]))
    return sizes[sizes > 0]
