"""How likely some labels are, given a model's outputs for their rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats

PRIOR_ROWS = 10
"""The noise of a number is estimated as if so many more rows had the noise that the model met in its held-out rows."""
FARTHEST, MOST_WILD = 2, 2
"""In standard deviations, how far a residual of up to 100 counts; and how many may be mistakes."""

Family = Literal["softmax", "logistic", "poisson", "mse", "mae"]


@dataclass(frozen=True)
class Likelihood:
    """`targets` and `weights` are rows x outputs, like the outputs that the methods take."""

    family: Family
    targets: Floats
    weights: Floats
    corner: float = 1.0
    """For `mae`, the size of residual within which the absolute value is rounded off."""

    @classmethod
    def of(cls, family: Family, targets: Floats, weights: Floats, outputs: Floats, noise: float | None) -> "Likelihood":
        """For a model that now gives these `outputs`, and whose residuals usually have the variance `noise`."""
        residuals = targets - outputs
        if family == "mae":
            deviation = float(np.median(np.abs(residuals - np.median(residuals))))
            return cls(family, targets, weights, corner=0.3 * (deviation or (noise or 1) ** 0.5))
        if family == "mse" and noise is not None:
            return cls(family, outputs + _tamed(residuals, outputs, weights, noise**0.5), weights)
        return cls(family, targets, weights)

    def loss(self, outputs: Floats) -> float:
        """The negative log-likelihood, up to a constant and the factor `dispersion`."""
        if self.family == "softmax":
            losses = -self.targets * special.log_softmax(outputs, 1)
        elif self.family == "logistic":
            losses = np.logaddexp(0, outputs) - self.targets * outputs
        elif self.family == "poisson":
            losses = self.means(outputs) - self.targets * outputs
        elif self.family == "mae":
            losses = np.hypot(outputs - self.targets, self.corner)
        else:
            losses = (outputs - self.targets) ** 2 / 2
        return float((self.weights * losses).sum())

    def means(self, outputs: Floats) -> Floats:
        """What the outputs predict for the targets."""
        if self.family == "softmax":
            return np.asarray(special.softmax(outputs, 1))
        if self.family == "logistic":
            return np.asarray(special.expit(outputs))
        return np.exp(outputs.clip(max=50)) if self.family == "poisson" else outputs

    def slopes(self, outputs: Floats) -> Floats:
        """The derivative of each row's loss, before its weight."""
        errors = self.means(outputs) - self.targets
        return errors / np.hypot(errors, self.corner) if self.family == "mae" else errors

    def curvatures(self, outputs: Floats) -> Floats:
        """The expected second derivative. That of a softmax is this diagonal less the outer product of the means."""
        means = self.means(outputs)
        if self.family == "mae":
            return np.full_like(means, np.mean(self.corner**2 / np.hypot(means - self.targets, self.corner) ** 3))
        if self.family == "logistic":
            return means * (1 - means)
        return np.ones_like(means) if self.family == "mse" else means

    def dispersion(self, outputs: Floats, n_fitted: float, noise: float | None) -> float:
        """The variance of the loss's slope over its curvature, for a fit with `n_fitted` degrees of freedom.

        Unlike Pearson's estimate, it is not blown up by a row of next to no weight or rate. Classes have 1.
        """
        if self.family in ("softmax", "logistic"):
            return 1.0
        curvature = max(float(np.average(self.curvatures(outputs), weights=self.weights)), 1e-9)
        total = float(((self.weights * self.slopes(outputs)) ** 2).sum()) / curvature
        n_free = max(1, self.weights.sum() - n_fitted)
        if noise is not None and self.family != "mae":
            total, n_free = total + PRIOR_ROWS * noise, n_free + PRIOR_ROWS
        return max(total / n_free, 1e-9)


def _tamed(residuals: Floats, outputs: Floats, weights: Floats, usual: float) -> Floats:
    """Residuals whose tail can move their mean, and little else. `usual` is their standard deviation in the source.

    The two farthest may be mistakes, and count as no farther than the third. Whatever then lies beyond two standard
    deviations is shared out among all rows, since the effects of the inputs would otherwise chase a few of them.
    They are measured from their median; or from a line in the `outputs` if that halves their spread, as after a change
    by a factor, which would otherwise make a tail of the largest rows.
    """
    sloped = residuals - _median_slope(outputs.ravel(), residuals.ravel()) * outputs
    flat, sloped = (own - np.median(own) for own in (residuals, sloped))
    around = sloped if sloped.std() < flat.std() / 2 else flat
    line = residuals - around
    limit = max(FARTHEST * usual, np.sort(np.abs(around), axis=None)[-1 - MOST_WILD :][0])
    around = around.clip(-limit, limit)
    limit = FARTHEST * max(usual, around.std()) * max(1, len(around) / 100) ** 0.5
    clipped = around.clip(-limit, limit)
    return np.asarray(line + clipped + np.average(around - clipped, weights=weights))


def _median_slope(x: Floats, y: Floats) -> float:
    """Theil's: the median of the slopes from each point in the lower half of `x` to its like in the upper half."""
    order, half = x.argsort(kind="stable"), len(x) // 2
    lower, upper = order[:half], order[len(x) - half :]
    runs, rises = x[upper] - x[lower], y[upper] - y[lower]
    return float(np.median(rises[runs > 0] / runs[runs > 0])) if runs.any() else 0.0
