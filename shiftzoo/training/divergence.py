"""Telling when a run has diverged. Only training rows are consulted.

A run fails if its loss is not finite at an evaluation. It also fails if that loss is over 10 times its starting value
(taken as at least 1) at the last evaluation, or for 3 evaluations and 50 steps in a row. Such an evaluation is never
chosen as the best.
"""

import math
from dataclasses import dataclass

from shiftzoo.algorithms.group_algorithm import Skips

MOST_SKIPS_IN_A_ROW = 25
FAR = 10
"""A loss is far above its start when it is this many times larger."""
FAR_EVALUATIONS, FAR_STEPS = 3, 50
"""How long it may stay there before the run is given up."""


def too_many_skips(skips: Skips, step: int, at_end: bool) -> str | None:
    """Why the run has failed by skipping steps, or None. `at_end` says that `step` is its last."""
    if skips.in_a_row >= MOST_SKIPS_IN_A_ROW:
        return f"{skips.in_a_row} steps in a row were skipped, the last because {skips.reason}"
    if at_end and skips.total > step / 2:
        return f"{skips.total} of its {step} steps were skipped, the last because {skips.reason}"
    return None


@dataclass
class LossWatch:
    """Follows the training loss from one evaluation to the next, to tell when it has blown up."""

    start: float
    """The untrained model's loss on the training rows."""
    far_since: int | None = None
    far_evaluations: int = 0

    def check(self, loss: float, step: int, at_end: bool) -> str | None:
        """Take the training loss at an evaluation. Returns why the run has failed, if it has."""
        if not math.isfinite(loss):
            return f"the loss on the training rows is {loss}"
        # The floor keeps a pretrained model, which starts near 0, from failing for an ordinary loss.
        if loss <= FAR * max(self.start, 1):
            self.far_since, self.far_evaluations = None, 0
            return None
        self.far_since, self.far_evaluations = self.far_since or step, self.far_evaluations + 1
        if at_end or (self.far_evaluations >= FAR_EVALUATIONS and step - self.far_since >= FAR_STEPS):
            return f"the loss on the training rows is {loss:.3g}, against {self.start:.3g} at the start"
        return None
