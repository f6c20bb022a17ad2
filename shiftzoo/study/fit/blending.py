"""Choosing a blend's weights from its candidates' predictions on held-out folds, and judging it on other folds."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.evaluation.headline import Headline

N_ROUNDS = 20


@dataclass(frozen=True)
class OutOfFold:
    """Each candidate's predictions for rows that it did not train on."""

    dataset: Dataset
    rows: Rows
    folds: Ints
    """Each row's fold, from 0."""
    values: Floats
    """Candidates x rows, and x classes for probabilities."""

    def take(self, mask: Sequence[bool] | Ints) -> "OutOfFold":
        """The same for some of the rows."""
        index = np.flatnonzero(mask)
        return OutOfFold(
            self.dataset, self.rows.take(torch.from_numpy(index)), self.folds[index], self.values[:, index]
        )


@dataclass(frozen=True)
class Choice:
    """A weight for each candidate, and the `decision_weights` of the classes if the metric needs a threshold."""

    weights: Floats
    decision_weights: list[float] | None

    def blended(self, values: Floats) -> Floats:
        """The weighted mean of the candidates' `values`."""
        return np.tensordot(self.weights, values, 1)

    def judged(self, values: Floats) -> Floats:
        """The same, tilted so that the likeliest class is the one decided on."""
        if self.decision_weights is None:
            return self.blended(values)
        tilted = self.blended(values) * self.decision_weights
        return np.asarray(tilted / tilted.sum(1, keepdims=True))


def choose(held_out: OutOfFold, headline: Headline, weights: Floats | None = None) -> Choice:
    """The blend for these rows, or with `weights` only its threshold."""
    choice = Choice(blend_weights(held_out.values, _loss(held_out, headline)) if weights is None else weights, None)
    tuned = headline.tuned_decision_weights(held_out.dataset, held_out.rows, choice.blended(held_out.values))
    return dataclasses.replace(choice, decision_weights=tuned)


def cross_fitted(held_out: OutOfFold, headline: Headline, weights: Floats | None = None) -> list[Choice]:
    """For each fold, what `choose` gives on the other folds. So the fold can judge it."""
    return [choose(held_out.take(held_out.folds != k), headline, weights) for k in range(held_out.folds.max() + 1)]


def blend_weights(values: Floats, loss: Callable[[Floats], Floats]) -> Floats:
    """The weight of each candidate, given its `values` and a `loss` that takes a first axis of candidates."""
    return 0.5 / len(values) + 0.5 * greedy_weights(values, loss)


def greedy_weights(values: Floats, loss: Callable[[Floats], Floats]) -> Floats:
    """Greedy ensemble selection (Caruana et al. 2004): again and again, add the candidate that helps the mean most.

    The result is each candidate's share in the best round.
    """
    counts, total, rounds = np.zeros(len(values)), np.zeros(values.shape[1:]), []
    for n in range(1, N_ROUNDS + 1):
        losses = loss((total + values) / n)
        counts[best := losses.argmin()] += 1
        total += values[best]
        rounds.append((losses[best], counts / n))
    return min(rounds, key=lambda it: it[0])[1]


def _loss(held_out: OutOfFold, headline: Headline) -> Callable[[Floats], Floats]:
    """The headline, lower being better. The Brier score stands in for one that counts decisions, which is jumpy."""
    dataset, rows = held_out.dataset, held_out.rows
    undefined = np.isnan(headline.scorer(dataset, rows)(held_out.values)).all()
    if headline.judges_decisions or undefined:
        headline = Headline.named(
            "mse" if dataset.task == "regression" else "brier", dataset.task, headline.worst_group
        )
    scorer, sign = headline.scorer(dataset, rows), -1 if headline.higher_is_better else 1
    return lambda values: np.nan_to_num(sign * scorer(values), nan=np.inf)
