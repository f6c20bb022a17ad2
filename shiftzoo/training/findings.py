"""The `found_*` files: what an algorithm, or the monitor of rows, has to show once training is over."""

import io
from pathlib import Path

import torch
from torch.nn import functional as F

from shiftzoo.algorithms import Picture
from shiftzoo.core.errors import UserError
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.runs.files import spreadsheet_bytes
from shiftzoo.runs.folder import RunFolder
from shiftzoo.training.experiment import Experiment
from shiftzoo.training.row_monitor import hardest_rows

TILE = 64
"""Smaller images are enlarged to about this many pixels a side."""


def write_tables(folder: RunFolder, experiment: Experiment) -> None:
    """Write each table that the algorithm found, and the hardest rows if they were monitored."""
    algorithm, tables = experiment.algorithm, experiment.algorithm.findings()
    for split in (split for split in experiment.splits if split not in ("train", "val")):
        for name, more in algorithm.findings_on(split, tensors_of(experiment.dataset.splits[split])).items():
            tables[name] = {key: [*values, *more.get(key, ())] for key, values in tables[name].items()}
    if experiment.config.monitor_rows:
        tables["hardest"] = hardest_rows(folder.path, experiment.dataset)
    for name, columns in tables.items():
        _write(folder, folder.finding(name), spreadsheet_bytes([columns, *zip(*columns.values(), strict=True)]))


@torch.no_grad()
def write_pictures(folder: RunFolder, experiment: Experiment) -> None:
    """Write each of the algorithm's pictures as a PNG file."""
    for name, picture in experiment.algorithm.eval().pictures().items():
        _write(folder, folder.finding(name).with_suffix(".png"), as_png(picture))


def _write(folder: RunFolder, path: Path, contents: bytes) -> None:
    """These names are known only now, so a clash could not be refused before training."""
    if folder.in_the_way([path]):
        raise UserError(f"shiftzoo did not write {path}, and would replace it. Move it away, then add --resume.")
    folder.write(path, contents)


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
