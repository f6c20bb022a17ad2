"""The settings in a run's `config.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shiftzoo.config import SETTINGS, Config, checked
from shiftzoo.core.errors import listing, warn
from shiftzoo.runs.checkpoint import check_format
from shiftzoo.runs.migrations import upgraded_settings

Settings = dict[str, Any]


ADAPTED = "adapted"
"""The key under which an adapted run's `config.json` says what it was made from. Its settings are that run's."""


RECORD_KEYS = ("format", "versions", "data_fingerprint", "preprocessing", "defaults", ADAPTED)
"""What `config.json` holds besides settings."""


ONE_CALL = "log_dir resume overwrite eval_only eval_epoch device progress_bar profile distributed".split()
"""Settings that describe one call of the program, and so are never taken from a run's `config.json`."""


def without(mapping: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """A copy of `mapping` that lacks the keys `names`."""
    return {name: value for name, value in mapping.items() if name not in names}


def stored_settings(record: Mapping[str, Any], path: Path, strict: bool = False) -> Settings:
    """The settings in `record`, the `config.json` at `path`. A key that is no setting is an error only if `strict`."""
    check_format(record.get("format"), path)
    settings = without(record, *RECORD_KEYS, *ONE_CALL)
    unknown = settings.keys() - SETTINGS.keys()
    if unknown and not strict:
        warn(f"These keys of {path} are not settings, and are passed over: {listing(sorted(unknown))}.")
        settings = without(settings, *unknown)
    return checked(upgraded_settings(settings), str(path))


def lasting_settings(config: Config) -> Settings:
    """Those that describe the run, and not one call of the program."""
    return without(config.settings(), *ONE_CALL)


def defaulted(config: Config, given: Settings) -> Settings:
    """The settings that the user did not choose."""
    found = {}
    for name, value in config.settings().items():
        if isinstance(value, dict):
            value = without(value, *given.get(name, {}))
        if (isinstance(value, dict) or name not in given) and decides_the_result(name) and value not in (None, {}, []):
            found[name] = value
    return found


def decides_the_result(name: str) -> bool:
    """Whether another value of this setting makes another run."""
    return name in ("dataset", "n_threads") or not SETTINGS[name].metadata["free"]
