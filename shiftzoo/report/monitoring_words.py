"""The verdict of `shiftzoo evaluate`, from what it found."""

import math
from collections.abc import Iterator
from typing import Any

from shiftzoo.core.errors import counted, listing
from shiftzoo.monitoring.driver import Limits
from shiftzoo.monitoring.estimates import LEAST_HELD_OUT
from shiftzoo.report.drift_words import described
from shiftzoo.report.tables import figure, signed_figure
from shiftzoo.study.ground_truth import FEW_TEST_ROWS

MOST_NAMED = 5

Found = dict[str, Any]


def with_verdict(found: Found) -> Found:
    """What an `Evaluation` found as plain data, with its `verdict`: a few sentences, the chief one first."""
    periods = [period | {"drift": list(map(described, period["drift"]))} for period in found["periods"]]
    found = found | {"drift": list(map(described, found["drift"])), "periods": periods, "notes": list(_notes(found))}
    return {"verdict": [*_score(found), *_estimate(found), *_causes(found), *_drift(found), *_periods(found)]} | found


def with_interval(scored: Found) -> str:
    """A `score` with its `low` and `high`, if it has them."""
    ends = f" ({figure(scored['low'])} to {figure(scored['high'])})" if not math.isnan(scored["low"]) else ""
    return figure(scored["score"]) + ends


def worst_first(parts: list[Found], higher_is_better: bool) -> list[Found]:
    """Those of the groups or periods that have a score."""
    return sorted(
        (part for part in parts if not math.isnan(part["score"])),
        key=lambda it: it["score"],
        reverse=not higher_is_better,
    )


def why_sentence(why: Found) -> str:
    """What DISDE found."""
    if "withheld" in why:
        return f"The change cannot be split into its causes, since {why['withheld']}."
    (total, low, high), inputs, relation = why["total"], why["inputs"], why["relation"]
    if low <= 0 <= high:
        return f"The {why['loss']} shows no clear change from the source, so there is none to explain."
    parts = (
        f"{signed_figure(term[0])} ({signed_figure(term[1])} to {signed_figure(term[2])})"
        for term in (inputs, relation)
    )
    return (
        f"The {why['loss']} {'rose' if total > 0 else 'fell'} by {figure(abs(total))}. Different inputs account for "
        f"{next(parts)}, and a changed relation between the inputs and the label for {next(parts)}."
    )


def region_sentence(region: Found) -> str:
    """Where the model fails."""
    where = f"where {region['rule']}, which is {region['share']:.0%} of the rows"
    there = f"The {region['loss']} there is {figure(region['inside'])}"
    elsewhere = f"{figure(region['outside'])} elsewhere"
    if region["in_source"] is None:
        return f"It fails most {where}. {there}, against {elsewhere}."
    return (
        f"It has worsened most {where}. {there}, against {figure(region['in_source'])} in the source, and {elsewhere}."
    )


def _score(found: Found) -> Iterator[str]:
    if not found["labelled"]:
        return
    metric, before = found["metric"], found["held_out"]
    if math.isnan(found["score"]):
        yield f"The {metric} is undefined on these {found['labelled']:,} labelled rows. Try another --metric."
        return
    said = f"The {metric} is {with_interval(found)} on {found['labelled']:,} labelled rows."
    if before and not math.isnan(before["score"]):
        change, where = found["score"] - before["score"], "held-out source rows"
        where = where if before["of"] == "source" else "the labels that it was adapted with"
        # Each score's margin on the side that faces the other. A held-out score has none if it is perfect.
        ends = ("high", "low") if change < 0 else ("low", "high")
        own, other = (scored[end] - scored["score"] for scored, end in zip((found, before), ends, strict=True))
        if math.isnan(own):
            said += " Compare the"
        elif abs(change) > math.hypot(own, 0 if math.isnan(other) else other):
            said += f" That is {'better' if (change > 0) == found['higher_is_better'] else 'worse'} than the"
        else:
            said += " That is not clearly different from the"
        said += f" {with_interval(before)} on {where}."
    yield said
    if len(groups := worst_first(found["groups"], found["higher_is_better"])) > 1:
        few = ", too few to be sure" if (n := groups[0]["labelled"]) < FEW_TEST_ROWS else ""
        yield f"The worst group is [{groups[0]['group']}], with {with_interval(groups[0])} on {counted(n, 'row')}{few}."
    if undefined := [
        f"[{group['group']}]" for group in found["groups"] if group["labelled"] and math.isnan(group["score"])
    ]:
        yield f"The {metric} is undefined, and so not counted, in {listing(undefined, MOST_NAMED)}."


