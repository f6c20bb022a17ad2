"""The record of a run: its settings in `config.json`, and its outcome in `summary.json`.

Keys of summary.json:
    status: `running` (also after a kill), `interrupted`, `failed` or `completed`
    reason: Why it failed or was interrupted
    algorithm, val_metric: As in `config.json`
    adaptation: Whether training saw unlabeled rows from another split, or the run was adapted
    best_epoch, best_step: The evaluation that was chosen, or `null` unless the run completed
    splits: For each split, its eval columns at the best epoch, with `null` for `nan`
    steps, skipped_steps, stopped_early: How far training went
    warnings: What the last call warned of
    giveaways: The input columns from which the target can be read almost exactly
    found: After `fit`, the figures of its page. After `adapt`, the `chance` of a shift, its `moves`, and the
        `gains`.
"""

import functools
import hashlib
import importlib.metadata
import platform
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shiftzoo
from shiftzoo.config import Config
from shiftzoo.core.errors import UserError, suggestion
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.grouper import Grouper
from shiftzoo.runs.checkpoint import FORMAT
from shiftzoo.runs.settings import Settings, defaulted

JUDGED_SPLITS = ("val", "ood_val", "oracle_val")
"""Those whose scores a run's history keeps, for a study to choose by. Only its oracle reads the last."""
_version_of = functools.cache(importlib.metadata.version)


@dataclass
class Setup:
    """A fit that is ready to start. Its `config` has every setting, those that follow from the data too."""

    config: Config
    dataset: Dataset
    """As the model takes it, and as it is evaluated."""
    source: Dataset
    """As it was loaded, before any features were computed or validation rows went to the algorithm."""
    splits: list[str]
    """Those that are evaluated."""
    grouper: Grouper
    """The groups that it trains on."""

    @property
    def depends_on_length(self) -> bool:
        """Whether a longer run would have gone differently from the start."""
        return False


def make_record(experiment: Setup, given: Settings) -> dict[str, Any]:
    """The contents of `config.json`. `given` are the settings that the user chose."""
    return {
        "format": FORMAT,
        **experiment.config.settings(),
        "versions": versions_of(experiment.config),
        "data_fingerprint": experiment.source.fingerprint(),
        "preprocessing": [fitted.record() for fitted in experiment.dataset.preprocessing],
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
