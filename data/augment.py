"""Weak and strong views of a batch of inputs. Each row gets its own changes.

Views:
    weak, for images: A shift of up to an eighth. For files, a crop to 70% or more, mirrored half the time with
        `--mirror_images`.
    strong, for images: The weak view, `--randaugment_n` of RandAugment's operations (but not equalization) at random
        strengths, and a grey patch
    for tables: 5% of the values come from other rows of the batch in the weak view, and 30% in the strong one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.io.column import Mask

View = Callable[[Tensor, np.random.Generator], Tensor]
STRENGTH, GREY_CHANCE = 0.3, 0.1
"""DomainBed's greatest change of a colour's quality, and its chance that an image turns grey."""


@dataclass(frozen=True)
class TableViews:
    """Augmentation for tables: some of a row's values are replaced by those of other rows of the batch."""

    column_of_input: Ints
    """The inputs made from one column, such as a category's, are replaced together."""

    def weak(self, x: Tensor, rng: np.random.Generator) -> Tensor:
        """`x` (rows x inputs) with about 5% of its values replaced."""
        return self._swapped(x, 0.05, rng)

    def strong(self, x: Tensor, rng: np.random.Generator) -> Tensor:
        """`x` (rows x inputs) with about 30% of its values replaced."""
        return self._swapped(x, 0.3, rng)

    def _swapped(self, x: Tensor, share: float, rng: np.random.Generator) -> Tensor:
        shape = len(x), self.column_of_input.max() + 1
        source = np.where(rng.random(shape) < share, rng.integers(len(x), size=shape), np.arange(len(x))[:, None])
        return x.gather(0, torch.from_numpy(source[:, self.column_of_input]))


@dataclass(frozen=True)
class ImageViews:
    """Augmentation for images (rows x channels x height x width) with values from 0 to 1."""

    n_operations: int
    crops: bool = False
    mirrors: bool = False

    def weak(self, x: Tensor, rng: np.random.Generator) -> Tensor:
        """A shift by whole pixels of up to an eighth; or, with `crops`, a part with 70% of the area or more."""
        if self.crops:
            side = rng.uniform(0.7, 1, len(x)) ** 0.5
            return self._cropped(x, np.stack([side, side]), rng, "zeros")
        across, down = rng.uniform(-0.25, 0.25, (2, len(x)))
        return _warped(x, {(0, 2): across, (1, 2): down}, "nearest")

    def jitter(self, x: Tensor, rng: np.random.Generator, crops: bool = False) -> Tensor:
        """DomainBed's view: mirrored at random, with other colours.

        With `crops` it is first cut to 70% of the area or more, with sides in a ratio of 3/4 to 4/3.
        """
        sides = np.ones((2, len(x)))
        if crops:  # the first of ten tries that fits, or else the whole
            area, ratio = rng.uniform(0.7, 1, (10, len(x))), (4 / 3) ** rng.uniform(-1, 1, (10, len(x)))
            tries = np.sqrt([area * ratio * x.shape[2] / x.shape[3], area / ratio * x.shape[3] / x.shape[2]])
            fits = (tries <= 1).all(0)
            sides = np.where(fits.any(0), tries[:, fits.argmax(0), np.arange(len(x))], 1)
        x = self._cropped(x, sides, rng, "border")
        return jittered(x, rng) if x.shape[1] == 3 else x

    def strong(self, x: Tensor, rng: np.random.Generator) -> Tensor:
        """The weak view, then RandAugment's operations at random strengths, then a grey patch."""
        x = self.weak(x, rng)
        for _ in range(self.n_operations):
            chosen = rng.integers(len(_OPERATIONS), size=len(x))
            strengths = x.new_tensor(rng.random((len(x), 1, 1, 1)))
            for operation in np.unique(chosen):
                rows = _positions(chosen == operation)
                x[rows] = _OPERATIONS[operation](x[rows], strengths[rows])
        sides = torch.from_numpy(rng.uniform(0, 0.5, len(x)))
        return x.masked_fill(boxes(x, sides, torch.from_numpy(rng.random((len(x), 2)))), 0.5)

    def _cropped(self, x: Tensor, sides: Floats, rng: np.random.Generator, padding: str) -> Tensor:
        """A part of each image from a random place, at full size. `sides` has its shares of the width and height."""
        sign = rng.choice([-1, 1], len(x)) if self.mirrors else 1
        across, down = rng.uniform(sides - 1, 1 - sides)
        return _warped(x, {(0, 0): sign * sides[0], (1, 1): sides[1], (0, 2): across, (1, 2): down}, padding=padding)


Views = TableViews | ImageViews


