"""The metrics in `{split}_eval.csv`. To add one, drop a file into this folder with a function under `@metric`."""

import importlib
import pkgutil

from shiftzoo.evaluation.metrics.base import BUILT_IN_MODULES, metric

__all__ = ["metric"]

# The built-in ones come first, so that a clash of names is reported where the newcomer is defined.
for _module in (*BUILT_IN_MODULES, *(module.name for module in pkgutil.iter_modules(__path__, f"{__name__}."))):
    importlib.import_module(_module)
