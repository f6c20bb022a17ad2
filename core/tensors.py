"""Trees and nested states of tensors."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from shiftzoo.core.arrays import map_arrays, memory_key
from shiftzoo.core.errors import UserError, listing
from shiftzoo.core.pytree import Tree, tree_map

T = TypeVar("T")


def as_tensors(state: Any) -> Any:
    """A nested state with tensors in place of its arrays, whose memory they share."""
    return map_arrays(torch.as_tensor, state)


def take(tree: Tree, rows: Tensor) -> Tree:
    """`tree` with each tensor cut to the positions `rows`."""
    if not isinstance(tree, Tensor):
        return tree_map(lambda leaf: take(leaf, rows), tree)
    if not (rows.is_cpu and tree.is_cpu):
        rows = rows.to(tree.device, non_blocking=tree.is_cuda)
    return tree.index_select(0, rows)


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Join trees of one structure along their rows."""
    return tree_map(lambda *parts: torch.cat(parts), *trees)


def copied(state: T) -> T:
    """A copy of a nested state. Unlike `deepcopy` it is quick, and of a view it takes only what is in view.

    A tensor or an array that occurs twice is copied once.
    """
    copies = {}

    def copy_of(values: Any) -> Any:
        place = memory_key(values)
        if place not in copies:
            copies[place] = values.detach().clone() if isinstance(values, Tensor) else values.copy()
        return copies[place]

    return cast(T, map_arrays(copy_of, state))


class _LayerVersions:
    """Stands in for the `_metadata` of a state dict, which our files lack and some layers insist on.

    Each layer is looked up when its turn comes, since loading may enter a stage that has other layers.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = network

    def get(self, name: str, default: dict[str, int]) -> dict[str, int]:
        layer: Any = self.network
        for part in filter(None, name.split(".")):  # a scripted network has no `get_submodule`
            layer = layer._modules[part]
        if isinstance(layer, nn.modules.batchnorm._NormBase):  # told no version, it reads older checkpoints too
            return default
        return {"version": layer._version}


def load_weights(network: nn.Module, weights: Mapping[str, Any], source: Path | str) -> None:
    """Load the state dict `weights` into `network`, or say why those from `source` do not fit."""
    state = OrderedDict(as_tensors(weights))
    vars(state)["_metadata"] = _LayerVersions(network)
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        faults = listing((line.strip().rstrip(". ")[:150] for line in str(error).splitlines()[1:]), most=2)
        raise UserError(
            f"{source} holds the weights of another architecture: {faults}. "
            "Use the --model, --model_kwargs and data that it was trained with."
        ) from None
