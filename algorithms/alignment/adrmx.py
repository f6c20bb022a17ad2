from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.algorithms import Choice, Needs, Results, hparam, override
from shiftzoo.algorithms.alignment.adversarial import Adversarial
from shiftzoo.core.groups import members_of
from shiftzoo.models.networks import perceptron
from shiftzoo.models.surgery import require_separable


class ADRMX(Adversarial):
    """Split the features into a domain's part and an invariant part, and remix the parts across rows.

    With z the features, a second featurizer gives the domain's part d, and u = z - d is the invariant part. Q is a
    discriminator's cross-entropy at telling the domain from u. It minimizes Q in its own turns, and the rest minimize

        loss + CE(invariant_head(u), y) + alpha CE(domain_head(d), g) + beta remix + gamma contrast - lambda Q

    `remix` is the classifier's loss on u_a + d_b, for one random pair of rows (a, b) of each class. `contrast` is a
    supervised contrastive loss on z plus one on u. alpha, beta, gamma and lambda are `domain_weight`, `remix_weight`,
    `contrast_weight` and `penalty_weight`.

    Differences: DomainBed takes positions within a class for positions in the batch, and so remixes unrelated rows.
    The main classifier is the run's own, as for every method; DomainBed's is an MLP like the other two heads.

    Logs: `invariant_loss`, `domain_head_loss`, `remix_loss` and `contrast_loss` are its terms.

    Paper: ADRMX: Additive Disentanglement of Domain Features with Remix Loss, https://arxiv.org/abs/2308.06624
    """

    paper = "Demirel et al. 2023"
    needs = Needs(groups="domains", sampler="groups", features=True, classification=True)
    logged_fields = [*Adversarial.logged_fields, "invariant_loss", "domain_head_loss", "remix_loss", "contrast_loss"]

    penalty_weight = override(0.75)
    disc_steps = override(2)
    disc_depth = override(9, Choice(8, 9, 10))
    disc_width = override(256)
    disc_dropout = override(0.0)
    disc_lr = override(1.0)
    disc_weight_decay = override(0.0)
    beta1 = override(0.5)
    domain_weight = hparam(1.0, "weight of the domain head's loss", valid="[0, inf)", aliases=("dclf_lambda",))
    remix_weight = hparam(1.0, "weight of the remixed rows' loss", valid="[0, inf)", aliases=("rmxd_lambda",))
    contrast_weight = hparam(
        1.0, "weight of the contrastive loss", valid="[0, inf)", aliases=("cnt_lambda",), small=override(0.1)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_separable(self.model, self.name)
        widths = [max(1, self.model.d_features // divisor) for divisor in (1, 2, 4)]
        self.domain_featurizer = self.context.new_model().featurizer
        self.invariant_head = perceptron([*widths, self.context.n_outputs])
        self.domain_head = perceptron([*widths, self.grouper.n_groups])

    def sides(self) -> tuple[list[Any], list[Any]]:
        return [self.model, self.domain_featurizer, self.invariant_head, self.domain_head], [self.discriminator]

    def objective(self, results: Results) -> Tensor:
        z, y, g = results["features"], results["y_true"], results["g"]
        d = self.domain_featurizer(results["batch"].x)
        u = z - d
        loss = results["classification_loss"] = self.mean_loss(results)
        q = results["domain_classification_loss"] = F.cross_entropy(self.discriminator(u), g)
        if self.turn == "discriminator":
            return q
        invariant = results["invariant_loss"] = F.cross_entropy(self.invariant_head(u), y)
        domain = results["domain_head_loss"] = F.cross_entropy(self.domain_head(d), g)
        contrast = results["contrast_loss"] = _contrastive_loss(z, y) + _contrastive_loss(u, y)
        remix = results["remix_loss"] = self._remix_loss(u, d, y)
        weighted = self.domain_weight * domain + self.remix_weight * remix + self.contrast_weight * contrast
        return loss + invariant + weighted - self.penalty_weight * q

    def _remix_loss(self, u: Tensor, d: Tensor, y: Tensor) -> Tensor:
        """The mean over classes of the loss on u_a + d_b. A class with fewer than two rows in the batch adds 0."""
        classes = [rows.tolist() for rows in members_of(y).values() if len(rows) > 1]
        pairs = self.draws.take("pairs", lambda rng: [rng.choice(rows, 2, replace=False) for rows in classes])
        a, b = pairs.long().reshape(-1, 2).T
        return self.loss.rows(self.model.classifier(u[a] + d[b]), y[a]).sum() / self.context.n_outputs


def _contrastive_loss(z: Tensor, y: Tensor) -> Tensor:
    """The mean of -log softmax(cosine similarity / 0.07) over each row's positives, the other rows of its class.

    The factor 0.5, the two 1e-5 and the 1 added to the number of rows are DomainBed's.
    """
    z = F.normalize(z)
    others = ~torch.eye(len(y), dtype=torch.bool, device=y.device)
    similarity = 0.5 * (z @ z.T / 0.07).exp() * others
    pair_losses = -(similarity / (similarity.sum(1, keepdim=True) + 1e-5) + 1e-5).log()
    positive = others & (y.unsqueeze(1) == y)
    return ((pair_losses * positive).sum(1) / positive.sum(1).clamp(min=1)).sum() / (positive.any(1).sum() + 1)
