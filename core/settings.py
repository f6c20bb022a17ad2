"""Declaring settings. Each is a field of a frozen section, from which its flag, its help and its checks are made."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from shiftzoo.core.values import Valid

T = TypeVar("T")

POSITIVE = "[1, inf)"
RULES_VERSION = 3


def setting(default: T, heading: str, help: str, valid: Valid = None, *, free: bool = False) -> T:
    """Declare a setting, which `--help` shows under `heading`.

    valid: an interval such as "(0, 1]", or a tuple of choices.
    free:  whether it leaves the result alone, and so may change when a run is resumed.
    """
    metadata = {"section": heading, "help": help, "valid": valid, "free": free}
    if isinstance(default, list | dict):
        return field(default_factory=lambda: copy.copy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Supplied:
    """What a run is handed as objects, which no setting can hold."""

    data: Any = None
    """Takes the config, and returns the dataset."""
    model: Any = None
    """A network, or a function that makes one."""
    callbacks: tuple[Any, ...] = ()
    weights_follow: bool = False
    """Whether saved weights will be loaded, so that no others need to be found."""
    record: Mapping[str, Any] | None = None
    """The `config.json` of the run that is resumed or evaluated, whose encoding of the inputs must not change."""
    leader: Any = None
    """In a run that several processes share, what directs the others."""


@dataclass(frozen=True, kw_only=True)
class CommonSettings:
    """The few settings that decide both how the data is read and what is done with it."""

    model: str = setting(
        "mlp", "model", "one of `shiftzoo list models`, a timm or Hugging Face name, or module:callable"
    )
    featurizer: str | None = setting(
        None, "algorithm", "a pretrained network whose features of images or text, computed once, are --model's inputs"
    )
    revisions: dict[str, str] = setting(
        {}, "pretrained models", "the commit of each model from the hub, as NAME=COMMIT; a run records its own"
    )
    image_statistics: dict[str, Any] = setting(
        {}, "pretrained models", "the channels, mean and std of a Hugging Face model's images; a run records its own"
    )
    pretrained_model_path: str | None = setting(
        None, "model", "a run's folder or checkpoint to take first weights from"
    )
    groupby_fields: list[str] | None = setting(
        None, "algorithm", "the metadata fields that form the training groups; the label is `y`"
    )
    unlabeled_split: str | None = setting(
        None, "batches", "the split whose inputs serve as unlabeled rows; with val or test the run is adaptation"
    )
    rules_version: int = setting(
        RULES_VERSION,
        "data",
        "the rules that read the data and fill in defaults; a stored run keeps its own",
        f"[1, {RULES_VERSION}]",
    )
    supplied: Supplied = field(default=Supplied(), repr=False, compare=False)
    """It is not a setting, and is never saved."""

    @property
    def by_first_rules(self) -> bool:
        """Whether columns are read by their looks, images as 8-bit RGB, and the top folders as they come."""
        return self.rules_version == 1
