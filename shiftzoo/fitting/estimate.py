"""The score to expect in a new domain. Each fold is judged under the weights and threshold that the others chose.

The figure is the mean over the domains of 20 rows or more, each weighted by how much it can show, with the interval of
`evaluation/expected.py`. With time, random folds or many tiny domains, the folds take the place of domains. For a
worst-group goal the figure is the worst, unless groups span folds, and it has only the domains' range: of more than
ten, the middle 80%. The other folds' models have trained on a fold, so its labels can still sway the weights that it is
judged under.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints, positions_by_group
from shiftzoo.data.folds import Folds
from shiftzoo.evaluation.expected import Expectation
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.evaluation.metrics.inputs import mean_of_defined, ratio
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.fitting.blending import BlendWeights, OutOfFold, blended, tilted

MOST_FOR_RANGE = 10
"""Of more parts than this, the spread is that of the middle 80%."""


@dataclass(frozen=True)
class Parts:
    """What is scored on its own."""

    unit: str
    """Domain or fold."""
    rows: dict[str, Ints]
    """By name, each one's positions among the held-out rows."""
    too_small: list[str]
    """The domains that are left out."""

    def numbers(self, n_rows: int, others: int) -> Ints:
        """Each held-out row's part, from 0. One that is in none has the number `others`."""
        numbers = np.full(n_rows, others)
        for number, part in enumerate(self.rows.values()):
            numbers[part] = number
        return numbers


def estimates(
    held_out: OutOfFold,
    in_domain: OutOfFold,
    parts: Parts,
    choices: Sequence[Sequence[BlendWeights]],
    headline: Headline,
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The figures of each model, which is given as its choice for each fold; and how to read them, for the first.

    The expected score is the mean over the domains or folds where it is defined. If the goal is the worst group, and
    no group spans two folds, it is the worst of them.
    """
    values = np.stack([by_fold(held_out, choice, headline.judges_decisions) for choice in choices])
    scores = headline.in_parts(held_out.dataset, held_out.rows, values, list(parts.rows.values()))
    is_of_worst = headline.worst_group and _groups_are_within_folds(held_out)
    expected, interval = headline.score.worst(scores) if is_of_worst else mean_of_defined(scores), None
    if expectation := _expectation(held_out, values[0], list(parts.rows.values()), headline):
        counted_weights = expectation.weights * ~np.isnan(scores)
        expected = ratio((np.nan_to_num(scores) * counted_weights).sum(1), counted_weights.sum(1))
        interval = list(expectation.interval()[1:])

    own_values = np.stack([by_fold(in_domain, choice, headline.judges_decisions) for choice in choices])
    of_folds = list(map(np.flatnonzero, in_domain.masks()))
    familiar = mean_of_defined(headline.in_parts(in_domain.dataset, in_domain.rows, own_values, of_folds))

    figures = []
    for of_parts, value, usual in zip(scores, expected.tolist(), familiar.tolist(), strict=True):
        defined = of_parts[~np.isnan(of_parts)]
        ends = [0, 1] if len(defined) <= MOST_FOR_RANGE else [0.1, 0.9]
        low, high = np.quantile(defined, ends).tolist() if len(defined) else (math.nan, math.nan)
        figures.append({"expected": value, "low": low, "high": high, "in_domain": usual, "parts": of_parts.tolist()})

    groups, sizes = _group_scores(held_out, values[0], headline) if headline.worst_group else ({}, {})
    counted = groups or dict(zip(parts.rows, scores[0], strict=True))
    return figures, {
        "unit": parts.unit,
        "parts": {name: len(rows) for name, rows in parts.rows.items()},
        "interval": interval,
        "is_of_worst": is_of_worst,
        "groups": groups,
        "group_sizes": sizes,
        "undefined": [name for name, score in counted.items() if math.isnan(score)],
        "too_small": parts.too_small,
    }


def decisions(held_out: OutOfFold, parts: Parts, choices: Sequence[BlendWeights]) -> dict[str, Any]:
    """For two classes: how the decisions fared over `all` rows and in each of the `parts`."""
    values, dataset = by_fold(held_out, choices, judged=True), held_out.dataset

    def figures(part: Ints) -> dict[str, float]:
        rows = Outcomes.of(dataset, held_out.rows.take(part), values[part])
        counts = {"rows": len(rows), "events": int((rows.y == dataset.positive).sum())}
        return counts | rows.decision_figures()

    each = {name: figures(part) for name, part in parts.rows.items()}
    return {"all": figures(np.arange(len(values))), "parts": each}


def by_fold(held_out: OutOfFold, choices: Sequence[BlendWeights], judged: bool) -> Floats:
    """Each row's prediction under the choice for its fold. If `judged`, the likeliest class is the one decided on."""
    values = np.empty(held_out.values.shape[1:])
    for mask, choice in zip(held_out.masks(), choices, strict=True):
        values[mask] = blended(choice.weights, held_out.values[:, mask])
        if judged and choice.decision_weights is not None:
            values[mask] = tilted(values[mask], choice.decision_weights)
    return values


def _expectation(held_out: OutOfFold, values: Floats, parts: list[Ints], headline: Headline) -> Expectation | None:
    """That of a model with these `values`, unless the goal is the worst group. Random folds show no new domain."""
    if headline.worst_group:
        return None
    positions = np.concatenate(parts)
    rows = Outcomes.of(held_out.dataset, held_out.rows.take(positions), values[positions])
    domains = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    return Expectation.of(rows, headline, domains, is_new=held_out.is_shifted)


def parts_of(held_out: OutOfFold, folds: Folds) -> Parts:
    """The domains, if most rows are in large ones, and otherwise the folds."""
    if folds.kind == "domains":
        grouper = held_out.dataset.domains
        domains = grouper.metadata_to_group(held_out.rows.metadata)
        members = enumerate(positions_by_group(domains, grouper.n_groups))
        every = {", ".join(grouper.values_of(domain).values()): rows for domain, rows in members if len(rows)}
        large = {name: rows for name, rows in every.items() if len(rows) >= FEW_TEST_ROWS}
        if len(large) > 1 and sum(map(len, large.values())) >= 0.8 * len(domains):
            return Parts("domain", large, [name for name in every if name not in large])
    return Parts("fold", {fold.name: np.flatnonzero(held_out.folds == k) for k, fold in enumerate(folds.each)}, [])


def _groups_are_within_folds(held_out: OutOfFold) -> bool:
    groups = (grouper.metadata_to_group(held_out.rows.metadata) for grouper in held_out.dataset.groupings)
    return all(len(np.unique([g, held_out.folds], axis=1).T) == len(np.unique(g)) for g in groups)


def _group_scores(held_out: OutOfFold, values: Floats, headline: Headline) -> tuple[dict[str, float], dict[str, int]]:
    """Each group's mean over the folds, since one fold's predictions cannot be ranked among another's; and its size."""
    scores, sizes = defaultdict(list), Counter[str]()
    for mask in held_out.masks():
        for name, (score, size) in headline.by_group(held_out.dataset, held_out.take(mask).rows, values[mask]).items():
            scores[name].append(score)
            sizes[name] += size
    return {name: float(mean_of_defined(np.array(own))) for name, own in scores.items()}, sizes
