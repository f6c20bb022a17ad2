"""Images, read from their files a batch at a time."""

import io
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from tqdm import tqdm

from shiftzoo.core.arrays import Floats, Ints, input_type
from shiftzoo.core.errors import UserError, listing
from shiftzoo.data.io.cache import Cache
from shiftzoo.data.io.pixels import check_size, raw_values, upright_rgb
from shiftzoo.data.store import Store, digest

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
KEPT_BYTES = 256 << 20
"""How much of a split's resized images stays in memory."""
N_THREADS = min(8, os.cpu_count() or 1)
N_SAMPLED = 10_000


@dataclass(frozen=True)
class ImageFile:
    """What the check of a file found."""

    path: Path
    digest: str = ""
    bands: int = 3
    """The channels that the network gets. A grey image has three equal ones."""
    type_range: Sequence[float] | None = None
    """What is black and white for its type of pixel, unless it is an ordinary 8-bit picture."""
    extent: Sequence[float] | None = None
    """Its least and greatest value, if it has more than 8 bits."""
    bulk: Sequence[float] | None = None
    """The 1st and 99th percentile of those values."""
    has_nan: bool = False
    fault: str | None = None
    """Why its values cannot be read."""
    picture_fault: str | None = None
    """Why Pillow cannot make an 8-bit picture of it."""

    @property
    def fits_type_range(self) -> bool:
        """Whether all its values lie between its type's black and white."""
        (low, high), (black, white) = self.extent or (0, 0), self.type_range or (0, 0)
        return black <= low and high <= white


