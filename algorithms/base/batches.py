"""The batches that an algorithm trains on, as its settings and needs decide them."""

import functools

import numpy as np
import torch

from shiftzoo.algorithms.base.context import Context
from shiftzoo.algorithms.base.needs import Needs
from shiftzoo.config import Config
from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError
from shiftzoo.core.randomness import derive, stream
from shiftzoo.data.augment import ImageViews
from shiftzoo.data.grouper import Grouper
from shiftzoo.data.loader import TrainLoader
from shiftzoo.data.samplers import Sampler, batch_edges, equal_subsample
from shiftzoo.data.tensor_rows import TensorRows


def train_loader(config: Config, context: Context, grouper: Grouper, needs: Needs) -> TrainLoader:
    """The loader of `context.train`, with the sampler that `config` sets and the unlabeled rows that `needs` asks."""
    rows, epoch_rows = context.train, context.epoch_rows or len(context.train)
    weights = context.weights_of(rows)
    if weights is not None and not weights.any():
        raise UserError("Every row that a stage of this method trains on has a --weight of 0. Remove such rows.")
    if config.subsample_groups:
        rows, weights = _subsampled(rows, weights, grouper, stream(config.seed, "subsample"))
    weak, strong = (context.views.weak, context.views.strong) if context.views else (None, None)
    transform = str(config.additional_train_transform)
    view = {"weak": weak, "randaugment": strong}.get(transform)
    if transform.endswith("jitter") and isinstance(context.views, ImageViews):
        view = functools.partial(context.views.jitter, crops=transform == "crop_and_jitter")

    unlabeled = None
    if context.unlabeled is not None and needs.unlabeled != "no":
        sampler = Sampler.of_unlabeled(config)
        unlabeled = TrainLoader(
            context.unlabeled,
            grouper.metadata_to_group(context.unlabeled.metadata),
            sampler,
            sampler.batch_size * (len(batch_edges(epoch_rows, config.batch_size)) + 1),
            derive(config.seed, "unlabeled"),
            *{"same": (view, None), "strong": (strong, None), "both": (weak, strong)}[needs.views],
        )
    g = grouper.metadata_to_group(rows.metadata)
    return TrainLoader(rows, g, Sampler.of(config), epoch_rows, config.seed, view, unlabeled=unlabeled, weights=weights)


def _subsampled(
    rows: TensorRows, weights: Floats | None, grouper: Grouper, rng: np.random.Generator
) -> tuple[TensorRows, Floats | None]:
    """Equally many rows that count from each group, and their weights, which add up to 1 in each group."""
    g = grouper.metadata_to_group(rows.metadata).numpy()
    counted = np.arange(len(g)) if weights is None else np.flatnonzero(weights)
    kept = counted[equal_subsample(g[counted], rng)]
    shares = None if weights is None else weights[kept] / np.bincount(g[kept], weights[kept])[g[kept]]
    return rows.take(torch.from_numpy(kept)), shares
