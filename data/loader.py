"""Training batches, by indexing tensors. A loader has no state, so a resumed run can enter an epoch at any batch."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from shiftzoo.core.randomness import stream
from shiftzoo.data.batch import Batch
from shiftzoo.data.dataset import Rows
from shiftzoo.data.samplers import Sampler


@dataclass(frozen=True)
class TrainLoader:
    rows: Rows
    g: Tensor
    """The group of each row, for the sampler."""
    sampler: Sampler
    epoch_rows: int
    """An epoch is as long as a pass over this many rows, so a method that trains on a subset keeps its budget."""
    seed: int

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """The batches of an epoch from number `start` on."""
        plan = self.sampler.epoch(self.g.numpy(), self.epoch_rows, stream(self.seed, "batches", epoch))
        for position in range(start, len(plan)):
            batch = self.rows.batch(torch.from_numpy(plan[position]))
            batch.ends_epoch = position == len(plan) - 1
            yield batch
