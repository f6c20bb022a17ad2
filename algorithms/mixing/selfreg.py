import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from shiftzoo.algorithms import LogUniform, Needs, Results, SingleModelAlgorithm, hparam, override
from shiftzoo.core.arrays import Ints
from shiftzoo.models.networks import perceptron


class SelfReg(SingleModelAlgorithm):
    """Draw the logits and the features of each class together, without negative pairs.

    With o the logits, z the features, r a learned projection of z, and j and k random rows of the same class, it
    minimizes

        loss + lambda min(stop_gradient(loss), 1) (a individual + (1 - a) blended)
        individual = MSE(o, o_j) + 0.3 MSE(z, r_j)
        blended = MSE(o, a o_j + (1 - a) o_k) + 0.3 MSE(z, a r_j + (1 - a) r_k)

    where lambda is `pull_weight`, and a is drawn from Beta(0.5, 0.5) for each batch.

    Differences: the projection is trained; DomainBed leaves it out of the optimizer. The paper's weight averaging is
    `--combine SWAD`, and its domain curriculum is left out.

    Paper: SelfReg: Self-supervised Contrastive Regularization for Domain Generalization, https://arxiv.org/abs/2104.09841
    """

    paper = "Kim et al. 2021"
    stackable = False  # its pairs depend on the batch's labels
    needs = Needs(features=True, classification=True)
    logged_fields = ["penalty"]

    pull_weight = hparam(1.0, "weight of the pull", valid="[0, inf)", small=override(0.1, LogUniform(0.01, 1)))

    def __post_init__(self) -> None:
        super().__post_init__()
        d = self.model.d_features
        hidden = d if d == 2048 else 2 * d
        self.projection = nn.Sequential(*perceptron([d, hidden, hidden, d], batch_norm=True), nn.BatchNorm1d(d))

    def objective(self, results: Results) -> Tensor:
        loss, logits, z = self.mean_loss(results), results["y_pred"], results["features"]
        if len(z) == 1:  # BatchNorm cannot train on one row
            return loss
        y, projected = results["y_true"].cpu().numpy(), self.projection(z)
        a = self.draws.beta("lam", 0.5)
        j, k = self.draws.take("partners", lambda rng: [_shuffle_within(y, rng) for _ in range(2)])

        def pull(target_logits: Tensor, target_features: Tensor) -> Tensor:
            return F.mse_loss(logits, target_logits) + 0.3 * F.mse_loss(z, target_features)

        individual = pull(logits[j], projected[j])
        blended = pull(logits[k].lerp(logits[j], a), projected[k].lerp(projected[j], a))
        penalty = results["penalty"] = blended.lerp(individual, a)
        return loss + self.pull_weight * loss.detach().clamp(max=1) * penalty


def _shuffle_within(classes: Ints, rng: np.random.Generator) -> Ints:
    """A random permutation of the rows that keeps each within its class.

    It matches the rows sorted by class with the rows sorted by class and then at random.
    """
    partners = np.empty_like(classes)
    partners[np.argsort(classes, kind="stable")] = np.lexsort((rng.random(len(classes)), classes))
    return partners
