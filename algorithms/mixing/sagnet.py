import copy

import torch
from torch import Tensor

from shiftzoo.algorithms import LogUniform, MultiModelAlgorithm, Needs, Player, Results, hparam
from shiftzoo.core.errors import UserError
from shiftzoo.models.surgery import reinitialize, require_separable


class SagNet(MultiModelAlgorithm):
    """Style-agnostic networks: classify by content, and hide the class from style.

    A row's style s is the mean and variance of its features, and its content c is the features standardized by those.
    AdaIN(c, s) gives c that mean and variance, and c' and s' are those of a random other row. On each batch, in turn,

        the model minimizes       loss(classifier(AdaIN(c, a s + (1 - a) s')), y)    with a uniform on [0, 1]
        a style head minimizes    loss(head(AdaIN(c', s)), y)
        the featurizer minimizes  -lambda mean over classes of log softmax(head(AdaIN(c', s)))

    where lambda is `adv_weight`. The third step makes the head unsure.

    Differences: the last two steps share a forward pass, as the featurizer does not change between them. Like
    DomainBed, and unlike the paper, this uses the pooled features rather than a convolutional map.

    Logs: `style_loss` and `adversarial_loss` are those of the second and third steps.

    Paper: Reducing Domain Gap by Reducing Style Bias, https://arxiv.org/abs/1910.11645
    """

    paper = "Nam et al. 2021"
    needs = Needs(features=True, classification=True)
    logged_fields = ["style_loss", "adversarial_loss"]
    accumulates = False

    adv_weight = hparam(
        0.1, "weight of the third step", valid="[0, inf)", search=LogUniform(0.01, 10), aliases=("sag_w_adv",)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_separable(self.model, self.name)
        if self.model.d_features < 2:
            raise UserError("SagNet takes the variance of a row's features, so it needs two or more. Widen the model.")
        self.style = copy.deepcopy(self.model.classifier)
        reinitialize(self.style)

    def players(self) -> dict[str, Player]:
        networks = {"featurizer": self.model.featurizer, "classifier": self.model.classifier, "style": self.style}
        return {name: Player(network) for name, network in networks.items()}

    def objective(self, results: Results) -> Tensor:
        """The mean loss, which evaluation reports. Training minimizes the three losses in `play`."""
        return self.mean_loss(results)

    def play(self, results: Results) -> None:
        """Take the three steps: the model's, the style head's, and the featurizer's against that head."""
        y = results["y_true"]
        others = self.draws.take("perms", lambda rng: [rng.permutation(len(y)) for _ in range(3)])
        own_share = self.draws.uniform("mix", len(y)).unsqueeze(1)

        content, style = _content_and_style(results["features"])
        restyled = _adain(content, style[others[0]].lerp(style, own_share))
        loss = self.loss.mean(self.model.classifier(restyled), y)
        results["objective"] = self.minimize(loss, "featurizer", "classifier")

        with self.side_pass():
            content, style = _content_and_style(self.model.featurizer(results["batch"].x))
        logits = self.style(_adain(content[others[1]], style).detach())
        results["style_loss"] = self.minimize(self.loss.mean(logits, y), "style")
        logits = self.style(_adain(content[others[2]].detach(), style))
        results["adversarial_loss"] = self.minimize(-self.adv_weight * logits.log_softmax(1).mean(), "featurizer")


def _content_and_style(z: Tensor) -> tuple[Tensor, Tensor]:
    """Each row of `z` standardized, and its mean and variance as rows x 2."""
    variance, mean = torch.var_mean(z, dim=1, keepdim=True)
    return (z - mean) / (variance + 1e-5).sqrt(), torch.cat([mean, variance], dim=1)


def _adain(content: Tensor, style: Tensor) -> Tensor:
    """Adaptive instance normalization: give each row of `content` the mean and variance in `style`."""
    mean, variance = style.chunk(2, dim=1)
    return content * (variance + 1e-5).sqrt() + mean
