"""The score to expect in a new domain, from predictions that had no say in the models, their weights or a threshold."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.folds import Folds
from shiftzoo.data.grouper import Grouper
from shiftzoo.evaluation.headline import Headline
from shiftzoo.study.fit.blending import Choice, OutOfFold
from shiftzoo.study.ground_truth import FEW_TEST_ROWS

MOST_FOR_RANGE = 10
"""Of more parts than this, the spread is that of the middle 80%."""


def parts_of(held_out: OutOfFold, folds: Folds) -> tuple[str, dict[str, Ints]]:
    """What is scored on its own, domains or folds, and the positions of each one's rows by its name.

    Domains that are too small to judge by count as one.
    """
    if folds.kind == "domains":
        grouper = Grouper(held_out.dataset.fields, held_out.dataset.domain_fields)
        domains = grouper.metadata_to_group(held_out.rows.metadata).numpy()
        sizes = np.bincount(domains)
        large = np.flatnonzero(sizes >= FEW_TEST_ROWS).tolist()
        parts = {", ".join(grouper.values_of(it).values()): np.flatnonzero(domains == it) for it in large}
        if len(small := np.flatnonzero(sizes[domains] < FEW_TEST_ROWS)):
            parts[f"(the {len(np.unique(domains[small]))} with under {FEW_TEST_ROWS} rows)"] = small
        if len(large) > 1 and len(small) < len(domains) / 2:
            return "domain", parts
    return "fold", {fold.name: np.flatnonzero(held_out.folds == k) for k, fold in enumerate(folds.each)}


def by_fold(held_out: OutOfFold, choices: Sequence[Choice], judged: bool) -> Floats:
    """Each row's prediction under the choice for its fold. If `judged`, with the threshold worked in."""
    values = np.empty(held_out.values.shape[1:])
    for k, choice in enumerate(choices):
        rows = held_out.folds == k
        values[rows] = (choice.judged if judged else choice.blended)(held_out.values[:, rows])
    return values


def estimates(
    held_out: OutOfFold,
    in_domain: OutOfFold,
    choices: Sequence[Sequence[Choice]],
    parts: dict[str, Ints],
    headline: Headline,
) -> list[dict[str, Any]]:
    """For each model, given as its choice for each fold: the score to expect, its spread, and each part's.

    The expected score is the mean over the `parts` where it is defined, or the worst group's among all rows.
    """
    values, dataset = np.stack([by_fold(held_out, it, judged=True) for it in choices]), held_out.dataset
    scores = _scores(held_out, values, list(parts.values()), headline)
    expected = headline.scorer(dataset, held_out.rows)(values) if headline.worst_group else _mean(scores)

    own_values = np.stack([by_fold(in_domain, it, judged=True) for it in choices])
    folds = [np.flatnonzero(in_domain.folds == k) for k in range(len(choices[0]))]
    familiar = _mean(_scores(in_domain, own_values, folds, headline))

    found = []
    for of_parts, value, usual in zip(scores, expected.tolist(), familiar.tolist(), strict=True):
        defined = of_parts[~np.isnan(of_parts)]
        ends = [0, 1] if len(defined) <= MOST_FOR_RANGE else [0.1, 0.9]
        low, high = np.quantile(defined, ends).tolist() if len(defined) else (math.nan, math.nan)
        found.append({"expected": value, "low": low, "high": high, "in_domain": usual, "parts": of_parts.tolist()})
    return found


def _scores(source: OutOfFold, values: Floats, parts: list[Ints], headline: Headline) -> Floats:
    """Models x parts."""
    scorers = (headline.scorer(source.dataset, source.rows.take(torch.from_numpy(it))) for it in parts)
    return np.stack([scorer(values[:, it]) for scorer, it in zip(scorers, parts, strict=True)], 1)


def _mean(scores: Floats) -> Floats:
    return np.asarray(np.ma.masked_invalid(scores).mean(1).filled(math.nan))
