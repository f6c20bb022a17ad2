"""Scales on which a score's noise is even: the arcsine of the root for a bounded one, and the logarithm for errors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftzoo.evaluation.headline import Headline

PRIOR_OF_SHARES, PRIOR_OF_ERRORS = 0.08, 0.3


@dataclass(frozen=True)
class Scale:
    """The way from a metric's values to a scale with even noise, and back."""

    forward: Callable[[Any], Any]
    back: Callable[[Any], Any]
    prior: float
    """The spread between domains to expect there, before any is seen."""
    worse: int
    """1 if a higher value there is a worse score, and otherwise -1."""
    most_below: float = np.inf
    """How far below the score of all rows a domain's may lie there. An error of 0 has no logarithm."""

    @classmethod
    def of(cls, metric: Headline) -> "Scale | None":
        """None for a metric with no bound that its scores approach, such as a log-likelihood."""
        low, high = metric.score.range
        if np.isfinite(high - low) and metric.metric != "brier":
            return cls(
                lambda x: np.arcsin(np.sqrt(np.clip((x - low) / (high - low), 0, 1))),
                lambda z: low + (high - low) * np.sin(np.clip(z, 0, np.pi / 2)) ** 2,
                PRIOR_OF_SHARES,
                -1 if metric.higher_is_better else 1,
            )
        best, sign = (high, -1) if metric.higher_is_better else (low, 1)
        if not np.isfinite(best):
            return None
        is_squared = metric.metric in ("mse", "r2", "poisson_deviance")
        return cls(
            lambda x: np.log(np.maximum(sign * (x - best), 1e-300)),
            lambda z: np.clip(best + sign * np.exp(z), low, high),
            PRIOR_OF_ERRORS * (2 if is_squared else 1),
            1,
            np.log(5) * (2 if is_squared else 1),
        )
