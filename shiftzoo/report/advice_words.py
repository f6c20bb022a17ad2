"""The sentences that open the verdict of `shiftzoo evaluate`: what to do, and what is wrong since when."""

import math
import shlex
from collections.abc import Iterator

from shiftzoo.adaptation.advice import Advice
from shiftzoo.adaptation.labelled import MOST_LABELS
from shiftzoo.core.errors import counted, listing
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.monitoring.alarms import Drifted
from shiftzoo.monitoring.drops import Band, Drop
from shiftzoo.monitoring.findings import Findings, Group
from shiftzoo.report.adaptation_words import lost_classes_text
from shiftzoo.report.drift_words import change_text
from shiftzoo.report.score_words import MOST_NAMED
from shiftzoo.report.tables import figure


def what_to_do(found: Findings, advice: Advice) -> str:
    """The action, with its reason."""
    alarms = found.alarms
    more = f"{advice.n_labels:,} more" if alarms.n_recent_labels else f"{advice.n_labels:,}"
    if advice.action == "mend" and alarms.broken:
        return _what_to_mend(alarms.broken)
    if advice.action == "mend":
        then = f"collect about {more} labels" if advice.n_labels else "fit again"
        return f"Check that the labels and the predictions belong to their rows, and mend that. If they do, {then}."
    if advice.action == "label":
        return f"Collect about {more} labels, at random among the latest rows or those to come. {_why_label(found)}"
    if advice.action == "undo":
        return "Go back to the original model, and evaluate that from now on."
    if advice.action == "adapt":
        return _how_to_adapt(found, advice)
    if advice.action == "fit":
        return _how_to_fit(found, advice)
    return _nothing_to_do(found)


def _why_label(found: Findings) -> str:
    if passed := found.alarms.passed_drift:
        return f"Those at hand are from a drift in {listing(map(repr, passed), MOST_NAMED)}, which has passed."
    if found.alarms.drifted and not found.alarms.drops:
        return "Only they show if the drift does harm."
    return "Those at hand are too few to choose a remedy."


def _what_to_mend(broken: list[Drifted]) -> str:
    if broken[0].drift.is_of_predictions:
        return "Find out why the predictions are all alike, and mend that."
    names = listing((f"'{own.drift.column}'" for own in broken), MOST_NAMED)
    columns = "column" if len(broken) == 1 else "columns"
    return f"Mend the {columns} {names}. If that cannot be done, adapt the model or fit it again."


def _how_to_adapt(found: Findings, advice: Advice) -> str:
    said = f"Adapt the model: give 'shiftzoo adapt' {_rows_to_adapt_to(found)}."
    if not advice.gain_is_clear:
        return f"{said} The labels show no harm, so that only makes such rows the normal ones."
    if found.alarms.is_present_worse:
        return f"{said} There is no alarm, so it is not urgent. But all of these periods scored worse than usual."
    return said + _if_of_one_period(found)


def _how_to_fit(found: Findings, advice: Advice) -> str:
    said, starts = "Fit again, with recent rows.", {drop.since for drop in found.alarms.drops}
    if since := next((period.name for period in found.periods if period.name in starts), None):
        said = f"Fit again, and give more weight to the rows since {since}. Older ones may teach what no longer holds."
    why = "Adapting would help, but not enough." if advice.gain_is_clear else "Adapting would not clearly help."
    return (f"{said} {why}" if advice.gains else said) + _if_of_one_period(found)


def _if_of_one_period(found: Findings) -> str:
    """A sentence with a space before it, or nothing."""
    drops, scored = found.alarms.drops, found.alarms.scored_periods
    if drops and found.follows_files and drops[0].since == found.periods[scored[-1]].name:
        return " The drop is of one period so far. Wait instead only if you know that its cause will pass."
    return ""


def _rows_to_adapt_to(found: Findings) -> str:
    present = found.alarms.present
    rows = f"the labelled rows of {present.name}" if present.name else "these labelled rows"
    if found.follows_files:
        rows = shlex.join(path for k in present.periods for path in found.files[k])
    if present.rows.sum() > MOST_LABELS:
        rows = f"a random {MOST_LABELS:,} of {'the labelled rows of ' if found.follows_files else ''}{rows}"
    has_learned = found.n_trained_on and (not found.follows_files or found.alarms.first_period in present.periods)
    return f"{rows}, less the rows that it has learned from" if has_learned else rows


