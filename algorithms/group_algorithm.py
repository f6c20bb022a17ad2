"""The base class of every algorithm, and the `results` that its methods pass to each other."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

from shiftzoo.algorithms.base.algorithm import Algorithm, Picture, Skips, Tables
from shiftzoo.algorithms.base.group_log import GroupLog
from shiftzoo.core.arrays import map_arrays
from shiftzoo.core.errors import UserError
from shiftzoo.optim.stepper import Stepper

__all__ = ["GroupAlgorithm", "Picture", "Results", "Skips", "Tables"]

Results = dict[str, Any]
"""What is known of a batch of n rows. `process_batch` makes it; `objective`, `_update` and the log read it.

    y_pred      n x outputs     the model's outputs: logits, or the predicted value
    y_true      n               class indices; for regression the targets, which may be n x 1
    g           n               each row's group, from 0 to `grouper.n_groups` - 1
    metadata    n x fields      each row's metadata, as integer codes
    features    n x d_features  the featurizer's output, which is the classifier's input
    batch                       the `Batch` itself, for a second pass; added after `process_batch`
    objective   scalar          added once the objective is computed

In training, a batch that comes with m unlabeled rows (see `Needs.unlabeled`) also gives:

    unlabeled_y_pred    m x outputs
    unlabeled_features  m x d_features
    unlabeled_g         m

An algorithm may add keys of its own, such as `penalty`. Those that it names in `logged_fields` are logged.
"""


class GroupAlgorithm(Algorithm, register=False):
    """An algorithm with a per-group log and learning-rate schedules. Most methods subclass `SingleModelAlgorithm`.

    A training loop calls `update(batch)`, `evaluate(batch)` and `predict(batch)`, and reads the log with `get_log()`.
    A subclass is registered under its class name. In its body it declares its hyperparameters with `hparam`, its
    `needs`, and its `logged_fields`. It adds any networks and buffers in `__post_init__`, which the constructor calls
    once the arguments and the hyperparameters are attributes. `base/` has the rarer declarations and hooks.

    Args:
        config: The run's settings, flat and read-only.
        model: The network: a `featurizer` followed by a `classifier`.
        grouper: Maps metadata to the groups that it trains on and logs by.
        loss: The loss of each row.
        metric: A second quantity to log by group, such as accuracy, or None.
        n_train_steps: The length of the run, to which schedules and default step counts are scaled.
    """

    logged_fields: list[str] = []
    """Keys of `results` that become columns of `{split}_algo.csv`."""
    stopping_losses: Sequence[str] = ()
    """The columns that add up to `stopping_loss`, for `--val_metric`. An adversary's loss is not among them."""

    log: GroupLog

    def __post_init__(self) -> None:
        super().__post_init__()
        self.logged_fields = ["objective", *self.logged_fields]
        metrics = [self.loss] if self.metric is None else [self.loss, self.metric]
        self.log = GroupLog(metrics, self.grouper.n_groups, by_group=not self.config.no_group_logging)

    # The log.

    def update_log(self, results: Results) -> None:
        """Add a batch's `results` to the log."""
        self.log.append(results, self.logged_fields)

    def get_log(self) -> dict[str, float]:
        """Per-group and overall means since the log was last reset, by column name."""
        return self.get_logs()[0]

    def get_logs(self) -> list[dict[str, float]]:
        """`get_log` for each run, where several are stacked and trained as one."""
        rows = self.log.rows(self.logged_fields)
        if unknown := [name for name in self.stopping_losses if name not in rows[0]]:
            raise UserError(f"{self.name} has '{unknown[0]}' in stopping_losses. Add it to logged_fields too.")
        if self.stopping_losses:
            for row in rows:
                row["stopping_loss"] = sum(row[name] for name in self.stopping_losses)
        return rows

    def reset_log(self) -> None:
        """Empty the log."""
        self.log.batches.clear()

    # Optimizers and their schedules.

    def build_steppers(self) -> dict[str, Stepper]:
        """Its optimizers by name, each in a `Stepper` that holds its clipping and schedule."""
        return {}

    @cached_property
    def steppers(self) -> dict[str, Stepper]:
        """What `build_steppers` gives. Built at first use, so they cover any network that a subclass has added."""
        return self.build_steppers()

    def step_schedulers(self, is_epoch: bool, metrics: Any = None, log_access: bool = False) -> None:
        """Advance the schedules that count epochs, or else those that count steps.

        Subclasses written for WILDS pass `metrics` and `log_access`. Here scores arrive through `observe` instead.
        """
        for stepper in self.steppers.values():
            stepper.step_schedule("epoch" if is_epoch else "batch")

    def observe(self, score: float) -> None:
        """Pass a validation score to the schedules that follow one, such as ReduceLROnPlateau."""
        for stepper in self.steppers.values():
            stepper.step_schedule("metric", score)

    def training_state(self) -> dict[str, Any]:
        """What resuming needs on top of `state_dict`: optimizers, schedules and `_records`."""
        optimizers = {name: optimizer.state_dict() for name, optimizer in self._optimizers().items()}
        return {"optimizers": optimizers} | self._records()

    def load_training_state(self, state: dict[str, Any]) -> None:
        """Restore what `training_state` returned."""
        for name, optimizer in self._optimizers().items():
            optimizer.load_state_dict(state["optimizers"][name])
        for name, record in self._records().items():
            if isinstance(record, dict):
                record.update(state[name])
            else:
                record[:] = map_arrays(lambda tensor: tensor.to(self.device), state[name])

    def _records(self) -> dict[str, Any]:
        """The dicts and lists that a checkpoint saves beside the weights and optimizers. Resuming refills them."""
        return {"log": self.log.batches, "skips": vars(self.skips)}

    def _optimizers(self) -> dict[str, Any]:
        """The steppers, and any torch optimizer or scheduler that a subclass keeps as an attribute."""
        found: dict[str, Any] = {f"steppers.{name}": stepper for name, stepper in self.steppers.items()}
        wrapped = [stepper.optimizer for stepper in found.values()]
        kinds = torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler
        return found | {
            name: value for name, value in vars(self).items() if isinstance(value, kinds) and value not in wrapped
        }
