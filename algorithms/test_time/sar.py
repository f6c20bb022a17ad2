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
from shiftzoo.core.tensors import copied
from shiftzoo.models.pretrained import Backbone
from shiftzoo.models.stages import MOST_STAGES, Stages
from shiftzoo.optim.stepper import total_norm


class SAR(EntropyDescent):
    """Tent on the confident rows, with a sharpness-aware step, which starts again if the entropy gets too low.

    With C classes, it keeps the rows whose entropy H is under `entropy_margin` ln C. With g the gradient of their mean
    H, it steps by SGD with the gradient of

        mean of H at theta + rho g / |g|, over the rows that are still under the bound there

    If a moving average of that loss falls under `reset_below` ln C / ln 1000, the weights and the optimizer go back to
    their start. The top layers stay fixed: the last stage and what follows it, such as a ResNet's `layer4`, or a
    transformer's last quarter of blocks and its final norm. A small network, with under four stages, has no top.

    Differences: a reset clears the average too, where in the authors' code resets repeat. The threshold scales with C,
    and a batch with no row to keep is skipped. Rows are predicted after the last step, as in Tent here.

    Paper: Towards Stable Test-Time Adaptation in Dynamic Wild World, https://arxiv.org/abs/2302.12400
    """

    paper = "Niu et al. 2023"

    entropy_margin = hparam(0.4, "the greatest entropy of a kept row, as a share of ln C", valid="(0, inf)")
    rho = hparam(0.05, "radius of the neighbourhood", valid="[0, inf)")
    reset_below = hparam(0.2, "the average loss that causes a reset, for 1,000 classes", valid="[0, inf)")
    fixed_layers = hparam(["top", "layer4"], "layers that do not move: top, or a part of their names")

    def moving(self, model: Model, domain: NewDomain) -> list[nn.Parameter]:
        return self._not_fixed(model, _top_weights(model, domain) if "top" in self.fixed_layers else set())

    def check_network(self, model: Model, config: Config) -> None:
        super().check_network(model, config)
        self._not_fixed(model, set())

    def _not_fixed(self, model: Model, top: set[nn.Parameter]) -> list[nn.Parameter]:
        """The scales and shifts that are neither named in `fixed_layers` nor among `top`. There must be some."""
        weights = [
            weight
            for name, weight in scales_and_shifts(model).items()
            if weight not in top and not any(f".{part}." in f".{name}" for part in self.fixed_layers)
        ]
        if not weights:
            raise UserError(f"{self.name}'s fixed_layers cover all the normalization layers. Name fewer, or use Tent.")
        return weights

    def descend(self, model: Model, theta: list[nn.Parameter], domain: NewDomain) -> int:
        ln_c = math.log(domain.outputs.shape[1])
        bound, too_low = self.entropy_margin * ln_c, self.reset_below * ln_c / math.log(1000)
        optimizer, theta_0 = torch.optim.SGD(theta, self.adapt_lr, MOMENTUM), copied(theta)
        average, n_steps = None, 0
        for x in domain.batches(self.adapt_batch_size, self.passes):
            h = entropy(model(x))
            kept = h < bound
            if not kept.any():
                continue
            g = torch.autograd.grad(h[kept].mean(), theta, materialize_grads=True)
            here, length = copied(theta), self.rho / (total_norm(list(g)) + 1e-12)
            _put(theta, [weight + length * part for weight, part in zip(here, g, strict=True)])
            h = entropy(model(x))
            kept = kept & (h < bound)
            loss = h[kept].mean()
            optimizer.zero_grad()
            loss.backward()
            _put(theta, here)
            if not kept.any():
                continue
            optimizer.step()
            n_steps += 1
            average = loss.item() if average is None else 0.9 * average + 0.1 * loss.item()
            if average < too_low:
                _put(theta, theta_0)
                optimizer.state.clear()
                average, n_steps = None, 0
        return n_steps


def _top_weights(model: Model, domain: NewDomain) -> set[nn.Parameter]:
    """The weights of the featurizer's last stage and of all that follows it, as a pass over two rows shows them."""
    stages = Stages(model.featurizer, domain.inputs(torch.arange(2)))
    if len(stages.stages) < MOST_STAGES and not isinstance(model.featurizer, Backbone):
        return set()
    top = {weight for layer in stages.top() for weight in layer.parameters(recurse=False)}
    return top.union(model.classifier.parameters())


@torch.no_grad()
def _put(weights: Sequence[nn.Parameter], values: Sequence[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)
