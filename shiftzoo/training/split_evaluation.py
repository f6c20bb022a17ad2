"""What an evaluation finds on one split."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.heads import predictions_of
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.training.experiment import Experiment

Columns = dict[str, float]
"""A row of a log."""


@dataclass
class SplitResult:
    """One run's scores on one split, and what else its logs and history keep of them."""

    scores: Columns
    log: Columns
    """The row of the split's algo file. train_algo.csv holds the training steps themselves, so train's is empty."""
    n_batches: int
    loss: float = math.nan
    """On train alone."""
    decisions: Any = None
    """On test alone, if the history is kept."""


def split_results(experiment: Experiment, split: str, outputs: Tensor, logs: list[Columns]) -> list[SplitResult]:
    """For each run, from its `outputs` on the split, along a first axis of runs, and its row of the algorithm's log."""
    dataset, algorithm = experiment.dataset, experiment.algorithm
    rows, n_runs, flat = dataset.splits[split], len(outputs), outputs.flatten(0, 1)
    values = predictions_of(dataset, flat).values
    values = values.reshape(n_runs, len(rows), *values.shape[1:])
    scores = experiment.scorers[split](values)
    results = [SplitResult(own, log, experiment.n_batches[split]) for own, log in zip(scores, logs, strict=True)]
    if split == "train":
        by_row = algorithm.loss.rows(flat, torch.cat([tensors_of(rows).y] * n_runs)).view(n_runs, -1)
        weights = dataset.weights_of(rows)
        losses = by_row.mean(1) if weights is None else np.average(by_row.numpy(force=True), 1, weights)
        for result, loss in zip(results, losses.tolist(), strict=True):
            result.loss = loss
    if split == "test" and experiment.config.keep_history:
        for result, decisions in zip(results, readout_of(dataset).decided(values), strict=True):
            result.decisions = decisions
    return results