def boxes(x: Tensor, sides: Tensor, centres: Tensor) -> Tensor:
    """A mask of one box in each row of `x`, over its last `centres.shape[1]` dimensions.

    Sides and centres are shares of the whole, and a box is clipped at the edges.
    """
    mask = torch.ones(len(x), *[1] * (x.ndim - 1), dtype=torch.bool, device=x.device)
    for dim, centre in enumerate(centres.T, start=x.ndim - centres.shape[1]):
        places = (torch.arange(x.shape[dim], device=x.device) + 0.5) / x.shape[dim]
        inside = (places - centre.unsqueeze(1)).abs() < sides.unsqueeze(1) / 2
        mask = mask & inside.reshape(len(x), *(-1 if other == dim else 1 for other in range(1, x.ndim)))
    return mask


def _positions(mask: Mask) -> Tensor:
    return torch.from_numpy(np.flatnonzero(mask))


def _warped(
    x: Tensor, entries: dict[tuple[int, int], Tensor | Floats], mode: str = "bilinear", padding: str = "zeros"
) -> Tensor:
    """`entries` replace those of the identity in each row's 2 x 3 affine matrix."""
    matrices = torch.eye(2, 3, dtype=x.dtype).repeat(len(x), 1, 1)
    for (i, j), values in entries.items():
        matrices[:, i, j] = torch.as_tensor(values).flatten()
    return F.grid_sample(
        x, F.affine_grid(matrices, list(x.shape), align_corners=False), mode, padding, align_corners=False
    )


def _rotated(x: Tensor, strength: Tensor) -> Tensor:
    angle = torch.deg2rad(60 * strength - 30)
    return _warped(x, {(0, 0): angle.cos(), (0, 1): -angle.sin(), (1, 0): angle.sin(), (1, 1): angle.cos()})


def _stretched_to_full_range(x: Tensor, strength: Tensor) -> Tensor:
    low, high = x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
    return torch.where(high > low, (x - low) / (high - low), x)


def _posterized(x: Tensor, strength: Tensor) -> Tensor:
    levels = 2 ** (4 + 4 * strength).round()
    return (x * levels).floor() / levels


def _faded_to(plain: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, strength: x.lerp(plain(x), 0.05 + 0.9 * strength)


_OPERATIONS: list[Callable[[Tensor, Tensor], Tensor]] = [
    lambda x, strength: x,
    _rotated,
    lambda x, strength: _warped(x, {(0, 1): 0.6 * strength - 0.3}),
    lambda x, strength: _warped(x, {(1, 0): 0.6 * strength - 0.3}),
    lambda x, strength: _warped(x, {(0, 2): 1.2 * strength - 0.6}),
    lambda x, strength: _warped(x, {(1, 2): 1.2 * strength - 0.6}),
    lambda x, strength: torch.where(x > strength, 1 - x, x),
    _stretched_to_full_range,
    _posterized,
    _faded_to(torch.zeros_like),
    _faded_to(lambda x: x.mean((1, 2, 3), keepdim=True)),
    _faded_to(lambda x: x.mean(1, keepdim=True)),
    _faded_to(lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)),
]


def jittered(x: Tensor, rng: np.random.Generator) -> Tensor:
    """Each image with its own changes of brightness, contrast, saturation and hue, in its own order. Some turn grey."""
    x = x.clone()
    amounts = x.new_tensor(rng.uniform(-STRENGTH, STRENGTH, (len(CHANGES), len(x), 1, 1, 1)))
    for turn in rng.random((len(CHANGES), len(x))).argsort(0):
        for number, change in enumerate(CHANGES):
            rows = _positions(turn == number)
            x[rows] = change(x[rows], amounts[number, rows]).clamp_(0, 1)
    greyed = _positions(rng.random(len(x)) < GREY_CHANCE)
    x[greyed] = grey(x[greyed])
    return x


def grey(x: Tensor) -> Tensor:
    """The luminance, as rows x 1 x height x width."""
    return 0.2989 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]


def brightness(x: Tensor, amount: Tensor) -> Tensor:
    """Further from black, by the factor 1 + `amount`."""
    return x * (1 + amount)


def contrast(x: Tensor, amount: Tensor) -> Tensor:
    """Further from the image's mean luminance, by the factor 1 + `amount`."""
    return x.lerp(grey(x).mean((2, 3), keepdim=True), -amount)


def saturation(x: Tensor, amount: Tensor) -> Tensor:
    """Further from each pixel's luminance, by the factor 1 + `amount`."""
    return x.lerp(grey(x), -amount)


def hue(x: Tensor, amount: Tensor) -> Tensor:
    """Turned by `amount` of the whole circle of hues."""
    red, green, blue = x.split(1, dim=1)
    value = x.amax(1, keepdim=True)
    chroma = value - x.amin(1, keepdim=True)
    of_green_or_blue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, of_green_or_blue) / chroma.clamp(min=1e-12) + 6 * amount
    places = (sixths + x.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6
    return value - chroma * torch.minimum(places, 4 - places).clamp(0, 1)


CHANGES = (brightness, contrast, saturation, hue)
