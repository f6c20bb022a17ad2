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
from shiftzoo.evaluation.metrics.inputs import WHOLE_SPLIT, ScoreInputs, Tally

Function = Callable[..., Any]

TASKS = ("classification", "multilabel", "regression")
BUILT_IN_MODULES = ("shiftzoo.evaluation.metrics.classification", "shiftzoo.evaluation.metrics.regression")
METRICS: dict[str, "Score"] = {}
"""Every metric, by the name that begins its columns."""
_OTHER_COLUMNS = re.compile(r"epoch|batch|step|stage|objective|penalty|accuracy|loss|count(_.*)?")
_ROUNDING = 1e-9
"""How far outside its range a value may lie."""


def metric(
    *, higher_is_better: bool, range: Sequence[float], tasks: Sequence[str], by_group: bool = False, raw: bool = False
) -> Callable[[Function], Function]:
    """A decorator that makes a function a column of `{split}_eval.csv`, under the function's name.

    The function takes NumPy arrays `y_true` and `y_pred` of at least one row, and gives one number. For classes they
    are indices, and probabilities of rows x classes. For `--labels` both are rows x labels, with -1 for a gap in
    `y_true`. For regression they are in the target's own units. To be used with `--weight`, it also takes
    `sample_weight=None`.

    Return NaN where the metric is undefined, as in a cell of one class. A NaN never wins an epoch. A
    `ZeroDivisionError` counts as NaN. Any other exception, or a value outside `range`, stops the run. A resumed run's
    logs keep the columns that they began with.

    Args:
        higher_is_better: The direction, for `--val_metric` and for the worst group
        range: The least and the greatest value, which may be infinite
        tasks: Some of classification, multilabel and regression. Other runs do not have the column.
        by_group: Whether to add `{name}_{cell}` for each cell, and `{name}_wg` for the worst of them
        raw: Whether the function takes the `ScoreInputs` of a whole stack of runs instead. It then gives a value for
            each run, or a dict of such columns, and they are not checked.

    Example:
        >>> import shiftzoo
        >>> from shiftzoo.evaluation.metrics import metric
        >>> @metric(higher_is_better=True, range=(0, 1), tasks=["classification"])
        ... def confidence(y_true, y_pred):
        ...     return y_pred.max(1).mean()
        >>> shiftzoo.train("colored_digits", n_epochs=1, quiet=True).summary["splits"]["val"]["confidence"] >= 0.5
        True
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
            again = (other.stem, other.function.__module__) == (name, function.__module__)
            if other.is_logged and _stem(other.stem) == _stem(name) and not again:
                raise UserError(f"The metric name '{name}' is already taken by {other.stem}. Choose another.")
        kind = RawScore if raw else PlainScore
        METRICS[name] = kind(name, name, name, function, higher_is_better, (low, high), tasks, by_group, not by_group)
        return function

    return register


def built_in(
    title: str, stem: str, tasks: Sequence[str], range: tuple[float, float] = (0, 1), **more: Any
) -> Callable[[Function], Function]:
    """A decorator for a function that gives a `Score` in each group, as runs x groups. Its name is the metric's."""

    def register(function: Function) -> Function:
        own: dict[str, Any] = {"higher_is_better": range[1] == 1} | more
        METRICS[stem] = Score(function.__name__, stem, title, function, range=range, tasks=tasks, **own)
        return function

    return register


