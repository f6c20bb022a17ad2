"""Naming places inside any featurizer: `stem`, `stage1` to `stage4`, or a submodule's own name."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from shiftzoo.core.errors import UserError, suggestion
from shiftzoo.core.pytree import Tree

MOST_STAGES = 4
_CONTAINERS = nn.Sequential | nn.ModuleList


def activation_of(output: Any) -> Any:
    """The tensor in a layer's output. Some of Hugging Face's blocks give it first in a tuple."""
    return output[0] if type(output) is tuple and output else output


class Stages:
    """Finds the layers of any featurizer by the names `stem` and `stage1` to `stage4`, or by a submodule's own name.

    It traces one pass over the batch `example`. The stages of a convolutional network are the ends of its last four
    runs of blocks at one resolution, which in a ResNet are `layer1` to `layer4`, and its stem is the first convolution
    with any max-pooling after it. A transformer's are the ends of the quarters of its blocks, and its stem is the
    embedding. An MLP's stages are its hidden layers.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from shiftzoo.models.stages import Stages
        >>> featurizer = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU())
        >>> Stages(featurizer, torch.zeros(2, 4)).named(["stage2"], "MyMethod") == [featurizer[3]]
        True
    """

    def __init__(self, featurizer: nn.Module, example: Tree) -> None:
        self._names: dict[nn.Module, str] = {module: name for name, module in featurizer.named_modules() if name}
        self._shapes, self._calls = _traced(featurizer, example)
        self._channels_last = any(getattr(module, "output_fmt", None) == "NHWC" for module in featurizer.modules())
        self._has_tokens = not any(isinstance(module, nn.Conv1d) for module in featurizer.modules())
        order = list(self._calls)
        blocks = sorted((block for block in self._blocks(featurizer) if self._calls[block] == 1), key=order.index)
        maps = [block for block in blocks if self._n_positions(block) > 1 or _convolves(block)]
        self.stages = self._by_resolution(maps) if maps else _hidden_layers(blocks)
        """The last block of each stage."""
        first_stage = maps[: maps.index(self.stages[0])] if maps else []
        self.stem = first_stage[:1] + [layer for layer in first_stage[1:] if isinstance(layer, nn.MaxPool2d)]
        """The first convolution, and any max-pooling before the first stage's end."""

    def named(self, names: Sequence[str], user: str) -> list[nn.Module]:
        """The layers for `names`. One that is unknown, or gives no tensor, is an error that names the method `user`."""
        known = {f"stage{i + 1}": [block] for i, block in enumerate(self.stages)}
        if self.stem:
            known["stem"] = self.stem
        known |= {name: [module] for module, name in self._names.items() if module in self._shapes}
        known |= {name.removeprefix("network."): value for name, value in known.items() if name.startswith("network.")}
        for name in names:
            if name not in known:
                raise UserError(f"{user}'s layers: the featurizer runs no layer '{name}'. {suggestion(name, known)}")
        return list(dict.fromkeys(module for name in names for module in known[name]))

    def name_of(self, layer: nn.Module) -> str:
        """The layer's name within the featurizer."""
        return self._names[layer]

    def top(self) -> list[nn.Module]:
        """The layers of the last stage and those that follow it. If there is only one stage, just the latter."""
        if not self.stages:
            return []
        order, below = list(self._calls), self.stages[max(0, len(self.stages) - 2)]
        return order[order.index(below) + 1 :]

    def channel_axis(self, layer: nn.Module) -> int | None:
        """The axis of the channels in the layer's output, or None if that is only rows x numbers."""
        n_axes = len(self._shapes[layer])
        if n_axes <= 2:
            return None
        is_last = self._has_tokens if n_axes == 3 else self._channels_last and not isinstance(layer, nn.Conv2d)
        return -1 if is_last else 1

    def _n_positions(self, layer: nn.Module) -> int:
        shape, axis = self._shapes[layer], self.channel_axis(layer)
        return 1 if axis is None else math.prod(shape[1:]) // shape[axis]

    def _blocks(self, parent: nn.Module) -> Iterator[nn.Module]:
        for child in parent.children():
            pools = child not in self._shapes or len(self._shapes[child]) <= 2
            # What is itself repeated is a block, even if its residual branch repeats a layer.
            holds_blocks = not _is_repetition(parent) and any(map(_is_repetition, child.modules()))
            if any(child.children()) and (pools or isinstance(child, _CONTAINERS) or holds_blocks):
                yield from self._blocks(child)
            elif child in self._shapes:
                yield child

    def _by_resolution(self, maps: list[nn.Module]) -> list[nn.Module]:
        def resolution(block: nn.Module) -> int:
            """Once small images have shrunk to one pixel, only the number of channels shows a new stage."""
            n_positions = self._n_positions(block)
            return n_positions if n_positions > 1 else -self._shapes[block][1]

        runs = [list(run) for _, run in itertools.groupby(maps, resolution)]
        learning = [[block for block in run if any(block.children())] for run in runs]
        longest = max(learning, key=len)
        if len(runs) <= 2 and longest and self.channel_axis(longest[0]) == -1:
            kind = Counter(map(type, longest)).most_common(1)[0][0]
            alike = [block for block in longest if type(block) is kind]
            ends = (math.ceil(len(alike) * (i + 1) / MOST_STAGES) - 1 for i in range(MOST_STAGES))
            return [alike[end] for end in dict.fromkeys(ends)]
        return [(blocks or run)[-1] for run, blocks in zip(runs, learning, strict=True)][-MOST_STAGES:]


def _convolves(block: nn.Module) -> bool:
    return any(isinstance(module, nn.Conv2d) for child in block.children() for module in child.modules())


def _is_repetition(module: nn.Module) -> bool:
    return isinstance(module, _CONTAINERS) and len(module) > 1 and len(set(map(type, module))) == 1


def _hidden_layers(blocks: list[nn.Module]) -> list[nn.Module]:
    """The last block before each linear layer but the first, and the very last."""
    starts = [i for i, block in enumerate(blocks) if isinstance(block, nn.Linear)]
    return [blocks[stop - 1] for stop in [*starts[1:], len(blocks)]] if starts else []


@torch.no_grad()
def _traced(featurizer: nn.Module, example: Tree) -> tuple[dict[nn.Module, torch.Size], Counter[nn.Module]]:
    """The shape of each submodule's output, and how often each ran, in the order in which they first ended."""
    shapes: dict[nn.Module, torch.Size] = {}
    calls: Counter[nn.Module] = Counter()

    def note(module: nn.Module, inputs: Any, output: Any) -> None:
        h = activation_of(output)
        if isinstance(h, Tensor) and h.is_floating_point() and h.ndim > 1:
            shapes[module] = h.shape
            calls[module] += 1

    modes = {module: module.training for module in featurizer.modules()}
    hooks = [module.register_forward_hook(note) for module in modes]
    try:
        featurizer.eval()(example)
    finally:
        for hook, (module, mode) in zip(hooks, modes.items(), strict=True):
            hook.remove()
            module.training = mode
    return shapes, calls
