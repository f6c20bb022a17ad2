"""Some rows of a dataset in one grouping, ready to be scored."""

from functools import cached_property

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.grouper import Grouper
from shiftzoo.evaluation.metrics.inputs import ScoreInputs
from shiftzoo.evaluation.readouts import readout_of


class Grouped:
    """The labels `y`, the groups `g` and the `weights` of `rows`."""

    def __init__(self, dataset: Dataset, rows: Rows, grouper: Grouper) -> None:
        self.grouper, self._dataset, self._readout = grouper, dataset, readout_of(dataset)
        self.y, self.weights = self._readout.labels(rows), dataset.weights_of(rows)
        self.g, self.names = grouper.metadata_to_group(rows.metadata), grouper.column_names()

    def inputs(self, predictions: Floats) -> ScoreInputs:
        """What metrics are computed from, given predictions with a first axis of runs."""
        inputs = self._readout.inputs(predictions, self.y, self.g, self.names, self._train_sizes)
        inputs.weights = self.weights
        return inputs

    @cached_property
    def _train_sizes(self) -> Floats:
        train = self._dataset.splits["train"]
        g = self.grouper.metadata_to_group(train.metadata)
        return np.bincount(g, self._dataset.weights_of(train), len(self.names)).astype(np.float64)
