"""Getting batches ready for a GPU while it works on the one before."""

import dataclasses
from collections.abc import Iterator

import torch
from torch import Tensor

from shiftzoo.core.pytree import leaves
from shiftzoo.core.threads import one_ahead
from shiftzoo.data.batch import Batch
from shiftzoo.data.loader import TrainLoader

LEAST_PINNED_BYTES = 2**16
"""CUDA takes a smaller copy along with its order, without waiting."""


def batches_for(device: torch.device, loader: TrainLoader, epoch: int, start: int) -> Iterator[Batch]:
    """The batches of `loader.epoch`. For CUDA they are made there, or else pinned, so that no copy has to wait."""
    if device.type != "cuda":
        return loader.epoch(epoch, start)
    if _can_stay_on(device, loader):
        return dataclasses.replace(loader, rows=loader.rows.kept_on(device)).epoch(epoch, start)

    def pinned(leaf: Tensor) -> Tensor:
        if not leaf.is_cpu or leaf.nbytes < LEAST_PINNED_BYTES:
            return leaf
        with torch.cuda.device(device):
            return leaf.pin_memory()

    ready = (batch.changed(pinned) if isinstance(batch, Batch) else batch for batch in loader.epoch(epoch, start))
    return one_ahead(ready) if _suits_a_thread(loader) else ready


def _can_stay_on(device: torch.device, loader: TrainLoader) -> bool:
    if type(loader) is not TrainLoader or loader.view or loader.strong_view or loader.unlabeled or loader.rows.store:
        return False
    return has_room(device, sum(leaf.nbytes for leaf in leaves(loader.rows.x)))


def has_room(gpu: torch.device, n_bytes: int) -> bool:
    """Whether so many bytes are a small enough share of a GPU's memory to be spent on speed."""
    return bool(n_bytes < torch.cuda.get_device_properties(gpu).total_memory / 20)


def _suits_a_thread(loader: TrainLoader) -> bool:
    """Only images take long enough. A user's code might draw from generators that the step draws from too."""
    if type(loader) is not TrainLoader:
        return False
    rows = loader.rows
    return rows.store.reads_ahead if rows.store else isinstance(rows.x, Tensor) and rows.x.ndim == 4
