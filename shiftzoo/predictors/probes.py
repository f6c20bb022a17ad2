"""Made-up inputs, which show whether a model that was put together again is the one that was stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError
from shiftzoo.core.pytree import Tree, tree_map
from shiftzoo.data.dataset import Rows
from shiftzoo.data.store import Store
from shiftzoo.data.tensor_rows import tensors_of

N_PROBES = 2


def probes_like(blank: Tree, n_rows: int = N_PROBES) -> Tree:
    """Made-up tensors that are always the same, to tell whether a network that was put together again is the same."""
    return tensors_of(probe_rows(blank, n_rows)).x


@dataclass
class Probes(Store):
    """Gives a probe for every position."""

    blank: Tree

    def read(self, positions: Ints) -> Tree:
        return probe_rows(self.blank).take(positions % N_PROBES).x


def probe_rows(blank: Tree, n_rows: int = N_PROBES) -> Rows:
    """The probes, as rows without labels."""

    def probe(leaf: Any) -> Any:
        noise = np.random.default_rng(0).random((n_rows, *leaf.shape[1:]))
        return (noise if leaf.dtype.kind == "f" else noise.round()).astype(leaf.dtype)

    return Rows.of_inputs(tree_map(probe, blank))


def expect_same(now: Floats, then: Floats, what: str) -> None:
    """Refuse a model, named by `what`, whose outputs for the probes are not those that were stored."""
    if now.shape != then.shape or np.abs(now - then).max() > 0.01 * np.abs(then).max() + 1e-3:
        raise UserError(
            f"{what} no longer gives the outputs that it gave in training. Use the version that the run used."
        )
