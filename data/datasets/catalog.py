"""The datasets that `--dataset` can name."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shiftzoo.core.errors import UserError, listing, suggestion, warn
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.registry import Registry
from shiftzoo.core.values import keyword_options
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets import digits, spawrious, subpopbench, tableshift, uci, wilds_defaults
from shiftzoo.data.datasets.image_folder import image_folder
from shiftzoo.data.datasets.tables import file_dataset
from shiftzoo.data.datasets.targets import with_checked_target
from shiftzoo.data.datasets.wilds_sets import wilds_dataset
from shiftzoo.data.folds import pooled, with_fold
from shiftzoo.data.io import files
from shiftzoo.data.io.partitions import is_partition
from shiftzoo.data.settings import DataSettings

_HOLD_OUT = ("train_domains", "test_domains", "val_domains", "val_share", "test_share")
_ROLES = ("domain", "domain_bands", "report_by", "time", "val_from", "test_from", "split_column", "keep_together")
_TABLE = (*_HOLD_OUT, *_ROLES, "val_at_random", "weight", "drop", "categorical", "text", "match_case", "impute")
_COLUMNS = ("target", "labels", "image", "not_ids", "true_values", "skip_missing_targets")
_FILE = (*_TABLE, *files.OPTIONS, *_COLUMNS, "more_files")
_FOLDER = (*_HOLD_OUT, "folder_levels")
_WILDS = ("split_scheme", "version", "unlabeled_version")
_DECIDED_BY = {
    "domainbed": ("val_share", "test_share", "time", "split_column", "keep_together", "report_by"),
    "eval_fix": ("domain", "val_from", "report_by"),
}
FEW_TRAINING_ROWS, FEW_VALIDATION_ROWS = 10, 3


@dataclass(frozen=True)
class Entry:
    """A dataset's loader, its line in `shiftzoo list datasets`, and the defaults that it gives to settings."""

    load: Callable[..., Dataset]
    """Takes the config and its own options."""
    summary: str
    accepts: tuple[str, ...]
    """The settings about columns and domains that mean something for it."""
    defaults: dict[str, Any] = field(default_factory=dict)
    hparams: dict[str, float] = field(default_factory=dict)
    """Defaults for whichever algorithms have a hyperparameter of that name or alias."""
    has_own_test: bool = False
    """Whether it has official test rows, although domains can be held out instead."""
    published: dict[str, Any] = field(default_factory=dict)
    """The settings in which its benchmark's `--protocol` differs for it."""


_BUILT_IN = {
    "colored_digits": Entry(
        digits.colored_digits,
        "Small digits whose colour gives the label away in training only; no download",
        (),
        {"n_epochs": 40, "val_metric": "acc_wg"},
    ),
    "rotated_digits": Entry(
        digits.rotated_digits,
        "Small digits turned by 0 to 75 degrees; no download",
        _HOLD_OUT,
        {"n_epochs": 60, "test_domains": ["75"]},
    ),
    "heart_disease": Entry(
        uci.heart_disease,
        "920 patients of four hospitals",
        _TABLE,
        {"n_epochs": 30, "domain": "hospital", "test_domains": ["va"]},
    ),
    "adult": Entry(
        uci.adult,
        "48,842 census rows; income, judged on sex x label",
        _TABLE,
        {"n_epochs": 10, "batch_size": 128, "domain": "sex", "val_metric": "acc_wg"},
        has_own_test=True,
    ),
    "bike_sharing": Entry(
        uci.bike_sharing,
        "17,379 hours of bicycle rentals in four seasons; regression",
        _TABLE,
        {"batch_size": 128, "domain": "season", "test_domains": ["4"], "task": "regression"},
    ),
    "colored_mnist": Entry(
        digits.colored_mnist,
        "MNIST with noisy labels and a colour whose meaning reverses in the test domain",
        _HOLD_OUT,
        {"model": "cnn", "n_epochs": 5, "batch_size": 128, "test_domains": ["agree10"]},
        published={"eval_every": 100},
    ),
    "irm_mnist": Entry(
        digits.irm_mnist, "ColoredMNIST as in the IRM paper, at 14 x 14 pixels", (), {"n_epochs": 5, "batch_size": 128}
    ),
    "rotated_mnist": Entry(
        digits.rotated_mnist,
        "MNIST turned by 0 to 75 degrees",
        _HOLD_OUT,
        {"model": "cnn", "n_epochs": 5, "batch_size": 128, "test_domains": ["75"]},
        published={"eval_every": 100},
    ),
    "sentiment_sentences": Entry(
        uci.sentiment_sentences,
        "3,000 sentences from reviews on three sites",
        _HOLD_OUT,
        {"domain": "site", "test_domains": ["yelp"]},
    ),
}
_ALIASES = {"colored_mnist": ["ColoredMNIST"], "rotated_mnist": ["RotatedMNIST"]}


