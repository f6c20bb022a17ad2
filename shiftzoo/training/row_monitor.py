"""`--monitor_rows`: each training row's loss in every epoch, and the rows that stay hard."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.runs.csv_logs import ROW_LOSSES, CsvLogs
from shiftzoo.training.experiment import Experiment

HARDEST_IN_A_GROUP = 5
LINES_AT_ONCE = 1_000_000


def log_row_losses(logs: CsvLogs | None, experiment: Experiment, epoch: int, outputs: Tensor | None) -> None:
    """Log each training row's loss in `epoch`. `outputs` are those on the training split, if they are known."""
    if logs is None:
        return
    train = tensors_of(experiment.dataset.splits["train"])
    if outputs is None:
        outputs = outputs_on(experiment.algorithm, train)
    g = experiment.dataset.cells.metadata_to_group(train.metadata)
    losses = experiment.algorithm.loss.rows(outputs, train.y)
    lines = zip([epoch] * len(train), train.ids.tolist(), g.tolist(), losses.tolist(), strict=True)
    logs.write_lines(ROW_LOSSES, ["epoch", "row_id", "group", "loss"], lines)


def hardest_rows(folder: Path, dataset: Dataset) -> dict[str, list[Any]]:
    """The columns of a table of each group's training rows with the highest mean loss over the epochs.

    The last loss would say less, since a network learns most hard rows by heart in the end.
    """
    train = dataset.splits["train"]
    n_epochs, total = 0, np.zeros(len(train))
    size = len(train) * (1 + LINES_AT_ONCE // len(train))
    with pd.read_csv(folder / ROW_LOSSES, usecols=["loss"], chunksize=size) as chunks:
        for chunk in chunks:
            losses = chunk["loss"].to_numpy().reshape(-1, len(train))
            n_epochs, total = n_epochs + len(losses), total + losses.sum(0)
    rows = pd.DataFrame({"g": dataset.cells.metadata_to_group(train.metadata), "total": total})
    ranked = rows.sort_values(["g", "total"], ascending=[True, False], kind="stable")
    rows = ranked.groupby("g").head(HARDEST_IN_A_GROUP)
    places, readout = rows.index.to_numpy().copy(), readout_of(dataset)
    hardest = train.take(places)
    columns = {"row_id": hardest.ids} | readout.label_columns(readout.labels(hardest))
    columns |= {"mean_loss": total[places] / n_epochs, "last_loss": losses[-1, places]}
    groups = list(map(dataset.cells.group_str, rows["g"]))
    return {"group": groups} | {name: value.tolist() for name, value in columns.items()}
