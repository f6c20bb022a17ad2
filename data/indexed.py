"""Wide rows with each category as its position, for a first layer that looks its weights up."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from shiftzoo.core.arrays import Ints
from shiftzoo.data.store import Store
from shiftzoo.data.tensor_rows import TensorRows, WideRows

LEAST_ZEROS = 500
"""For each sparse input that is not 0. With fewer, the dense product is as quick."""


class Indexed(NamedTuple):
    """A batch of inputs, of which most are 0 and left out."""

    dense: Tensor
    """The first inputs, rows x some."""
    columns: Tensor
    """For each row, the positions of its other inputs that are not 0. Rows with fewer are filled up with any."""
    values: Tensor
    """Those inputs, and 0 for the filling."""


@dataclass
class IndexedRows(Store):
    """The rows of a `WideRows`, which `read` gives as `Indexed`."""

    rows: Indexed

    def read(self, positions: Ints) -> Indexed:
        return Indexed(*(part.index_select(0, torch.from_numpy(positions)) for part in self.rows))


def indexed_if_wide(rows: TensorRows) -> TensorRows:
    """The same `rows`, whose batches are `Indexed` if they are so sparse that this is quicker."""
    wide = rows.store
    if not isinstance(wide, WideRows):
        return rows
    if wide.indexed is None:
        counts = np.diff(wide.rest.indptr)
        wide.indexed = wide
        if 0 < LEAST_ZEROS * counts.max() <= wide.rest.shape[1]:
            is_filled = np.arange(counts.max()) < counts[:, None]
            columns = np.zeros(is_filled.shape, np.int64)
            columns[is_filled] = wide.dense.shape[1] + wide.rest.indices
            parts = wide.dense, columns, is_filled.astype(wide.dense.dtype)
            wide.indexed = IndexedRows(Indexed(*map(torch.from_numpy, parts)))
    return replace(rows, store=wide.indexed)


def linear(x: Indexed, layer: torch.nn.Linear) -> Tensor:
    """What `layer` gives for the inputs spelled out."""
    width = x.dense.shape[1]
    used = layer.weight.index_select(1, torch.cat([torch.arange(width), x.columns.flatten()]))
    first, others = used.split([width, x.columns.numel()], 1)
    looked_up: Tensor = (others.unflatten(1, x.columns.shape) * x.values).sum(2).T
    return torch.nn.functional.linear(x.dense, first, layer.bias) + looked_up
