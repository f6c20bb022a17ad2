"""How a metric is declared and computed, and the table of all that there are."""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError
from shiftzoo.core.values import convert
from shiftzoo.evaluation.metrics.inputs import ScoreInputs, group_columns

Function = Callable[..., Any]

TASKS = ("classification", "multilabel", "regression")
BUILT_IN_MODULES = ("shiftzoo.evaluation.metrics.classification", "shiftzoo.evaluation.metrics.regression")
METRICS: dict[str, "Score"] = {}
"""Every metric, by name."""
_OTHER_COLUMNS = re.compile(r"epoch|batch|step|stage|objective|penalty|loss|count(_.*)?")
_ROUNDING = 1e-9
"""How far outside its range a value may lie."""


def metric(
    *, higher_is_better: bool, range: Sequence[float], tasks: Sequence[str], by_group: bool = False, raw: bool = False
) -> Callable[[Function], Function]:
    """A decorator that makes a function a column of `{split}_eval.csv`, under the function's name.

    The function takes one run's `y_true` and `y_pred`, laid out as in `ScoreInputs` without the axis of runs. It gives
    one number, or NaN where the metric is undefined. To be used with `--weight`, it also takes `sample_weight=None`.

    Args:
        higher_is_better: the direction, for `--val_metric` and for the worst group.
        range: the least and the greatest value, which may be infinite.
        tasks: some of classification, multilabel and regression. Other runs do not have the column.
        by_group: whether to add `{name}_{group}` for each group, and `{name}_wg` for the worst of them.
        raw: the function takes the `ScoreInputs` of a whole stack of runs instead. It gives a value for each run, or a
            dict of such columns, and they are not checked.
    """
    higher_is_better = convert(higher_is_better, bool, "higher_is_better")
    tasks = convert(tasks, list[str], "tasks", TASKS)
    low, high = map(float, range)

    def register(function: Function) -> Function:
        name = function.__name__
        if not name.isidentifier() or _OTHER_COLUMNS.fullmatch(_stem(name)):
            raise UserError(f"A metric cannot be called '{name}' in the logs. Give its function another name.")
        for other in METRICS.values():
            # The same definition may run again, as in a notebook.
            again = (other.name, other.function.__module__) == (name, function.__module__)
            if _stem(other.name) == _stem(name) and not again:
                raise UserError(f"The metric name '{name}' is already taken by {other.name}. Choose another.")
        METRICS[name] = Score(name, function, higher_is_better, (low, high), tasks, by_group, raw)
        return function

    return register


@dataclass(frozen=True)
class Score:
    """A registered metric: its function, and what `metric` declared of it."""

    name: str
    function: Function
    higher_is_better: bool
    range: tuple[float, float]
    tasks: Sequence[str]
    by_group: bool
    raw: bool

    @property
    def is_built_in(self) -> bool:
        """Whether it is shiftzoo's, and not a user's."""
        return self.function.__module__ in BUILT_IN_MODULES

    def columns(self, split: ScoreInputs) -> dict[str, Floats]:
        """Its columns by name, each with a value for each run."""
        if self.raw:
            found = self.function(split, **self._weighing(split.weights))
            return found if isinstance(found, dict) else {self.name: found}

        runs = [(y_pred, np.isfinite(y_pred).all()) for y_pred in split.predictions]

        def on(rows: Any, where: str) -> Floats:
            counts = split.row_weights[rows].any()
            weighing = self._weighing(None if split.weights is None else split.weights[rows])
            return np.array(
                [
                    self._checked(split.y[rows], it[rows], weighing, where) if ok and counts else math.nan
                    for it, ok in runs
                ]
            )

        columns = {self.name: on(np.arange(len(split.g)), "the whole split")}
        if self.by_group:
            values = np.stack([on(split.g == k, f"the group {name}") for k, name in enumerate(split.group_names)], 1)
            columns |= group_columns(self.name, values, split.group_names)
            columns[f"{self.name}_wg"] = (np.fmin if self.higher_is_better else np.fmax).reduce(values, 1)
        return columns

    def _weighing(self, weights: Floats | None) -> dict[str, Floats]:
        """The keyword that hands a user's function the rows' weights, if there are any."""
        if weights is None or self.is_built_in:
            return {}
        if "sample_weight" not in inspect.signature(self.function).parameters:
            raise UserError(
                f"The metric {self.name} would ignore --weight. Give its function the parameter sample_weight=None, "
                "and weigh the rows by it."
            )
        return {"sample_weight": weights.copy()}

    def _checked(self, y_true: Any, y_pred: Floats, weighing: dict[str, Floats], where: str) -> float:
        try:
            with np.errstate(divide="ignore", invalid="ignore"):
                value = float(self.function(y_true, y_pred, **weighing))
        except ZeroDivisionError:
            return math.nan
        except Exception as error:
            raise UserError(
                f"The metric {self.name} failed on {where}, with y_true of shape {y_true.shape} and y_pred of shape "
                f"{y_pred.shape} ({error!r}). Have it return one number, or NaN where it is undefined."
            ) from error
        if value < self.range[0] - _ROUNDING or value > self.range[1] + _ROUNDING:
            raise UserError(f"The metric {self.name} gave {value} on {where}. Mend it or its range, {self.range}.")
        return value


def metrics_for(task: str) -> list[Score]:
    """Those that suit `task`, in the order of their columns: the built-in ones as defined, then the others by name."""
    suited = [it for it in METRICS.values() if task in it.tasks]
    return sorted(suited, key=lambda it: "" if it.is_built_in else it.name)


def metric_of(column: str) -> Score | None:
    """The metric whose name begins `column`, if there is one. `r_squared_wg` belongs to `r_squared` and not to `r`."""
    named = [it for it in METRICS.values() if f"{column}_".startswith(f"{it.name}_")]
    return max(named, key=lambda it: len(it.name), default=METRICS.get(column.partition(":")[0]))


def _stem(name: str) -> str:
    """Two names with one stem could give the same column."""
    return re.sub(r"_(avg|all|wg)$", "", name.casefold())
