"""The verdict of `shiftzoo evaluate`, from what it found."""

import math
from collections.abc import Iterator

from shiftzoo.adaptation.advice import Advice
from shiftzoo.core.errors import counted, listing
from shiftzoo.evaluation.errors import loss_name
from shiftzoo.evaluation.headline import Headline
from shiftzoo.monitoring.causes import Why
from shiftzoo.monitoring.disde import LEAST_ROWS, MOST_ROWS
from shiftzoo.monitoring.domains import SILENT_PERIODS
from shiftzoo.monitoring.findings import Findings
from shiftzoo.report.advice_words import (
    chief_drops,
    drop_sentence,
    gain_sentences,
    latest_miss,
    period_scores,
    what_is_wrong,
    what_to_do,
    when,
)
from shiftzoo.report.drift_words import change_text, rule_text
from shiftzoo.report.score_words import MOST_NAMED, score_sentences, with_interval, worst_first
from shiftzoo.report.tables import figure, signed_figure


def verdict(found: Findings, advice: Advice) -> list[str]:
    """What to do, and then a few sentences on why. For dated files, those are of the latest alone."""
    harm = [drop_sentence(advice.harm)] if advice.harm else []
    opening = [what_to_do(found, advice), *harm, *what_is_wrong(found), *_domains(found), *_periods(found)]
    if found.follows_files:
        return [*opening, *gain_sentences(found, advice), *_drift(found)]
    if len(found.periods) > 1 and found.labelled:
        opening.append("The next figures are of all periods together.")
    scores = [*score_sentences(found), *_not_yet_a_drop(found), *gain_sentences(found, advice)]
    return [*opening, *scores, *filter(None, [why_sentence(found), region_sentence(found)]), *_drift(found)]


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
    it = "Over all domains together, it" if any(own.window.domain for own in found.alarms.drops) else "It"
    if region.in_source is None:
        return f"{it} fails most {where}. {there}, against {elsewhere}. Such rows may just be harder, and not biased."
    before = figure(region.in_source, region.inside)
    return f"{it} has worsened most {where}. {there}, against {before} in the source, and {elsewhere}."


def _not_yet_a_drop(found: Findings) -> Iterator[str]:
    expected = found.expected
    if expected and not found.alarms.drops and found.metric.misses(found.score, expected.low, expected.high):
        yield "That raises no alarm: it is a small drop, or may be chance among several checks."


def _domains(found: Findings) -> Iterator[str]:
    """The poor ones that no sentence on a drop has named, and those that have gone silent."""
    alarms, named = found.alarms, {drop.window.domain for drop in chief_drops(found)}
    poor = [
        f"{own.where} ({figure(own.score, own.expected)} against {figure(own.expected)})"
        for own in alarms.poor_domains
        if own.window.domain not in named
    ]
    if poor:
        doubt = "" if alarms.drops else " That may be chance among the domains, so it raises no alarm yet."
        yield f"The {found.metric.title} is worse than expected in {listing(poor, MOST_NAMED)}.{doubt}"
    if silent := [f"{name} (after {last})" for name, last in alarms.silent_domains.items()]:
        yield f"There are no recent labels for {listing(silent, MOST_NAMED)}, so a drop there would not show."


def _drift(found: Findings) -> Iterator[str]:
    alarms, n_columns = found.alarms, len(found.drift)
    drifted = [own for own in alarms.drifted if not own.drift.is_of_predictions and not own.drift.is_broken]
    if drifted:
        yield f"Drift in {len(drifted)} of {counted(n_columns, 'input')}, the most relied on first:"
    elif n_columns and alarms.n_rows:
        few = f" With only {counted(found.rows, 'row')}, just a gross change would show." if found.rows < 50 else ""
        yield f"No {'other ' if alarms.columns else ''}input has drifted in a way that matters.{few}"
    for own in drifted[:MOST_NAMED]:
        column = own.drift
        share = f" ({column.reliance:.0%} of the model's reliance)" if column.reliance and n_columns > 1 else ""
        yield f"  {column.column}{share}{when(own)}: {change_text(column.unusual[0], column.summary)}"
    if more := drifted[MOST_NAMED:]:
        yield f"  also {listing(own.drift.column for own in more)}"
    for own in (own for own in alarms.drifted if own.drift.is_of_predictions and not own.drift.is_broken):
        yield f"The predictions have drifted{when(own)}: {change_text(own.drift.unusual[0], own.drift.summary)}."


