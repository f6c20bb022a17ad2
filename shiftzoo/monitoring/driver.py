"""`shiftzoo evaluate`: everything that can be said of a run on some new rows, as plain data.

With a time column, every figure is also given for each of up to 24 periods. `--fail_on_drift` then judges the last
period as well as all rows together, and if that has under 50 rows also the last few. Times that the model was trained
on are not among those.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.dataset import LABEL
from shiftzoo.data.io.dates import period_from
from shiftzoo.data.io.table import match
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import with_intervals
from shiftzoo.evaluation.outcomes import Levels
from shiftzoo.monitoring.causes import Causes
from shiftzoo.monitoring.disde import LEAST_ROWS
from shiftzoo.monitoring.drift import ColumnDrift, drift_of
from shiftzoo.monitoring.errors import errors_of
from shiftzoo.monitoring.estimates import LEAST_HELD_OUT, MEASURED_ERRORS, Estimator, estimated_metric
from shiftzoo.monitoring.inquiry import Inquiry
from shiftzoo.monitoring.observed import Sample, observe
from shiftzoo.monitoring.source import trained_on
from shiftzoo.predictors.adapted import AdaptedPredictor, calibrated_part
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reliance import stored_reliance
from shiftzoo.predictors.wrapper import innermost

Found = dict[str, Any]

BESIDE_THE_HEADLINE = {
    "classification": ("accuracy", "balanced_accuracy", "auroc", "brier"),
    "multilabel": ("accuracy", "auroc", "brier"),
    "regression": ("rmse", "mae", "r2"),
}
MOST_RANKED_CELLS, LATEST_ROWS = 5_000_000, 50
MOST_PERIODS, ROWS_FOR_EACH = 24, 30
_CALENDAR = {"h": "%Y-%m-%d %H:00", "D": "%Y-%m-%d", "W": "week to %Y-%m-%d", "M": "%Y-%m", "Q": "%Y Q%q", "Y": "%Y"}


@dataclass(frozen=True)
class Limits:
    """What was not done, and what makes the figures less than they seem."""

    targets: list[str] | None
    """The columns in which labels were sought, or None if they were sought in the names of folders."""
    n_without_time: int
    n_trained_on: int
    is_blind: bool
    is_adapted: bool
    needs_source: bool
    """Whether the run's source would let a change in the score be split into its causes."""
    summaries: Literal["whole", "rough", "none"]


def headline_of(predictor: Predictor, metric: str | None = None) -> Headline:
    """`metric`, or else the one that the run was chosen by, with RMSE for MSE."""
    task = predictor.dataset.task
    if metric is not None:
        return Headline.named(metric, task)
    own = Headline.of_column(predictor.settings.get("val_metric") or "", task) or Headline.named(None, task)
    return Headline("rmse", own.worst_group) if own.metric == "mse" else own


