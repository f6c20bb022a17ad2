"""What an evaluation finds on one split."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shiftzoo.algorithms.base.inference import evaluation_batches
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.heads import predictions_of
from shiftzoo.evaluation.predictions import Scorer
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.training.experiment import Experiment


@dataclass
class SplitResult:
    """One run's scores on one split, and what else its logs and history keep of them."""

    scores: dict[str, float]
    log: dict[str, float] | None
    """The row of the split's algo file. train_algo.csv holds the training steps themselves, so train has none."""
    n_batches: int
    loss: float
    """On train alone."""
    decisions: Any
    """On test alone, if the history is kept."""


class SplitEvaluator:
    """Turns the outputs on a split of `experiment` into a SplitResult for each run."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, dataset, algorithm = experiment, experiment.dataset, experiment.algorithm
        asked = experiment.config.val_metric, experiment.config.scheduler_metric_name
        self._scorer = functools.cache(lambda split: Scorer(dataset, dataset.splits[split], asked))
        self._n_batches = functools.cache(
            lambda split: len(evaluation_batches(algorithm, tensors_of(dataset.splits[split])))
        )

    def __call__(self, split: str, outputs: Tensor, logs: list[dict[str, float]] | None) -> list[SplitResult]:
        """For each run, from outputs with a first axis of runs."""
        dataset, (n_runs, n_rows), flat = self._experiment.dataset, outputs.shape[:2], outputs.flatten(0, 1)
        predictions = predictions_of(dataset, flat).values
        predictions = predictions.reshape(n_runs, n_rows, *predictions.shape[1:])
        nothing: list[Any] = [None] * n_runs
        losses, decisions = [torch.nan] * n_runs, nothing
        if split == "train":
            y = torch.cat([tensors_of(dataset.splits[split]).y] * n_runs)
            by_row = self._experiment.algorithm.loss.rows(flat, y).view(n_runs, -1)
            weights = dataset.weights_of(dataset.splits[split])
            losses = (by_row.mean(1) if weights is None else np.average(by_row.numpy(force=True), 1, weights)).tolist()
        if split == "test" and self._experiment.config.keep_history:
            decisions = list(readout_of(dataset).decided(predictions))
        rows = zip(self._scorer(split)(predictions), logs or nothing, losses, decisions, strict=True)
        return [SplitResult(scores, log, self._n_batches(split), loss, kept) for scores, log, loss, kept in rows]
