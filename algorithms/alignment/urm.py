from torch import Tensor, nn
from torch.nn import functional as F

from shiftzoo.algorithms import Choice, LogUniform, MultiModelAlgorithm, Needs, Player, Results, Uniform, hparam
from shiftzoo.models.networks import perceptron
from shiftzoo.models.surgery import end_with


class URM(MultiModelAlgorithm):
    """Uniform risk minimization: spread the features evenly, so that no region of them is rare.

    The featurizer ends in the activation `output`, and D(z) is a discriminator's probability that z is uniform noise
    rather than a row's features. On each batch, one after the other,

        the model minimizes  loss - lambda mean log D(z)
        D minimizes          -mean log D(noise) - lambda mean log(1 - D(z))

    where lambda is `penalty_weight`. The noise is uniform on [-1, 1] for tanh, and on [0, 1] for ReLU.

    Logs: `discriminator_loss` is what the discriminator minimizes.

    Paper: Uniformly Distributed Feature Representations for Fair and Robust Learning, https://openreview.net/forum?id=PgLbS5yp8n
    """

    paper = "Krishnamachari et al. 2024"
    needs = Needs(features=True)
    logged_fields = ["classification_loss", "penalty", "discriminator_loss"]
    stopping_losses = ["classification_loss"]

    penalty_weight = hparam(
        0.1, "weight of the features' terms", valid="[0, inf)", search=Uniform(0, 0.2), aliases=("urm_adv_lambda",)
    )
    output = hparam(
        "tanh",
        "the last activation",
        valid=("tanh", "relu"),
        search=Choice("tanh", "relu"),
        aliases=("urm_generator_output",),
    )
    disc_layers = hparam(
        2,
        "the discriminator's hidden layers",
        valid="[0, 100]",
        search=Choice(2, 3, 4),
        aliases=("urm_discriminator_hidden_layers",),
    )
    disc_width = hparam(100, "their width", valid="[1, 65536]")
    disc_lr = hparam(
        1.0,
        "its learning rate",
        valid="[0, inf)",
        search=LogUniform(0.02, 0.63),
        unit="lr",
        aliases=("urm_discriminator_lr",),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        end_with(self.model.featurizer, nn.Tanh() if self.output == "tanh" else nn.ReLU())
        widths = [self.model.d_features, *[self.disc_width] * self.disc_layers, 1]
        self.discriminator = perceptron(widths, activation=nn.LeakyReLU)

    def players(self) -> dict[str, Player]:
        return {"model": Player(self.model), "discriminator": Player(self.discriminator, lr=self.disc_lr)}

    def verdict_loss(self, z: Tensor, is_noise: bool) -> Tensor:
        """The discriminator's mean binary cross-entropy on `z`, with `is_noise` as every row's target."""
        logits = self.discriminator(z)
        return -F.logsigmoid(logits if is_noise else -logits).mean()

    def objective(self, results: Results) -> Tensor:
        loss = results["classification_loss"] = self.mean_loss(results)
        penalty = results["penalty"] = self.verdict_loss(results["features"], is_noise=True)
        return loss + self.penalty_weight * penalty

    def play(self, results: Results) -> None:
        """Take the model's step, and then the discriminator's on the same features."""
        results["objective"] = self.minimize(self.objective(results), "model")
        z = results["features"].detach()
        noise = self.draws.uniform("noise", *z.shape, low=-1 if self.output == "tanh" else 0)
        loss = self.verdict_loss(noise, is_noise=True) + self.penalty_weight * self.verdict_loss(z, is_noise=False)
        results["discriminator_loss"] = self.minimize(loss, "discriminator")
