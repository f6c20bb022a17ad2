"""Folds that look like deployment: whole domains, or the rows that come later, are held out in turn.

Domains whose names are neighbours share a fold, since days or postcodes are most like those next to them. A subject is
never on both sides of a fold, so where subjects span domains or times, each fold holds out some subjects too. A fold
that would leave one class or value to train on is not held out. Rows of weight 0 are in no fold.
"""

import dataclasses
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError, listing
from shiftzoo.core.pytree import tree_map
from shiftzoo.core.randomness import one_of_each, stream
from shiftzoo.data.dataset import Dataset, Rows, TargetScale
from shiftzoo.data.grouper import Grouper
from shiftzoo.data.io.dates import period_from
from shiftzoo.data.settings import DataSettings
from shiftzoo.data.splits import SOURCE_SPLITS, random_shares

LEAST_ROWS = 6
"""That a fold must leave for training and validation."""


@dataclass(frozen=True)
class Fold:
    """Positions among the training rows of a pooled dataset, and a name for those that are held out."""

    name: str
    train: Ints
    val: Ints
    """A random share of the domains that are trained on."""
    held_out: Ints


@dataclass(frozen=True)
class Folds:
    """The folds of a dataset, and sentences that tell the user how they were made."""

    kind: Literal["domains", "time", "rows"]
    each: list[Fold]
    notes: list[str]
    has_units: bool = False

    def sentence(self) -> str:
        """What is held out."""
        random = "of whole subjects, drawn at random" if self.has_units else "of random rows"
        words = {"domains": "of whole domains", "time": "forward in time", "rows": random}[self.kind]
        return " ".join([f"{len(self.each)} folds {words}.", *self.notes])


def pooled(dataset: Dataset) -> Dataset:
    """`dataset` with every row that is not a test row in train. The rows of val stay in val too."""
    train, val = dataset.splits["train"], dataset.splits["val"]
    parts = [rows for name, rows in dataset.splits.items() if name in SOURCE_SPLITS]
    if len(parts) == 2 and np.isin(val.ids, train.ids).all():
        return dataset
    arrays = ([rows.x, rows.y, rows.metadata, rows.ids] for rows in parts)
    x, y, metadata, ids = tree_map(lambda *leaves: np.concatenate(leaves), *arrays)
    return _with_source(dataset, {"train": Rows(x, y, metadata, ids, train.store).take(ids.argsort()), "val": val})


def with_fold(config: DataSettings, dataset: Dataset) -> Dataset:
    """The pooled `dataset`, split as `config.fold` asks. Its target's scale owes nothing to the held-out rows."""
    if not config.fold:
        return dataset
    folds = folds_of(config, dataset).each
    if config.fold > len(folds):
        raise UserError(f"--fold is {config.fold}, and this data makes {len(folds)} folds. Choose one of those.")
    fold, rows = folds[config.fold - 1], dataset.splits["train"]
    parts = {"train": fold.train, "val": fold.val, "ood_val": fold.held_out}
    return _with_source(dataset, {name: rows.take(value) for name, value in parts.items()})


def folds_of(config: DataSettings, dataset: Dataset) -> Folds:
    """The folds of a pooled dataset: by time if it has one, or else by domain, or else at random."""
    rows = dataset.splits["train"]
    grouper, ids = dataset.domains, rows.ids
    domains = grouper.metadata_to_group(rows.metadata)
    classes = rows.y if dataset.task == "classification" else np.zeros_like(domains)
    units = None if dataset.units is None else dataset.units[ids]
    weights, notes = dataset.weights_of(rows), []
    pool = np.arange(len(rows)) if weights is None else np.flatnonzero(weights)  # a row of weight 0 counts for nothing
    if config.fold_rows and len(pool) > config.fold_rows:
        pool = np.sort(stream(config.split_seed, "fold rows").choice(pool, config.fold_rows, replace=False))
        notes.append(f"They are cut from a sample of {len(pool):,} of the {len(rows):,} rows.")

    def usable(cuts: list[tuple[str, Ints, Ints]]) -> list[Fold]:
        folds = []
        for name, rest, held_out in cuts:
            if units is not None and config.judges_columns:
                held_out = _of_own_units(config, held_out, pool, units)
            rest = rest if units is None else rest[~np.isin(units[rest], units[held_out])]
            val = _val_rows(config, rest, domains, classes, units)
            train = np.sort(rest[~np.isin(rest, val)])
            must_vary = dataset.task == "classification" or config.judges_columns
            if len(val) and len(held_out) and (not must_vary or np.ptp(rows.y[train]) > 0):
                folds.append(Fold(name, train, val, held_out))
            else:
                notes.append(f"Not held out, since too few rows or classes would be left to train on: {name}.")
        return folds

    if config.folds_of == "domains":
        by_time = dataset.times is not None
        if dataset.times is not None:
            cuts = _by_time(dataset.times[ids], pool, config.n_folds, dataset.times_are_dates)
        else:
            cuts = _by_domain(domains, pool, config.n_folds, grouper)
        folds = usable(cuts) if len(cuts) > 1 else []
        if len(folds) > 1:
            return Folds("time" if by_time else "domains", folds, notes)
        cause = "too few times" if by_time else "too few usable domains" if len(cuts) > 1 else "one domain or none"
        notes.append(f"The data has {cause}, so the folds say nothing of a shift.")
    folds = usable(_at_random(config, pool, [classes, domains], units))
    if len(folds) < 2:
        raise UserError(f"{len(rows)} rows, or their classes or units, are too few to make folds. Add more data.")
    return Folds("rows", folds, notes, has_units=dataset.unit_column is not None)


