"""A run's `Reference`: the one that it stored, or as much of one as its other files allow.

Without `reference.safetensors`, the held-out rows come from `val_pred.csv`, and drift is judged by the columns' means,
gaps and new categories alone. `--source` gives all the rest, and must then have its rows in the order of training.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.core.errors import warn
from shiftzoo.data.dataset import LABEL, UNKNOWN, Dataset
from shiftzoo.data.encoding.signals import has_signal, is_table
from shiftzoo.data.encoding.summaries import Summary, bare_summary
from shiftzoo.evaluation.outcomes import Levels, Outcomes
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reference import Reference, trains_on_val
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.prediction_files import read_predictions


def stored_reference(path: Path, predictor: Predictor) -> Reference:
    """That of the run in the folder `path`, whose predictor this is."""
    folder, dataset = RunFolder(path), predictor.dataset
    if folder.reference.exists():
        return Reference.load(folder, dataset)
    train, val = (_predictions(folder, split) for split in ("train", "val"))
    training_keys = None if train is None else np.sort(train["row_id"])
    reference = Reference(None, None, training_keys, _rough_summaries(predictor), by_position=True)
    if val is None or trains_on_val(predictor.config):
        return reference
    return replace(reference, held_out=_outcomes(val, dataset), held_out_keys=val["row_id"].to_numpy())


def _predictions(folder: RunFolder, split: str) -> pd.DataFrame | None:
    path = folder.path / f"{split}_pred.csv"
    if not path.exists():
        return None
    if not folder.owns(path):
        warn(f"{path} has been changed since the run wrote it, so it is not used. Restore it from a copy.")
        return None
    return pd.read_csv(path, usecols=["row_id"]) if split == "train" else read_predictions(path)


def _outcomes(frame: pd.DataFrame, dataset: Dataset) -> Outcomes:
    y: Any
    if dataset.task == "regression":
        values = frame[["prediction", "std"] if dataset.n_outputs == 2 else "prediction"].to_numpy(float)
        y = frame["label"].to_numpy(float)
    else:
        names = dataset.label_names or dataset.fields[LABEL]
        values = frame[[f"prob_{name}" for name in names]].to_numpy(float)
        if dataset.label_names:
            y = frame[[f"label_{name}" for name in names]].fillna(UNKNOWN).to_numpy(np.int64)
        else:
            y = pd.Index(names).get_indexer(pd.Index(frame["label"]))
    fields: dict[str, Levels] = {}
    groups = frame["group"].to_numpy()
    for name in dataset.cell_fields:
        groups, codes = np.divmod(groups, len(dataset.fields[name]))
        if name != LABEL:
            fields[name] = codes, dataset.fields[name]
    weights = frame["weight"].to_numpy(float) if "weight" in frame else np.ones(len(frame))
    return Outcomes(readout_of(dataset), values, y, weights, fields)


def _rough_summaries(predictor: Predictor) -> list[Summary] | None:
    """What the encoding tells of each column: a mean and a spread, its categories, and whether it had gaps."""
    if not is_table(predictor.dataset):
        return None
    n, summaries = int(predictor.schema["splits"]["train"][1].sum()), []
    for encoding in filter(has_signal, predictor.dataset.preprocessing):
        fitted = encoding.record()
        had_gaps = fitted.get("flag_missing") or "" in fitted.get("categories", ())
        unseen = min(1, 4 * fitted.get("n_rare", 0) / n)  # fresh rows have the values that were left out, and others
        summaries.append(replace(bare_summary(fitted, n), is_rough=True, gaps=None if had_gaps else 0.0, unseen=unseen))
    return summaries
