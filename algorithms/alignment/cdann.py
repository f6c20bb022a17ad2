from typing import Any

from torch import Tensor, nn

from shiftzoo.algorithms import LogUniform, Needs, Results, hparam
from shiftzoo.algorithms.alignment.adversarial import Adversarial
from shiftzoo.algorithms.alignment.dann import discriminator_losses
from shiftzoo.core.groups import group_mean, masked_mean


class CDANN(Adversarial):
    """Learn features from which a discriminator cannot tell the domain, even when it knows the class.

    The discriminator D sees u = features + a learned embedding of the class. In turns, as in alternating DANN,

        D and the embedding minimize  Q = mean over classes of their mean CE(D(u), g) + gamma mean |dCE/du|^2
        the model minimizes           loss - lambda Q

    where g is the domain, lambda is `penalty_weight` and gamma is `grad_penalty`.

    Differences: the mean is over the classes in the batch; DomainBed divides by the largest label + 1. Like it, and
    unlike the paper, there is one discriminator for all classes.

    Logs: `domain_classification_loss` is the discriminator's loss.

    Paper: Deep Domain Generalization via Conditional Invariant Adversarial Networks, https://openaccess.thecvf.com/content_ECCV_2018/papers/Ya_Li_Deep_Domain_Generalization_ECCV_2018_paper.pdf
    """

    paper = "Li et al. 2018"
    needs = Needs(groups="domains", sampler="groups", features=True, classification=True)

    grad_penalty = hparam(0.0, "weight of the discriminator's slope", valid="[0, inf)", search=LogUniform(0.01, 10))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.class_embedding = nn.Embedding(self.context.n_outputs, self.model.d_features)

    def sides(self) -> tuple[list[Any], list[Any]]:
        return [self.model], [self.discriminator, self.class_embedding]

    def objective(self, results: Results) -> Tensor:
        loss = results["classification_loss"] = self.mean_loss(results)
        y = results["y_true"]
        u = results["features"] + self.class_embedding(y)
        losses, gradient_penalty = discriminator_losses(self.discriminator, u, results["g"], self.grad_penalty)
        by_class, counts = group_mean(losses, y, self.context.n_outputs)
        q = results["domain_classification_loss"] = masked_mean(by_class, counts > 0) + gradient_penalty
        return q if self.turn == "discriminator" else loss - self.penalty_weight * q
