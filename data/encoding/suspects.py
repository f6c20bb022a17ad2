"""Finding the input columns that give the target away, or that a model cannot use. No test row is consulted."""

import shlex

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import listing, warn
from shiftzoo.core.randomness import one_of_each, stream
from shiftzoo.data.column_encoding import Encoding
from shiftzoo.data.encoding.measurements import Numbers, without_extremes
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.table import Table

LEAST_ROWS, MOST_ROWS, LEAST_UNITS = 30, 5000, 15
NEARLY_ALL = 0.98
"""The share of the target's uncertainty that a column must remove."""
SERIAL_DATES = 32_874, 51_136
"""The first days of 1990 and of 2040, as spreadsheets count them."""


def find_giveaways(
    table: Table, columns: list[Encoding], train: Ints, target: Ints | Floats, units: Ints | None
) -> list[str]:
    """The input columns from which `target` can be read in the rows `train`, by their values or by their gaps.

    Whatever is constant in a subject tells its other rows' target, so one row stands for each of the `units`.
    """
    if len(train) < LEAST_ROWS:
        return []
    if units is not None and len(np.unique(units[train])) >= LEAST_UNITS:
        train = one_of_each(stream(0, "giveaways"), train, units)
    rows = np.sort(train)[:: 1 + len(train) // MOST_ROWS]
    y, some, found, measured = target[rows], table.take(rows), [], {}
    if y.min() == y.max():
        return []
    for fitted in columns:
        name, kind = fitted.column, fitted.kind
        column = Column(some, table.find(name, "The model's inputs"), fitted.habit)
        if kind == "category" and _told_by_neighbours(column.codes, y, same_only=True):
            found.append(name)
        elif isinstance(fitted, Numbers) and kind in ("number", "date"):
            raw = fitted.values(column)
            values, gaps = np.nan_to_num((raw - fitted.mean) / (fitted.std or 1)), np.isnan(raw)
            if kind == "number" and fitted.std:
                measured[name] = values
                _warn_of_extremes(name, raw[~gaps])
                _warn_of_serial_dates(name, raw[~gaps])
            if (fitted.std and _told_by_neighbours(values, y)) or (gaps.any() and _told_by_neighbours(1 * gaps, y)):
                found.append(name)
    if not found and y.dtype.kind == "f":
        found = _summands(measured, y.astype(np.float64))
    return found


def giveaway_warning(names: list[str]) -> str:
    """The sentence for columns that `find_giveaways` found."""
    return (
        f"The target can be read almost exactly from {listing(names)}. If that would not be known when you predict, "
        f"pass --drop {shlex.join(names[:12])}."
    )


def _warn_of_extremes(name: str, values: Floats) -> None:
    if len(values) and len(usual := without_extremes(values)) < len(values):
        warn(
            f"Column '{name}' lies mostly from {usual.min():.4g} to {usual.max():.4g}, and a model cannot tell its few "
            "far greater values apart. If they mean a gap, pass --missing_values; otherwise take logarithms."
        )


def _warn_of_serial_dates(name: str, values: Floats) -> None:
    """Nothing in a file tells the days that a spreadsheet counts from any other numbers of their size."""
    if len(np.unique(values)) >= LEAST_ROWS and SERIAL_DATES[0] <= values.min() and values.max() < SERIAL_DATES[1]:
        warn(
            f"Column '{name}' is read as numbers. If they are a spreadsheet's dates, save them as dates, so that the "
            "model gets the weekday and the season too."
        )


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
    is_exact = (x @ weights - y).std() < 1e-3
    return [name for name, weight in zip(columns, weights, strict=False) if is_exact and abs(weight) > 1e-3]