def _estimate(found: Found) -> Iterator[str]:
    """Nothing where there are enough labels to know better."""
    if not (about := found["estimator"]) or math.isnan(found["estimate"]) or found["labelled"] >= FEW_TEST_ROWS:
        return
    yield (
        f"Without reading labels, the {about['metric']} on these {found['rows']:,} rows is estimated at "
        f"{figure(found['estimate'])}, against {figure(about['held_out'])} on held-out rows."
    )
    usual, worst = about["usual_error"], about["worst_error"]
    if usual is None:
        error = "How far off this estimate tends to be has not been measured."
    elif about["error_is_factor"]:
        error = f"On real shifts such estimates were typically off by a factor of {usual:g}, and once by {worst:g}."
    else:
        error = f"On real shifts such estimates were off by {usual:g} on average, and once by {worst:g}."
    yield f"{error} They cannot see a changed relation between the inputs and the label; only labels can."


def _causes(found: Found) -> Iterator[str]:
    if found["why"]:
        yield why_sentence(found["why"])
    if found["region"]:
        yield region_sentence(found["region"])


def _drift(found: Found) -> Iterator[str]:
    columns, drifted = found["drift"], [column for column in found["drift"] if column["drifted"]]
    if drifted:
        yield f"Drift in {len(drifted)} of {counted(len(columns), 'input')}, the most relied on first:"
    elif columns:
        few = f" With only {found['rows']} rows, just a gross change would show." if found["rows"] < 50 else ""
        yield f"No input has drifted much{' over all rows together' if found['drifted'] else ''}.{few}"
    for column in drifted[:MOST_NAMED]:
        share = (
            f" ({column['reliance']:.0%} of the model's reliance)"
            if column["reliance"] is not None and len(columns) > 1
            else ""
        )
        yield f"  {column['column']}{share}: {column['changes'][0]['text']}"
    if more := drifted[MOST_NAMED:]:
        yield f"  also {listing(it['column'] for it in more)}"
    if late := found["drifted"][len(drifted) :]:
        yield f"The latest rows have drifted in: {listing(late)}."


def _periods(found: Found) -> Iterator[str]:
    if len(periods := found["periods"]) < 2:
        return
    last = periods[-1]
    said = f"Of {len(periods)} periods the last is {last['period']}, with {counted(last['rows'], 'row')}"
    if last["rows"] < FEW_TEST_ROWS:
        said += " (too few to be sure)"
    if not math.isnan(last["score"]):
        said += f", {found['metric']} {with_interval(last)}"
    elif not math.isnan(last["estimate"]):
        said += f", an estimate of {figure(last['estimate'])}"
    yield said + (
        f", and drift in {listing(last['drifted'], MOST_NAMED)}."
        if last["drifted"]
        else ", and no drift."
        if found["drift"]
        else "."
    )
    if (scored := worst_first(periods, found["higher_is_better"])) and scored[0] is not last:
        yield f"The worst period is {scored[0]['period']}, with {with_interval(scored[0])}."


def _notes(found: Found) -> Iterator[str]:
    limits: Limits = found["notes"]
    n_unlabelled = found["rows"] - found["labelled"]
    if not found["labelled"] and limits.targets is None:
        yield "No image is in a folder that is named as a class. For scores, give the folder that holds those."
    elif not found["labelled"]:
        names = listing(f"'{target}'" for target in limits.targets or ())
        yield f"No row has a label in {names}. If the labels are in another column, name it with --target."
    elif n_unlabelled:
        yield f"{n_unlabelled:,} rows have no label. The scores are of the others, which may not be typical."
    if limits.n_without_time:
        yield f"{limits.n_without_time:,} rows have no time, and are in no period."
    if limits.n_trained_on:
        yield f"The model learned from {limits.n_trained_on:,} of the labelled rows, so the scores flatter it."
    if limits.is_blind:
        yield (
            "This run was adapted without labels. The held-out score is that of the model before, and neither an "
            "estimate nor the causes of a change can be given. For those, evaluate the original run."
        )
    elif n_unlabelled and not found["estimator"]:
        yield (
            f"The run has kept under {LEAST_HELD_OUT} held-out predictions, too few to estimate a score without "
            "labels. Train it again with more validation rows, or adapt it."
        )
    elif limits.needs_source:
        data = "the labelled rows that it was adapted with" if limits.is_adapted else "the data that it was trained on"
        yield f"To split a change in the score into its causes, pass --source with {data}."
    if limits.summaries == "none":
        yield "The run has stored no summary of its inputs, so drift is not judged. Pass --source with its data."
    elif limits.summaries == "rough":
        yield (
            "The run has stored no summary of its columns, so drift is judged by their means, gaps and new "
            "categories alone, and not in text or vectors. For the rest, pass --source with its data."
        )
