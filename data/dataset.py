"""A dataset: splits of (x, y, metadata) rows, and what its metadata means."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from shiftzoo.core.arrays import Floats, Ints, as_arrays, input_type
from shiftzoo.core.errors import UserError
from shiftzoo.core.pytree import Tree, leaves, tree_map
from shiftzoo.data.column_encoding import Encoding, are_tabular
from shiftzoo.data.grouper import Grouper
from shiftzoo.data.store import Store

T = TypeVar("T")

LABEL = "y"
"""The metadata field that holds the class."""
UNKNOWN = -1
"""A gap among a row's yes/no labels."""


@dataclass(frozen=True)
class Rows:
    """A split, or any other subset of a dataset, in NumPy arrays. A network takes them as `TensorRows`."""

    x: Tree
    """The inputs, or their positions in `store`. An array of uint8 holds pixels."""
    y: Any
    """Class indices, yes/no labels, or standardized targets of shape rows x 1. None if the rows have no labels."""
    metadata: Ints
    """Rows x the dataset's `fields`."""
    ids: Ints
    """Each row's number in the dataset."""
    store: Store | None = None
    """A table's `TypedColumns`, or images, texts or a torch Dataset."""
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of_inputs(cls, x: Tree, store: Store | None = None) -> "Rows":
        """Rows of which only the inputs are known."""
        ids = np.arange(len(next(leaves(x))))
        return cls(x, None, ids[:, None], ids, store)

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.x, self.y, self.metadata, self.ids, self.store)  # without the cache

    def take(self, index: Any) -> "Rows":
        """The rows at the positions `index`, or under that mask."""
        x = tree_map(lambda leaf: leaf[index], self.x)
        return Rows(x, None if self.y is None else self.y[index], self.metadata[index], self.ids[index], self.store)

    def blank(self) -> Tree:
        """A batch of no rows, which has the shape and the type of a network's inputs and nothing of the data."""
        inputs = self.x if self.store is None else as_arrays(self.store.read(self.x[:1]))
        return tree_map(lambda leaf: leaf[:0].astype(input_type() if leaf.dtype == np.uint8 else leaf.dtype), inputs)


def without_label(metadata: T, fields: Mapping[str, Any]) -> T:
    """A copy of the array or tensor `metadata` with zeros in the label's column, if `fields` has one."""
    copied: Any = cast(Any, metadata) + 0
    if LABEL in fields:
        copied[:, list(fields).index(LABEL)] = 0
    return cast(T, copied)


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

    def normalized(self) -> Floats:
        """The standardized targets, rows x 1."""
        return ((self.values - self.mean) / self.std).astype(input_type())[:, None]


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
    preprocessing: list[Encoding] = field(default_factory=list)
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
    positive: int = 1
    """Of two classes, the position of the one of interest."""
    decide: str | None = None
    """The rule of `--decide`, by which `decision_weights` are set."""
    times_are_dates: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    """Those that reading the data has decided, such as the `domain` of a table in several files."""
    _worked_out: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def from_rows(
        cls,
        x: Tree,
        y: Tree,
        metadata: Ints,
        splits: Mapping[str, Ints],
        store: Store | None = None,
        **description: Any,
    ) -> "Dataset":
        """Cut all rows into splits. `splits` has the row numbers of each, and `description` the other attributes."""
        everything = Rows(x, y, metadata, np.arange(len(metadata)), store)
        return cls({name: everything.take(ids) for name, ids in splits.items()}, **description)

    @property
    def task(self) -> str:
        """classification, regression or multilabel."""
        if self.label_names:
            return "multilabel"
        return "classification" if self.target_scale is None else "regression"

    @property
    def has_tabular_columns(self) -> bool:
        """Whether the inputs were made from a table's columns, and are no images, tokens or ready arrays."""
        return are_tabular(self.preprocessing)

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

    @cached_property
    def domains(self) -> Grouper:
        """The grouper of `domain_fields`."""
        return Grouper(self.fields, self.domain_fields)

    def with_likelihood(self, loss_function: str | None) -> "Dataset":
        """The dataset with its target scaled for the likelihood that `--loss_function` names, if it names one."""
        scale = self.target_scale
        if scale is None or loss_function not in ("gaussian", "poisson"):
            return self
        if loss_function == "poisson" and (scale.mean <= 0 or (scale.values < 0).any()):
            raise UserError(
                "A Poisson loss is for counts and costs, and this target has a negative value, or is all 0 in the "
                "training rows or in those of a fold. Choose another."
            )
        return replace(self, target_scale=replace(scale, likelihood=loss_function))

    @property
    def positive_name(self) -> str | None:
        """The name of the class of interest, if there are two classes."""
        return self.fields[LABEL][self.positive] if self.task == "classification" and self.n_outputs == 2 else None

    @property
    def is_poisson(self) -> bool:
        """Whether a model's output is the logarithm of its prediction over the target's mean."""
        return self.target_scale is not None and self.target_scale.likelihood == "poisson"

    def weights_of(self, rows: Rows) -> Floats | None:
        """The weight of each of `rows`, or None if all rows count alike."""
        return None if self.weights is None else self.weights[rows.ids]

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
        """Runs store it, so the rule must never change. A table without sparse columns counts as its dense matrix."""
        digest = hashlib.sha256(json.dumps([self.fields, list(self.splits)]).encode())
        store = self.splits["train"].store
        for rows in self.splits.values():
            x = store.read(rows.x) if store and store.is_dense else rows.x
            for leaf in leaves([x, rows.y, rows.metadata, rows.ids]):
                digest.update(f"torch.{leaf.dtype}{leaf.shape}".encode())
                digest.update(np.ascontiguousarray(leaf).data)
        if store is not None and not store.is_dense:
            digest.update(store.fingerprint().encode())
        if self.target_scale is not None:
            digest.update(np.ascontiguousarray(self.target_scale.values).data)
        if self.weights is not None:
            digest.update(np.ascontiguousarray(self.weights).data)
        return digest.hexdigest()
