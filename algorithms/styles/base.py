"""What the methods that restyle feature maps share."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from shiftzoo.algorithms import Needs, Results, hparam
from shiftzoo.algorithms.composition.wrapper import Layer, Wrapper
from shiftzoo.algorithms.group_algorithm import Tables
from shiftzoo.core.draws import Draws
from shiftzoo.core.errors import UserError
from shiftzoo.core.randomness import derive
from shiftzoo.data.batch import Batch
from shiftzoo.models.stages import Stages, activation_of
from shiftzoo.models.surgery import require_separable

EPSILON = 1e-6


class Restyling(Wrapper, register=False):
    """Changes the outputs of some of the featurizer's layers, in training only. Implement `restyle`.

    It wraps ERM, or the algorithm that it is combined with. The network itself stays as it is.
    """

    layer = Layer.STYLE
    needs = Needs(features=True, one_process=True)
    needs_one_model = True

    p = hparam(0.5, "the chance that a layer is restyled in a batch", valid="[0, 1]")
    layers: list[str] = hparam([], "where it acts: stem, stage1 to stage4, or submodules; otherwise as in the paper")

    def restyle(self, x: Tensor, draws: Draws) -> Tensor:
        """New values for a layer's output `x`, of shape rows x channels x positions."""
        raise NotImplementedError

    def usual_layers(self, stages: Stages) -> list[nn.Module]:
        """Where it acts unless `layers` is set: after every stage but the last, which for a ResNet is 1 to 3."""
        return stages.stages[:-1] or stages.stages

    def __post_init__(self) -> None:
        super().__post_init__()
        require_separable(self.model, self.name)
        if self.config.compile:
            raise UserError(f"{self.name} hooks the featurizer's layers, which --compile would miss. Leave that out.")
        example = self.for_model(self.context.train.spread_out(1).to(self.device)).x
        stages = Stages(self.model.featurizer, example)
        chosen = stages.named(self.layers, self.name) if self.layers else self.usual_layers(stages)
        if not chosen:
            raise UserError(f"{self.name} finds no stages in this network. Name its layers with --hparams layers=A,B.")
        self._places = {stages.name_of(layer): (layer, stages.channel_axis(layer)) for layer in chosen}
        self._step, self._batch = -1, 0
        self.wrap(self.base)

    def update(self, batch: Batch) -> Results:
        step = self.inner.steps_used
        self._step, self._batch = step, self._batch + 1 if step == self._step else 0
        with ExitStack() as hooks:
            for name, (layer, axis) in self._places.items():
                hooks.enter_context(layer.register_forward_hook(partial(self._hook, name, axis)))
            return super().update(batch)

    def _hook(self, name: str, axis: int | None, layer: nn.Module, inputs: Any, output: Any) -> Any:
        """Every pass over one batch gets the same draws, as SAM's second pass needs."""
        draws, h = Draws(derive(self.config.seed, self.name, name), torch.device("cpu")), activation_of(output)
        draws.go_to(self._step, self._batch)
        maps = h.unsqueeze(1) if axis is None else h.movedim(axis, 1)  # a vector counts as the positions of one channel
        if draws.uniform("fires") >= self.p or len(h) < 2 or maps[0, 0].numel() < 2:
            return None
        x = maps.flatten(2).to(torch.promote_types(h.dtype, torch.float32))
        new = self.restyle(x, draws).to(h.dtype).reshape(maps.shape)
        new = new.squeeze(1) if axis is None else new.movedim(1, axis)
        new = torch.empty_like(h).copy_(new)  # in the layout that the next layer expects
        return new if h is output else (new, *output[1:])

    def findings(self) -> Tables:
        return super().findings() | {"layers": {"layer": list(self._places)}}


def style_of(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation over positions, each of shape rows x channels x 1."""
    variance, mean = torch.var_mean(x, dim=2, keepdim=True)
    return mean, (variance + EPSILON).sqrt()
