"""The verdict of `shiftzoo evaluate`, from what it found."""

import math
from collections.abc import Iterator
from typing import TypeVar

from shiftzoo.core.errors import counted, listing
from shiftzoo.evaluation.errors import LOSS_TITLES, loss_name
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.monitoring.causes import Why
from shiftzoo.monitoring.disde import LEAST_ROWS
from shiftzoo.monitoring.drift import drifted_in
from shiftzoo.monitoring.estimates import LEAST_HELD_OUT
from shiftzoo.monitoring.findings import Findings, Group, Interval, Ranking
from shiftzoo.report.drift_words import change_text, rule_text
from shiftzoo.report.tables import figure, signed_figure

MOST_NAMED = 5

P = TypeVar("P", bound=Group)


def verdict(found: Findings) -> list[str]:
    """A few sentences, the chief one first."""
    causes = filter(None, [why_sentence(found), region_sentence(found)])
    return [
        *_ranking(found),
        *_decisions(found),
        *_score(found),
        *_level(found),
        *_estimate(found),
        *causes,
        *_drift(found),
        *_periods(found),
    ]


def loss_title(found: Findings) -> str:
    """The name of the loss by which errors are explained."""
    return LOSS_TITLES[loss_name(found.metric, found.inquiry.predictor.dataset.task)]


def withheld(why: Why) -> str:
    """The reason why a change was not split into its causes."""
    if why == "few source rows":
        return f"--source has under {LEAST_ROWS} of the run's held-out rows"
    if why == "few labels":
        return f"there are under {LEAST_ROWS} labelled rows"
    return "too few of the new rows are like the source's"


def with_interval(scored: Interval, like: float | None = None) -> str:
    """A `score` with its `low` and `high`, if it has them. All have the places of the score that it is `like`."""
    like = like or scored.score
    ends = f" ({figure(scored.low, like)} to {figure(scored.high, like)})" if not math.isnan(scored.low) else ""
    return figure(scored.score, like) + ends


def worst_first(parts: list[P], metric: Headline) -> list[P]:
    """Those of the groups or periods that have a score."""
    scored = (part for part in parts if not math.isnan(part.score))
    return sorted(scored, key=lambda part: part.score, reverse=not metric.higher_is_better)


def why_sentence(found: Findings) -> str | None:
    """What DISDE found, if it was tried."""
    if found.why is None:
        return None
    if not found.terms:
        return f"The change cannot be split into its causes, since {withheld(found.why)}."
    total, low, high = found.terms["total"]
    if low <= 0 <= high:
        return f"The {loss_title(found)} shows no clear change from the source, so there is none to explain."
    inputs, relation = (
        "{} ({} to {})".format(*(signed_figure(value, total) for value in found.terms[name]))
        for name in ("inputs", "relation")
    )
    return (
        f"The {loss_title(found)} {'rose' if total > 0 else 'fell'} by {figure(abs(total))}. Different inputs account "
        f"for {inputs}, and a changed relation between the inputs and the label for {relation}."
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
        return f"It fails most {where}. {there}, against {elsewhere}."
    before = figure(region.in_source, region.inside)
    return f"It has worsened most {where}. {there}, against {before} in the source, and {elsewhere}."


def _ranking(found: Findings) -> Iterator[str]:
    if found.ranking and not math.isnan(found.ranking.score):
        yield from _compared(Headline("auroc"), found.ranking, found.labelled)
        yield "Go by the AUROC, since on held-out rows its accuracy could hardly be told from a constant's."


def _decisions(found: Findings) -> Iterator[str]:
    """How a rule of `--decide` has held, or what the accuracy hides."""
    dataset, figures = found.inquiry.predictor.dataset, found.errors and found.errors.decisions
    if not figures or not (dataset.decide or found.ranking):
        return
    threshold = dataset.decision_weights[1 - dataset.positive] if dataset.decision_weights else 0.5
    by_weight = " by weight" if found.inquiry.roles.weight else ""
    yield (
        f"At its threshold of {threshold:.3g} it flagged {figures['flagged']:.1%} of the labelled rows{by_weight}. "
        f"For '{dataset.positive_name}', {_recall_and_precision(figures, 'is')}."
    )
    if before := found.held_out_decisions:
        yield f"On held-out rows it flagged {before['flagged']:.1%}, and {_recall_and_precision(before, 'was')}."


def _recall_and_precision(figures: dict[str, float], verb: str) -> str:
    return f"its recall {verb} {figure(figures['recall'], 1)} and its precision {figure(figures['precision'], 1)}"


def _level(found: Findings) -> Iterator[str]:
    """For a rate, and for the probabilities of a rare class or under a threshold, the score says too little of it."""
    dataset = found.inquiry.predictor.dataset
    if found.errors and (dataset.decide or dataset.is_poisson or found.ranking):
        predicted, observed = found.errors.calibration.mean_predicted, found.errors.calibration.mean_observed
        yield f"On average it predicted {figure(predicted)}, and {figure(observed, predicted)} happened."


def _compared(metric: Headline, scored: Findings | Ranking, n_labelled: int) -> Iterator[str]:
    """A score beside the held-out one, and beside what that foresaw."""
    said, before = f"The {metric.title} is {with_interval(scored)} on {n_labelled:,} labelled rows.", scored.held_out
    if before and not math.isnan(before.score):
        change = scored.score - before.score
        where = "held-out source rows" if before.of == "source" else "the labels that it was adapted with"
        # The ends of the intervals that face each other. A held-out score has none if it is perfect.
        own, other = (scored.high, before.low) if change < 0 else (scored.low, before.high)
        if math.isnan(own):
            said += " Compare the"
        elif abs(change) > math.hypot(own - scored.score, 0 if math.isnan(other) else other - before.score):
            said += f" That is {'better' if (change > 0) == metric.higher_is_better else 'worse'} than the"
        else:
            said += " That is not clearly different from the"
        said += f" {with_interval(before, scored.score)} on {where}."
    yield said
    if expected := scored.expected:
        place = "below" if scored.score < expected.low else "above" if scored.score > expected.high else "within"
        ends = f"{figure(expected.low, scored.score)} to {figure(expected.high, scored.score)}"
        yield f"It lies {place} the 90% interval to expect for so many new rows, which is {ends}."


def _score(found: Findings) -> Iterator[str]:
    if not found.labelled:
        return
    metric = found.metric.title
    if math.isnan(found.score):
        yield f"The {metric} is undefined on these {found.labelled:,} labelled rows. Try another --metric."
        return
    yield from _compared(found.metric, found, found.labelled)
    groups = worst_first(found.groups, found.metric)
    if len(groups) > 1:
        worst = groups[0]
        few = ", too few to be sure" if worst.labelled < FEW_TEST_ROWS else ""
        size = counted(worst.labelled, "row")
        yield f"The worst group is [{worst.name}], with {with_interval(worst, found.score)} on {size}{few}."
    if undefined := [f"[{group.name}]" for group in found.groups if group.labelled and math.isnan(group.score)]:
        yield f"The {metric} is undefined, and so not counted, in {listing(undefined, MOST_NAMED)}."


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
