"""The `found_*` files: what an algorithm, or the monitor of rows, has to show once training is over."""

import io

import torch
from torch.nn import functional as F

from shiftzoo.algorithms import Picture
from shiftzoo.algorithms.base.algorithm import Tables
from shiftzoo.algorithms.group_algorithm import GroupAlgorithm
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.runs.csv_text import csv_bytes
from shiftzoo.training.experiment import Experiment

TILE = 64
"""Smaller images are enlarged to about this many pixels a side."""


def found_tables(experiment: Experiment) -> Tables:
    """The tables that the algorithm found, with its rows for the test splits."""
    algorithm, tables = experiment.algorithm, experiment.algorithm.findings()
    for split in (split for split in experiment.splits if split not in ("train", "val")):
        for name, more in algorithm.findings_on(split, tensors_of(experiment.dataset.splits[split])).items():
            tables[name] = {key: [*values, *more.get(key, ())] for key, values in tables[name].items()}
    return tables


@torch.no_grad()
def found_files(algorithm: GroupAlgorithm, tables: Tables) -> dict[str, bytes]:
    """The contents of a CSV file for each of `tables`, and of a PNG file for each of the algorithm's pictures."""
    files = {
        f"found_{name}.csv": csv_bytes([columns, *zip(*columns.values(), strict=True)])
        for name, columns in tables.items()
    }
    return files | {f"found_{name}.png": as_png(picture) for name, picture in algorithm.eval().pictures().items()}


def as_png(picture: Picture) -> bytes:
    """A PNG file with the picture's images in a grid, and its caption as the Description."""
    from PIL import Image, PngImagePlugin

    n_rows, n_columns, n_channels, height, width = picture.images.shape
    tiles = picture.images.flatten(0, 1)[:, :3].float().cpu().nan_to_num().clamp(0, 1)
    tiles = tiles.expand(-1, 3, -1, -1) if n_channels == 1 else F.pad(tiles, (0, 0, 0, 0, 0, 3 - tiles.shape[1]))
    tiles = F.pad(F.interpolate(tiles, scale_factor=max(1, TILE // max(height, width))), (1, 1, 1, 1), value=1.0)
    sheet = tiles.unflatten(0, (n_rows, n_columns)).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    file, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_itxt("Description", picture.caption.encode(errors="replace").decode())
    Image.fromarray((255 * sheet).round().byte().numpy()).save(file, "png", pnginfo=notes)
    return file.getvalue()
