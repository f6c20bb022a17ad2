"""Adam without its bookkeeping, which for a small network takes longer than the arithmetic."""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer


class _WithoutCompiler:
    """torch wraps these methods to keep its compiler out of them, and for that imports it, which takes seconds."""

    add_param_group = inspect.unwrap(Optimizer.add_param_group)
    load_state_dict = inspect.unwrap(Optimizer.load_state_dict)
    state_dict = inspect.unwrap(Optimizer.state_dict)


class Adam(_WithoutCompiler, torch.optim.Adam):
    """torch's Adam, except that it does not import torch's compiler when it is built, saved or loaded."""


class AdamW(_WithoutCompiler, torch.optim.AdamW):
    """torch's AdamW, except that it does not import torch's compiler when it is built, saved or loaded."""


_ADAMS = Adam, AdamW, torch.optim.Adam, torch.optim.AdamW


def step(optimizer: Optimizer) -> None:
    """The same as `optimizer.step()`, to the bit."""
    if not is_plain_adam(optimizer) or not all(map(_is_routine, optimizer.param_groups)):
        optimizer.step()
        return
    for group in optimizer.param_groups:
        parameters = [parameter.detach() for parameter in group["params"]]
        states = adam_states(optimizer, group["params"])
        counts = [state["step"] for state in states]
        torch._foreach_add_(counts, 1)
        (torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_)(
            parameters,
            [parameter.grad for parameter in group["params"]],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            counts,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=group["maximize"],
        )


def adam_states(optimizer: Optimizer, parameters: list[Tensor]) -> list[dict[str, Tensor]]:
    """The optimizer's state of each parameter, which is started if it has none."""
    states = [optimizer.state[parameter] for parameter in parameters]
    for parameter, state in zip(parameters, states, strict=True):
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
    return states


def is_plain_adam(optimizer: Optimizer) -> bool:
    """`is_plain`, and not SGD."""
    return type(optimizer) in _ADAMS and is_plain(optimizer)


def is_plain(optimizer: Optimizer) -> bool:
    """Whether it is torch's SGD, Adam or AdamW, with no code of anyone else's in its step."""
    hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return type(optimizer) in (torch.optim.SGD, *_ADAMS) and not hooks


def _is_routine(group: dict[str, Any]) -> bool:
    """Whether Adam's parameter `group` is fused, on one device and of one type, and has all its gradients."""
    if not group["fused"] or group["amsgrad"] or any(p.grad is None for p in group["params"]):
        return False
    return len({(p.device, p.dtype) for p in group["params"]}) == 1
