import torch
from torch import Tensor

from shiftzoo.algorithms import LogUniform, Uniform, hparam
from shiftzoo.algorithms.gradients.by_group import ByGroupGradients
from shiftzoo.algorithms.group_algorithm import Results


class ANDMask(ByGroupGradients):
    """Move only the weights on whose direction the domains agree.

    A weight's agreement is the absolute mean, over domains, of the sign of its gradient. The mean gradient is kept
    where that is at least `tau`, and each tensor's is then divided by the share kept.
    """

    aliases = ("AND-Mask",)
    paper = "Parascandolo et al. 2021"

    tau = hparam(1.0, "the least agreement", valid="[0, 1]", search=Uniform(0.5, 1))

    def mask(self, agreement: Tensor, gradients: Tensor) -> Tensor:
        return (agreement >= self.tau).to(gradients.dtype)

    def backward(self, results: Results) -> None:
        with torch.no_grad():
            results["objective"] = self.objective(results)
        for parameter, gradients in zip(self.tape.parameters, self.group_gradients(results), strict=True):
            mask = self.mask(gradients.sign().sum(0).abs_() / len(gradients), gradients)
            parameter.grad = mask * gradients.sum(0) / (len(gradients) * (1e-10 + mask.mean()))


class SANDMask(ANDMask):
    """ANDMask with a soft mask, which also asks the domains to agree in size.

    The mask is max(0, tanh(`k` (agreement - `tau`) / v)), with v the variance of the domains' gradients.

    Differences: `tau` is 0.5 and must be below 1. DomainBed's default, 1, masks everything, so it learns nothing.
    """

    aliases = ("SAND-mask",)
    paper = "Shahtalebi et al. 2021"

    tau = hparam(0.5, "the agreement at which the mask opens", valid="[0, 1)", search=Uniform(0, 1))
    k = hparam(10.0, "how steeply it opens", valid="(0, inf)", search=LogUniform(1e-3, 1e5))

    def mask(self, agreement: Tensor, gradients: Tensor) -> Tensor:
        variance = (gradients - gradients.mean(0)).square_().sum(0) / max(1, len(gradients) - 1)
        return torch.where(agreement > self.tau, (self.k * (agreement - self.tau) / variance).tanh(), 0)
