"""Steps that do not wait for the GPU.

A step has to read its gradient's norm to know whether to skip, and reading waits for all the work in the queue. So
here every step is taken on trust, and the norms are read when a row of the log is due. If one should have been skipped,
the run goes back to the last row and from there on checks every step. Its result is the same either way.
"""

from collections.abc import Callable

import torch

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.algorithms.base.registry import is_ours
from shiftzoo.core.model_names import origin
from shiftzoo.core.tensors import copied
from shiftzoo.predictors.base import State
from shiftzoo.training.prefetch import has_room

FEWEST_STEPS = 20
"""Between rows of the log. With fewer, copying the state costs more than waiting does."""


def pays(algorithm: GroupAlgorithm) -> bool:
    """Whether to defer the checks. Going back must be exact, so only code that is known to save all its state may."""
    config = algorithm.config
    known = algorithm.stackable and is_ours(type(algorithm)) and origin(config.model) != "own"
    is_usual = config.precision != "fp16" and not config.skip_grad_norm and not config.supplied.callbacks
    if algorithm.device.type != "cuda" or not known or not is_usual:
        return False
    intervals = config.log_every, config.eval_every, config.checkpoint_every, algorithm.context.steps_per_epoch
    n_bytes = sum(parameter.nbytes for parameter in algorithm.parameters())
    return has_room(algorithm.device, 4 * n_bytes) and min(filter(None, intervals)) >= FEWEST_STEPS


class DeferredChecks:
    """Lets the steps of `algorithm` go unchecked where that `pays`. It goes back with `state` and `restore`."""

    def __init__(self, algorithm: GroupAlgorithm, state: Callable[[], State], restore: Callable[[State], None]) -> None:
        self._state, self._restore = state, restore
        self._stepper = algorithm.steppers["model"] if pays(algorithm) else None
        self._before: State | None = None

    def before_step(self) -> None:
        """Copy the state, if this is the first step since the last `hold`."""
        if self._stepper is not None and self._before is None:
            self._before, self._stepper.unread_norms = copied(self._state()), []

    def hold(self) -> bool:
        """Whether the steps since the last call were all sound. If not, the run is back where they began."""
        if self._stepper is None or self._before is None:
            return True
        before, norms = self._before, self._stepper.unread_norms
        self._before = self._stepper.unread_norms = None
        if not norms or torch.stack(norms).isfinite().all():
            return True
        self._stepper = None
        self._restore(before)
        return False