@dataclass
class Images(Store):
    """A store of images. `read` gives values from 0 to 1, of shape rows x bands x `size`."""

    reads_ahead = True

    open: Callable[[int], Image.Image]
    contents: list[str]
    size: tuple[int, int] = (64, 64)
    zoom: float | None = None
    """With a number, the central square is taken, and enlarged by that much. Otherwise the image is stretched."""
    augmented: bool = False
    """Whether training takes weak views of them by default."""
    _kept: dict[int, Any] = field(default_factory=dict)
    files: Sequence[ImageFile] = ()
    """By position. Without them, every image is what `open` gives, as 8-bit RGB."""
    pixel_range: Sequence[float] | None = None
    """What is black and white in images of more than 8 bits. Otherwise their type decides."""

    def resized(self, size: Sequence[int], zoom: float | None, pixel_range: Sequence[float] | None = None) -> "Images":
        """The same images, to be read at another size, zoom and range."""
        return replace(self, size=(size[0], size[-1]), zoom=zoom, pixel_range=pixel_range, _kept={})

    def files_at(self, positions: Ints) -> list[ImageFile]:
        """What is known of the files at `positions`; nothing if the images do not come from checked files."""
        return [self.files[position] for position in positions.tolist()] if self.files else []

    def read(self, positions: Ints) -> Floats:
        wanted = positions.tolist()
        missing = list(dict.fromkeys(position for position in wanted if position not in self._kept))
        with ThreadPoolExecutor(N_THREADS) as threads:
            fresh = dict(zip(missing, threads.map(self._pixels, missing), strict=True))
        pixels = np.stack([fresh[position] if position in fresh else self._kept[position] for position in wanted])
        if len(self._kept) * pixels[0].nbytes < KEPT_BYTES:
            self._kept |= fresh
        return np.asarray(np.divide(pixels.transpose(0, 3, 1, 2), 255, dtype=input_type(), order="C"))

    def digests(self) -> list[str]:
        return self.contents

    def recipe(self) -> str:
        return f"{self.size} {self.zoom} {self.pixel_range}" if self.files else f"{self.size} {self.zoom}"

    def _pixels(self, position: int) -> NDArray[Any]:
        """Height x width x bands, from 0 to 255: bytes for a picture, and floats for anything else."""
        file = self.files[position] if self.files else None
        if file is None or file.type_range is None:
            with self.open(position) as opened:
                return self._fitted(upright_rgb(opened))
        values = raw_values(file.path.read_bytes())
        if values is None:
            raise UserError(f"{file.path} has changed since it was checked. Start again.")
        if self.pixel_range is None and values.dtype.kind == "f" and not file.fits_type_range:
            raise UserError(f"{file.path} holds floats outside 0 to 1. Say what is black and white with --pixel_range.")
        black, white = self.pixel_range if self.pixel_range and file.extent else file.type_range
        bands = []
        for band in np.moveaxis(values, 2, 0):
            scaled = np.nan_to_num(((band.astype(np.float64) - black) * (255 / (white - black))).clip(0, 255))
            bands.append(self._fitted(Image.fromarray(np.ascontiguousarray(scaled, np.float32))))
        return np.stack(bands * (file.bands // len(bands)), axis=2)

    def _fitted(self, image: Image.Image) -> NDArray[Any]:
        box = None
        if self.zoom is not None:
            half = min(image.size) / self.zoom / 2
            box = image.width / 2 - half, image.height / 2 - half, image.width / 2 + half, image.height / 2 + half
        return np.asarray(image.resize(self.size[::-1], Image.Resampling.BILINEAR, box))


def image_files(paths: Sequence[Path]) -> Images:
    """A store of these images. Files not yet checked are decoded here, so that a bad one is named before training."""
    if absent := [path for path in paths if not path.is_file()]:
        raise UserError(f"These image files do not exist: {listing(absent, 3)}. Mend their paths.")
    cache = Cache("checked images 2")
    keys = [_cache_key(path) for path in paths]
    known = {key: json.loads(facts) for key, facts in cache.get(keys).items()}
    new = {key: path for key, path in zip(keys, paths, strict=True) if key not in known}
    with ThreadPoolExecutor(N_THREADS) as threads:
        checks = threads.map(_checked, new.values())
        with_bar = tqdm(checks, "Checking images", len(new), disable=None, leave=False, delay=1)
        found = dict(zip(new, with_bar, strict=True))
    cache.put({key: json.dumps(facts).encode() for key, facts in found.items() if "fault" not in facts})
    known |= found
    files = [ImageFile(path, **known[key]) for key, path in zip(keys, paths, strict=True)]
    refuse_faults({file.path: file.picture_fault and file.fault for file in files})
    contents = [file.digest for file in files]
    return Images(lambda position: Image.open(paths[position]), contents, augmented=True, files=files)


def _cache_key(path: Path) -> str:
    stat = path.stat()
    return digest(f"{path.absolute()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}".encode(errors="replace"))


def refuse_faults(faults: dict[Path, str | None]) -> None:
    """Raise a `UserError` that names the files whose fault is not None, if there are any."""
    if named := [f"{path} ({fault})" for path, fault in faults.items() if fault]:
        raise UserError(f"These images cannot be used: {listing(named, 5)}. Replace or remove them.")


def _checked(path: Path) -> dict[str, Any]:
    """The fields of an `ImageFile`. Both ways of reading are tried, since a stored run may use either."""
    try:
        contents = path.read_bytes()
    except OSError as error:
        return {"fault": str(error), "picture_fault": str(error)}
    facts: dict[str, Any] = {"digest": digest(contents)}
    try:
        values = raw_values(contents)
        if values is not None:
            facts |= _measured(values)
    except Exception as error:  # each decoder has errors of its own
        facts["fault"] = _cause(error)
    try:
        with Image.open(io.BytesIO(contents)) as image:
            check_size(*image.size)
            upright_rgb(image)
    except Exception as error:
        facts["picture_fault"] = _cause(error)
        if "type_range" not in facts:
            facts.setdefault("fault", _cause(error))
    return facts


def _cause(error: Exception) -> str:
    return "not an image" if isinstance(error, UnidentifiedImageError) else str(error) or type(error).__name__


def _measured(values: NDArray[Any]) -> dict[str, Any]:
    bands = 3 if values.shape[2] == 1 else values.shape[2]
    if values.dtype == np.uint8:
        return {"bands": bands, "type_range": [0, 255]}
    finite = values[np.isfinite(values)]
    finite = finite if finite.size else np.zeros(1)
    sample = finite[np.random.default_rng(0).integers(finite.size, size=N_SAMPLED)].astype(np.float64)
    return {
        "bands": bands,
        "type_range": [0, 1 if values.dtype.kind == "f" else 65535],
        "extent": [float(finite.min()), float(finite.max())],
        "bulk": np.percentile(sample, [1, 99]).tolist(),
        "has_nan": bool(np.isnan(values).any()),
    }


def images_under(folder: Path) -> tuple[list[Path], list[Path]]:
    """The image files at any depth, in order, and the other files. Hidden files and folders are neither."""
    files, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in seen and Path(parent).parent.resolve().is_relative_to(real):  # a link to a folder above it
            folders.clear()
            continue
        seen.add(real)
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    files.sort(key=lambda path: path.parts)
    images = [path for path in files if path.suffix.lower() in SUFFIXES]
    return images, [path for path in files if path.suffix.lower() not in SUFFIXES]
