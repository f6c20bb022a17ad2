"""What algorithms that learn by gradient steps share, whether they have one optimizer or several."""

import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from shiftzoo.algorithms.base.buffers import Buffers
from shiftzoo.algorithms.group_algorithm import GroupAlgorithm, Results
from shiftzoo.algorithms.stepping.step import Step
from shiftzoo.config import Config
from shiftzoo.core.draws import Draws
from shiftzoo.core.errors import UserError
from shiftzoo.core.groups import group_mean
from shiftzoo.core.tensors import concatenate
from shiftzoo.data.batch import Batch
from shiftzoo.optim.loss_scale import LossScale
from shiftzoo.optim.stepper import NOT_FINITE, Stepper


class GradientAlgorithm(GroupAlgorithm, register=False):
    """The common base of `SingleModelAlgorithm` and `MultiModelAlgorithm`.

    `update(batch)` calls `process_batch(batch)` for the `results`, and then `_update(results)`, which takes a step on
    `objective(results)`. A step whose gradient is not finite, or is above `--skip_grad_norm`, is skipped: the weights
    and every buffer are left as they were before it.
    """

    resets_at: Sequence[str] = ()
    """Hyperparameters that hold a step at which the optimizers' moments are cleared."""
    accumulates: ClassVar[bool] = True
    """False if it steps more than once on a batch, each step depending on the one before."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.accumulates and self.config.gradient_accumulation_steps > 1:
            raise UserError(f"{self.name} takes several steps on a batch, so leave out --gradient_accumulation_steps.")
        self._loss_scale = LossScale() if self.config.precision == "fp16" else None
        if self._loss_scale and not self._scales_loss():
            raise UserError(f"{self.name} takes its own gradients, which fp16 would lose. Use --precision bf16.")
        self.draws = Draws(self.config.seed, self.device)
        self._step = Step()
        self._frozen: list[nn.Module] = []

    # What a subclass implements.

    def process_batch(self, batch: Batch) -> Results:
        """Run the model on a batch, in one pass with any unlabeled rows. `Results` lists the keys returned."""
        unlabeled = getattr(batch, "unlabeled", None)
        if unlabeled is None:
            return self.results_of(batch, *self.model.features_and_outputs(batch[0]))
        features, y_pred = self.model.features_and_outputs(concatenate([batch.x, unlabeled.x]))
        n = len(batch.metadata)
        return self.results_of(batch, features[:n], y_pred[:n]) | {
            "unlabeled_features": features[n:],
            "unlabeled_y_pred": y_pred[n:],
            "unlabeled_g": self.grouper.metadata_to_group(unlabeled.metadata),
        }

    def objective(self, results: Results) -> Tensor:
        """The scalar to minimize. Evaluation calls this too, so change state only through `remember`."""
        raise UserError(f"{self.name} does not define objective(self, results). Add it, returning a scalar tensor.")

    def _update(self, results: Results) -> None:
        raise NotImplementedError

    # What it can use.

    def results_of(self, batch: Batch, features: Any, y_pred: Any) -> Results:
        """The `results` for a batch's features and outputs, in a `process_batch` that makes its own forward pass."""
        _, y_true, metadata = batch
        g = self.grouper.metadata_to_group(metadata)
        return {"g": g, "y_true": y_true, "metadata": metadata, "features": features, "y_pred": y_pred}

    def mean_loss(self, results: Results) -> Tensor:
        """The mean loss of the batch, a scalar."""
        return self.loss.mean(results["y_pred"], results["y_true"])

    def row_losses(self, results: Results) -> Tensor:
        """The loss of each row, a vector."""
        return self.loss.rows(results["y_pred"], results["y_true"])

    def group_losses(self, results: Results) -> tuple[Tensor, Tensor]:
        """Each group's mean loss (0 if it is absent), and a mask of the groups present. Both have `n_groups` values."""
        losses, counts = group_mean(self.row_losses(results), results["g"], self.grouper.n_groups)
        return losses, counts > 0

    def annealed(self, before: Any, after: Any, at: Any) -> Any:
        """`before` until `at` steps are done, and `after` from then on."""
        switched = self.t >= at
        if isinstance(switched, Tensor):
            return torch.where(switched, after, before)
        return after if switched else before

    def remember(self, buffer: Tensor, value: Tensor) -> None:
        """Store `value` in one of the algorithm's buffers, unless this is an evaluation."""
        if self.training:
            buffer.copy_(value.detach())

    def freeze(self, network: nn.Module) -> None:
        """Keep one of its networks from training, and in evaluation mode."""
        self._frozen.append(network.requires_grad_(False).eval())

    def side_pass(self) -> AbstractContextManager[None]:
        """For an extra forward pass, which must leave BatchNorm's statistics and all other buffers as they are."""
        return self._state.lent()

    def process_for_log(self, batch: Batch) -> Results:
        """`results` from a pass with no gradient or effect on buffers, for a method that trains on other passes."""
        with torch.no_grad(), self.side_pass():
            return GradientAlgorithm.process_batch(self, batch)

    def loss_on(self, batch: Batch, rows: Tensor) -> Tensor:
        """The mean loss of the batch's rows at the positions `rows`, in a forward pass of their own."""
        x, y, _ = batch.take(rows.repeat(2) if len(rows) == 1 else rows)  # BatchNorm cannot train on one row
        return self.loss.mean(self.model(x), y)

    def new_stepper(self, optimizer: Optimizer, config: Config) -> Stepper:
        """Wrap an optimizer with the clipping and the schedule that `config` asks for, at the length of this run."""
        steps_per_epoch = self.context.steps_per_epoch if self.config.context else self.n_train_steps
        return Stepper(optimizer, config, self.n_train_steps, math.ceil(self.n_train_steps / steps_per_epoch))

    def apply_gradients(self, steppers: Iterable[Stepper]) -> bool:
        """Step on the gradients now in the parameters, or hold them if the step has more batches to come.

        Returns whether a step was taken.
        """
        return self._step.apply(steppers)

    def switch(self) -> None:
        """Clear the optimizers' moments. Called just before a step that `resets_at` names."""
        for stepper in self.steppers.values():
            stepper.reset()

    # What the driver calls.

    def update(self, batch: Batch) -> Results:
        batch = self._ready(batch, training=True)
        self._begin_batch(batch)
        results = self.process_batch(batch)
        results["batch"] = batch
        self._update(results)
        self.update_log(results)
        self._end_batch()
        return results

    def evaluate(self, batch: Batch) -> Results:
        batch = self._ready(batch, training=False)
        with torch.set_grad_enabled(self.needs.eval_gradients):
            results = self.process_batch(batch)
            results["batch"] = batch
            results["objective"] = self.objective(results)
        self.update_log(results)
        return results

    def predict(self, batch: Batch) -> Any:
        with torch.set_grad_enabled(self.needs.eval_gradients):
            return self.process_batch(self._ready(batch, training=False))["y_pred"]

    # State, and the bookkeeping of a step.

    @cached_property
    def _state(self) -> Buffers:
        return Buffers(self)

    @property
    def t(self) -> int:
        return self._step.t

    def train(self, mode: bool = True) -> Self:
        """As `nn.Module.train`, but networks given to `freeze` stay in evaluation mode."""
        super().train(mode)
        for network in self._frozen:
            network.eval()
        return self

    def get_extra_state(self) -> Tensor:
        """The step count `t`, which torch then keeps in `state_dict`."""
        return torch.tensor(self.t)

    def set_extra_state(self, state: Tensor | int) -> None:
        """Restore the step count."""
        self._step.t = int(state)

    def _records(self) -> dict[str, Any]:
        return super()._records() | ({"loss_scale": vars(self._loss_scale)} if self._loss_scale else {})

    def _scales_loss(self) -> bool:
        return False

    @property
    def _steps_repeatedly(self) -> bool:
        return not self.accumulates

    def _ready(self, batch: Batch, training: bool) -> Batch:
        """Enter training or evaluation mode, and return the batch on the device, as the model takes it."""
        if self.training != training or self.model.training != training:
            self.train(training)
        self.draws.go_to(0, 0)
        return self.for_model((batch if isinstance(batch, Batch) else Batch(*batch)).to(self.device))

    def _begin_batch(self, batch: Batch) -> None:
        step = self._step
        if step.batches == 0:
            step.buffers_before = self._state.copy()
            if any(step.t == getattr(self, name) for name in self.resets_at):
                self.switch()
            if self._steps_repeatedly:  # a later gradient may be refused after an earlier one has been applied
                step.undo = [stepper.undoing() for stepper in self.steppers.values()]
        step.batches, step.rows = step.batches + 1, len(batch.metadata)
        step.due = batch.ends_epoch or step.batches == self.config.gradient_accumulation_steps
        self.draws.go_to(step.t, step.batches)

    def _end_batch(self) -> None:
        if self._step.due:
            if self._loss_scale:
                self._loss_scale.update(overflowed=self._step.fault == NOT_FINITE)
            self._step.close(self._state, self.skips)
        elif not self._step.held:
            raise UserError(f"{self.name} steps its optimizer itself, so leave out --gradient_accumulation_steps.")
