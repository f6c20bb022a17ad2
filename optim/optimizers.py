"""SGD, Adam and AdamW from torch, with their options checked."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import torch
from torch.optim import Optimizer

from shiftzoo.core.errors import UserError
from shiftzoo.core.values import keyword_options
from shiftzoo.optim import fused
from shiftzoo.optim.settings import OptimizationSettings


def _sgd(
    *, momentum: Annotated[float, "[0, 1)"] = 0.0, dampening: Annotated[float, "[0, 1]"] = 0.0, nesterov: bool = False
) -> dict[str, Any]:
    if nesterov and (momentum == 0 or dampening > 0):
        raise UserError("--optimizer_kwargs nesterov=true needs a momentum above 0 and no dampening.")
    return {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}


def _adam(
    *,
    betas: Annotated[list[float], "[0, 1)"] = [0.9, 0.999],  # noqa: B006
    eps: Annotated[float, "(0, inf)"] = 1e-8,
    amsgrad: bool = False,
) -> dict[str, Any]:
    if len(betas) != 2:
        raise UserError("--optimizer_kwargs betas takes two numbers, as in betas=0.9,0.999.")
    return {"betas": tuple(betas), "eps": eps, "amsgrad": amsgrad}


OPTIMIZERS: dict[str, tuple[Callable[..., Optimizer], Callable[..., dict[str, Any]]]] = {
    "SGD": (torch.optim.SGD, _sgd),
    "Adam": (fused.Adam, _adam),
    "AdamW": (fused.AdamW, _adam),
}


def optimizer_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The `--optimizer_kwargs` that were `given`, checked and converted for the optimizer `name`."""
    return keyword_options(OPTIMIZERS[name][1], given, "--optimizer_kwargs", name)


def build_optimizer(config: OptimizationSettings, groups: list[dict[str, Any]]) -> Optimizer:
    """The optimizer that `config` names, over torch's parameter `groups`. Frozen parameters are left out."""
    groups = [group | {"params": [p for p in group["params"] if p.requires_grad]} for group in groups]
    groups = [group for group in groups if group["params"]]
    if not groups:
        raise UserError(
            "This algorithm trains a part of the network by itself, and that has no weights. Choose another."
        )
    kind, arguments = OPTIMIZERS[config.optimizer]
    options = arguments(**optimizer_options(config.optimizer, config.optimizer_kwargs))
    # For a small network the fused kernel is several times faster than the default loop over tensors. Fused SGD
    # cannot start the momentum of one parameter later than the others', so SGD takes the batched loop.
    devices = {p.device.type for group in groups for p in group["params"]}
    if devices <= {"cpu", "cuda"}:
        options["foreach" if config.optimizer == "SGD" else "fused"] = True
    return kind(groups, lr=config.lr, weight_decay=config.weight_decay, **options)
