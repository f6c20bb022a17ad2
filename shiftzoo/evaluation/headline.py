"""The one score that a user cares about: any metric, on average or in the worst group."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError, listing, suggestion
from shiftzoo.data.dataset import LABEL, Dataset, Rows
from shiftzoo.data.grouper import Grouper
from shiftzoo.evaluation import thresholds
from shiftzoo.evaluation.decision_rule import DecisionRule
from shiftzoo.evaluation.metrics.base import METRICS, Score
from shiftzoo.evaluation.metrics.inputs import ScoreInputs
from shiftzoo.evaluation.readouts import Grouped


@dataclass(frozen=True)
class Headline:
    """A metric, and whether it is taken in the worst group instead of over all rows. Get one from `named`.

    The groups are those that the dataset reports. A metric that needs both classes leaves the label out of them.
    A user's metric takes the place of ours of the same name.
    """

    metric: str
    worst_group: bool = False
    positive: str | None = field(default=None, compare=False)
    """The class that it is the score of, for its title. `about` sets it."""

    @classmethod
    def named(cls, name: str | None, task: str, worst_group: bool | None = None) -> "Headline":
        """From a metric's name or a column of the logs, such as `roc_auc` or `acc_wg`. None is accuracy or RMSE."""
        name = name or ("rmse" if task == "regression" else "accuracy")
        suited = [score.name for score in METRICS.values() if task in score.tasks and score.name != "each_label"]
        score, ending = _parsed(name)
        if score is None:
            raise UserError(f"Unknown metric '{name}'. {suggestion(name, suited)}")
        if task not in score.tasks:
            raise UserError(f"The metric {name} does not suit {task}. Use {listing(suited, 20)}, or set --task.")
        if ending and worst_group is not None and worst_group != (ending == "wg"):
            where = {True: "in the worst group", False: "on average"}
            raise UserError(
                f"{name} is a score {where[not worst_group]}, and the goal is the score {where[worst_group]}. "
                f"Name the metric {score.name}, or change the goal."
            )
        return cls(score.name, ending == "wg" or bool(worst_group))

    @classmethod
    def of_column(cls, column: str, task: str) -> "Headline | None":
        """The headline that `--val_metric column` asks for, or None if it names something else, such as a loss."""
        score, ending = _parsed(column)
        if score is None or task not in score.tasks or not (column.isidentifier() and column.endswith(ending)):
            return None
        return cls(score.name, ending == "wg")

    @staticmethod
    def is_for_numbers(name: str | None) -> bool:
        """Whether `name` is that of a metric which suits only regression."""
        score = _parsed(name)[0] if name else None
        return score is not None and list(score.tasks) == ["regression"]

    @property
    def score(self) -> Score:
        """The metric's row of the table."""
        return METRICS.get(self.metric) or next(score for score in METRICS.values() if score.name == self.metric)

    @property
    def title(self) -> str:
        """In words, such as "worst-group AUROC" or "F1 of 'fraud'"."""
        title = f"worst-group {self.score.title}" if self.worst_group else self.score.title
        return title if self.positive is None else f"{title} of '{self.positive}'"

    def about(self, dataset: Dataset) -> "Headline":
        """With the dataset's positive class in its title, if the other class would give another score."""
        is_one_sided = self.score.is_built_in and self.metric in ("f1", "average_precision")
        return replace(self, positive=dataset.positive_name if is_one_sided else None)

    @property
    def higher_is_better(self) -> bool:
        """The metric's direction."""
        return self.score.higher_is_better

    def is_worse(self, score: float, other: float) -> bool:
        """Whether a `score` is so. It is not if either is NaN."""
        return score < other if self.higher_is_better else score > other

    def misses(self, score: float, low: float, high: float) -> bool:
        """Whether a `score` is worse than all of an interval."""
        return self.is_worse(score, low if self.higher_is_better else high)

    @property
    def best(self) -> float | None:
        """The score of perfect predictions, if the metric is a built-in one that has such a bound."""
        return float(self.higher_is_better) if type(self.score) is Score and self.metric != "nll" else None

    @property
    def column(self) -> str:
        """Its column in the eval files, and so a value for `--val_metric`."""
        return self.score.stem + ("_wg" if self.worst_group else self.score.ending)

    @property
    def judges_decisions(self) -> bool:
        """Whether it depends on the class that is decided on, as accuracy does and AUROC does not."""
        return self.score.of_tally is not None or self.metric in ("group_mean_acc", "adj_acc_avg")

    @property
    def needs_threshold(self) -> bool:
        """Whether it can gain from deciding on another class than the likeliest."""
        return self.score.of_tally is not None and self != Headline("accuracy")

    def scorer(self, dataset: Dataset, rows: Rows) -> Callable[[Floats], Floats]:
        """A function from `Predictions.values` for `rows`, with a first axis of runs, to each run's score or NaN."""
        groupings = self._judged_in(dataset, rows)
        return lambda values: self._score_of([grouped.inputs(values) for grouped in groupings])

    def in_parts(self, dataset: Dataset, rows: Rows, values: Floats, parts: list[Ints]) -> Floats:
        """Runs x parts: each run's score on the `rows` at each of the positions in `parts`."""
        whole = [grouped.inputs(values) for grouped in self._judged_in(dataset, rows)]
        return np.stack([self._score_of([inputs.take(part) for inputs in whole]) for part in parts], 1)

    def by_group(self, dataset: Dataset, rows: Rows, values: Floats) -> dict[str, tuple[float, int]]:
        """One run's score in each group that has rows, with their number, by the group's name."""
        found = {}
        for grouped in self._groupings(dataset, rows):
            (scores,) = self.score.in_groups(grouped.inputs(values[None]))
            for g, size in zip(*np.unique(grouped.g, return_counts=True), strict=True):
                found[grouped.grouper.group_str(g)] = float(scores[g]), int(size)
        return found

    def tuned_decision_weights(self, dataset: Dataset, rows: Rows, values: Floats) -> list[float] | None:
        """The `Dataset.decision_weights` with the best score on one run's `values`.

        For two classes they are [t, 1 - t], for a threshold t on the second. The dataset's rule of `--decide` comes
        before the metric. The result is None if no threshold is needed, or if none scores better than another.
        """
        if not (dataset.decide or self.needs_threshold) or dataset.task != "classification":
            return None
        if not np.isfinite(values).all():
            return None
        rule = DecisionRule.parsed(dataset.decide) if dataset.decide else None
        if rule and rule.kind == "threshold":
            return [rule.value, 1 - rule.value] if dataset.positive else [1 - rule.value, rule.value]
        if values.shape[1] == 2:
            groupings = self._groupings(dataset, rows, self.worst_group and not rule)
            cuts = thresholds.thresholds_for(values[:, 1], sum(len(grouped.names) for grouped in groupings))
            tallies = [thresholds.tally_at(cuts, grouped.inputs(values[None]), flagged=1) for grouped in groupings]
            if rule:
                merits = rule.merits(tallies[0])
            else:
                assert self.score.of_tally is not None
                merits = self.score.worst(np.hstack(list(map(self.score.of_tally, tallies))))
            tried = np.stack([cuts, 1 - cuts], 1)
        else:
            shares = np.bincount(rows.y, dataset.weights_of(rows), values.shape[1])
            tried = thresholds.class_weights(shares.astype(np.float64))
            scorers = (self.scorer(replace(dataset, decision_weights=weights), rows) for weights in tried.tolist())
            merits = np.concatenate([scorer(values[None]) for scorer in scorers])
        best = thresholds.middle_of_best(merits)
        return None if best is None else list(tried[best].tolist())

    def columns(self, dataset: Dataset, rows: Rows, name: str) -> Callable[..., None]:
        """A function that adds to an eval file's columns what they lack of this metric, given the runs' predictions.

        That is its score over all rows, in each group and in the worst, and its own column under the spelling `name`.
        """
        score, average = self.score, Headline(self.metric)
        cells, groupings = Grouped(dataset, rows, dataset.cells), self._groupings(dataset, rows)

        def add_to(columns: dict[str, Floats], values: Floats, decided: Ints | None) -> None:
            if name in columns and type(score) is not Score:
                return
            if average.column not in columns:
                columns[average.column] = score.overall(cells.inputs(values, decided))
            if f"{score.stem}_wg" not in columns:
                columns |= score.group_columns([grouped.inputs(values, decided) for grouped in groupings])
            columns.setdefault(name, columns[self.column])

        return add_to

    def _judged_in(self, dataset: Dataset, rows: Rows) -> list[Grouped]:
        """The rows in the groupings that `_score_of` takes."""
        return self._groupings(dataset, rows) if self.worst_group else [Grouped(dataset, rows, dataset.cells)]

    def _score_of(self, groupings: list[ScoreInputs]) -> Floats:
        score = self.score
        if self.worst_group:
            return score.worst(np.hstack([score.in_groups(inputs) for inputs in groupings]))
        return score.overall(groupings[0])

    def _groupings(self, dataset: Dataset, rows: Rows, apart: bool = True) -> list[Grouped]:
        """The rows in each of the metric's groupings, or unless `apart` as one group."""
        left_out = LABEL if self.score.needs_classes else None
        kept = (tuple(name for name in grouper.groupby_fields if name != left_out) for grouper in dataset.groupings)
        groupings = dict.fromkeys(filter(None, kept)) if apart else {}
        return [Grouped(dataset, rows, Grouper(dataset.fields, fields)) for fields in groupings or [()]]


def _parsed(name: str) -> tuple[Score | None, str]:
    """The metric in a name, if there is one, and the ending wg, avg or all that follows it, if one does."""
    stem, _, ending = name.rpartition("_")
    if _named(name) is None and ending.casefold() in ("wg", "avg", "all"):
        return _named(stem), ending.casefold()
    return _named(name), ""


def _named(name: str) -> Score | None:
    """The metric that has this name or alias. Case, punctuation and a last word "score" do not matter."""
    known = {
        _plain(own): score for score in METRICS.values() for own in (score.name, score.stem, *score.aliases.split())
    }
    return METRICS.get(name) or known.get(_plain(name))


@functools.lru_cache(maxsize=1024)
def _plain(spelling: str) -> str:
    return re.sub(r"[\W_]", "", spelling.casefold().replace("²", "2")).removesuffix("score")
