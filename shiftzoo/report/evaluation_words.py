"""The verdict of `shiftzoo evaluate`, from what it found."""

import math
from collections.abc import Iterator
from typing import Any

from shiftzoo.core.errors import listing
from shiftzoo.report.tables import figure, signed_figure
from shiftzoo.study.ground_truth import FEW_TEST_ROWS

MOST_NAMED = 5

Found = dict[str, Any]


def with_verdict(found: Found) -> Found:
    """`found` with its `verdict`: a few sentences, the chief one first."""
    return {"verdict": [*_score(found), *_estimate(found), *_causes(found), *_drift(found), *_periods(found)]} | found


def with_interval(scored: Found) -> str:
    """A `score` with its `low` and `high`, if it has them."""
    ends = f" ({figure(scored['low'])} to {figure(scored['high'])})" * (not math.isnan(scored["low"]))
    return figure(scored["score"]) + ends


def worst_first(parts: list[Found], higher_is_better: bool) -> list[Found]:
    """Those of the groups or periods that have a score."""
    return sorted(
        (it for it in parts if not math.isnan(it["score"])), key=lambda it: it["score"], reverse=not higher_is_better
    )


def why_sentence(why: Found) -> str:
    """What DISDE found."""
    if "withheld" in why:
        return f"The change cannot be split into its causes, since {why['withheld']}."
    (total, low, high), inputs, relation = why["total"], why["inputs"], why["relation"]
    if low <= 0 <= high:
        return f"The {why['loss']} shows no clear change from the source, so there is none to explain."
    parts = (f"{signed_figure(it[0])} ({signed_figure(it[1])} to {signed_figure(it[2])})" for it in (inputs, relation))
    return (
        f"The {why['loss']} {'rose' if total > 0 else 'fell'} by {figure(abs(total))}. Different inputs account for "
        f"{next(parts)}, and a changed relation between the inputs and the label for {next(parts)}."
    )


def region_sentence(region: Found) -> str:
    """Where the model fails."""
    where = f"where {region['rule']}, which is {region['share']:.0%} of the rows"
    there, elsewhere = (
        f"The {region['loss']} there is {figure(region['inside'])}",
        f"{figure(region['outside'])} elsewhere",
    )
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
        own, other = (it[end] - it["score"] for it, end in zip((found, before), ends, strict=True))
        if math.isnan(own):
            said += " Compare the"
        elif abs(change) > math.hypot(own, 0 if math.isnan(other) else other):
            said += f" That is {'better' if (change > 0) == found['higher_is_better'] else 'worse'} than the"
        else:
            said += " That is not clearly different from the"
        said += f" {with_interval(before)} on {where}."
    yield said
    if len(groups := worst_first(found["groups"], found["higher_is_better"])) > 1:
        few = ", too few to be sure" * ((n := groups[0]["labelled"]) < FEW_TEST_ROWS)
        yield f"The worst group is [{groups[0]['group']}], with {with_interval(groups[0])} on {_rows(n)}{few}."
    if undefined := [f"[{it['group']}]" for it in found["groups"] if it["labelled"] and math.isnan(it["score"])]:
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
    columns, drifted = found["drift"], [it for it in found["drift"] if it["drifted"]]
    if drifted:
        yield f"Drift in {len(drifted)} of {len(columns)} input{'s' * (len(columns) > 1)}, the most relied on first:"
    elif columns:
        few = f" With only {found['rows']} rows, just a gross change would show." * (found["rows"] < 50)
        yield f"No input has drifted much{' over all rows together' * bool(found['drifted'])}.{few}"
    for it in drifted[:MOST_NAMED]:
        share = (
            f" ({it['reliance']:.0%} of the model's reliance)"
            if it["reliance"] is not None and len(columns) > 1
            else ""
        )
        yield f"  {it['column']}{share}: {it['changes'][0]['text']}"
    if more := drifted[MOST_NAMED:]:
        yield f"  also {listing(it['column'] for it in more)}"
    if late := found["drifted"][len(drifted) :]:
        yield f"The latest rows have drifted in: {listing(late)}."


def _periods(found: Found) -> Iterator[str]:
    if len(periods := found["periods"]) < 2:
        return
    last = periods[-1]
    said = f"Of {len(periods)} periods the last is {last['period']}, with {_rows(last['rows'])}"
    said += " (too few to be sure)" * (last["rows"] < FEW_TEST_ROWS)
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


def _rows(n: int) -> str:
    return f"{n:,} row{'s' * (n != 1)}"
