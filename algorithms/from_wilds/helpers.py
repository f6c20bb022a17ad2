"""The functions and classes that WILDS's algorithm files import, under WILDS's names and made from ours."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from shiftzoo.algorithms.single_model_algorithm import decay_groups
from shiftzoo.core.errors import UserError, suggestion
from shiftzoo.core.groups import group_counts, group_mean, members_of
from shiftzoo.core.tensors import concatenate
from shiftzoo.evaluation.losses import CrossEntropy, Metric, SquaredError
from shiftzoo.optim.optimizers import build_optimizer


def call(method: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """Call a guest's method with as many of `arguments` as it takes. Before WILDS 2, each took only the first."""
    parameters = inspect.signature(method).parameters.values()
    takes_all = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
    return method(*(arguments if takes_all else arguments[: len(parameters)]))


# models.initializer, optimizer, scheduler


def initialize_model(config: Any, d_out: int, is_featurizer: bool = False) -> Any:
    """The network of `--model` with `d_out` outputs; with `is_featurizer`, as a featurizer and a classifier."""
    return config.host().network_for(config, d_out, is_featurizer)


def initialize_optimizer(config: Any, model: nn.Module) -> Optimizer:
    """The run's kind of optimizer, over the model's parameters."""
    return build_optimizer(config, decay_groups(model))


def initialize_optimizer_with_model_params(config: Any, params: Iterable[Any]) -> Optimizer:
    """The run's kind of optimizer, over parameters or groups of them."""
    params = list(params)
    return build_optimizer(config, params if isinstance(params[0], dict) else [{"params": params}])


@dataclass
class LinearScheduleWithWarmupAndThreshold:
    """A `value` that is 0 up to `last_warmup_step`, and then rises evenly to `max_value` at `threshold_step`."""

    max_value: float
    last_warmup_step: float = 0
    threshold_step: float = 1
    step_every_batch: bool = False
    current_step: int = 0
    value: float = 0.0
    use_metric = False

    def step(self) -> None:
        """Go on by one step."""
        self.current_step += 1
        risen = (self.current_step - self.last_warmup_step) / (self.threshold_step - self.last_warmup_step)
        self.value = self.max_value * min(max(risen, 0), 1)


# losses, wilds.common.metrics, configs.supported


class ElementwiseLoss(Metric):
    """The loss whose value for each row `loss_fn` gives. As in WILDS, its mean over no rows is 0."""

    def __init__(self, loss_fn: Callable[[Any, Any], Tensor], name: str | None = None) -> None:
        self.loss_fn, self.name = loss_fn, name or "loss"

    def rows(self, y_pred: Any, y_true: Any) -> Tensor:
        return self.loss_fn(y_pred, y_true)

    def mean(self, y_pred: Any, y_true: Any) -> Tensor:
        return super().mean(y_pred, y_true) if len(y_true) else torch.zeros((), device=y_true.device)


def initialize_loss(loss: str, config: Any) -> Metric:
    """A loss by its name in WILDS."""
    known = {"cross_entropy": CrossEntropy(), "cross_entropy_logits": CrossEntropy(), "mse": SquaredError()}
    if loss != config.loss_function and loss not in known:
        raise UserError(f"initialize_loss: there is no loss '{loss}' here. {suggestion(loss, known)}")
    return ElementwiseLoss((config.host().loss if loss == config.loss_function else known[loss]).rows)


def pseudolabel_multiclass_logits(logits: Tensor, confidence_threshold: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The logits and the likeliest classes of the confident rows, their share of all rows, and their mask."""
    confidence, labels = logits.softmax(-1).max(-1)
    kept = confidence >= confidence_threshold
    return logits[kept], labels[kept], kept.float().mean(), kept


process_pseudolabels_functions = {"pseudolabel_multiclass_logits": pseudolabel_multiclass_logits}


# wilds.common.utils


def split_into_groups(g: Tensor) -> tuple[Tensor, list[Tensor], Tensor]:
    """The groups that are present, the positions of each one's rows, and their numbers."""
    groups, counts = g.unique(return_counts=True)
    return groups, list(members_of(g).values()), counts


def get_counts(g: Tensor, n_groups: int) -> Tensor:
    """The number of rows in each group."""
    return group_counts(g, n_groups, torch.get_default_dtype())


def avg_over_groups(v: Tensor, g: Tensor, n_groups: int) -> tuple[Tensor, Tensor]:
    """Each group's mean of `v`, and its number of rows."""
    return group_mean(v, g, n_groups)


def numel(obj: Any) -> int:
    """The number of entries in a tensor or a list."""
    return obj.numel() if isinstance(obj, Tensor) else len(obj)


# utils


def move_to(obj: Any, device: Any) -> Any:
    """`obj` with its tensors on `device`."""
    return _on_tensors(obj, lambda tensor: tensor.to(device))


def detach_and_clone(obj: Any) -> Any:
    """`obj` with detached copies of its tensors."""
    return _on_tensors(obj, lambda tensor: tensor.detach().clone())


def concat_input(labeled_x: Any, unlabeled_x: Any) -> Any:
    """The rows of both."""
    return concatenate([labeled_x, unlabeled_x])


def collate_list(vec: list[Any]) -> Any:
    """The rows of several batches, each a tensor, a list, or a dict of such."""
    if isinstance(vec[0], dict):
        return {key: collate_list([part[key] for part in vec]) for key in vec[0]}
    return torch.cat(vec) if isinstance(vec[0], Tensor) else [row for part in vec for row in part]


def update_average(prev_avg: Any, prev_counts: Any, curr_avg: Any, curr_counts: Any) -> Any:
    """The mean of two means by their counts, or 0 where both counts are."""
    total = prev_counts + curr_counts
    return (prev_counts * prev_avg + curr_counts * curr_avg) / (total + (total == 0))


def load(*arguments: Any, **options: Any) -> None:
    """Refuses, since WILDS's checkpoints are pickles. Files import it more often than they call it."""
    raise UserError("WILDS's utils.load has no stand-in. Use --pretrained_model_path, or put your utils.py beside it.")


def _on_tensors(obj: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Unlike `map_arrays`, this leaves named tuples, sizes and NumPy's scalars as they are."""
    if isinstance(obj, dict):
        return {key: _on_tensors(value, change) for key, value in obj.items()}
    if type(obj) in (list, tuple):
        return type(obj)(_on_tensors(value, change) for value in obj)
    return change(obj) if isinstance(obj, Tensor) else obj
