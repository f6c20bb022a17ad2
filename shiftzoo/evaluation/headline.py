"""The one score that a user cares about: any metric, on average or in the worst group."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, listing, suggestion
from shiftzoo.data.dataset import LABEL, Dataset, Rows
from shiftzoo.data.grouper import Grouper
from shiftzoo.evaluation import thresholds
from shiftzoo.evaluation.grouped import Grouped
from shiftzoo.evaluation.measures import MEASURES, Measure
from shiftzoo.evaluation.metrics.base import METRICS
from shiftzoo.evaluation.metrics.inputs import ScoreInputs, group_columns

_OVERALL = {"acc": "acc_avg", "mse": "mse_avg", "mae": "mae_avg", "nll": "nll_avg", "r": "r_all"}
"""The columns for all rows that are not called as their metric is."""


@dataclass(frozen=True)
class Headline:
    """A metric, and whether it is taken in the worst group instead of over all rows. Get one from `named`.

    The groups are those that the dataset reports. A metric that needs both classes leaves the label out of them. Of
    two classes, the positive one is the second in sorted order: yes, true or 1. A user's metric takes the place of
    ours of the same name.
    """

    metric: str
    worst_group: bool

    @classmethod
    def named(cls, name: str | None, task: str, worst_group: bool | None = None) -> "Headline":
        """From a metric's name or a column of the logs, such as `roc_auc` or `acc_wg`. None is accuracy or RMSE."""
        name = name or ("rmse" if task == "regression" else "accuracy")
        known = dict.fromkeys(_resolved(it) or it for it in (*MEASURES, *METRICS))
        suited = [it for it in known if task in cls(it, False)._tasks]
        metric, ending = _parsed(name)
        if metric is None:
            raise UserError(f"Unknown metric '{name}'. {suggestion(name, suited)}")
        if task not in cls(metric, False)._tasks:
            raise UserError(f"The metric {name} does not suit {task}. Use {listing(suited, 20)}, or set --task.")
        if ending and worst_group not in (None, ending == "wg"):
            where = "in the worst group", "on average"
            raise UserError(
                f"{name} is a score {where[ending != 'wg']}, and the goal is the score {where[ending == 'wg']}. "
                f"Name the metric {metric}, or change the goal."
            )
        return cls(metric, ending == "wg" or bool(worst_group))

    @classmethod
    def of_column(cls, column: str, task: str) -> "Headline | None":
        """The headline that `--val_metric column` asks for, or None if it names something else, such as a loss."""
        metric, ending = _parsed(column)
        if (
            metric is None
            or task not in cls(metric, False)._tasks
            or not (column.isidentifier() and column.endswith(ending))
        ):
            return None
        return cls(metric, ending == "wg")

    @property
    def title(self) -> str:
        """In words, such as "worst-group AUROC"."""
        return "worst-group " * self.worst_group + (self._measure.title if self._measure else self.metric)

    @property
    def higher_is_better(self) -> bool:
        """The metric's direction."""
        return (self._measure or METRICS[self.metric]).higher_is_better

    @property
    def best(self) -> float | None:
        """The score of perfect predictions, if the metric is one of ours."""
        return None if self._measure is None else float(self.higher_is_better)

    @property
    def column(self) -> str:
        """Its column in the eval files, and so a value for `--val_metric`."""
        return f"{self._stem}_wg" if self.worst_group else _OVERALL.get(self._stem, self._stem)

    @property
    def judges_decisions(self) -> bool:
        """Whether it depends on the class that is decided on, as accuracy does and AUROC does not."""
        return self._measure.of_tally is not None if self._measure else self.metric in ("group_mean_acc", "adj_acc_avg")

    @property
    def undefined_by_rows_alone(self) -> bool:
        """Whether it is known to be undefined for every model wherever it is for a constant one."""
        return self._measure is not None and self.metric != "r"

    @property
    def is_defined_on_one_class(self) -> bool:
        """Whether it can be taken in groups that contain the label, as accuracy can and AUROC cannot."""
        return not self._measure.needs_classes if self._measure else METRICS[self.metric].by_group

    @property
    def needs_threshold(self) -> bool:
        """Whether it can gain from deciding on another class than the likeliest."""
        return bool(self._measure and self._measure.of_tally) and self != Headline("accuracy", False)

    def scorer(self, dataset: Dataset, rows: Rows) -> Callable[[Floats], Floats]:
        """A function from `Predictions.values` for `rows`, with a first axis of runs, to each run's score or NaN."""
        if not self.worst_group and self._measure is None:
            cells = Grouped(dataset, rows, dataset.cells)
            return lambda values: self._registered(cells.inputs(values))
        groupings = self._groupings(dataset, rows, self.worst_group)
        return lambda values: self._worst([self._scores(it, values) for it in groupings])

    def by_group(self, dataset: Dataset, rows: Rows, values: Floats) -> dict[str, float]:
        """One run's score in each group that has rows, by the group's name. It is NaN where it is undefined."""
        found: dict[str, float] = {}
        for grouped in self._groupings(dataset, rows):
            (scores,) = self._scores(grouped, values[None])
            found |= {grouped.grouper.group_str(g): float(scores[g]) for g in np.unique(grouped.g).tolist()}
        return found

    def in_groups(self, split: ScoreInputs) -> Floats:
        """The metric in each of the groups of `split`, as runs x groups. It is NaN where it is undefined."""
        if self._measure is not None:
            with np.errstate(invalid="ignore", over="ignore"):
                return self._measure.by_group(split)
        scores = np.full((len(split.predictions), len(split.group_names)), math.nan)
        for g in np.flatnonzero(split.filled).tolist():
            alone = replace(split.take(np.flatnonzero(split.g == g)), group_names=[split.group_names[g]])
            scores[:, g] = self._registered(replace(alone, g=alone.g * 0, train_counts=np.ones(1)))
        return scores

    def group_sizes(self, dataset: Dataset, rows: Rows) -> dict[str, int]:
        """The number of rows in each of the groups of `by_group`."""
        sizes = ((it.grouper, np.bincount(it.g).tolist()) for it in self._groupings(dataset, rows))
        return {grouper.group_str(g): n for grouper, counts in sizes for g, n in enumerate(counts) if n}

    def tuned_decision_weights(self, dataset: Dataset, rows: Rows, values: Floats) -> list[float] | None:
        """The `Dataset.decision_weights` with the best score on one run's `values`.

        For two classes they are [t, 1 - t], for a threshold t on the second. The result is None if the metric needs no
        threshold, or if none scores better than another.
        """
        of_tally = self._measure and self._measure.of_tally
        if not of_tally or dataset.task != "classification" or not self.needs_threshold:
            return None
        if not np.isfinite(values).all():
            return None
        if values.shape[1] == 2:
            groupings = self._groupings(dataset, rows, self.worst_group)
            cuts = thresholds.thresholds_for(values[:, 1], sum(len(it.names) for it in groupings))
            merits = self._worst([of_tally(thresholds.tally_at(cuts, values[:, 1], it)) for it in groupings])
            tried = np.stack([cuts, 1 - cuts], 1)
        else:
            shares = np.bincount(rows.y, dataset.weights_of(rows), values.shape[1])
            tried = thresholds.class_weights(shares.astype(np.float64))
            scorers = (self.scorer(replace(dataset, decision_weights=it), rows) for it in tried.tolist())
            merits = np.concatenate([scorer(values[None]) for scorer in scorers])
        best = thresholds.middle_of_best(merits)
        return None if best is None else list(tried[best].tolist())

    def columns(self, dataset: Dataset, rows: Rows, name: str) -> Callable[[dict[str, Floats], Floats], None]:
        """A function that adds to an eval file's columns what they lack of this metric, given the runs' values.

        That is its score over all rows, in each group and in the worst, and its own column under the spelling `name`.
        """
        average, worst = replace(self, worst_group=False), replace(self, worst_group=True)
        overall, groupings = average.scorer(dataset, rows), self._groupings(dataset, rows)

        def add_to(columns: dict[str, Floats], values: Floats) -> None:
            if name in columns and self._measure is None:
                return
            if average.column not in columns:
                columns[average.column] = overall(values)
            if worst.column not in columns:
                scores = [self._scores(it, values) for it in groupings]
                for grouped, by_group in zip(groupings, scores, strict=True):
                    columns |= group_columns(self._stem, by_group, grouped.names)
                columns[worst.column] = self._worst(scores)
            columns.setdefault(name, columns[self.column])

        return add_to

    @property
    def _measure(self) -> Measure | None:
        return None if _is_users(self.metric) else MEASURES.get(self.metric)

    @property
    def _stem(self) -> str:
        return self._measure.spellings.split()[0] if self._measure else self.metric

    @property
    def _tasks(self) -> list[str]:
        return list((self._measure or METRICS[self.metric]).tasks)

    def _groupings(self, dataset: Dataset, rows: Rows, apart: bool = True) -> list[Grouped]:
        """The rows in each of the metric's groupings, or unless `apart` as one group."""
        with_label = self.is_defined_on_one_class
        kept = (
            tuple(it for it in grouper.groupby_fields if with_label or it != LABEL) for grouper in dataset.groupings
        )
        groupings = dict.fromkeys(filter(None, kept)) if apart else {}
        return [Grouped(dataset, rows, Grouper(dataset.fields, fields)) for fields in groupings or [()]]

    def _scores(self, grouped: Grouped, values: Floats) -> Floats:
        """Runs x groups. A run with a prediction that is not finite has none, lest its worst group be passed over."""
        scores = self.in_groups(grouped.inputs(values))
        return np.where(np.isfinite(values).reshape(len(values), -1).all(1, keepdims=True), scores, math.nan)

    def _worst(self, scores: list[Floats]) -> Floats:
        return np.asarray((np.fmin if self.higher_is_better else np.fmax).reduce(np.concatenate(scores, 1), 1))

    def _registered(self, split: ScoreInputs) -> Floats:
        """Each run's score over all rows, by a metric that is not among the `MEASURES`."""
        columns = replace(METRICS[self.metric], by_group=False).columns(split)
        for name in (self.metric, f"{self.metric}_avg", f"{self.metric}_all"):
            if name in columns:
                return np.asarray(columns[name], np.float64)
        raise UserError(f"The metric {self.metric} gives no score over all rows for this model. Choose another.")


def _is_users(name: str) -> bool:
    return name in METRICS and not METRICS[name].is_built_in


def _resolved(name: str) -> str | None:
    """The metric that has this name or spelling. Case, punctuation and a last word "score" do not matter."""
    spellings = {_plain(it): it for it in METRICS}
    spellings |= {_plain(it): own for own, measure in MEASURES.items() for it in (own, *measure.spellings.split())}
    return name if _is_users(name) else spellings.get(_plain(name))


@functools.lru_cache(maxsize=1024)
def _plain(spelling: str) -> str:
    return re.sub(r"[\W_]", "", spelling.casefold().replace("²", "2")).removesuffix("score")


def _parsed(name: str) -> tuple[str | None, str]:
    """The metric in a name, if there is one, and the ending wg, avg or all that follows it, if one does."""
    stem, _, ending = name.rpartition("_")
    if _resolved(name) is None and ending.casefold() in ("wg", "avg", "all"):
        return _resolved(stem), ending.casefold()
    return _resolved(name), ""
