"""From raw rows to a model's inputs, as in its training."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError, listing
from shiftzoo.core.pytree import Tree, leaves, tree_map
from shiftzoo.data.dataset import Rows
from shiftzoo.data.datasets.arrays import Items, as_inputs
from shiftzoo.data.encoding.images import resized
from shiftzoo.data.encoding.inputs import read_inputs
from shiftzoo.data.io.table import Table, match
from shiftzoo.data.store import Store
from shiftzoo.predictors.frozen_features import FrozenFeatures
from shiftzoo.predictors.probes import expect_same
from shiftzoo.predictors.schema import Schema


class Encoder:
    """Applies the encoding in a run's `schema`, and its frozen featurizer if it has one."""

    def __init__(self, config: Config, schema: Schema, n_outputs: int) -> None:
        self.config, self.schema, self.columns = config, schema, schema["preprocessing"]
        self.blank: Tree = (schema["frozen"] or schema)["blank"]
        """A batch of no rows, shaped like the inputs before any frozen featurizer."""
        self.frozen = FrozenFeatures(config, self.blank, n_outputs) if schema["frozen"] else None
        if self.frozen is not None:
            expect_same(self.frozen.of_probes(), schema["frozen"]["probed"], f"The frozen {self.frozen.name}")

    def encode(self, data: Any) -> Rows:
        """The inputs for a `Table`, a torch Dataset or arrays."""
        return self.rows_of(*self.read(data))

    def read(self, data: Any, report_unseen: bool = True) -> tuple[Tree, Store | None]:
        """The first half of `encode`: the arguments of `rows_of`. `report_unseen` warns of values unlike training's."""
        if isinstance(data, Table):
            return self._table(data, report_unseen)
        if isinstance(data, torch.utils.data.Dataset):
            store = Items.of(data)
            self._check_shapes(store.read(torch.arange(1)))
            return torch.arange(len(store.contents)), store
        return self._array(data), None

    def rows_of(self, x: Tree, store: Store | None) -> Rows:
        """The inputs for rows that have been read: `x` holds those, or their positions in `store`."""
        ids = torch.arange(len(next(leaves(x))))
        rows = resized(self.config, Rows(x, None, ids.unsqueeze(1), ids, store), self.columns)
        if self.frozen is None:
            return rows
        mean, scale = self.schema["frozen"]["mean"], self.schema["frozen"]["scale"]
        return dataclasses.replace(rows, x=(self.frozen.of(rows) - mean) / scale, store=None)

    def _table(self, table: Table, report_unseen: bool) -> tuple[Tensor, Store | None]:
        if not self.columns:
            raise UserError("This run was trained on arrays, not on named columns. Give it an array, or a .npy file.")
        if lacking := [it["column"] for it in self.columns if match(it["column"], table.names) is None]:
            used = {match(it["column"], table.names) for it in self.columns}
            names = sorted(table.names, key=used.__contains__)  # a renamed one is among the others
            raise UserError(f"The model needs the columns {listing(lacking)}, and these rows have {listing(names)}.")
        return read_inputs(self.config, table, self.columns, new=report_unseen)

    def _array(self, array: Any) -> Tree:
        if self.columns:
            names = listing(it["column"] for it in self.columns)
            raise UserError(f"This run was trained on a table or on files. Give it a table with the columns {names}.")
        self._check_shapes(x := as_inputs(array))
        were_bytes = iter(self.schema["bytes"])
        return tree_map(lambda leaf, like: _typed_like(leaf, like, next(were_bytes)), x, self.blank)

    def _check_shapes(self, x: Tree) -> None:
        given, wanted = ([tuple(leaf.shape[1:]) for leaf in leaves(tree)] for tree in (x, self.blank))
        if given != wanted or not len(next(leaves(x))):
            raise UserError(
                f"The model takes one or more rows of shape {listing(wanted)}, and these are {listing(given)}."
            )


def _typed_like(inputs: Tensor, blank: Tensor, were_bytes: bool) -> Tensor:
    """Bytes are pixels, which a batch divides by 255, so it matters that they are bytes in both places or neither."""
    if not were_bytes:
        return inputs.to(blank.dtype)
    if inputs.dtype != torch.uint8 and not 0 <= inputs.min() <= inputs.max() <= 1:
        raise UserError("The model was trained on pixels. Give them as uint8, or as floats from 0 to 1.")
    return inputs
