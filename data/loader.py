"""Training batches, by indexing tensors. A loader has no state, so a resumed run can enter an epoch at any batch."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.data.augment import View
from shiftzoo.data.batch import Batch
from shiftzoo.data.samplers import Sampler
from shiftzoo.data.tensor_rows import TensorRows


@dataclass(frozen=True)
class TrainLoader:
    """The training batches of each epoch. They depend only on the seed and the epoch's number."""

    rows: TensorRows
    g: Tensor
    """The group of each row, for the sampler."""
    sampler: Sampler
    epoch_rows: int
    """An epoch is as long as a pass over this many rows, so a method that trains on a subset keeps its budget."""
    seed: int
    view: View | None = None
    """The augmentation of `x`."""
    strong_view: View | None = None
    """The augmentation that makes `x_strong` from the same inputs."""
    unlabeled: "TrainLoader | None" = None
    """Supplies each batch's `unlabeled`. Its epochs are as long."""
    weights: Floats | None = None
    """Rows are drawn in proportion to these."""

    def plan(self, epoch: int) -> list[Ints]:
        """The positions in `rows` of each batch."""
        return self.sampler.epoch(self.g.numpy(), self.epoch_rows, stream(self.seed, "batches", epoch), self.weights)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """The batches of an epoch from number `start` on."""
        plan = self.plan(epoch)
        companions = None if self.unlabeled is None else self.unlabeled.epoch(epoch, start)
        for position in range(start, len(plan)):
            batch = self._batch(plan[position], epoch, position)
            batch.ends_epoch = position == len(plan) - 1
            if companions is not None:
                batch.unlabeled = next(companions)
            yield batch

    def _batch(self, index: Ints, *place: int) -> Batch:
        batch = self.rows.batch(torch.from_numpy(index))
        if self.strong_view is not None:
            batch.x_strong = self.strong_view(batch.x, stream(self.seed, "strong view", *place))
        return batch if self.view is None else batch.replace(x=self.view(batch.x, stream(self.seed, "view", *place)))


@dataclass(frozen=True, kw_only=True)
class FullBatches(TrainLoader):
    """As many batches as usual, but each holds every row, with its features."""

    features: Tensor

    def _batch(self, index: Ints, *place: int) -> Batch:
        return Batch(self.rows.x, self.rows.y, self.rows.metadata, ids=self.rows.ids, features=self.features)
