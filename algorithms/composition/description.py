"""What an algorithm says about itself, as plain data for listings."""

import inspect
import sys
from typing import Any

from shiftzoo.algorithms.base.registry import PACKAGE
from shiftzoo.algorithms.composition.combination import layer_of, recipe_of
from shiftzoo.algorithms.group_algorithm import GroupAlgorithm
from shiftzoo.core.hparams import HParam, declared

_UNITS = {None: "", "steps": " per 5,000 steps", "lr": " x lr"}


def describe(algorithm: type[GroupAlgorithm]) -> dict[str, Any]:
    """An algorithm's family, docstring, paper, needs, default settings and hyperparameters."""
    summary, _, description = inspect.cleandoc(algorithm.__doc__ or "").partition("\n\n")
    specs, recipe = declared(algorithm), recipe_of({"algorithm": algorithm.name})
    return {
        "family": family_of(algorithm),
        "summary": summary.replace("\n", " "),
        "description": description,
        "paper": algorithm.paper,
        "needs": recipe.needs().words(),
        "defaults": recipe.defaults(),
        "combines": layer_of(algorithm) is not None,
        "hparams": [_hparam(name, spec, specs) for name, spec in specs.items()],
    }


def family_of(algorithm: type[GroupAlgorithm]) -> str:
    """The name of its family, which is the title in the docstring of its folder."""
    folder = algorithm.__module__.rpartition(".")[0]
    if folder == PACKAGE:
        return "Baselines"
    return (sys.modules[folder].__doc__ or folder).partition(":")[0] if folder.startswith(PACKAGE) else "Plugins"


def _hparam(name: str, spec: HParam, specs: dict[str, HParam]) -> dict[str, str]:
    notes = [f"with {key}={_as_typed(value)}" for key, value in spec.only_if.items() if key in specs]
    notes += [f"also called {', '.join(spec.aliases)}"] if spec.aliases else []
    if spec.small is not None:
        searched = "" if spec.small.search is None else f", searched {spec.small.search}"
        notes.append(f"for small networks {_as_typed(spec.small.default)}{_UNITS[spec.unit]}{searched}")
    notes += [f"under --protocol {protocol} {_as_typed(value)}" for protocol, value in spec.protocols.items()]
    return {
        "name": name,
        "default": f"{_as_typed(spec.default)}{_UNITS[spec.unit]}",
        "valid": ", ".join(map(str, spec.valid)) if isinstance(spec.valid, tuple) else spec.valid or "",
        "search": "" if spec.search is None else str(spec.search),
        "help": "; ".join([spec.help, *notes]),
    }


def _as_typed(value: Any) -> str:
    if value is None or value in ("", []):
        return "none"
    return f"{value:.6g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)
