"""The bands and the range of a run's images: found from the training images, and applied to all others.

An 8-bit image runs from 0 to 255. In a deeper one, the least value of the training images is black and their greatest
is white, in all bands alike. Extremes of a few images that would leave the others blank, such as a faulty pixel, do not
count. Values outside the range are clipped, and NaN is black.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.column_encoding import Encoding, ImageColumn
from shiftzoo.data.dataset import Rows
from shiftzoo.data.io.images import ImageFile, Images, refuse_faults
from shiftzoo.data.settings import DataSettings

LEAST_CONTRAST = 0.05
"""The share of the range below which an image looks blank."""


def fit_images(column: ImageColumn, train: Sequence[ImageFile]) -> ImageColumn:
    """`column` with the bands and the extent of these training images."""
    extents = np.array([file.extent for file in train if file.extent])
    bands = Counter([file.bands for file in train] or [3]).most_common(1)[0][0]
    return replace(column, bands=bands, extent=[float(extents.min()), float(extents.max())] if len(extents) else None)


def fit_range(config: DataSettings, train: Sequence[ImageFile]) -> list[float] | None:
    """The values that become black and white, or None if no image has more than 8 bits.

    They are the least and the greatest. If some images have extremes that would leave the others blank, such as a
    faulty pixel, those are clipped: the range is that of the others, with room for an extreme to stand out.
    """
    extents = np.array([file.extent for file in train if file.extent])
    if not len(extents):
        return None
    usual_low, usual_high = np.median(extents, axis=0)
    span = usual_high - usual_low
    if config.rules_version >= 3 and 0 < span < LEAST_CONTRAST * np.ptp(extents):
        reach = span / LEAST_CONTRAST / 2
        is_extreme = np.abs(extents - [usual_low, usual_high]) > reach
        extents = np.where(is_extreme, [usual_low - span, usual_high + span], extents)
    black, white = float(extents.min()), float(extents.max())
    low, high = np.median([file.bulk for file in train if file.bulk], axis=0)
    if high - low < LEAST_CONTRAST * (white - black) and high > low:
        warn(
            f"The training images hold values from {black:g} to {white:g}, but a typical one lies between {low:g} and "
            f"{high:g}, so it looks nearly blank. If the extremes are faults or marks, pass --pixel_range LOW HIGH."
        )
    return [black, white if white > black else black + max(1, abs(black))]


def resized(config: DataSettings, rows: Rows, columns: Sequence[Encoding] = ()) -> Rows:
    """`rows` with any images as the run's network takes them. `columns` is the run's preprocessing.

    A run that recorded neither bands nor a range was trained on 8-bit RGB, as Pillow makes it of any file.
    """
    if not isinstance(rows.store, Images) or config.target_resolution is None:
        return rows
    fitted = next((column for column in columns if isinstance(column, ImageColumn)), ImageColumn())
    files, pixel_range = rows.store.files_at(rows.x), config.pixel_range
    store = rows.store.resized(config.target_resolution, config.resize_scale, pixel_range)
    if fitted.bands is None and pixel_range is None:
        refuse_faults({file.path: file.picture_fault for file in files})
        return replace(rows, store=replace(store, files=()))
    refuse_faults({file.path: file.fault for file in files})
    _refuse_other_bands(files, fitted.bands or 3)
    deep = [file for file in files if file.extent]
    if pixel_range is None:
        _check_without_range(deep)
    elif fitted.extent:
        warn_if_clipped(deep, fitted.extent)
    if gaps := [file.path for file in deep if file.has_nan]:
        warn(f"Pixels that are NaN count as black, in {len(gaps):,} images: {listing(gaps, 3)}.")
    return replace(rows, store=store)


def warn_if_clipped(files: Sequence[ImageFile], usual: Sequence[float]) -> None:
    """Name the images that reach beyond the `usual` values by more than half of their span."""
    low, high = usual
    margin = (high - low) / 2
    far = [file.path for file in files if file.bulk and (file.bulk[0] < low - margin or file.bulk[1] > high + margin)]
    if far:
        warn(
            f"The model learns from pixel values of {low:g} to {high:g}, and {len(far):,} images reach far beyond "
            f"that, so they are clipped: {listing(far, 3)}. Save all images in the same units, or train with a wider "
            "--pixel_range."
        )


def _refuse_other_bands(files: Sequence[ImageFile], bands: int) -> None:
    if others := [f"{file.path} ({_bands_text(file.bands)})" for file in files if file.bands != bands]:
        raise UserError(
            f"The model's images have {_bands_text(bands)}, and these differ: {listing(others, 3)}. "
            "Give all images the same bands. Each page of a TIFF counts as a band."
        )


def _bands_text(bands: int) -> str:
    return "1 or 3 bands" if bands == 3 else f"{bands} bands"


def _check_without_range(deep: Sequence[ImageFile]) -> None:
    """No training image had more than 8 bits, so only their type says what is white in these."""
    # Such as 12-bit values in 16-bit files, which their type would make black.
    all_dark = all(file.extent and file.type_range and file.extent[1] < file.type_range[1] / 16 for file in deep)
    if unknown := [f"{file.path} (values in {file.extent})" for file in deep if all_dark or not file.fits_type_range]:
        raise UserError(
            f"The training images have 8 bits, so it is not known what is black and white in {listing(unknown, 3)}. "
            "Save those with 8 bits, or train with --pixel_range LOW HIGH."
        )
    if deep:
        warn(
            f"The training images have 8 bits, and {len(deep):,} others have more: "
            f"{listing((file.path for file in deep), 3)}. In those, white is 65535, or 1 for floats. If that is wrong, "
            "save them with 8 bits, or train with --pixel_range LOW HIGH."
        )
