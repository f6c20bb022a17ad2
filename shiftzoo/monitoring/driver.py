"""`shiftzoo evaluate`: everything that can be said of a run on some new rows, as `Findings`.

With a time column, every figure is also given for each of up to 24 periods. `--fail_on_drift` then judges the last
period as well as all rows together, and if that has under 50 rows also the last few. Times that the model was trained
on are not among those.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats, Ints, positions_by_group
from shiftzoo.data.dataset import LABEL
from shiftzoo.data.io.dates import period_from
from shiftzoo.data.io.table import match
from shiftzoo.evaluation.errors import errors_of
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import has_few_events, with_intervals
from shiftzoo.evaluation.outcomes import Levels, Outcomes
from shiftzoo.evaluation.validation import Validations, class_recalls
from shiftzoo.monitoring.causes import Causes
from shiftzoo.monitoring.disde import LEAST_ROWS
from shiftzoo.monitoring.drift import ColumnDrift, drift_of, drifted_in
from shiftzoo.monitoring.estimates import LEAST_HELD_OUT, Estimator, estimated_metric
from shiftzoo.monitoring.findings import ExaminedGroup, Findings, Group, HeldOut, OtherScore, Ranking
from shiftzoo.monitoring.foresight import Foresight
from shiftzoo.monitoring.inquiry import Inquiry
from shiftzoo.monitoring.observed import Sample, observe
from shiftzoo.monitoring.source import trained_on
from shiftzoo.predictors.adapted import AdaptedPredictor, calibrated_part
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reliance import needs_more, stored_reliance

BESIDE_THE_HEADLINE = {
    "classification": ("accuracy", "balanced_accuracy", "auroc", "brier"),
    "multilabel": ("accuracy", "auroc", "brier"),
    "regression": ("rmse", "mae", "r2"),
}
MOST_RANKED_CELLS, LATEST_ROWS = 5_000_000, 50
FAR_BELOW = 0.1
"""A recall or a specificity has fallen if it is clearly lower by so much."""
MOST_PERIODS, ROWS_FOR_EACH = 24, 30
_CALENDAR = {"h": "%Y-%m-%d %H:00", "D": "%Y-%m-%d", "W": "week to %Y-%m-%d", "M": "%Y-%m", "Q": "%Y Q%q", "Y": "%Y"}


def headline_of(predictor: Predictor, metric: str | None = None) -> Headline:
    """`metric`, or else the one that the run was chosen by, with RMSE for MSE."""
    task = predictor.dataset.task
    if metric is not None:
        return Headline.named(metric, task)
    own = Headline.of_column(predictor.settings.get("val_metric") or "", task) or Headline.named(None, task)
    return Headline("rmse", own.worst_group) if own.metric == "mse" else own


class Evaluation:
    """Reads the rows of an `inquiry`, and judges them by `metric` or else by the run's own."""

    def __init__(self, inquiry: Inquiry, metric: str | None = None) -> None:
        self.inquiry, self.predictor, roles = inquiry, inquiry.predictor, inquiry.roles
        self.metric = Headline(headline_of(self.predictor, metric).metric).about(self.predictor.dataset)
        if metric is None and self.metric.metric == "accuracy" and self.predictor.dataset.decide:
            self.metric = Headline("auroc")  # such a rule gives up accuracy on purpose
        self.source, self.reference = inquiry.source_and_reference()
        self.leads_with_ranking = metric is None and self.reference.goes_by_ranking
        summaries = self.reference.summaries or []
        columns = [summary.column for summary in summaries]
        where_and_when = {match(role, columns) for role in (roles.domain, roles.time) if role}
        self.summaries = [replace(own, names_domain=True) if own.column in where_and_when else own for own in summaries]
        self.new = observe(self.predictor, inquiry.chunks(), roles, summaries)
        self.rows, self.labelled = self.new.outcomes, self.new.outcomes.take(self.new.is_labelled)
        self.calibrated = calibrated_part(self.predictor)
        self.is_blind = self.calibrated is not self.predictor
        self.reliance = self._reliance()
        self.causes = Causes(
            self.new.sample, self.summaries, None if self.is_blind else self.source, self.metric, self.reliance
        )
        self.estimator, self.foresight = self._estimator(), Foresight.of(self.predictor, self.reference, self.metric)

    def findings(self) -> Findings:
        """The results for all rows, for each group and for each period."""
        new, reference = self.new, self.reference
        (whole,) = self._examined(self.rows.one_group, ["all rows"], is_part=False)
        g, names = self._period_levels()
        can_explain = len(self.labelled) > 0 and len(reference.held_out or ()) >= LEAST_ROWS
        may_lack_source = self.source is None or isinstance(self.predictor, AdaptedPredictor)
        is_rough = any(summary.is_rough for summary in self.summaries)
        other_scores, decided = dict(self._other_scores()), self._held_out_decisions()
        return Findings(
            **vars(whole),
            inquiry=self.inquiry,
            metric=self.metric,
            held_out=self._held_out(self.metric),
            held_out_decisions=decided,
            fallen=self._fallen(decided),
            ranking=self._ranking(other_scores.get("auroc")),
            validation=self._validation(g, names),
            estimator=self.estimator,
            other_scores=list(other_scores.values()),
            groups=list(self._groups()),
            periods=self._examined(g, names, is_part=True) if names else [],
            drifted=list(dict.fromkeys(drifted_in(whole.drift) + self._latest_drift(g, len(names)))),
            sampled_rows=len(new.sample),
            n_trained_on=0 if new.digests is None else int(trained_on(reference, new.digests[new.is_labelled]).sum()),
            predicts_medians=self._predicts_medians(),
            is_blind=self.is_blind,
            needs_source=can_explain and self.causes.source is None and may_lack_source,
            summaries="none" if reference.summaries is None else "rough" if is_rough else "whole",
        )

    def _predicts_medians(self) -> bool:
        if isinstance(self.calibrated, AdaptedPredictor):  # which has moved to what suits the run's metric
            return headline_of(self.predictor).metric == "mae"
        return self.predictor.config.loss_function == "mae"

    def _reliance(self) -> dict[str, float]:
        """How much the model leans on each column, unless it takes more than a row's inputs."""
        if not self.summaries or needs_more(self.predictor):
            return {}
        return self.reference.reliance or stored_reliance(self.calibrated, self.summaries, self.new.rows)

    def _scored(self, g: Ints, names: list[str]) -> list[Group]:
        """The groups of these `names`, given each row's in `g`. A row that is in none has the number after the last."""
        n_groups, of_labelled = len(names) + 1, g[self.new.is_labelled]
        scores = np.full((3, n_groups), np.nan)
        if self.labelled:
            scores = with_intervals(self.labelled, self.metric, of_labelled, n_groups)
        n_rows = np.bincount(g, minlength=n_groups).tolist()
        n_labelled = np.bincount(of_labelled, minlength=n_groups).tolist()
        (value, low, high), estimates = scores.tolist(), self._estimates(g, n_groups).tolist()
        sizes = [labelled or n for labelled, n in zip(n_labelled, n_rows, strict=True)]
        expected = self.foresight.intervals(self.rows, self.inquiry.roles.domain, g, sizes)
        lacks_events = has_few_events(self.labelled, self.metric, of_labelled, n_groups).tolist()
        return [
            Group(value[k], low[k], high[k], name, n_rows[k], n_labelled[k], estimates[k], expected[k], lacks_events[k])
            for k, name in enumerate(names)
        ]

    def _examined(self, g: Ints, names: list[str], is_part: bool) -> list[ExaminedGroup]:
        """As `_scored`, with the drift and the errors of each."""
        found = []
        for k, group in enumerate(self._scored(g, names)):
            sample, labelled = (own.take(g[own.positions] == k) for own in (self.new.sample, self.new.labelled_sample))
            rows = self.labelled.take(g[self.new.is_labelled] == k)
            drift, errors = self._drift(sample), errors_of(rows) if rows.weights.any() else None
            why, failure = self.causes.of(labelled, is_part)
            found.append(ExaminedGroup(**vars(group), drift=drift, errors=errors, why=why, failure=failure))
        return found

    def _held_out(self, metric: Headline) -> HeldOut | None:
        rows = self.reference.held_out_for(metric)
        if not rows:
            return None
        is_adapted = isinstance(self.calibrated, AdaptedPredictor)
        return HeldOut(*_interval(rows, metric), "new labels" if is_adapted else "source", len(rows))

    def _held_out_decisions(self) -> dict[str, float] | None:
        rows = self.reference.judged
        return rows.decision_figures() if rows and self.predictor.dataset.positive_name is not None else None

    def _fallen(self, held_out: dict[str, float] | None) -> list[str]:
        if held_out is None or not self.labelled:
            return []
        return [name for name, now in class_recalls(self.labelled).items() if now.high < held_out[name] - FAR_BELOW]

    def _ranking(self, auroc: OtherScore | None) -> Ranking | None:
        if auroc is None or not self.leads_with_ranking:
            return None
        metric = Headline("auroc")
        foresight = Foresight.of(self.predictor, self.reference, metric)
        (expected,) = foresight.intervals(
            self.rows, self.inquiry.roles.domain, self.rows.one_group, [len(self.labelled)]
        )
        return Ranking(auroc.score, auroc.low, auroc.high, self._held_out(metric), expected)

    def _validation(self, periods: Ints, names: list[str]) -> Validations | None:
        is_counted = self.labelled.weights > 0
        rows, periods = self.labelled.take(is_counted), periods[self.new.is_labelled][is_counted]
        if not rows or rows.task == "multilabel" or rows.values.size > MOST_RANKED_CELLS:
            return None
        members = positions_by_group(periods, len(names))  # with any rows that have no time after them
        parts = {name: part for name, part in zip(names, members, strict=False) if len(part)}
        fields = [field for field in rows.fields if not match(field, self.inquiry.roles.targets)]
        return Validations.of(rows, parts, fields)

    def _other_scores(self) -> Iterator[tuple[str, OtherScore]]:
        for name in BESIDE_THE_HEADLINE[self.rows.task]:
            metric = Headline.named(name, self.rows.task)
            held_out = self.reference.held_out_for(metric)
            is_too_slow = name == "auroc" and self.labelled.values.size > MOST_RANKED_CELLS
            if self.labelled and metric != self.metric and not is_too_slow:
                before = held_out.score(metric) if held_out else None
                yield name, OtherScore(*_interval(self.labelled, metric), metric.title, before)

    def _groups(self) -> Iterator[Group]:
        by_class = self.labelled and not self.metric.score.needs_classes
        groupings = (tuple(name for name in fields if by_class or name != LABEL) for fields in self.new.groupings)
        for fields in filter(None, dict.fromkeys(groupings)):
            g, names = self.rows.groups(fields)
            if LABEL not in fields:
                yield from self._scored(g, names)
            elif len(names) > 1:  # a row with no label is in none of these groups
                groups = self._scored(np.where(self.new.is_labelled, g, len(names)), names)
                yield from (replace(group, estimate=np.nan, expected=None) for group in groups if group.rows)

    def _estimator(self) -> Estimator | None:
        held_out, source = self.reference.held_out, self.causes.source
        if self.new.is_labelled.all() or self.is_blind or held_out is None or len(held_out) < LEAST_HELD_OUT:
            return None
        metric = estimated_metric(self.metric, self.rows.task)
        if source and self.rows.task == "regression":
            return Estimator(source.outcomes, metric, self.causes.matrix(source))
        return Estimator(held_out, metric, judged=self.reference.held_out_for(metric))

    def _estimates(self, g: Ints, n_groups: int) -> Floats:
        if self.estimator is None:
            return np.full(n_groups, np.nan)
        if self.estimator.method != "DLE":
            return self.estimator(self.rows, g, n_groups)
        sample = self.new.sample
        inputs = self.causes.matrix(sample) if self.causes.source else None
        return self.estimator(sample.outcomes, g[sample.positions], n_groups, inputs)

    def _drift(self, sample: Sample) -> list[ColumnDrift]:
        return drift_of(self.summaries, sample, self.new.unseen, self.reliance)

    def _period_levels(self) -> Levels:
        """A row without a time has the number after the last period's."""
        times = self.new.times
        if times is None:
            return self.rows.one_group, []
        has_time = ~np.isnan(times)
        codes, names = periods_of(times[has_time], self.new.times_are_dates)
        g = np.full(len(times), len(names))
        g[has_time] = codes
        return g, names

    def _latest_drift(self, g: Ints, n_periods: int) -> list[str]:
        """The columns that drifted in the last period after training, or in as many as have enough rows."""
        is_judged, times, last_time = g < n_periods, self.new.times, self.reference.last_time
        if times is not None and last_time is not None and self.inquiry.roles.time == self.predictor.config.time:
            is_judged &= times > last_time
        sample = self.new.sample.take(is_judged[self.new.sample.positions])
        if not sample:
            return []
        periods = g[sample.positions]
        firsts = dict.fromkeys([periods.max(), np.sort(periods)[-LATEST_ROWS:][0]])
        return [name for first in firsts for name in drifted_in(self._drift(sample.take(periods >= first)))]


