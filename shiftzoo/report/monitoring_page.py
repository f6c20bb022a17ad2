"""The tables of an evaluation's page."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from shiftzoo.core.errors import listing
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.text import folders_in
from shiftzoo.evaluation.errors import CalibrationCurve, Errors
from shiftzoo.monitoring.changes import LARGE_DISTANCE, LARGE_SHARE
from shiftzoo.monitoring.drift import ColumnDrift
from shiftzoo.monitoring.findings import ExaminedGroup, Findings, Group
from shiftzoo.report.advice_words import what_is_wrong
from shiftzoo.report.drift_words import change_text, rule_text
from shiftzoo.report.monitoring_charts import evaluation_charts
from shiftzoo.report.monitoring_words import region_sentence, why_sentence
from shiftzoo.report.score_words import alarms, with_interval, worst_first
from shiftzoo.report.tables import TextTable, figure, signed_figure
from shiftzoo.report.templates import rendered
from shiftzoo.report.validation_table import validation_table

MOST_LISTED = 500


def evaluation_page(found: Findings, contents: dict[str, Any], seal: str) -> str:
    """The page, with the sentences in the `contents` of the JSON. `seal` is a text that it is to hold in a comment."""
    groups = worst_first(found.groups, found.metric) + [group for group in found.groups if math.isnan(group.score)]
    inquiry, periods = found.inquiry, [_period_cells(found, period) for period in found.periods]
    judged, (action, *verdict) = found.judged_for_drift, contents["verdict"]
    wrong = [*what_is_wrong(found), *(alarms(found) if contents["action"] != "nothing" and not periods else ())]
    variables = {
        "seal": seal,
        "title": "your data" if inquiry.name == FROM_PYTHON else Path(inquiry.name).name,
        "run": inquiry.model.path.absolute().name,
        "found": contents,
        "action": action,
        "wrong": wrong,
        "verdict": [sentence for sentence in verdict if sentence not in wrong],
        "charts": evaluation_charts(found, groups),
        "scores": found.labelled and _scores(found),
        "groups": _table("The worst first.", [_cells(found, group, "group") for group in groups]),
        "periods": _table("The latest first. A dash means too few rows to tell.", periods[::-1]),
        "validation": _validation(found),
        "labels": found.errors and _labels(found.errors),
        "calibration": found.errors and _calibration(found.errors.calibration),
        "why": why_sentence(found),
        "region": region_sentence(found),
        "drift": _table(
            _drift_caption(found), [_drift_cells(own) for own in (*judged.drift, judged.drift_of_predictions) if own]
        ),
    }
    return rendered(
        "monitoring.html.jinja", variables, folders_in([str(inquiry.model.path), inquiry.name, inquiry.source_name])
    )


def _table(caption: str, rows: list[dict[str, str]]) -> TextTable | None:
    """A table of the first rows, each of which has its cells by their heading; or None if there are none."""
    if len(rows) > MOST_LISTED:
        caption += f" {len(rows) - MOST_LISTED:,} more are in the output of --json."
    return TextTable(caption, list(rows[0]), [list(row.values()) for row in rows[:MOST_LISTED]]) if rows else None


def _scores(found: Findings) -> TextTable:
    rows = [
        [found.metric.title, with_interval(found), figure(found.held_out.score, found.score) if found.held_out else "-"]
    ]
    rows += [
        [own.metric, with_interval(own), figure(own.held_out, own.score) if found.held_out else "-"]
        for own in found.other_scores
    ]
    return TextTable("With 95% intervals over the draw of these rows.", ["metric", "on these rows", "held out"], rows)


def _validation(found: Findings) -> TextTable | None:
    if found.validation is None:
        return None
    positive, weight = found.inquiry.predictor.dataset.positive_name, found.inquiry.roles.weight
    return validation_table(asdict(found.validation), "group", positive, weight, found.predicts_medians)


def _cells(found: Findings, part: Group, kind: str) -> dict[str, str]:
    cells = {kind: part.name, "rows": f"{part.rows:,}"}
    if 0 < found.labelled < found.rows:
        cells["labelled"] = f"{part.labelled:,}"
    if found.labelled:
        cells[found.metric.title] = with_interval(part, found.score) if part.labelled else "-"
    if found.expected:
        ends = (part.expected.low, part.expected.high) if part.expected else ()
        cells["90% interval to expect"] = " to ".join(figure(end, found.expected.score) for end in ends)
    return cells


def _period_cells(found: Findings, period: ExaminedGroup) -> dict[str, str]:
    cells = _cells(found, period, "period")
    if found.labelled:
        cells["calibration error"] = figure(period.errors.calibration.error) if period.errors else "-"
    if any(other.terms for other in found.periods):
        for name, heading in (("inputs", "change from inputs"), ("relation", "from the relation")):
            cells[heading] = signed_figure(period.terms[name][0]) if period.terms else "-"
    if any(other.failure for other in found.periods):
        cells["fails most where"] = rule_text(period.failure.conditions) if period.failure else ""
    if found.drift:
        cells["broken"] = _names([own for own in period.drift if own.is_broken])
        drifts = filter(None, [*period.drift, period.drift_of_predictions])
        cells["drifted"] = _names([own for own in drifts if own.drifted and not own.is_broken])
    return cells


def _names(drifts: list[ColumnDrift]) -> str:
    return listing((own.column for own in drifts), 5) if drifts else ""


def _labels(errors: Errors) -> TextTable | None:
    """Each label's counts, where the target is several."""
    rows = [[name, *(f"{n:,}" for row in own.counts for n in row)] for name, own in errors.confusion.items() if name]
    return TextTable("", ["label", "right no", "false yes", "false no", "right yes"], rows) if rows else None


def _calibration(curve: CalibrationCurve) -> str:
    what = "prediction" if curve.subject == "the target" else f"predicted chance of {curve.subject}"
    predicted, observed, error = (
        figure(value, curve.mean_predicted) for value in (curve.mean_predicted, curve.mean_observed, curve.error)
    )
    return (
        f"The mean {what} is {predicted}, and what happened is {observed}. Within bins of equal size, the two are "
        f"{error} apart."
    )


def _drift_cells(drift: ColumnDrift) -> dict[str, str]:
    shown = (change for change in drift.changes if change.is_clear or change.size >= 0.005)
    state = "broken" if drift.is_broken else "drifted" if drift.drifted else "hardly used" if drift.unusual else ""
    return {
        "input": drift.column,
        "": state or ("as usual" if any(change.is_clear for change in drift.changes) else ""),
        "size": f"{drift.size:.2f}",
        "usual": f"{drift.usual:.2f}",
        "reliance": "-" if drift.reliance is None else f"{drift.reliance:.0%}",
        "now, against before": "; ".join(change_text(change, drift.summary) for change in shown),
    }


def _drift_caption(found: Findings) -> str:
    sampled = (
        f" It is judged on a random {found.sampled_rows:,} of the rows." if found.sampled_rows < found.rows else ""
    )
    before = f"Now means {found.judged_for_drift.name}, and before the source's rows"
    if found.held_out and found.held_out.of == "new labels":
        before += ", or for a column that had drifted in the labels that the run was adapted with, those rows"
    return (
        f"{before}. The size is the share of rows that would have to change, and beside it is the most that the "
        "source's own domains or periods differed by. A column has drifted if the model leans on it, and the size is "
        f"well beyond that, beyond chance and at least {LARGE_DISTANCE:g}. From {LARGE_SHARE:g} on, new values and "
        "gaps count in any column. Dates and the names of domains are expected to be new. Reliance is the column's "
        "share in how the predictions vary."
        f"{sampled}"
    )
