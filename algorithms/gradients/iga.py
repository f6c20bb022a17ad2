import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from shiftzoo.algorithms import LogUniform, Results, hparam
from shiftzoo.algorithms.gradients.by_group import ByGroupGradients
from shiftzoo.data.batch import Batch


class IGA(ByGroupGradients):
    """Inter-environment gradient alignment: make the domains' gradients equal.

    With R_e the mean loss of domain e and g_e its gradient in all the weights, it minimizes

        mean_e R_e + lambda sum_e |g_e - g|^2,    g = mean_e g_e

    lambda is `penalty_weight`.

    Differences: the weight defaults to 0.1. At DomainBed's 1000, a small network trained from scratch learns nothing.

    Paper: Out-of-Distribution Generalization with Maximal Invariant Predictor, https://arxiv.org/abs/2008.01883
    """

    paper = "Koyama and Yamaguchi 2020"
    stackable = False  # it takes gradients within its objective
    logged_fields = ["penalty"]

    penalty_weight = hparam(
        0.1,
        "weight of the distances",
        valid="[0, inf)",
        search=LogUniform(10, 1e5),
        aliases=("penalty",),
        protocols={"domainbed": 1000.0},
    )

    def process_batch(self, batch: Batch) -> Results:
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernels of attention have no second derivative
            return super().process_batch(batch)

    def objective(self, results: Results) -> Tensor:
        loss = super().objective(results)
        if not self.training:
            return loss
        gradients = self.group_gradients(results, differentiable=True)
        # The deviations sum to 0, so no gradient is lost by detaching their mean.
        distances = [(g - g.detach().mean(0)).square().sum() for g in gradients]
        penalty = results["penalty"] = torch.stack(distances).sum()
        return loss + self.penalty_weight * penalty
