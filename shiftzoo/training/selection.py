"""Choosing the best epoch, from validation scores alone."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.core.config import Config
from shiftzoo.core.errors import UserError, listing, suggestion, warn
from shiftzoo.core.scores import lower_is_better
from shiftzoo.data.dataset import Dataset
from shiftzoo.optim.schedulers import SCHEDULERS
from shiftzoo.training.evaluation import score


@dataclass
class Best:
    """The first evaluation with the best score so far."""

    score: float | None = None
    epoch: int | None = None
    step: int | None = None
    evaluations_since: int = 0
    splits: dict[str, dict[str, float]] = field(default_factory=dict)
    weights: dict[str, Any] = field(default_factory=dict)

    def beaten_by(self, score: float, decreasing: bool) -> bool:
        if not math.isfinite(score):
            return False
        return self.score is None or (score < self.score if decreasing else score > self.score)


def settle_metrics(config: Config, dataset: Dataset) -> None:
    """Fill in which scores choose the epoch and drive the schedule, and which way each is better."""
    scores = blank_scores(dataset)

    def decreasing(name: str) -> bool:
        return lower_is_better(name) if name in scores else not name.startswith("acc")

    config.val_metric = config.val_metric or ("mse_avg" if dataset.task == "regression" else "acc_avg")
    if config.val_metric_decreasing is None:
        config.val_metric_decreasing = decreasing(config.val_metric)
    elif config.val_metric_decreasing != decreasing(config.val_metric) and config.val_metric in scores:
        warn(f"With this --val_metric_decreasing, the epoch with the worst {config.val_metric} counts as the best.")
    if config.val_metric.startswith(("acc", "adj_acc", "mse", "mae", "auroc")) and math.isnan(
        scores.get(config.val_metric, 0)
    ):
        present = dataset.cells.metadata_to_group(dataset.splits["val"].metadata).unique().tolist()
        groups = listing(map(dataset.cells.group_str, present))
        raise UserError(
            f"{config.val_metric} is undefined on the val split, which holds {groups}. Choose another --val_metric."
        )

    if config.scheduler is not None and SCHEDULERS[config.scheduler].interval == "metric":
        config.scheduler_metric_name = config.scheduler_metric_name or config.val_metric
        mode = "min" if decreasing(config.scheduler_metric_name) else "max"
        config.scheduler_kwargs = {"mode": mode} | config.scheduler_kwargs


def check_metrics(config: Config, dataset: Dataset, algorithm: GroupAlgorithm) -> None:
    """Refuse a score that the run will not log."""
    scores, log = blank_scores(dataset), algorithm.get_log()
    for setting, split in (("val_metric", "val"), ("scheduler_metric_name", config.scheduler_metric_split)):
        columns = [name for name in (scores | log if split == "val" else scores) if not name.startswith("count")]
        if (name := getattr(config, setting)) not in (None, *columns):
            overall = [column for column in columns if ":" not in column]
            raise UserError(f"--{setting} '{name}' is not a column of the logs. {suggestion(name, overall)}")


def blank_scores(dataset: Dataset) -> dict[str, float]:
    return dict(dataset.once(_scores_of_zeros))


def _scores_of_zeros(dataset: Dataset) -> dict[str, float]:
    val = dataset.splits["val"]
    return score(dataset, val, torch.zeros(len(val), dataset.n_outputs))
