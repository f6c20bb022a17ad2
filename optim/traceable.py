"""A `Stepper`'s guard, clipping and Adam as plain tensor operations, which a compiler can join into a few loops."""

from collections.abc import Sequence

import torch
from torch import Tensor

from shiftzoo.optim import fused
from shiftzoo.optim.stepper import Stepper


def can_trace(stepper: Stepper) -> bool:
    """Whether `step` does what this stepper would."""
    groups = stepper.optimizer.param_groups
    return fused.is_plain_adam(stepper.optimizer) and not any(group["amsgrad"] or group["maximize"] for group in groups)


@torch.no_grad()
def step(
    stepper: Stepper,
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    states: Sequence[Sequence[Tensor]],
    rates: Tensor,
) -> Tensor:
    """Update `weights` and `states` in place, unless the step has to be skipped. Returns the gradient's norm.

    `states` holds each weight's `fused.adam_state`, and `rates` each parameter group's learning rate.
    """
    norm = torch.stack([gradient.square().sum().double() for gradient in gradients]).sum().sqrt()
    taken = norm <= (stepper.skip_grad_norm or torch.finfo(norm.dtype).max)
    scale = 1.0 if stepper.max_grad_norm is None else (stepper.max_grad_norm / norm).clamp(max=1)
    rated = zip(stepper.optimizer.param_groups, rates, strict=True)
    groups = [(group, lr) for group, lr in rated for _ in group["params"]]
    for weight, gradient, state, (group, lr) in zip(weights, gradients, states, groups, strict=True):
        count, mean, square = state
        (beta1, beta2), decay = group["betas"], group["weight_decay"]
        gradient, start = gradient * scale, weight
        if decay and group["decoupled_weight_decay"]:
            start = weight * (1 - lr * decay)
        elif decay:
            gradient = gradient + decay * weight
        count = count + 1
        mean, square = mean.lerp(gradient, 1 - beta1), beta2 * square + (1 - beta2) * gradient.square()
        # Stacked, so that the compiler works them out once and not for every element.
        size, root = torch.stack([lr / (1 - beta1 ** count.double()), (1 - beta2 ** count.double()).rsqrt()])
        moved = start - size * mean / (square.sqrt() * root + group["eps"])
        for old, new in zip((weight, *state), (moved, count, mean, square), strict=True):
            old.copy_(torch.where(taken, new, old))
    return norm
