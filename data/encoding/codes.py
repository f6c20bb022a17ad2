"""The inputs that suit trees and linear models, derived from the encoded rows that every model of a table is given."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.encoding.features import WideRows, is_tabular, missing_flags, n_inputs

ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Codes:
    """Inputs for trees: the numbers and words, with NaN for a missing number, and then a code for each category column.

    A code is the category's position among its column's, and NaN for one that training lacked. The attributes hold
    positions among the encoded inputs.
    """

    kept: Ints
    """The inputs that stay as they are. Flags for missing values go, unless `--impute` has filled the gaps."""
    flags: Ints
    """For each of those, its flag, or -1."""
    spans: list[tuple[int, int]]
    """For each category column, where its indicators start and stop."""

    @classmethod
    def of(cls, dataset: Dataset) -> "Codes | None":
        """Those of a table. A plain matrix and frozen features have none, and stay as they are."""
        columns = dataset.preprocessing
        if dataset.frozen or not columns or not is_tabular(columns[0]):
            return None
        edges = np.cumsum([0, *map(n_inputs, columns)]).tolist()
        spans = [(edges[i], edges[i + 1]) for i, fitted in enumerate(columns) if fitted.get("categories")]
        flags = {} if "imputing" in columns[0] else missing_flags(columns)
        kept = np.setdiff1d(np.arange(edges[-1]), [*flags.values(), *(i for span in spans for i in range(*span))])
        return cls(kept, np.array([flags.get(i, -1) for i in kept], np.int64), spans)

    @property
    def categories(self) -> dict[int, int]:
        """Which of the trees' inputs are codes, each with its number of categories."""
        return {len(self.kept) + i: stop - start for i, (start, stop) in enumerate(self.spans)}

    def read(self, rows: Rows) -> Floats:
        """Rows x the trees' inputs."""
        x: Any = np.empty((len(rows), len(self.kept) + len(self.spans)), np.float32)
        for at, dense, rest in _pieces(rows):
            width, numbers = dense.shape[1], self.kept < dense.shape[1]
            values, flags = dense.take(self.kept[numbers], 1), self.flags[numbers]
            values[(flags >= 0) & (dense.take(flags, 1) == 1)] = np.nan
            parts = [values] if numbers.all() else [values, rest[:, self.kept[~numbers] - width].toarray()]
            for start, stop in self.spans:
                places = np.arange(1, stop - start + 1, dtype=np.float32)
                if start < width:  # einsum, since BLAS would wake its threads for so small a product
                    place = np.einsum("ij,j->i", dense[:, start:stop], places)
                else:
                    place = rest[:, start - width : stop - width] @ places
                parts.append(np.where(place > 0, place - 1, np.nan))
            x[at] = np.column_stack(parts)
        return np.asarray(x)


def sparse_if_wide(rows: Rows) -> Any:
    """The encoded inputs in float64: a SciPy matrix in CSR form if a column is kept sparse, and otherwise an array."""
    if not isinstance(rows.store, WideRows):
        return np.asarray(rows.batch(torch.arange(len(rows))).x, np.float64)
    # Filled piece by piece, since stacking the pieces would need twice the memory.
    ends = np.concatenate([[0], *((dense != 0).sum(1) + rest.getnnz(1) for _, dense, rest in _pieces(rows))]).cumsum()
    values, columns = np.empty(ends[-1]), np.empty(ends[-1], np.int32)
    for at, dense, rest in _pieces(rows):
        piece = sparse.hstack([sparse.csr_matrix(dense), rest], "csr")
        filled = slice(ends[at.start], ends[at.start] + piece.nnz)
        values[filled], columns[filled] = piece.data, piece.indices
    return sparse.csr_matrix((values, columns, ends), shape=(len(rows), piece.shape[1]))


def _pieces(rows: Rows) -> Iterator[tuple[slice, Floats, Any]]:
    """Some rows at a time: which they are, their dense inputs and their sparse ones."""
    for start in range(0, len(rows), ROWS_AT_ONCE):
        x = rows.x[at := slice(start, start + ROWS_AT_ONCE)]
        if isinstance(rows.store, WideRows):
            yield at, rows.store.dense.numpy()[x.numpy()], rows.store.rest[x.numpy()]
        else:
            yield at, x.numpy(), sparse.csr_matrix((len(x), 0), dtype=np.float32)
