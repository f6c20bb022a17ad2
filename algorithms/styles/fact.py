import copy
import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.algorithms import Choice, LogUniform, Needs, Results, SingleModelAlgorithm, hparam
from shiftzoo.core.errors import UserError
from shiftzoo.data.batch import Batch
from shiftzoo.optim.averaging import averageable
from shiftzoo.optim.stepper import Stepper


class FACT(SingleModelAlgorithm):
    """Blend images' Fourier amplitudes, which carry their style, and agree with a teacher across that change.

    A mixed image keeps its own phase and label. Its amplitude is (1 - a) times its own plus a times another row's, with
    a uniform from 0 to `alpha`. The teacher is a moving average of the model. It minimizes

        (loss(plain) + loss(mixed)) / 2 + w (KL(teacher(plain), model(mixed)) + KL(teacher(mixed), model(plain)))

    with the softmax at `temperature`. After t of the `ramp_steps` T, w = `penalty_weight` exp(-5 (1 - t / T)^2).

    Differences: the partner is a row of the batch, in which domains have equal shares. The authors' w rises by the
    epoch, over the first 5 of 50.

    Paper: A Fourier-based Framework for Domain Generalization, https://arxiv.org/abs/2105.11120
    """

    paper = "Xu et al. 2021"
    needs = Needs(groups="domains", sampler="groups", classification=True, images=True)
    logged_fields = ["penalty"]

    alpha = hparam(1.0, "the most that is taken of the other amplitude", valid="[0, 1]", search=Choice(0.2, 0.5, 1.0))
    penalty_weight = hparam(2.0, "weight of the disagreement", valid="[0, inf)", search=LogUniform(2, 200))
    temperature = hparam(10.0, "softens both predictions", valid="(0, inf)")
    momentum = hparam(0.9995, "the weight of the teacher's past, once it has that many steps", valid="[0, 1]")
    ramp_steps = hparam(500, "steps until the penalty has its whole weight", valid="[0, inf)", unit="steps")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model.informed:
            raise UserError("FACT runs the network on inputs alone, and this one takes y or metadata. Choose another.")
        self.teacher = copy.deepcopy(self.model).requires_grad_(False)  # it stays in training mode, like the model

    def process_batch(self, batch: Batch) -> Results:
        if not self.training:
            return super().process_batch(batch)
        x = batch[0]
        shares = self.alpha * self.draws.uniform("a", len(x), 1, 1, 1)
        both = torch.cat([x, amplitude_mix(x, self.draws.permutation("partners", len(x)), shares)])
        features, outputs = self.model.features_and_outputs(both)
        plain, mixed = outputs.chunk(2)
        results = self.results_of(batch, features[: len(x)], plain)
        return results | {"mixed_y_pred": mixed, "teacher_y_preds": self.teacher(both).chunk(2)}

    def objective(self, results: Results) -> Tensor:
        if not self.training:
            return self.mean_loss(results)
        plain, mixed = results["y_pred"], results["mixed_y_pred"]
        loss = (self.mean_loss(results) + self.loss.mean(mixed, results["y_true"])) / 2
        teacher_plain, teacher_mixed = results["teacher_y_preds"]
        penalty = results["penalty"] = self._kl(teacher_plain, mixed) + self._kl(teacher_mixed, plain)
        left = max(0.0, 1 - self.t / self.ramp_steps) if self.ramp_steps else 0.0
        return loss + self.penalty_weight * math.exp(-5 * left**2) * penalty

    def _kl(self, teacher: Tensor, student: Tensor) -> Tensor:
        log_q, log_p = ((logits / self.temperature).log_softmax(1) for logits in (student, teacher))
        return F.kl_div(log_q, log_p, reduction="batchmean", log_target=True)

    def apply_gradients(self, steppers: Iterable[Stepper]) -> bool:
        """Step, and if the step is accepted, move the teacher toward the model."""
        if stepped := super().apply_gradients(steppers):
            momentum = min(1 - 1 / (self.t + 2), self.momentum)  # this is update number t + 1
            torch._foreach_lerp_(list(self.teacher.parameters()), averageable(self.model), 1 - momentum)
        return stepped


def amplitude_mix(images: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
    """The images, each with its own phase, and with `shares` of its partner's amplitude at every frequency.

    They are clipped to the range from 0 to 1, or to their own if that is wider, as it is for standardized arrays.
    """
    spectrum = torch.fft.rfft2(images)
    amplitude = spectrum.abs().lerp(spectrum.abs()[partners], shares)
    mixed: Tensor = torch.fft.irfft2(torch.polar(amplitude, spectrum.angle()), s=images.shape[2:])
    return mixed.clamp(images.min().clamp(max=0), images.max().clamp(min=1))
