"""The base of algorithms that minimize one objective with one optimizer."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.algorithms.stepping.gradient_algorithm import GradientAlgorithm
from shiftzoo.core.errors import UserError
from shiftzoo.models.pretrained import Backbone
from shiftzoo.optim.optimizers import build_optimizer
from shiftzoo.optim.stepper import Stepper


class SingleModelAlgorithm(GradientAlgorithm, register=False):
    """An algorithm that minimizes one objective with one optimizer. A subclass need only define `objective`:

        class SmallLogits(SingleModelAlgorithm):
            def objective(self, results):
                return self.mean_loss(results) + 0.1 * results["y_pred"].square().mean()

    `update(batch)` makes these calls, and a subclass may override any of them:

        results = process_batch(batch)    the forward pass; `Results` in group_algorithm.py lists the keys
        _update(results)                  backward, clip, step, step the schedulers
            backward(results)             leaves the gradient in the parameters
                objective(results)        the scalar to minimize

    `evaluate(batch)` calls `process_batch` and `objective` alone. Helpers for an objective, such as `group_losses`,
    `annealed` and `remember`, are in stepping/gradient_algorithm.py. `GroupAlgorithm` explains the constructor.
    """

    after_backward: Callable[[Results], None] | None = None
    """Lets a wrapper change the gradient before the step."""

    def parameter_groups(self) -> list[dict[str, Any]]:
        """What the optimizer trains: the model, and any network that the subclass has added."""
        return decay_groups(self)

    @cached_property
    def optimizer(self) -> Optimizer:
        """The torch optimizer over `parameter_groups`, built at first use."""
        return build_optimizer(self.config, self.parameter_groups())

    def build_steppers(self) -> dict[str, Stepper]:
        return {"model": self.new_stepper(self.optimizer, self.config)}

    def backward(self, results: Results) -> None:
        """Compute the objective, store it in `results`, and leave its gradient in the parameters."""
        objective = results["objective"] = self.objective(results)
        if not (isinstance(objective, Tensor) and objective.numel() == 1 and objective.requires_grad):
            raise UserError(
                f"{self.name}.objective must return a tensor that holds one number and depends on the model. "
                "Reduce it with .mean(), and do not call .item() or .detach() on it."
            )
        if self._loss_scale:
            self._loss_scale.backward(objective, self.parameters())
        else:
            objective.backward()

    def _scales_loss(self) -> bool:
        """Whether fp16's loss scaling covers the step, which it does unless a subclass takes its own gradients."""
        return all(
            getattr(type(self), method) is getattr(SingleModelAlgorithm, method) for method in ("backward", "_update")
        )

    def _update(self, results: Results) -> None:
        """Backward, clip to `max_grad_norm`, step, and step the schedulers."""
        self.backward(results)
        if self.after_backward is not None:
            self.after_backward(results)
        if self.apply_gradients(self.steppers.values()):
            self.step_schedulers(is_epoch=False)


def decay_groups(network: nn.Module) -> list[dict[str, Any]]:
    """Its parameters as an optimizer's groups. Those that a backbone exempts from weight decay have their own."""
    marks = [mark for module in network.modules() if isinstance(module, Backbone) for mark in module.no_decay]
    if not marks:
        return [{"params": network.parameters()}]
    is_exempt = {weight: any(mark in name for mark in marks) for name, weight in network.named_parameters()}
    return [
        {"params": [weight for weight, exempt in is_exempt.items() if not exempt]},
        {"params": [weight for weight, exempt in is_exempt.items() if exempt], "weight_decay": 0.0},
    ]
