from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, Results, SingleModelAlgorithm, hparam
from shiftzoo.core.hparams import OneMinus


class ReWeight(SingleModelAlgorithm):
    """Weight each row by one over the size of its cell.

    With l_i the loss of row i and N_i the training rows of its cell, it minimizes

        mean_i w_i l_i,    w_i proportional to 1 / N_i

    An empty cell has weight 0, and the weights are scaled to average 1 over all the cells. On skewed data the mean
    weight of a row is below 1, which under SGD lowers the learning rate.

    Paper: The Class Imbalance Problem: Significance and Strategies, https://site.uottawa.ca/~nat/Papers/ic-ai-2000.ps
    """

    paper = "Japkowicz 2000"
    needs = Needs(groups="cells")
    stackable = True

    cell_weights: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = self.context.group_counts(self.grouper).double()
        raw = torch.where(sizes > 0, self.weight_by_size(sizes, self.hparam_values), 0)
        self.register_buffer("cell_weights", (raw / raw.mean()).to(torch.get_default_dtype()), persistent=False)

    @staticmethod
    def weight_by_size(sizes: Tensor, hparams: Mapping[str, Any]) -> Tensor:
        """Each cell's weight before scaling, from its number of training rows."""
        return 1 / sizes

    def objective(self, results: Results) -> Tensor:
        return (self.cell_weights[results["g"]] * self.row_losses(results)).mean()


class SqrtReWeight(ReWeight):
    """Weight each row by one over the square root of the size of its cell.

    As ReWeight, it minimizes

        mean_i w_i l_i,    w_i proportional to 1 / sqrt(N_i)

    Paper: The Class Imbalance Problem: Significance and Strategies, https://site.uottawa.ca/~nat/Papers/ic-ai-2000.ps
    """

    paper = "Japkowicz 2000"
    stackable = True

    @staticmethod
    def weight_by_size(sizes: Tensor, hparams: Mapping[str, Any]) -> Tensor:
        return sizes.rsqrt()


class CBLoss(ReWeight):
    """Weight each row by one over its cell's effective size.

    As ReWeight, it minimizes

        mean_i w_i l_i,    w_i proportional to (1 - beta) / (1 - beta^N_i)

    Differences: like SubpopBench it weights cells, where the paper weights classes. SubpopBench takes a very large
    cell for an empty one and gives it no weight.

    Paper: Class-Balanced Loss Based on Effective Number of Samples, https://arxiv.org/abs/1901.05555
    """

    paper = "Cui et al. 2019"
    stackable = True

    beta = hparam(0.9999, "0 gives ERM, and near 1 ReWeight", valid="[0, 1)", search=OneMinus(LogUniform(1e-5, 1e-2)))

    @staticmethod
    def weight_by_size(sizes: Tensor, hparams: Mapping[str, Any]) -> Tensor:
        beta: float = hparams["beta"]
        return (1 - beta) / (1 - beta**sizes)
