"""A dataset's rows as a network takes them: in tensors, with a table's categories as one input each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.pytree import Tree, tree_map
from shiftzoo.core.tensors import take
from shiftzoo.data.batch import Batch
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.data.store import Store

MOST_CELLS_JOINED = 2**23
"""Up to this size, a table with sparse columns is made dense once and not for every batch."""


@dataclass(frozen=True)
class TensorRows:
    """`Rows` in tensors, from which a network's batches are taken. Get them from `tensors_of`."""

    x: Tree
    """Inputs. A uint8 tensor holds pixels, which a batch gives as floats from 0 to 1."""
    y: Tree
    metadata: Tensor
    ids: Tensor
    store: Store | None = None
    """With a store, `x` holds positions in it."""
    _copies: dict[torch.device, "TensorRows"] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, index: Tensor) -> "TensorRows":
        """The rows at the positions `index`."""
        y = None if self.y is None else take(self.y, index)
        return TensorRows(take(self.x, index), y, take(self.metadata, index), take(self.ids, index), self.store)

    def kept_on(self, device: torch.device) -> "TensorRows":
        """A copy on `device`, which is made once and cached."""
        if device not in self._copies:
            parts = [self.x, self.y, self.metadata, self.ids]
            self._copies[device] = TensorRows(*tree_map(lambda leaf: leaf.to(device), parts))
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
        x = tree_map(_decoded, rows.x if self.store is None else self.store.read(rows.x.numpy()))
        return Batch(x, rows.y, rows.metadata, ids=rows.ids)

    def spread_out(self, most: int) -> Batch:
        """A batch of up to `most` rows, evenly spaced."""
        return self.batch(torch.arange(0, len(self), math.ceil(len(self) / most)))

    def batches(self, size: int) -> Iterator[Batch]:
        """Batches of `size` rows that hold every row once, in order."""
        return map(self.batch, torch.arange(len(self)).split(size))


def tensors_of(rows: Rows) -> TensorRows:
    """The same rows in tensors. They are made once, and share the arrays' memory where they can."""
    if "tensors" not in rows.cache:
        x, store = rows.x, rows.store
        if isinstance(store, TypedColumns):
            if len(rows) * store.layout.n_inputs <= MOST_CELLS_JOINED or not store.layout.n_sparse:
                x, store = store.read(x), None
            else:
                x, store = np.arange(len(rows)), WideRows(*store.matrices(x))
        y = None if rows.y is None else torch.from_numpy(rows.y)
        metadata, ids = torch.from_numpy(rows.metadata), torch.from_numpy(rows.ids)
        rows.cache["tensors"] = TensorRows(tree_map(torch.from_numpy, x), y, metadata, ids, store)
    return cast(TensorRows, rows.cache["tensors"])


@dataclass
class WideRows(Store):
    """A table's encoded rows, of which a part is sparse. `read` gives rows x inputs, the dense ones first."""

    dense: Floats
    rest: Any
    """A SciPy matrix of ones, in CSR form."""
    indexed: Store | None = None
    """What `indexed_if_wide` has made of it."""

    def read(self, positions: Ints) -> Tensor:
        # SciPy's own indexing takes longer than a small network's step.
        starts, width = self.rest.indptr[positions], self.dense.shape[1]
        counts = self.rest.indptr[positions + 1] - starts
        entries = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
        # Made by NumPy: torch's aligned blocks of this size fragment the heap, by gigabytes over a large split.
        x = np.zeros((len(positions), width + self.rest.shape[1]), self.dense.dtype)
        x[:, :width] = self.dense[positions]
        x[np.repeat(np.arange(len(x)), counts), width + self.rest.indices[entries]] = 1
        return torch.from_numpy(x)


def _decoded(inputs: Any) -> Tensor:
    tensor = inputs if isinstance(inputs, Tensor) else torch.tensor(inputs)
    return tensor / 255 if tensor.dtype == torch.uint8 else tensor
