"""A zoo of domain-generalization and group-robustness algorithms for PyTorch."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shiftzoo.api.compare import compare
    from shiftzoo.api.dataset import dataset
    from shiftzoo.api.deployment import adapt, evaluate
    from shiftzoo.api.estimators import AutoShiftClassifier, AutoShiftRegressor, ShiftClassifier, ShiftRegressor
    from shiftzoo.api.fit import fit
    from shiftzoo.api.run import Run, load_run
    from shiftzoo.api.train import train
    from shiftzoo.conformance.report import check
    from shiftzoo.core.errors import RunFailed, UserError
    from shiftzoo.training.callbacks import Callback

__version__ = "0.1.0"
__all__ = [
    "AutoShiftClassifier",
    "AutoShiftRegressor",
    "Callback",
    "Run",
    "RunFailed",
    "ShiftClassifier",
    "ShiftRegressor",
    "UserError",
    "adapt",
    "check",
    "compare",
    "dataset",
    "evaluate",
    "fit",
    "load_run",
    "train",
]

_EXPORTS = {
    "api.compare": ("compare",),
    "api.dataset": ("dataset",),
    "api.deployment": ("adapt", "evaluate"),
    "api.estimators": ("AutoShiftClassifier", "AutoShiftRegressor", "ShiftClassifier", "ShiftRegressor"),
    "api.fit": ("fit",),
    "api.run": ("Run", "load_run"),
    "api.train": ("train",),
    "conformance.report": ("check",),
    "core.errors": ("RunFailed", "UserError"),
    "training.callbacks": ("Callback",),
}

# A checkout reaches algorithms/, core/ and the others through symlinks. Where git could not make those (Windows),
# look for the folders beside this one.
_here = Path(__file__).parent
if not (_here / "core").is_dir():
    __path__.append(str(_here.parent))


def __getattr__(name: str) -> Any:
    """Imports on demand, so that the command line can answer without loading torch."""
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"shiftzoo.{module}"), name)
    raise AttributeError(f"module 'shiftzoo' has no attribute '{name}'")