class Evaluation:
    """Reads the rows of an `inquiry`. `found` has the results, which `report.monitoring_words` puts into words."""

    def __init__(self, inquiry: Inquiry, metric: str | None = None) -> None:
        self.inquiry, self.predictor = inquiry, inquiry.predictor
        self.metric = Headline(headline_of(self.predictor, metric).metric, False)
        self.source, self.reference = inquiry.source_and_reference()
        self.new = observe(self.predictor, inquiry.chunks(), inquiry.roles, self.reference.summaries)
        self.rows, self.summaries = self.new.outcomes, self.reference.summaries or []
        self.labelled = self.rows if self.new.is_labelled.all() else self.rows.take(self.new.is_labelled)
        self.is_blind = calibrated_part(self.predictor) is not self.predictor
        """Whether it was adapted without labels, so that its held-out rows speak of another model."""
        roles, columns = inquiry.roles, [summary["column"] for summary in self.summaries]
        self.expected = {found for role in (roles.domain, roles.time) if role and (found := match(role, columns))}
        """The inputs that say where or when a row is from."""
        usable = None if self.is_blind else self.source
        self.causes = Causes(self.new, self.summaries, usable, self.metric, self.expected, self.reliance)

    def found(self) -> Found:
        """The results for all rows, for each group and for each period."""
        whole, held_out = np.zeros(len(self.rows), np.int64), self.reference.held_out
        (overall,), drift, periods = self._scored(whole, 1), self._drift(self.new.sample), list(self._periods())
        return {
            "run": str(self.inquiry.run),
            "input": self.inquiry.name,
            "source": self.inquiry.source_name,
            "metric": self.metric.title,
            "higher_is_better": self.metric.higher_is_better,
            **overall,
            "held_out": held_out and self._held_out(),
            "estimator": self._estimator and self._about_estimator(self._estimator),
            "other_scores": list(self._other_scores()),
            "groups": list(self._groups()),
            **(errors_of(self.labelled) if self.labelled.weights.any() else {}),
            **self.causes.of(self.new.labelled_sample),
            "drift": drift,
            "drifted": list(
                dict.fromkeys([*(column.column for column in drift if column.drifted), *self._latest_drift()])
            ),
            "sampled_rows": len(self.new.sample.positions),
            "periods": periods,
            "notes": self._limits(),
        }

    @cached_property
    def reliance(self) -> dict[str, float]:
        """How much the model leans on each column, unless it takes more than a row's inputs."""
        if not self.summaries or getattr(getattr(innermost(self.predictor), "model", None), "informed", False):
            return {}
        return stored_reliance(calibrated_part(self.predictor), self.summaries, self.new.rows)

    def _scored(self, g: Ints, n_groups: int) -> list[Found]:
        """For each group: its `rows`, how many are `labelled`, their `score` with its interval, and an `estimate`."""
        of_labelled, scores = g[self.new.is_labelled], np.full((3, n_groups), np.nan)
        if len(self.labelled):
            scores = with_intervals(self.labelled, self.metric, of_labelled, n_groups)
        counted = {"rows": g, "labelled": of_labelled}
        columns: dict[str, Any] = {name: np.bincount(value, minlength=n_groups) for name, value in counted.items()}
        columns |= dict(zip(("score", "low", "high", "estimate"), [*scores, self._estimates(g, n_groups)], strict=True))
        return [{name: value[k].item() for name, value in columns.items()} for k in range(n_groups)]

    def _held_out(self) -> Found:
        rows = self.reference.held_out
        assert rows is not None
        score, low, high = with_intervals(rows, self.metric, np.zeros(len(rows), np.int64), 1)[:, 0].tolist()
        is_adapted = isinstance(calibrated_part(self.predictor), AdaptedPredictor)
        return {
            "of": "new labels" if is_adapted else "source",
            "rows": len(rows),
            "score": score,
            "low": low,
            "high": high,
        }

    def _other_scores(self) -> Iterator[Found]:
        task, whole = self.predictor.dataset.task, np.zeros(len(self.labelled), np.int64)
        for metric in (Headline.named(name, task) for name in BESIDE_THE_HEADLINE[task] if len(self.labelled)):
            if metric != self.metric and not (
                metric.metric == "auroc" and self.labelled.values.size > MOST_RANKED_CELLS
            ):
                score, low, high = with_intervals(self.labelled, metric, whole, 1)[:, 0].tolist()
                before = self.reference.held_out and self.reference.held_out.score(metric)
                yield {"metric": metric.title, "score": score, "low": low, "high": high, "held_out": before}

    def _groups(self) -> Iterator[Found]:
        by_class = not self.metric.score.needs_classes and len(self.labelled)
        for fields in dict.fromkeys(
            tuple(name for name in each if by_class or name != LABEL) for each in self.new.groupings
        ):
            g, names = self.rows.groups(fields)
            if LABEL in fields:  # a row with no label is in none of these groups
                g = np.where(self.new.is_labelled, g, len(names))
            if fields and (len(names) > 1 or LABEL not in fields):
                for name, scored in zip(names, self._scored(g, len(names) + 1), strict=False):
                    if scored["rows"]:
                        yield {"group": name, **scored} | ({"estimate": np.nan} if LABEL in fields else {})

    @cached_property
    def _estimator(self) -> Estimator | None:
        held_out, inputs = self.reference.held_out, None
        if self.new.is_labelled.all() or self.is_blind or held_out is None or len(held_out) < LEAST_HELD_OUT:
            return None
        if self.causes.source is not None and self.predictor.dataset.task == "regression":
            held_out, inputs = self.causes.source, self.causes.matrix(self.causes.source_signals)
        return Estimator(held_out, estimated_metric(self.metric, self.predictor.dataset.task), inputs)

    def _estimates(self, g: Ints, n_groups: int) -> Floats:
        if self._estimator is None:
            return np.full(n_groups, np.nan)
        if self._estimator.method != "DLE":
            return self._estimator(self.rows, g, n_groups)
        sample = self.new.sample
        inputs = None if self.causes.source is None else self.causes.matrix(sample.signals)
        return self._estimator(self.rows.take(sample.positions), g[sample.positions], n_groups, inputs)

    @staticmethod
    def _about_estimator(estimator: Estimator) -> Found:
        usual, worst = MEASURED_ERRORS.get(estimator.metric.metric, (None, None))
        return {
            "method": estimator.method,
            "metric": estimator.metric.title,
            "held_out": estimator.held_out.score(estimator.metric),
            "usual_error": usual,
            "worst_error": worst,
            "error_is_factor": estimator.method == "DLE",
        }

    def _drift(self, sample: Sample) -> list[ColumnDrift]:
        """The columns that drifted first, and then by how much the model leans on them."""
        units = None if self.rows.units is None else self.rows.units[sample.positions]
        columns = drift_of(self.summaries, sample.signals, units, self.new.unseen, self.expected)
        columns = [replace(drift, reliance=self.reliance.get(drift.column)) for drift in columns]
        return sorted(columns, key=lambda drift: (not drift.drifted, -(drift.reliance or 0), -drift.size))

    @cached_property
    def _period_levels(self) -> Levels:
        """A row without a time has the number after the last period's."""
        if (times := self.new.times) is None:
            return np.zeros(len(self.rows), np.int64), []
        codes, names = periods_of(times[has_time := ~np.isnan(times)], self.new.times_are_dates)
        g = np.full(len(times), len(names))
        g[has_time] = codes
        return g, names

    def _periods(self) -> Iterator[Found]:
        g, names = self._period_levels
        for k, (name, scored) in enumerate(zip(names, self._scored(g, len(names) + 1) if names else [], strict=False)):
            sample, labelled = (
                sample.take(g[sample.positions] == k) for sample in (self.new.sample, self.new.labelled_sample)
            )
            rows = self.rows.take((g == k) & self.new.is_labelled)
            drifted = [column for column in self._drift(sample) if column.drifted]
            found = {"period": name, **scored, "drifted": [column.column for column in drifted], "drift": drifted}
            yield found | (errors_of(rows) if rows.weights.any() else {}) | self.causes.of(labelled, is_part=True)

    def _latest_drift(self) -> list[str]:
        """The columns that drifted in the last period after training, or in as many as have enough rows."""
        (g, names), sample = self._period_levels, self.new.sample
        if self.new.times is None:
            return []
        if self.reference.last_time is not None and self.inquiry.roles.time == self.predictor.config.time:
            sample = sample.take(self.new.times[sample.positions] > self.reference.last_time)
        sample = sample.take(g[sample.positions] < len(names))
        if not len(periods := g[sample.positions]):
            return []
        firsts = dict.fromkeys([periods.max(), np.sort(periods)[-LATEST_ROWS:][0]])
        return [
            column.column for first in firsts for column in self._drift(sample.take(periods >= first)) if column.drifted
        ]

    def _limits(self) -> Limits:
        new, reference, summaries = self.new, self.reference, self.reference.summaries
        can_explain = len(self.labelled) > 0 and len(reference.held_out or ()) >= LEAST_ROWS
        is_adapted = isinstance(self.predictor, AdaptedPredictor)
        is_rough = any("is_rough" in own for own in summaries or ())
        return Limits(
            targets=None if self.inquiry.is_of_image_folder else self.inquiry.roles.targets,
            n_without_time=0 if new.times is None else int(np.isnan(new.times).sum()),
            n_trained_on=0 if new.digests is None else int(trained_on(reference, new.digests[new.is_labelled]).sum()),
            is_blind=self.is_blind,
            is_adapted=is_adapted,
            needs_source=can_explain and self.causes.source is None and (self.source is None or is_adapted),
            summaries="none" if summaries is None else "rough" if is_rough else "whole",
        )


def periods_of(times: Floats, are_dates: bool) -> Levels:
    """Each row's period, and their names in order: the shortest periods of which there are not too many."""
    most = int(np.clip(len(times) // ROWS_FOR_EACH, 2, MOST_PERIODS))
    distinct, codes = np.unique(np.floor(times * 24 + 1e-6) if are_dates else times, return_inverse=True)
    if are_dates:
        hours = pd.PeriodIndex.from_ordinals(distinct.astype(np.int64), freq="h")
        for unit, form in list(_CALENDAR.items())[not (distinct % 24).any() :]:
            places, periods = hours.asfreq(unit).factorize(sort=True)
            if len(periods) <= most:
                return places[codes], [period.strftime(form) for period in periods]
    elif len(distinct) <= most:
        return codes, [f"{value:.12g}" for value in distinct]
    starts = np.unique(np.quantile(times, np.arange(n := min(most, 12)) / n, method="lower"))
    return starts.searchsorted(times, "right") - 1, [period_from(start, are_dates) for start in starts]
