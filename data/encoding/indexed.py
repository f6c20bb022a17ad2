"""Wide rows with each category as its position, for a first layer that looks its weights up."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from shiftzoo.data.encoding.features import WideRows
from shiftzoo.data.store import Store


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

    @classmethod
    def of(cls, wide: WideRows) -> "IndexedRows":
        """It shares the dense inputs."""
        counts = np.diff(wide.rest.indptr)
        is_filled = np.arange(counts.max()) < counts[:, None]
        columns, values = np.zeros(is_filled.shape, np.int64), np.zeros(is_filled.shape, wide.dense.numpy().dtype)
        columns[is_filled], values[is_filled] = wide.dense.shape[1] + wide.rest.indices, wide.rest.data
        return cls(Indexed(wide.dense, torch.from_numpy(columns), torch.from_numpy(values)))

    def read(self, positions: Tensor) -> Indexed:
        return Indexed(*(part.index_select(0, positions) for part in self.rows))


def linear(x: Indexed, layer: torch.nn.Linear) -> Tensor:
    """What `layer` gives for the inputs spelled out."""
    width = x.dense.shape[1]
    used = layer.weight.index_select(1, torch.cat([torch.arange(width), x.columns.flatten()]))
    first, others = used.split([width, x.columns.numel()], 1)
    looked_up: Tensor = (others.unflatten(1, x.columns.shape) * x.values).sum(2).T
    return torch.nn.functional.linear(x.dense, first, layer.bias) + looked_up
