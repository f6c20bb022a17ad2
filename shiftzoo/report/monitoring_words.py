"""The verdict of `shiftzoo evaluate`, from what it found."""

import math
from collections.abc import Iterator

from shiftzoo.core.errors import counted, listing
from shiftzoo.evaluation.errors import loss_name
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.monitoring.causes import Why
from shiftzoo.monitoring.disde import LEAST_ROWS, MOST_ROWS
from shiftzoo.monitoring.drift import drifted_in
from shiftzoo.monitoring.estimates import LEAST_HELD_OUT
from shiftzoo.monitoring.findings import Findings
from shiftzoo.report.drift_words import change_text, rule_text
from shiftzoo.report.score_words import MOST_NAMED, score_sentences, with_interval, worst_first
from shiftzoo.report.tables import figure, signed_figure


def verdict(found: Findings) -> list[str]:
    """A few sentences, the chief one first."""
    causes = filter(None, [why_sentence(found), region_sentence(found)])
    return [
        *score_sentences(found),
        *_estimate(found),
        *causes,
        *_drift(found),
        *_periods(found),
    ]


def loss_title(found: Findings) -> str:
    """The name of the loss by which errors are explained."""
    return str(Headline(loss_name(found.metric, found.inquiry.predictor.dataset.task)).score.row_loss)


def withheld(why: Why) -> str:
    """The reason why a change was not split into its causes."""
    if why == "few source rows":
        return f"--source has under {LEAST_ROWS} of the run's held-out rows"
    if why == "few labels":
        return f"there are under {LEAST_ROWS} labelled rows"
    return "too few of the new rows are like the source's"


def why_sentence(found: Findings) -> str | None:
    """What DISDE found, if it was tried."""
    if found.why is None:
        return None
    if not found.terms:
        return f"The change cannot be split into its causes, since {withheld(found.why)}."
    total, low, high = found.terms["total"]
    if low <= 0 <= high:
        return f"The {loss_title(found)} shows no clear change from the source, so there is none to explain."
    is_sampled = max(found.labelled, found.held_out.rows if found.held_out else 0) > MOST_ROWS
    the = f"In samples of up to {MOST_ROWS:,} rows, the" if is_sampled else "The"
    inputs, relation = (
        "{} ({} to {})".format(*(signed_figure(value, total) for value in found.terms[name]))
        for name in ("inputs", "relation")
    )
    return (
        f"{the} {loss_title(found)} {'rose' if total > 0 else 'fell'} by {figure(abs(total))}. Different inputs "
        f"account for {inputs}, and a changed relation between the inputs and the label for {relation}."
    )


def region_sentence(found: Findings) -> str | None:
    """Where the model fails, if a region was found."""
    region = found.failure
    if region is None:
        return None
    where = f"where {rule_text(region.conditions)}, which is {region.share:.0%} of the rows"
    there = f"The {loss_title(found)} there is {figure(region.inside)}"
    elsewhere = f"{figure(region.outside, region.inside)} elsewhere"
    if region.in_source is None:
        return f"It fails most {where}. {there}, against {elsewhere}. Such rows may just be harder, and not biased."
    before = figure(region.in_source, region.inside)
    return f"It has worsened most {where}. {there}, against {before} in the source, and {elsewhere}."


def _estimate(found: Findings) -> Iterator[str]:
    """Nothing where there are enough labels to know better."""
    estimator = found.estimator
    if not estimator or math.isnan(found.estimate) or found.labelled >= FEW_TEST_ROWS:
        return
    yield (
        f"Without reading labels, the {estimator.metric.title} on these {found.rows:,} rows is estimated at "
        f"{figure(found.estimate)}, against {figure(estimator.held_out_score)} on held-out rows."
    )
    usual, worst = estimator.measured_errors
    if usual is None:
        error = "How far off this estimate tends to be has not been measured."
    elif estimator.method == "DLE":
        error = f"On real shifts such estimates were typically off by a factor of {usual:g}, and once by {worst:g}."
    else:
        error = f"On real shifts such estimates were off by {usual:g} on average, and once by {worst:g}."
    yield f"{error} They cannot see a changed relation between the inputs and the label; only labels can."


