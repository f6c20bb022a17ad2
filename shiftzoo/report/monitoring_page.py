"""The tables of an evaluation's page."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shiftzoo.core.errors import listing
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.text import folders_in
from shiftzoo.monitoring.drift import LARGE_DISTANCE, LARGE_SHARE
from shiftzoo.report.monitoring_charts import evaluation_charts
from shiftzoo.report.monitoring_words import region_sentence, why_sentence, with_interval, worst_first
from shiftzoo.report.tables import TextTable, figure, signed_figure
from shiftzoo.report.templates import rendered

MOST_LISTED = 500

Found = dict[str, Any]


def evaluation_page(found: Found, seal: str) -> str:
    """The page. `seal` is a text that it is to hold in a comment."""
    groups = worst_first(found["groups"], found["higher_is_better"])
    groups += [group for group in found["groups"] if math.isnan(group["score"])]
    variables = {
        "seal": seal,
        "title": "your data" if found["input"] == FROM_PYTHON else Path(found["input"]).name,
        "run": Path(found["run"]).absolute().name,
        "found": found,
        "charts": evaluation_charts(found, groups),
        "scores": _scores(found),
        "groups": groups and _parts(found, groups, "group", "The worst first."),
        "periods": found["periods"]
        and _parts(found, found["periods"], "period", "In order of time. A dash means too few rows to tell."),
        "labels": _labels(found),
        "calibration": "calibration" in found and _calibration(found["calibration"]),
        "why": found["why"] and why_sentence(found["why"]),
        "region": found["region"] and region_sentence(found["region"]),
        "drift": found["drift"] and _drift(found),
    }
    return rendered("monitoring.html.jinja", variables, folders_in([found["run"], found["input"], found["source"]]))


def _scores(found: Found) -> TextTable | None:
    own = found | {"held_out": found["held_out"] and found["held_out"]["score"]}
    rows = [
        [scored["metric"], with_interval(scored), "-" if scored["held_out"] is None else figure(scored["held_out"])]
        for scored in (own, *found["other_scores"])
    ]
    caption = "With 95% intervals over the draw of these rows."
    return TextTable(caption, ["metric", "on these rows", "held out"], rows) if found["labelled"] else None


def _parts(found: Found, parts: list[Found], kind: str, order: str) -> TextTable:
    columns: dict[str, Callable[[Found], str]] = {kind: lambda it: it[kind], "rows": lambda it: f"{it['rows']:,}"}
    if 0 < found["labelled"] < found["rows"]:
        columns["labelled"] = lambda it: f"{it['labelled']:,}"
    if found["labelled"]:
        columns[found["metric"]] = lambda it: with_interval(it) if it["labelled"] else "-"
    if found["estimator"]:
        columns[f"estimated {found['estimator']['metric']}"] = lambda it: (
            "-" if math.isnan(it["estimate"]) else figure(it["estimate"])
        )
    if kind == "period":
        if found["labelled"]:
            columns["calibration error"] = lambda it: figure(it["calibration"]["error"]) if "calibration" in it else "-"
        if any("total" in (part["why"] or ()) for part in parts):
            columns["change from inputs"] = lambda it: _term(it["why"], "inputs")
            columns["from the relation"] = lambda it: _term(it["why"], "relation")
        if any(part["region"] for part in parts):
            columns["fails most where"] = lambda it: it["region"]["rule"] if it["region"] else ""
        if found["drift"]:
            columns["drifted"] = lambda it: listing(it["drifted"], 5)
    rows = [[cell(part) for cell in columns.values()] for part in parts[:MOST_LISTED]]
    return TextTable(order + _more(parts), list(columns), rows)


def _term(why: Found | None, name: str) -> str:
    return signed_figure(why[name][0]) if why and name in why else "-"


def _labels(found: Found) -> TextTable | None:
    """Each label's counts, where the target is several."""
    rows = [
        [name, *(f"{n:,}" for row in value["counts"] for n in row)]
        for name, value in found.get("confusion", {}).items()
        if name
    ]
    return TextTable("", ["label", "right no", "false yes", "false no", "right yes"], rows) if rows else None


def _calibration(curve: Found) -> str:
    what = (
        "The mean prediction"
        if curve["subject"] == "the target"
        else f"The mean predicted chance of {curve['subject']}"
    )
    return (
        f"{what} is {figure(curve['mean_predicted'])}, and what happened is {figure(curve['mean_observed'])}. "
        f"Over bins of equal size the two are {figure(curve['error'])} apart, some of which is chance."
    )


def _drift(found: Found) -> TextTable:
    def row(it: Found) -> list[str]:
        is_clear = any(change["is_clear"] for change in it["changes"])
        status = "drifted" if it["drifted"] else "expected" if is_clear else ""
        texts = "; ".join(change["text"] for change in it["changes"] if change["is_clear"] or change["size"] >= 0.005)
        return [
            it["column"],
            status,
            f"{it['size']:.2f}",
            "-" if it["reliance"] is None else f"{it['reliance']:.0%}",
            texts,
        ]

    sampled = (
        f" It is judged on a random {found['sampled_rows']:,} of the rows."
        if found["sampled_rows"] < found["rows"]
        else ""
    )
    caption = (
        "The size is the share of rows that would have to change. A column has drifted if that is beyond chance and at "
        f"least {LARGE_DISTANCE:g}, or {LARGE_SHARE:g} for new values and gaps. Dates and the names of domains are "
        f"expected to be new. Reliance is how far the predictions move when a column is shuffled.{sampled}"
    )
    rows = list(map(row, found["drift"][:MOST_LISTED]))
    return TextTable(caption + _more(found["drift"]), ["input", "", "size", "reliance", "now, against training"], rows)


def _more(items: list[Found]) -> str:
    return f" {len(items) - MOST_LISTED:,} more are in the output of --json." if len(items) > MOST_LISTED else ""
