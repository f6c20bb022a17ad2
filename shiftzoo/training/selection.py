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


def settle_metrics(config: Config, dataset: Dataset, algorithm: GroupAlgorithm) -> None:
    """Fill in which scores choose the epoch and drive the schedule, and which way each is better."""
    val = dataset.splits["val"]
    scores = score(dataset, val, torch.zeros(len(val), dataset.n_outputs))
    columns = [name for name in (*scores, *algorithm.get_log()) if not name.startswith("count")]

    def decreasing(name: str, flag: str, choices: list[str]) -> bool:
        if name not in choices:
            overall = [column for column in choices if ":" not in column]
            raise UserError(f"{flag} '{name}' is not a column of the logs. {suggestion(name, overall)}")
        return lower_is_better(name) if name in scores else not name.startswith("acc")

    config.val_metric = config.val_metric or ("acc_avg" if dataset.task == "classification" else "mse_avg")
    natural = decreasing(config.val_metric, "--val_metric", columns)
    if config.val_metric_decreasing is None:
        config.val_metric_decreasing = natural
    elif config.val_metric_decreasing != natural and config.val_metric in scores:
        warn(f"With this --val_metric_decreasing, the epoch with the worst {config.val_metric} counts as the best.")
    if config.val_metric.startswith(("acc", "adj_acc", "mse", "mae", "auroc")) and math.isnan(
        scores.get(config.val_metric, 0)
    ):
        groups = listing(
            dataset.cells.group_str(g) for g in dataset.cells.metadata_to_group(val.metadata).unique().tolist()
        )
        raise UserError(
            f"{config.val_metric} is undefined on the val split, which holds {groups}. Choose another --val_metric."
        )

    if config.scheduler is not None and SCHEDULERS[config.scheduler].interval == "metric":
        config.scheduler_metric_name = config.scheduler_metric_name or config.val_metric
        choices = columns if config.scheduler_metric_split == "val" else [name for name in columns if name in scores]
        mode = "min" if decreasing(config.scheduler_metric_name, "--scheduler_metric_name", choices) else "max"
        config.scheduler_kwargs = {"mode": mode} | config.scheduler_kwargs
