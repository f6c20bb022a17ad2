import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from shiftzoo.algorithms import Config, Model, hparam
from shiftzoo.algorithms.composition.new_domain import NewDomain
from shiftzoo.algorithms.test_time.entropy_descent import MOMENTUM, EntropyDescent
from shiftzoo.algorithms.test_time.network import entropy
from shiftzoo.algorithms.test_time.norm_layers import scales_and_shifts
from shiftzoo.core.errors import UserError
from shiftzoo.optim.stepper import total_norm

TOP_LAYERS = ["layer4", "blocks.9", "blocks.10", "blocks.11", "network.norm"]
"""timm's names for a ResNet's last stage, and for ViT-B's last three blocks and final norm."""


class SAR(EntropyDescent):
    """Tent on the confident rows, with a sharpness-aware step, which starts again if the entropy gets too low.

    With C classes, it keeps the rows whose entropy H is under `entropy_margin` ln C. With g the gradient of their mean
    H, it steps by SGD with the gradient of

        mean of H at theta + rho g / |g|, over the rows that are still under the bound there

    If a moving average of that loss falls under `reset_below` ln C / ln 1000, the weights and the optimizer go back to
    their start. The top layers stay fixed.

    Differences: a reset clears the average too, where in the authors' code resets repeat. The threshold scales with C,
    and a batch with no row to keep is skipped. Rows are predicted after the last step, as in Tent here.

    Paper: Towards Stable Test-Time Adaptation in Dynamic Wild World, https://arxiv.org/abs/2302.12400
    """

    paper = "Niu et al. 2023"

    entropy_margin = hparam(0.4, "the greatest entropy of a kept row, as a share of ln C", valid="(0, inf)")
    rho = hparam(0.05, "radius of the neighbourhood", valid="[0, inf)")
    reset_below = hparam(0.2, "the average loss that causes a reset, for 1,000 classes", valid="[0, inf)")
    fixed_layers = hparam(TOP_LAYERS, "layers that do not move, by a part of their names")

    def moving(self, model: Model) -> list[nn.Parameter]:
        weights = scales_and_shifts(model).items()
        return [it for name, it in weights if not any(f".{part}." in f".{name}" for part in self.fixed_layers)]

    def check_network(self, model: Model, config: Config) -> None:
        super().check_network(model, config)
        if not self.moving(model):
            raise UserError(f"{self.name}'s fixed_layers cover all the normalization layers. Name fewer, or use Tent.")

    def descend(self, model: Model, theta: list[nn.Parameter], domain: NewDomain) -> int:
        ln_c, theta_0 = math.log(domain.outputs.shape[1]), [weight.detach().clone() for weight in theta]
        bound, too_low = self.entropy_margin * ln_c, self.reset_below * ln_c / math.log(1000)
        optimizer, average, n_steps = torch.optim.SGD(theta, self.adapt_lr, MOMENTUM), None, 0
        for x in domain.batches(self.adapt_batch_size, self.passes):
            h = entropy(model(x))
            if not (kept := h < bound).any():
                continue
            g = torch.autograd.grad(h[kept].mean(), theta, materialize_grads=True)
            here, length = [weight.detach().clone() for weight in theta], self.rho / (total_norm(list(g)) + 1e-12)
            _put(theta, [weight + length * part for weight, part in zip(here, g, strict=True)])
            h = entropy(model(x))
            kept = kept & (h < bound)
            optimizer.zero_grad()
            (loss := h[kept].mean()).backward()
            _put(theta, here)
            if not kept.any():
                continue
            optimizer.step()
            average, n_steps = loss.item() if average is None else 0.9 * average + 0.1 * loss.item(), n_steps + 1
            if average < too_low:
                _put(theta, theta_0)
                optimizer, average, n_steps = torch.optim.SGD(theta, self.adapt_lr, MOMENTUM), None, 0
        return n_steps


@torch.no_grad()
def _put(weights: Sequence[nn.Parameter], values: Sequence[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)