@dataclass(frozen=True)
class Score:
    """A metric: a row of the table `METRICS`. Its function gives it for all runs and groups at once."""

    name: str
    stem: str
    """What its columns in the eval files begin with."""
    title: str
    function: Function
    higher_is_better: bool
    range: tuple[float, float]
    tasks: Sequence[str]
    by_group: bool = False
    """Whether the eval files have it for each group, and for the worst."""
    needs_classes: bool = False
    """Whether it is undefined on rows of one class."""
    is_logged: bool = True
    """Whether the eval files have it unasked."""
    ending: str = ""
    """That of its column for all rows."""
    aliases: str = ""
    """Its other names, with spaces between."""
    of_tally: Callable[[Tally], Floats] | None = None
    """Set if it judges the decided classes alone."""
    row_loss: str | None = None
    """If it is a mean over rows, what a row's own loss is called."""

    @property
    def is_built_in(self) -> bool:
        """Whether it is shiftzoo's, and not a user's."""
        return self.function.__module__ in BUILT_IN_MODULES

    def in_groups(self, split: ScoreInputs) -> Floats:
        """Runs x groups. It is NaN where it is undefined, and for a run with a prediction that is not finite."""
        with np.errstate(all="ignore"):
            return np.where(split.is_finite[:, None], self._in_groups(split), math.nan)

    def _in_groups(self, split: ScoreInputs) -> Any:
        return self.function(split)

    def overall(self, split: ScoreInputs) -> Floats:
        """Each run's score over all rows."""
        return self.in_groups(split.whole)[:, 0]

    def worst(self, scores: Floats) -> Floats:
        """Each run's worst score that is defined, from runs x groups."""
        return np.asarray((np.fmin if self.higher_is_better else np.fmax).reduce(scores, 1))

    def columns(self, split: ScoreInputs) -> dict[str, Floats]:
        """Its columns in the eval files by name, each with a value for each run."""
        columns = {self.stem + self.ending: self.overall(split)}
        return columns | self.group_columns([split]) if self.by_group else columns

    def group_columns(self, groupings: Sequence[ScoreInputs]) -> dict[str, Floats]:
        """A column for each group, and one for the worst. Accuracy and MSE have each group's size beside them."""
        columns, scores = {}, list(map(self.in_groups, groupings))
        for split, values in zip(groupings, scores, strict=True):
            counts = np.bincount(split.g, minlength=len(split.group_names)) * np.ones_like(values)
            for k, group in enumerate(split.group_names):
                columns[f"{self.stem}_{group}"] = values[:, k]
                if self.stem in ("acc", "mse"):
                    columns[f"count_{group}"] = counts[:, k]
        return columns | {f"{self.stem}_wg": self.worst(np.hstack(scores))}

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


class RawScore(Score):
    """A metric whose function takes a whole split, and gives a value for each run or a dict of such columns."""

    def columns(self, split: ScoreInputs) -> dict[str, Floats]:
        found = self.function(split, **self._weighing(split.weights))
        return found if isinstance(found, dict) else {self.name: found}

    def overall(self, split: ScoreInputs) -> Floats:
        columns = self.columns(split)
        for ending in ("", "_avg", "_all"):
            if self.name + ending in columns:
                return np.asarray(columns[self.name + ending], np.float64)
        raise UserError(f"The metric {self.name} gives no score over all rows for this model. Choose another.")

    def _in_groups(self, split: ScoreInputs) -> Floats:
        scores = np.full((len(split.predictions), len(split.group_names)), math.nan)
        for k in np.flatnonzero(np.bincount(split.g, split.weights)):
            scores[:, k] = self.overall(split.take(np.flatnonzero(split.g == k)).whole)
        return scores


class PlainScore(Score):
    """A user's metric, whose function takes one run's labels and predictions."""

    def _in_groups(self, split: ScoreInputs) -> Floats:
        scores = np.full((len(split.predictions), len(split.group_names)), math.nan)
        for k in np.flatnonzero(np.bincount(split.g, split.weights)).tolist():
            group, name = split.take(np.flatnonzero(split.g == k)), split.group_names[k]
            weighing, where = self._weighing(group.weights), name if name == WHOLE_SPLIT else f"the group {name}"
            for run in np.flatnonzero(split.is_finite):
                scores[run, k] = self._checked(group.y.copy(), group.predictions[run], weighing, where)
        return scores

    def _checked(self, y_true: Any, y_pred: Floats, weighing: dict[str, Floats], where: str) -> float:
        try:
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


def score_columns(split: ScoreInputs) -> dict[str, Floats]:
    """The columns of an eval file, each with a value for each run: the built-in metrics', then the others' by name."""
    columns: dict[str, Floats] = {}
    for metric in sorted(METRICS.values(), key=lambda metric: "" if metric.is_built_in else metric.name):
        if metric.is_logged and split.task in metric.tasks and (metric.name != "nll" or split.nll is not None):
            columns |= metric.columns(split)
    return columns


def by_run(columns: dict[str, Floats]) -> list[dict[str, float]]:
    """Turn columns that have a value for each run into a row for each run."""
    return [dict(zip(columns, row, strict=True)) for row in np.array(list(columns.values()), np.float64).T.tolist()]


def metric_of(column: str) -> Score | None:
    """The metric whose name begins `column`, if there is one. `r_squared_wg` belongs to `r_squared` and not to `r`."""
    stems = [stem for stem in METRICS if f"{column}_".startswith(f"{stem}_")]
    return METRICS.get(max(stems, key=len, default=column.partition(":")[0].replace("accuracy", "acc")))


def lower_is_better(column: str) -> bool:
    """Whether the metric that writes this column of an eval file declares lower to be better."""
    metric = metric_of(column)
    return metric is not None and not metric.higher_is_better


def _stem(name: str) -> str:
    """Two names with one stem could give the same column."""
    return re.sub(r"_(avg|all|wg)$", "", name.casefold())
