"""A 64-bit digest of each labelled row, by which a run knows its training rows again without holding them."""

import hashlib
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Ints
from shiftzoo.core.pytree import leaves
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.data.store import digest

CELLS_AT_ONCE = 1_000_000


def row_digests(rows: Rows, y: Any) -> Ints | None:
    """Of `rows` as they were read, with their labels `y`. It is None for a store that cannot tell its rows apart.

    Runs store these, so the rule must never change: it is a sum of the values' bits, each times a fixed odd number.
    """
    total: Any
    if isinstance(rows.store, TypedColumns):
        factors = _factors(rows.store.layout.n_sparse, "sparse")
        pieces = rows.store.pieces(rows.x)
        total = np.concatenate(
            [_of_matrix(dense, "inputs 0") + rest.astype(np.uint64) @ factors for dense, rest in pieces]
        )
    elif rows.store is not None:
        try:
            digests = rows.store.digests()
        except NotImplementedError:
            return None
        total = np.array([int(digest(digests[row].encode())[:16], 16) for row in rows.x.tolist()], np.uint64)
    else:
        total = sum(_of_matrix(leaf, f"inputs {i}") for i, leaf in enumerate(leaves(rows.x)))
    return np.asarray(total + _of_matrix(y, "labels")).view(np.int64)


def without_labels(digests: Ints, y: Any) -> Ints:
    """What `row_digests` would give for the inputs alone of rows that have the labels `y`."""
    return np.asarray(digests.view(np.uint64) - _of_matrix(y, "labels")).view(np.int64)


def _of_matrix(values: Any, purpose: str) -> Any:
    flat = values.reshape(len(values), values[:1].size)
    factors, pieces = _factors(flat.shape[1], purpose), np.array_split(flat, 1 + flat.size // CELLS_AT_ONCE)
    # Adding 0 turns -0.0 into 0.0.
    with np.errstate(over="ignore"):  # a label beyond float32 counts as infinity
        return np.concatenate(
            [(piece.astype(np.float32) + np.float32(0)).view(np.uint32) @ factors for piece in pieces]
        )


def _factors(n: int, purpose: str) -> Any:
    return np.frombuffer(hashlib.shake_256(purpose.encode()).digest(8 * n), "<u8") | np.uint64(1)
