"""Each row's prediction at the best epoch, from which every score can be recomputed, and the groups that it refers to.

In the run of a `fit`, `val_pred.csv` has the held-out predictions of the folds, and in an adapted run those for the
labelled rows. In both, any threshold behind a row's decision was set without that row, as in `val_eval.csv` and in what
the command reports.

Columns of {split}_pred.csv:
    row_id: The row's position in the data, from 0, not counting the header or empty lines
    group: The index of its cell
    label, prediction: Class names, or values in the target's units
    prob_CLASS: Each class's probability
    levelled_prob: In a fit's `val_pred.csv`, the positive class's probability as thresholds see it
    weight: With `--weight`, the row's weight
    std: With a Gaussian loss, the predicted standard deviation
    label_LABEL, prediction_LABEL, prob_LABEL: With `--labels`, each label's truth, its decision and the probability of
        1

Columns of groups.csv:
    group: The index. The first field varies fastest.
    used_in: `eval` for the cells, `algo` for the training groups, or `both`. Further `--report_by` groupings are `eval
        2` and so on.
    name: The group's name in the columns of the eval files
    FIELD: The group's value of each field
    n_SPLIT: Its number of rows in each split
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from shiftzoo.core.text import from_csv_cell
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.grouper import Grouper
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.runs.csv_text import csv_bytes, csv_of_columns
from shiftzoo.runs.ownership import OwnedFolder

CELLS_AT_ONCE = 500_000
# From 3.1 on, pandas always reads floats exactly, and warns of the option that asked for it.
_EXACT_FLOATS: dict[str, Any] = (
    {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}
)


def write_predictions(path: Path, dataset: Dataset, rows: Rows, predictions: Predictions) -> None:
    """Write each of `rows` with its id, its group, its label, its prediction and any weight."""
    readout, ids = readout_of(dataset), rows.ids
    columns: dict[str, Any] = {
        "row_id": ids,
        "group": dataset.cells.metadata_to_group(rows.metadata),
    }
    columns |= readout.label_columns(readout.labels(rows)) | predictions.columns()
    if dataset.weights is not None:
        columns["weight"] = dataset.weights[ids]
    size = 1 + CELLS_AT_ONCE // len(columns)
    with OwnedFolder(path.parent).writing(path) as file:
        file.write(csv_bytes([columns]))
        for start in range(0, len(ids), size):
            file.write(csv_of_columns(values[start : start + size] for values in columns.values()))


def read_predictions(path: Path) -> pd.DataFrame:
    """What `write_predictions` wrote. A class's name stays text, even if that is NA."""
    header = pd.read_csv(path, nrows=0).columns
    classifies = any(name.startswith("prob_") for name in header)
    names: Any = dict.fromkeys(["label", "prediction"] if classifies else [], from_csv_cell)
    gaps = {name: ["", "nan"] for name in header if name not in names}
    frame: pd.DataFrame = pd.read_csv(path, converters=names, keep_default_na=False, na_values=gaps, **_EXACT_FLOATS)
    return frame


def write_groups(path: Path, dataset: Dataset, grouper: Grouper) -> None:
    """Write each group's name and sizes. `grouper` has the groups that were trained on."""
    OwnedFolder(path.parent).write(path, csv_bytes(_group_rows(dataset, grouper)))


def _group_rows(dataset: Dataset, trained_on: Grouper) -> Iterator[list[object]]:
    """The groups of the eval and pred files, and then those of the algo files if they are different."""
    groupers = {"eval": dataset.cells, "algo": trained_on}
    if trained_on.groupby_fields == dataset.cells.groupby_fields:
        groupers = {"both": dataset.cells}
    groupers |= {f"eval {number}": grouper for number, grouper in enumerate(dataset.groupings[1:], start=2)}
    fields = list(dict.fromkeys(field for grouper in groupers.values() for field in grouper.groupby_fields))
    own = ["group", "used_in", "name", *(f"n_{split}" for split in dataset.splits)]
    yield [*own[:3], *(f"field:{field}" if field in own else field for field in fields), *own[3:]]
    for use, grouper in groupers.items():
        counts = [grouper.counts(rows.metadata).tolist() for rows in dataset.splits.values()]
        for group, name in enumerate(grouper.column_names()):
            values = grouper.values_of(group)
            yield [group, use, name, *(values.get(field, "") for field in fields), *(count[group] for count in counts)]
