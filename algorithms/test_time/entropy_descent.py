"""What the methods that minimize entropy share."""

from torch import nn

from shiftzoo.algorithms import Config, Model, Needs, hparam
from shiftzoo.algorithms.composition.new_domain import NewDomain
from shiftzoo.algorithms.test_time.network import NetworkAdapter
from shiftzoo.algorithms.test_time.norm_layers import (
    batch_statistics,
    how_to_get_them,
    measure_statistics,
    scales_and_shifts,
)
from shiftzoo.core.errors import UserError, counted

MOMENTUM = 0.9


class EntropyDescent(NetworkAdapter, register=False):
    """Base of the methods that step the scales and shifts of normalization layers. Implement `descend`.

    BatchNorm uses each batch's own statistics during the steps. Afterwards it is given the domain's, as in Norm.
    """

    needs = Needs(classification=True, norm_layers="normalization layers")

    adapt_lr = hparam(2.5e-4, "the learning rate of the adaptation", valid="[0, inf)", aliases=("lr",))
    passes = hparam(1, "passes over the new rows", valid="[1, inf)")

    def descend(self, model: Model, theta: list[nn.Parameter], domain: NewDomain) -> int:
        """Step the weights `theta` of `model`, and return the number of steps that are in effect."""
        raise NotImplementedError

    def moving(self, model: Model, domain: NewDomain) -> list[nn.Parameter]:
        """The weights that it steps."""
        return list(scales_and_shifts(model).values())

    def check_network(self, model: Model, config: Config) -> None:
        if not scales_and_shifts(model):
            raise UserError(
                f"{self.name} needs BatchNorm, GroupNorm or LayerNorm layers with weights, and this model has none. "
                f"{how_to_get_them(config)}"
            )

    def change(self, model: Model, domain: NewDomain) -> list[str]:
        theta = self.moving(model, domain)
        for weight in theta:
            weight.requires_grad_()
        with batch_statistics(model):
            n_steps = self.descend(model, theta, domain)
        size = sum(weight.numel() for weight in theta)
        steps = f"moved {size:,} scales and shifts, in {counted(n_steps, 'step')}"
        sentence = f"{self.name} {steps if n_steps else 'left the scales and shifts as they were'}."
        return [sentence, *measure_statistics(model, domain.batches(self.adapt_batch_size))]