def _drift(found: Findings) -> Iterator[str]:
    columns, drifted = found.drift, [column for column in found.drift if column.drifted]
    if drifted:
        yield f"Drift in {len(drifted)} of {counted(len(columns), 'input')}, the most relied on first:"
    elif columns:
        few = f" With only {found.rows} rows, just a gross change would show." if found.rows < 50 else ""
        yield f"No input has drifted much{' over all rows together' if found.drifted else ''}.{few}"
    for column in drifted[:MOST_NAMED]:
        has_share = column.reliance is not None and len(columns) > 1
        share = f" ({column.reliance:.0%} of the model's reliance)" if has_share else ""
        yield f"  {column.column}{share}: {change_text(column.changes[0], column.summary)}"
    if more := drifted[MOST_NAMED:]:
        yield f"  also {listing(drifted_in(more))}"
    if late := found.drifted[len(drifted) :]:
        yield f"The latest rows have drifted in: {listing(late)}."


def _periods(found: Findings) -> Iterator[str]:
    if len(found.periods) < 2:
        return
    last, scored = found.periods[-1], worst_first(found.periods, found.metric)
    said = f"Of {len(found.periods)} periods the last is {last.name}, with {counted(last.rows, 'row')}"
    if last.rows < FEW_TEST_ROWS:
        said += " (too few to be sure)"
    if not math.isnan(last.score):
        said += f", {found.metric.title} {with_interval(last)}"
    elif not math.isnan(last.estimate):
        said += f", an estimate of {figure(last.estimate)}"
    if drifted := drifted_in(last.drift):
        said += f", and drift in {listing(drifted, MOST_NAMED)}"
    elif found.drift:
        said += ", and no drift"
    yield f"{said}."
    if scored and scored[0] is not last:
        yield f"The worst period is {scored[0].name}, with {with_interval(scored[0])}."


def notes(found: Findings) -> Iterator[str]:
    """What was not done, and what makes the figures less than they seem."""
    n_unlabelled = found.rows - found.labelled
    if not found.labelled and found.inquiry.is_of_image_folder:
        yield "No image is in a folder that is named as a class. For scores, give the folder that holds those."
    elif not found.labelled:
        names = listing(f"'{target}'" for target in found.inquiry.roles.targets)
        yield f"No row has a label in {names}. If the labels are in another column, name it with --target."
    elif n_unlabelled:
        yield f"{n_unlabelled:,} rows have no label. The scores are of the others, which may not be typical."
    n_without_time = found.rows - sum(period.rows for period in found.periods)
    if found.periods and n_without_time:
        yield f"{n_without_time:,} rows have no time, and are in no period."
    if found.is_blind:
        yield (
            "This run was adapted without labels. The held-out score is that of the model before, and neither an "
            "estimate nor the causes of a change can be given. For those, evaluate the original run."
        )
    elif n_unlabelled and not found.estimator:
        yield (
            f"The run has kept under {LEAST_HELD_OUT} held-out predictions, too few to estimate a score without "
            "labels. Train it again with more validation rows, or adapt it."
        )
    elif found.needs_source:
        is_adapted = found.held_out and found.held_out.of == "new labels"
        data = "the labelled rows that it was adapted with" if is_adapted else "the data that it was trained on"
        yield f"To split a change in the score into its causes, pass --source with {data}."
    if found.summaries == "none":
        yield "The run has stored no summary of its inputs, so drift is not judged. Pass --source with its data."
    elif found.summaries == "rough":
        yield (
            "The run has stored no summary of its columns, so drift is judged by their means, gaps and new "
            "categories alone, and not in text or vectors. For the rest, pass --source with its data."
        )
