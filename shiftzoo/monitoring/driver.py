"""`shiftzoo evaluate`: everything that can be said of a run on some new rows, as `Findings`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from shiftzoo.core.arrays import Ints, positions_by_group
from shiftzoo.data.dataset import LABEL
from shiftzoo.data.io.column import Mask
from shiftzoo.data.io.spelling import level_key
from shiftzoo.data.io.table import match
from shiftzoo.evaluation.errors import errors_of
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import has_few_events, with_intervals
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.validation import Validations, class_recalls
from shiftzoo.monitoring.alarms import Judge
from shiftzoo.monitoring.causes import Causes
from shiftzoo.monitoring.chunks import paths_in
from shiftzoo.monitoring.disde import LEAST_ROWS
from shiftzoo.monitoring.domains import Domains
from shiftzoo.monitoring.drift import ColumnDrift, drift_of, drift_of_predictions
from shiftzoo.monitoring.drops import Band, Watch
from shiftzoo.monitoring.findings import ExaminedGroup, Findings, Group, HeldOut, Interval, OtherScore, Ranking
from shiftzoo.monitoring.foresight import foresight_of
from shiftzoo.monitoring.inquiry import Inquiry
from shiftzoo.monitoring.learned import learned
from shiftzoo.monitoring.observed import observe
from shiftzoo.monitoring.timeline import Timeline
from shiftzoo.predictors.adapted import AdaptedPredictor, calibrated_part
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reliance import needs_more, stored_reliance

BESIDE_THE_HEADLINE = {
    "classification": ("accuracy", "balanced_accuracy", "auroc", "brier"),
    "multilabel": ("accuracy", "auroc", "brier"),
    "regression": ("rmse", "mae", "r2"),
}
MOST_RANKED_CELLS = 5_000_000
FAR_BELOW = 0.1
"""A recall or a specificity has fallen if it is clearly lower by so much."""


def headline_of(predictor: Predictor, metric: str | None = None) -> Headline:
    """`metric`, or else the one that the run was chosen by, with RMSE for MSE."""
    task = predictor.dataset.task
    if metric is not None:
        return Headline.named(metric, task)
    own = Headline.of_column(predictor.settings.get("val_metric") or "", task) or Headline.named(None, task)
    return Headline("rmse", own.worst_group) if own.metric == "mse" else own


def ranking_metric(task: str) -> Headline:
    """The metric that shows whether a model orders rows rightly, whatever its level."""
    return Headline("r" if task == "regression" else "auroc")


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
        self.new = observe(self.predictor, inquiry.chunks(), roles, self.reference)
        self.rows, self.labelled = self.new.outcomes, self.new.outcomes.take(self.new.is_labelled)
        self.calibrated = calibrated_part(self.predictor)
        self.is_blind = self.calibrated is not self.predictor
        self.reliance = self._reliance()
        held_out = self.source.held_out if self.source else inquiry.model.held_out
        self.has_source = bool(self.source or held_out) and not self.is_blind
        self.causes = Causes(
            self.new.sample,
            self.summaries,
            held_out if self.has_source else None,
            self.has_source,
            self.metric,
            self.reliance,
        )
        self.timeline = Timeline.of(self.new, any(Path(own).is_dir() for own in paths_in(inquiry.data)))
        self._known_drifts: dict[bytes, list[ColumnDrift]] = {}
        self.watch = self._watch(self.metric)
        self.ranking_watch = None
        if self.labelled and self.labelled.values.size <= MOST_RANKED_CELLS:
            ranking = ranking_metric(self.rows.task)
            self.ranking_watch = self.watch if ranking == self.metric else self._watch(ranking)

    def findings(self) -> Findings:
        """The results for all rows, for each group and for each period."""
        new, reference, g, names = self.new, self.reference, self.timeline.g, self.timeline.names
        (whole,) = self._examined(self.rows.one_group, ["all rows"], self.watch.bands(self.rows.one_group, 1), False)
        periods = self._examined(g, names, self.watch.of_periods, is_part=True) if names else []
        is_learned, first = learned(new, self.timeline, reference, isinstance(self.calibrated, AdaptedPredictor))
        domains = Domains(new, self.timeline, self.inquiry.roles.domain)
        judge = Judge(new, self.timeline, domains, self._drifts, self.watch, self.ranking_watch)
        can_explain = len(self.labelled) > 0 and len(reference.held_out or ()) >= LEAST_ROWS
        may_lack_source = not self.has_source or isinstance(self.predictor, AdaptedPredictor)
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
            other_scores=list(other_scores.values()),
            groups=list(self._groups()),
            periods=periods,
            bands={watch.metric: watch.of_periods for watch in judge.watches if names},
            alarms=judge.alarms(is_learned, first),
            follows_files=self.timeline.is_of_files,
            files=self.timeline.files or [[path] for path in new.files[1]],
            sampled_rows=len(new.sample),
            n_trained_on=int(is_learned.sum()),
            predicts_medians=self._predicts_medians(),
            is_blind=self.is_blind,
            needs_source=can_explain and self.causes.source is None and may_lack_source,
            summaries="none" if reference.summaries is None else "rough" if is_rough else "whole",
        )

    def _watch(self, metric: Headline) -> Watch:
        column, domains = self.inquiry.roles.domain, None
        if column in self.rows.fields:
            codes, names = self.rows.fields[column]
            domains = codes, [level_key(name, self.predictor.config.match_case) for name in names]
        return Watch(foresight_of(self.predictor, self.reference, metric, column), self.new, self.timeline, domains)

    def _predicts_medians(self) -> bool:
        if isinstance(self.calibrated, AdaptedPredictor):  # which has moved to what suits the run's metric
            return headline_of(self.predictor).metric == "mae"
        return self.predictor.config.loss_function == "mae"

    def _reliance(self) -> Mapping[str, float | None]:
        """How much the model leans on each column, unless it takes more than a row's inputs."""
        if not self.summaries or needs_more(self.predictor):
            return {}
        return self.reference.reliance or stored_reliance(self.calibrated, self.summaries, self.new.rows)

    def _scored(self, g: Ints, names: list[str], bands: list[Band]) -> list[Group]:
        """The groups of these `names`, given each row's in `g`. A row that is in none has the number after the last."""
        n_groups, of_labelled = len(names) + 1, g[self.new.is_labelled]
        scores = np.full((3, n_groups), np.nan)
        if self.labelled:
            scores = with_intervals(self.labelled, self.metric, of_labelled, n_groups)
        n_rows = np.bincount(g, minlength=n_groups).tolist()
        n_labelled = np.bincount(of_labelled, minlength=n_groups).tolist()
        value, low, high = scores.tolist()
        expected = [_expected(self.watch, band) for band in bands]
        lacks_events = has_few_events(self.labelled, self.metric, of_labelled, n_groups).tolist()
        return [
            Group(value[k], low[k], high[k], name, n_rows[k], n_labelled[k], expected[k], lacks_events[k])
            for k, name in enumerate(names)
        ]

    def _examined(self, g: Ints, names: list[str], bands: list[Band], is_part: bool) -> list[ExaminedGroup]:
        """As `_scored`, with the drift and the errors of each."""
        found = []
        for k, group in enumerate(self._scored(g, names, bands)):
            labelled = self.new.labelled_sample.take(g[self.new.labelled_sample.positions] == k)
            rows = self.labelled.take(g[self.new.is_labelled] == k)
            errors = errors_of(rows) if rows.weights.any() else None
            drifts = self._drifts(g == k)
            why, failure = self.causes.of(labelled, is_part, splits=self.source is not None or not is_part)
            found.append(
                ExaminedGroup(
                    **vars(group),
                    drift=[own for own in drifts if not own.is_of_predictions],
                    drift_of_predictions=next((own for own in drifts if own.is_of_predictions), None),
                    errors=errors,
                    why=why,
                    failure=failure,
                )
            )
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
        if auroc is None or self.ranking_watch is None or not self.leads_with_ranking:
            return None
        expected = _expected(self.ranking_watch, self.ranking_watch.bands(self.rows.one_group, 1)[0])
        return Ranking(auroc.score, auroc.low, auroc.high, self._held_out(self.ranking_watch.metric), expected)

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
                yield from self._scored(g, names, self.watch.bands(g, len(names)))
            elif len(names) > 1:  # a row with no label is in none of these groups
                groups = self._scored(np.where(self.new.is_labelled, g, len(names)), names, [Band()] * len(names))
                yield from (group for group in groups if group.rows)

    def _drifts(self, rows: Mask) -> list[ColumnDrift]:
        """Those of the sampled rows under a mask of all rows: the columns', and then the predictions'.

        A fault can last from the period before. `findings` asks for the periods in order, so that one is known.
        """
        is_taken = rows[self.new.sample.positions]
        key = is_taken.tobytes()
        if key not in self._known_drifts:
            sample, first = self.new.sample.take(is_taken), min(self.timeline.periods_in(rows), default=0)
            before = self._drifts(self.timeline.g == first - 1) if first else []
            new_share = self._new_share(sample.outcomes)
            columns = drift_of(self.summaries, sample, self.new.unseen, self.reliance, new_share, before)
            predictions = drift_of_predictions(self.reference.predicted, sample)
            self._known_drifts[key] = [*columns, predictions] if predictions else columns
        return self._known_drifts[key]

    def _new_share(self, rows: Outcomes) -> float:
        """The total variation distance between the domains of some `rows` and those of training; for one domain, 1."""
        domain, dataset = self.inquiry.roles.domain, self.predictor.dataset
        if (
            not rows
            or domain not in rows.fields
            or len(dataset.domain_fields) != 1
            or not np.ptp(rows.fields[domain][0])
        ):
            return 1.0
        (field,), (codes, names) = dataset.domain_fields, rows.fields[domain]
        combinations, counts = self.predictor.schema["splits"]["train"]
        before = np.bincount(combinations[:, list(dataset.fields).index(field)], counts / counts.sum())
        now = dict(zip(names, np.bincount(codes) / len(codes), strict=False))
        return float(
            1 - sum(min(share, now.get(name, 0)) for name, share in zip(dataset.fields[field], before, strict=False))
        )


def _expected(watch: Watch, band: Band) -> Interval | None:
    is_known = watch.foresight.is_of_new_domains and not np.isnan(band.median)
    return Interval(band.median, band.low, band.high) if is_known else None


def _interval(rows: Outcomes, metric: Headline) -> tuple[float, float, float]:
    """The score over all `rows`, and the ends of its interval."""
    return tuple(with_intervals(rows, metric, rows.one_group, 1)[:, 0].tolist())
