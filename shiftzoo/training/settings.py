"""Where settings come from. Later wins: the defaults, a file, the flags."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from shiftzoo.algorithms.base.registry import algorithms, meant_by, warn_if_unused
from shiftzoo.algorithms.composition.combination import flat_hparams, recipe_of
from shiftzoo.config import Config, checked
from shiftzoo.core.errors import UserError
from shiftzoo.core.settings import Supplied
from shiftzoo.data.datasets.catalog import dataset_options, located
from shiftzoo.models.catalog import checked_options, model_name
from shiftzoo.optim.optimizers import optimizer_options
from shiftzoo.optim.schedulers import SCHEDULERS, scheduler_options
from shiftzoo.runs.files import read_json
from shiftzoo.runs.settings import Settings, decides_the_result, stored_settings
from shiftzoo.training.defaults import defaults_for

METHOD = ("algorithm", "combine", "infer_groups", "plugin")
"""Settings that decide what the names of hyperparameters mean."""
_USUAL = Config()


def gather(flags: Mapping[str, Any], file: Path | None = None) -> Settings:
    """What the user asked for, through flags and a settings file."""
    flags = checked(flags)
    if file is None:
        if not flags.keys() & {"algorithm", "combine", "infer_groups", "resume", "eval_only"}:
            warn_if_unused(flags.get("plugin", ()), "--algorithm")
        return preferring_plugins(flags)
    contents = read_json(file) if file.suffix == ".json" else read_toml(file)
    if not contents:
        raise UserError(f"--config {file} holds no settings. Write some in it, or leave the flag out.")
    if "data_fingerprint" not in contents:
        lower = checked(contents, str(file))
        plugins = (lower | flags).get("plugin", ())
        return overlay(preferring_plugins(lower, plugins), preferring_plugins(flags, plugins))
    stored = stored_settings(contents, file, strict=True)
    flags = preferring_plugins(flags, stored.get("plugin", ()))
    if flags.get("resume") or flags.get("eval_only"):
        stored["log_dir"] = str(file.parent)
    if any(name != "seed" and decides_the_result(name) and value != stored.get(name) for name, value in flags.items()):
        # This is a variation on the run rather than a repeat, so what followed from the old settings follows anew.
        stored = _without(stored, contents.get("defaults", {}) | {"rules_version": stored["rules_version"]})
    return overlay(stored, flags)


def preferring_plugins(typed: Settings, plugins: Iterable[str] = ()) -> Settings:
    """Settings that a user typed, with the algorithm of that name from their plugins if it has a built-in namesake."""
    if "algorithm" not in typed:
        return typed
    return typed | {"algorithm": meant_by(typed["algorithm"], typed.get("plugin", plugins))}


def overlay(lower: Settings, upper: Settings) -> Settings:
    """`upper` wins. Options given as name=value are merged one by one."""
    lower = dict(lower)
    for name, rival in (("n_steps", "n_epochs"), ("n_epochs", "n_steps")):
        if upper.get(name) is not None:
            lower.pop(rival, None)
    chosen = {name: value for name, value in (lower | upper).items() if name in METHOD}
    return _merged(canonical(lower | chosen), canonical(upper | chosen))


def _merged(lower: Settings, upper: Settings) -> Settings:
    return lower | {
        name: lower.get(name, {}) | value if isinstance(value, dict) else value for name, value in upper.items()
    }


def canonical(settings: Settings) -> Settings:
    """Official spellings for names, and absolute paths, so that settings can be compared and used from any folder."""
    settings = dict(settings)
    known = algorithms(settings.get("plugin", ()))
    for name in ("scheduler", "infer_groups", "unlabeled_split", "featurizer"):
        if str(settings.get(name)).casefold() == "none" and name in settings:
            settings[name] = None
    for name, registry in (("algorithm", known), ("scheduler", SCHEDULERS)):
        if settings.get(name) is not None:
            settings[name] = registry.name_of(settings[name])
    recipe = recipe_of(settings)
    if "hparams" in settings:
        settings["hparams"] = flat_hparams(recipe, settings.get("algorithm", "ERM"))
    if "combine" in settings:
        settings["combine"] = sorted(map(known.name_of, settings["combine"]))
    if settings.get("infer_groups"):
        settings["infer_groups"] = known.name_of(settings["infer_groups"])
    for name in ("model", "featurizer"):
        if settings.get(name) is not None:
            settings[name] = model_name(settings[name])
    if len(settings.get("target_resolution") or ()) == 1:
        settings["target_resolution"] = 2 * settings["target_resolution"]
    if "dataset" in settings:
        settings |= located(settings["dataset"], settings.get("root_dir", Config.root_dir), settings.get("protocol"))
    for name in {"plugin", "more_files"} & settings.keys():
        settings[name] = list(map(_absolute, settings[name]))
    for name in ("root_dir", "pretrained_model_path", "wandb_api_key_path"):
        if settings.get(name) is not None:
            settings[name] = _absolute(settings[name])
    return settings


def with_defaults(given: Settings, supplied: Supplied | None = None) -> Config:
    """A config with every default that does not depend on the data."""
    given = canonical(given)
    config = Config(**canonical(Config().settings() | _merged(defaults_for(given), given)))
    _refuse_conflicts(config)
    config = replace(
        config,
        dataset_kwargs=dataset_options(config),
        model_kwargs=checked_options(config),
        supplied=supplied or Supplied(),
    )
    optimizer_options(config.optimizer, config.optimizer_kwargs)
    if config.scheduler is not None:
        scheduler_options(config.scheduler, config.scheduler_kwargs)
    return config


def _without(stored: Settings, defaults: Settings) -> Settings:
    """Drop the defaults, but keep any that the user has since edited in the file."""
    kept = {}
    for name, value in stored.items():
        if isinstance(value, dict):
            kept[name] = {key: item for key, item in value.items() if (key, item) not in defaults.get(name, {}).items()}
        elif value is not None and value != defaults.get(name):
            kept[name] = value
    return kept


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def read_toml(file: Path) -> Settings:
    """The contents of a TOML file."""
    try:
        return tomllib.loads(file.read_bytes().decode("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read --config {file}: {error}. It takes a TOML file or a run's config.json.") from None


def _refuse_conflicts(config: Config) -> None:
    if (config.n_epochs is None) == (config.n_steps is None):
        raise UserError("Give the length of the run with either --n_epochs or --n_steps.")
    if config.overwrite and (config.resume or config.eval_only):
        raise UserError("--overwrite replaces a run, so it cannot go with --resume or --eval_only. Keep one.")
    if config.distributed and config.compile:
        raise UserError("--compile does not work across processes. Pass --compile false, or run in one process.")
    interval = config.scheduler and SCHEDULERS[config.scheduler].interval
    requirements = {
        "eval_epoch": (config.eval_only, "--eval_only"),
        "patience": (config.choose_epoch == "best", "--choose_epoch best"),
        "eval_splits": (not config.evaluate_all_splits, "--evaluate_all_splits false"),
        "load_featurizer_only": (config.pretrained_model_path, "--pretrained_model_path"),
        "scheduler_kwargs": (config.scheduler, "a --scheduler"),
        "scheduler_interval": (interval in ("batch", "epoch"), "a --scheduler other than ReduceLROnPlateau"),
        "scheduler_metric_name": (interval == "metric", "--scheduler ReduceLROnPlateau"),
        "scheduler_metric_split": (interval == "metric", "--scheduler ReduceLROnPlateau"),
    }
    for name, (met, requirement) in requirements.items():
        if not met and getattr(config, name) != getattr(_USUAL, name):
            raise UserError(f"--{name} acts only with {requirement}. Add that, or leave it out.")
