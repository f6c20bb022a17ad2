"""What an algorithm is handed at each step."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from shiftzoo.core.pytree import Tree, tree_map
from shiftzoo.core.tensors import take


class Batch(tuple[Tree, Tree, Tensor]):
    """Unpacks as `x, y, metadata`, and carries named extras as attributes."""

    ids: Tensor | None = None
    """Each row's number in the dataset."""
    unlabeled: "Batch | None" = None
    """Rows without labels (their `y` is None), for algorithms that use them."""
    support: "Batch | None" = None
    """In evaluation, for algorithms that ask: some rows of the same group and split, without labels."""
    x_strong: Tree | None = None
    """A strongly augmented view of `x`."""
    features: Tensor | None = None
    """What a frozen featurizer makes of `x`, if that is known already."""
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
        """The inputs: a tensor with a row for each example, or a tuple, list or dict of such."""
        return self[0]

    @property
    def y(self) -> Tree:
        """The targets, or None for unlabeled rows."""
        return self[1]

    @property
    def metadata(self) -> Tensor:
        """Integer codes, rows x the dataset's `fields`."""
        return self[2]

    def replace(self, **changes: Any) -> "Batch":
        """A batch with these of `x`, `y`, `metadata` and the extras replaced. It shares the other tensors."""
        return Batch(**{"x": self.x, "y": self.y, "metadata": self.metadata, **vars(self), **changes})

    def to(self, device: torch.device) -> "Batch":
        """The batch on `device`, with its extras."""
        if self.metadata.device == device:
            return self
        to_gpu = device.type == "cuda"  # the other way, the copy could be read before it is whole
        return self.changed(lambda leaf: leaf.to(device, non_blocking=to_gpu))

    def changed(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """A batch with `change` applied to every tensor, those of the unlabeled and the support rows too."""
        parts = {name: tree_map(change, value) for name, value in self.by_row().items()}
        others = {name: extra.changed(change) for name, extra in vars(self).items() if isinstance(extra, Batch)}
        return self.replace(**parts, **others)

    def take(self, rows: Tensor) -> "Batch":
        """A batch of the labeled rows at the positions `rows`."""
        return self.replace(**{name: take(value, rows) for name, value in self.by_row().items()})

    def by_row(self) -> dict[str, Tree]:
        """By name, the parts that are present and have an entry for each labeled row."""
        names = ("x", "y", "metadata", "ids", "x_strong", "features")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}
