"""The columns of `{split}_eval.csv`, computed in float64 from a whole split's predictions by the metrics in `metrics/`.

A score that is undefined, such as the accuracy of an empty group, is NaN, and worst-group scores pass over it.
Predictions have a first axis of runs, so that a stack of runs is scored at once.
"""

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.evaluation.metrics.base import metric_of, metrics_for
from shiftzoo.evaluation.metrics.inputs import ScoreInputs


def score_columns(split: ScoreInputs) -> dict[str, Floats]:
    """The columns of every metric that suits the split's task, by name, each with a value for each run."""
    return {name: values for metric in metrics_for(split.task) for name, values in metric.columns(split).items()}


def lower_is_better(column: str) -> bool:
    """Whether the metric that writes this column of an eval file declares lower to be better."""
    metric = metric_of(column)
    return metric is not None and not metric.higher_is_better


def by_run(columns: dict[str, Floats]) -> list[dict[str, float]]:
    """Turn columns that have a value for each run into a row for each run."""
    return [dict(zip(columns, row, strict=True)) for row in np.array(list(columns.values()), np.float64).T.tolist()]
