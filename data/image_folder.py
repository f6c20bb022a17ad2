"""A folder of images laid out as domain/class/file, or as class/file."""

import unicodedata
from pathlib import Path

import numpy as np
import torch

from shiftzoo.core.config import Config
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.images import image_files, images_under
from shiftzoo.data.splits import split_rows

IMAGE_COLUMN = {"column": "file", "kind": "image"}


def image_folder(config: Config, folder: Path) -> Dataset:
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Put the images there as domain/class/file, or set --root_dir.")
    paths, strays = images_under(folder)
    depths = np.array([min(3, len(path.relative_to(folder).parts)) for path in paths], dtype=np.int64)
    depth = int(np.bincount(depths, minlength=1).argmax())
    if depth < 2:
        raise UserError(f"{folder} holds no tables, and no images laid out as domain/class/file or class/file.")
    strays += [path for path, own in zip(paths, depths, strict=True) if own < depth]
    paths = [path for path, own in zip(paths, depths, strict=True) if own >= depth]
    if strays:
        names = listing((path.relative_to(folder) for path in strays), 3)
        warn(f"Passed over {len(strays):,} files that are not images in a class's folder: {names}.")

    fields, codes = {}, {}
    for level, field in enumerate(["domain", LABEL][3 - depth :]):
        values = [unicodedata.normalize("NFC", path.relative_to(folder).parts[level]) for path in paths]
        names_in_order, codes[field] = np.unique(values, return_inverse=True)
        fields[field] = names_in_order.tolist()
    _refuse_training_on_splits(config, fields.get("domain", []))
    domain_fields = [field for field in fields if field != LABEL]
    return Dataset.from_rows(
        torch.arange(len(paths)),
        torch.from_numpy(codes[LABEL]),
        torch.from_numpy(np.stack(list(codes.values()), axis=1)),
        split_rows(config, codes.get("domain", 0 * codes[LABEL]), fields.get("domain", []), codes[LABEL]),
        store=image_files(paths),
        fields=fields,
        domain_fields=domain_fields,
        cell_fields=domain_fields or [LABEL],
        preprocessing=[IMAGE_COLUMN],
    )


def _refuse_training_on_splits(config: Config, domains: list[str]) -> None:
    held_out = {name.casefold() for name in (*(config.test_domains or ()), *(config.val_domains or ()))}
    flags = {"test": "--test_domains", **dict.fromkeys(["val", "valid", "validation"], "--val_domains")}
    fixes = [f"{flags[name.casefold()]} {name}" for name in domains if name.casefold() in flags.keys() - held_out]
    if fixes and "train" in map(str.casefold, domains):
        raise UserError(f"The top folders count as domains, and all would be trained on. Pass {' '.join(fixes)}.")
