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
    """An algorithm that minimizes one objective with one optimizer. A subclass need only define `objective`.

    Each training step makes these calls, and a subclass may override any of them:

        results = process_batch(batch)    the forward pass
        _update(results)                  backward, clip, step, and step the schedulers
            backward(results)             leaves the gradient in the parameters
                objective(results)        the scalar to minimize

    Evaluation calls `process_batch` and `objective` alone. An `_update` that steps `self.optimizer` itself must also do
    its own clipping. The members below are the whole contract. The other methods serve the training loop.

    A subclass declares:
        hparam(...): Each hyperparameter, which becomes an attribute
        needs: A `Needs`: its groups, its sampler, and what it requires of the data and the model
        logged_fields: Keys of `results` to log. One that starts with `group_` holds a value for each group.
        defaults: Its own defaults for settings of the run, such as `{"lr": 0.01}`
        resets_at: The hyperparameters that name a step at which the optimizer's moments are cleared
        stackable: False forbids training its runs as a stack. True has `check` test that this works.
        __post_init__(): Adds its buffers and networks, after calling the base class's

    An objective can use:
        model, loss, grouper, config: The network, the loss of each row, the groups and the run's settings
        mean_loss(results): The batch's mean loss. `row_losses` gives each row's.
        group_losses(results): Each group's mean loss, and a mask of the groups that are present
        loss.compute_group_wise(...): The same in WILDS's form, with the groups' sizes and the worst loss
        t, annealed(before, after, at): The number of accepted steps, and a value that changes at step `at`
        remember(buffer, value): Writes to a buffer in training, and does nothing in evaluation
        draws: Seeded random choices, such as `draws.permutation("order", n)`
        side_pass(): A context for an extra forward pass, which leaves BatchNorm's statistics alone
        freeze(network): Keeps a network from training, and in evaluation mode
        context: The training and validation rows, their counts and `new_model()`. It has no way to the test rows.

    It may also override:
        row_scores(outputs): More columns for the prediction files
        findings(), pictures(): Tables and pictures for the run's folder

    Example:
        >>> import shiftzoo
        >>> from shiftzoo.algorithms import SingleModelAlgorithm
        >>> class SmallLogits(SingleModelAlgorithm):
        ...     def objective(self, results):
        ...         return self.mean_loss(results) + 0.1 * results["y_pred"].square().mean()
        >>> shiftzoo.train("colored_digits", algorithm=SmallLogits, n_epochs=1, quiet=True).summary["algorithm"]
        'SmallLogits'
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
