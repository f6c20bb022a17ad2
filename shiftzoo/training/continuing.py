"""Holding a run that is resumed or evaluated to its settings and its data."""

from shiftzoo.config import SETTINGS, Config
from shiftzoo.core.errors import UserError, warn
from shiftzoo.data.datasets.catalog import DATASETS
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.record import Setup, versions_of
from shiftzoo.runs.settings import Settings, lasting_settings, stored_settings
from shiftzoo.training.fit_result import Record
from shiftzoo.training.settings import METHOD, canonical, overlay

_EVALUATION = ("eval_splits", "evaluate_all_splits", "eval_batch_size")


def continued_settings(folder: RunFolder, record: Record, given: Settings) -> Settings:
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


def check_continuation(folder: RunFolder, record: Record, experiment: Setup) -> None:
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
    now = {"processes": "1", **versions_of(config), "device": config.device, "n_threads": config.n_threads}
    then = {"processes": "1", **record["versions"], **{name: record.get(name) for name in ("device", "n_threads")}}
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
