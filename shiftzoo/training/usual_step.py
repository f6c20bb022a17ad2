"""Which algorithms take the usual step, so that `forward_pass` and a plain optimizer say all that they do."""

from typing import Any

from shiftzoo.algorithms import GroupAlgorithm, SingleModelAlgorithm
from shiftzoo.algorithms.base.registry import PACKAGE, is_ours
from shiftzoo.core.model_names import origin
from shiftzoo.optim import fused

_OVERRIDABLE = {
    "process_batch",
    "objective",
    "parameter_groups",
    "switch",
    "needs_with",
    "mean_loss",
    "row_losses",
    "group_losses",
    "annealed",
    "remember",
    "loss_on",
    "process_for_log",
}
"""The methods that a subclass may replace and still take the usual step."""


def is_built_in(algorithm: GroupAlgorithm) -> bool:
    """Whether the algorithm and its network are built in, so that the tests vouch for them under `vmap`."""
    own_model = origin(algorithm.config.model) != "built-in" and not algorithm.config.freeze_featurizer
    return is_ours(type(algorithm)) and bool(algorithm.stackable) and not own_model


def why_class_cannot_stack(kind: type[Any]) -> str | None:
    """A clause that says why runs of this algorithm class cannot be stacked, or None if they may be."""
    if not issubclass(kind, SingleModelAlgorithm):
        return "it takes its steps in its own way"
    for name in {name for base in kind.__mro__ for name in vars(base)}:
        usual = getattr(SingleModelAlgorithm, name, None)
        is_code = callable(usual) or hasattr(usual, "__get__")
        is_hook = name in _OVERRIDABLE or (name.startswith("__") and name != "__call__")
        if is_code and not is_hook and _code(getattr(kind, name)) is not _code(usual):
            return f"it has its own {name}, and so works in its own way"
    if not kind.switch.__module__.startswith(PACKAGE):
        return "it has its own switch, and so works in its own way"
    return "it says stackable = False" if kind.stackable is False else None


def why_instance_cannot_stack(algorithm: Any) -> str | None:
    """Like `why_class_cannot_stack`, for what shows only once the algorithm is built."""
    replaced = [name for name in vars(algorithm) if callable(getattr(SingleModelAlgorithm, name, None))]
    if replaced or algorithm.after_backward is not None:
        return f"it has its own {next(iter(replaced), 'after_backward')}, and so works in its own way"
    if algorithm.needs.support or algorithm.needs.eval_gradients or algorithm.model.informed:
        return "its predictions take a support set, gradients or metadata"
    if not algorithm.model.separable:
        return "its rows draw their members at random"
    if len(algorithm.steppers) != 1 or not fused.is_plain(algorithm.steppers["model"].optimizer):
        return "it has its own optimizer or hooks, and so works in its own way"
    return None


def _code(attribute: Any) -> Any:
    return getattr(attribute, "__func__", attribute)
