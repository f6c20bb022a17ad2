"""Seeded randomness: a run's result depends on its seed and on nothing else in the process."""

import hashlib
import threading

import numpy as np

from shiftzoo.core.arrays import Ints

PROCESS_LOCK = threading.RLock()
"""Held by the thread that uses the process-wide generators, or other state that torch and Python keep once for all."""


def derive(seed: int, *purpose: object) -> int:
    """A seed for one purpose, unrelated to the seed for any other."""
    digest = hashlib.sha256("/".join(map(str, (seed, *purpose))).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def stream(seed: int, *purpose: object) -> np.random.Generator:
    """A NumPy generator for one purpose, such as `stream(seed, "batches", epoch)`."""
    return np.random.default_rng(derive(seed, *purpose))


def one_of_each(rng: np.random.Generator, rows: Ints, units: Ints) -> Ints:
    """One of `rows` for each unit among them, drawn at random. `units` has the unit of every row."""
    shuffled = rng.permutation(rows)
    return shuffled[np.unique(units[shuffled], return_index=True)[1]]
