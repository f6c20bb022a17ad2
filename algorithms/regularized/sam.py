from shiftzoo.algorithms import Choice, hparam, override
from shiftzoo.algorithms.regularized.perturbed import Gradients, PerturbedGradient
from shiftzoo.optim.stepper import total_norm


class SAM(PerturbedGradient):
    """Sharpness-aware minimization: step with the gradient at the worst weights nearby.

    With J the objective of the algorithm that it wraps, it minimizes

        max over |epsilon| at most rho of J(theta + epsilon)

    To first order the worst epsilon is rho g / |g|, with g the gradient of J. So it takes the gradient
    again at theta + epsilon, on the same batch with the same draws, and steps from theta with that. `adaptive`
    measures epsilon relative to each weight, as ASAM does.

    Differences: only the first pass updates BatchNorm's statistics, where SWAD's version updates them twice.
    Accumulated batches are each perturbed by their own gradient, as the paper's shards are.

    Logs: `perturbed_objective` is the objective at the worst weights nearby.

    Paper: Sharpness-Aware Minimization for Efficiently Improving Generalization, https://arxiv.org/abs/2010.01412
    """

    paper = "Foret et al. 2021"

    rho = hparam(0.05, "radius of the neighbourhood", valid="[0, inf)", search=Choice(0.01, 0.02, 0.05, 0.1))
    adaptive = hparam(False, "scale the neighbourhood by the size of each weight")

    def epsilon(self, gradients: Gradients) -> Gradients:
        scaled = {p: g * p if self.adaptive else g for p, g in gradients.items()}
        length = self.rho / (total_norm(list(scaled.values())) + 1e-12)
        return {p: (direction * p if self.adaptive else direction) * length for p, direction in scaled.items()}


class ASAM(SAM):
    """SAM with `adaptive=true`, and the radius that suits it.

    The neighbourhood is the epsilon with |epsilon / theta| at most rho, weight by weight, so that rescaling a layer
    does not change the sharpness. The worst is

        epsilon = rho theta^2 g / |theta g|

    Paper: ASAM: Adaptive Sharpness-Aware Minimization for Scale-Invariant Learning of Deep Neural Networks,
    https://arxiv.org/abs/2102.11600
    """

    paper = "Kwon et al. 2021"

    adaptive = True
    rho = override(2.0, Choice(0.5, 1.0, 2.0))
