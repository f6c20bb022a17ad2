"""Shifts made from handwritten digits: scikit-learn's 1,797 small ones, and MNIST.

Datasets:
    colored_digits: The colour equals the label in 98%, 95% and 92% of the three training domains' rows, and in half of
        the others. One label in ten is flipped, so no model can expect more than 90%. Without that noise, ERM outgrows
        much of the shortcut.
    colored_mnist: DomainBed's form, which flips one label in four
    irm_mnist: The IRM paper's form: every second pixel of MNIST's training file, with 50,000 images to train and 10,000
        to test. The paper has no validation rows. Here they are MNIST's test file, coloured like the training domains.
"""

import gzip
import math
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError
from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.io.download import Source, locate
from shiftzoo.data.settings import DataSettings
from shiftzoo.data.splits import finished, split_rows

ANGLES = (0, 15, 30, 45, 60, 75)
Chance = Annotated[float, "[0, 1]"]
MNIST_FILES = [
    Source("mnist", name, f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}", sha256)
    for name, sha256 in {
        "train-images-idx3-ubyte.gz": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "train-labels-idx1-ubyte.gz": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "t10k-images-idx3-ubyte.gz": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "t10k-labels-idx1-ubyte.gz": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    }.items()
]


def colored_digits(config: DataSettings, *, label_noise: Chance = 0.1) -> Dataset:
    """Two thirds of the digits form three training domains. In the rest, colour says nothing of the label.

    The label noise makes colour a better predictor than shape in training. Without it, ERM outgrows the shortcut.
    """
    images, digits = _small_digits()
    sixth = _random_parts(len(digits), 6, config)
    in_training = sixth < 4
    domains = np.full(len(digits), 3)
    domains[in_training] = _random_parts(int(in_training.sum()), 3, config)
    members = {"train": in_training, "val": sixth == 4, "test": sixth == 5}
    splits = finished(config, {name: np.flatnonzero(mask) for name, mask in members.items()})
    return _colored(config, images, digits >= 5, domains, (0.98, 0.95, 0.92, 0.5), label_noise, splits)


def colored_mnist(config: DataSettings, *, label_noise: Chance = 0.25) -> Dataset:
    """DomainBed's form: the label is noisy, so colour predicts it better than shape does in two domains of three."""
    images, digits = load_mnist(config)
    return _colored(config, images, digits >= 5, _random_parts(len(digits), 3, config), (0.9, 0.8, 0.1), label_noise)


def irm_mnist(config: DataSettings, *, label_noise: Chance = 0.25, color: bool = True) -> Dataset:
    """The IRM paper's form, made from MNIST's training file: its last sixth is the test split.

    The paper has no validation rows. Here they are MNIST's test file, coloured like the two training domains.
    """
    images, digits = load_mnist(config)
    n_train, n_test = len(digits) * 5 // 7, len(digits) // 7
    train, test, val = np.split(np.arange(len(digits)), [n_train, n_train + n_test])
    domains = np.full(len(digits), 2)
    for rows in (train, val):
        domains[rows] = _random_parts(len(rows), 2, config)
    splits = finished(config, {"train": train, "val": val, "test": test})
    dataset = _colored(config, images[:, ::2, ::2], digits < 5, domains, (0.8, 0.9, 0.1), label_noise, splits)
    return dataset if color else dataset.with_rows(lambda rows: replace(rows, x=rows.x.max(1, keepdims=True)))


def rotated_digits(config: DataSettings) -> Dataset:
    """scikit-learn's digits in six domains, each turned by one of `ANGLES`."""
    return _rotated(config, *_small_digits())


def rotated_mnist(config: DataSettings) -> Dataset:
    """MNIST in six domains, each turned by one of `ANGLES`."""
    return _rotated(config, *load_mnist(config))


def _small_digits() -> tuple[Any, Ints]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return (digits.images * 255 / 16).round().astype(np.uint8), digits.target.astype(np.int64)


def _random_parts(n_rows: int, n_parts: int, config: DataSettings) -> Ints:
    """Give each row to one of `n_parts` equal parts, so that no image is in two domains."""
    return stream(config.split_seed, "deal", n_parts).permutation(n_rows) % n_parts


def _colored(
    config: DataSettings,
    images: Any,
    truth: Any,
    domains: Ints,
    agreement: tuple[float, ...],
    label_noise: float,
    splits: dict[str, Ints] | None = None,
) -> Dataset:
    """The label is the `truth`, with noise. The colour equals the label with the domain's chance."""
    rng = stream(config.split_seed, "colour")
    y = (truth ^ (rng.random(len(truth)) < label_noise)).astype(np.int64)
    color = y ^ (rng.random(len(y)) >= np.array(agreement)[domains])
    x = images[:, None] * np.eye(2, dtype=np.uint8)[color, :, None, None]
    names = [f"agree{round(100 * chance)}" for chance in agreement]
    return Dataset.from_rows(
        x,
        y,
        np.stack([domains, color, y], axis=1),
        splits or split_rows(config, domains, names, y),
        fields={"domain": names, "color": ["red", "green"], LABEL: ["0", "1"]},
        domain_fields=["domain"],
        cell_fields=["color", LABEL],
    )


def _rotated(config: DataSettings, images: Any, digits: Ints) -> Dataset:
    domains = _random_parts(len(digits), len(ANGLES), config)
    x = images[:, None].copy()
    for domain, angle in enumerate(ANGLES):
        x[domains == domain] = rotate(torch.from_numpy(x[domains == domain]), angle).numpy()
    names = [str(angle) for angle in ANGLES]
    return Dataset.from_rows(
        x,
        digits,
        np.stack([domains, digits], axis=1),
        split_rows(config, domains, names, digits),
        fields={"angle": names, LABEL: [str(digit) for digit in range(10)]},
        domain_fields=["angle"],
        cell_fields=["angle"],
    )


def rotate(images: Tensor, degrees: float) -> Tensor:
    """Turn square uint8 images (rows x 1 x height x width) anticlockwise, interpolating bilinearly."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    turn = torch.tensor([[[cos, -sin, 0], [sin, cos, 0]]], dtype=torch.float64)
    as_channels = images.transpose(0, 1).double()
    grid = F.affine_grid(turn, list(as_channels.shape), align_corners=False)
    return F.grid_sample(as_channels, grid, align_corners=False).transpose(0, 1).round().to(torch.uint8)


def load_mnist(config: DataSettings) -> tuple[Any, Ints]:
    """All the images as uint8, the training file's first, and their digits."""
    paths = [locate(source, config) for source in MNIST_FILES]
    images, digits = [read_idx(path, 3) for path in paths[::2]], [read_idx(path, 1) for path in paths[1::2]]
    if list(map(len, images)) != list(map(len, digits)) or images[0].shape[1:] != images[1].shape[1:]:
        raise UserError(f"The files in {paths[0].parent} do not belong together. Delete them and pass --download.")
    return np.concatenate(images), np.concatenate(digits).astype(np.int64)


def read_idx(path: Path, ndim: int) -> Any:
    """An IDX file of bytes: a 4-byte signature, a big-endian size for each dimension, then the values."""
    try:
        contents = gzip.decompress(path.read_bytes())
        signature, *shape = struct.unpack_from(f">{1 + ndim}I", contents)
        values = np.frombuffer(contents, np.uint8, offset=4 * (1 + ndim))
        if signature == 0x800 + ndim and len(values) == math.prod(shape):
            return values.reshape(shape)
    except (OSError, EOFError, zlib.error, struct.error):
        pass
    raise UserError(f"{path} is damaged or is not an MNIST file. Delete it and pass --download.")
