import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shiftzoo.algorithms import Model, hparam
from shiftzoo.algorithms.composition.new_domain import NewDomain
from shiftzoo.algorithms.test_time.entropy_descent import MOMENTUM, EntropyDescent
from shiftzoo.algorithms.test_time.network import entropy
from shiftzoo.core.tensors import copied


class EATA(EntropyDescent):
    """Tent on the rows that are confident and unlike earlier ones, with a penalty against forgetting.

    With C classes, it keeps the rows whose entropy H is under E0 = `entropy_margin` ln C, and whose probabilities have
    a cosine under `d_margin` with m, a moving average of those kept so far. By SGD it minimizes

        mean over kept rows of exp(E0 - H) H  +  `fisher_weight` sum of F (theta - theta_0)^2

    where the factor exp(E0 - H) takes no gradient. F is the mean squared gradient of a batch's cross-entropy against
    the model's own predictions, before any step.

    Differences: F is measured on the new rows, since a run stores no source rows. `d_margin` scales with C, since the
    paper's 0.05 can reject every row if there are under 400 classes. Rows are predicted after the last step, as in
    Tent here.

    Paper: Efficient Test-Time Model Adaptation without Forgetting, https://arxiv.org/abs/2204.02610
    """

    paper = "Niu et al. 2022"

    entropy_margin = hparam(0.4, "the greatest entropy of a kept row, as a share of ln C", valid="(0, inf)")
    d_margin: float | None = hparam(None, "the greatest cosine of a kept row; none is 1.6 / sqrt(C)", valid="(0, inf)")
    fisher_weight = hparam(2000.0, "weight of the penalty", valid="[0, inf)", aliases=("fisher_alpha",))
    fisher_size = hparam(2000, "rows on which F is measured", valid="[1, inf)")

    def descend(self, model: Model, theta: list[nn.Parameter], domain: NewDomain) -> int:
        n_classes, n_steps = domain.outputs.shape[1], 0
        bound, d_margin = self.entropy_margin * math.log(n_classes), self.d_margin or 1.6 / math.sqrt(n_classes)
        fisher, theta_0 = self._fisher(model, theta, domain), copied(theta)
        optimizer, m = torch.optim.SGD(theta, self.adapt_lr, MOMENTUM), None
        for x in domain.batches(self.adapt_batch_size, self.passes):
            outputs = model(x)
            h, p = entropy(outputs), outputs.detach().softmax(1)
            kept = h < bound if m is None else (h < bound) & (F.cosine_similarity(p, m.unsqueeze(0)) < d_margin)
            if not kept.any():
                continue
            m = p[kept].mean(0) if m is None else 0.9 * m + 0.1 * p[kept].mean(0)
            drift = sum((f * (new - old).square()).sum() for f, new, old in zip(fisher, theta, theta_0, strict=True))
            optimizer.zero_grad()
            (((bound - h.detach()).exp() * h)[kept].mean() + self.fisher_weight * drift).backward()
            optimizer.step()
            n_steps += 1
        return n_steps

    def _fisher(self, model: Model, theta: list[nn.Parameter], domain: NewDomain) -> list[Tensor]:
        means = [torch.zeros_like(weight) for weight in theta]
        n_batches = math.ceil(self.fisher_size / self.adapt_batch_size) if self.fisher_weight else 0
        for n, x in enumerate(itertools.islice(domain.batches(self.adapt_batch_size), n_batches), start=1):
            outputs = model(x)
            gradients = torch.autograd.grad(F.cross_entropy(outputs, outputs.argmax(1)), theta, materialize_grads=True)
            means = [mean.lerp(g.square(), 1 / n) for mean, g in zip(means, gradients, strict=True)]
        return means
