"""Images, read from their files a batch at a time."""

import dataclasses
import io
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor
from tqdm import tqdm

from shiftzoo.core.errors import UserError, listing
from shiftzoo.data.cache import Cache
from shiftzoo.data.store import Store, digest

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
MAX_PIXELS = 80_000_000
KEPT_BYTES = 256 << 20
"""How much of a split's resized images stays in memory."""
N_THREADS = min(8, os.cpu_count() or 1)


@dataclass
class Images(Store):
    """Gives RGB values from 0 to 1, of shape rows x 3 x `size`."""

    open: Callable[[int], Image.Image]
    contents: list[str]
    size: tuple[int, int] = (64, 64)
    zoom: float | None = None
    """With a number, the central square is taken, and enlarged by that much. Otherwise the image is stretched."""
    augmented: bool = False
    """Whether training takes weak views of them by default."""
    _kept: dict[int, Any] = field(default_factory=dict)

    def resized(self, size: Sequence[int], zoom: float | None) -> "Images":
        return dataclasses.replace(self, size=(size[0], size[-1]), zoom=zoom, _kept={})

    reads_ahead = True

    def read(self, positions: Tensor) -> Tensor:
        wanted = positions.tolist()
        missing = list(dict.fromkeys(position for position in wanted if position not in self._kept))
        with ThreadPoolExecutor(N_THREADS) as threads:
            fresh = dict(zip(missing, threads.map(self._pixels, missing), strict=True))
        if len(self._kept) * 3 * self.size[0] * self.size[1] < KEPT_BYTES:
            self._kept |= fresh
        pixels = np.stack([fresh[position] if position in fresh else self._kept[position] for position in wanted])
        return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255

    def digests(self) -> list[str]:
        return self.contents

    def recipe(self) -> str:
        return f"{self.size} {self.zoom}"

    def _pixels(self, position: int) -> Any:
        with self.open(position) as opened:
            image = _upright_rgb(opened)
        box = None
        if self.zoom is not None:
            half = min(image.size) / self.zoom / 2
            box = image.width / 2 - half, image.height / 2 - half, image.width / 2 + half, image.height / 2 + half
        return np.asarray(image.resize(self.size[::-1], Image.Resampling.BILINEAR, box))


def _upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        values = np.asarray(image)
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError("its pixels are floats outside 0 to 1")
        image = Image.fromarray((255 * values).round().astype(np.uint8))
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        image = Image.fromarray((np.asarray(image).clip(0, 65535) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def image_files(paths: Sequence[Path]) -> Images:
    """Reads every file that it has not checked before, so that a bad one is named now and not in some epoch."""
    if absent := [path for path in paths if not path.is_file()]:
        raise UserError(f"These image files do not exist: {listing(absent, 3)}. Mend their paths.")
    cache = Cache("checked images")
    keys = [
        digest(
            f"{path.absolute()} {(it := path.stat()).st_size} {it.st_mtime_ns} {it.st_ctime_ns}".encode(
                errors="replace"
            )
        )
        for path in paths
    ]
    known = cache.get(keys)
    new = {key: path for key, path in zip(keys, paths, strict=True) if key not in known}
    with ThreadPoolExecutor(N_THREADS) as threads:
        checks = tqdm(
            threads.map(_checked, new.values()), "Checking images", len(new), disable=None, leave=False, delay=1
        )
        outcomes = dict(zip(new, checks, strict=True))
    sound = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, bytes)}
    cache.put(sound)
    if faults := [f"{new[key]} ({outcome!s})" for key, outcome in outcomes.items() if key not in sound]:
        raise UserError(f"These images cannot be used: {listing(faults, 5)}. Replace or remove them.")
    known |= sound
    return Images(lambda position: Image.open(paths[position]), [known[key].decode() for key in keys], augmented=True)


def _checked(path: Path) -> bytes | str:
    """The digest of a sound image, or what is wrong with it."""
    try:
        contents = path.read_bytes()
        with Image.open(io.BytesIO(contents)) as image:
            if image.width * image.height > MAX_PIXELS:
                return f"{image.width} x {image.height} pixels, and the limit is {MAX_PIXELS:,}"
            _upright_rgb(image)
    except UnidentifiedImageError:
        return "not an image"
    except Exception as error:  # each of Pillow's decoders has errors of its own
        return str(error)
    return digest(contents).encode()


def images_under(folder: Path) -> tuple[list[Path], list[Path]]:
    """The image files at any depth, in order, and the other files. Hidden files and folders are neither."""
    files, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        looped = (real := Path(parent).resolve()) in seen and real in Path(parent).parent.resolve().joinpath(
            "x"
        ).parents
        seen.add(real)
        folders[:] = [] if looped else [name for name in folders if not name.startswith((".", "__MACOSX"))]
        files += [] if looped else [Path(parent, name) for name in names if not name.startswith(".")]
    files.sort(key=lambda path: path.parts)
    return [p for p in files if p.suffix.lower() in SUFFIXES], [p for p in files if p.suffix.lower() not in SUFFIXES]
