from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shiftzoo.algorithms import LogUniform, Needs, Player, Results, hparam, override
from shiftzoo.algorithms.alignment.adversarial import Adversarial
from shiftzoo.algorithms.alignment.distances import features_and_groups
from shiftzoo.algorithms.alignment.stabilized_critic import ALTERNATING, StabilizedCritic
from shiftzoo.models.networks import perceptron


class DANN(StabilizedCritic, Adversarial):
    """Learn features from which a discriminator cannot tell the domain.

    With z the features, g the domain and D the discriminator, let Q = mean CE(D(z), g). With `mode=reversal` (WILDS)
    all networks at once minimize

        loss + lambda Q

    and the gradient of Q is negated on its way into z. With `mode=alternating` (DomainBed) they take turns:

        D minimizes          Q' = Q + gamma mean |dCE/dz|^2
        the model minimizes  loss - lambda Q'

    lambda is `penalty_weight` and gamma is `grad_penalty`.

    Differences: the weight defaults to 0.1, the lower of WILDS's two values, because at 1 a small network trained from
    scratch gives up the task. WILDS trains the featurizer at a tenth of the other rates, which suits a pretrained one;
    here all three start at `--lr`. Like the peers, and unlike the paper, this does not ramp the weight up.

    Logs: `domain_classification_loss` is the discriminator's loss, and `matching_loss` the unweighted feature-matching
    loss.

    Paper: Domain-Adversarial Training of Neural Networks, https://arxiv.org/abs/1505.07818
    """

    paper = "Ganin et al. 2016"
    needs = Needs(groups="domains", sampler="groups", features=True, unlabeled="optional")

    penalty_weight = override(0.1, LogUniform(0.01, 100), protocols={"domainbed": 1.0})
    mode = hparam(
        "reversal",
        "how the two sides are trained",
        valid=("reversal", "alternating"),
        protocols={"domainbed": "alternating"},
    )
    reversal_width = hparam(
        1024, "the discriminator's width", valid="[1, 65536]", only_if={"mode": "reversal"}, small=override(64)
    )
    featurizer_lr = hparam(1.0, "its learning rate", valid="[0, inf)", unit="lr", aliases=("dann_featurizer_lr",))
    classifier_lr = hparam(1.0, "its learning rate", valid="[0, inf)", unit="lr", aliases=("dann_classifier_lr",))
    grad_penalty = hparam(
        0.0, "weight of the slope of Q", valid="[0, inf)", search=LogUniform(0.01, 10), only_if=ALTERNATING
    )

    def new_discriminator(self) -> nn.Module:
        if self.mode == "alternating":
            return super().new_discriminator()
        width = self.reversal_width
        return perceptron([self.model.d_features, width, width, self.grouper.n_groups], batch_norm=True)

    def sides(self) -> tuple[list[Any], list[Any]]:
        featurizer = {"params": self.model.featurizer.parameters(), "lr": self.featurizer_lr}
        classifier = {"params": self.model.classifier.parameters(), "lr": self.classifier_lr}
        return [featurizer, classifier], [self.discriminator]

    def players(self) -> dict[str, Player]:
        if self.mode == "alternating":
            return super().players()
        return {"model": Player(*self.sides()[0], {"params": self.discriminator.parameters(), "lr": self.disc_lr})}

    def objective(self, results: Results) -> Tensor:
        loss = results["classification_loss"] = self.mean_loss(results)
        z, g = features_and_groups(results)
        if self.mode == "alternating":
            return self._alternating_objective(loss, z, g, results)
        if len(z) == 1 and self.training:  # BatchNorm cannot train on one row
            return loss
        q = results["domain_classification_loss"] = F.cross_entropy(self.discriminator(_reverse_gradient(z)), g)
        return loss + self.penalty_weight * q

    def _alternating_objective(self, loss: Tensor, z: Tensor, g: Tensor, results: Results) -> Tensor:
        inputs, domains = self.with_past(z, g) if self.turn == "discriminator" else (z, g)
        self.add_to_pool(z, g)
        losses, gradient_penalty = discriminator_losses(self.discriminator, inputs, domains, self.grad_penalty)
        q = results["domain_classification_loss"] = losses.mean() + gradient_penalty
        if self.turn == "discriminator":
            return q
        return loss - self.penalty_weight * q + self.matching_term(self.discriminator, z, g, results)


def _reverse_gradient(z: Tensor) -> Tensor:
    """The paper's gradient reversal layer. The value is 2z - z = z, and only the term -z has a gradient."""
    return 2 * z.detach() - z


def discriminator_losses(
    discriminator: nn.Module, u: Tensor, g: Tensor, grad_penalty: float
) -> tuple[Tensor, Tensor | float]:
    """Score the discriminator on the inputs `u` (rows x features), whose domains are `g`.

    Returns each row's cross-entropy, and `grad_penalty` x the mean squared norm of its gradient with respect to `u`.
    """
    if not grad_penalty:
        return F.cross_entropy(discriminator(u), g, reduction="none"), 0.0
    with torch.enable_grad():
        u = u if u.requires_grad else u.detach().requires_grad_()
        losses = F.cross_entropy(discriminator(u), g, reduction="none")
        (gradients,) = torch.autograd.grad(losses.sum(), u, create_graph=True)
    return losses, grad_penalty * gradients.square().sum(1).mean()
