"""`schema.safetensors`: what a predictor needs to know of the data, which holds none of its rows.

That is how columns become inputs, the shape of those, the names of the classes and groups, and how many rows had each
combination of them.
"""

from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Ints
from shiftzoo.core.pytree import leaves
from shiftzoo.data.dataset import Dataset, Rows, TargetScale
from shiftzoo.data.encoding.features import from_records

Schema = dict[str, Any]

_DESCRIPTION = ("fields", "domain_fields", "cell_fields", "more_groupings", "training_fields")


def describe(source: Dataset, encoded: Dataset) -> Schema:
    """The schema of a dataset, given as it was loaded and as the model takes it."""
    scale = source.target_scale
    return {name: getattr(source, name) for name in _DESCRIPTION} | {
        **source.once(_tallies),
        "preprocessing": [fitted.record() for fitted in encoded.preprocessing],
        "target": scale and [scale.mean, scale.std],
        "target_extent": scale and list(scale.extent),
        "label_names": source.label_names,
        "unit_column": source.unit_column,
        "decision_weights": encoded.decision_weights,
        "positive": encoded.positive,
        "decide": encoded.decide,
        "frozen": encoded.frozen,
        "blank": encoded.splits["train"].blank(),
        "bytes": [leaf.dtype == np.uint8 for leaf in leaves(source.splits["train"].x)],
    }


def empty_dataset(schema: Schema) -> Dataset:
    """A dataset with the schema's classes, groups and target, and no rows."""
    scale = None
    if schema["target"]:
        mean, std = schema["target"]
        scale = TargetScale(np.zeros(0), mean, std, extent=tuple(schema["target_extent"]))
    optional = ("label_names", "frozen", "decision_weights", "positive", "decide", "unit_column")
    description = {name: schema.get(name) for name in (*_DESCRIPTION, *optional)}
    return Dataset({}, target_scale=scale, preprocessing=from_records(schema["preprocessing"]), **description)  # type: ignore[arg-type]


def _tallies(dataset: Dataset) -> dict[str, dict[str, list[Ints]]]:
    def tally(rows: Rows) -> list[Ints]:
        if rows.metadata.shape[1] == 0:
            return [rows.metadata[:1], np.array([len(rows)])]
        counts = pd.DataFrame(rows.metadata).groupby(list(range(rows.metadata.shape[1]))).size()
        return [counts.index.to_frame().to_numpy(copy=True), counts.to_numpy(copy=True)]

    parts = {"splits": dataset.splits, "unlabeled": dataset.unlabeled}
    return {part: {name: tally(rows) for name, rows in splits.items()} for part, splits in parts.items()}
