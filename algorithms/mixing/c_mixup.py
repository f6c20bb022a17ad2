import torch
from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, Results, hparam
from shiftzoo.algorithms.mixing.mixup_base import MixupBase
from shiftzoo.data.batch import Batch


class CMixup(MixupBase):
    """Mixup for regression: blend a row with one whose target is close, so that the blend's target is believable.

    Row i's partner j is drawn with a probability proportional to exp(-(y_i - y_j)^2 / (2 `bandwidth`^2)), from the
    batch and as many random training rows. With one lam from Beta(`alpha`, `alpha`), it minimizes

        mean_i loss(f(lam x_i + (1 - lam) x_j), lam y_i + (1 - lam) y_j)

    Differences: this is the authors' cheap variant; their other one keeps a table of all pairs of rows. `bandwidth` is
    in standard deviations of the target, and theirs in its own units.

    Paper: C-Mixup: Improving Generalization in Regression, https://arxiv.org/abs/2210.05775
    """

    aliases = ("C-Mixup",)
    paper = "Yao et al. 2022"
    stackable = False  # each run reads other rows from the training split
    needs = Needs(regression=True)

    alpha = hparam(2.0, "larger blends more evenly", valid="(0, inf)", search=LogUniform(0.5, 4))
    bandwidth = hparam(1.0, "how far apart partners' targets may be", valid="(0, inf)", search=LogUniform(0.05, 2))

    def blended_loss(self, results: Results) -> Tensor:
        x, y = self.material(results), results["y_true"]
        others = self._random_rows(len(y))
        with self.side_pass():
            pool_x = torch.cat([x, others.x if self.blends_inputs else self.model.featurizer(others.x)])
        pool_y = torch.cat([y, others.y])
        j = self.partners(y, pool_y)
        lam = self.draws.beta("lam", self.alpha)
        blends = pool_x[j].lerp(x, lam)
        outputs = self.model(blends) if self.blends_inputs else self.model.classifier(blends)
        return self.loss.mean(outputs, pool_y[j].lerp(y, lam))

    def partners(self, y: Tensor, pool_y: Tensor) -> Tensor:
        """For each of the targets `y` (rows x 1), the position of its partner in `pool_y`."""
        log_kernel = -((y - pool_y.T) / self.bandwidth).square() / 2
        noise = self.draws.take("partners", lambda rng: rng.gumbel(size=log_kernel.shape))
        return (log_kernel + noise).argmax(1)  # which draws in proportion to the kernel

    def _random_rows(self, n_rows: int) -> Batch:
        train = self.context.train
        weights = self.context.weights_of(train)
        chances = None if weights is None else weights / weights.sum()
        positions = self.draws.take("others", lambda rng: rng.choice(len(train), n_rows, p=chances))
        return self.for_model(train.batch(positions.cpu()).to(self.device))
