"""The algorithm that drives a guest, and is what the rest of shiftzoo sees of it."""

import inspect
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from shiftzoo.algorithms.from_wilds import bases, helpers, state
from shiftzoo.algorithms.from_wilds.settings import guest_config
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.algorithms.single_model_algorithm import SingleModelAlgorithm
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.batch import Batch
from shiftzoo.models.surgery import require_separable
from shiftzoo.optim.stepper import Stepper


class Hosted(SingleModelAlgorithm, register=False):
    """Trains with the `process_batch` and the `objective` of a guest, and with its optimizer."""

    guest_class: ClassVar[type[bases.SingleModelAlgorithm]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model.informed:
            raise UserError(f"{self.name} calls the network on inputs alone, and this one takes more. Choose another.")
        self._model_is_lent = False
        self.guest = self._built_guest()
        self.logged_fields = list(dict.fromkeys(self.guest.logged_fields))
        if unused := set(self.model.parameters()) - set(self.guest.parameters()):
            if self.config.combine or self.config.infer_groups:
                raise UserError(f"{self.name} has a network of its own, so it cannot be combined with other methods.")
            if len(unused) == len(list(self.model.parameters())):
                warn(f"{self.name} does not call initialize_model, so --model {self.config.model} has no part in it.")
            for parameter in unused:
                parameter.requires_grad_(False)

    def _built_guest(self) -> bases.SingleModelAlgorithm:
        config, taken = guest_config(self), inspect.signature(self.guest_class).parameters
        seen = self.context.group_counts(self.grouper) > 0
        unlabeled = self.context.unlabeled
        domains = seen if unlabeled is None else seen | torch.from_numpy(self.grouper.counts(unlabeled.metadata) > 0)
        usual = {"config": config, "grouper": self.grouper, "loss": helpers.ElementwiseLoss(self.loss.rows)}
        usual |= {"metric": self.metric, "n_train_steps": self.n_train_steps, "d_out": self.context.n_outputs}
        offered: dict[str, Any] = usual | {"is_group_in_train": seen, "n_domains": int(domains.sum())}
        offered["group_ids_to_domains"] = ((domains.cumsum(0) - 1) * domains).to(self.device)
        if "model" in taken:
            offered["model"] = self.network_for(config, self.context.n_outputs, False)
        arguments: dict[str, Any] = {}
        for name, parameter in taken.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments |= usual
            elif name in offered:
                arguments[name] = offered[name]
            elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
                raise UserError(f"{self.name}'s constructor takes '{name}', and a run gives only {listing(offered)}.")
        try:
            return self.guest_class(**arguments)
        except AssertionError as error:  # how WILDS's files check their settings
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(frame.filename).name}, line {frame.lineno}"
            raise UserError(f"{self.name} refuses this run at {where}: {frame.line}. Set that flag to suit.") from error

    def network_for(self, config: Any, d_out: int, in_parts: bool) -> Any:
        """`initialize_model`: at the first call the run's own network, and after that a new one."""
        if (config.model, config.model_kwargs) != (self.config.model, self.config.model_kwargs):
            raise UserError(f"{self.name} changes config.model or its options. Here only --model and its flags do.")
        model = self.context.new_model() if self._model_is_lent else self.model
        self._model_is_lent = True
        vars(model.featurizer).update(d_out=model.d_features, needs_y=False)
        vars(model).update(d_out=d_out, needs_y=False)
        if d_out == self.context.n_outputs and not in_parts:
            return model
        require_separable(model, self.name)
        classifier = model.classifier if d_out == self.context.n_outputs else nn.Linear(model.d_features, d_out)
        return (model.featurizer, classifier) if in_parts else nn.Sequential(model.featurizer, classifier)

    def process_batch(self, batch: Batch) -> Results:
        return helpers.call(self.guest.process_batch, *self._in_wilds_form(batch))

    def objective(self, results: Results) -> Tensor:
        objective: Tensor = self.guest.objective(results)
        return objective

    def _in_wilds_form(self, batch: Batch) -> tuple[Any, Any]:
        other = batch.unlabeled
        if other is None:
            return tuple(batch), None
        return tuple(batch), (other.x if other.x_strong is None else (other.x, other.x_strong), other.metadata)

    # The guest's optimizers and schedules.

    def build_steppers(self) -> dict[str, Stepper]:
        return {"model": self.new_stepper(self.guest.optimizer, self.config)}

    def step_schedulers(self, is_epoch: bool, metrics: Any = None, log_access: bool = False) -> None:
        self._follow_optimizer()
        super().step_schedulers(is_epoch)
        for scheduler in filter(None, self.guest.schedulers):
            if scheduler.step_every_batch != is_epoch:
                scheduler.step()

    def _follow_optimizer(self) -> None:
        """If the guest has made a new optimizer, as IRM does, carry on the schedule with that. WILDS would drop it."""
        old = self.steppers["model"]
        if old.optimizer is not self.guest.optimizer:
            self.steppers["model"] = self.new_stepper(self.guest.optimizer, self.config)
            self.steppers["model"].take_over_from(old)

    def _optimizers(self) -> dict[str, Any]:
        others = {name: value for name, value in vars(self.guest).items() if isinstance(value, Optimizer | LRScheduler)}
        return super()._optimizers() | {f"guest.{name}": value for name, value in others.items() if name != "optimizer"}

    # The guest's state.

    def get_extra_state(self) -> Any:
        return {"t": self.t, "attributes": state.attributes_of(self.guest)}

    def set_extra_state(self, stored: Any) -> None:
        super().set_extra_state(stored["t"])
        state.restore(self.guest, stored["attributes"], self.device)

    def _begin_batch(self, batch: Batch) -> None:
        super()._begin_batch(batch)
        if self._step.batches == 1:
            before = state.attributes_of(self.guest)
            self._step.undo.append(lambda: state.restore(self.guest, before, self.device))

    def update_log(self, results: Results) -> None:
        super().update_log(results)
        if self.training:
            self.guest.batch_idx = 0 if results["batch"].ends_epoch else self.guest.batch_idx + 1


