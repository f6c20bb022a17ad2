"""What `shiftzoo evaluate` says of labelled rows: their score, the decisions and the level of the predictions."""

import math
from collections.abc import Iterator
from typing import TypeVar

from shiftzoo.core.errors import counted, listing
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.monitoring.findings import Findings, Group, HeldOut, Interval, Ranking
from shiftzoo.predictors.reference import MOST_HELD_OUT
from shiftzoo.report.tables import figure
from shiftzoo.report.validation_table import estimate_text, level_title

MOST_NAMED = 5

P = TypeVar("P", bound=Group)


def score_sentences(found: Findings) -> list[str]:
    """The chief one first. Without labels, all that is known is what to expect."""
    if not found.labelled:
        return list(_to_expect(found))
    return [*_ranking(found), *_decisions(found), *_score(found), *_level(found)]


def alarms(found: Findings) -> list[str]:
    """Those of the `score_sentences` that a page sets above the others: of a wrong level, or of worse decisions."""
    is_off = found.validation and found.validation.is_off
    return [*(_decisions(found) if found.fallen else ()), *(_level(found) if is_off else ())]


def with_interval(scored: Interval, like: float | None = None) -> str:
    """A `score` with its `low` and `high`, if it has them. All have the places of the score that it is `like`."""
    score, low, high = (figure(own, like or scored.score) for own in (scored.score, scored.low, scored.high))
    return score if math.isnan(scored.low) else f"{score} ({low} to {high})"


def worst_first(parts: list[P], metric: Headline) -> list[P]:
    """Those of the groups or periods that have a score."""
    scored = (part for part in parts if not math.isnan(part.score))
    return sorted(scored, key=lambda part: part.score, reverse=not metric.higher_is_better)


def _to_expect(found: Findings) -> Iterator[str]:
    unknown = f"These {found.rows:,} rows have no labels, so their {found.metric.title} is unknown."
    if found.expected:
        ends = (
            f"{figure(found.expected.low, found.expected.score)} to {figure(found.expected.high, found.expected.score)}"
        )
        yield f"{unknown} The 90% interval to expect, if they are like the source's, is {ends}."
    elif found.held_out and not found.is_blind:
        yield f"{unknown} On {_held_out_rows(found.held_out)} it was {with_interval(found.held_out)}."


def _ranking(found: Findings) -> Iterator[str]:
    if found.ranking and not math.isnan(found.ranking.score):
        yield from _compared(Headline("auroc"), found.ranking, found.labelled)
        yield "Go by the AUROC, since on held-out rows its accuracy could hardly be told from a constant's."


def _decisions(found: Findings) -> Iterator[str]:
    """How a rule of `--decide` has held, or what the accuracy hides."""
    dataset, now = found.inquiry.predictor.dataset, found.errors and found.errors.decisions
    if not now or not (dataset.decide or found.ranking):
        return
    threshold = dataset.decision_weights[1 - dataset.positive] if dataset.decision_weights else 0.5
    by_weight = " by weight" if found.inquiry.roles.weight else ""
    names, before = ("specificity", "recall", "precision"), found.held_out_decisions
    specificity, recall, precision = (figure(now[name], like=1) for name in names)
    yield (
        f"At its threshold of {threshold:.3g} it flagged {now['flagged']:.1%} of the labelled rows{by_weight}, with a "
        f"specificity of {specificity}. For '{dataset.positive_name}', its recall is {recall} and its precision "
        f"{precision}."
    )
    if before and before["flagged"]:
        specificity, recall, precision = (figure(before[name], like=1) for name in names)
        yield (
            f"On {_held_out_rows(found.held_out)} it flagged {before['flagged']:.1%}, with a specificity of "
            f"{specificity}. There its recall was {recall} and its precision {precision}."
        )
        yield from (f"So its {name} is far lower here." for name in found.fallen)


def _score(found: Findings) -> Iterator[str]:
    metric = found.metric.title
    if math.isnan(found.score):
        yield f"The {metric} is undefined on these {found.labelled:,} labelled rows. Try another --metric."
        return
    yield from _compared(found.metric, found, found.labelled)
    groups = worst_first(found.groups, found.metric)
    if len(groups) > 1:
        worst = groups[0]
        few = ""
        if worst.labelled < FEW_TEST_ROWS:
            few = ", too few to be sure"
        elif worst.lacks_events:
            few = ", with too few of one class to be sure"
        size = counted(worst.labelled, "row")
        yield f"The worst group is [{worst.name}], with {with_interval(worst, found.score)} on {size}{few}."
    if undefined := [f"[{group.name}]" for group in found.groups if group.labelled and math.isnan(group.score)]:
        yield f"The {metric} is undefined, and so not counted, in {listing(undefined, MOST_NAMED)}."


def _compared(metric: Headline, scored: Findings | Ranking, n_labelled: int) -> Iterator[str]:
    """A score beside the held-out one, and beside what that foresaw."""
    said, before = f"The {metric.title} is {with_interval(scored)} on {n_labelled:,} labelled rows.", scored.held_out
    if before and not math.isnan(before.score):
        change = scored.score - before.score
        # The ends of the intervals that face each other. A held-out score has none if it is perfect.
        own, other = (scored.high, before.low) if change < 0 else (scored.low, before.high)
        if math.isnan(own):
            said += " Compare the"
        elif abs(change) > math.hypot(own - scored.score, 0 if math.isnan(other) else other - before.score):
            said += f" That is {'better' if (change > 0) == metric.higher_is_better else 'worse'} than the"
        else:
            said += " That is not clearly different from the"
        said += f" {with_interval(before, scored.score)} on {_held_out_rows(before)}"
        said += ", all taken together." if scored.expected and before.of == "source" else "."
    yield said
    if expected := scored.expected:
        place = "below" if scored.score < expected.low else "above" if scored.score > expected.high else "within"
        ends = f"{figure(expected.low, scored.score)} to {figure(expected.high, scored.score)}"
        yield f"It lies {place} the 90% interval to expect for so many new rows, which is {ends}."


def _held_out_rows(held_out: HeldOut | None) -> str:
    if held_out and held_out.of == "new labels":
        return "the labels that it was adapted with"
    is_sample = held_out and held_out.rows == MOST_HELD_OUT
    return f"a sample of {MOST_HELD_OUT:,} held-out source rows" if is_sample else "held-out source rows"


def _level(found: Findings) -> Iterator[str]:
    """Where it seems off; and always for a rate, a rare class or a threshold, where no score shows it."""
    predictor, figures = found.inquiry.predictor, found.validation
    if not figures or len(predictor.classes or ()) > 2 or found.predicts_medians:
        return
    overall, is_off, dataset = figures.all, figures.is_off, predictor.dataset
    is_unknown = math.isnan(overall.level.low) and overall.rows >= FEW_TEST_ROWS  # as when nearly all labels are 0
    if is_off or is_unknown or dataset.decide or dataset.is_poisson or found.ranking:
        predicted, observed = (figure(mean, overall.expected) for mean in (overall.expected, overall.observed))
        level = f"{level_title(figures.is_ratio)} is {estimate_text(overall.level, not figures.is_ratio)}"
        said = f"On average it predicted {predicted}, and {observed} happened: {level}."
        if is_off:
            said += f" So it predicts too {'low' if overall.observed > overall.expected else 'high'}."
        elif is_unknown:
            said += " Too few labels are above 0 to say how sure that is."
        yield said
    if far_off := figures.far_off:
        yield f"Its level is far off in {listing((f'[{name}]' for name in far_off), MOST_NAMED)}."
