"""From raw rows to a model's inputs, as in its training."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError, listing
from shiftzoo.core.pytree import Tree, leaves, tree_map
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.datasets.arrays import Items, as_inputs, is_torch_dataset
from shiftzoo.data.encoding.images import resized
from shiftzoo.data.encoding.inputs import read_inputs
from shiftzoo.data.encoding.odd_values import OddValueCounts
from shiftzoo.data.io.table import Table, match
from shiftzoo.data.store import Store
from shiftzoo.predictors.schema import Schema

if TYPE_CHECKING:
    from shiftzoo.predictors.frozen_features import FrozenFeatures


class Encoder:
    """Applies the encoding in a run's `schema`, and its frozen featurizer if it has one."""

    def __init__(self, config: Config, schema: Schema, dataset: Dataset) -> None:
        self.config, self.schema, self.columns = config, schema, dataset.preprocessing
        self.blank: Tree = (schema["frozen"] or schema)["blank"]
        """A batch of no rows, shaped like the inputs before any frozen featurizer."""
        self.frozen: FrozenFeatures | None = None
        if schema["frozen"]:
            from shiftzoo.predictors import frozen_features

            self.frozen = frozen_features.FrozenFeatures(config, self.blank, dataset.n_outputs)
            self.frozen.check(schema["frozen"]["probed"])

    def encode(self, data: Any) -> Rows:
        """The inputs for a `Table`, a torch Dataset or arrays. It warns of values that are unlike training's."""
        odd = OddValueCounts(self.columns)
        rows = self.read(data, odd)
        odd.warn()
        return self.for_model(rows)

    def read(self, data: Any, odd: OddValueCounts) -> Rows:
        """The first half of `encode`: the rows as a dataset holds them. Their odd values are added to `odd`."""
        if isinstance(data, Table):
            return Rows.of_inputs(np.arange(len(data)), self._table(data, odd))
        if is_torch_dataset(data):
            store = Items.of(data)
            self._check_shapes(store.read(np.arange(1)))
            return Rows.of_inputs(np.arange(len(store.contents)), store)
        return Rows.of_inputs(self._array(data))

    def for_model(self, rows: Rows) -> Rows:
        """The second half of `encode`: images get their size, and a frozen featurizer gives its features."""
        rows = resized(self.config, rows, self.columns)
        if self.frozen is None:
            return rows
        mean, scale = self.schema["frozen"]["mean"], self.schema["frozen"]["scale"]
        return dataclasses.replace(rows, x=(self.frozen.of(rows) - mean) / scale, store=None)

    def _table(self, table: Table, odd: OddValueCounts) -> Store:
        if not self.columns:
            raise UserError("This run was trained on arrays, not on named columns. Give it an array, or a .npy file.")
        if absent := self._absent_from(table):
            names = sorted(table.names, key=self._known_in(table).__contains__)  # a renamed one is among the others
            source = table.parts[0][1].source
            raise UserError(f"The model needs the columns {listing(absent)}, and {source} has {listing(names)}.")
        return read_inputs(self.config, table, self.columns, odd)

    def _absent_from(self, table: Table) -> list[str]:
        return [fitted.column for fitted in self.columns if match(fitted.column, table.names) is None]

    def _known_in(self, table: Table) -> set[str | None]:
        """Those of its columns that training had too."""
        config = self.config
        used = [*(fitted.column for fitted in self.columns), config.target, config.domain, config.time, *config.drop]
        return {match(name, table.names) for name in used if name}

    def _array(self, array: Any) -> Tree:
        if self.columns:
            names = listing(column.column for column in self.columns)
            raise UserError(f"This run was trained on a table or on files. Give it a table with the columns {names}.")
        x = as_inputs(array)
        self._check_shapes(x)
        were_bytes = iter(self.schema["bytes"])
        return tree_map(lambda leaf, like: _typed_like(leaf, like, next(were_bytes)), x, self.blank)

    def _check_shapes(self, x: Tree) -> None:
        given, wanted = ([tuple(leaf.shape[1:]) for leaf in leaves(tree)] for tree in (x, self.blank))
        if given != wanted or not len(next(leaves(x))):
            raise UserError(
                f"The model takes one or more rows of shape {listing(wanted)}, and these are {listing(given)}."
            )


def _typed_like(inputs: Any, blank: Any, were_bytes: bool) -> Any:
    """Bytes are pixels, which a batch divides by 255, so it matters that they are bytes in both places or neither."""
    if not were_bytes:
        return inputs.astype(blank.dtype, copy=False)
    if inputs.dtype != np.uint8 and not 0 <= inputs.min() <= inputs.max() <= 1:
        raise UserError("The model was trained on pixels. Give them as uint8, or as floats from 0 to 1.")
    return inputs
