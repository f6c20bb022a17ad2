"""The state that a guest keeps in plain attributes, as WILDS's groupDRO keeps its weights and IRM its count of steps.

WILDS loses it on resuming. Here it is saved with the weights, and put back when a step is skipped.
"""

from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shiftzoo.algorithms.from_wilds.bases import SingleModelAlgorithm

_NOT_STATE = {
    *vars(nn.Module()),
    "is_training",
    "logged_fields",
    "log_dict",
    "out_device",
    "max_grad_norm",
    "schedulers",
}


def attributes_of(guest: SingleModelAlgorithm) -> dict[str, Any]:
    """Copies of its tensors, arrays and numbers, alone or in containers, and of those of its schedules."""
    schedules = {f"{i}.": schedule for i, schedule in enumerate(guest.schedulers) if schedule is not None}
    return {
        prefix + name: _stored(value)
        for prefix, owner in ({"": guest} | schedules).items()
        for name, value in vars(owner).items()
        if name not in _NOT_STATE and _is_data(value)
    }


def restore(guest: SingleModelAlgorithm, attributes: dict[str, Any], device: torch.device) -> None:
    """Give the guest the `attributes` that `attributes_of` returned."""
    for key, stored in attributes.items():
        number, _, name = key.rpartition(".")
        own = vars(guest.schedulers[int(number)] if number else guest)
        now = own.get(name)
        if isinstance(now, Tensor) and now.requires_grad and now.is_leaf:
            now.detach().copy_(stored)  # an optimizer may hold it
        else:
            own[name] = _restored(stored, now, device)


def _is_data(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, int | str) and _is_data(item) for key, item in value.items())
    if isinstance(value, list | tuple | deque):
        return all(map(_is_data, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return value is None or (isinstance(value, int | float | Tensor) and not isinstance(value, nn.Parameter))


def _stored(value: Any) -> Any:
    """In the form that a checkpoint takes. A container or an array becomes a pair of its kind and its contents."""
    if isinstance(value, np.ndarray):
        return "array", torch.from_numpy(value.copy())
    if isinstance(value, dict):
        return "dict", {key: _stored(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return "tuple" if isinstance(value, tuple) else "list", list(map(_stored, value))
    if isinstance(value, Tensor):
        return value.detach().clone()
    return value.item() if isinstance(value, np.generic) else value


def _restored(stored: Any, now: Any, device: torch.device) -> Any:
    """`now` is the present value, whose kind of container and whose device are kept."""
    match stored:
        case ("array", values):
            return values.numpy(force=True).copy()
        case ("dict", items):
            found = now.copy() if isinstance(now, dict) else {}
            found.clear()
            found.update({key: _restored(item, None, device) for key, item in items.items()})
            return found
        case (kind, items):
            values = [_restored(item, None, device) for item in items]
            return deque(values, now.maxlen) if isinstance(now, deque) else tuple(values) if kind == "tuple" else values
        case Tensor():
            return stored.to(now.device if isinstance(now, Tensor) else device, copy=True)
    return stored
