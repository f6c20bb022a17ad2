"""Finding the rows of a table that must share a split: those of one subject, or the copies of one row.

Were they parted, a model would be scored on what it has seen, and fresh subjects would not bear that score out.

Kinds:
    subject: An id that recurs, even one in `--drop`, or a column whose few rows for each value agree in other inputs
        such as sex. Of two ids that cross, such as patients and doctors, the finer is kept together.
    panel: An input such as `year` has up to 50 values, and a unit such as a country has one row for nearly each. The
        unit stays an input.
    copies: At least 5% of the rows repeat another, chance does not explain that, and their targets agree.

A split that the user chooses stands, and a warning says how many subjects it parts.
"""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from scipy import sparse

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import listing, warn
from shiftzoo.core.randomness import stream
from shiftzoo.data.encoding import ids
from shiftzoo.data.encoding.kinds import kind_of, typical_size
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.table import Table

LEAST_SHARED = 0.05
"""The share of the rows that must repeat an earlier row's id, or the whole of an earlier row."""
LEAST_TIMES, LEAST_FILLED = 3, 0.7
"""A panel has so many times, and a row for this share of all pairs of a unit and a time."""
MOST_COPIES, MOST_COMPARED_COLUMNS, MOST_COMPARED_ROWS = 10, 60, 20_000


@dataclass(frozen=True)
class Units:
    """What was found out about a table's ids and repeated rows."""

    id_columns: list[str] = field(default_factory=list)
    """The columns that are no inputs, being ids."""
    column: str | None = None
    """The one that names each row's subject, if subjects recur."""
    codes: Ints | None = None
    """Each row's unit, if some rows belong together."""


def find_units(
    table: Table,
    inputs: Sequence[str],
    dropped: Collection[str],
    exempt: Collection[str],
    targets: Sequence[str],
    rows: Ints,
    are_given: bool,
) -> Units:
    """Look for ids, recurring subjects and copied rows among `rows`, and warn of what is done about them.

    Args:
        inputs: the columns that have no other role.
        dropped: those of `--drop`, of which one may still name the subjects.
        exempt: those that the user has said are no ids.
        are_given: whether `--keep_together` names the units, so that only the ids are to be found.
    """
    readable = [name for name in sorted(dropped) if not table.why_unreadable(name)]
    possible = ids.candidates(table, [name for name in (*inputs, *readable) if name not in exempt], rows)
    if len(inputs) == 1 and ids.name_words(inputs[0])[-1] != "id":  # a lone input is surely meant as one
        possible = [name for name in possible if name != inputs[0]]
    found = [name for name in possible if ids.is_id(Column(table, name), rows)]
    named = [name for name in possible if name not in found and _is_called_id(name)]
    found += [name for name in named if _agree(Column(table, name).codes[rows], table, targets, rows)]
    id_columns = [name for name in found if name in inputs]
    if id_columns:
        warn(
            f"These columns are taken for ids, and are no inputs: {listing(id_columns)}. To have one as an input, "
            "name it in --not_ids."
        )
    if are_given:
        return Units(id_columns)

    describing = [name for name in inputs if name not in id_columns]
    id_codes = {name: ids.id_codes(Column(table, name)) for name in found}
    recurring = {name: codes for name, codes in id_codes.items() if _recurs(codes[rows])}
    others = [name for name in possible if name not in found and not ids.is_named_as_category(name)]
    if not recurring and possible and len(describing) <= MOST_COMPARED_COLUMNS:
        first = table.take(np.sort(rows)[:MOST_COMPARED_ROWS])
        subjects = _subjects(first, others, describing) or _panel_units(first, possible, describing)
        recurring = {name: ids.id_codes(Column(table, name)) for name in subjects}
    shared = [name for name in named if name not in found and name not in recurring]
    if shared:
        warn(
            "These columns are named as ids, but each value has many rows, so they may be in several splits: "
            f"{listing(shared)}. If the model is to serve values that it has not seen, pass --keep_together."
        )
    if recurring:
        return _of_subjects(id_columns, recurring, rows)
    copies = _copies(table, describing, targets, rows)
    if copies is not None:
        warn(
            f"{_repeated_share(copies[rows]):.0%} of the rows are copies of others. Copies are kept together, so that "
            "no model is scored on a row that it trained on."
        )
    return Units(id_columns, None, copies)


def _is_called_id(name: str) -> bool:
    return ids.name_words(name)[-1] == "id" and not ids.is_named_as_category(name)


def _agree(codes: Ints, table: Table, targets: Sequence[str], rows: Ints) -> bool:
    """Whether those of `rows` that share one of `codes` nearly always share their target, far beyond chance."""
    y = _joined(*(Column(table, name).codes[rows] for name in targets))
    shuffled, n_codes = stream(0, "targets").permutation(y), len(np.unique(codes))
    n_differing, n_if_shuffled = (len(np.unique(_joined(codes, labels))) - n_codes for labels in (y, shuffled))
    return n_differing < n_if_shuffled / 10


