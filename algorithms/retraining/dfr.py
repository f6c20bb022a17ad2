import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.algorithms import GroupAlgorithm, LogUniform, Needs, Recipe, Results, hparam
from shiftzoo.algorithms.base.inference import applied
from shiftzoo.algorithms.retraining.head import HeadOnly, Retraining
from shiftzoo.core.errors import warn
from shiftzoo.core.randomness import stream
from shiftzoo.data.samplers import equal_subsample
from shiftzoo.data.tensor_rows import TensorRows
from shiftzoo.evaluation.losses import Metric
from shiftzoo.models.surgery import linear_classifier, require_separable

MOST_STEPS = 3000


class _SparseHead(HeadOnly):
    """DFR's second stage with `solver=steps`."""

    logged_fields = ["l1_norm"]

    l1_weight = hparam(0.0, "as DFR's")

    def objective(self, results: Results) -> Tensor:
        norm = results["l1_norm"] = linear_classifier(self.model, "DFR").weight.abs().sum()
        return self.mean_loss(results) + self.l1_weight * norm


class DFR(Retraining):
    """Deep feature reweighting: fit a sparse new classifier on held-out rows, equally many from each cell.

    With the featurizer frozen, the classifier's weights W and bias b minimize

        mean_i loss(W z_i + b, y_i) + lambda sum |W|

    where lambda is `l1_weight`. `solver=steps` (SubpopBench) does so in a second stage of training. `solver=exact`
    (the paper) standardizes the features z, solves the problem to convergence on each of `n_subsamples` subsamples and
    averages the solutions; the first stage then has all the run's steps.

    Differences: it fits on half of the validation rows, and only the other half is `val`. SubpopBench fits and
    selects on the same rows, which inflates its validation scores. The weight defaults to 0.01; SubpopBench's 0.1
    leaves too little of a small network's classifier.

    Logs: `l1_norm` is the size of the classifier. The run's `val` files cover the half of the validation rows that it
    did not train on.

    Paper: Last Layer Re-Training is Sufficient for Robustness to Spurious Correlations, https://arxiv.org/abs/2204.02937
    """

    paper = "Kirichenko et al. 2023"
    needs = Needs(groups="cells", held_out=True)

    l1_weight = hparam(
        0.01,
        "weight of the L1 norm",
        valid="[0, inf)",
        search=LogUniform(0.01, 10**0.5),
        aliases=("dfr_reg",),
        protocols={"subpopbench": 0.1},
    )
    solver = hparam("steps", "how the classifier is fitted", valid=("steps", "exact"))
    n_subsamples = hparam(10, "solutions to average", valid="[1, 1000]", only_if={"solver": "exact"})
    first_stage_fraction = hparam(
        0.75, "the first stage's share of the run's steps", valid="(0, 1)", only_if={"solver": "steps"}
    )
    head_lr = hparam(10.0, "the second stage's learning rate", valid="[0, inf)", unit="lr", only_if={"solver": "steps"})

    @classmethod
    def lengths(cls, hparams: Mapping[str, Any], n_steps: int) -> tuple[int, int]:
        return (n_steps, 0) if hparams["solver"] == "exact" else super().lengths(hparams, n_steps)

    def second_stage(self, n_steps: int) -> GroupAlgorithm:
        require_separable(self.model, self.name)
        context = self.context.training_on(self.context.held_out or self.context.train)
        recipe = Recipe(HeadOnly) if self.solver == "exact" else Recipe(_SparseHead, {"l1_weight": self.l1_weight})
        return self.build_head(recipe, n_steps, context=context, subsample_groups=True, weight_decay=0.0)

    def between_stages(self) -> None:
        """Fit the classifier now with `solver=exact`, and otherwise initialize it afresh."""
        rows = self.context.held_out or self.context.train
        sizes = self.cells.counts(rows.metadata)
        smallest = int(sizes[sizes > 0].min())
        if smallest < 5:
            warn(f"DFR fits on only {smallest} of each cell's held-out rows, as the smallest cell has no more.")
        if self.solver == "exact":
            self._solve(rows)
        else:
            super().between_stages()

    def _solve(self, rows: TensorRows) -> None:
        """Set the classifier to the mean of the exact solutions, with the standardization folded into it."""
        z = applied(self.model.featurizer, rows, self).double()
        mean, std = z.mean(0), z.std(0, correction=0)
        std = torch.where(std > 0, std, math.inf)  # a constant feature becomes 0
        g, rng = self.cells.metadata_to_group(rows.metadata).numpy(), stream(self.config.seed, "DFR")
        fits = []
        for _ in range(self.n_subsamples):
            kept = torch.from_numpy(equal_subsample(g, rng))
            standardized, y = (z[kept] - mean) / std, rows.y[kept]
            fits.append(sparse_linear_fit(standardized, y, self.loss, self.context.n_outputs, self.l1_weight))
        weight, bias = (torch.stack(parts).mean(0) for parts in zip(*fits, strict=True))
        classifier = linear_classifier(self.model, self.name)
        classifier.weight.detach().copy_(weight / std)
        classifier.bias.detach().copy_(bias - (weight / std) @ mean)


@torch.no_grad()
def sparse_linear_fit(x: Tensor, y: Tensor, loss: Metric, n_outputs: int, l1_weight: float) -> tuple[Tensor, Tensor]:
    """The weights (outputs x features) and bias that minimize the mean loss + `l1_weight` x sum |weights|.

    `x` is rows x features. The solver is FISTA: a gradient step from an extrapolated point, then soft thresholding.
    """
    x = F.pad(x, (0, 1), value=1.0)  # the last weight is the bias, which is not shrunk
    # In the outputs, the curvature of the squared error is 2, and that of the cross-entropy at most a half.
    curvature = 2.0 if y.is_floating_point() else 0.5
    step = len(x) / (curvature * torch.linalg.matrix_norm(x, 2) ** 2)
    shrinkage = F.pad((step * l1_weight).expand(x.shape[1] - 1), (0, 1))
    weights = lookahead = x.new_zeros(n_outputs, x.shape[1])
    t = 1.0
    for _ in range(MOST_STEPS):
        updated = lookahead - step * loss.slopes(x @ lookahead.T, y).T @ x / len(x)
        updated = updated.sign() * (updated.abs() - shrinkage).clamp(min=0)
        if (updated - lookahead).abs().max() < 1e-6 * step:
            break
        if ((lookahead - updated) * (updated - weights)).sum() > 0:  # the momentum has turned uphill, so restart it
            t = 1.0
        t, previous_t = (1 + math.sqrt(1 + 4 * t**2)) / 2, t
        weights, lookahead = updated, updated + (previous_t - 1) / t * (updated - weights)
    return updated[:, :-1], updated[:, -1]
