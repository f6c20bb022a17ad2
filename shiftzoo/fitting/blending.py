"""Choosing a blend's weights from its candidates' predictions on held-out folds, and judging it on other folds.

The weights come from 20 rounds of greedy ensemble selection, of which the best round counts. They minimize the mean
over the folds of the cube of a fold's error over the constant's. So the hardest folds count most, and none has a veto.
A fold's error is first drawn toward that of all folds, as if by 50 rows, so that a tiny fold cannot decide. With
random folds, a worst-group goal or a user's metric, the score of all held-out rows is minimized instead.

The Brier score stands in for a metric that counts decisions, and the squared error for RMSE and R squared. The
constant gets no weight where the metric goes by ranks or by a tuned threshold. `--decide` changes no weight.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.folds import Folds
from shiftzoo.evaluation.headline import Headline

N_ROUNDS = 20
PRIOR_ROWS = 50
"""A fold's error is drawn toward that of all folds as if by this many rows, so that a tiny one cannot decide."""
POWER = 3
"""Of the folds' errors. With 1 the blend would suit a typical domain, and with a high power only the worst."""
_OF_RANKS = ("auroc", "average_precision")


@dataclass(frozen=True)
class OutOfFold:
    """Each candidate's predictions for rows that it did not train on."""

    dataset: Dataset
    rows: Rows
    folds: Ints
    """Each row's fold, from 0."""
    values: Floats
    """Candidates x rows, and x classes for probabilities. The first candidate is the constant."""
    is_shifted: bool
    """Whether the folds are domains or times, and not random rows."""

    @classmethod
    def of(cls, dataset: Dataset, folds: Folds, split: str, results: list[list[dict[str, Any]]]) -> "OutOfFold":
        """For the rows of `split`, val or ood_val, one fold after another. `results` is by candidate and by fold."""
        values = np.stack([np.concatenate([fold[split] for fold in candidate]) for candidate in results])
        positions = [fold.val if split == "val" else fold.held_out for fold in folds.each]
        train = dataset.splits["train"]
        rows = Rows(train.ids, train.y, train.metadata, train.ids).take(np.concatenate(positions))
        numbers = np.repeat(np.arange(len(positions)), list(map(len, positions)))
        return cls(dataset, rows, numbers, values, folds.kind != "rows")

    def masks(self) -> list[Any]:
        """For each fold, which rows are in it."""
        return [self.folds == k for k in np.unique(self.folds)]

    def take(self, mask: Any) -> "OutOfFold":
        """The same for some of the rows."""
        index = np.flatnonzero(mask)
        rows = self.rows.take(index)
        return dataclasses.replace(self, rows=rows, folds=self.folds[index], values=self.values[:, index])


@dataclass(frozen=True)
class BlendWeights:
    """A weight for each candidate, and the `decision_weights` of the classes if the metric needs a threshold."""

    weights: Floats
    decision_weights: list[float] | None


def blended(weights: Floats, values: Floats) -> Floats:
    """The weighted mean of the candidates' `values`."""
    return np.tensordot(weights, values, 1)


def tilted(probabilities: Floats, factors: Any) -> Floats:
    """The probabilities once each class's has been multiplied by its factor."""
    products = probabilities * factors
    return np.asarray(products / products.sum(1, keepdims=True))


def best_weights(held_out: OutOfFold, headline: Headline) -> Floats:
    """The candidates' weights in the blend that suits these rows."""
    return greedy_weights(held_out.values, _loss(held_out, headline))


def with_threshold(held_out: OutOfFold, headline: Headline, weights: Floats) -> BlendWeights:
    """The blend of these `weights`, with any threshold that suits it on these rows."""
    values = blended(weights, held_out.values)
    return BlendWeights(weights, headline.tuned_decision_weights(held_out.dataset, held_out.rows, values))


def cross_fitted(held_out: OutOfFold, headline: Headline, weights: Floats | None = None) -> list[BlendWeights]:
    """For each fold, the blend that the other folds choose, or with `weights` only its threshold."""
    others = (held_out.take(~mask) for mask in held_out.masks())
    return [
        with_threshold(own, headline, best_weights(own, headline) if weights is None else weights) for own in others
    ]


def greedy_weights(values: Floats, loss: Callable[[Floats], Floats]) -> Floats:
    """Greedy ensemble selection (Caruana et al. 2004): again and again, add the candidate that helps the mean most.

    `loss` takes values with a first axis of candidates. The result is each candidate's share in the best round.
    """
    counts, total, rounds = np.zeros(len(values)), np.zeros(values.shape[1:]), []
    for n in range(1, N_ROUNDS + 1):
        losses = loss((total + values) / n)
        best = _first_least(losses)
        counts[best] += 1
        total += values[best]
        rounds.append((losses[best], counts / n))
    return rounds[_first_least(np.array([least for least, _ in rounds]))][1]


def _first_least(losses: Floats) -> int:
    """Ranks tie often, and rounding must not choose among ties."""
    return int(np.isclose(losses, losses.min(), rtol=1e-12, atol=0).argmax())


def _loss(held_out: OutOfFold, headline: Headline) -> Callable[[Floats], Floats]:
    """What the weights minimize: the headline, or the Brier score in place of one that counts decisions and jumps."""
    task, squared = held_out.dataset.task, "brier" if held_out.values.ndim == 3 else "mse"
    # Ranks and thresholds gain nothing by the constant. It would only drown them in the folds' different base rates.
    goes_by_order = headline.metric in _OF_RANKS or headline.needs_threshold
    is_barred = (np.arange(len(held_out.values)) == 0) & goes_by_order
    if headline.judges_decisions or headline.metric in ("rmse", "r2"):
        headline = Headline.named(squared, task, headline.worst_group)
    loss = _criterion(held_out, headline)
    if np.isnan(loss(held_out.values)).all():
        loss = _criterion(held_out, Headline.named(squared, task))
    return lambda values: np.where(is_barred, np.inf, np.nan_to_num(loss(values), nan=np.finfo(float).max))


def _criterion(held_out: OutOfFold, headline: Headline) -> Callable[[Floats], Floats]:
    """Under a shift, a power mean of the folds' errors over the constant's. Otherwise the plain error."""
    by_fold = held_out.is_shifted and not headline.worst_group and headline.best is not None
    sign = -1 if headline.higher_is_better else 1
    if not by_fold and headline.metric not in _OF_RANKS:  # ranks mean nothing across the folds' models
        scorer = headline.scorer(held_out.dataset, held_out.rows)
        return lambda values: sign * scorer(values)

    masks = held_out.masks()
    scorers = [headline.scorer(held_out.dataset, held_out.take(mask).rows) for mask in masks]
    sizes = np.array([[mask.sum()] for mask in masks])

    def errors(values: Floats) -> Any:
        scores = np.ma.masked_invalid([scorer(values[:, mask]) for scorer, mask in zip(scorers, masks, strict=True)])
        own = np.abs(scores - (headline.best or 0))
        return (sizes * own + PRIOR_ROWS * np.ma.average(own, 0, sizes.ravel())) / (sizes + PRIOR_ROWS)

    if not by_fold:
        return lambda values: np.asarray(errors(values).mean(0).filled(np.nan))
    of_constant = errors(held_out.values[:1])
    return lambda values: np.asarray(((errors(values) / of_constant) ** POWER).mean(0).filled(np.nan))
