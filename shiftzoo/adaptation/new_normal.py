"""What an adapted run takes as normal: the rows that it was adapted with, and how its source's parts differed."""

import dataclasses

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.datasets.tables import FILE
from shiftzoo.data.encoding.seasons import sizes_by_month
from shiftzoo.data.encoding.summaries import Summary, summarize
from shiftzoo.data.encoding.variation import LEAST_DOMAIN_ROWS, Parts, extremes_of
from shiftzoo.data.periods import span_of
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.validation import accuracy_is_informative
from shiftzoo.monitoring.changes import Change
from shiftzoo.monitoring.drift import PLAIN_FAULTS, drift_of, drift_of_predictions
from shiftzoo.monitoring.driver import headline_of, ranking_metric
from shiftzoo.monitoring.foresight import Foresight, foresight_of
from shiftzoo.monitoring.observed import Observed
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reference import DomainFigures, PeriodFigures, Reference


def reference_after(model: Predictor, earlier: Reference, new: Observed, held_out: Outcomes) -> Reference:
    """That of `model` once it is adapted to the `new` rows, which it then predicts as in `held_out`.

    A column that has changed unusually in those is from now on set against them. The others keep their power.
    """
    sample, summaries, predicted = new.sample, earlier.summaries, earlier.predicted
    units = sample.outcomes.units
    if summaries:
        changed = {own.position: own.unusual for own in drift_of(summaries, sample, {}, {})}
        domains = Parts(sample.outcomes.domains(model.dataset.domain_fields)[0], LEAST_DOMAIN_ROWS, units)
        summaries = [
            _allowing(domains, _after(changed.get(position, []), summary, signal, units), signal)
            for position, (summary, signal) in enumerate(zip(summaries, sample.signals, strict=True))
        ]
    if drift := drift_of_predictions(predicted, sample):
        predicted = _after(drift.unusual, drift.summary, sample.predicted, units)

    keys = new.digests
    if keys is not None and earlier.training_keys is not None and not earlier.by_position:
        keys = np.concatenate([keys, earlier.training_keys])
    goes_by_ranking = False
    if earlier.goes_by_ranking:
        shares = np.bincount(held_out.y, held_out.weights, held_out.values.shape[1])
        goes_by_ranking = not accuracy_is_informative(held_out, np.broadcast_to(shares, held_out.values.shape))
    foresights, span = _foresights(model, earlier), span_of(sample.times)
    return Reference(
        held_out,
        new.digests,
        None if keys is None else np.sort(keys),
        summaries,
        lacks_keys=earlier.is_unsure_of_rows,
        spread=earlier.spread and earlier.spread.with_held_out(new.rows, held_out.decisions),
        reliance=earlier.reliance,
        goes_by_ranking=goes_by_ranking,
        predicted=predicted,
        labelled_months=sizes_by_month(new.dates, new.outcomes.weights),
        source_periods=earlier.source_periods or _of_periods(model, foresights, span),
        source_domains=earlier.source_domains or _of_domains(foresights, span),
    )


def _foresights(model: Predictor, reference: Reference) -> list[Foresight]:
    metrics = Headline(headline_of(model).metric), ranking_metric(model.dataset.task)
    return [foresight_of(model, reference, own, model.config.domain or "") for own in dict.fromkeys(metrics)]


def _of_periods(model: Predictor, foresights: list[Foresight], span: float) -> dict[str, PeriodFigures] | None:
    """A later period will differ from the labelled one as the source's did. More rows of one domain will not."""
    if not (model.config.time or model.config.domain == FILE):
        return None
    expected = {own.metric.metric: own.of_rows(span, {}) for own in foresights}
    return {
        name: PeriodFigures(median=own.interval()[0], spread=own.spread, seasons=own.seasons.tolist())
        for name, own in expected.items()
        if own
    }


def _of_domains(foresights: list[Foresight], span: float) -> dict[str, DomainFigures]:
    return {own.metric.metric: figures for own in foresights if (figures := own.of_each_domain(span))}


def _after(changes: list[Change], earlier: Summary, signal: Floats, units: Ints | None) -> Summary:
    """A column's summary once its unusual `changes` are normal. If it has only left its seasons, those are forgotten.

    Otherwise it is that of the labelled rows. `predict` goes on checking it, and allows the gaps that these have.
    """
    if not changes:
        return earlier
    if all(change.kind == "season" for change in changes):
        return dataclasses.replace(earlier, seasons=None)
    summary = summarize(earlier.record(), signal, earlier.projection, units)
    if earlier.extremes is None:
        return summary
    gaps = 1.0 if earlier.projection else summary.gaps or 0.0  # a projected signal does not show them
    extremes = earlier.extremes | {"gaps": max(earlier.extremes["gaps"], gaps)}
    return dataclasses.replace(summary, extremes=extremes, extremes_of_periods=earlier.extremes_of_periods)


def _allowing(domains: Parts, summary: Summary, signal: Floats) -> Summary:
    """`summary`, for which it is normal from now on if one of the labelled rows' `domains` seems broken."""
    if summary.extremes is None or summary.projection or not domains.n:
        return summary
    found, usual = extremes_of(summary, signal, np.isnan(signal), domains), summary.usual()
    plain = {name: max(usual[name], found[name]) for name, least in PLAIN_FAULTS.items() if found.get(name, 0) >= least}
    return dataclasses.replace(summary, extremes=summary.extremes | plain)
