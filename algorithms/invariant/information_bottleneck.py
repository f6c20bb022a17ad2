from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, Results, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.invariant.irm import IRM
from shiftzoo.core.groups import group_variance, masked_mean
from shiftzoo.core.hparams import override, switch_step


class Bottleneck(SingleModelAlgorithm, register=False):
    """The penalty on the features' variance that IB_ERM and IB_IRM share."""

    needs = Needs(groups="domains", sampler="groups", features=True)

    ib_weight = hparam(
        100.0,
        "weight of V",
        valid="[0, inf)",
        search=LogUniform(0.1, 1e5),
        aliases=("ib_lambda",),
        small=override(1.0, LogUniform(0.1, 10)),
    )
    ib_anneal_steps = switch_step(500, LogUniform(1, 1e4), "ib_penalty_anneal_iters")

    def bottleneck(self, results: Results) -> Tensor:
        """gamma V: the features' mean variance within a domain, times its weight at this step."""
        variances, usable = group_variance(results["features"], results["g"], self.grouper.n_groups)
        variance = results["feature_variance"] = masked_mean(variances.mean(1), usable)
        weight: float = self.annealed(0.0, self.ib_weight, at=self.ib_anneal_steps)
        return weight * variance


class IB_ERM(Bottleneck):
    """Keep the features' variance small, as a stand-in for the information that they hold.

    With R_e the mean loss of domain e, and V the variance of a feature within a domain, averaged over features and
    domains, it minimizes

        mean_e R_e + gamma V

    gamma is 0 for the first `ib_anneal_steps`, and then `ib_weight`.

    Differences: a domain with one row in the batch is left out of V, where DomainBed gives NaN.

    Logs: `feature_variance` is the unweighted bottleneck term.

    Paper: Invariance Principle Meets Information Bottleneck for Out-of-Distribution Generalization,
    https://arxiv.org/abs/2106.06607
    """

    aliases = ("IB-ERM",)
    paper = "Ahuja et al. 2021"
    logged_fields = ["feature_variance"]
    resets_at = ["ib_anneal_steps"]
    stackable = True

    def objective(self, results: Results) -> Tensor:
        return masked_mean(*self.group_losses(results)) + self.bottleneck(results)


class IB_IRM(Bottleneck, IRM):
    """IRM, plus IB_ERM's penalty on the features' variance. Each has its own switch.

    With R_e, lambda and w as in IRM, and gamma and V as in IB_ERM, it minimizes

        mean_e R_e + lambda mean_e (dR_e/dw at w = 1)^2 + gamma V

    Logs: `feature_variance` is the unweighted bottleneck term.

    Paper: Invariance Principle Meets Information Bottleneck for Out-of-Distribution Generalization,
    https://arxiv.org/abs/2106.06607
    """

    aliases = ("IB-IRM",)
    paper = "Ahuja et al. 2021"
    logged_fields = ["penalty", "feature_variance"]
    resets_at = ["anneal_steps", "ib_anneal_steps"]
    stackable = True

    def objective(self, results: Results) -> Tensor:
        return super().objective(results) + self.bottleneck(results)