def _of_subjects(id_columns: list[str], recurring: dict[str, Ints], rows: Ints) -> Units:
    """The units that keep the values of the finest recurring id together, and of each other one where that can be.

    A family joins its members. Doctors who share their patients would join all rows, and so are not kept together.
    """
    shares = {name: _repeated_share(codes[rows]) for name, codes in recurring.items()}
    finest, *others = sorted(shares, key=lambda name: (shares[name] < LEAST_SHARED, shares[name]))
    names, codes, crossed = [finest], recurring[finest], []
    for name in others:
        linked = _linked(codes, recurring[name])
        most = max(len(rows) / 10, np.bincount(recurring[name][rows]).max())
        if _recurs(linked[rows]) and np.bincount(linked[rows]).max() <= most:
            names, codes = [*names, name], linked
        else:
            crossed.append(name)
    warn(
        f"The rows that share a value of {' or '.join(map(repr, names))} are taken for one subject's, and are kept "
        f"together in random splits and folds. If they are not, pass --not_ids {shlex.join(names)}."
    )
    if crossed:
        warn(f"The splits share values of {listing(crossed)}, so the scores do not speak of fresh ones of those.")
    return Units(id_columns, max(names, key=shares.__getitem__), codes)


def _linked(first: Ints, second: Ints) -> Ints:
    """A number for each set of rows that are linked, directly or through others, by sharing one of these codes."""
    size = first.max() + second.max() + 2
    links = sparse.coo_matrix((np.ones(len(first)), (first, first.max() + 1 + second)), shape=(size, size))
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1][first], dtype=np.int64)


def warn_of_shared_units(units: Units, splits: dict[str, Ints]) -> None:
    """Say so where the splits that the user chose part the rows of many units."""
    if units.codes is None:
        return
    trained_on = units.codes[splits["train"]]
    for name, rows in splits.items():
        if name == "train":
            continue
        share = np.isin(units.codes[rows], trained_on).mean()
        if share >= LEAST_SHARED:
            what = f"have a value of '{units.column}' that training has" if units.column else "copy a training row"
            warn(f"{share:.0%} of the {name} rows {what}, so their score does not speak of fresh subjects.")


def _repeated_share(codes: Ints) -> float:
    return 1 - np.count_nonzero(np.bincount(codes)) / len(codes)


def _recurs(codes: Ints) -> bool:
    """Whether there are enough values to split by, of which some repeat and none has most of the rows."""
    sizes = np.bincount(codes)
    is_spread = np.count_nonzero(sizes) >= ids.LEAST_NAMED and sizes.max() <= len(codes) / 2
    return bool(is_spread and sizes.max() > 1)


def _subjects(first: Table, names: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """Those of `names` that look like the subjects of repeated measurements, though they are not called ids.

    Each value has a few rows, in which other inputs, such as a subject's sex, never change. Where those rows stand
    together in the file, one such input is enough, and otherwise it takes two.
    """
    if not names:
        return []
    codes = {name: Column(first, name).codes for name in dict.fromkeys([*names, *inputs])}
    varying = [name for name in inputs if np.bincount(codes[name]).max() < 0.9 * len(first)]
    found = []
    for name in names:
        own, n_values = codes[name], codes[name].max() + 1
        if n_values < ids.LEAST_VALUES or _repeated_share(own) < 0.5 or typical_size(own) > ids.MOST_ROWS_PER_ID:
            continue
        if kind_of(Column(first, name), np.arange(len(first))) not in ("number", "category"):
            continue
        coarser = (other for other in varying if codes[other].max() + 1 < n_values)
        n_fixed = sum(_joined(own, codes[other]).max() + 1 == n_values for other in coarser)
        stand_together = np.count_nonzero(np.diff(own)) < 1.1 * n_values
        has_varying_rows = _joined(own, *(codes[other] for other in inputs)).max() + 1 > n_values
        if n_fixed >= (1 if stand_together else 2) and has_varying_rows:
            found.append(name)
    return found


def _panel_units(first: Table, names: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """The first of `names` that has one row at nearly each time, as the countries of a yearly panel do, if any.

    The time must be an input. If it is `--time` or the domain, the user means the model for the same units later.
    """
    sample = np.arange(min(len(first), ids.SAMPLED_ROWS))
    times = [name for name in inputs if ids.is_named_as_time(name) or kind_of(Column(first, name), sample) == "date"]
    for time in (Column(first, name).codes for name in times):
        if not LEAST_TIMES <= time.max() + 1 <= ids.MOST_ROWS_PER_ID:
            continue
        for name in (name for name in names if name not in times):
            own = Column(first, name).codes
            is_filled = len(first) >= LEAST_FILLED * (own.max() + 1) * (time.max() + 1)
            if is_filled and _recurs(own) and _repeated_share(_joined(own, time)) < 0.01:
                return [name]
    return []


def _copies(table: Table, inputs: Sequence[str], targets: Sequence[str], rows: Ints) -> Ints | None:
    """A number for each row that its copies share, if `rows` have copies.

    Different cases can have equal inputs. Copies are far more than chance gives, and their targets agree.
    """
    same, columns = np.zeros(len(table), np.int64), []
    for name in inputs:
        columns.append(Column(table, name).codes)
        same = _joined(same, columns[-1])
        if _repeated_share(same[rows]) < LEAST_SHARED:
            return None
    own, rng = same[rows], stream(0, "copies")
    if not _recurs(own) or typical_size(own) > MOST_COPIES:
        return None
    by_chance = _repeated_share(_joined(*(rng.permutation(codes[rows]) for codes in columns)))
    return same if by_chance < _repeated_share(own) / 5 and _agree(own, table, targets, rows) else None


def _joined(first: Ints, *others: Ints) -> Ints:
    """A number from 0 for each combination of these codes."""
    for codes in others:
        first = np.asarray(pa.array(first * (codes.max() + 1) + codes).dictionary_encode().indices, dtype=np.int64)
    return first
