"""The one place where gradients become an update: accumulate, guard, clip, step, schedule."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from shiftzoo.optim import fused
from shiftzoo.optim.schedulers import SCHEDULERS, scheduler_options
from shiftzoo.optim.settings import OptimizationSettings

NOT_FINITE = "the gradient was not finite"


class Stepper:
    """An optimizer with its own clipping and schedule, which will take `n_steps` steps in `n_epochs` epochs."""

    def __init__(self, optimizer: Optimizer, config: OptimizationSettings, n_steps: int, n_epochs: int) -> None:
        self.optimizer = optimizer
        self.max_grad_norm, self.skip_grad_norm = config.max_grad_norm, config.skip_grad_norm
        self.scheduler: Any = None
        self.interval: str | None = None
        if config.scheduler is not None:
            schedule = SCHEDULERS[config.scheduler]
            self.interval = config.scheduler_interval or schedule.interval
            length = max(1, n_steps if self.interval == "batch" else n_epochs)
            options = scheduler_options(config.scheduler, config.scheduler_kwargs)
            self.scheduler = schedule.build(optimizer, length, **options)
        self._base_lr = float(optimizer.defaults["lr"])
        self._held: dict[Tensor, Tensor] = {}
        self._held_rows = 0
        self.n_resets = 0
        self.unread_norms: list[Tensor] | None = None
        """While this is a list no step is skipped, and whoever set it has to check the norms that it collects."""

    @property
    def parameters(self) -> list[Tensor]:
        """The parameters of all the optimizer's groups."""
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def hold(self, n_rows: int) -> None:
        """Set aside the gradients of a batch, to be averaged by rows with the others of the same step."""
        for parameter in self.parameters:
            if parameter.grad is not None:
                weighted = parameter.grad * n_rows
                self._held[parameter] = self._held[parameter] + weighted if parameter in self._held else weighted
                parameter.grad = None
        self._held_rows += n_rows

    def step(self, n_rows: int) -> str | None:
        """Step on the parameters' gradients and clear them. Returns None, or why the step was skipped."""
        if self._held_rows:
            self.hold(n_rows)
            for parameter, total in self._held.items():
                parameter.grad = total / self._held_rows
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        fault = self._clip(gradients) if gradients else None
        if fault is None:
            fused.step(self.optimizer)
        self.discard()
        return fault

    def fault_of(self, norm: float) -> str | None:
        """Why a step whose gradient has this norm is skipped, or None if it is taken."""
        if not math.isfinite(norm):
            return NOT_FINITE
        if self.skip_grad_norm is not None and norm > self.skip_grad_norm:
            return f"the gradient's norm, {norm:.3g}, was above --skip_grad_norm"
        return None

    def _clip(self, gradients: list[Tensor]) -> str | None:
        """Clip `gradients` in place. Returns None, or why they must not be applied."""
        norms, limit = torch._foreach_norm(gradients), self.max_grad_norm
        if self.unread_norms is not None:  # reading a norm would wait for the device
            unread = torch.stack(norms).double().norm()
            self.unread_norms.append(unread)
            if limit is not None:
                ratio = torch.full_like(unread, limit) / unread
                torch._foreach_mul_(gradients, ratio.clamp(max=1).to(gradients[0].dtype))
            return None
        norm = math.hypot(*(map(Tensor.item, norms) if norms[0].is_cpu else torch.stack(norms).tolist()))
        if limit is not None and norm > limit:
            torch._foreach_mul_(gradients, limit / norm)
        return self.fault_of(norm)

    def discard(self) -> None:
        """Clear the parameters' gradients, and any that are set aside."""
        self._held, self._held_rows = {}, 0
        for parameter in self.parameters:
            parameter.grad = None

    def undoing(self) -> Callable[[], None]:
        """A function that puts the weights and the optimizer's moments back as they are now."""
        weights = {parameter: parameter.detach().clone() for parameter in self.parameters}
        moments = {
            parameter: {name: value.clone() if isinstance(value, Tensor) else value for name, value in state.items()}
            for parameter, state in self.optimizer.state.items()
        }

        def undo() -> None:
            for parameter, values in weights.items():
                parameter.detach().copy_(values)
            self.reset()
            self.optimizer.state.update(moments)

        return undo

    def step_schedule(self, interval: str, metric: float | None = None) -> None:
        """Advance the schedule if it steps at this `interval`: "batch", "epoch", or "metric" with its value."""
        if interval == self.interval:
            # torch warns of a schedule that steps before its optimizer has, which a skipped first step can cause.
            self.optimizer._opt_called = True  # type: ignore[attr-defined]
            self.scheduler.step(*([] if metric is None else [metric]))

    def reset(self) -> None:
        """Forget the optimizer's moments. The optimizer itself stays, and so its schedule stays attached."""
        self.optimizer.state.clear()
        self.n_resets += 1

    def take_over_from(self, other: "Stepper") -> None:
        """Go on where `other` is: with the gradients that it has set aside, and as far along in the schedule."""
        self._held, self._held_rows, self.unread_norms = other._held, other._held_rows, other.unread_norms
        if self.interval in ("batch", "epoch"):
            for _ in range(other.scheduler.last_epoch):
                self.step_schedule(self.interval)

    def set_lr(self, lr: float) -> None:
        """Carry on as if the run had begun at `lr`: whatever decay the schedule has applied still holds."""
        ratio = lr / self._base_lr if self._base_lr else 1.0
        for group in self.optimizer.param_groups:
            group["lr"] *= ratio
        if hasattr(self.scheduler, "base_lrs"):
            self.scheduler.base_lrs = [base * ratio for base in self.scheduler.base_lrs]
        self._base_lr = lr

    def state_dict(self) -> dict[str, Any]:
        """The state of the optimizer and of the schedule."""
        scheduler = self.scheduler and self.scheduler.state_dict()
        return {"optimizer": self.optimizer.state_dict(), "scheduler": scheduler, "base_lr": self._base_lr}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(state["scheduler"])
        self._base_lr = state["base_lr"]


def total_norm(tensors: list[Tensor]) -> Tensor:
    """The Euclidean norm of all the tensors together."""
    norm: Tensor = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors)))
    return norm
