"""Telling from its name where a network comes from."""

import re
from pathlib import Path
from typing import Literal

BUILT_IN = ("linear", "logistic_regression", "mlp", "cnn")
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


def origin(name: str) -> Literal["built-in", "own", "hub", "timm"]:
    if name.casefold() in BUILT_IN:
        return "built-in"
    if name == FROM_PYTHON or re.fullmatch(r"(.+\.py|[\w.]+):\w+", name):
        return "own"
    return "hub" if re.search(r"[/\\]", name) or Path(name, "config.json").is_file() else "timm"


def full_name(name: str) -> str:
    """With short names spelt out, and paths made absolute."""
    name = SHORT_NAMES.get(name, name)
    file, colon, function = name.rpartition(":")
    if colon and file.endswith(".py"):
        return f"{Path(file).expanduser().absolute()}:{function}"
    if Path(name, "config.json").expanduser().is_file() and origin(name) == "hub":
        return str(Path(name).expanduser().absolute())
    return name.removeprefix("timm/")
