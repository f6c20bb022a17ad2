"""The findings of `shiftzoo evaluate` as plain data. `monitoring_files` lists the keys."""

from dataclasses import asdict
from typing import Any

from shiftzoo.adaptation.advice import Advice
from shiftzoo.evaluation.validation import Validations
from shiftzoo.monitoring.alarms import Alarms
from shiftzoo.monitoring.disde import Decomposition
from shiftzoo.monitoring.drift import ColumnDrift
from shiftzoo.monitoring.findings import ExaminedGroup, Findings, Group
from shiftzoo.report.advice_words import drop_sentence
from shiftzoo.report.drift_words import change_text, rule_text
from shiftzoo.report.monitoring_words import loss_title, notes, verdict, withheld

_SCORE = "score", "low", "high"


def as_plain_data(found: Findings, advice: Advice) -> dict[str, Any]:
    """The figures, and the sentences about them."""
    inquiry, loss = found.inquiry, loss_title(found)
    return {
        "verdict": verdict(found, advice),
        "action": advice.action,
        "alarms": _alarms(found.alarms, advice),
        "labels_wanted": advice.n_labels if advice.action == "label" else None,
        "adapting": {"n_labels": advice.n_adapted, "gains": advice.gains} if advice.gains else None,
        "run": str(inquiry.model.path),
        "input": inquiry.name,
        "source": inquiry.source_name,
        "metric": found.metric.score.title,
        "positive": found.inquiry.predictor.dataset.positive_name,
        "higher_is_better": found.metric.higher_is_better,
        **_figures(found, found),
        "held_out": found.held_out and _picked(found.held_out, "of", "rows", *_SCORE),
        "held_out_decisions": found.held_out_decisions,
        "other_scores": [_picked(other, "metric", *_SCORE, "held_out") for other in found.other_scores],
        "groups": [{"group": group.name, **_figures(group, found)} for group in found.groups],
        **_errors(found, loss),
        "validation": found.validation and _validation(found.validation),
        "drift": list(map(_drift, found.drift)),
        "drifted": found.alarms.columns,
        "sampled_rows": found.sampled_rows,
        "periods": [_period(period, found) for period in found.periods],
        "notes": list(notes(found, advice)),
    }


def _picked(record: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def _figures(group: Group, found: Findings) -> dict[str, Any]:
    expected = group.expected and asdict(group.expected)
    guess = None if found.is_blind or found.labelled == found.rows else group.expected or found.held_out
    return _picked(group, "rows", "labelled", *_SCORE) | {"expected": expected, "estimate": guess and guess.score}


def _validation(figures: Validations) -> dict[str, Any]:
    plain = asdict(figures)
    return {"periods": plain["parts"]} | {name: plain[name] for name in ("is_ratio", "all", "groups", "classes")}


def _alarms(alarms: Alarms, advice: Advice) -> list[dict[str, Any]]:
    drifted = [
        {
            "flag": "fail_on_drift",
            "kind": "predictions" if own.drift.is_of_predictions else "broken" if own.drift.is_broken else "drift",
            "column": None if own.drift.is_of_predictions else own.drift.column,
            **_picked(own, "where", "since"),
            "text": change_text(own.drift.unusual[0], own.drift.summary),
        }
        for own in alarms.drifted
    ]
    drops = [
        {
            "flag": "fail_on_drop",
            "metric": drop.metric.score.title,
            **_picked(drop, "kind", "where", "since", "labelled", "score", "expected", "limit"),
            "text": drop_sentence(drop),
        }
        for drop in filter(None, [*alarms.drops, advice.harm])
    ]
    return drifted + drops


def _period(period: ExaminedGroup, found: Findings) -> dict[str, Any]:
    drifted = [column for column in period.drift if column.drifted]
    drift = {"drifted": [own.column for own in drifted], "drift": list(map(_drift, drifted))}
    return {"period": period.name} | _figures(period, found) | drift | _errors(period, loss_title(found))


def _errors(part: ExaminedGroup, loss: str) -> dict[str, Any]:
    """Their shape, their causes and their place."""
    found = {name: value for name, value in asdict(part.errors).items() if value} if part.errors else {}
    if residuals := found.get("residuals"):  # each quantile is a key of its own
        found["residuals"] = {"mean": residuals["mean"], **residuals.pop("quantiles"), **residuals}
    why: dict[str, Any] = {}
    if isinstance(part.why, Decomposition):
        why = {"loss": loss} | _picked(part.why, "overlap", "shared_rows") | part.terms
    if part.why and not part.terms:
        why["withheld"] = withheld(part.why)
    region = None
    if part.failure:
        figures = _picked(part.failure, "share", "in_source", "inside", "outside")
        region = {"rule": rule_text(part.failure.conditions), "loss": loss} | figures
    return found | {"why": why or None, "region": region}


def _drift(drift: ColumnDrift) -> dict[str, Any]:
    changes = [
        _picked(own, "kind", "size", "usual", "is_unusual")
        | {"is_clear": bool(own.is_clear), "text": change_text(own, drift.summary)}
        for own in drift.changes
    ]
    more = {"is_expected": drift.summary.expects_new_values, "changes": changes, "reliance": drift.reliance}
    return _picked(drift, "column", "size", "drifted", "is_broken") | more
