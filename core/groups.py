"""Per-group statistics of a batch.

Shapes never depend on which groups are present and nothing branches on a tensor's value, so an objective built from
these has no loop over groups, never waits for a GPU, and runs under `torch.func.vmap`.

Example:
    >>> import torch
    >>> from shiftzoo.core.groups import group_mean, masked_mean
    >>> means, counts = group_mean(torch.tensor([1.0, 3.0, 8.0]), g=torch.tensor([0, 0, 2]), n_groups=3)
    >>> means, masked_mean(means, counts > 0)
    (tensor([2., 0., 8.]), tensor(5.))
"""

import torch
from torch import Tensor

FEW_GROUPS = 32


def group_sum(values: Tensor, g: Tensor, n_groups: int) -> Tensor:
    """Sum the rows of `values` (rows x ...) within each group, giving groups x ..."""
    if values.is_cpu and values.ndim == 1:
        return values.new_zeros(n_groups).scatter_add(0, g, values)
    if values.is_cpu and (n_groups > FEW_GROUPS or not values.is_floating_point()):
        return values.new_zeros((n_groups, *values.shape[1:])).index_add(0, g, values)
    # A GPU adds scattered rows in no fixed order, and vmap adds them run by run. A product has neither fault.
    members = membership(g, n_groups).to(values.dtype)
    return members @ values if values.ndim <= 2 else (members @ values.flatten(1)).unflatten(1, values.shape[1:])


def membership(g: Tensor, n_groups: int) -> Tensor:
    """A groups x rows mask that is true where the row belongs to the group. `g` holds each row's group."""
    return g == torch.arange(n_groups, device=g.device).unsqueeze(1)


def group_counts(g: Tensor, n_groups: int, dtype: torch.dtype) -> Tensor:
    """The number of rows in each group."""
    return group_sum(torch.ones_like(g, dtype=dtype), g, n_groups)


def group_mean(values: Tensor, g: Tensor, n_groups: int) -> tuple[Tensor, Tensor]:
    """Each group's mean row, 0 for an absent group, and its number of rows."""
    counts = group_counts(g, n_groups, values.dtype)
    divisor = counts.clamp(min=1)
    if values.ndim > 1:
        divisor = divisor.reshape(-1, *[1] * (values.ndim - 1))
    return group_sum(values, g, n_groups) / divisor, counts


def group_variance(values: Tensor, g: Tensor, n_groups: int) -> tuple[Tensor, Tensor]:
    """Each group's variance of every column, dividing by count - 1, and a mask of the groups with two rows or more."""
    means, counts = group_mean(values, g, n_groups)
    squares = group_sum((values - means.index_select(0, g)).square(), g, n_groups)
    return squares / (counts - 1).clamp(min=1).unsqueeze(1), counts > 1


def masked_variance(values: Tensor, mask: Tensor, correction: int = 1) -> Tensor:
    """The variance of `values` where `mask` holds, dividing by count - `correction`; 0 if there are too few."""
    return ((values - masked_mean(values, mask)).square() * mask).sum() / (mask.sum() - correction).clamp(min=1)


def members_of(g: Tensor) -> dict[int, Tensor]:
    """The positions of each group's rows, for the groups present. Unlike the rest, this does depend on the values."""
    groups, sizes = g.unique(return_counts=True)
    return dict(zip(groups.tolist(), g.argsort(stable=True).split(sizes.tolist()), strict=True))


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of the finite `values` where `mask` holds, or 0 if it holds nowhere."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def rank_in_group(g: Tensor, n_groups: int) -> Tensor:
    """Each row's position among its group's rows, counting from 0."""
    return membership(g, n_groups).cumsum(1).gather(0, g.unsqueeze(0)).squeeze(0) - 1
