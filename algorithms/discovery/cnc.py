from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.algorithms import (
    Choice,
    GroupAlgorithm,
    Needs,
    Recipe,
    Results,
    SingleModelAlgorithm,
    Stage,
    Uniform,
    hparam,
    override,
)
from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.algorithms.composition.staged_algorithm import TwoStages
from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError
from shiftzoo.core.randomness import stream
from shiftzoo.data.loader import TrainLoader
from shiftzoo.data.samplers import batch_edges
from shiftzoo.models.surgery import require_separable


@dataclass(frozen=True, kw_only=True)
class _Sets(TrainLoader):
    """Each batch holds whole sets, and a set is `n_each` rows of each of A, P, N and N'."""

    guesses: Ints
    n_each: int

    def plan(self, epoch: int) -> list[Ints]:
        rng, y, guess = stream(self.seed, "sets", epoch), self.rows.y.numpy(), self.guesses
        weights = np.ones(len(y)) if self.weights is None else self.weights
        classes = np.unique(y[weights > 0])
        pools: dict[tuple[str, int], tuple[Ints, NDArray[np.float64]]] = {}
        for c in classes:
            own, right = y == c, y == guess
            wanted = {"A": (own & right, own), "P": (own & ~right, own), "N": (~own & (guess == c), ~own)}
            for role, masks in (wanted | {"others": (~own,)}).items():
                candidates = (np.flatnonzero(mask & (weights > 0)) for mask in (*masks, own))
                rows = next(filter(len, candidates))  # the first of the masks that has any
                pools[role, c] = rows, weights[rows].cumsum()

        def draw(role: str, c: int) -> Ints:
            rows, ends = pools[role, c]
            return np.asarray(rows[ends[:-1].searchsorted(ends[-1] * rng.random(self.n_each), "right")])

        def one_set(c: int) -> list[Ints]:
            positives = draw("P", c)
            mistaken_for = int(guess[positives[0]])
            confused = mistaken_for != c and mistaken_for in classes
            return [draw("A", c), positives, draw("N", c), draw("A", mistaken_for) if confused else draw("others", c)]

        n_batches = len(batch_edges(self.epoch_rows, self.sampler.batch_size)) + 1
        n_sets = n_batches * (self.sampler.batch_size // (4 * self.n_each))
        turns = classes[np.arange(epoch * n_sets, (epoch + 1) * n_sets) % len(classes)]
        return list(np.array([one_set(c) for c in turns]).reshape(n_batches, -1))


class _Contrast(SingleModelAlgorithm):
    """CnC's second stage. `guesses` has the first model's class for each training row."""

    logged_fields = ["contrast_loss"]

    contrast_weight = hparam(0.75, "as CnC's")
    temperature = hparam(0.1, "as CnC's")
    n_each = hparam(1, "as CnC's, at most a quarter of the batch")

    guesses: Tensor

    def train_loader(self) -> TrainLoader:
        loader = super().train_loader()
        guesses = self.guesses.cpu()[self.context.train.positions(loader.rows.ids)]  # its rows may be a subsample
        return _Sets(**vars(loader), guesses=guesses.numpy(), n_each=self.n_each)

    def train(self, mode: bool = True) -> Self:
        """The featurizer stays in evaluation mode, since a set is no fair sample for BatchNorm."""
        super().train(mode).model.featurizer.eval()
        return self

    def objective(self, results: Results) -> Tensor:
        z = results["features"]
        if not self.training or len(z) % (4 * self.n_each):
            return self.mean_loss(results)
        a, p, n, n_prime = F.normalize(z).unflatten(0, (-1, 4, self.n_each)).unbind(1)
        contrast = results["contrast_loss"] = self._con(a[:, 0], p, n) + self._con(p[:, 0], a, n_prime)
        return self.contrast_weight * contrast + (1 - self.contrast_weight) * self.mean_loss(results)

    def _con(self, anchors: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
        cosines = torch.einsum("sd,srd->sr", anchors, torch.cat([positives, negatives], dim=1))
        return -(cosines / self.temperature).log_softmax(1)[:, : self.n_each].mean()


class CnC(TwoStages):
    """Correct-n-Contrast: pull together the rows of a class that a first model guesses differently.

    ERM trains a first model for `first_stage_fraction` of the steps, which guesses each training row's class. A new
    model then trains on sets, for each class c in turn. A set has `n_each` rows of each of

        A    class c, guessed right           N     another class, guessed c
        P    class c, guessed wrong           N'    guessed right, and of the class guessed for P's first row

    With E(a, r) = exp(cos(z_a, z_r) / `temperature`) for features z, and lambda = `contrast_weight`, it minimizes

        lambda (con(A_1; P, N) + con(P_1; A, N')) + (1 - lambda) mean loss
        con(a; P, N) = mean over p in P of -log(E(a, p) / sum over r in P and N of E(a, r))

    Differences: a guess is the predicted class, where the authors' default clusters the features. A kind of row that
    does not exist is drawn by class alone. A batch holds as many sets as fit in `--batch_size`; the authors' 32 sets of
    68 rows are `--batch_size 68 --gradient_accumulation_steps 32`. Flags that balance the batches act on the
    first stage alone.

    Paper: Correct-N-Contrast: A Contrastive Approach for Improving Robustness to Spurious Correlations,
    https://arxiv.org/abs/2203.01517
    """

    aliases = ("CorrectNContrast",)
    paper = "Zhang et al. 2022"
    needs = Needs(features=True, classification=True)
    stage_names = "first", "contrast"

    first_stage_fraction = override(0.2, Uniform(0.05, 0.5))
    contrast_weight = hparam(0.75, "the contrast's share of the objective", valid="[0, 1)", search=Uniform(0.25, 0.9))
    temperature = hparam(0.1, "divides the similarities", valid="(0, inf)", search=Choice(0.05, 0.1, 0.2))
    n_each = hparam(17, "rows of each kind in a set, if the batch has room", valid="[1, inf)", small=override(4))

    guesses: Tensor

    def stages(self) -> list[Stage]:
        require_separable(self.model, self.name)
        if self.config.batch_size < 4:
            raise UserError("CnC's sets have four kinds of row, so it needs a --batch_size of 4 or more.")
        self.register_buffer("guesses", torch.zeros(len(self.context.train), dtype=torch.long))
        return super().stages()

    def between_stages(self) -> None:
        self.guesses.copy_(outputs_on(self.inner, self.context.train).argmax(1))

    def second_stage(self, n_steps: int) -> GroupAlgorithm:
        own = {"contrast_weight": self.contrast_weight, "temperature": self.temperature}
        own["n_each"] = min(self.n_each, self.config.batch_size // 4)
        second = self.build(Recipe(_Contrast, own), self.context.new_model(), n_steps)
        assert isinstance(second, _Contrast)
        second.guesses = self.guesses
        return second.train()
