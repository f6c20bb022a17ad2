"""Deciding which columns a model gets, reading them, and giving them the form that it takes."""

import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import sparse

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError, listing, suggestion, warn
from shiftzoo.core.model_names import first_model, learners, origin
from shiftzoo.core.threads import map_in_threads, threads_for
from shiftzoo.data.column_encoding import Encoding, ImageColumn, TokenColumn, are_tabular
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding import features
from shiftzoo.data.encoding.earlier import earlier_columns
from shiftzoo.data.encoding.kinds import kinds_of
from shiftzoo.data.encoding.odd_values import OddValueCounts
from shiftzoo.data.encoding.tokens import DEFAULT_LENGTH, Tokens
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.data.io import images
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.hub import at_revision
from shiftzoo.data.io.table import Table, name_key
from shiftzoo.data.settings import DataSettings
from shiftzoo.data.store import Store

Form = Literal["dense", "sparse", "codes"]
"""The forms in which a model can take a table's inputs.

dense:   standardized numbers, one-hot categories and flags for missing values, with no NaN.
sparse:  the same in float64, as a SciPy matrix in CSR form if the table has text or very many categories.
codes:   for trees: numbers with NaN for gaps, and then one code for each category column.
"""
NO_INPUTS = "No column is left as an input, besides the target and the domain. Drop fewer columns."


def fit_inputs(
    config: DataSettings,
    table: Table,
    names: Sequence[str],
    declared: Mapping[str, str],
    train: Ints,
    time: str | None = None,
) -> list[Encoding]:
    """How each column becomes inputs: as in a run that is continued or lends its weights, or else fitted to `train`.

    They are in the order of their names, so that the order of a file's columns makes no difference. `time` is a column
    of dates that splits the rows, of which only the place in the day, week and year may be an input.
    """
    if columns := earlier_columns(config, names, time, declared):
        return columns
    names = sorted(names, key=lambda name: (name_key(name), name))
    kinds = kinds_of(config, table, names, declared, train)
    pictures, texts = ([name for name in names if kinds[name] == kind] for kind in ("image", "text"))
    if "image" in declared.values():
        pictures = [name for name in pictures if name in declared]
    if len(pictures) > 1:
        raise UserError(f"The columns {listing(pictures)} all name images. Choose one with --image.")
    if pictures:
        return _alone(pictures, names, ImageColumn)
    model = first_model(config)
    if origin(model) in ("hub", "timm"):
        texts = [name for name in texts if name in declared] or texts or (names if len(names) == 1 else [])
        if not texts or origin(model) == "timm":
            if config.featurizer:
                raise UserError(
                    f"--featurizer {model} finds nothing to read in this table, or is unknown. Name a column with "
                    "--text or --image, or leave it out."
                )
            raise UserError(
                f"--model {config.model} finds nothing to read in this table, or is unknown. "
                f"{suggestion(config.model, ['linear', 'mlp', *learners()])} Your own needs --plugin, and a pretrained "
                "network a column named with --text or --image."
            )
        return _alone(texts, names, TokenColumn)

    def fit(name: str) -> Encoding:
        return features.fit(Column(table, name), kinds[name], train, config)

    fitted = map_in_threads(fit, names, threads_for(len(table)))
    if time and not config.by_first_rules:
        season = features.fit(Column(table, time), "season", train, config)
        if season.n_inputs:
            fitted.append(season)
    if not fitted:
        raise UserError(NO_INPUTS)
    if not any(encoding.n_inputs for encoding in fitted):
        raise UserError(f"No value of {listing(names)} recurs enough in training, so there is nothing to learn from.")
    return sorted(fitted, key=lambda encoding: encoding.is_sparse)


def _alone(chosen: list[str], names: Sequence[str], kind: type[Encoding]) -> list[Encoding]:
    if others := [name for name in names if name not in chosen]:
        warn(f"The network reads only {listing(chosen)}. These columns are not inputs: {listing(others)}.")
    return [kind(column=name) for name in chosen]


def read_inputs(config: DataSettings, table: Table, columns: list[Encoding], odd: OddValueCounts) -> Store:
    """The inputs of every row. Their odd values are added to `odd`."""
    names = [table.find(fitted.column, "The model's inputs") for fitted in columns]
    if are_tabular(columns):
        without_unit = [name for name, fitted in zip(names, columns, strict=True) if fitted.unit is None]
        if bare := table.count_durations(without_unit):
            warn(
                f"The run does not record a unit for {listing(bare)}, so these durations are counted in the unit of "
                "their type. Give them the type that they had in training."
            )
        return TypedColumns.of(table, names, columns, odd)
    cells = [Column(table, name) for name in names]
    if isinstance(columns[0], TokenColumn):
        texts = ["\n".join(row) for row in zip(*(column.cells.to_pylist() for column in cells), strict=True)]
        model = at_revision(first_model(config), config.revisions)
        return Tokens(texts, model, config.max_token_length or DEFAULT_LENGTH)
    folders = [conventions.folder for piece, conventions in table.parts for _ in piece.lines]
    paths = [_located(text, folder) for text, folder in zip(cells[0].cells.to_pylist(), folders, strict=True)]
    absent = np.array([not path.is_file() for path in paths])
    cells[0].refuse(absent, "is not a file", "Give paths from the table's own folder, or absolute ones.")
    return images.image_files(paths)


def _located(text: str, folder: Path) -> Path:
    """From the table's folder or else the working one, with backslashes or without, and accents in either form."""
    candidates = [
        start / Path(spelling).expanduser()
        for start in (folder, Path())
        for written in (text, text.replace("\\", "/"))
        for spelling in (written, *(unicodedata.normalize(form, written) for form in ("NFC", "NFD")))
    ]
    return next((path for path in candidates if path.is_file()), candidates[0])


def is_matrix(rows: Rows) -> bool:
    """Whether each row's inputs are a table's columns or one list of numbers."""
    is_flat = rows.store is None and isinstance(rows.x, np.ndarray) and rows.x.ndim == 2 and rows.x.dtype.kind == "f"
    return is_flat or isinstance(rows.store, TypedColumns)


def matrix_of(rows: Rows, form: Form) -> Any:
    """The inputs of `rows` in this form. Those of an array or of a frozen featurizer are the same in all three."""
    table = rows.store
    if not isinstance(table, TypedColumns):
        return rows.x.astype(np.float64) if form == "sparse" else rows.x
    if form == "codes":
        return table.for_trees(rows.x)
    if form == "dense":
        return table.read(rows.x)
    if not table.layout.n_sparse:
        return table.read(rows.x).astype(np.float64)
    pieces = (sparse.hstack([sparse.csr_matrix(dense), rest], "csr") for dense, rest in table.pieces(rows.x))
    return sparse.vstack(list(pieces), "csr").astype(np.float64)


def categories_of(rows: Rows) -> dict[int, int]:
    """Which inputs of the form `codes` are codes, each with its number of categories."""
    return rows.store.layout.tree_categories if isinstance(rows.store, TypedColumns) else {}
