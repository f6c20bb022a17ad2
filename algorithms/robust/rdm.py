import math

import torch
from torch import Tensor

from shiftzoo.algorithms import Results, Uniform, hparam
from shiftzoo.algorithms.alignment.distances import GAMMAS, gaussian_kernel
from shiftzoo.algorithms.robust.burn_in import BurnIn
from shiftzoo.core.groups import masked_mean, masked_variance
from shiftzoo.core.hparams import override, switch_step


class RDM(BurnIn):
    """Match the distribution of the worst domain's losses to that of all the rows.

    A is the set of row losses of the domain whose mean loss R_e is the highest, and B that of the whole batch. It
    minimizes mean_e R_e for the first `anneal_steps`, and then, at the learning rate `lr_after`,

        mean_e R_e + lambda MMD^2(A, B) + beta (var A + var B)

    lambda is `penalty_weight` and beta is `variance_weight`. The authors use 88 rows of each domain in a batch.

    Differences: DomainBed raises an error on domains of unequal size, and gives NaN on a single one.

    Logs: `variance` is the unweighted second penalty.

    Paper: Domain Generalisation via Risk Distribution Matching, https://arxiv.org/abs/2310.18598
    """

    paper = "Nguyen et al. 2024"
    logged_fields = ["penalty", "variance"]
    stackable = True

    penalty_weight = hparam(
        5.0,
        "weight of the MMD",
        valid="[0, inf)",
        search=Uniform(0.1, 10),
        aliases=("rdm_lambda",),
        small=override(0.5, Uniform(0.1, 2)),
    )
    variance_weight = hparam(0.004, "weight of the variances", valid="[0, inf)", search=Uniform(0.001, 0.007))
    anneal_steps = switch_step(1500, Uniform(800, 2700), "rdm_penalty_anneal_iters")
    lr_after = hparam(
        0.3, "the rate after it", valid="[0, inf)", search=Uniform(0.16, 0.4), unit="lr", aliases=("rdm_lr",)
    )

    def objective(self, results: Results) -> Tensor:
        rows = self.row_losses(results)
        losses, present = self.group_losses(results)
        worst = (results["g"] == losses.masked_fill(~present, -math.inf).argmax()).to(rows.dtype)
        penalty = results["penalty"] = _squared_mmd_to_all(rows, worst)
        variance = results["variance"] = masked_variance(rows, worst) + masked_variance(rows, torch.ones_like(rows))
        on: float = self.annealed(0.0, 1.0, at=self.anneal_steps)
        return masked_mean(losses, present) + on * (self.penalty_weight * penalty + self.variance_weight * variance)


def _squared_mmd_to_all(values: Tensor, chosen: Tensor) -> Tensor:
    """MMD^2 between the `values` where `chosen` is 1 and all of them, under a sum of Gaussian kernels.

    With K the kernel matrix, and a and b the weights that average over each set, it is a K a + b K b - 2 a K b, which
    is (a - b) K (a - b).
    """
    difference = chosen / chosen.sum() - 1 / len(values)
    return difference @ gaussian_kernel((values.unsqueeze(1) - values).square(), (1e-4, *GAMMAS)) @ difference
