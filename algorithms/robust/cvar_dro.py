import torch
from torch import Tensor

from shiftzoo.algorithms import LogUniform, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.hparams import override


class CVaRDRO(SingleModelAlgorithm):
    """Minimize the mean loss of the batch's hardest rows, a share `alpha` of it.

    The row at the boundary counts in part, and ties go to the earlier row.

    Differences: alpha = 0 is refused; SubpopBench takes it for ERM, which is alpha = 1.
    """

    aliases = ("CVaR",)
    paper = "Duchi and Namkoong 2018; Levy et al. 2020"
    stackable = True

    alpha = hparam(
        0.1,
        "the share of rows",
        valid="(0, 1]",
        search=LogUniform(0.01, 1),
        aliases=("joint_dro_alpha",),
        small=override(0.5, LogUniform(0.2, 1)),
    )

    def objective(self, results: Results) -> Tensor:
        losses = self.row_losses(results).sort(descending=True, stable=True).values
        n_hardest = self.alpha * len(losses)
        weights = (n_hardest - torch.arange(len(losses), dtype=losses.dtype, device=losses.device)).clamp(
            0, 1
        ) / n_hardest
        return weights @ losses
