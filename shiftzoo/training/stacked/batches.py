"""Each run's own batches, stacked."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.core.pytree import tree_map
from shiftzoo.data.tensor_rows import WideRows
from shiftzoo.training.forward import Parts, parts_of


class StackedLoader:
    """Gives the training batches of several runs, stacked along a first axis.

    The runs must have the same data and sampler. Those with one seed then have the same batches, drawn once.
    """

    def __init__(self, runs: Sequence[GroupAlgorithm]) -> None:
        by_seed = {run.config.seed: run for run in runs}
        self._loaders = [run.train_loader() for run in by_seed.values()]
        self._places = torch.tensor([list(by_seed).index(run.config.seed) for run in runs])
        self._device, first = runs[0].device, self._loaders[0]
        plain = first.view is None and first.unlabeled is None and isinstance(first.rows.store, WideRows | None)
        self._rows = first.rows if plain and all(loader.rows is first.rows for loader in self._loaders) else None

    def epoch(self, epoch: int, start: int = 0) -> Iterator[tuple[Parts, bool]]:
        """Yield the stacked batches of `epoch` from position `start`, each with whether it is the epoch's last."""
        for parts, ends in (self._one_by_one if self._rows is None else self._at_once)(epoch, start):
            yield tree_map(lambda leaf: leaf.to(self._device, non_blocking=True), parts), ends

    def _at_once(self, epoch: int, start: int) -> Iterator[tuple[Parts, bool]]:
        assert self._rows is not None
        plans = list(zip(*(loader.plan(epoch) for loader in self._loaders), strict=True))
        for position in range(start, len(plans)):
            index = torch.from_numpy(np.stack(plans[position])[self._places.numpy()].ravel())
            parts = parts_of(self._rows.batch(index))
            yield tree_map(lambda leaf: leaf.unflatten(0, (len(self._places), -1)), parts), position == len(plans) - 1

    def _one_by_one(self, epoch: int, start: int) -> Iterator[tuple[Parts, bool]]:
        for batches in zip(*(loader.epoch(epoch, start) for loader in self._loaders), strict=True):
            parts = tree_map(lambda *leaves: torch.stack(leaves)[self._places], *map(parts_of, batches))
            yield parts, batches[0].ends_epoch
