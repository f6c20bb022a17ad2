"""A step's forward pass as a function of tensors, which a stack maps over its runs and a compiled step traces."""

from typing import Any

import numpy as np
import torch

from shiftzoo.algorithms import SingleModelAlgorithm
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.data.batch import Batch

Parts = dict[str, Any]
"""A batch as nested dicts of tensors, which is what `vmap` can split."""


def parts_of(batch: Batch) -> Parts:
    """A batch's tensors as nested dicts."""
    return batch.by_row() | ({} if batch.unlabeled is None else {"unlabeled": parts_of(batch.unlabeled)})


def batch_of(parts: Parts) -> Batch:
    """The inverse of `parts_of`."""
    return Batch(**{"y": None, **parts, "unlabeled": batch_of(parts["unlabeled"]) if "unlabeled" in parts else None})


def forward_pass(algorithm: SingleModelAlgorithm, batch: Batch, step: Any) -> Results:
    """The objective, and what the log needs, of the training step `step` or, if that is None, of an evaluation."""
    batch = algorithm._ready(batch, training=step is not None)
    if step is not None:
        algorithm.draws.go_to(step, 1)
    results = algorithm.process_batch(batch)
    results["batch"] = batch
    results["objective"] = algorithm.objective(results)
    kept = {name: results.get(name) for name in ("g", "y_true", "y_pred", *algorithm.logged_fields)}
    return {
        name: torch.full((), float(value), dtype=torch.float64) if np.isscalar(value) else value  # type: ignore[arg-type]
        for name, value in kept.items()
        if value is not None
    }
