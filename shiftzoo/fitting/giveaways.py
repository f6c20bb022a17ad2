"""The score that a fit would have without the columns that give its target away.

Such a column's value, or whether it is missing, removes 98% of the target's uncertainty. The score is that of boosting
and the linear models on the same folds.
"""

import dataclasses
from typing import Any

import numpy as np

from shiftzoo.data.dataset import Dataset
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.data.folds import with_fold
from shiftzoo.evaluation.headline import Headline
from shiftzoo.fitting.blending import OutOfFold, cross_fitted
from shiftzoo.fitting.candidates import candidates
from shiftzoo.fitting.estimate import estimates, parts_of
from shiftzoo.fitting.planning import Plan
from shiftzoo.learners.catalog import learner_for
from shiftzoo.runs.settings import Settings
from shiftzoo.study.design import common_settings, method_settings
from shiftzoo.training.run_writer import fold_predictions


def scores_without_giveaways(plan: Plan) -> dict[str, float]:
    """That of a blend of the quick models on the fit's own folds; and beside an accuracy, the AUROC."""
    dataset, settings = _blanked(plan.dataset), plan.design.settings
    methods = candidates(settings, {"gradient boosting": {"model": "boosting"}}, [], plan.headline, dataset)

    def on_fold(method: Settings, number: int) -> dict[str, Any]:
        own = method_settings(common_settings(settings), method)
        learner = learner_for(own | {"fold": number + 1, "eval_splits": ["ood_val"]})
        return fold_predictions(learner.fit(with_fold(learner.config, dataset)))

    results = [[on_fold(method, number) for number in range(len(plan.folds.each))] for method in methods.values()]
    held_out, in_domain = (OutOfFold.of(dataset, plan.folds, split, results) for split in ("ood_val", "val"))
    choices, parts = [cross_fitted(held_out, plan.headline)], parts_of(held_out, plan.folds)
    metrics = {"without_giveaways": plan.headline}
    if plan.headline == Headline("accuracy"):
        metrics["auroc_without_giveaways"] = Headline("auroc")
    return {key: estimates(held_out, in_domain, parts, choices, own)[0][0]["expected"] for key, own in metrics.items()}


def _blanked(dataset: Dataset) -> Dataset:
    """`dataset` with the same value in every row of its giveaways."""
    table = dataset.splits["train"].store
    assert isinstance(table, TypedColumns)
    is_giveaway = np.array([fitted.column in dataset.giveaways for fitted in dataset.preprocessing])
    blank = table.with_columns_of(table.take(np.zeros(len(table.values), np.int64)), is_giveaway)
    return dataset.with_rows(lambda rows: dataclasses.replace(rows, store=blank))
