"""A 64-bit digest of each labelled row, by which a run knows its training rows again without holding them."""

import hashlib
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Ints
from shiftzoo.core.pytree import Tree, leaves
from shiftzoo.data.encoding.features import WideRows
from shiftzoo.data.store import Store, digest

CELLS_AT_ONCE = 1_000_000


def row_digests(x: Tree, store: Store | None, y: Any) -> Ints | None:
    """Of rows as they were read, with their labels `y`. It is None for a store that cannot tell its rows apart.

    Runs store these, so the rule must never change: it is a sum of the values' bits, each times a fixed odd number.
    """
    if isinstance(store, WideRows):
        rest = store.rest[x.numpy()].astype(np.uint64)
        total = _of_matrix(store.dense[x].numpy(), "inputs 0") + rest @ _factors(rest.shape[1], "sparse")
    elif store is not None:
        try:
            digests = store.digests()
        except NotImplementedError:
            return None
        total = np.array([int(digest(digests[it].encode())[:16], 16) for it in x.tolist()], np.uint64)
    else:
        total = sum(_of_matrix(leaf.numpy(), f"inputs {i}") for i, leaf in enumerate(leaves(x)))
    return np.asarray(total + _of_matrix(y, "labels")).view(np.int64)


def _of_matrix(values: Any, purpose: str) -> Any:
    flat = values.reshape(len(values), values[:1].size)
    factors, pieces = _factors(flat.shape[1], purpose), np.array_split(flat, 1 + flat.size // CELLS_AT_ONCE)
    # Adding 0 turns -0.0 into 0.0.
    with np.errstate(over="ignore"):  # a label beyond float32 counts as infinity
        return np.concatenate([(it.astype(np.float32) + np.float32(0)).view(np.uint32) @ factors for it in pieces])


def _factors(n: int, purpose: str) -> Any:
    return np.frombuffer(hashlib.shake_256(purpose.encode()).digest(8 * n), "<u8") | np.uint64(1)
