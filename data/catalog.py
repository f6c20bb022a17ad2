"""The datasets that `--dataset` can name."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shiftzoo.core.config import Config
from shiftzoo.core.errors import UserError, listing, suggestion, warn
from shiftzoo.core.registry import Registry
from shiftzoo.core.values import keyword_options
from shiftzoo.data import digits, uci
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.table import csv_dataset

_HOLD_OUT = ("test_domains", "val_domains")
_TABLE = (*_HOLD_OUT, "domain", "drop", "categorical")
_FILE = (*_TABLE, "target")


@dataclass(frozen=True)
class Entry:
    load: Callable[..., Dataset]
    """Takes the config and its own options."""
    summary: str
    accepts: tuple[str, ...]
    """The settings about columns and domains that mean something for it."""
    defaults: dict[str, Any] = field(default_factory=dict)


DATASETS: Registry[Entry] = Registry("dataset")
DATASETS.add(
    "colored_digits",
    Entry(
        digits.colored_digits,
        "Small digits whose colour gives the label away in training only; no download",
        (),
        {"n_epochs": 40, "val_metric": "acc_wg"},
    ),
)
DATASETS.add(
    "rotated_digits",
    Entry(
        digits.rotated_digits,
        "Small digits turned by 0 to 75 degrees; no download",
        _HOLD_OUT,
        {"n_epochs": 60, "test_domains": ["75"]},
    ),
)
DATASETS.add(
    "heart_disease",
    Entry(
        uci.heart_disease,
        "920 patients of four hospitals",
        _TABLE,
        {"n_epochs": 30, "domain": "hospital", "test_domains": ["va"]},
    ),
)
DATASETS.add(
    "adult",
    Entry(
        uci.adult,
        "48,842 census rows; income, judged on sex x label",
        _TABLE,
        {"n_epochs": 10, "batch_size": 128, "domain": "sex", "val_metric": "acc_wg"},
    ),
)
DATASETS.add(
    "bike_sharing",
    Entry(
        uci.bike_sharing,
        "17,379 hours of bicycle rentals in four seasons; regression",
        _TABLE,
        {"batch_size": 128, "domain": "season", "test_domains": ["4"], "task": "regression"},
    ),
)
DATASETS.add(
    "colored_mnist",
    Entry(
        digits.colored_mnist,
        "MNIST with noisy labels and a colour whose meaning reverses in the test domain",
        _HOLD_OUT,
        {"model": "cnn", "n_epochs": 5, "batch_size": 128, "test_domains": ["agree10"]},
    ),
    ["ColoredMNIST"],
)
DATASETS.add(
    "rotated_mnist",
    Entry(
        digits.rotated_mnist,
        "MNIST turned by 0 to 75 degrees",
        _HOLD_OUT,
        {"model": "cnn", "n_epochs": 5, "batch_size": 128, "test_domains": ["75"]},
    ),
    ["RotatedMNIST"],
)


def find_dataset(name: str) -> Entry:
    if name in DATASETS:
        return DATASETS[name]
    if Path(name).is_file():
        return Entry(csv_dataset, "A CSV file", _FILE)
    raise UserError(f"--dataset '{name}' is neither a file nor a built-in dataset. {suggestion(name, DATASETS)}")


def dataset_options(config: Config) -> dict[str, Any]:
    return keyword_options(find_dataset(config.dataset).load, config.dataset_kwargs, "--dataset_kwargs", config.dataset)


def load_dataset(config: Config) -> Dataset:
    entry = find_dataset(config.dataset)
    for setting in _FILE:
        if getattr(config, setting) and setting not in entry.accepts:
            raise UserError(f"--{setting} does not apply to {config.dataset}, where it is fixed. Leave it out.")
    dataset = entry.load(config, **dataset_options(config))
    if config.task not in (None, dataset.task):
        raise UserError(f"{config.dataset} is a {dataset.task} task. Leave out --task.")
    if dataset.task == "classification":
        classes, trained = dataset.fields[LABEL], set(dataset.splits["train"].y.unique().tolist())
        if len(trained) < 2:
            raise UserError(
                f"Every training row has the class '{classes[trained.pop()]}', so there is nothing to learn. "
                "Check the target, or hold out other domains."
            )
        if unseen := [name for label, name in enumerate(classes) if label not in trained]:
            warn(f"These classes have no training rows, so the model cannot learn them: {listing(unseen)}.")
    return dataset
