"""The base classes, and every algorithm by its class name: `from shiftzoo.algorithms import IRM`."""

if __name__ != "shiftzoo.algorithms":
    raise ImportError("This folder is part of shiftzoo: import it as `shiftzoo.algorithms`.")

from typing import Any

from shiftzoo.algorithms.context import Context
from shiftzoo.algorithms.group_algorithm import GroupAlgorithm, Picture
from shiftzoo.algorithms.group_log import ByRow
from shiftzoo.algorithms.multi_model_algorithm import MultiModelAlgorithm, Player
from shiftzoo.algorithms.needs import Needs
from shiftzoo.algorithms.recipe import Recipe
from shiftzoo.algorithms.registry import builtin_algorithm
from shiftzoo.algorithms.single_model_algorithm import SingleModelAlgorithm
from shiftzoo.algorithms.staged_algorithm import Stage, StagedAlgorithm
from shiftzoo.core.hparams import Choice, LogUniform, Uniform, hparam, override

__all__ = [
    "ByRow",
    "Choice",
    "Context",
    "GroupAlgorithm",
    "LogUniform",
    "MultiModelAlgorithm",
    "Needs",
    "Picture",
    "Player",
    "Recipe",
    "SingleModelAlgorithm",
    "Stage",
    "StagedAlgorithm",
    "Uniform",
    "hparam",
    "override",
]


def __getattr__(name: str) -> Any:
    return builtin_algorithm(name)
