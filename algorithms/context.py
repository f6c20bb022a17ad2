"""What an algorithm may know about its run. Nothing here leads to a test label."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from shiftzoo.data.dataset import Rows
from shiftzoo.data.grouper import Grouper
from shiftzoo.models.networks import Model


@dataclass(frozen=True)
class Context:
    train: Rows
    val: Rows
    fields: dict[str, list[str]]
    """The metadata's columns and the names of their values."""
    cell_fields: list[str]
    n_outputs: int
    """The number of classes, or 1 for regression."""
    steps_per_epoch: int
    new_model: Callable[[], Model]
    """Builds the run's network again, with fresh weights."""

    def group_counts(self, grouper: Grouper) -> Tensor:
        """The number of training rows in each group."""
        return grouper.counts(self.train.metadata)

    def cell_counts(self) -> Tensor:
        return self.group_counts(Grouper(self.fields, self.cell_fields))

    def class_counts(self) -> Tensor:
        return torch.bincount(self.train.y, minlength=self.n_outputs)
