import torch
from torch import Tensor

from shiftzoo.algorithms import LogUniform, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.groups import masked_mean, masked_variance


class ChiSquareDRO(SingleModelAlgorithm):
    """Minimize the loss under the worst weighting of the batch that is near the uniform one.

    The weights r sum to 1, and their divergence is D = sum_i (n r_i - 1)^2 / 2n. They maximize the weighted loss
    subject to D <= `rho`, or, given a `divergence_weight` b, the weighted loss - b D. Either way r_i is proportional
    to max(loss_i - v, 0) for some v.

    Differences: v has a closed form once the losses are sorted, so it is exact; fast-dro bisects to 1e-4.
    """

    paper = "Duchi and Namkoong 2018; Levy et al. 2020"
    stackable = True

    divergence_weight: float | None = hparam(None, "b, for the penalized form", valid="(0, inf)")
    rho = hparam(
        1.0,
        "the largest divergence",
        valid="[0, inf)",
        search=LogUniform(0.01, 10),
        only_if={"divergence_weight": None},
    )

    def objective(self, results: Results) -> Tensor:
        losses = self.row_losses(results).sort(descending=True).values
        if self.divergence_weight is None:
            return constrained_weights(losses.detach(), self.rho) @ losses
        n = len(losses)
        weights = onto_simplex(losses.detach() / (self.divergence_weight * n))
        return weights @ losses - self.divergence_weight * (n * weights - 1).square().mean() / 2


def constrained_weights(losses: Tensor, rho: float) -> Tensor:
    """For losses in descending order. D <= rho means n sum r^2 <= 1 + 2 rho."""
    n, bound = len(losses), 1 + 2 * rho
    gaps, k = losses[0] - losses, torch.arange(1, n, dtype=losses.dtype, device=losses.device)
    # Put v at each loss in turn, so that the k rows before it have weight. D falls as k grows.
    edge, sums, squares = gaps[1:], gaps.cumsum(0)[:-1], gaps.square().cumsum(0)[:-1]
    total, total_of_squares = k * edge - sums, k * edge.square() - 2 * edge * sums + squares
    too_few = (n * total_of_squares > bound * total.square()) | (edge == 0)
    inside = torch.arange(n, device=losses.device) <= too_few.sum()

    size = inside.sum().to(losses)
    excess = (masked_mean(gaps, inside) - gaps) * inside
    spread = masked_variance(gaps, inside, correction=0).sqrt()
    slope = (bound * size / n - 1).clamp(min=0).sqrt() / spread.clamp(min=torch.finfo(losses.dtype).tiny ** 0.5)
    weights = ((inside + slope * excess) / size).clamp(min=0)
    return torch.where(gaps[-1] <= 1e-5 * losses[0].abs(), 1 / n, weights)


def onto_simplex(values: Tensor) -> Tensor:
    """max(values - v, 0) with the v at which they sum to 1, for values in descending order."""
    values = values - values[0]
    candidates = (values.cumsum(0) - 1) / torch.arange(1, len(values) + 1, dtype=values.dtype, device=values.device)
    return (values - candidates.max()).clamp(min=0)
