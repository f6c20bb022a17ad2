"""Telling from its name where a model comes from."""

import functools
import importlib
import pkgutil
import re
from pathlib import Path
from typing import Any, Literal

from shiftzoo.core.registry import Registry
from shiftzoo.core.settings import CommonSettings

BUILT_IN = ("linear", "logistic_regression", "mlp", "cnn", "tabm")
FROM_PYTHON = "<python>"
"""Stands in a config for a network or a dataset that was handed over as an object."""
SHORT_NAMES = {
    "all-MiniLM-L6-v2": "sentence-transformers/all-MiniLM-L6-v2",
    "bert-base-uncased": "google-bert/bert-base-uncased",
    "dinov2-small": "facebook/dinov2-small",
    "distilbert-base-uncased": "distilbert/distilbert-base-uncased",
    "resnet18_ms": "resnet18",
    "wideresnet50": "wide_resnet50_2",
}
LEARNERS: Registry[type[Any]] = Registry("model")


def learners() -> Registry[type[Any]]:
    """The models that are not networks: those in `shiftzoo/learners/`, and those of the plugins loaded so far."""
    import_folder("shiftzoo.learners")
    return LEARNERS


@functools.cache
def import_folder(package: str) -> None:
    """Import every module of a package, so that the classes in them register themselves."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


def origin(name: str) -> Literal["built-in", "learner", "own", "hub", "timm"]:
    """What a value of `--model` names: one of our networks, another kind of model, or a network from elsewhere."""
    if name.casefold() in BUILT_IN:
        return "built-in"
    if name in learners():
        return "learner"
    if name == FROM_PYTHON or re.fullmatch(r"(.+\.py|[\w.]+):\w+", name):
        return "own"
    return "hub" if re.search(r"[/\\]", name) or Path(name, "config.json").is_file() else "timm"


def first_model(config: CommonSettings) -> str:
    """The name of the model that reads the rows: the `--featurizer` if there is one, and otherwise the `--model`."""
    return config.featurizer or config.model


def full_name(name: str) -> str:
    """With short names spelt out, and paths made absolute."""
    name = SHORT_NAMES.get(name, name)
    file, colon, function = name.rpartition(":")
    if colon and file.endswith(".py"):
        return f"{Path(file).expanduser().absolute()}:{function}"
    if Path(name, "config.json").expanduser().is_file() and origin(name) == "hub":
        return str(Path(name).expanduser().absolute())
    return name.removeprefix("timm/")
