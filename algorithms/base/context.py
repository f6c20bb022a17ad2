"""What an algorithm may know about its run. Nothing here leads to a test label."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from shiftzoo.algorithms.base.recipe import Recipe
from shiftzoo.core.arrays import Floats
from shiftzoo.data.augment import Views
from shiftzoo.data.grouper import Grouper
from shiftzoo.data.tensor_rows import TensorRows
from shiftzoo.evaluation.losses import Metric
from shiftzoo.models.networks import Model


@dataclass(frozen=True)
class Context:
    """The rows, counts and factories that an algorithm may use, as `self.context`."""

    train: TensorRows
    val: TensorRows
    fields: dict[str, list[str]]
    """The metadata's columns and the names of their values."""
    cell_fields: list[str]
    n_outputs: int
    """The number of classes, or 1 for regression."""
    steps_per_epoch: int
    new_model: Callable[..., Model]
    """Builds the run's network again, with fresh weights, or with those of the run or checkpoint at a given path."""
    epoch_rows: int | None = None
    """The number of rows that sets the length of an epoch, if `train` is not the run's whole training split."""
    held_out: TensorRows | None = None
    """With `Needs(held_out=True)`, the half of the validation rows that takes no part in selection."""
    unlabeled: TensorRows | None = None
    views: Views | None = None
    val_score: Callable[[Tensor], float] | None = None
    """The run's `--val_metric` for outputs on `val`, with the sign that makes higher better, if outputs decide it."""
    base: Recipe | None = None
    """For a wrapper, the algorithm that it is combined with."""
    input_names: list[str] = field(default_factory=list)
    """For a table, what each input stands for."""
    missing_flags: dict[int, int] = field(default_factory=dict)
    """For an input whose missing values were filled in, the input that is 1 where they were."""
    weights: Floats | None = None
    """From `--weight`, by row id, and NaN for test rows. Training batches are already drawn in proportion to them."""

    @property
    def cells(self) -> Grouper:
        """The grouper of the cells, on which robustness is judged."""
        return Grouper(self.fields, self.cell_fields)

    def training_on(self, rows: TensorRows) -> "Context":
        """A copy with `rows` as its training rows, for a later stage. Epochs stay as long as the run's."""
        return replace(self, train=rows, epoch_rows=self.epoch_rows or len(self.train))

    def score(self, outputs: Tensor, loss: Metric) -> float:
        """How good some outputs on `val` are, higher being better. Without a `val_score`, minus their mean loss."""
        if self.val_score:
            return self.val_score(outputs)
        weights = self.weights_of(self.val)
        if weights is None:
            return -loss.mean(outputs, self.val.y).item()
        return -float(np.average(loss.rows(outputs, self.val.y).numpy(force=True), weights=weights))

    def weights_of(self, rows: TensorRows) -> Floats | None:
        """The weight of each of `rows`, or None if all rows count alike."""
        return None if self.weights is None else self.weights[rows.ids.numpy()]

    def real_inputs(self, most: int = 1) -> Tensor | None:
        """The inputs of up to `most` training rows, or None unless they are one tensor of real numbers."""
        x = self.train.spread_out(most).x
        return x if isinstance(x, Tensor) and x.is_floating_point() else None

    def group_counts(self, grouper: Grouper) -> Tensor:
        """The number of training rows in each group. With `--weight` a row counts by its weight, which averages 1."""
        return self._sizes(grouper.metadata_to_group(self.train.metadata), grouper.n_groups)

    def cell_counts(self) -> Tensor:
        """The number of training rows in each cell."""
        return self.group_counts(self.cells)

    def class_counts(self) -> Tensor:
        """The number of training rows in each class."""
        return self._sizes(self.train.y, self.n_outputs)

    def _sizes(self, g: Tensor, n_groups: int) -> Tensor:
        weights = self.weights_of(self.train)
        if weights is None:
            return torch.bincount(g, minlength=n_groups)
        scaled = torch.from_numpy(weights * np.count_nonzero(weights) / (weights.sum() or 1))
        return torch.bincount(g, scaled, n_groups).to(torch.get_default_dtype())
