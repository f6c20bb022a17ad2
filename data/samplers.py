"""Which rows go into each training batch. An epoch's batches are a pure function of a generator."""

import math
from dataclasses import dataclass, fields

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError
from shiftzoo.data.settings import BatchSettings
from shiftzoo.data.splits import every_nth

AUTOMATIC_GROUPS_PER_BATCH = 8


def batch_edges(n_rows: int, batch_size: int) -> list[int]:
    """Where an epoch is cut. A last single row joins the batch before it, since BatchNorm cannot train on one row."""
    return [edge for edge in range(batch_size, n_rows, batch_size) if batch_size == 1 or edge < n_rows - 1]


@dataclass(frozen=True)
class Sampler:
    """Draws the rows of each batch. Its fields are the settings of the same names.

    The `standard` loader shuffles the rows, or with `uniform_over_groups` draws them so that groups are equally likely.
    The `group` loader fills each batch with equally many rows from each of `n_groups_per_batch` groups.
    With row weights, a group's size is its weight, and its rows are drawn in proportion to theirs.
    """

    batch_size: int
    train_loader: str = "standard"
    uniform_over_groups: bool = False
    n_groups_per_batch: int | None = None
    distinct_groups: bool | None = None

    @classmethod
    def of(cls, config: BatchSettings) -> "Sampler":
        """The sampler of the labeled training rows."""
        return cls(*(getattr(config, setting.name) for setting in fields(cls)))

    @classmethod
    def of_unlabeled(cls, config: BatchSettings) -> "Sampler":
        """The sampler of the unlabeled rows."""
        size, per_batch = config.unlabeled_batch_size or config.batch_size, config.unlabeled_n_groups_per_batch
        return cls(size) if per_batch is None else cls(size, "group", True, per_batch)

    def check(self, n_groups: int, rows: str = "training") -> None:
        """Refuse settings that cannot be met on rows of `n_groups` groups."""
        per_batch, flag = self.n_groups_per_batch, "--" if rows == "training" else f"--{rows}_"
        if self.train_loader == "standard":
            if per_batch is not None or self.distinct_groups is not None:
                raise UserError("--n_groups_per_batch and --distinct_groups act only with --train_loader group.")
        elif per_batch is not None and self.batch_size % per_batch:
            raise UserError(
                f"{flag}batch_size {self.batch_size} cannot be shared equally by {flag}n_groups_per_batch {per_batch}. "
                f"Use a multiple of {per_batch}, such as {per_batch * max(1, self.batch_size // per_batch)}."
            )
        elif per_batch is not None and per_batch > n_groups and self.distinct_groups is not False:
            raise UserError(
                f"{flag}n_groups_per_batch is {per_batch}, but the {rows} rows hold only {n_groups} groups. "
                + ("Lower it, or pass --distinct_groups false." if rows == "training" else "Lower it.")
            )

    def epoch(self, g: Ints, n_rows: int, rng: np.random.Generator, weights: Floats | None = None) -> list[Ints]:
        """Batches of positions in `g`. Every sampler gives as many batches as one pass over `n_rows` rows takes."""
        edges = batch_edges(n_rows, self.batch_size)
        if self.train_loader == "standard" and not self.uniform_over_groups:
            return np.split(_draw(np.arange(len(g)), n_rows, rng, weights), edges)
        if weights is not None and not weights.all():
            counted = np.flatnonzero(weights)
            return [counted[batch] for batch in self.epoch(g[counted], n_rows, rng, weights[counted])]
        shape = (len(edges) + 1, min(self.batch_size, n_rows))
        sizes = np.bincount(g)
        g, sizes = (np.cumsum(sizes > 0) - 1)[g], sizes[sizes > 0]  # numbered without the absent groups
        totals = np.bincount(g, weights).astype(np.float64)
        if self.train_loader == "standard":
            return list(rng.choice(len(g), shape, p=(1 if weights is None else weights) / (totals[g] * len(sizes))))

        slots = self._group_of_each_slot(totals, shape, rng).ravel()
        members = np.split(_stable_argsort(g), sizes.cumsum()[:-1])
        wanted = np.bincount(slots, minlength=len(sizes))
        drawn = np.empty_like(slots)
        drawn[_stable_argsort(slots)] = np.concatenate(
            [_draw(rows, count, rng, weights) for rows, count in zip(members, wanted, strict=True)]
        )
        return list(drawn.reshape(shape))

    def _group_of_each_slot(self, sizes: Floats, shape: tuple[int, int], rng: np.random.Generator) -> Ints:
        n_batches, batch_size = shape
        per_batch = self.n_groups_per_batch or max(1, min(len(sizes), AUTOMATIC_GROUPS_PER_BATCH, batch_size // 2))
        chances = np.ones(len(sizes)) if self.uniform_over_groups else sizes
        if self.distinct_groups is False:
            chosen = rng.choice(len(sizes), (n_batches, per_batch), p=chances / chances.sum())
        else:
            # A race of exponential clocks draws without replacement, for all the batches at once.
            chosen = (rng.exponential(size=(n_batches, len(sizes))) / chances).argsort(1)[:, :per_batch]
        return chosen[:, np.arange(batch_size) * per_batch // batch_size]


def _stable_argsort(g: Ints) -> Ints:
    """NumPy sorts numbers of up to 16 bits by radix, which is ten times as fast."""
    return g.astype(np.min_scalar_type(g.max())).argsort(kind="stable")


def _draw(rows: Ints, count: int, rng: np.random.Generator, weights: Floats | None) -> Ints:
    """`count` of `rows` in random order, none of them again before all have had a turn.

    With weights, each comes as often as its share says, rounded up or down.
    """
    if weights is None:
        passes = np.tile(rows, (math.ceil(count / len(rows)), 1))
        return rng.permuted(passes, axis=1).ravel()[:count]
    rows = rng.permutation(rows[weights[rows] > 0])
    ends = weights[rows].cumsum()
    evenly_spaced = (rng.random() + np.arange(count)) / max(count, 1) * ends[-1]
    return rng.permutation(rows[ends[:-1].searchsorted(evenly_spaced, "right")])


def equal_subsample(g: Ints, rng: np.random.Generator) -> Ints:
    """Positions in `g`: from each group that occurs, as many as the smallest has."""
    _, sizes = np.unique(g, return_counts=True)
    by_group = np.lexsort((rng.random(len(g)), g))
    return np.sort(by_group[(sizes.cumsum() - sizes)[:, None] + np.arange(sizes.min())], axis=None)


def stratified_share(strata: Ints, share: float, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """The positions of a random `share` of every stratum, and those of the rest."""
    taken, rest = every_nth(np.lexsort((rng.random(len(strata)), strata)), share)
    return np.sort(taken), np.sort(rest)
