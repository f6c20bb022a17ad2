"""Sparing a network the zeros of a table that has thousands of categories."""

import dataclasses

import numpy as np
from torch import nn

from shiftzoo.algorithms import SingleModelAlgorithm
from shiftzoo.algorithms.base.algorithm import Algorithm
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.encoding.features import WideRows
from shiftzoo.data.encoding.indexed import IndexedRows
from shiftzoo.models.networks import FlattenInputs, Model
from shiftzoo.training.experiment import Experiment
from shiftzoo.training.usual_step import is_built_in

LEAST_ZEROS = 500
"""For each sparse input that is not 0. With fewer, the dense product is as quick."""


def for_network(experiment: Experiment, rows: Rows) -> Rows:
    """The same `rows`, whose batches are `Indexed` if that is quicker and nothing but a linear layer reads them."""
    store, config = experiment.dataset.splits["train"].store, experiment.config
    is_usual = config.precision == "fp32" and not (config.compile or config.distributed or config.supplied.callbacks)
    if not (type(store) is WideRows and rows.store is store and is_usual and _only_predicts(experiment.algorithm)):
        return rows
    indexed = experiment.dataset.once(_indexed)
    return rows if indexed is None else dataclasses.replace(rows, store=indexed)


def _indexed(dataset: Dataset) -> IndexedRows | None:
    store = dataset.splits["train"].store
    assert isinstance(store, WideRows)
    most = np.diff(store.rest.indptr).max()
    return IndexedRows.of(store) if 0 < LEAST_ZEROS * most <= store.rest.shape[1] else None


def _only_predicts(algorithm: Algorithm) -> bool:
    """Whether all that it does with inputs is to give them to an MLP on the CPU."""
    if not isinstance(algorithm, SingleModelAlgorithm) or not is_built_in(algorithm) or algorithm.device.type != "cpu":
        return False
    is_plain = type(algorithm).process_batch is SingleModelAlgorithm.process_batch
    layers = list(map(type, algorithm.model.featurizer.children()))
    is_mlp = type(algorithm.model) is Model and layers[:2] == [FlattenInputs, nn.Linear]
    return is_plain and is_mlp and algorithm.needs.unlabeled != "required" and algorithm.config.unlabeled_split is None
