import torch
from torch import Tensor

from shiftzoo.algorithms import LogUniform, hparam
from shiftzoo.algorithms.gradients.by_group import ByGroupGradients
from shiftzoo.algorithms.group_algorithm import Results


class IGA(ByGroupGradients):
    """Inter-environment gradient alignment: make the domains' gradients equal.

    Minimizes the mean of the domains' losses + `penalty_weight` x the summed squared distance of their gradients
    from the mean gradient.

    Differences: the weight defaults to 0.1. At DomainBed's 1000, a small network trained from scratch learns nothing.
    """

    paper = "Koyama and Yamaguchi 2020"
    logged_fields = ["penalty"]

    penalty_weight = hparam(
        0.1, "weight of the distances", valid="[0, inf)", search=LogUniform(10, 1e5), aliases=("penalty",)
    )

    def objective(self, results: Results) -> Tensor:
        loss = super().objective(results)
        if not self.training:
            return loss
        distances = [
            (g - g.detach().mean(0)).square().sum() for g in self.group_gradients(results, differentiable=True)
        ]
        penalty = results["penalty"] = torch.stack(distances).sum()
        return loss + self.penalty_weight * penalty
