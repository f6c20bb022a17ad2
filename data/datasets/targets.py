"""Checking that the target of a dataset which has just been split can be learned, and choosing its positive class."""

from dataclasses import replace

import numpy as np

from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.positive import positive_class
from shiftzoo.data.settings import DataSettings


def with_checked_target(config: DataSettings, dataset: Dataset) -> Dataset:
    """`dataset` with its `positive` class. It refuses a target that does not suit `config`, or has a single class."""
    if config.task not in (None, dataset.task):
        raise UserError(f"{config.dataset} is a {dataset.task} task. Leave out --task.")
    if config.positive is not None and dataset.positive_name is None:
        raise UserError("--positive names one of two classes, and this target does not have two. Leave it out.")
    if dataset.task == "classification":
        classes, trained = dataset.fields[LABEL], set(np.unique(dataset.splits["train"].y).tolist())
        if len(trained) < 2:
            raise UserError(
                f"Every training row has the one class '{classes[trained.pop()]}', so there is nothing to learn. "
                "Check the target, or hold out other domains."
            )
        if unseen := [name for label, name in enumerate(classes) if label not in trained]:
            warn(f"These classes have no training rows, so the model cannot learn them: {listing(unseen)}.")
        if len(classes) == 2 and (config.positive is not None or config.rules_version >= 3):
            sizes = np.bincount(dataset.splits["train"].y).tolist()
            dataset = replace(dataset, positive=positive_class(classes, sizes, config.positive))
    elif dataset.target_scale is not None:
        least, greatest = dataset.target_scale.extent
        if least == greatest:
            warn(
                f"Every training row has the one target {least:.6g}, so there is nothing to learn, however small "
                "the errors are. Check the target, or hold out other domains."
            )
    return dataset