def _interval(rows: Outcomes, metric: Headline) -> tuple[float, float, float]:
    """The score over all `rows`, and the ends of its interval."""
    return tuple(with_intervals(rows, metric, rows.one_group, 1)[:, 0].tolist())


def periods_of(times: Floats, are_dates: bool) -> Levels:
    """Each row's period, and their names in order: the shortest periods of which there are not too many."""
    most = int(np.clip(len(times) // ROWS_FOR_EACH, 2, MOST_PERIODS))
    distinct, codes = np.unique(np.floor(times * 24 + 1e-6) if are_dates else times, return_inverse=True)
    if are_dates:
        hours = pd.PeriodIndex.from_ordinals(distinct.astype(np.int64), freq="h")
        for unit, form in _CALENDAR.items():
            if unit == "h" and not (distinct % 24).any():  # no row has a time of day
                continue
            places, periods = hours.asfreq(unit).factorize(sort=True)
            if len(periods) <= most:
                return places[codes], [period.strftime(form) for period in periods]
    elif len(distinct) <= most:
        return codes, [f"{value:.12g}" for value in distinct]
    n_periods = min(most, 12)
    starts = np.unique(np.quantile(times, np.arange(n_periods) / n_periods, method="lower"))
    return starts.searchsorted(times, "right") - 1, [period_from(start, are_dates) for start in starts]
