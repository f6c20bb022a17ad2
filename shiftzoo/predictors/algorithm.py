"""A method that predicts with more than its network: with averaged weights, a row's domain, or code of its own."""

import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.algorithms.composition.assembly import build_algorithm, with_training_groups
from shiftzoo.core.arrays import Floats, Ints, input_type
from shiftzoo.core.errors import ShiftzooWarning, UserError, listing
from shiftzoo.core.pytree import Tree
from shiftzoo.core.tensors import load_weights
from shiftzoo.data.dataset import LABEL, Dataset, Rows
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.table import Table, match
from shiftzoo.data.tensor_rows import TensorRows, tensors_of
from shiftzoo.evaluation.heads import predictions_of
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.predictors.network import NetworkPredictor
from shiftzoo.predictors.probes import Probes, probe_rows
from shiftzoo.predictors.schema import Schema, empty_dataset


class AlgorithmPredictor(NetworkPredictor):
    """Builds the run's algorithm again, and calls its `predict`."""

    def _build(self) -> nn.Module:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ShiftzooWarning)  # the run gave them already
            sizes = stand_in(self.schema).with_likelihood(self.config.loss_function)
            self.config, _, self.algorithm = build_algorithm(with_training_groups(self.config, sizes), sizes)
        load_weights(self.algorithm, self.state, "The run")
        self.model = self.algorithm.model
        return self.algorithm

    def _forward(self, rows: TensorRows, groups: Table | None) -> Tensor:
        rows = unlabelled(self.algorithm, rows)
        parts = list(self._placed(rows, groups))
        outputs = torch.cat([outputs_on(self.algorithm, rows.take(part)) for part in parts])
        return outputs[torch.cat(parts).argsort()]

    def _probed(self) -> Tensor:
        return probed(self.algorithm, self.schema["blank"])

    def predictions_from(self, outputs: Floats) -> Predictions:
        return algorithm_predictions(self.algorithm, self.dataset, torch.from_numpy(outputs))

    def _placed(self, rows: TensorRows, table: Table | None) -> Iterator[Tensor]:
        """Fill in the groups that `table` names, and give the rows that may share batches.

        A method that adapts to a domain must not mix a new one with the known domain whose index it borrows.
        """
        new = np.zeros(len(rows), dtype=np.int64)
        for position, (field, known) in enumerate(self.dataset.fields.items()):
            required = field != LABEL and getattr(self.algorithm.model.featurizer, "needs_metadata", False)
            name = None if table is None or field == LABEL else match(field, table.names)
            if table is None or name is None:
                if required:
                    raise UserError(f"The network takes each row's {field}. Give it as a column, or as groups.")
                continue
            codes, values = Column(table, name).distinct
            index = {value: i for i, value in enumerate(known)}
            found = np.array([index.get(value, -1) for value in values])[codes]
            if required:
                Column(table, name).refuse(found < 0, "is new to the network", f"It knows {listing(known)}.")
            rows.metadata[:, position] = torch.from_numpy(found.clip(min=0))
            if self.algorithm.needs.whole_groups and field in self.algorithm.grouper.groupby_fields:
                new = np.unique(new * (len(values) + 1) + np.where(found < 0, codes + 1, 0), return_inverse=True)[1]
        return (torch.from_numpy(np.flatnonzero(new == part)) for part in np.unique(new))


def algorithm_predictions(algorithm: GroupAlgorithm, dataset: Dataset, outputs: Tensor) -> Predictions:
    """What an algorithm's `outputs` mean, with any columns that it adds."""
    own = {name: values.numpy() for name, values in algorithm.row_scores(outputs.double()).items()}
    return dataclasses.replace(predictions_of(dataset, outputs), extra=own)


def probed(algorithm: GroupAlgorithm, blank: Tree) -> Tensor:
    """The algorithm's outputs for the probes that are shaped like `blank`."""
    return outputs_on(algorithm, unlabelled(algorithm, tensors_of(probe_rows(blank))))


def unlabelled(algorithm: GroupAlgorithm, rows: TensorRows) -> TensorRows:
    """`rows` with zeros where `process_batch` expects a label and groups."""
    like = algorithm.context.train
    y, metadata = (part.new_zeros(len(rows), *part.shape[1:]) for part in (like.y, like.metadata))
    return TensorRows(rows.x, y, metadata, rows.ids, rows.store)


def stand_in(schema: Schema) -> Dataset:
    """A dataset with the run's groups and their sizes, which an algorithm's constructor may ask for."""
    n_rows, empty = 0, empty_dataset(schema)

    def rows_of(combinations: Ints, counts: Ints) -> Rows:
        nonlocal n_rows
        metadata = combinations.repeat(counts, 0)
        ids, n_rows = n_rows + np.arange(len(metadata)), n_rows + len(metadata)
        y: Any
        if empty.label_names:
            y = np.zeros((len(ids), len(empty.label_names)), np.int64)
        elif schema["target"]:
            y = np.zeros((len(ids), 1), input_type())
        else:
            y = metadata[:, list(empty.fields).index(LABEL)]
        return Rows(ids, y, metadata, ids, Probes(schema["blank"]))

    parts = {part: {name: rows_of(*tally) for name, tally in schema[part].items()} for part in ("splits", "unlabeled")}
    scale = empty.target_scale and dataclasses.replace(empty.target_scale, values=np.zeros(n_rows))
    return dataclasses.replace(empty, splits=parts["splits"], unlabeled=parts["unlabeled"], target_scale=scale)
