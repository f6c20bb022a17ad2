"""Telling what each level of a folder of images names: a domain, a split, a class or something else."""

import re
from collections import Counter
from collections.abc import Sequence

from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.settings import DataSettings
from shiftzoo.data.splits import SPLIT_NAMES

Folders = tuple[str, ...]
"""The folders above one image, from the top."""


def split_named(name: str) -> str | None:
    """The split that a name stands for: `Testing` is test."""
    return SPLIT_NAMES.get(re.sub(r"[\s-]+", "_", name.strip().casefold()))


def split_within(name: str) -> str | None:
    """`split_named(name)`, or else the one split among the words of a name such as `seg_train` or `val2017`."""
    splits = {split_named(word) for word in re.split(r"[\W\d_]+", name)} - {None}
    return split_named(name) or (splits.pop() if len(splits) == 1 else None)


def usual_depth(places: Sequence[Folders], most: int | None = None) -> int:
    """The commonest number of folders above an image. Any number past `most` counts as that."""
    counts = Counter(len(place[:most]) for place in places)
    return min(counts, key=lambda depth: (-counts[depth], depth), default=0)


def infer_levels(config: DataSettings, places: Sequence[Folders]) -> list[str]:
    """The role of each level, given the folders of every image."""
    depth = usual_depth(places)
    kept = sorted({place[:depth] for place in places if len(place) >= depth})
    names = [sorted(set(level)) for level in zip(*kept, strict=True)]
    roles = ["other"] * depth
    marked = [level for level in range(depth) if _are_splits(names[level])]
    named = [level for level in range(depth) if level not in marked]
    if len(named) > 2:  # a level with one name, such as `images`, tells nothing apart
        named = [level for level in named if len(names[level]) > 1]
    if not 1 <= len(named) <= 2 or any(len({split_within(row[level]) for level in marked}) > 1 for row in kept):
        raise _unexplained(names)
    roles[named[0]] = "domain"
    roles[named[-1]] = "class"  # a lone level is the class
    if marked:
        roles[marked[0]] = "split"

    classes = names[named[-1]]
    if _has_train_and_other_split(classes):
        raise _unexplained(names, f"The folders {listing(classes, 5)} mix splits with other names")
    if len(named) == 2 and marked and _has_train_and_other_split(names[named[0]]):
        raise _unexplained(names, "Two levels of folders name splits")
    if len(named) == 2 and len(names[named[0]]) > 1:
        pairs = {(place[named[0]], place[named[1]]) for place in kept}
        if depth > 2 and len(classes) in (1, len(pairs)):
            raise _unexplained(names)
        if len(classes) == len(pairs):
            doubt = (
                f"No folder such as {listing(classes, 4)} occurs under two of the top folders, so it is not clear "
                "which level names the classes. If the top folders do, pass --folder_levels class other; if they are "
                "domains, --folder_levels domain class."
            )
            if config.rules_version >= 3:
                raise UserError(doubt)
            warn(f"The folders are read as domain/class. {doubt}")
    if deeper := [place for place in places if len(place) > depth]:
        for place in deeper:
            if any(split_named(name) for level, name in enumerate(place) if level not in marked):
                raise _unexplained(names, f"{'/'.join(place)} lies deeper than most folders, and names a split")
        warn(
            f"{len(deeper):,} images lie deeper than the others, and count with the folder above them: "
            f"{listing(dict.fromkeys(map('/'.join, deeper)), 3)}. "
            f"If that is right, --folder_levels {' '.join(roles)} says so."
        )
    # --test_domains test names a split's folder, which then serves as a domain.
    holds_out = config.tests_on_domains or config.val_domains
    return ["domain" if role == "split" and holds_out and "domain" not in roles else role for role in roles]


def _are_splits(names: Sequence[str]) -> bool:
    if all(map(split_named, names)):
        return True
    splits = list(map(split_within, names))
    return all(splits) and "train" in splits and len(set(splits)) == len(names) > 1


def _has_train_and_other_split(names: Sequence[str]) -> bool:
    return {"train"} < set(map(split_named, names)) - {None}


def _unexplained(names: Sequence[Sequence[str]], cause: str = "It is not clear what the folders name") -> UserError:
    levels = "; ".join(f"level {number} has {listing(level, 3)}" for number, level in enumerate(names, start=1))
    example = ["domain", "class", *["other"] * len(names)][: len(names)] if len(names) > 1 else ["split", "class"]
    return UserError(
        f"{cause}: {levels}. Give each level its role, from domain, split, class and other, "
        f"as in --folder_levels {' '.join(example)}."
    )
