"""Warnings about input columns that would make a model look better than it is, or that it cannot use.

No test row is consulted.
"""

import re
import shlex
from collections.abc import Iterable

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import listing, warn
from shiftzoo.data.encoding.features import Fitted, without_extremes
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.table import Table, name_key

LEAST_ROWS, MOST_ROWS = 30, 5000
NEARLY_ALL = 0.98
"""The share of the target's uncertainty that a column must remove."""
_ID_NAME = re.compile(r"(.* )?(id|index|row|no|nr|key|uuid)|unnamed:? \d+")
_ID_WORD = r"(id|uuid|key|no|nr|nbr|num|number|code|name)"
_PERSON = re.compile(
    r"(patient|subject|participant|person|user|customer|client|member|student|speaker|author|household|animal)"
    rf"( ?{_ID_WORD})?|mrn"
)
_ANY_ID = re.compile(r"(.* )?(id|pid|uuid|guid|key)")
LEAST_PEOPLE, LEAST_IDS, MOST_ROWS_PER_ID = 8, 20, 50
"""A column that is not named after people must have many values, or it could be the id of a category."""


def warn_of_suspects(table: Table, columns: list[Fitted], train: Ints, target: Ints | Floats) -> None:
    """Warn of input columns that look like row ids, or that give `target` away in the rows `train`."""
    if len(train) < LEAST_ROWS:
        return
    rows = train[:: 1 + len(train) // MOST_ROWS]
    y, ids, leaks, measured = target[rows], [], [], {}
    ascending, places = np.unique(rows, return_inverse=True)
    some = table.take(ascending)
    for fitted in columns:
        name, kind = fitted["column"], fitted["kind"]
        column = Column(table, table.find(name, "The model's inputs"), fitted.get("habit"))
        if kind == "number" and fitted["std"]:
            raw = Column(some, column.name, fitted.get("habit")).numbers(allow_infinite=True)[places]
            values = measured[name] = np.nan_to_num((raw - fitted["mean"]) / fitted["std"])
            _warn_of_extremes(name, raw[np.isfinite(raw)])
            if _counts_rows(name, raw):
                ids.append(name)
            elif _told_by_neighbours(values, y):
                leaks.append(name)
        elif kind == "category":
            if np.count_nonzero(np.bincount(column.distinct[0][train])) > max(20, 0.9 * len(train)):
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


def warn_of_recurring_ids(table: Table, names: Iterable[str], train: Ints, val: Ints) -> None:
    """Point out the first of these columns that looks like the id of someone with rows in both `train` and `val`."""
    some = table.take(np.sort(train)[:: 1 + len(train) // MOST_ROWS])
    for name in names:
        column, words = Column(table, name), name_key(re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", " ", name))
        is_person = _PERSON.fullmatch(words) is not None
        if not (is_person or _ANY_ID.fullmatch(words) or _is_serial(Column(some, name), np.arange(len(some)))):
            continue
        codes, texts = column.distinct
        known = np.unique(codes[train[~column.missing[train]]])
        enough = LEAST_PEOPLE if is_person else max(LEAST_IDS, len(train) / MOST_ROWS_PER_ID)
        is_amount = any(re.fullmatch(r"-?\d*\.\d*[1-9]", texts[code]) for code in known[:100])
        if len(known) >= enough and not is_amount and (share := np.isin(codes[val], known).mean()) > 0.1:
            warn(
                f"Column '{name}' looks like an id, and {share:.0%} of the validation rows share theirs with a "
                f"training row. To score the model on unseen ones, pass --keep_together {shlex.quote(name)}."
            )
            return


def _warn_of_extremes(name: str, values: Floats) -> None:
    if len(values) and len(usual := without_extremes(values)) < len(values):
        warn(
            f"Column '{name}' lies mostly from {usual.min():.4g} to {usual.max():.4g}, and a model cannot tell its few "
            "far greater values apart. If they mean a gap, pass --missing_values; otherwise take logarithms."
        )


def _is_serial(column: Column, rows: Ints) -> bool:
    """Whether its values are one prefix and a padded number, such as P0017 and P0342."""
    if column.is_typed or column.declared == "vector":
        return False
    shapes = {re.sub(r"\d", "0", text) for text in column.sample(rows, 50)}
    return len(shapes) == 1 and re.fullmatch(r"[A-Za-z]+[-_ ]?0{3,}", shapes.pop()) is not None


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
    is_exact = (x @ weights - y).std() < 1e-3
    return [name for name, weight in zip(columns, weights, strict=False) if is_exact and abs(weight) > 1e-3]
