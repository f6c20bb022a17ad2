"""Distances between the feature distributions of groups, averaged over all pairs of groups without visiting a pair.

Each distance is a squared norm |u_a - u_b|^2, where u_a summarizes group a. Over G groups, the sum over pairs is
G sum_a |u_a|^2 - |sum_a u_a|^2, which is also G times the summed squared deviation from the mean u.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.groups import group_counts, group_mean, membership

GAMMAS = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0, 1000.0)


def features_and_groups(results: Results) -> tuple[Tensor, Tensor]:
    """Labeled and unlabeled rows together. Each position of a sequence counts as a row."""
    z, g = results["features"], results["g"]
    if "unlabeled_features" in results:
        z, g = torch.cat([z, results["unlabeled_features"]]), torch.cat([g, results["unlabeled_g"]])
    if z.ndim > 2:
        z, g = z.flatten(0, -2), g.repeat_interleave(z[0, ..., 0].numel())
    return z, g


def coral(z: Tensor, g: Tensor, n_groups: int) -> Tensor:
    """The mean squared difference of the means, plus that of the covariances. One-row groups are left out."""
    n, d = z.shape
    means, counts = group_mean(z, g, n_groups)
    usable = (counts > 1).to(z.dtype)
    centred = z - means.index_select(0, g)
    weights = (usable / (counts - 1).clamp(min=1)).index_select(0, g)
    if n <= n_groups * d:
        # The inner product of two covariances is a weighted sum of (row . row)^2, so none has to be formed.
        covariance_term = _pair_mean_by_kernel((centred @ centred.T).square(), weights, g, usable.sum())
    else:
        covariances = (membership(g, n_groups) * weights).unsqueeze(1) * centred.T @ centred
        covariance_term = _pair_mean(covariances.flatten(1), usable)
    return _pair_mean(means, usable) / d + covariance_term / d**2


def mean_distance(z: Tensor, g: Tensor, n_groups: int) -> Tensor:
    """The mean squared difference of the means."""
    means, counts = group_mean(z, g, n_groups)
    return _pair_mean(means, (counts > 0).to(z.dtype)) / z.shape[1]


def mmd(z: Tensor, g: Tensor, n_groups: int, least_rows: int = 1) -> Tensor:
    """The squared maximum mean discrepancy, under the sum of Gaussian kernels with the `GAMMAS`."""
    counts = group_counts(g, n_groups, z.dtype)
    usable = (counts >= least_rows).to(z.dtype)
    z = z - z.detach().mean(0)  # the distances stay the same, and lose fewer digits
    products = z @ z.T
    lengths = products.diagonal()
    kernel = gaussian_kernel((lengths.unsqueeze(1) + lengths - 2 * products).clamp(min=0), GAMMAS)
    return _pair_mean_by_kernel(kernel, (usable / counts.clamp(min=1)).index_select(0, g), g, usable.sum())


def gaussian_kernel(squared_distances: Tensor, gammas: Sequence[float]) -> Tensor:
    rates = torch.tensor(gammas, dtype=squared_distances.dtype).to(squared_distances.device, non_blocking=True)
    exponents = squared_distances * -rates.reshape(-1, 1, 1)
    return exponents.clamp(min=-40).exp().sum(0)  # far smaller values are denormal, which a CPU is very slow at


def _pair_mean(summaries: Tensor, usable: Tensor) -> Tensor:
    """From each group's u."""
    n_usable = usable.sum()
    deviations = summaries - usable @ summaries / n_usable.clamp(min=1)
    return usable @ deviations.square().sum(1) * (2 / (n_usable - 1).clamp(min=1))


def _pair_mean_by_kernel(kernel: Tensor, weights: Tensor, g: Tensor, n_usable: Tensor) -> Tensor:
    """From the kernel between rows, where a group's u is the weighted sum of its rows' images."""
    n_pairs = (n_usable * (n_usable - 1) / 2).clamp(min=1)
    signs = torch.where(g.unsqueeze(1) == g, n_usable - 1, -1.0)
    return weights @ (kernel * signs) @ weights / n_pairs
