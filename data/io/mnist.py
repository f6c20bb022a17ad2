"""Reading MNIST's files."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError
from shiftzoo.data.io.download import Source, locate
from shiftzoo.data.settings import DataSettings

FILES = [
    Source("mnist", name, f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}", sha256)
    for name, sha256 in {
        "train-images-idx3-ubyte.gz": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "train-labels-idx1-ubyte.gz": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "t10k-images-idx3-ubyte.gz": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "t10k-labels-idx1-ubyte.gz": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    }.items()
]


def load_mnist(config: DataSettings) -> tuple[Any, Ints]:
    """All the images as uint8, the training file's first, and their digits."""
    paths = [locate(source, config) for source in FILES]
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