def _of_own_units(config: DataSettings, held_out: Ints, pool: Ints, units: Ints) -> Ints:
    """Those of the rows `held_out` whose units belong to this fold. The others' units are left to train on.

    A unit that spans several domains or times belongs to the fold of one of its rows, drawn at random.
    """
    drawn = one_of_each(stream(config.split_seed, "own fold"), pool, units)
    return held_out[np.isin(units[held_out], units[np.intersect1d(drawn, held_out)])]


def _val_rows(config: DataSettings, rows: Ints, domains: Ints, classes: Ints, units: Ints | None) -> Ints:
    """A random share of `rows`, or none if they are too few. Every class keeps a row to train on."""
    units = np.arange(len(classes)) if units is None else units
    n_units = np.count_nonzero(np.bincount(units[rows]))
    if n_units < LEAST_ROWS:
        return rows[:0]
    parts = random_shares(config, rows, {"val": max(config.val_share, 2 / n_units)}, [domains, classes], units)
    val = parts["val"]
    return val[~np.isin(units[val], units[val[~np.isin(classes[val], classes[parts["train"]])]])]


def _by_domain(domains: Ints, pool: Ints, n_folds: int, grouper: Grouper) -> list[tuple[str, Ints, Ints]]:
    """Domains whose names are neighbours share a fold, since days or postcodes are most like those next to them."""
    present, codes, sizes = np.unique(domains[pool], return_inverse=True, return_counts=True)
    blocks, cuts = _blocks(sizes, n_folds), []
    for block in range(blocks.max() + 1):
        name = listing((", ".join(grouper.values_of(g).values()) for g in present[blocks == block].tolist()), 3)
        cuts.append((name, pool[blocks[codes] != block], pool[blocks[codes] == block]))
    return cuts


def _by_time(times: Floats, pool: Ints, n_folds: int, dated: bool) -> list[tuple[str, Ints, Ints]]:
    """Each stretch of time but the first is held out from those before it."""
    _, codes, sizes = np.unique(times[pool], return_inverse=True, return_counts=True)
    blocks = _blocks(sizes, n_folds + 1)[codes]
    cuts = []
    for k in range(1, blocks.max() + 1):
        held_out = pool[blocks == k]
        cuts.append((f"stretch {k + 1}, {period_from(times[held_out].min(), dated)}", pool[blocks < k], held_out))
    return cuts


def _at_random(
    config: DataSettings, pool: Ints, strata: list[Ints], units: Ints | None
) -> list[tuple[str, Ints, Ints]]:
    names = [f"fold {k + 1}" for k in range(config.n_folds)]
    parts = random_shares(config, pool, dict.fromkeys(names[:-1], 1 / config.n_folds), strata, units)
    held_out = (np.sort(parts.get(name, parts["train"])) for name in names)
    return [(name, np.setdiff1d(pool, rows), rows) for name, rows in zip(names, held_out, strict=True)]


def _blocks(sizes: Ints, most: int) -> Ints:
    """For items of these sizes, the number of each one's block: up to `most` runs of neighbours, alike in size."""
    blocks, start = np.zeros(len(sizes), np.int64), 0
    for n_left in range(min(most, len(sizes)), 1, -1):
        sums = sizes[start : len(sizes) - n_left + 1].cumsum()
        start += 1 + int(np.abs(sums - sizes[start:].sum() / n_left).argmin())
        blocks[start:] += 1
    return blocks


def _with_source(dataset: Dataset, source: dict[str, Rows]) -> Dataset:
    tests = {name: rows for name, rows in dataset.splits.items() if name not in SOURCE_SPLITS}
    dataset = dataclasses.replace(dataset, splits=source | tests)
    if dataset.target_scale is None:
        return dataset
    scale = TargetScale.fit(dataset.target_scale.values, source["train"].ids)
    y = scale.normalized()
    splits = {name: dataclasses.replace(rows, y=y[rows.ids]) for name, rows in dataset.splits.items()}
    return dataclasses.replace(dataset, splits=splits, target_scale=scale)
