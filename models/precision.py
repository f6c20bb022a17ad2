"""A faster training pass for a featurizer. Evaluation, and all that follows the featurizer, stay in full precision."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from shiftzoo.core.pytree import Tree, leaves, tree_map

_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def speed_up(featurizer: nn.Module, precision: str, channels_last: bool, compiled: bool) -> None:
    """Make the featurizer's training pass use autocast, channels-last images or `torch.compile`, in place.

    `precision` is fp32, bf16 or fp16. The weights keep their names, type and layout, so checkpoints and optimizers see
    no difference.
    """
    if precision in _TYPES or channels_last or compiled:
        forward = _forward(type(featurizer).forward, _TYPES.get(precision), channels_last, compiled)
        vars(featurizer)["forward"] = types.MethodType(forward, featurizer)


def stop_compiling(network: nn.Module) -> None:
    """Undo that part of `speed_up` for the featurizers within `network`, whose whole step is to be compiled."""
    for module in network.modules():
        if forward := getattr(module.forward, "uncompiled", None):
            vars(module)["forward"] = types.MethodType(forward, module)


@functools.cache
def _forward(plain: Any, dtype: torch.dtype | None, channels_last: bool, compiled: bool) -> Callable[..., Any]:
    def in_training(module: nn.Module, x: Tree) -> Any:
        if channels_last and isinstance(x, Tensor) and x.ndim == 4:
            x = x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)  # every convolution follows its input
        if dtype is None:
            return plain(module, x)
        with torch.autocast(next(leaves(x)).device.type, dtype, cache_enabled=False):
            features = plain(module, x)
        return tree_map(lambda leaf: leaf.float() if leaf.dtype == dtype else leaf, features)

    fast = torch.compile(in_training) if compiled else in_training

    def forward(module: nn.Module, x: Tree) -> Any:
        return fast(module, x) if module.training else plain(module, x)

    vars(forward)["autocasts"] = dtype is not None
    if compiled:
        vars(forward)["uncompiled"] = _forward(plain, dtype, channels_last, False)
    return forward
