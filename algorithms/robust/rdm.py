import math

import torch
from torch import Tensor

from shiftzoo.algorithms import Uniform, hparam
from shiftzoo.algorithms.alignment.distances import GAMMAS, gaussian_kernel
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.algorithms.robust.burn_in import BurnIn
from shiftzoo.core.groups import masked_mean, masked_variance
from shiftzoo.core.hparams import override, switch_step


class RDM(BurnIn):
    """Match the distribution of the worst domain's losses to that of all the rows.

    After a burn-in, adds to the mean of the domains' losses `penalty_weight` x the MMD between those two sets of row
    losses, and `variance_weight` x the sum of their variances. The authors use 88 rows of each domain in a batch.

    Differences: DomainBed raises an error on domains of unequal size, and gives NaN on a single one.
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
        difference = worst / worst.sum() - 1 / len(rows)
        kernel = gaussian_kernel((rows.unsqueeze(1) - rows).square(), (1e-4, *GAMMAS))
        penalty: Tensor = difference @ kernel @ difference
        results["penalty"] = penalty
        variance = results["variance"] = masked_variance(rows, worst) + masked_variance(rows, torch.ones_like(rows))
        on: float = self.annealed(0.0, 1.0, at=self.anneal_steps)
        return masked_mean(losses, present) + on * (self.penalty_weight * penalty + self.variance_weight * variance)