def _nothing_to_do(found: Findings) -> str:
    alarms = found.alarms
    if alarms.drifted:
        return "Nothing to do. There is drift, but the labels show no harm. To make such rows the normal ones, adapt."
    if not alarms.n_rows:
        return "Nothing to do. The model has learned from the latest rows, so there are no new ones to judge."
    checked = ["No input is broken or has drifted"] if found.drift else []
    has_labels = alarms.n_labels >= FEW_TEST_ROWS
    if missed := latest_miss(found):
        return f"Nothing to do yet. The score of {missed} is worse than expected, so watch the next period."
    if has_labels and alarms.has_limits:
        last = max(alarms.scored_periods, default=len(found.periods))
        until = f" up to {found.periods[last].name}" if last < len(found.periods) - 1 else ""
        checked.append(f"{'the' if checked else 'The'} score has not dropped{until}")
    if not checked:
        return "Nothing could be checked, so there is no advice."
    unknown = (
        "" if has_labels else f" Only {'new ' if found.labelled else ''}labels can show that the model is still right."
    )
    return f"Nothing to do. {', and '.join(checked)}.{unknown}"


def period_scores(found: Findings) -> list[tuple[Group, Band]]:
    """The periods that the alarms judged and that have a score, in order, each with its band of the leading metric."""
    judged = ((found.periods[k], found.bands[found.leading_metrics[0]][k]) for k in found.alarms.scored_periods)
    return [(period, band) for period, band in judged if not math.isnan(band.score)]


def latest_miss(found: Findings) -> str | None:
    """The name of the last period that has a score, if that is worse than its interval and raises no alarm."""
    scored = period_scores(found)
    if not scored or found.alarms.drops:
        return None
    period, band = scored[-1]
    return period.name if found.leading_metrics[0].misses(band.score, band.low, band.high) else None


def what_is_wrong(found: Findings) -> list[str]:
    """A sentence for each broken column and each drop."""
    return [*map(_broken_sentence, found.alarms.broken[:MOST_NAMED]), *map(drop_sentence, chief_drops(found))]


def _broken_sentence(broken: Drifted) -> str:
    drift = broken.drift
    subject = "The predictions seem" if drift.is_of_predictions else f"'{drift.column}' seems"
    return f"{subject} broken{when(broken)}: {change_text(drift.unusual[0], drift.summary)}."


def chief_drops(found: Findings) -> list[Drop]:
    """The first drop of each metric, which is that of the latest rows if they have one."""
    by_metric = {drop.metric: drop for drop in reversed(found.alarms.drops)}
    return list(reversed(by_metric.values()))


def drop_sentence(drop: Drop) -> str:
    """How a score lies to its limit."""
    score, expected, limit = (figure(own, drop.score) for own in (drop.score, drop.expected, drop.limit))
    where = f" in {drop.where}" if drop.where else ""
    if drop.kind == "labels":
        others = f"about {drop.expected:.0f} others"
        return f"All {drop.labelled:,} labels{where} are of one class, where {others} were expected."
    if drop.kind == "harm":
        return f"The original model does better{where}: its {drop.metric.title} is {expected}, against {score}."
    opening = f"The model has lost its signal{where}" if drop.kind == "signal" else f"The score has dropped{where}"
    said = (
        f"{opening}: the {drop.metric.title} is {score} on {counted(drop.labelled, 'labelled row')}, where {expected} "
        f"was expected and the limit for an alarm is {limit}."
    )
    if drop.since and drop.since != str(drop.window.name).partition(" through ")[0]:
        said += f" It has been too poor since {drop.since}."
    return f"{said} The later labels do not show that it has recovered." if drop.is_earlier else said


def when(drifted: Drifted) -> str:
    """In which domain and since when, or else where, with a space before it."""
    where = drifted.window.domain if drifted.since else drifted.where
    return (f" in {where}" if where else "") + (f" since {drifted.since}" if drifted.since else "")


def gain_sentences(found: Findings, advice: Advice) -> Iterator[str]:
    """What adapting would gain, if it was tried on labels that are not in doubt."""
    if not advice.gains or (advice.action == "mend" and not found.alarms.broken):
        return
    where = f" of {found.alarms.present.name}" if found.alarms.present.name else ""
    opening = f"Adapting to {counted(advice.n_adapted, 'labelled row')}{where}"
    changes = [
        f"the {gain['title']} from {figure(gain['before'])} to {figure(gain['after'], gain['before'])}"
        for gain in advice.gains
    ]
    if advice.gain_is_clear:
        lasts = (
            " With no alarm, that is no reason to adapt, since it need not last." if advice.action == "nothing" else ""
        )
        yield f"{opening} would take {' and '.join(changes)} there.{lasts}"
    elif advice.gains[0]["gain"] <= 0:
        yield f"{opening} would take {changes[0]}, which is no gain."
    else:
        yield f"{opening} would take {changes[0]}. That is too small or too uncertain a gain to count on."
    if advice.action == "adapt" and advice.lost_classes:
        yield f"It would then get no row of these classes right: {lost_classes_text(advice.lost_classes)}"
