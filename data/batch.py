"""What an algorithm is handed at each step."""

from typing import Any, Self

import torch
from torch import Tensor

from shiftzoo.core.trees import Tree, tree_map


class Batch(tuple[Tree, Tree, Tensor]):
    """Unpacks as `x, y, metadata`, and carries named extras as attributes."""

    ids: Tensor | None = None
    """Each row's number in the dataset."""
    unlabeled: "Batch | None" = None
    """Rows without labels (their `y` is None), for algorithms that use them."""
    x_strong: Tree | None = None
    """A strongly augmented view of `x`."""
    ends_epoch: bool = False
    """Whether gradients accumulated so far must be applied after this batch."""

    def __new__(cls, x: Tree, y: Tree, metadata: Tensor, **extras: Any) -> Self:
        batch = super().__new__(cls, (x, y, metadata))
        vars(batch).update(extras)
        return batch

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    @property
    def x(self) -> Tree:
        return self[0]

    @property
    def y(self) -> Tree:
        return self[1]

    @property
    def metadata(self) -> Tensor:
        return self[2]

    def replace(self, **changes: Any) -> "Batch":
        return Batch(**{"x": self.x, "y": self.y, "metadata": self.metadata, **vars(self), **changes})

    def to(self, device: torch.device) -> "Batch":
        if self.metadata.device == device:
            return self
        moved = {
            name: tree_map(lambda leaf: leaf.to(device), value)
            for name in ("x", "y", "metadata", "ids", "x_strong")
            if (value := getattr(self, name)) is not None
        }
        return self.replace(**moved, unlabeled=self.unlabeled and self.unlabeled.to(device))
