import contextlib

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from shiftzoo.algorithms import ByRow, LogUniform, Needs, Picture, Results, hparam
from shiftzoo.algorithms.base.inference import in_evaluation_mode
from shiftzoo.algorithms.generative.base import SHEET_COLUMNS, GenerativeAlgorithm
from shiftzoo.core.errors import UserError

LANGEVIN, DENOISING = {"mode": "langevin"}, {"mode": "denoising"}
MARGIN, NUMBERS_IN_BUFFER = 5, 2**23


class JEM(GenerativeAlgorithm):
    """A classifier that is also an energy model of its inputs, and so knows unfamiliar ones by their high energy.

    The energy is E(x) = -logsumexp of the logits. It minimizes

        loss + lambda L
        L = mean E(x) - mean E(x') + alpha (mean E(x)^2 + mean E(x')^2)    with mode=langevin
        L = mean |grad E(x + sigma e) / sigma - e|^2                       with mode=denoising

    where lambda is `energy_weight` and alpha is `square_weight`. The samples x' start from a replay buffer and take
    `sample_steps` noisy steps downhill. The second L is denoising score matching (Li et al. 2019), with e standard
    normal noise and sigma uniform from `least_noise` to `most_noise`. Samples are then needed only for the report, and
    come from annealed Langevin dynamics. `shiftzoo predict` gives each row's `energy`.

    Differences: steps and noise are measured in the spread of the inputs, and samples stay within their range, or
    for vectors within five spreads of it. A penalty on the square of E takes the place of the authors' restarts
    after a divergence.

    Logs: `energy_group:G` is the mean energy, and `energy_loss` the loss that trains it. Predictions gain `energy`,
    which is higher for an unfamiliar input. Its pictures are `found_*.png`.

    Paper: Your Classifier is Secretly an Energy Based Model and You Should Treat it Like One, https://arxiv.org/abs/1912.03263
    """

    paper = "Grathwohl et al. 2020"
    needs = Needs(classification=True)
    logged_fields = ["classification_loss", "energy_loss", ByRow("energy")]
    stopping_losses = ["classification_loss"]

    energy_weight = hparam(0.1, "weight of the energy's loss", valid="[0, inf)", search=LogUniform(0.01, 1))
    mode = hparam("langevin", "how the energy is trained", valid=("langevin", "denoising"))
    sample_steps = hparam(10, "Langevin steps for a sample, or at each level of noise", valid="[1, 10000]")
    step_size = hparam(1.0, "the size of a step", valid="(0, inf)", only_if=LANGEVIN)
    noise = hparam(0.1, "the noise of a step", valid="[0, inf)", only_if=LANGEVIN)
    buffer_size = hparam(
        0, "samples in the replay buffer; 0 takes 1,000, or fewer if large", valid="[0, 1e6]", only_if=LANGEVIN
    )
    restart_share = hparam(0.05, "the share of samples that start afresh", valid="[0, 1]", only_if=LANGEVIN)
    square_weight = hparam(0.01, "weight of the square of E", valid="[0, inf)", only_if=LANGEVIN)
    least_noise = hparam(0.5, "the least noise on a row", valid="(0, inf)", only_if=DENOISING)
    most_noise = hparam(1.0, "the most", valid="(0, inf)", only_if=DENOISING)

    replay: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model.separable:
            raise UserError("JEM reads an energy from the logits, which an ensemble's mean loses. Use --model mlp.")
        if self.least_noise > self.most_noise:
            raise UserError("JEM's least_noise is above its most_noise. Raise that too.")
        if not self.has_images:  # pixels have bounds, but a measurement may be unfamiliar by its size alone
            self.low, self.high = self.low - MARGIN * self.spread, self.high + MARGIN * self.spread
        if self.mode == "langevin":
            fitting = max(self.config.batch_size, NUMBERS_IN_BUFFER // self.low.numel())
            self.buffer_size = self.buffer_size or min(1000, fitting)
            self.register_buffer("replay", self.low.lerp(self.high, torch.rand(self.buffer_size, *self.low.shape[1:])))

    def row_scores(self, outputs: Tensor) -> dict[str, Tensor]:
        return {"energy": energy_of(outputs)}

    def objective(self, results: Results) -> Tensor:
        loss = results["classification_loss"] = self.mean_loss(results)
        energy = results["energy"] = energy_of(results["y_pred"])
        if not self.training:
            return loss
        with in_evaluation_mode(self.model):  # so that a row's energy depends on that row alone
            x = results["batch"].x
            energy_loss = self.contrast(energy) if self.mode == "langevin" else self.denoising_loss(x)
        results["energy_loss"] = energy_loss
        return loss + self.energy_weight * energy_loss

    def contrast(self, energy: Tensor) -> Tensor:
        """The contrastive divergence L, from the batch's `energy`. It advances its samples in the replay buffer."""
        slots = self.draws.permutation("slots", self.buffer_size)[: len(energy)]
        restart = self._broadcastable(self.draws.uniform("restart", len(slots))) < self.restart_share
        x = torch.where(restart, self.fresh_samples(len(slots)), self.replay[slots])
        x = self.replay[slots] = self.langevin(x, self.step_size, self.noise)
        sample_energy = energy_of(self.model(x))
        squares = energy.square().mean() + sample_energy.square().mean()
        return energy.mean() - sample_energy.mean() + self.square_weight * squares

    def denoising_loss(self, x: Tensor) -> Tensor:
        """The score matching loss L: at a noisy copy of a row, the energy should fall toward the row."""
        shares = self._broadcastable(self.draws.uniform("level", len(x)))
        levels = self.least_noise + (self.most_noise - self.least_noise) * shares
        noise = self.draws.normal("noise", *x.shape)
        slopes = self.slopes(x + self.spread * levels * noise, differentiable=True)
        return (slopes / levels - noise).square().flatten(1).sum(1).mean()

    def slopes(self, x: Tensor, differentiable: bool = False) -> Tensor:
        """The gradient of the energy with respect to x / `spread`. With `differentiable`, a loss can be built on it."""
        # The fused kernels of attention have no second derivative.
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH) if differentiable else contextlib.nullcontext():
            x = x.detach().requires_grad_()
            return self.spread * torch.autograd.grad(energy_of(self.model(x)).sum(), x, create_graph=differentiable)[0]

    def langevin(self, x: Tensor, step_size: float, noise: float) -> Tensor:
        """`x` after `sample_steps` steps of -`step_size` x the gradient + `noise` x N(0, I), kept within range."""
        for _ in range(self.sample_steps):
            move = noise * self.draws.normal("langevin", *x.shape) - step_size * self.slopes(x)
            x = (x + self.spread * move).clamp(self.low, self.high)
        return x

    def annealed_samples(self, n: int, n_levels: int = 10) -> Tensor:
        """`n` samples by Langevin dynamics, at `n_levels` levels of noise from the most to the least.

        The gradient reaches all the way back to a row, so a step goes a tenth of that, with noise to match the level.
        """
        x = self.fresh_samples(n)
        for level in torch.linspace(self.most_noise, self.least_noise, n_levels).tolist():
            x = self.langevin(x, 0.1, 0.2**0.5 * level)
        return x

    def fresh_samples(self, n: int) -> Tensor:
        """`n` inputs drawn uniformly between `low` and `high`."""
        return self.low.lerp(self.high, self.draws.uniform("fresh", n, *self.low.shape[1:]))

    def pictures(self) -> dict[str, Picture]:
        """For images, a sheet of the model's samples."""
        if not self.has_images:
            return {}
        samples = self.replay[:SHEET_COLUMNS] if self.mode == "langevin" else self.annealed_samples(SHEET_COLUMNS)
        return {"samples": Picture(self.as_pixels([samples]), "Inputs of low energy, as the model samples them.")}

    def _broadcastable(self, values: Tensor) -> Tensor:
        """One value for each row, shaped to broadcast against a batch of inputs."""
        return values.reshape(-1, *[1] * (self.low.ndim - 1))


def energy_of(logits: Tensor) -> Tensor:
    """Each row's energy, -logsumexp of its logits: the lower, the likelier the input."""
    return -logits.logsumexp(1)
