"""What to do about the findings of `evaluate`, and what adapting would gain.

Actions:
    mend: A column is broken, or the predictions are all alike. Or the labels may be broken: they are of one class, or
        the model has lost its signal and adapting finds none, or it ranks the rows in reverse.
    undo: The model is an adapted one, and the original would clearly save a fifth of its loss. That is an alarm too.
        Where adapting again would undo a drop, and save a fifth of the original's loss, that is advised instead.
    adapt: That would undo a drop, or it would clearly gain and the ranking has held. Or it would clearly gain in a new
        domain, or where the inputs have drifted. In dated files, it also ends the alarm of a drift that does no harm.
        What it gains in one healthy period need not last, and is no reason. It is one if the last three files all
        scored worse than usual, and adapting would save a fifth of their loss.
    label: Something has drifted or dropped, and there are too few labels to say more. Or they are unlike the rows to
        come: they are all from a file's first days, or from the time of a drift that has passed.
    fit: The score has dropped, and adapting would not bring it back.
    nothing: None of these

The gain is that of `adapt` on up to 600 of the latest labelled rows, in three folds.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from shiftzoo.adaptation.labelled import Adjusted, adjusted, gain_of, why_unusable
from shiftzoo.core.arrays import Ints
from shiftzoo.core.randomness import stream
from shiftzoo.data.encoding.inputs import is_matrix
from shiftzoo.data.periods import span_of
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.monitoring.driver import Evaluation
from shiftzoo.monitoring.drops import ENOUGH_EVENTS, ENOUGH_LABELS, Drop
from shiftzoo.monitoring.findings import Findings
from shiftzoo.monitoring.timeline import Timeline, Window
from shiftzoo.predictors.adapted import AdaptedPredictor
from shiftzoo.predictors.wrapper import innermost

MOST_ROWS, MOST_IMAGES, N_FOLDS = 600, 100, 3
WORTH_IT, WORTH_IT_WITHOUT_ALARM = 0.05, 0.2
"""The share of its loss that adapting must clearly save; and that in dated files which raise no alarm, or by going
back. A smaller lead of the original model in one month often does not last."""
REVERSED = {"auroc": 0.35, "r": -0.3}
"""A ranking below this suggests swapped labels, which adapting would only learn."""
BY_SHARES_ALONE = 0.03
"""A sound model's AUROC may fall by this much when a rare class becomes common."""

Action = Literal["nothing", "mend", "label", "undo", "adapt", "fit"]


@dataclass(frozen=True)
class Advice:
    """The `action` to take."""

    action: Action
    n_labels: int
    """How many more labels would show whether the model still works."""
    n_adapted: int
    gains: list[dict[str, Any]]
    """What adapting to so many labels gains, as in an adapted run's summary."""
    gain_is_clear: bool
    lost_classes: list[str]
    """Those of which the model would then get no row right."""
    harm: Drop | None
    """Of an adapted model on those labels, if the original one does far better there."""


def advice_for(evaluation: Evaluation, found: Findings) -> Advice:
    """That for what the `evaluation` has `found`."""
    alarms, wanted = found.alarms, _labels_wanted(evaluation, found.alarms.present)
    positions = _to_adapt_to(evaluation, found)
    tried, original = _tried(evaluation, positions) if len(positions) else (None, None)
    harm, beats_original = None, False
    if tried and original and (harm := _harm(tried.before, original, found, positions)):
        beats_original = _is_worth_it(gain_of(original, tried.after, harm.metric), WORTH_IT_WITHOUT_ALARM)
    gains = tried.gains(found.metric) if tried else []
    is_clear = bool(tried and tried.fitted.adjustment["chance"] >= 0.5 and any(map(_is_worth_it, gains)))
    lacking = wanted - alarms.n_recent_labels
    is_over_time = bool(found.periods or evaluation.predictor.config.time)
    has_lasted = alarms.is_present_worse and any(_is_worth_it(gain, WORTH_IT_WITHOUT_ALARM) for gain in gains)

    left = alarms.drops
    if tried and is_clear:
        left = [own for own in left if not _is_undone(own, evaluation, tried, positions)]
        left = [own for own in left if not _ranks_as_ever(own, evaluation, alarms.present)]
    action: Action = "nothing"
    if alarms.broken or "labels" in (own.kind for own in alarms.drops):
        action, harm = "mend", None
    elif harm and not (beats_original and alarms.drops and not left):
        action = "undo"
    elif "signal" in (own.kind for own in left):
        action = "mend"
    elif is_clear and not left and (alarms.drops or has_lasted or not is_over_time):
        action = "adapt"
    elif (alarms.drops or alarms.drifted) and lacking > 0:
        action = "label"
    elif alarms.drops:
        action = "fit"
    elif alarms.drifted and (is_clear or (tried and found.follows_files)):
        action = "adapt"
    are_untypical = alarms.passed_drift or _are_of_few_days(evaluation.timeline, alarms.present)
    if action in ("undo", "adapt", "fit") and are_untypical:
        action, lacking, harm = "label", wanted, None
    return Advice(
        action=action,
        n_labels=10 * math.ceil(max(0, lacking) / 10),
        n_adapted=len(positions),
        gains=gains,
        gain_is_clear=is_clear,
        lost_classes=tried.lost_classes if tried else [],
        harm=harm,
    )


