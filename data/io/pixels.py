"""Decoding one image: as an 8-bit picture, or as the values and bands that its file holds.

All of a TIFF's samples, pages and channels are bands. A fourth band that is marked as alpha counts as transparency only
if it is mostly opaque or clear. In an array without names for its axes, the image is the square pair of axes, or else
the bands are the shorter of the first and last.
"""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

MAX_PIXELS = 80_000_000
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B" if np.little_endian else "16L"}
_ORIENTATION = 0x0112
_TURNS: dict[int, Callable[[NDArray[Any]], NDArray[Any]]] = {
    2: np.fliplr,
    3: lambda values: np.rot90(values, 2),
    4: np.flipud,
    5: lambda values: values.swapaxes(0, 1),
    6: lambda values: np.rot90(values, -1),
    7: lambda values: np.rot90(values, 2).swapaxes(0, 1),
    8: np.rot90,
}
"""What makes an array upright, for each orientation of EXIF and TIFF."""


def upright_rgb(image: Image.Image) -> Image.Image:
    """8-bit RGB on white. Deeper pixels are scaled by what their type can hold."""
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


def raw_values(contents: bytes) -> NDArray[Any] | None:
    """A file's values as upright height x width x bands, or None if `upright_rgb` gives all that it holds.

    A pixel that is fully transparent is infinite, and so white in any range.
    """
    values = _tiff_bands(contents) if contents.startswith(_TIFF_MARKS) else None
    if values is not None:
        return values
    with Image.open(io.BytesIO(contents)) as image:
        check_size(image.width, image.height)
        if image.mode.startswith(("I", "F")):
            return np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
        raw_mode = _raw_mode(image.tile[0][3]) if image.format in ("PNG", "TIFF") else ""
        is_tiff, is_deep = image.format == "TIFF", ";16" in raw_mode and image.mode != "CMYK"
        if not (is_deep or (is_tiff and image.mode == "RGBA")):
            return None
        values = np.asarray(ImageOps.exif_transpose(image))
    if is_deep:
        low = _low_bytes(contents)
        values = values.astype(np.uint16) << 8 | (low[..., [1, 1, 1, 3]] if raw_mode.startswith("LA") else low)
    if values.shape[2] == 3 or (is_tiff and not _is_alpha(values[..., 3])):
        return values
    return _without_alpha(values) if is_deep else None


def _is_alpha(band: NDArray[Any]) -> bool:
    """Programs mark a TIFF's fourth band as alpha by default, even infrared. Real alpha is mostly opaque or clear."""
    opaque = band == (1 if band.dtype.kind == "f" else np.iinfo(band.dtype).max)
    is_blank_picture = band.dtype == np.uint8 and not band.any()
    return bool(is_blank_picture or (opaque.any() and (opaque | (band == 0)).mean() > 0.5))


def _without_alpha(values: NDArray[Any]) -> NDArray[Any]:
    return np.where(values[..., 3:] == 0, np.float32("inf"), values[..., :3])


def _raw_mode(arguments: Any) -> str:
    return str(arguments if isinstance(arguments, str) else arguments[0])


def _low_bytes(contents: bytes) -> NDArray[np.uint8]:
    """Pillow keeps the high byte of 16-bit colour. Told that the bytes come in the other order, it keeps the low."""
    with Image.open(io.BytesIO(contents)) as image:
        tiles: list[Any] = image.tile
        for number, tile in enumerate(tiles):
            arguments = tile[3]
            channels, _, order = _raw_mode(arguments).partition(";")
            swapped = "RGBA" if channels == "LA" else f"{channels};{_OTHER_BYTE[order]}"
            parts = *tile[:3], swapped if isinstance(arguments, str) else (swapped, *arguments[1:])
            tiles[number] = getattr(tile, "_make", tuple)(parts)  # a named tuple from Pillow 11 on
        return np.asarray(ImageOps.exif_transpose(image))


def _tiff_bands(contents: bytes) -> NDArray[Any] | None:
    """Samples, pages and channels all count as bands. None leaves the file to Pillow, which has more codecs."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(contents)) as file:
        if not file.series:
            return None
        series = file.series[0]
        page = series.keyframe
        is_one_page = series.size == page.size
        if is_one_page and _suits_pillow(page):
            return None
        check_size(page.imagewidth, page.imagelength)
        if series.size > 4 * MAX_PIXELS:
            raise ValueError(f"{series.size:,} values in all its bands, and the limit is {4 * MAX_PIXELS:,}")
        values, axes = series.asarray(), str(series.axes)
        turn = _TURNS.get(page.tags.valueof(_ORIENTATION), np.asarray)
        is_colour = is_one_page and page.photometric == tifffile.PHOTOMETRIC.RGB and page.samplesperpixel == 4
        has_alpha = is_colour and any(page.extrasamples)
    if axes == "QYX":  # an array that was saved with no names for its axes
        first, middle, last = values.shape
        axes = "YXS" if middle != last and (first == middle or last < first) else "SYX"
    values = np.moveaxis(values, [axes.index("Y"), axes.index("X")], [0, 1])
    values = turn(values.reshape(*values.shape[:2], -1))
    if values.dtype.kind == "c":
        raise ValueError("its pixels are complex numbers")
    values = values.astype(np.uint8) * 255 if values.dtype == np.bool_ else values
    return _without_alpha(values) if has_alpha and _is_alpha(values[..., 3]) else values


def _suits_pillow(page: Any) -> bool:
    """Whether it is grey, or colour with at most an alpha channel, in a type that Pillow has."""
    if page.samplesperpixel == 1:
        return str(page.dtype) in ("bool", "uint8", "uint16", "int16", "int32", "float32")
    n_colours = page.samplesperpixel - len(page.extrasamples)
    has_more_bands = len(page.extrasamples) > 1 or not all(page.extrasamples)
    if has_more_bands or (page.photometric <= 1 and n_colours > 1):
        return False
    return bool(page.dtype == np.uint8 or (page.dtype == np.uint16 and page.planarconfig == 1 and n_colours > 1))


def check_size(width: int, height: int) -> None:
    """Raise a `ValueError` for an image of more than `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} pixels, and the limit is {MAX_PIXELS:,}")
