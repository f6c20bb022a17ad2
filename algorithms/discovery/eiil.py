import torch
from torch import Tensor

from shiftzoo.algorithms import hparam
from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.algorithms.discovery.inferred_groups import InferredGroups
from shiftzoo.core.groups import masked_mean


class EIIL(InferredGroups):
    """Infer the two environments across which a reference model is least invariant, and train on those.

    The reference is trained by ERM, briefly, so that it leans on shortcuts. IRM's statistic d_i is the derivative of
    row i's loss with respect to a scale on the reference's outputs. Row i is in the first environment with probability
    r_i, and `steps` steps of Adam maximize the IRM penalty over r:

        (mean(r d)^2 + mean((1 - r) d)^2) / 2

    The best split is by the sign of d_i, which `exact` takes at once and which also places the validation rows. A new
    model then trains on the environments, by groupDRO unless this is `--infer_groups eiil` for another algorithm.

    Differences: it works for any number of classes and for regression; the authors' code is for two classes.

    Logs: `found_groups.csv` has each training and validation row's `environment` and `inferred_group`, and
    `found_environments.csv` describes each environment.

    Paper: Environment Inference for Invariant Learning, https://arxiv.org/abs/2010.07249
    """

    paper = "Creager et al. 2021"

    first_stage_fraction = 0.1
    exact = hparam(False, "split by the sign of d")
    steps = hparam(10000, "Adam's steps on the soft split", valid="[1, inf)", only_if={"exact": False})
    lr = hparam(0.001, "their learning rate", valid="(0, inf)", only_if={"exact": False})

    def infer(self) -> Tensor:
        """Split the training rows by d. Any other row goes to the environment that has the sign of its d."""
        d, *d_of_other_splits = (
            self.loss.scale_derivative(outputs_on(self.inner, rows), rows.y) for rows in self.known.values()
        )
        in_second = d > 0 if self.exact else soft_split(d, torch.randn_like(d), self.steps, self.lr) <= 0
        second_is_positive = masked_mean(d, in_second) > masked_mean(d, ~in_second)
        return torch.cat([in_second, *((other > 0) == second_is_positive for other in d_of_other_splits)]).long()


def soft_split(d: Tensor, scores: Tensor, steps: int, lr: float) -> Tensor:
    """Maximize (mean(r d)^2 + mean((1 - r) d)^2) / 2 over r = sigmoid(scores), starting from `scores`.

    Returns the final scores; a positive one means environment 0. The gradient is written out, to spare autograd on
    thousands of tiny steps: it is (2 mean(r d) - mean(d)) d / n for r, times the sigmoid's derivative r (1 - r).
    """
    scores, d_over_n = scores.clone(), d / len(d)
    optimizer, mean_d = torch.optim.Adam([scores], lr, maximize=True, fused=True), d_over_n.sum()
    for _ in range(steps):
        r = scores.sigmoid()
        scores.grad = (2 * (r @ d_over_n) - mean_d) * d_over_n * r * (1 - r)
        optimizer.step()
    return scores
