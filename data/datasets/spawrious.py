"""Spawrious: four breeds of dog, whose backgrounds give the breed away in training only (Lynch et al. 2023).

The images lie in `{0,1}/background/breed/` in `--root_dir`. The domains are those that DomainBed makes of them.

Files are taken in the order of their names, where DomainBed takes them as the disk lists them.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np

from shiftzoo.core.errors import UserError
from shiftzoo.data.column_encoding import ImageColumn
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.io.images import image_files, images_under
from shiftzoo.data.settings import DataSettings
from shiftzoo.data.splits import split_rows

DOMAINS = ["Test", "SC_group_1", "SC_group_2"]
BREEDS = ["bulldog", "dachshund", "labrador", "corgi"]
VARIANTS = {
    "O2O_easy": ("desert jungle dirt snow", "dirt snow desert jungle", "beach"),
    "O2O_medium": ("mountain beach dirt jungle", "jungle dirt beach snow", "desert"),
    "O2O_hard": ("jungle mountain snow desert", "mountain snow desert jungle", "beach"),
    "M2M_easy": ("desert mountain dirt jungle", "dirt jungle mountain desert", None),
    "M2M_medium": ("beach snow mountain desert", "desert mountain beach snow", None),
    "M2M_hard": ("dirt jungle snow beach", "snow beach dirt jungle", None),
}
"""The background of each of `BREEDS` in training and in testing, and the one that all share in training."""
_SHARES = (0.97, 0.87)
"""Of a breed's images in each training domain that have its own background, if the rest have the shared one."""


def spawrious(variant: str, config: DataSettings, *, per_class: Annotated[int, "[1, inf)"] = 3168) -> Dataset:
    """One of `VARIANTS`, with `per_class` images of each breed in each training domain. Files are taken by name."""
    rows = []
    for domain, number, background, breed, count in _folders(variant, per_class):
        folder = Path(config.root_dir, str(number), background, breed)
        found = images_under(folder)[0]
        if len(found) < (1 if count is None else count):
            raise UserError(
                f"{folder} has {len(found):,} images, and {variant} takes {count or 'all'}. Point --root_dir at the "
                "folder that holds Spawrious's 0 and 1, or lower --dataset_kwargs per_class."
            )
        rows += [(path, domain, background, sorted(BREEDS).index(breed)) for path in found[:count]]
    paths, domains, backgrounds, y = map(np.array, zip(*rows, strict=True))
    background_names, background_codes = np.unique(backgrounds, return_inverse=True)
    return Dataset.from_rows(
        np.arange(len(paths)),
        y,
        np.stack([domains, background_codes, y], axis=1),
        split_rows(config, domains, DOMAINS, y),
        store=image_files(list(paths)),
        fields={"domain": DOMAINS, "background": background_names.tolist(), LABEL: sorted(BREEDS)},
        domain_fields=["domain"],
        cell_fields=["background", LABEL],
        preprocessing=[ImageColumn()],
    )


def _folders(variant: str, per_class: int) -> Iterator[tuple[int, int, str, str, int | None]]:
    """The domain, top folder, background and breed of each folder, and how many images it gives, or None for all."""
    training, testing, shared = VARIANTS[variant]
    for domain, half in ((0, 0), (0, 1), (1, 0), (2, 1)):
        backgrounds = (training if domain else testing).split()
        own = int(_SHARES[half] * per_class) if shared else per_class
        for i, breed in enumerate(BREEDS):
            # One to one, the second half comes from the second folder. Many to many, two breeds swap backgrounds.
            number, place = (half, i) if shared else (0, i ^ half)
            yield domain, number, backgrounds[place], breed, own if domain else None
        if domain and shared:
            yield from ((domain, half, shared, breed, per_class - own) for breed in BREEDS)
