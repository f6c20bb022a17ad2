"""`config.json` and `summary.json`: what they hold, and holding a resumed run to its settings."""

import functools
import hashlib
import importlib.metadata
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

import shiftzoo
from shiftzoo.algorithms.composition.build_context import is_adaptation
from shiftzoo.config import SETTINGS, Config
from shiftzoo.core.errors import UserError, suggestion, warn
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.catalog import DATASETS
from shiftzoo.evaluation.predictions import predictions_of
from shiftzoo.runs.checkpoint import FORMAT
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.settings import METHOD, Settings, canonical, defaulted, lasting_settings, overlay, stored_settings

JUDGED_SPLITS = ("val", "ood_val", "oracle_val")
"""Those whose scores a run's history keeps, for a study to choose by. Only its oracle reads the last."""
_EVALUATION = ("eval_splits", "evaluate_all_splits", "eval_batch_size")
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


def make_summary(config: Config, status: str, warnings: list[str]) -> dict[str, Any]:
    """The contents of `summary.json`, before any step is taken."""
    return {
        "format": FORMAT,
        "status": status,
        "algorithm": config.algorithm,
        "adaptation": is_adaptation(config),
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
        "versions": _versions(experiment.config),
        "data_fingerprint": experiment.source.fingerprint(),
        "preprocessing": experiment.dataset.preprocessing,
        "defaults": defaulted(experiment.config, given),
    }


def continued_settings(folder: RunFolder, record: dict[str, Any], given: Settings) -> Settings:
    """The stored run's settings, with those of `given` that may change. Any other difference is refused."""
    # A setting that the run's version did not have yet counts as its default.
    stored = lasting_settings(Config()) | stored_settings(record, folder.config)
    if given.get("eval_only") and given.get("eval_splits"):
        given = {"evaluate_all_splits": False} | given
    asked = canonical({name: (stored | given)[name] for name in METHOD})
    # Under another algorithm the stored hyperparameters would be refused, and that is not the difference to report.
    same_method = all(asked[name] == stored[name] for name in METHOD if name != "plugin")
    merged = overlay(stored, given) if same_method else stored | asked
    differences = [
        f"{name} is {stored[name]} there and {merged.get(name)} here"
        for name in stored
        if merged.get(name) != stored[name] and not _may_change(name, stored, merged)
    ]
    if differences:
        raise UserError(
            f"The run in {folder.path} has other settings: {'; '.join(differences)}. "
            "Leave those flags out to continue it, or choose another --log_dir for a new run."
        )
    return merged


def check_continuation(folder: RunFolder, record: dict[str, Any], experiment: Setup) -> None:
    """Refuse to continue the run of `record` on other data, and warn of other versions or hardware."""
    config = experiment.config
    if experiment.source.fingerprint() != record["data_fingerprint"]:
        raise UserError(
            f"The data differs from what the run in {folder.path} was trained on ({record['dataset']}). "
            "Restore that data, or choose another --log_dir for a new run."
        )
    if config.n_epochs != record["n_epochs"] and experiment.depends_on_length:
        raise UserError(
            f"The run in {folder.path} cannot be made longer: its schedule or stages were laid out for n_epochs "
            f"{record['n_epochs']}. Leave out --n_epochs to continue it, or choose another --log_dir for a new run."
        )
    now = _versions(config) | {"device": config.device, "n_threads": config.n_threads}
    then = record["versions"] | {"device": record["device"], "n_threads": record["n_threads"]}
    now, then = ({"processes": "1"} | it for it in (now, then))
    if changed := [name for name in now if now[name] != then.get(name)]:
        warn(f"Changed since the run began: {', '.join(changed)}. The numbers may differ from an unbroken run's.")


def _may_change(name: str, stored: Settings, merged: Settings) -> bool:
    if name == "dataset":  # a file may have moved; the fingerprint tells if it is the same
        return stored[name] not in DATASETS and merged[name] not in DATASETS
    if merged.get("eval_only") and name in _EVALUATION:
        return True
    if name == "n_epochs" and not merged.get("eval_only"):
        return bool(stored[name] and merged.get(name, 0) > stored[name])
    return bool(SETTINGS[name].metadata["free"])


def _versions(config: Config) -> dict[str, str]:
    versions = {"shiftzoo": shiftzoo.__version__, "python": platform.python_version()}
    versions |= {package: _version_of(package) for package in ("torch", "numpy", "pandas")}
    if config.distributed:
        versions["processes"] = str(torch.distributed.get_world_size())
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
    folder: RunFolder, setup: Setup, history: list[dict[str, Any]], outputs_for: Callable[[str], Tensor]
) -> None:
    """Write a run's `history`. The run of a fold adds its final predictions for val and ood_val, for a blend."""
    state: dict[str, Any] = {"history": history}
    for split in (it for it in setup.splits if setup.config.fold and it in ("val", "ood_val")):
        state[split] = torch.from_numpy(predictions_of(setup.dataset, outputs_for(split)))
    folder.save(folder.history, state)