def _periods(found: Findings) -> Iterator[str]:
    """How many there are, the latest score, and what the alarms passed over."""
    if len(found.periods) < 2 and not found.follows_files:
        return
    last, metric = found.periods[-1], found.leading_metrics[0]
    which = f"Of {len(found.periods)} periods the last" if len(found.periods) > 1 else "The only period"
    said = f"{which} is {last.name}, with {counted(last.rows, 'row')}"
    yield f"{said} and {counted(last.labelled, 'label')}."
    labelled = [period.name for period in found.periods if period.labelled]
    if labelled and not any(period.labelled for period in found.periods[-SILENT_PERIODS:]):
        yield f"No period after {labelled[-1]} has labels, so a drop since then would not show."
    for period, band in period_scores(found)[-2:]:
        said = f"In {period.name} the {metric.title} is {figure(band.score)} on {counted(period.labelled, 'label')}"
        if not math.isnan(band.low):
            said += f", where {figure(band.low, band.score)} to {figure(band.high, band.score)} was expected"
        yield f"{said}."
    if latest_miss(found):
        yield "One period in 20 is that poor by chance, so an alarm needs a greater drop, or one that lasts."
    if not found.follows_files and (worst := worst_first(found.periods, found.metric)):
        yield f"The worst period by the {found.metric.title} is {worst[0].name}, with {with_interval(worst[0])}."
    if mended := found.alarms.mended:
        yield f"A column was broken in {listing(mended, MOST_NAMED)}, and is whole now. Those labels raise no alarm."
    if recovered := found.alarms.recovered:
        yield f"The model did worse than expected in {recovered}, and has recovered."


def notes(found: Findings, advice: Advice) -> Iterator[str]:
    """What was not done, and what makes the figures less than they seem."""
    n_unlabelled = found.rows - found.labelled
    if not found.labelled and found.inquiry.is_of_image_folder:
        yield "No image is in a folder that is named as a class. For scores, give the folder that holds those."
    elif not found.labelled:
        names = listing(f"'{target}'" for target in found.inquiry.roles.targets)
        yield f"No row has a label in {names}. If the labels are in another column, name it with --target."
    elif n_unlabelled and not found.follows_files:
        yield f"{n_unlabelled:,} rows have no label. The scores are of the others, which may not be typical."
    n_without_time = found.rows - sum(period.rows for period in found.periods)
    if found.periods and n_without_time:
        yield f"{n_without_time:,} rows have no time, and are in no period."
    if advice.action == "adapt" and found.follows_files:
        yield (
            "Those files are the latest that have enough labels. Give `shiftzoo adapt` the same model and column flags "
            "as here, and a new --log_dir. It uses more folds, so the gain that it prints may differ."
        )
    if found.n_trained_on and found.follows_files:
        yield "Every period is scored with this model. The alarms skip what it learned from, and the periods before."
    if found.is_blind:
        yield (
            "This run was adapted without labels. The held-out score is that of the model before, so neither a drop "
            "nor the causes of a change can be judged. For those, evaluate the original run."
        )
    elif found.needs_source and not found.follows_files:
        is_adapted = found.held_out and found.held_out.of == "new labels"
        data = "the labelled rows that it was adapted with" if is_adapted else "the data that it was trained on"
        yield f"To split a change in the score into its causes, pass --source with {data}."
    if len(found.files) > 1 and not found.periods:
        yield "To follow these files over time, name them by date, such as 2025-01.csv, or pass --time."
    drifts = [own.drift for own in found.alarms.drifted if not own.drift.is_broken]
    if drifts and not any(own.summary.usual(0)["n_parts"] for own in found.drift):
        yield (
            "The run does not know how its source's domains or periods differed, so a season counts as drift. To have "
            "it know, give --domain or --time with the source."
        )
    if any(not own.drift.is_of_predictions for own in found.alarms.broken) and found.inquiry.model.is_table:
        yield "To stop watching a column that the model does not use, pass --drop."
    if found.summaries == "none":
        yield "The run has stored no summary of its inputs, so drift is not judged. Pass --source with its data."
    elif found.summaries == "rough":
        yield (
            "The run has stored no summary of its columns, so drift is judged by their means, gaps and new "
            "categories alone, and not in text or vectors. For the rest, pass --source with its data."
        )
