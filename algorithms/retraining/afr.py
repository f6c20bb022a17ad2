import copy
from functools import cached_property

import torch
from torch import Tensor

from shiftzoo.algorithms import Choice, GroupAlgorithm, LogUniform, Needs, Recipe, Results, hparam
from shiftzoo.algorithms.base.inference import applied
from shiftzoo.algorithms.retraining.head import HeadOnly, Retraining
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.core.randomness import stream
from shiftzoo.data.batch import Batch
from shiftzoo.data.dataset import LABEL
from shiftzoo.data.loader import FullBatches, TrainLoader
from shiftzoo.data.samplers import stratified_share
from shiftzoo.data.tensor_rows import TensorRows
from shiftzoo.models.surgery import require_separable


class _AnchoredHead(HeadOnly):
    """AFR's second stage. `anchor` is the classifier as the first stage left it."""

    logged_fields = ["anchor_distance"]

    gamma = hparam(0.0, "as AFR's")
    anchor_weight = hparam(0.0, "as AFR's")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_separable(self.model, "AFR")
        self.anchor = copy.deepcopy(self.model.classifier)
        self.freeze(self.anchor)

    @cached_property
    def features(self) -> Tensor:
        """The features of this stage's rows. The featurizer is frozen, so they are computed once."""
        return applied(self.model.featurizer, self.context.train, self).to(self.device)

    @cached_property
    def row_weights(self) -> Tensor:
        """exp(-gamma p_i) / n_y for each row, scaled to sum to 1. That is the softmax of -gamma p_i - log n_y."""
        y = self.context.train.y.to(self.device)
        p_true = self.anchor(self.features).softmax(1).gather(1, y.unsqueeze(1)).squeeze(1)
        weights: Tensor = (-self.gamma * p_true - torch.bincount(y)[y].log()).softmax(0)
        return weights

    def train_loader(self) -> TrainLoader:
        return FullBatches(**vars(super().train_loader()), features=self.features)

    def process_batch(self, batch: Batch) -> Results:
        if batch.features is None:
            return super().process_batch(batch)
        return self.results_of(batch, batch.features, self.model.classifier(batch.features))

    def objective(self, results: Results) -> Tensor:
        if not self.training:
            return self.mean_loss(results)
        loss = self.row_weights[self.context.train.positions(results["batch"].ids)] @ self.row_losses(results)
        pairs = zip(self.model.classifier.parameters(), self.anchor.parameters(), strict=True)
        distance = results["anchor_distance"] = torch.stack([(new - old).square().sum() for new, old in pairs]).sum()
        return loss + self.anchor_weight * distance


class AFR(Retraining):
    """Automatic feature reweighting: refit the classifier on rows that it has not seen, stressing those it gets wrong.

    The first stage trains on 80% of the training rows, and leaves the classifier's parameters at phi_0. On all the
    other rows at once, gradient descent on the classifier's parameters phi then minimizes

        sum_i w_i loss_i + lambda |phi - phi_0|^2    with w_i proportional to exp(-gamma p_i) / n_y, and summing to 1

    where p_i is the first stage's probability of row i's class, n_y is that class's size, and lambda is
    `anchor_weight`. It needs no groups, though the authors tune `gamma` and choose the epoch with them.

    Differences: `gamma` defaults to the authors' value for CelebA; for Waterbirds they use 10. The second stage has a
    share of the run's steps, where theirs has 500 or 1,000. The search ranges are ours.

    Logs: `anchor_distance` is how far the classifier has moved.

    Paper: Simple and Fast Group Robustness by Automatic Feature Reweighting, https://arxiv.org/abs/2306.11074
    """

    paper = "Qiu et al. 2023"
    needs = Needs(classification=True)

    gamma = hparam(1.44, "how much a mistake counts", valid="[0, inf)", search=LogUniform(1, 20))
    anchor_weight = hparam(
        0.0, "weight of the distance", valid="[0, inf)", search=Choice(0.0, 0.001, 0.1), aliases=("reg_coeff",)
    )
    head_lr = hparam(0.01, "the second stage's learning rate", valid="[0, inf)")
    clip_norm: float | None = hparam(1.0, "its gradient's largest norm, or none", valid="(0, inf)", optional=True)

    @cached_property
    def _parts(self) -> list[TensorRows]:
        """The rows of the second stage, and those of the first."""
        train = self.context.train
        if len(train) < 5:
            raise UserError("AFR sets a fifth of the training rows aside, so it needs at least 5.")
        parts = stratified_share(train.y.numpy(), 0.2, stream(self.config.seed, "AFR"))
        return [train.take(torch.from_numpy(part)) for part in parts]

    def first_stage(self, n_steps: int) -> GroupAlgorithm:
        return self.build(self.base, self.model, n_steps, context=self.context.training_on(self._parts[1]))

    def between_stages(self) -> None:
        """Keep the classifier as it is, and warn of any class that the second stage's rows lack."""
        if missing := set(self.context.train.y.tolist()) - set(self._parts[0].y.tolist()):
            names = listing(self.context.fields[LABEL][label] for label in sorted(missing))
            warn(f"These classes are too small to have a row in AFR's second stage, so it ignores them: {names}.")

    def second_stage(self, n_steps: int) -> GroupAlgorithm:
        return self.build_head(
            Recipe(_AnchoredHead, {"gamma": self.gamma, "anchor_weight": self.anchor_weight}),
            n_steps,
            context=self.context.training_on(self._parts[0]),
            max_grad_norm=min(filter(None, [self.clip_norm, self.config.max_grad_norm]), default=None),
            optimizer="SGD",
            optimizer_kwargs={},
            weight_decay=0.0,
        )
