"""A folder of images, whose levels name the classes, and perhaps domains and splits.

With folders for splits, every image of a domain in `--test_domains` is a test row, and the other domains' test folders
are `id_test`. Validation folders work alike. Without one, `--val_share` of the training images serve. Without a test
folder, test rows are taken from them only if `--test_share` is changed. In `train/cat/1.png`, which has no domains,
`--test_domains test --val_domains val` makes domains of the top folders.
"""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.column_encoding import ImageColumn
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.datasets.folder_levels import Folders, infer_levels, split_named, split_within, usual_depth
from shiftzoo.data.io.images import image_files, images_under
from shiftzoo.data.settings import DataSettings
from shiftzoo.data.splits import declared_splits, split_rows


def image_folder(config: DataSettings, folder: Path) -> Dataset:
    """The images under `folder` as a dataset. `--folder_levels`, or else their names, say what the folders mean."""
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Put the images there as domain/class/file, or set --root_dir.")
    found, strays = images_under(folder)
    places = {
        path: tuple(unicodedata.normalize("NFC", part) for part in path.relative_to(folder).parts[:-1])
        for path in found
    }
    levels = _levels(config, folder, list(places.values()))
    paths = [path for path in found if len(places[path]) >= len(levels)]
    strays += [path for path in found if len(places[path]) < len(levels)]
    if strays:
        names = listing((path.relative_to(folder) for path in strays), 3)
        warn(f"Passed over {len(strays):,} files that are not images in a class's folder: {names}.")

    def named(role: str) -> list[str]:
        chosen = [level for level, other in enumerate(levels) if other == role]
        return ["/".join(places[path][level] for level in chosen) for path in paths]

    fields, codes = {}, {}
    for field, role in (("domain", "domain"), (LABEL, "class")):
        if role in levels:
            names_in_order, codes[field] = np.unique(named(role), return_inverse=True)
            fields[field] = names_in_order.tolist()
    y = codes[LABEL]
    domains, domain_names = codes.get("domain", np.zeros_like(y)), fields.get("domain", [])
    if not domain_names and (config.tests_on_domains or config.val_domains):
        raise UserError(
            f"The folders are read as {'/'.join(levels)}, so there is no domain to hold out. Leave out --test_domains "
            "and --val_domains, or say which level names the domain with --folder_levels."
        )
    declared = _splits_of(named("split")) if "split" in levels else []
    if len(set(declared)) > 1:
        splits = declared_splits(config, declared, domains, domain_names, y)
    else:
        if not (config.folder_levels or config.by_first_rules or config.train_domains):
            _refuse_training_on_splits(config, domain_names)
        splits = split_rows(config, domains, domain_names, y)
    domain_fields = ["domain"] if domain_names else []
    return Dataset.from_rows(
        np.arange(len(paths)),
        y,
        np.stack(list(codes.values()), axis=1),
        splits,
        store=image_files(paths),
        fields=fields,
        domain_fields=domain_fields,
        cell_fields=domain_fields or [LABEL],
        preprocessing=[ImageColumn(levels=levels)],
    )


def _levels(config: DataSettings, folder: Path, places: Sequence[Folders]) -> list[str]:
    if levels := config.folder_levels:
        if "class" not in levels or levels.count("split") > 1:
            raise UserError("--folder_levels needs a class, and takes one split at most, as in: domain split class.")
        deepest = max(map(len, places), default=0)
        if len(levels) > deepest:
            raise UserError(f"--folder_levels names {len(levels)} levels, and {folder} has {deepest} above its images.")
        return levels
    depth = usual_depth(places, most=2)
    if depth == 0:
        raise UserError(f"{folder} holds no tables, and no images laid out as domain/class/file or class/file.")
    if config.by_first_rules:  # such a run took the top folders as they came
        return ["domain", "class"][-depth:]
    return infer_levels(config, [place for place in places if place])


def _splits_of(names: Sequence[str]) -> list[str]:
    """The split that each of these folders' names stands for."""
    splits = {name: split_within(name) for name in set(names)}
    if unknown := sorted(name for name, split in splits.items() if split is None):
        raise UserError(
            f"These folders are not named as splits: {listing(unknown, 5)}. Call them train, val or test, move them "
            "away, or give their level another role in --folder_levels."
        )
    if "train" not in splits.values():
        raise UserError(
            f"The folders {listing(sorted(splits))} are named as splits, and none is train. Add that, or give their "
            "level another role in --folder_levels."
        )
    return [str(splits[name]) for name in names]


def _refuse_training_on_splits(config: DataSettings, domains: list[str]) -> None:
    held_out = {name.casefold() for name in (*(config.test_domains or ()), *(config.val_domains or ()))}
    splits = {name: split_named(name) for name in domains}
    fixes = [
        f"--{split}_domains {name}"
        for name, split in splits.items()
        if split in ("val", "test") and name.casefold() not in held_out
    ]
    if fixes and "train" in splits.values():
        raise UserError(
            f"The folders {listing(domains, 5)} count as domains, and all that are not held out would be trained on. "
            f"Pass {' '.join(fixes)}, or give each level its role with --folder_levels."
        )
