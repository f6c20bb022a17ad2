"""A dataset: splits of (x, y, metadata) rows, and what its metadata means."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.pytree import Tree, leaves, take, tree_map
from shiftzoo.data.batch import Batch
from shiftzoo.data.grouper import Grouper
from shiftzoo.data.store import Store

T = TypeVar("T")

LABEL = "y"
"""The metadata field that holds the class."""
UNKNOWN = -1
"""A gap among a row's yes/no labels."""


@dataclass(frozen=True)
class Rows:
    """A split, or any other subset of a dataset. It holds a copy of its data, so it gives no access to other rows."""

    x: Tree
    """Inputs. A uint8 tensor holds pixels, which a batch gives as floats from 0 to 1."""
    y: Tree
    metadata: Tensor
    ids: Tensor
    store: Store | None = None
    """With a store, `x` holds positions in it."""
    _copies: dict[torch.device, "Rows"] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, index: Tensor) -> "Rows":
        """The rows at the positions `index`."""
        y = None if self.y is None else take(self.y, index)
        return Rows(take(self.x, index), y, take(self.metadata, index), take(self.ids, index), self.store)

    def kept_on(self, device: torch.device) -> "Rows":
        """A copy on `device`, which is made once and cached."""
        if device not in self._copies:
            parts = [self.x, self.y, self.metadata, self.ids]
            self._copies[device] = Rows(*tree_map(lambda leaf: leaf.to(device), parts))
        return self._copies[device]

    def positions(self, ids: Tensor) -> Tensor:
        """Where each of `ids` is among these rows, or -1."""
        known, order = self._sorted_ids
        found = torch.searchsorted(known, ids.cpu()).clamp(max=len(known) - 1)
        return torch.where(known[found] == ids.cpu(), order[found], -1).to(ids.device)

    @cached_property
    def _sorted_ids(self) -> tuple[Tensor, Tensor]:
        return self.ids.sort()

    def batch(self, index: Tensor) -> Batch:
        """The rows at the positions `index` as a batch, with pixels scaled and any store read."""
        rows = self.take(index)
        x = tree_map(_decoded, rows.x) if self.store is None else self.store.read(rows.x)
        return Batch(x, rows.y, rows.metadata, ids=rows.ids)

    def spread_out(self, most: int) -> Batch:
        """A batch of up to `most` rows, evenly spaced."""
        return self.batch(torch.arange(0, len(self), -(-len(self) // most)))

    def batches(self, size: int) -> Iterator[Batch]:
        """Batches of `size` rows that hold every row once, in order."""
        return map(self.batch, torch.arange(len(self)).split(size))


def without_label(metadata: Tensor, fields: Mapping[str, Any]) -> Tensor:
    """A copy of `metadata` with zeros in the label's column, if `fields` has one."""
    metadata = metadata.clone()
    if LABEL in fields:
        metadata[:, list(fields).index(LABEL)] = 0
    return metadata


def _decoded(inputs: Tensor) -> Tensor:
    return inputs / 255 if inputs.dtype == torch.uint8 else inputs


@dataclass(frozen=True)
class TargetScale:
    """A regression target in its own units, by row id, and the mean and spread of its training rows."""

    values: Floats
    mean: float
    std: float
    likelihood: str | None = None
    """gaussian or poisson, if a prediction is a distribution."""
    extent: tuple[float, float] = (-np.inf, np.inf)
    """The least and the greatest target of the training rows."""

    @classmethod
    def fit(cls, values: Floats, train: Ints) -> "TargetScale":
        """The scale of `values`, measured on the rows `train`."""
        seen = values[train]
        return cls(values, float(seen.mean()), float(seen.std()) or 1.0, extent=(float(seen.min()), float(seen.max())))

    def normalized(self) -> Tensor:
        """The standardized targets, rows x 1."""
        return torch.from_numpy((self.values - self.mean) / self.std).to(torch.get_default_dtype()).unsqueeze(1)


@dataclass(frozen=True)
class Dataset:
    """The splits by name (train, val, test and others), and the meaning of their metadata and targets."""

    splits: dict[str, Rows]
    fields: dict[str, list[str]]
    """The columns of the metadata, in order, each with the names of its values."""
    domain_fields: list[str]
    """Where a row comes from. Methods that align or compare domains train on these groups."""
    cell_fields: list[str]
    """The groups on which robustness is judged."""
    target_scale: TargetScale | None = None
    """Set for regression."""
    preprocessing: list[dict[str, Any]] = field(default_factory=list)
    """For a table, how each column became inputs."""
    more_groupings: list[list[str]] = field(default_factory=list)
    """The fields of further groups to report, which may overlap the cells."""
    training_fields: list[str] | None = None
    """The groups for methods that train on cells, if those are not the cells themselves."""
    unlabeled: dict[str, Rows] = field(default_factory=dict)
    units: Ints | None = None
    """By row id, the unit that each row was kept together with."""
    unit_column: str | None = None
    """The column that names those units: that of `--keep_together`, or one that was found."""
    id_columns: list[str] = field(default_factory=list)
    """The columns that were found to be ids, and so are no inputs."""
    giveaways: list[str] = field(default_factory=list)
    """The input columns from which the target can be read almost exactly."""
    rescore: Callable[[dict[str, float]], dict[str, float]] | None = None
    """Adds a benchmark's own columns to the scores of a split."""
    frozen: dict[str, Any] | None = None
    """If the inputs are a frozen featurizer's: its features' `mean` and `scale`, and what it takes to check it."""
    label_names: list[str] | None = None
    """Set if the target is several yes/no labels."""
    weights: Floats | None = None
    """By row id, from `--weight`. None is negative, and their scale means nothing."""
    times: Floats | None = None
    """By row id, from `--time`."""
    decision_weights: list[float] | None = None
    """If set, a row's class is the one whose probability times this is greatest, and not simply the likeliest."""
    times_are_dates: bool = False
    _worked_out: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def from_rows(
        cls,
        x: Tree,
        y: Tree,
        metadata: Tensor,
        splits: Mapping[str, Ints],
        store: Store | None = None,
        **description: Any,
    ) -> "Dataset":
        """Cut all rows into splits. `splits` has the row numbers of each, and `description` the other attributes."""
        everything = Rows(x, y, metadata, torch.arange(len(metadata)), store)
        return cls({name: everything.take(torch.from_numpy(ids)) for name, ids in splits.items()}, **description)

    @property
    def task(self) -> str:
        """classification, regression or multilabel."""
        return "multilabel" if self.label_names else "classification" if self.target_scale is None else "regression"

    @property
    def n_outputs(self) -> int:
        """The width of a model's output: one for each class or label, 1 for regression, and 2 for a Gaussian."""
        if self.target_scale is not None:
            return 2 if self.target_scale.likelihood == "gaussian" else 1
        return len(self.label_names or self.fields[LABEL])

    @cached_property
    def cells(self) -> Grouper:
        """The grouper of `cell_fields`."""
        return Grouper(self.fields, self.cell_fields)

    @cached_property
    def groupings(self) -> list[Grouper]:
        """A grouper for each grouping that is reported, the cells first."""
        return [self.cells, *(Grouper(self.fields, fields) for fields in self.more_groupings)]

    def weights_of(self, rows: Rows) -> Floats | None:
        """The weight of each of `rows`, or None if all rows count alike."""
        return None if self.weights is None else self.weights[rows.ids.numpy()]

    def once(self, work: Callable[["Dataset"], T]) -> T:
        """`work(self)`, cached, so that the runs that share this dataset compute it once."""
        if work not in self._worked_out:
            self._worked_out[work] = work(self)
        return cast(T, self._worked_out[work])

    def with_rows(self, change: Callable[[Rows], Rows]) -> "Dataset":
        """A dataset with `change` applied to every split, the unlabeled ones too."""
        splits = {name: change(rows) for name, rows in self.splits.items()}
        unlabeled = {name: change(rows) for name, rows in self.unlabeled.items()}
        return replace(self, splits=splits, unlabeled=unlabeled)

    def fingerprint(self) -> str:
        """A SHA-256 hex digest that changes if any input, label, group or split does."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([self.fields, list(self.splits)]).encode())
        for rows in self.splits.values():
            for leaf in leaves([rows.x, rows.y, rows.metadata, rows.ids]):
                digest.update(f"{leaf.dtype}{tuple(leaf.shape)}".encode())
                digest.update(np.ascontiguousarray(leaf.numpy()).data)
        if (store := self.splits["train"].store) is not None:
            digest.update(store.fingerprint().encode())
        if self.target_scale is not None:
            digest.update(np.ascontiguousarray(self.target_scale.values).data)
        if self.weights is not None:
            digest.update(np.ascontiguousarray(self.weights).data)
        return digest.hexdigest()
