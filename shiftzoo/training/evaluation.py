"""Scoring the outputs on a split, and writing them down."""

from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.core.scores import Floats, classification_scores, regression_scores
from shiftzoo.core.text import csv_cell
from shiftzoo.data.dataset import LABEL, Dataset, Rows
from shiftzoo.training.files import csv_bytes, write_atomically
from shiftzoo.training.folder import RunFolder


def score(dataset: Dataset, rows: Rows, outputs: Tensor) -> dict[str, float]:
    g, names = dataset.cells.metadata_to_group(rows.metadata).numpy(), dataset.cells.column_names()
    if dataset.target_scale is not None:
        return regression_scores(
            _predictions(dataset, outputs), dataset.target_scale.values[rows.ids.numpy()], g, names
        )
    train_counts = dataset.cells.counts(dataset.splits["train"].metadata).numpy()
    return classification_scores(_predictions(dataset, outputs), rows.y.numpy(), g, names, train_counts)


def write_predictions(path: Path, dataset: Dataset, rows: Rows, outputs: Tensor) -> None:
    predictions, ids = _predictions(dataset, outputs), rows.ids.tolist()
    columns = {"row_id": ids, "group": dataset.cells.metadata_to_group(rows.metadata).tolist()}
    if dataset.target_scale is not None:
        columns |= {"label": dataset.target_scale.values[ids].tolist(), "prediction": predictions.tolist()}
    else:
        classes = [csv_cell(name) for name in dataset.fields[LABEL]]
        columns["label"] = [classes[label] for label in rows.y.tolist()]
        columns["prediction"] = [classes[label] for label in predictions.argmax(1).tolist()]
        columns |= {f"prob_{name}": predictions[:, k].tolist() for k, name in enumerate(dataset.fields[LABEL])}
    write_atomically(path, csv_bytes([columns, *zip(*columns.values(), strict=True)]))


def write_findings(folder: RunFolder, algorithm: GroupAlgorithm) -> None:
    for name, columns in algorithm.findings().items():
        rows = [columns, *zip(*columns.values(), strict=True)]
        cells = ([csv_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        write_atomically(folder.finding(name), csv_bytes(cells))


def write_groups(path: Path, dataset: Dataset, algorithm: GroupAlgorithm) -> None:
    write_atomically(path, csv_bytes(_group_rows(dataset, algorithm)))


def _group_rows(dataset: Dataset, algorithm: GroupAlgorithm) -> Iterator[list[object]]:
    """The groups of the eval and pred files, and then those of the algo files if they are different."""
    groupers = {"eval": dataset.cells, "algo": algorithm.grouper}
    if algorithm.grouper.groupby_fields == dataset.cells.groupby_fields:
        groupers = {"both": dataset.cells}
    fields = list(dict.fromkeys(field for grouper in groupers.values() for field in grouper.groupby_fields))
    own = ["group", "used_in", "name", *(f"n_{split}" for split in dataset.splits)]
    yield [*own[:3], *(f"field:{field}" if field in own else csv_cell(field) for field in fields), *own[3:]]
    for use, grouper in groupers.items():
        counts = [grouper.counts(rows.metadata).tolist() for rows in dataset.splits.values()]
        for group, name in enumerate(grouper.column_names()):
            values = grouper.values_of(group)
            cells = [csv_cell(text) for text in (name, *(values.get(field, "") for field in fields))]
            yield [group, use, *cells, *(count[group] for count in counts)]


def _predictions(dataset: Dataset, outputs: Tensor) -> Floats:
    """Class probabilities, or the target in its own units."""
    if (scale := dataset.target_scale) is not None:
        return (outputs.double().reshape(-1) * scale.std + scale.mean).numpy()
    return outputs.double().softmax(1).numpy()
