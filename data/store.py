"""Inputs that are not kept as one array. Rows then hold positions in a store, and a batch reads from it."""

import hashlib
from abc import ABC, abstractmethod

from shiftzoo.core.arrays import Ints
from shiftzoo.core.pytree import Tree


class Store(ABC):
    """Makes a batch of inputs on demand. A subclass gives `read`, and `digests` or its own `fingerprint`."""

    reads_ahead = False
    """Whether another thread may read from it during a step."""

    @property
    def is_dense(self) -> bool:
        """Whether a dataset's fingerprint takes it for the one matrix that `read` gives."""
        return False

    @abstractmethod
    def read(self, positions: Ints) -> Tree:
        """The inputs at `positions`, as one batch of arrays or tensors."""

    def digests(self) -> list[str]:
        """For each position, a text that changes if its input does."""
        raise NotImplementedError

    def recipe(self) -> str:
        """Whatever else decides what `read` gives."""
        return ""

    def fingerprint(self) -> str:
        """A hash that changes if any input does."""
        return digest("\n".join(self.digests()).encode())


def digest(contents: bytes | memoryview) -> str:
    """The SHA-256 hash, in hex."""
    return hashlib.sha256(contents).hexdigest()
