"""Random changes to the colours of a batch of RGB images, by the definitions of torchvision's `ColorJitter`."""

import numpy as np
import torch
from torch import Tensor

STRENGTH, GREY_CHANCE = 0.3, 0.1
"""DomainBed's."""


def jittered(x: Tensor, rng: np.random.Generator) -> Tensor:
    """Each image with its own changes of brightness, contrast, saturation and hue, in its own order. Some turn grey."""
    x, amounts = x.clone(), torch.from_numpy(rng.uniform(-STRENGTH, STRENGTH, (len(CHANGES), len(x), 1, 1, 1))).to(x)
    for turn in rng.random((len(CHANGES), len(x))).argsort(0):
        for number, change in enumerate(CHANGES):
            rows = torch.from_numpy(np.flatnonzero(turn == number))
            x[rows] = change(x[rows], amounts[number, rows]).clamp_(0, 1)
    greyed = torch.from_numpy(np.flatnonzero(rng.random(len(x)) < GREY_CHANCE))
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
