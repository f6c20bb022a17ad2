"""JTT and groupDRO for a model without gradients: it is fitted again, with weights from how the last fit did."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import kl_div, softmax

from shiftzoo.config import Config
from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError
from shiftzoo.core.randomness import stream
from shiftzoo.learners.arrays import Arrays
from shiftzoo.predictors.base import State
from shiftzoo.predictors.table import LEAST_RATE

N_ROUNDS, STEPS_IN_A_FIT, LEAST_WEIGHT = 8, 200, 1e-6


@dataclass(frozen=True)
class Rounds:
    """Follows the run's algorithm with any model."""

    config: Config
    n_groups: int
    fit_once: Callable[[Arrays, Arrays], State]
    """From training and validation rows to a model."""
    outputs: Callable[[State, Arrays], Floats]
    """A model's logits or values for some rows."""

    def fit(self, train: Arrays, val: Arrays) -> State:
        """The model that the algorithm ends with."""
        if self.config.algorithm == "JTT":
            return self._jtt(train, val)
        if self.config.algorithm == "groupDRO":
            return self._group_dro(train, val)
        return self.fit_once(train, val)

    def _jtt(self, train: Arrays, val: Arrays) -> State:
        """Each half of the rows is judged by a fit to the other, since a forest makes few mistakes on its own rows."""
        shuffled = stream(self.config.seed, "halves").permutation(len(train.y))
        half = np.empty(len(train.y), np.int64)
        half[shuffled[train.y[shuffled].argsort(kind="stable")]] = np.arange(len(half)) % 2
        alone = np.bincount(train.y)[train.y] == 1  # both fits need every class
        first, second = (self.fit_once(train.weighted((half == side) | alone), val) for side in (0, 1))
        wrong = np.where(half == 0, self._errors(second, train), self._errors(first, train))

        def weighted(rows: Arrays, wrong: Floats) -> Arrays:
            return rows.weighted(np.where(wrong, self.config.hparams["upweight"], 1.0))

        return self.fit_once(weighted(train, wrong), weighted(val, self._errors(first, val)))

    def _errors(self, state: State, rows: Arrays) -> Floats:
        """For each row, 1 if the model gets its class wrong, or else its loss."""
        outputs = self.outputs(state, rows)
        if rows.n_classes:
            return np.asarray(outputs.argmax(1) != rows.y, float)
        if rows.loss == "poisson":
            return np.asarray(kl_div(rows.y, np.maximum(outputs[:, 0], LEAST_RATE)))
        return np.asarray(np.abs(outputs[:, 0] - rows.y) ** (1 if rows.loss == "mae" else 2), float)

    def _group_dro(self, train: Arrays, val: Arrays) -> State:
        """The round with the best `val.score`, or else the least worst-group error. With `eta` 0 there is one."""
        hparams, sizes = self.config.hparams, np.bincount(train.groups, minlength=self.n_groups)
        q = np.array(hparams.get("weights") or [1.0] * self.n_groups)
        if len(q) != self.n_groups:
            raise UserError(f"--hparams weights needs a number for each of the {self.n_groups} groups of groups.csv.")

        def fit_under_q() -> State:
            return self.fit_once(train.weighted(q[train.groups]), val.weighted(q[val.groups]))

        if not hparams["eta"]:
            if hparams["adjustment"]:
                raise UserError("The hyperparameter 'adjustment' does not act with eta=0. Leave one out.")
            return fit_under_q()
        val_sizes = np.bincount(val.groups, val.weights, self.n_groups)
        judged = (sizes > 0) & (val_sizes > 0)
        if not judged.any():
            raise UserError(
                f"With --model {self.config.model}, {self.config.algorithm} weights the training groups by their "
                "validation errors, and no validation row is in one. Leave out --val_domains, or use ReWeight."
            )
        best: State = {}
        best_merit = -np.inf
        for _ in range(N_ROUNDS):
            state = fit_under_q()
            sums = np.bincount(val.groups, val.weights * self._errors(state, val), self.n_groups)
            errors = sums[judged] / val_sizes[judged]
            merit = val.score(self.outputs(state, val)) if val.score else -errors.max()
            if not best or merit > best_merit:
                found = state.get("found", {}) | {"group_weights": (q * (sizes > 0)).tolist()}
                best, best_merit = state | {"found": found}, merit
            errors += hparams["adjustment"] / np.sqrt(sizes[judged])
            raised = softmax(np.log(q[judged]) + STEPS_IN_A_FIT * hparams["eta"] * errors)
            q[judged] = np.maximum(raised * judged.sum(), LEAST_WEIGHT)  # a group with no validation rows stays at 1
        return best


def fixed_hparams(hparams: Mapping[str, Any], found: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The hyperparameters under which a fit reuses the group weights that some runs `found`. Empty if they found none.

    A group gets its mean weight in the runs that trained on it, or 1 if none did.
    """
    if not found or "group_weights" not in found[0]:
        return {}
    weights = np.ma.masked_equal([run["group_weights"] for run in found], 0).mean(0).filled(1)
    return {**hparams, "eta": 0.0, "adjustment": 0.0, "weights": weights.tolist()}
