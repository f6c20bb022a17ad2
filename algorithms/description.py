"""What an algorithm says about itself, as plain data for listings."""

import inspect
from typing import Any

from shiftzoo.algorithms.group_algorithm import GroupAlgorithm
from shiftzoo.algorithms.needs import SAMPLERS
from shiftzoo.core.hparams import HParam, declared

_UNITS = {None: "", "steps": " per 5,000 steps", "lr": " x lr"}


def describe(algorithm: type[GroupAlgorithm]) -> dict[str, Any]:
    summary, _, description = inspect.cleandoc(algorithm.__doc__ or "").partition("\n\n")
    specs = declared(algorithm)
    return {
        "summary": summary.replace("\n", " "),
        "description": description,
        "paper": algorithm.paper,
        "needs": algorithm.needs.words(),
        "defaults": SAMPLERS[algorithm.needs.sampler] | algorithm.defaults,
        "hparams": [_hparam(name, spec, specs) for name, spec in specs.items()],
    }


def _hparam(name: str, spec: HParam, specs: dict[str, HParam]) -> dict[str, str]:
    notes = [f"with {key}={value}" for key, value in spec.only_if.items() if key in specs]
    notes += [f"also called {', '.join(spec.aliases)}"] if spec.aliases else []
    return {
        "name": name,
        "default": f"{spec.default:.6g}{_UNITS[spec.unit]}"
        if isinstance(spec.default, float)
        else f"{spec.default}{_UNITS[spec.unit]}",
        "valid": ", ".join(map(str, spec.valid)) if isinstance(spec.valid, tuple) else spec.valid or "",
        "search": "" if spec.search is None else str(spec.search),
        "help": "; ".join([spec.help, *notes]),
    }
