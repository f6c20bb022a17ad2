"""Warnings about input columns that would make a model look better than it is. Only training rows are consulted."""

import re
import shlex

import numpy as np

from shiftzoo.core.errors import listing, warn
from shiftzoo.core.scores import Floats, Ints
from shiftzoo.data.tables.column import Column
from shiftzoo.data.tables.features import Fitted
from shiftzoo.data.tables.table import Table, name_key

LEAST_ROWS, MOST_ROWS = 30, 5000
NEARLY_ALL = 0.98
"""The share of the target's uncertainty that a column must remove."""
_ID_NAME = re.compile(r"(.* )?(id|index|row|no|nr|key|uuid)|unnamed:? \d+")


def warn_of_suspects(table: Table, columns: list[Fitted], train: Ints, target: Ints | Floats) -> None:
    if len(train) < LEAST_ROWS:
        return
    rows = train[:: 1 + len(train) // MOST_ROWS]
    y, ids, leaks, measured = target[rows], [], [], {}
    for fitted in columns:
        name, kind = fitted["column"], fitted["kind"]
        column = Column(table, name)
        if kind == "number" and fitted["std"]:
            raw = column.numbers()[rows]
            values = measured[name] = np.nan_to_num((raw - fitted["mean"]) / fitted["std"])
            if _counts_rows(name, raw):
                ids.append(name)
            elif _told_by_neighbours(values, y):
                leaks.append(name)
        elif kind == "category":
            if fitted["n_rare"] + len(fitted["categories"]) > max(20, 0.9 * len(train)):
                ids.append(name)
            elif _told_by_neighbours(column.distinct[0][rows], y, same_only=True):
                leaks.append(name)
    if not leaks and y.dtype.kind == "f":
        leaks = _summands(measured, y.astype(np.float64))
    if ids:
        warn(f"These columns look like row ids: {listing(ids)}. If they are, pass --drop {shlex.join(ids[:12])}.")
    if leaks:
        warn(
            f"The target can be read almost exactly from {listing(leaks)}. If that would not be known when you "
            f"predict, pass --drop {shlex.join(leaks[:12])}."
        )


def _counts_rows(name: str, values: Floats) -> bool:
    if np.isnan(values).any() or (values % 1).any() or len(np.unique(values)) < len(values):
        return False
    return bool((np.diff(values) > 0).all()) or _ID_NAME.fullmatch(name_key(name)) is not None


def _told_by_neighbours(values: Ints | Floats, y: Ints | Floats, same_only: bool = False) -> bool:
    """Whether, with the rows sorted by `values`, a row's target is nearly always that of the next."""
    shuffled = np.random.default_rng(0).permutation(len(y))
    order = shuffled[np.argsort(values[shuffled], kind="stable")]

    def misses(order: Ints) -> Floats:
        steps = np.diff(y[order]).astype(np.float64)
        return np.abs(steps) if y.dtype.kind == "f" else (steps != 0).astype(np.float64)

    tied = np.diff(values[order]) == 0
    by_chance = misses(shuffled).mean()
    if same_only or tied.mean() > 0.5:
        return bool(tied.mean() > 0.5 and misses(order)[tied].mean() < (1 - NEARLY_ALL) * by_chance)
    # Even a perfect column misses once at each boundary between classes, or as it climbs through the range.
    unavoidable = misses(np.argsort(y)).mean()
    return bool(misses(order).mean() - unavoidable < (1 - NEARLY_ALL) * (by_chance - unavoidable))


def _summands(columns: dict[str, Floats], y: Floats) -> list[str]:
    """The few columns of which the target is a weighted sum, if there are such."""
    if not 0 < len(columns) < min(500, len(y) / 3) or not y.std():
        return []
    x, y = np.stack([*columns.values(), np.ones(len(y))], axis=1), y / y.std()
    weights = np.linalg.lstsq(x, y)[0]
    return [name for name, w in zip(columns, weights, strict=False) if abs(w) > 1e-3] * bool(
        (x @ weights - y).std() < 1e-3
    )
