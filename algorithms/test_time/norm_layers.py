"""Finding a network's normalization layers, and giving BatchNorm a new domain's statistics."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from shiftzoo.algorithms import Config
from shiftzoo.algorithms.base.inference import BatchNorm
from shiftzoo.core.pytree import Tree, leaves

NORM_LAYERS = BatchNorm, nn.GroupNorm, nn.LayerNorm
_LIBRARY_NORMS = re.compile(r"(layer|rms)norm(2d)?(fp32)?$", re.IGNORECASE)
"""How the names of other such classes end. Many of timm's and Hugging Face's do not subclass torch's."""


def batch_norms(network: nn.Module) -> list[BatchNorm]:
    """Its BatchNorm layers of any dimension that keep statistics."""
    return [layer for layer in network.modules() if isinstance(layer, BatchNorm) and layer.track_running_stats]


def scales_and_shifts(network: nn.Module) -> dict[str, nn.Parameter]:
    """The weights of its BatchNorm, GroupNorm, LayerNorm and RMSNorm layers, by name."""
    layers = (
        (name, layer)
        for name, layer in network.named_modules()
        if isinstance(layer, NORM_LAYERS) or _LIBRARY_NORMS.search(type(layer).__name__)
    )
    return {key: weight for name, layer in layers for key, weight in layer.named_parameters(name, recurse=False)}


def how_to_get_them(config: Config) -> str:
    """The sentence that tells a user whose network lacks such layers what to do."""
    if config.featurizer or config.freeze_featurizer:
        return "A frozen featurizer is not adapted: train it with --model alone, or use T3A or LAME."
    return "Train mlp or cnn with --model_kwargs batch_norm=true, or use another method, such as LAME."


@contextmanager
def batch_statistics(network: nn.Module) -> Iterator[list[BatchNorm]]:
    """Within the block, BatchNorm uses each batch's own mean and variance. Dropout stays off."""
    momenta = {layer: layer.momentum for layer in batch_norms(network)}
    for layer in momenta:
        layer.training, layer.momentum = True, 0.0
    try:
        yield list(momenta)
    finally:
        for layer, momentum in momenta.items():
            layer.training, layer.momentum = False, momentum


@torch.no_grad()
def measure_statistics(network: nn.Module, batches: Iterable[Tree]) -> list[str]:
    """Set BatchNorm's statistics to the mean of those of `batches`, and say so if it has any."""
    with batch_statistics(network) as layers:
        if not layers:
            return []
        n_rows = 0
        for x in batches:
            size = len(next(leaves(x)))
            n_rows += size
            for layer in layers:
                layer.momentum = size / n_rows
            network(x)
    return [f"The network's BatchNorm layers ({len(layers)}) now use the new rows' means and variances."]
