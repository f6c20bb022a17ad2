"""Telling when adaptation without labels has collapsed to one class."""

import numpy as np
from torch import Tensor

from shiftzoo.evaluation.readouts import Classes

LEAST_SHARE = 0.9
SHRINKAGE = 10


def collapse(before: Tensor, after: Tensor, readout: Classes) -> str | None:
    """A clause that says how the logits `after` adaptation have collapsed, or None if they have not.

    They have if one class holds `LEAST_SHARE` of the rows or of the probability, and what is left for the others has
    shrunk `SHRINKAGE` times. So a class that was always that common is no collapse.
    """
    if not after.isfinite().all():
        return "its outputs were not finite"
    probabilities = [readout.link(outputs.double().numpy()) for outputs in (before, after)]
    shares = {
        "rows": [np.bincount(readout.decided(p), minlength=p.shape[1]) / len(p) for p in probabilities],
        "probability": [p.mean(0) for p in probabilities],
    }
    for unit, (old, new) in shares.items():
        top = new.argmax()
        if new[top] >= LEAST_SHARE and new[top] > old[top] + 1e-6 and SHRINKAGE * (1 - new[top]) <= 1 - old[top]:
            name = readout.names[top]
            return f"it collapsed to the class '{name}', which went from {old[top]:.1%} to {new[top]:.1%} of the {unit}"
    return None
