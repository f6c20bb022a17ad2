"""The score that a fit would have without the columns that give its target away.

Such a column's value, or whether it is missing, removes 98% of the target's uncertainty. The score is that of boosting
and the linear models on the same folds.
"""

import dataclasses
import itertools
import shlex
from typing import Any

import numpy as np

from shiftzoo.core.errors import listing
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.encoding.suspects import GIVEN_AWAY
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.data.folds import with_fold
from shiftzoo.fitting.blending import OutOfFold, cross_fitted
from shiftzoo.fitting.candidates import candidates
from shiftzoo.fitting.estimate import estimates
from shiftzoo.fitting.planning import Plan
from shiftzoo.learners.catalog import learner_for
from shiftzoo.study.design import common_settings, method_settings
from shiftzoo.training.run_writer import fold_predictions


def giveaway_finding(plan: Plan, expected: float) -> dict[str, Any]:
    """The `columns`, the score to expect `without` them, and a `sentence`. `expected` is the score with them."""
    columns, without = plan.dataset.giveaways, _score_without(plan)
    sentence = (
        f"{GIVEN_AWAY} {listing(columns)}. With that, the {plan.headline.title} is "
        f"{expected:.3g}; without it, boosting and the linear model get {without:.3g}. If it would not be known when "
        f"you predict, expect the second figure, and fit again with --drop {shlex.join(columns[:12])}."
    )
    return {"columns": columns, "without": without, "sentence": sentence}


def _score_without(plan: Plan) -> float:
    """That of a blend of the quick models, on the fit's own folds."""
    dataset, settings = _blanked(plan.dataset), plan.design.settings
    methods = candidates(settings, {"gradient boosting": {"model": "boosting"}}, [], plan.headline, dataset)
    results: list[list[dict[str, Any]]] = [[] for _ in methods]
    for number, (method, own) in itertools.product(
        range(1, len(plan.folds.each) + 1), zip(methods.values(), results, strict=True)
    ):
        learner = learner_for(
            method_settings(common_settings(settings), method) | {"fold": number, "eval_splits": ["ood_val"]}
        )
        own.append(fold_predictions(learner.fit(with_fold(learner.config, dataset))))
    held_out, in_domain = (OutOfFold.of(dataset, plan.folds, split, results) for split in ("ood_val", "val"))
    (figures,), _ = estimates(held_out, in_domain, plan.folds, [cross_fitted(held_out, plan.headline)], plan.headline)
    return float(figures["expected"])


def _blanked(dataset: Dataset) -> Dataset:
    """`dataset` with the same value in every row of its giveaways."""
    table = dataset.splits["train"].store
    assert isinstance(table, TypedColumns)
    is_giveaway = np.array([fitted.column in dataset.giveaways for fitted in dataset.preprocessing])
    blank = table.with_columns_of(table.take(np.zeros(len(table.values), np.int64)), is_giveaway)
    return dataset.with_rows(lambda rows: dataclasses.replace(rows, store=blank))