def _under_root(folder: str, config: DataSettings) -> Dataset:
    return image_folder(config, Path(config.root_dir, folder))


_DOMAINBED = {
    "PACS": "PACS",
    "VLCS": "VLCS",
    "OfficeHome": "office_home",
    "TerraIncognita": "terra_incognita",
    "domain_net": "domain_net",
    "SVIRO": "sviro",
}

DATASETS: Registry[Entry] = Registry("dataset")
for _name, _entry in _BUILT_IN.items():
    DATASETS.add(_name, _entry, _ALIASES.get(_name, ()))
for _name, _folder in _DOMAINBED.items():
    _summary = f"DomainBed's images, from the folder {_folder} in --root_dir"
    _entry = Entry(partial(_under_root, _folder), _summary, _FOLDER, {"model": "resnet50"})
    DATASETS.add(_name, replace(_entry, published={"eval_every": 1000}) if _name == "domain_net" else _entry)
for _name in spawrious.VARIANTS:
    _entry = Entry(
        partial(spawrious.spawrious, _name),
        "Dogs whose backgrounds mislead, from the folders 0 and 1 in --root_dir",
        ("val_domains", "val_share", "test_share"),
        {"model": "resnet50", "test_domains": ["Test"]},
        published={"eval_every": 100, "additional_train_transform": "jitter"},
    )
    DATASETS.add(f"Spawrious{_name}", _entry, [f"spawrious_{_name.lower()}"])
for _name, _layout in subpopbench.LAYOUTS.items():
    _entry = Entry(
        partial(subpopbench.subpopbench, _layout),
        f"SubpopBench: {_layout.metadata} in --root_dir",
        ("report_by",),
        {"domain": "a", "val_metric": "acc_wg", **_layout.defaults},
        published={"n_steps": _layout.n_steps, "eval_every": _layout.eval_every},
    )
    DATASETS.add(subpopbench.PREFIX + _name, _entry, _layout.aliases)
for _name in tableshift.TASKS:
    _accepts = ("domain", "domain_bands", "report_by", "drop", "categorical")
    _entry = Entry(partial(tableshift.tableshift, _name), "TableShift: its cache in --root_dir", _accepts)
    DATASETS.add(tableshift.PREFIX + _name, _entry, [_name])
for _name, _set in wilds_defaults.SETS.items():
    DATASETS.add(_name, Entry(wilds_dataset, f"WILDS: {_set.summary}", _WILDS, _set.settings, _set.hparams))


def located(name: str, root_dir: str, protocol: str | None = None) -> dict[str, str]:
    """The `dataset`, and perhaps the `root_dir`, that a name or a path stands for, with paths made absolute."""
    path = Path(name).expanduser().absolute()
    if protocol == "subpopbench" and subpopbench.PREFIX + name in DATASETS:
        name = subpopbench.PREFIX + name
    if name in DATASETS and not (DATASETS.name_of(name) in _DOMAINBED and path.is_dir()):
        return {"dataset": DATASETS.name_of(name)}
    if any(path.name == source.folder and (path / source.name).is_file() for source in uci.FIRST_FILES):
        return {"dataset": path.name, "root_dir": str(path.parent)}
    if name != FROM_PYTHON and (path.exists() or files.table_files(str(path))):
        return {"dataset": str(path)}
    under_root = Path(root_dir, name).expanduser().absolute()
    return {"dataset": str(under_root) if under_root.exists() else name}


def find_dataset(name: str, has_target: bool = False) -> Entry:
    """The entry for a built-in name or a path. `has_target` makes a folder of tables and images count as tables."""
    if name in DATASETS:
        return DATASETS[name]
    if name == FROM_PYTHON:
        return Entry(_supplied, "Data handed over from Python", _FILE)
    tables = files.table_files(name)
    if Path(name).is_dir() and not (tables and (has_target or all(map(is_partition, Path(name).glob("*/"))))):
        return Entry(lambda config: image_folder(config, Path(name)), "A folder of images", _FOLDER, {"model": "cnn"})
    if tables:
        return Entry(file_dataset, "A table", _FILE)
    if name.casefold().removeprefix(subpopbench.PREFIX) == "multinli":
        raise UserError(
            "SubpopBench keeps MultiNLI as pickles, and reading those can run code. Save the sentences as a table, and "
            "pass that with --text, --target, --domain and --split_column."
        )
    if reason := wilds_defaults.UNSERVED.get(name.casefold()):
        raise UserError(
            f"WILDS's {name} {reason}, which shiftzoo does not serve. `shiftzoo list datasets` shows those it does."
        )
    raise UserError(f"--dataset '{name}' is not a file, a folder or a built-in dataset. {suggestion(name, DATASETS)}")


