"""Keeping gradients within float16's range."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

STEPS_TO_DOUBLE = 2000


@dataclass
class LossScale:
    """A factor on the objective: halved after a step that overflows, and doubled after many that do not."""

    factor: float = 1024.0
    good_steps: int = 0

    def backward(self, objective: Tensor, parameters: Iterable[Tensor]) -> None:
        """Backpropagate the scaled objective, and unscale the gradients. `parameters` must have none beforehand."""
        (objective * self.factor).backward()
        torch._foreach_div_([parameter.grad for parameter in parameters if parameter.grad is not None], self.factor)

    def update(self, overflowed: bool) -> None:
        """Adjust the factor after a step."""
        self.good_steps = 0 if overflowed else self.good_steps + 1
        if overflowed:
            self.factor /= 2
        elif self.good_steps % STEPS_TO_DOUBLE == 0:
            self.factor *= 2
