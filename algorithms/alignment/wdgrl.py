import torch
from torch import Tensor

from shiftzoo.algorithms import ByRow, LogUniform, Needs, Player, Results, hparam
from shiftzoo.algorithms.alignment.adversarial import require_two_domains
from shiftzoo.algorithms.alignment.distances import features_and_groups
from shiftzoo.algorithms.alignment.stabilized_critic import StabilizedCritic
from shiftzoo.core.groups import group_mean, masked_mean, membership
from shiftzoo.models.networks import perceptron


class WDGRL(StabilizedCritic):
    """Shrink the Wasserstein distance between each domain's features and those of the others.

    A critic gives each row's features z one score f_a(z) for each domain a, and estimates the distance as

        W = mean over domains a of (mean of f_a on a's rows - mean of f_a on the other rows)

    On each batch the critic takes `critic_steps` steps, and then the model takes one:

        the critic minimizes  -W + gamma mean (|df/dz| - 1)^2
        the model minimizes   loss + lambda W

    lambda is `penalty_weight` and gamma is `grad_penalty`. That term keeps the critic Lipschitz; `lipschitz=clamp`
    clamps its weights instead.

    Differences: the paper has one source and one target, and so one score.

    Logs: `distance_group:G` is a domain's part of W, `slope_penalty` the critic's penalty, and `matching_loss` the
    unweighted feature-matching loss.

    Paper: Wasserstein Distance Guided Representation Learning for Domain Adaptation, https://arxiv.org/abs/1707.01217
    """

    paper = "Shen et al. 2018"
    needs = Needs(groups="domains", sampler="groups", features=True, unlabeled="optional")
    logged_fields = ["classification_loss", "penalty", "slope_penalty", ByRow("distance")]
    stopping_losses = ["classification_loss"]
    accumulates = False

    penalty_weight = hparam(0.1, "weight of W", valid="[0, inf)", search=LogUniform(0.01, 1), aliases=("lam",))
    critic_steps = hparam(5, "the critic's steps on each batch", valid="[1, 1000]")
    critic_lr = hparam(1.0, "its learning rate", valid="[0, inf)", search=LogUniform(0.3, 10), unit="lr")
    critic_width = hparam(100, "the width of its hidden layer", valid="[1, 65536]")
    lipschitz = hparam("penalty", "what bounds its slope", valid=("penalty", "clamp"))
    grad_penalty = hparam(10.0, "weight of the slope's penalty", valid="[0, inf)", only_if={"lipschitz": "penalty"})
    clamp = hparam(0.01, "the largest size of a weight", valid="(0, inf)", only_if={"lipschitz": "clamp"})

    def __post_init__(self) -> None:
        super().__post_init__()
        require_two_domains(self)
        self.critic = perceptron([self.model.d_features, self.critic_width, self.grouper.n_groups])
        self.critic[-1].register_parameter("bias", None)  # it would cancel in W
        if self.lipschitz == "clamp":
            self.logged_fields.remove("slope_penalty")
            self._clamp()

    def players(self) -> dict[str, Player]:
        return {"model": Player(self.model), "critic": Player(self.critic, lr=self.critic_lr, weight_decay=0.0)}

    def distance(self, z: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        """The estimate W, and each row's gap: f_a(z) - the mean of f_a on the other domains' rows, with a its domain.

        The mean of a domain's gaps is that domain's term of W.
        """
        scores, outside = self.critic(z), ~membership(g, self.grouper.n_groups).T
        mean_outside = (scores * outside).sum(0) / outside.sum(0).clamp(min=1)
        gaps = (scores - mean_outside).gather(1, g.unsqueeze(1)).squeeze(1)
        by_group, counts = group_mean(gaps, g, self.grouper.n_groups)
        return masked_mean(by_group, (counts > 0) & outside.any(0)), gaps

    def slope_penalty(self, z: Tensor, g: Tensor) -> Tensor:
        """The mean of (|df/dz| - 1)^2, at a random point between each row and a random row of another domain."""
        partners = _rows_of_other_domains(g, self.draws.uniform("partner", len(g)))
        between = z.lerp(z[partners], self.draws.uniform("share", len(g), 1)).requires_grad_()
        own_scores = self.critic(between).gather(1, g.unsqueeze(1))
        (gradients,) = torch.autograd.grad(own_scores.sum(), between, create_graph=True)
        penalty: Tensor = (gradients.norm(dim=1) - 1).square().mean()
        return penalty

    def objective(self, results: Results) -> Tensor:
        loss = results["classification_loss"] = self.mean_loss(results)
        z, g = features_and_groups(results)
        w, gaps = self.distance(z, g)
        if (g != g[0]).any():  # one domain has no distance to log
            results["penalty"], results["distance"] = w, gaps[: len(results["g"])]
        return loss + self.penalty_weight * w + self.matching_term(self.critic, z, g, results)

    def play(self, results: Results) -> None:
        """Take the critic's `critic_steps` steps on the batch's features, and then the model's step."""
        features, groups = features_and_groups(results)
        for _ in range(self.critic_steps):
            z, g = self.with_past(features.detach(), groups)
            loss = -self.distance(z, g)[0]
            if self.lipschitz == "penalty":
                results["slope_penalty"] = self.slope_penalty(z, g)
                loss = loss + self.grad_penalty * results["slope_penalty"]
            self.minimize(loss, "critic")
            if self.lipschitz == "clamp":
                self._clamp()
        self.add_to_pool(features, groups)
        results["objective"] = self.minimize(self.objective(results), "model")

    def _clamp(self) -> None:
        for parameter in self.critic.parameters():
            parameter.detach().clamp_(-self.clamp, self.clamp)


def _rows_of_other_domains(g: Tensor, uniform: Tensor) -> Tensor:
    """For each row, the index of a row of another domain, chosen by its number in `uniform`, from [0, 1).

    With the rows sorted by domain, those of the other domains are one run that follows a row's own, wrapping around.
    """
    sizes = g.bincount()
    offsets = (uniform * (len(g) - sizes[g])).long()
    return g.argsort(stable=True)[(sizes.cumsum(0)[g] + offsets) % len(g)]