def _are_of_few_days(timeline: Timeline, labelled: Window) -> bool:
    """Whether the rows cover under half of the time of their files, as labels do that come in order."""
    return span_of(timeline.times[labelled.rows]) < span_of(timeline.times[np.isin(timeline.g, labelled.periods)]) / 2


def _labels_wanted(evaluation: Evaluation, present: Window) -> int:
    """Enough to adapt to, and to hold 20 rows that are not of the commonest class. The `present` ones may do so."""
    rows, at_hand = evaluation.reference.held_out, evaluation.rows.take(present.rows)
    if not rows or rows.task != "classification" or _n_others(at_hand) >= ENOUGH_EVENTS:
        return ENOUGH_LABELS
    return max(ENOUGH_LABELS, 50 * math.ceil(ENOUGH_EVENTS * len(rows) / max(1, _n_others(rows)) / 50))


def _n_others(rows: Outcomes) -> int:
    return len(rows) - int(np.bincount(rows.y).max(initial=0))


def _to_adapt_to(evaluation: Evaluation, found: Findings) -> Ints:
    """The positions of some of the present labelled rows, or none if `adapt` would refuse them."""
    new = evaluation.new
    pool = np.concatenate([np.zeros(0, np.int64), *(own[found.alarms.present.rows[own]] for own, _ in new.kept)])
    positions = np.sort(stream(0, "advice").permutation(pool)[: MOST_ROWS if is_matrix(new.rows) else MOST_IMAGES])
    is_refused = found.is_blind or why_unusable(evaluation.predictor, new.outcomes.take(positions))
    return positions[:0] if is_refused else positions


def _tried(evaluation: Evaluation, positions: Ints) -> tuple[Adjusted, Outcomes | None]:
    """The model adapted to the rows at these `positions`; and for an adapted one, those rows under the original."""
    labelled, table = evaluation.new.kept_at(positions, evaluation.predictor)
    model, original = evaluation.predictor, None
    if isinstance(model, AdaptedPredictor):
        values = innermost(model).predict_encoded(labelled.rows, table).values
        original = dataclasses.replace(labelled.outcomes, values=values)
    tried = adjusted(model, evaluation.reference, labelled, table, evaluation.inquiry.roles.domain, most_folds=N_FOLDS)
    return tried, original


def _harm(rows: Outcomes, original: Outcomes, found: Findings, positions: Ints) -> Drop | None:
    """That which adapting has done to the `rows` at these `positions`, if it is clear and large."""
    metric, present = found.metric if rows.task == "regression" else Headline("brier"), found.alarms.present
    gain = gain_of(rows, original, metric)
    if not _is_worth_it(gain, WORTH_IT_WITHOUT_ALARM):
        return None
    best = metric.best or 0
    limit = best + (gain["after"] - best) / (1 - WORTH_IT_WITHOUT_ALARM)
    window = Window(present.name, np.isin(np.arange(len(present.rows)), positions))
    return Drop("harm", metric, window, gain["before"], gain["after"], limit, None)


def _is_worth_it(gain: dict[str, Any], share: float = WORTH_IT) -> bool:
    best = 1 if gain["after"] > gain["before"] else 0
    loss = abs(gain["before"] - best)
    return bool(gain["low"] > 0 and gain["gain"] > share * loss)


def _is_undone(drop: Drop, evaluation: Evaluation, tried: Adjusted, positions: Ints) -> bool:
    """Whether the adapted model is within the limit on those of its rows that are among the drop's, or else on all.

    The limit moves with what is expected of those rows, which may be of a harder season than the drop's.
    """
    if drop.kind == "signal" and drop.score < REVERSED[drop.metric.metric]:
        return False
    is_among = drop.window.rows[positions]
    is_scored = is_among | ~is_among.any()
    score = (tried.judged if drop.metric.judges_decisions else tried.after).take(is_scored).score(drop.metric)
    watch = next(own for own in (evaluation.watch, evaluation.ranking_watch) if own and own.metric == drop.metric)
    scored = Window(None, np.isin(np.arange(len(drop.window.rows)), positions[is_scored]))
    limit = drop.limit + np.nan_to_num(watch.band_of(scored.rows).median - drop.expected)
    return watch.can_judge(scored) and drop.metric.is_worse(limit, score)


def _ranks_as_ever(drop: Drop, evaluation: Evaluation, present: Window) -> bool:
    """Whether the drop's rows are ranked as well as expected. A new fit would then gain no more than adapting does.

    Of rows from before and after a change of level, only the `present` ones count.
    """
    watch = evaluation.ranking_watch
    if watch is None or watch.metric == drop.metric:
        return False
    rows = drop.window.rows & present.rows
    band = watch.band_of(rows if rows.any() else drop.window.rows)
    return band.score >= band.low - (BY_SHARES_ALONE if watch.metric.metric == "auroc" else 0)
