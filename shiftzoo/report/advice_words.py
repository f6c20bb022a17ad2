"""The sentences that open the verdict of `shiftzoo evaluate`: what to do, and what is wrong since when."""

import shlex
from collections.abc import Iterator

from shiftzoo.adaptation.advice import Advice
from shiftzoo.core.errors import counted, listing
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.monitoring.alarms import Drifted
from shiftzoo.monitoring.drops import Drop
from shiftzoo.monitoring.findings import Findings
from shiftzoo.report.drift_words import change_text
from shiftzoo.report.score_words import MOST_NAMED
from shiftzoo.report.tables import figure


def what_to_do(found: Findings, advice: Advice) -> str:
    """The action, with its reason."""
    alarms = found.alarms
    if advice.action == "mend" and alarms.broken:
        names = listing((f"'{own.drift.column}'" for own in alarms.broken), MOST_NAMED)
        columns = "column" if len(alarms.broken) == 1 else "columns"
        return f"Mend the {columns} {names}. If the change is here to stay, adapt the model or fit it again."
    if advice.action == "mend":
        return "Check that the labels and the predictions belong to their rows, and mend that. If they do, fit again."
    if advice.action == "label":
        wanted = f"{advice.n_labels:,} more" if alarms.n_recent_labels else f"{advice.n_labels:,}"
        why = "Those at hand cannot say what would help" if alarms.drops else "Only they show if the drift does harm"
        return f"Collect about {wanted} labels, at random among the latest rows or those to come. {why}."
    if advice.action == "adapt":
        return f"Adapt the model: give 'shiftzoo adapt' {_rows_to_adapt_to(found)}."
    if advice.action == "fit":
        why = "Adapting would help, but not enough." if advice.gain_is_clear else "Adapting would not clearly help."
        return f"Fit again, with recent rows. {why}" if advice.gains else "Fit again, with recent rows."
    return _nothing_to_do(found)


def _rows_to_adapt_to(found: Findings) -> str:
    present = found.alarms.present
    rows = f"the labelled rows of {present.name}" if present.name else "these labelled rows"
    if found.follows_files:
        rows = shlex.join(found.files[k] for k in present.periods)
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
    if has_labels and alarms.has_limits:
        checked.append("the score has not dropped" if checked else "The score has not dropped")
    if not checked:
        return "Nothing could be checked, so there is no advice."
    unknown = (
        "" if has_labels else f" Only {'new ' if found.labelled else ''}labels can show that the model is still right."
    )
    return f"Nothing to do. {', and '.join(checked)}.{unknown}"


def what_is_wrong(found: Findings) -> list[str]:
    """A sentence for each broken column and each drop."""
    broken = [
        f"'{own.drift.column}' seems broken{when(own)}: {change_text(own.drift.unusual[0], own.drift.summary)}."
        for own in found.alarms.broken[:MOST_NAMED]
    ]
    return broken + list(map(drop_sentence, chief_drops(found)))


def chief_drops(found: Findings) -> list[Drop]:
    """The first drop of each metric, which is that of the latest rows if they have one."""
    by_metric = {drop.metric: drop for drop in reversed(found.alarms.drops)}
    return list(reversed(by_metric.values()))


def drop_sentence(drop: Drop) -> str:
    """How a score lies to its limit."""
    score, expected, limit = (figure(own, drop.expected) for own in (drop.score, drop.expected, drop.limit))
    where = f" in {drop.where}" if drop.where else ""
    if drop.kind == "labels":
        others = f"about {drop.expected:.0f} others"
        return f"All {drop.labelled:,} labels{where} are of one class, where {others} were expected."
    opening = f"The model has lost its signal{where}" if drop.kind == "signal" else f"The score has dropped{where}"
    said = (
        f"{opening}: the {drop.metric.title} is {score} on {counted(drop.labelled, 'labelled row')}, where {expected} "
        f"was expected and the limit is {limit}."
    )
    return f"{said} It has been too poor since {drop.since}." if drop.since and drop.since != drop.where else said


def when(drifted: Drifted) -> str:
    """Since when, or in which periods, with a space before it."""
    return f" since {drifted.since}" if drifted.since else f" in {drifted.where}" if drifted.where else ""


def gain_sentences(found: Findings, advice: Advice) -> Iterator[str]:
    """What adapting would gain, if it was tried."""
    if not advice.gains:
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
    else:
        yield f"{opening} would gain little or nothing: it takes {changes[0]}."
    if gain := advice.gain_of_undoing:
        scores = f"{figure(gain['after'], gain['before'])}, against {figure(gain['before'])}"
        yield f"The original model does better there: its {gain['title']} is {scores}. Consider going back to it."
