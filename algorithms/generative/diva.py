import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shiftzoo.algorithms import ByRow, LogUniform, Needs, Picture, Results, hparam
from shiftzoo.algorithms.generative.base import SHEET_COLUMNS, GenerativeAlgorithm
from shiftzoo.core.errors import listing
from shiftzoo.data.batch import Batch
from shiftzoo.evaluation.losses import one_hot
from shiftzoo.models.networks import perceptron
from shiftzoo.models.surgery import require_separable

LARGEST_SIDE, MOST_SWAPS = 32, 8
TERMS = ("reconstruction_loss", "class_kl", "domain_kl", "rest_kl", "domain_loss")


class DIVA(GenerativeAlgorithm):
    """A VAE that keeps a row's domain, its class and all the rest in three latents, and predicts from the class's.

    The latents z_d, z_y and z_x each have an encoder q, with its own copy of the featurizer. With d the domain and n
    the number of inputs, it minimizes the mean over rows of

        (-log p(x | z_d, z_y, z_x) + beta KL) / n + alpha_d CE(linear(z_d), d) + alpha_y CE(linear(z_y), y)
        KL = KL(q(z_d | x) || p(z_d | d)) + KL(q(z_y | x) || p(z_y | y)) + KL(q(z_x | x) || N(0, I))

    alpha_d is `domain_weight` and alpha_y is `class_weight`. `beta` rises from 0 over `warmup_steps`. An unlabeled row
    has no alpha_y term: its KL for z_y is averaged over the predicted q(y | z_y), and KL(q(y | z_y) || uniform) / n is
    added. For images, the report shows reconstructions and domain swaps.

    Differences: the bound is divided by the number of inputs, so that the weights suit any size; the paper's 3,500
    and 2,000 for MNIST become 4.5 and 2.5. The decoder is a perceptron with Gaussian noise, for images at up to 32
    pixels a side. Each prior is a learned mean and variance.

    Logs: `reconstruction_loss`, `class_kl`, `domain_kl`, `rest_kl` and `domain_loss` are the unweighted terms, by
    group. `unlabeled_loss` is the unlabeled rows' part. Its pictures are `found_*.png`.

    Paper: DIVA: Domain Invariant Variational Autoencoders, https://arxiv.org/abs/1905.10427
    """

    paper = "Ilse et al. 2020"
    needs = Needs(groups="domains", sampler="groups", classification=True, unlabeled="optional")
    logged_fields = [*map(ByRow, TERMS), "unlabeled_loss"]

    class_weight = hparam(4.5, "weight of the class's loss", valid="[0, inf)", search=LogUniform(1, 30))
    domain_weight = hparam(2.5, "weight of the domain's loss", valid="[0, inf)", search=LogUniform(0.3, 10))
    beta = hparam(1.0, "weight of the KL terms", valid="[0, inf)", search=LogUniform(0.3, 10))
    warmup_steps = hparam(1000, "steps over which it rises", valid="[0, inf)", unit="steps")
    latent_width = hparam(16, "the size of each latent", valid="[1, 65536]")
    decoder_width = hparam(128, "the width of the decoder's two hidden layers", valid="[1, 65536]")
    noise = hparam(0.5, "the decoder's noise, in spreads of the inputs", valid="(0, inf)")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_separable(self.model, self.name)
        model, width, n_classes = self.model, self.latent_width, self.context.n_outputs
        self.domain_encoder, self.rest_encoder = (
            nn.Sequential(self.context.new_model().featurizer, nn.Linear(model.d_features, 2 * width)) for _ in range(2)
        )
        # The model's features become the class latent's mean, so the model alone is all that predicting takes.
        self.class_log_variance = nn.Linear(model.d_features, width)
        model.featurizer = nn.Sequential(model.featurizer, nn.Linear(model.d_features, width))
        model.classifier, model.d_features = nn.Linear(width, n_classes), width
        self.domain_classifier = nn.Linear(width, self.grouper.n_groups)
        self.class_priors = nn.Parameter(torch.zeros(n_classes, 2 * width))
        self.domain_priors = nn.Parameter(torch.zeros(self.grouper.n_groups, 2 * width))
        self.drawn_shape = self.shrunk(self.low).shape[1:]
        self.decoder = perceptron([3 * width, self.decoder_width, self.decoder_width, self.drawn_shape.numel()])
        if self.context.unlabeled is None:
            self.logged_fields.remove("unlabeled_loss")

    def process_batch(self, batch: Batch) -> Results:
        """Adds `every_row`: the inputs, domains and q(z_y | x) of the labeled rows, followed by the unlabeled."""
        n, parts = len(batch.metadata), [batch, *filter(None, [batch.unlabeled])]
        x = torch.cat([part.x for part in parts])
        g = torch.cat([self.grouper.metadata_to_group(part.metadata) for part in parts])
        featurizer, to_mean = self.model.featurizer.children()
        hidden = featurizer(x)
        mean = to_mean(hidden)
        posterior = torch.cat([mean, self.class_log_variance(hidden)], 1)
        return self.results_of(batch, mean[:n], self.model.classifier(mean[:n])) | {"every_row": (x, g, posterior)}

    def objective(self, results: Results) -> Tensor:
        (x, g, q_y), y = results["every_row"], results["y_true"]
        n, n_inputs = len(y), self.drawn_shape.numel()  # the rows after the first n are unlabeled
        q_d, q_x = self.domain_encoder(x), self.rest_encoder(x)
        z_d, z_y, z_x = self.sampled(q_d), self.sampled(q_y), self.sampled(q_x)
        logits = self.model.classifier(z_y)
        log_predicted = logits[n:].log_softmax(1)
        class_probabilities = torch.cat([one_hot(y, logits), log_predicted.exp()])

        errors = (self.decoded(z_d, z_y, z_x) - self.shrunk(x)) / (self.noise * self.spread)
        terms = {
            "reconstruction_loss": errors.square().flatten(1).sum(1) / 2,
            "class_kl": (class_probabilities * gaussian_kl(q_y.unsqueeze(1), self.class_priors)).sum(1),
            "domain_kl": gaussian_kl(q_d, self.domain_priors.index_select(0, g)),
            "rest_kl": gaussian_kl(q_x, torch.zeros_like(q_x)),
            "domain_loss": F.cross_entropy(self.domain_classifier(z_d), g, reduction="none"),
        }
        results.update({name: values[:n] for name, values in terms.items()})
        beta = self.beta * min(1, self.t / self.warmup_steps) if self.warmup_steps else self.beta
        kl = terms["class_kl"] + terms["domain_kl"] + terms["rest_kl"]
        losses = (terms["reconstruction_loss"] + beta * kl) / n_inputs + self.domain_weight * terms["domain_loss"]
        total: Tensor = losses[:n].mean() + self.class_weight * self.loss.mean(logits[:n], y)
        if len(x) == n:
            return total
        kl_from_uniform = (log_predicted.exp() * log_predicted).sum(1) + math.log(logits.shape[1])
        unlabeled: Tensor = (losses[n:] + kl_from_uniform / n_inputs).mean()
        results["unlabeled_loss"] = unlabeled
        return total + unlabeled

    def sampled(self, gaussians: Tensor) -> Tensor:
        """A reparameterized sample of each row's Gaussian in training, and its mean in evaluation."""
        mean, log_variance = _split(gaussians)
        return mean + (log_variance / 2).exp() * self.draws.normal("latent", *mean.shape) if self.training else mean

    def decoded(self, domain: Tensor, of_class: Tensor, rest: Tensor) -> Tensor:
        """The mean of p(x | z_d, z_y, z_x), in the shape that `shrunk` gives."""
        flat: Tensor = self.decoder(torch.cat([domain, of_class, rest], 1))
        return self.spread * flat.view(-1, *self.drawn_shape)

    def shrunk(self, x: Tensor) -> Tensor:
        """The decoder's target: `x`, with large images averaged down to `LARGEST_SIDE` pixels a side."""
        if not self.has_images or max(x.shape[2:]) <= LARGEST_SIDE:
            return x
        # This is adaptive_avg_pool2d, which MPS has only for sides that are multiples of the result's.
        return _pooling_matrix(x.shape[2], x) @ x @ _pooling_matrix(x.shape[3], x).T

    def latent_means(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The means of z_d, z_y and z_x for the inputs `x`."""
        return _split(self.domain_encoder(x))[0], self.model.featurizer(x), _split(self.rest_encoder(x))[0]

    def pictures(self) -> dict[str, Picture]:
        """For images, a sheet of validation rows, their reconstructions, and those with each domain swapped in."""
        if not self.has_images:
            return {}
        x = self.context.val.spread_out(SHEET_COLUMNS).to(self.device).x
        z_d, z_y, z_x = self.latent_means(x)
        domains = self.context.group_counts(self.grouper).nonzero().flatten().tolist()[:MOST_SWAPS]
        swapped = [_split(self.domain_priors[domain])[0].expand_as(z_d) for domain in domains]
        drawn = [F.interpolate(self.decoded(latent, z_y, z_x), x.shape[2:]) for latent in (z_d, *swapped)]
        caption = (
            "From the top: validation images, their reconstructions, and the same with the domain latent of "
            f"{listing((f'({self.grouper.group_str(domain)})' for domain in domains), MOST_SWAPS)}."
        )
        return {"sheet": Picture(self.as_pixels([x, *drawn]), caption)}


def _pooling_matrix(side: int, like: Tensor) -> Tensor:
    """Averages `side` pixels in at most `LARGEST_SIDE` equal windows. A pixel counts in each window that it touches."""
    n_windows = min(side, LARGEST_SIDE)
    window, pixel = torch.arange(n_windows, device=like.device).unsqueeze(1), torch.arange(side, device=like.device)
    touches = ((pixel + 1) * n_windows > window * side) & (pixel * n_windows < (window + 1) * side)
    return touches.to(like.dtype) / touches.sum(1, keepdim=True)


def _split(gaussians: Tensor) -> tuple[Tensor, Tensor]:
    """The means and the log variances of diagonal Gaussians, which a row holds one after the other."""
    mean, log_variance = gaussians.chunk(2, -1)
    return mean, log_variance.clamp(-20, 20)


def gaussian_kl(q: Tensor, p: Tensor) -> Tensor:
    """KL(q || p) of diagonal Gaussians, for each row. A row holds the means and then the log variances."""
    (mean, log_variance), (prior_mean, prior_log_variance) = _split(q), _split(p)
    ratio = log_variance - prior_log_variance
    return (ratio.exp() + (mean - prior_mean).square() * (-prior_log_variance).exp() - 1 - ratio).sum(-1) / 2