class HostedSteps(Hosted, register=False):
    """For a guest that has its own `update`, `_update` or `evaluate`, which are then what is called."""

    def update(self, batch: Batch) -> Results:
        batch = self._ready(batch, training=True)
        self._begin_batch(batch)
        results = self._returned(self.guest.update, batch, *self._in_wilds_form(batch), batch.ends_epoch)
        self._step.held = True  # a guest that steps by itself has been told when to
        self._follow_optimizer()
        self.update_log(results)
        self._end_batch()
        return results

    def _update(self, results: Results) -> None:
        helpers.call(self.guest._update, results, self._step.due)  # type: ignore[arg-type]

    def step_on(self, results: Results, should_step: bool) -> None:
        """The guest's `super()._update`."""
        self._follow_optimizer()
        if should_step or not self._step.due:
            super()._update(results)
        else:  # the guest sums gradients of its own accord
            self.backward(results)

    def evaluate(self, batch: Batch) -> Results:
        results = self._evaluated(batch)
        self.update_log(results)
        return results

    def predict(self, batch: Batch) -> Any:
        return self._evaluated(batch)["y_pred"]

    def _evaluated(self, batch: Batch) -> Results:
        batch = self._ready(batch, training=False)
        with torch.set_grad_enabled(self.needs.eval_gradients):
            return self._returned(self.guest.evaluate, batch, tuple(batch))

    def _returned(self, method: Callable[..., Results], batch: Batch, *arguments: Any) -> Results:
        results = helpers.call(method, *arguments)
        if not isinstance(results, dict) or not results.keys() >= {"g", "y_true", "y_pred", "metadata"}:
            raise UserError(f"{self.name}.{method.__name__} must return the results, with g, y_true, y_pred, metadata.")
        return results | {"batch": batch}