def _supplied(config: DataSettings) -> Dataset:
    if config.supplied.data is None:
        raise UserError("The data came from Python and is not stored. Pass it again to shiftzoo.train, fit or compare.")
    dataset: Dataset = config.supplied.data(config)
    return dataset


def dataset_options(config: DataSettings) -> dict[str, Any]:
    """`--dataset_kwargs`, checked against the loader's keywords and completed with its defaults."""
    load = find_dataset(config.dataset, config.has_target).load
    if load is wilds_dataset:  # the package checks them
        return config.dataset_kwargs
    return keyword_options(load, config.dataset_kwargs, "--dataset_kwargs", config.dataset)


def load_dataset(config: DataSettings) -> Dataset:
    """Load and split the dataset that `config` names. Refuses settings that do not apply to it."""
    entry, plain = find_dataset(config.dataset, config.has_target), DataSettings()
    for setting in (*_FILE, *_FOLDER, *_WILDS):
        value = getattr(config, setting)
        usual: tuple[Any, ...] = (getattr(plain, setting), entry.defaults.get(setting), [], "official")
        if value not in usual and setting not in entry.accepts:
            raise UserError(f"--{setting} does not apply to {config.dataset}. Leave it out.")
    _check_protocol(config, entry)
    if entry.load is wilds_dataset:
        _warn_of_namesakes(config)
    dataset = entry.load(config, **dataset_options(config))
    if config.protocol in ("domainbed", "eval_fix"):  # they judge by domains alone
        dataset = replace(dataset, cell_fields=dataset.domain_fields)
    if config.fold is not None:
        dataset = with_fold(config, pooled(dataset))
    dataset = with_checked_target(config, dataset)
    if config.fold is None:
        _warn_of_tiny_groups(dataset)
    return dataset


def _check_protocol(config: DataSettings, entry: Entry) -> None:
    if config.protocol == "eval_stream":
        raise UserError("--protocol eval_stream is for `shiftzoo compare`. One step of it is eval_fix with --horizon.")
    if config.horizon and config.protocol != "eval_fix":
        raise UserError("--horizon acts only with --protocol eval_fix or eval_stream. Add that, or leave it out.")
    if config.protocol == "eval_fix" and not config.time:
        raise UserError("Wild-Time's protocols need --time COLUMN, the column that holds each row's time.")
    if config.protocol == "domainbed" and "val_domains" not in entry.accepts:
        raise UserError(f"{config.dataset} has splits of its own, so --protocol domainbed does not apply to it.")
    for name in _DECIDED_BY.get(config.protocol or "", ()):
        if getattr(config, name) not in (getattr(DataSettings(), name), entry.defaults.get(name)):
            raise UserError(f"--protocol {config.protocol} decides what --{name} would. Keep one of the two.")


def _warn_of_namesakes(config: DataSettings) -> None:
    """Say so if a folder of the user's has the name of the WILDS dataset that is about to be read."""
    root = Path(config.root_dir).absolute()
    for folder in sorted({*root.glob("*/"), *Path.cwd().glob("*/")}):
        if folder.name.casefold().replace("_", "") == config.dataset.casefold():
            other = folder.name if folder.parent == root and folder.name in _DOMAINBED else shlex.quote(str(folder))
            warn(
                f"--dataset {config.dataset} means WILDS's dataset, in any letter case, and not the folder {folder}. "
                f"For that folder, pass --dataset {other}."
            )


def _warn_of_tiny_groups(dataset: Dataset) -> None:
    tiny = []
    for grouper in dataset.groupings:
        train, val = (grouper.counts(dataset.splits[split].metadata) for split in ("train", "val"))
        few = ((train > 0) & (train < FEW_TRAINING_ROWS)) | ((val > 0) & (val < FEW_VALIDATION_ROWS))
        tiny += [f"({grouper.group_str(group)})" for group in np.flatnonzero(few).tolist()]
    if tiny:
        warn(
            f"These groups have under {FEW_TRAINING_ROWS} training or {FEW_VALIDATION_ROWS} validation rows, so "
            f"their scores are mostly noise: {listing(tiny, 4)}."
        )
