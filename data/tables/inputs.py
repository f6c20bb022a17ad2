"""Deciding what each column is, and which of them the network gets."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from shiftzoo.core.config import Config
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.core.model_names import origin
from shiftzoo.core.scores import Ints
from shiftzoo.data import images
from shiftzoo.data.store import Store
from shiftzoo.data.tables import features
from shiftzoo.data.tables.column import Column, mostly_numbers, share_of_dates
from shiftzoo.data.tables.features import Fitted
from shiftzoo.data.tables.table import Table, name_key
from shiftzoo.data.tokens import DEFAULT_LENGTH, Tokens


def kind_of(column: Column, rows: Ints) -> str:
    """What most of the values of `rows` look like: number, date, image, text or category."""
    if column.is_typed or not (sample := column.sample(rows)):
        return "number"
    if share_of_dates(sample) > 0.5:
        return "date"
    if mostly_numbers(sample):
        is_code = all(map(str.isdecimal, sample)) and any(re.match(r"0\d\d", text) for text in sample)
        return "category" if is_code else "number"
    if np.mean([text.lower().endswith(images.SUFFIXES) for text in sample]) > 0.9:
        return "image"
    wordy = np.mean([len(text.split()) >= 4 or len(text.encode()) >= 2 * len(text) >= 20 for text in sample]) > 0.5
    return "text" if wordy and len(set(sample)) > 0.3 * len(sample) else "category"


def fit_inputs(
    config: Config, table: Table, names: Sequence[str], declared: Mapping[str, str], train: Ints
) -> list[Fitted]:
    """In the order of their names, so that the order of a file's columns makes no difference."""
    names = sorted(names, key=lambda name: (name_key(name), name))
    kinds = {name: declared.get(name) or kind_of(Column(table, name), train) for name in names}
    pictures, texts = ([name for name in names if kinds[name] == kind] for kind in ("image", "text"))
    if "image" in declared.values():
        pictures = [name for name in pictures if name in declared]
    if len(pictures) > 1:
        raise UserError(f"The columns {listing(pictures)} all name images. Choose one with --image.")
    if pictures:
        return _alone(pictures, names, "image")
    if origin(config.model) in ("hub", "timm"):
        texts = [name for name in texts if name in declared] or texts or (names if len(names) == 1 else [])
        if not texts or origin(config.model) == "timm":
            raise UserError(
                f"--model {config.model} finds nothing to read in this table. Name a column with --text or --image, "
                "or use --model mlp."
            )
        return _alone(texts, names, "tokens")
    fitted = [features.fit(Column(table, name), kinds[name], train, config.match_case) for name in names]
    if not any(map(features.n_inputs, fitted)):
        raise UserError(f"No value of {listing(names)} occurs twice in training, so there is nothing to learn from.")
    return sorted(fitted, key=features.is_sparse)


def _alone(chosen: list[str], names: Sequence[str], kind: str) -> list[Fitted]:
    if others := [name for name in names if name not in chosen]:
        warn(f"The network reads only {listing(chosen)}. These columns are not inputs: {listing(others)}.")
    return [{"column": name, "kind": kind} for name in chosen]


def read_inputs(config: Config, table: Table, columns: list[Fitted], new: bool = False) -> tuple[Tensor, Store | None]:
    """The inputs of every row, or positions in a store of them. `new` rows are ones that a trained model is given."""
    if features.is_tabular(columns[0]):
        return features.encode(table, columns, report_unseen=new)
    cells = [Column(table, table.find(it["column"], "The model's inputs")) for it in columns]
    if columns[0]["kind"] == "tokens":
        texts = ["\n".join(row) for row in zip(*(column.cells.to_pylist() for column in cells), strict=True)]
        return torch.arange(len(table)), Tokens(texts, config.model, config.max_token_length or DEFAULT_LENGTH)
    folders = [habits.folder for piece, habits in table.parts for _ in piece.lines]
    paths = [_located(text, folder) for text, folder in zip(cells[0].cells.to_pylist(), folders, strict=True)]
    absent = np.array([not path.is_file() for path in paths])
    cells[0].refuse(absent, "is not a file", "Give paths from the table's own folder, or absolute ones.")
    return torch.arange(len(table)), images.image_files(paths)


def _located(text: str, folder: Path) -> Path:
    """From the table's folder, or else from the working one, with Windows's backslashes or without."""
    candidates = [
        start / Path(spelling).expanduser()
        for start in (folder, Path())
        for spelling in (text, text.replace("\\", "/"))
    ]
    return next((path for path in candidates if path.is_file()), candidates[0])
