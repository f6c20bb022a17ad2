"""Fitting a linear classifier to fixed features, with its L2 penalty chosen on validation rows."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from shiftzoo.core.arrays import Floats
from shiftzoo.evaluation.losses import Metric

STRENGTHS = np.logspace(-7, 2, 10)
"""The values of C that are tried, as in scikit-learn: the weight of the summed loss against |W|^2 / 2."""
MOST_ITERATIONS = 200


def probes(
    features: Tensor, y: Tensor, weights: Floats | None, loss: Metric, n_outputs: int
) -> Iterator[tuple[float, Tensor, Tensor]]:
    """For each C of `STRENGTHS`, the weight and bias that minimize C sum_i loss_i + |W|^2 / 2.

    The features are standardized by one mean and one deviation for all, and the results take them as they came. Each
    fit starts from the one before. With `weights`, a row counts by its weight, which averages 1.
    """
    from scipy.optimize import minimize

    features = features.double()
    mean, std = features.mean(0), features.std(correction=0).clamp(min=1e-12)
    z = (features - mean) / std  # the bias is free, so centring each feature changes nothing but the conditioning
    shares = torch.ones(len(z), dtype=z.dtype) if weights is None else torch.from_numpy(weights)
    shares, y = shares / shares.sum(), y.double() if y.is_floating_point() else y

    def parts(values: Floats) -> tuple[Tensor, Tensor]:
        table = torch.from_numpy(values).view(n_outputs, -1)
        return table[:, 1:], table[:, 0]

    def objective(values: Floats, penalty: float) -> tuple[float, Floats]:
        weight, bias = parts(values)
        with torch.enable_grad():
            outputs = torch.addmm(bias, z, weight.T).requires_grad_()
            mean_loss = loss.rows(outputs, y).double() @ shares
            (slopes,) = torch.autograd.grad(mean_loss, outputs)
        gradient = torch.cat([slopes.sum(0).unsqueeze(1), slopes.T @ z + penalty * weight], dim=1)
        return mean_loss.item() + penalty * weight.square().sum().item() / 2, gradient.numpy().ravel()

    values = np.zeros(n_outputs * (1 + z.shape[1]))
    for strength in STRENGTHS:
        options = {"maxiter": MOST_ITERATIONS, "ftol": 1e-10}
        values = minimize(objective, values, (1 / (strength * len(z)),), "L-BFGS-B", jac=True, options=options).x
        weight, bias = parts(values)
        yield float(strength), weight / std, bias - (weight / std) @ mean
