from torch import Tensor

from shiftzoo.algorithms import Choice, hparam
from shiftzoo.algorithms.regularized.perturbed import Gradients, PerturbedGradient
from shiftzoo.optim.stepper import total_norm


class SAGM(PerturbedGradient):
    """Sharpness-aware gradient matching: lower the loss, the loss nearby, and the gap between the two.

    With J the objective of the algorithm that it wraps and g its gradient, it minimizes

        (J(theta) + J(theta + epsilon)) / 2    with epsilon = (rho / |g| - alpha) g

    The part -alpha g rewards agreement between the two gradients. It steps with their mean.

    Differences: the authors' code ignores its setting for `rho`, and its range for `alpha` misses their own values.

    Paper: Sharpness-Aware Gradient Matching for Domain Generalization, https://arxiv.org/abs/2303.10353
    """

    paper = "Wang et al. 2023"

    rho = hparam(0.05, "radius of the neighbourhood", valid="[0, inf)", search=Choice(0.01, 0.02, 0.05, 0.1))
    alpha = hparam(0.001, "weight of the gradients' agreement", valid="[0, inf)", search=Choice(0.0005, 0.001))

    def epsilon(self, gradients: Gradients) -> Gradients:
        length = self.rho / (total_norm(list(gradients.values())) + 1e-12) - self.alpha
        return {p: length * g for p, g in gradients.items()}

    def gradient(self, at_theta: Tensor, perturbed: Tensor) -> Tensor:
        return (at_theta + perturbed) / 2
