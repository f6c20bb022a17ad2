import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.algorithms import LogUniform, Needs, Results, SingleModelAlgorithm, hparam
from shiftzoo.core.groups import membership
from shiftzoo.core.hparams import switch_step
from shiftzoo.evaluation.losses import one_hot


class TRM(SingleModelAlgorithm):
    """Transfer risk minimization: learn features on which one domain's best classifier also serves the others.

    Each domain e has a linear head, refitted on every batch. R_ek is its mean loss in domain k, and T_e = sum_k A_ek
    R_ek its loss in the other domains, under weights A that move toward the worst of them at the rate `eta`. With L
    the model's mean loss, it minimizes L for the first `anneal_steps`, and then

        L + mean_e (T_e - lambda u_e . a_e)

    lambda is `penalty_weight`. The last term accounts for the head's dependence on the features. In the head's
    weights, a_e is the gradient of R_ee, and u_e is that of T_e times the inverse Hessian of R_ee, held constant.

    Differences: two aliasing faults of DomainBed's are repaired, in the series for u and in the A that the backward
    pass sees. The heads and A are saved. With one domain the penalty is 0.

    Paper: Learning Representations that Support Robust Transfer of Predictors, https://arxiv.org/abs/2110.09940
    """

    paper = "Xu and Jaakkola 2021"
    stackable = False  # its shapes depend on the batch's groups
    needs = Needs(groups="domains", sampler="groups", features=True, classification=True)
    logged_fields = ["penalty"]

    penalty_weight = hparam(
        1e-4, "weight of u . a", valid="[0, inf)", search=LogUniform(1e-5, 1), aliases=("cos_lambda",)
    )
    anneal_steps = switch_step(200, LogUniform(1, 1e4), "iters")
    eta = hparam(0.01, "step size of A", valid="[0, inf)", search=LogUniform(1e-3, 0.1), aliases=("groupdro_eta",))

    heads: Tensor
    """Domains x classes x (features + 1), the bias last."""
    log_a: Tensor
    """Domains x domains: the logarithm of A, up to a constant in each line."""

    def __post_init__(self) -> None:
        super().__post_init__()
        n, d = self.grouper.n_groups, self.model.d_features
        self.register_buffer("heads", torch.empty(n, self.context.n_outputs, d + 1).uniform_(-(d**-0.5), d**-0.5))
        self.register_buffer("log_a", (1 - torch.eye(n)).log())

    def objective(self, results: Results) -> Tensor:
        domains, g, sizes = results["g"].unique(return_inverse=True, return_counts=True)
        if self.t < self.anneal_steps or len(domains) < 2:
            results["penalty"] = 0.0
            return self.mean_loss(results)
        z = F.pad(results["features"], (0, 1), value=1.0)
        own = membership(g, len(domains)).to(z) / sizes.unsqueeze(1)  # domains x rows, for means over a domain
        labels = one_hot(results["y_true"], results["y_pred"]).T

        def gradient(heads: Tensor, row_weights: Tensor) -> Tensor:
            """Of each head's weighted cross-entropy: the weighted sum over rows of (probabilities - label) x z."""
            return (((heads @ z.T).softmax(1) - labels) * row_weights.unsqueeze(1)) @ z

        with torch.no_grad():
            heads = self.heads[domains]
            for _ in range(30):  # refit each head to its own domain
                heads = heads - 0.1 * gradient(heads, own)
            weights = self.log_a[domains][:, domains].softmax(1)  # A
            transfer_gradients = gradient(heads, weights @ own)[..., :-1]  # of T_e, without the bias
            u = _inverse_hessian_times(transfer_gradients, (heads @ z.T).softmax(1), z[:, :-1], own)
        risks = -((heads @ z.T).log_softmax(1) * labels).sum(1) @ own.T  # R
        u_dot_a = (u * gradient(heads, own)[..., :-1]).sum((1, 2))
        penalty = results["penalty"] = ((weights * risks).sum(1) - self.penalty_weight * u_dot_a).mean()

        self.remember(self.heads, self.heads.index_put((domains,), heads))
        log_a = self.log_a.log_softmax(1)
        log_a = log_a.index_put((domains.unsqueeze(1), domains), self.eta * weights * risks, accumulate=True)
        self.remember(self.log_a, log_a)
        objective: Tensor = self.mean_loss(results) + penalty
        return objective


def _inverse_hessian_times(v: Tensor, p: Tensor, z: Tensor, own: Tensor) -> Tensor:
    """H^-1 v for each head, as 11 terms of the series sum_j (1 - H)^j v, cut short once an entry is above 10.

    H is the Hessian of the head's cross-entropy in its own domain. It is never formed: a row with the probabilities p
    and the features z adds (diag(p) - p p^T) v z z^T to H v. `v` is domains x classes x features, `p` domains x
    classes x rows, `z` rows x features, and `own` domains x rows.
    """
    total, going = v, torch.ones_like(v[:, :1, :1], dtype=torch.bool)
    for _ in range(10):
        change = v @ z.T
        v = (v - (p * (change - (p * change).sum(1, keepdim=True)) * own.unsqueeze(1)) @ z) * going
        total = total + v
        going = going & (total.abs().amax((1, 2), keepdim=True) <= 10)
    return total
