"""Randomness inside `vmap`: each run gets what it would have drawn alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.core.draws import Draws
from shiftzoo.core.randomness import derive
from shiftzoo.core.seeding import seeded, set_torch_state, torch_state
from shiftzoo.training.stacked.merging import Unstackable


class Noise(Draws):
    """Takes the place of the stand-in's `draws` and of its dropout. Runs with one seed share their noise."""

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        distinct = list(dict.fromkeys(seeds))
        self.places = torch.tensor(list(map(distinct.index, seeds)), device=device)
        """Of each run's seed among the distinct ones."""
        self.place = self.places
        """Inside `vmap`, that of one run."""
        self._each = [Draws(seed, device) for seed in distinct]
        self.states: list[dict[str, Any]] = []
        """Of torch's generators."""
        for seed in distinct:
            with seeded(derive(seed, "training"), device):
                self.states.append(torch_state(device))
        self.evaluating = False
        super().__init__(0, device)

    def rewind(self) -> None:
        """Have each seed's generator go back to the current place."""
        for draws in self._each:
            draws.go_to(*self._place)

    def take(self, name: str, choose: Callable[[np.random.Generator], Any]) -> Tensor:
        """Draw with `choose` from each seed's generator, and give the current run its own draw."""
        return _row(torch.stack([draws.take(name, choose) for draws in self._each]), self.place)

    def dropout(self, layer: torch.nn.Dropout, x: Tensor) -> Tensor:
        """The forward pass of `layer` on `x`, with the mask that the current run would have drawn alone."""
        if not layer.training:
            return x
        if self.evaluating:
            raise Unstackable("it keeps dropout on in evaluation")

        def masks() -> Tensor:
            ones, drawn = torch.ones(x.shape, dtype=x.dtype, device=x.device), []
            for place, state in enumerate(self.states):
                set_torch_state(state, self._device)
                drawn.append(F.dropout(ones, layer.p))
                self.states[place] = torch_state(self._device)
            return torch.stack(drawn)

        mask: Tensor = _Outside.apply(self.place, masks)
        return x * mask


def _row(table: Tensor, place: Tensor) -> Tensor:
    return table.index_select(0, place.unsqueeze(0)).squeeze(0)


class _Outside(torch.autograd.Function):
    """Calls a function outside `vmap`, where random numbers are allowed, and gives each run its seed's row."""

    @staticmethod
    def forward(place: Tensor, table: Callable[[], Tensor]) -> Tensor:
        return _row(table(), place)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: Any, *arguments: Any) -> tuple[Tensor, int]:
        places, table = arguments
        return table()[places], 0
