import torch
from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.group_algorithm import Results


class Focal(SingleModelAlgorithm):
    """Count the rows that are already easy for less.

    With p the probability of the true class, minimizes the mean of (1 - p)^`gamma` x the loss.

    Differences: 1 - p is floored at 1e-12, since for gamma < 1 the gradient at 0 is not finite.
    """

    paper = "Lin et al. 2017"
    needs = Needs(classification=True)
    stackable = True

    gamma = hparam(1.0, "0 gives ERM", valid="[0, inf)", search=LogUniform(0.5, 5))

    def objective(self, results: Results) -> Tensor:
        losses = self.row_losses(results)
        return ((-torch.expm1(-losses)).clamp(min=1e-12).pow(self.gamma) * losses).mean()
