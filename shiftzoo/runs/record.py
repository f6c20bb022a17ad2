"""`config.json` and `summary.json`, and what they hold."""

import functools
import hashlib
import importlib.metadata
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import shiftzoo
from shiftzoo.config import Config
from shiftzoo.core.errors import UserError, suggestion
from shiftzoo.data.dataset import Dataset
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.runs.checkpoint import FORMAT
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.settings import Settings, defaulted

JUDGED_SPLITS = ("val", "ood_val", "oracle_val")
"""Those whose scores a run's history keeps, for a study to choose by. Only its oracle reads the last."""
_version_of = functools.cache(importlib.metadata.version)


class Setup(Protocol):
    """A run that is ready to start, with every setting filled in."""

    config: Config
    dataset: Dataset
    """As the model takes it."""
    source: Dataset
    """As it was loaded."""
    splits: list[str]
    """Those that are evaluated."""

    @property
    def depends_on_length(self) -> bool:
        """Whether a longer run would have gone differently from the start."""


def make_summary(config: Config, status: str, warnings: list[str], adaptation: bool = False) -> dict[str, Any]:
    """The contents of `summary.json`, before any step is taken."""
    return {
        "format": FORMAT,
        "status": status,
        "algorithm": config.algorithm,
        "adaptation": adaptation,
        "val_metric": config.val_metric,
        "best_epoch": None,
        "best_step": None,
        "steps": 0,
        "skipped_steps": 0,
        "stopped_early": False,
        "warnings": warnings,
        "splits": {},
    }


def make_record(experiment: Setup, given: Settings) -> dict[str, Any]:
    """The contents of `config.json`. `given` are the settings that the user chose."""
    return {
        "format": FORMAT,
        **experiment.config.settings(),
        "versions": versions_of(experiment.config),
        "data_fingerprint": experiment.source.fingerprint(),
        "preprocessing": experiment.dataset.preprocessing,
        "defaults": defaulted(experiment.config, given),
    }


def versions_of(config: Config) -> dict[str, str]:
    """Those of the libraries and the plugins that a run uses, and the number of its processes."""
    versions = {"shiftzoo": shiftzoo.__version__, "python": platform.python_version()}
    versions |= {package: _version_of(package) for package in ("torch", "numpy", "pandas")}
    if config.distributed:
        versions["processes"] = str(sys.modules["torch.distributed"].get_world_size())
    plugins = {path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:12] for path in map(Path, config.plugin)}
    return versions | plugins


def evaluated_splits(config: Config, dataset: Dataset) -> list[str]:
    """The splits that a run with these settings scores."""
    for split in config.eval_splits:
        if split not in dataset.splits:
            raise UserError(f"--eval_splits: the data has no split '{split}'. {suggestion(split, dataset.splits)}")
    wanted = "train", "val", *config.eval_splits
    return [split for split in dataset.splits if config.evaluate_all_splits or split in wanted]


def overall(columns: dict[str, float], config: Config) -> dict[str, float]:
    """Of an evaluation's `columns`, those that a run's history keeps: the ones that are not for a single group."""
    return {name: value for name, value in columns.items() if ":" not in name or name == config.val_metric}


def save_history(
    folder: RunFolder, setup: Setup, history: list[dict[str, Any]], predict: Callable[[str], Predictions]
) -> None:
    """Write a run's `history`. The run of a fold adds its final predictions for val and ood_val, for a blend."""
    state: dict[str, Any] = {"history": history}
    for split in (it for it in setup.splits if setup.config.fold and it in ("val", "ood_val")):
        state[split] = predict(split).values
    folder.save(folder.history, state)
