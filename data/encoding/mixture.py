"""A mixture of diagonal Gaussians, fitted by truncated variational EM (Lücke and Forster 2019).

Each row keeps only its `n_kept` likeliest components. The free energy is the mean over rows of the log of the summed
joint density of those. It is at most the log-likelihood, equals it if all are kept, and no step lowers it. A NaN is a
missing value, and is marginalized: its factor is left out of the density.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from shiftzoo.core import process_group

CELLS_AT_ONCE = 2**20
ROWS_FOR_START = 5000
_TINY = 1e-12


@dataclass(frozen=True)
class Mixture:
    """The weights, means and variances of the components, and how many of them each row keeps."""

    weights: Tensor
    means: Tensor
    """Components x columns, in float64 like the rest."""
    variances: Tensor
    n_kept: int

    @classmethod
    def start(cls, x: Tensor, n_components: int, n_kept: int, floor: float, rng: np.random.Generator) -> "Mixture":
        """As k-means++: each mean is a row, the likelier the farther it is from the means before it."""
        x = x[rng.permutation(len(x))[:ROWS_FOR_START]].double()
        centre = x.nanmean(0).nan_to_num()
        variances = (x - centre).square().nanmean(0).nan_to_num().clamp(min=floor)
        x = torch.where(x.isnan(), centre, x)
        means, nearest = [x[0]], torch.full_like(x[:, 0], math.inf)
        for _ in range(n_components - 1):
            nearest = nearest.minimum((x - means[-1]).square().sum(1))
            chances = nearest.numpy() + _TINY
            means.append(x[rng.choice(len(x), p=chances / chances.sum())])
        weights = x.new_full([n_components], 1 / n_components)
        return cls(weights, torch.stack(means), variances.repeat(n_components, 1), n_kept)

    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The E-step for a batch: each row's share in each component, and its free energy."""
        values, seen = _values_and_mask(x)
        precisions = 1 / self.variances
        constants = self.means.square() * precisions + (2 * math.pi * self.variances).log()
        distances = values.square() @ precisions.T - 2 * values @ (self.means * precisions).T + seen @ constants.T
        joint = self.weights.log() - distances / 2
        if self.n_kept < len(self.weights):
            best, kept = joint.topk(self.n_kept)
            joint = torch.full_like(joint, -math.inf).scatter(1, kept, best)
        return joint.softmax(1), joint.logsumexp(1)

    def step(self, x: Tensor, floor: float) -> tuple[float, "Mixture"]:
        """Its free energy on `x`, and the mixture after an M-step. Each process goes through its share of the rows."""
        n_components, n_columns = self.means.shape
        sums = self.means.new_zeros(n_components, 3 * n_columns + 2)
        for batch in self._batches(x[process_group.share_of(len(x))]):
            shares, energies = self.posterior(batch)
            values, seen = _values_and_mask(batch)
            sums[:, :-1] += shares.T @ torch.cat([seen, values, values.square(), values.new_ones(len(batch), 1)], 1)
            sums[0, -1] += energies.sum()
        counts, first, second, sizes, energy = process_group.total(sums).split([*[n_columns] * 3, 1, 1], 1)
        # Where a component has seen nothing of a column, any values are as good as the old.
        means = torch.where(counts > _TINY, first / counts, self.means)
        variances = torch.where(counts > _TINY, second / counts - means.square(), self.variances).clamp(min=floor)
        return energy[0].item() / len(x), Mixture(sizes[:, 0] / len(x), means, variances, self.n_kept)

    def free_energy(self, x: Tensor) -> float:
        """The mean over the rows of `x` of a lower bound on the log-likelihood."""
        energies = [self.posterior(batch)[1].sum() for batch in self._batches(x[process_group.share_of(len(x))])]
        return process_group.total(torch.stack(energies).sum()).item() / len(x)

    def components(self, x: Tensor) -> Tensor:
        """The index of each row's likeliest component."""
        return torch.cat([self.posterior(batch)[0].argmax(1) for batch in self._batches(x)])

    def _batches(self, x: Tensor) -> tuple[Tensor, ...]:
        return torch.split(x, 1 + CELLS_AT_ONCE // sum(self.means.shape))


@dataclass(frozen=True)
class Iteration:
    """The state of EM after a step. `rolled_back` says that the step lowered the free energy and was undone."""

    mixture: Mixture
    free_energy: float
    rolled_back: bool = False


def iterate(mixture: Mixture, x: Tensor, floor: float, most: int, tolerance: float) -> Iterator[Iteration]:
    """The start, and then the state after each M-step, until one gains less than `tolerance`.

    No variance goes below `floor`. A step that lowers the free energy, as rounding can, is undone and is the last.
    """
    energy, proposal = mixture.step(x, floor)
    yield Iteration(mixture, energy)
    for _ in range(most):
        new_energy, next_proposal = proposal.step(x, floor)
        if not new_energy >= energy:
            yield Iteration(mixture, energy, rolled_back=True)
            return
        gain, mixture, energy, proposal = new_energy - energy, proposal, new_energy, next_proposal
        yield Iteration(mixture, energy)
        if gain < tolerance:
            return


def _values_and_mask(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.double().nan_to_num(), (~x.isnan()).double()
