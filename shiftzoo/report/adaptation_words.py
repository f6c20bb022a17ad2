"""What `shiftzoo adapt` says, from the `found` of the new run's summary."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from shiftzoo.core.errors import counted, listing
from shiftzoo.evaluation.decision_rule import DecisionRule
from shiftzoo.report.tables import figure, signed_figure
from shiftzoo.report.validation_table import estimate_text, level_title
from shiftzoo.runs.display import table

PARTS = {
    "offset": "the offset",
    "slope": "the slope",
    "members": "the weights of the blend's members",
    "inputs": "the inputs' effects",
    "bends": "bends in those effects",
    "domains": "an offset for each domain",
}
UNCLEAR_GAIN = "The labels are too few to show a clear gain. Since they do show a shift, the new run is the better bet."
NO_GAIN = (
    "Following the shift lost on these labels, which may be chance. Before you switch, compare both runs with "
    "`shiftzoo evaluate` on later labels."
)


def adaptation_text(found: dict[str, Any]) -> str:
    """A table of what moved, and the verdict."""
    if "n_labels" not in found:
        warning = (
            "No label was read, so nothing shows that this helps. Check it with `shiftzoo evaluate` on labelled rows."
        )
        return "\n".join(found["sentences"] if found["undone"] else [*found["sentences"], warning])
    rows = [[PARTS[part], f"{size:.2f}"] for part, size in found["moves"].items()]
    headings = ["what moved", f"how far, in {found['unit']}" if "unit" in found else "how far"]
    moves = [table(headings, rows), ""] if rows else []
    return "\n".join([*moves, *_sentences(found)])


def _sentences(found: dict[str, Any]) -> Iterator[str]:
    n, n_unlabelled = found["n_labels"], found["n_rows"] - found["n_labels"]
    if not found["gains"] or found["chance"] < 0.5:
        yield f"The {n:,} labels show no clear shift, so the model has hardly changed. They now calibrate --coverage."
    else:
        yield f"The {n:,} labels show a shift, and the model has followed it."
    yield from _level(found)
    gains = [result for result in found["gains"] if result["high"] is not None and math.isfinite(result["high"])]
    if gains:
        yield "On labels that had no part in their own adaptation:"
    if decisions := found.get("decisions"):
        yield from _decisions(decisions, found["decide"])
        gains = [result for result in gains if result["metric"] != "accuracy"]  # which the rule gives up on purpose
    for result in gains:
        score, reach = abs(result["before"]), max(abs(result["low"]), abs(result["high"]))
        like = min(score, max(10 * reach, score / 100))  # so that a small gain keeps its digits
        gain, low, high = (signed_figure(result[name], like) for name in ("gain", "low", "high"))
        scores = f"{figure(result['after'], score)} in place of {figure(result['before'])}"
        yield f"  {result['title']} {scores}: a gain of {gain} (95% interval {low} to {high})"
    worse = [result["metric"] for result in gains if result["high"] < -0.002 * abs(result["before"])]
    if worse and not decisions:  # a rule of --decide gives up other scores on purpose
        yield f"That is a clear loss in {listing(worse)}. If that is what matters, keep to the old run."
        if found.get("has_times"):
            yield "If the shift began among these labels, adapt to the later ones alone."
    elif gains and found["chance"] >= 0.5 and not worse and all(result["low"] <= 0 for result in gains):
        yield NO_GAIN if any(result["gain"] < 0 for result in gains) else UNCLEAR_GAIN
    weights = found["decision_weights"]
    if weights and len(weights) == 2:
        yield threshold_sentence(found)
    if domain := found.get("domain"):
        yield f"Keep the column '{domain}' in the rows to predict. Without it they get the offset of an average domain."
    if lost := found["lost_classes"]:
        yield f"It no longer gets any row of these classes right: {lost_classes_text(lost)}"
    if found.get("has_times"):
        yield "The labels say nothing of a season that they lack. Check each new period with `shiftzoo evaluate`."
    else:
        yield "The figures hold only if the labelled rows were drawn at random from those to come."
    if n_unlabelled:
        yield f"{n_unlabelled:,} rows have no label, and were not used."


def _level(found: dict[str, Any]) -> Iterator[str]:
    level = found["level"]
    if not level:
        return
    size = estimate_text(level["estimate"], not level["is_ratio"])
    yield f"For the old model, their {level_title(level['is_ratio'])} is {size}." + (
        "" if level["events"] is None else f" They have {counted(level['events'], 'row')} of '{found['positive']}'."
    )
    if found["chance"] < 0.5 and level["may_be_far_off"]:
        yield (
            "That is too little evidence to move the model, and the labels are too few to rule out a level that is "
            "far off. If the level matters, label more rows."
        )


def _decisions(decisions: dict[str, Any], decide: str) -> Iterator[str]:
    after, before, rule = decisions["after"], decisions["before"], DecisionRule.parsed(decide)
    if rule.kind == "cost":
        now, then = (1000 * rule.cost(own) for own in (after, before))
        yield f"  a cost of {figure(now, then)} false alarms for 1,000 rows, in place of {figure(then)}"
    for name in ("recall", "precision"):
        yield f"  {name} {figure(after[name], 1)} in place of {figure(before[name], 1)}, for --decide {decide}"
    low, high = np.array(decisions["recall_interval"], float)
    if not np.isnan(low):
        yield f"  By these rows, the recall to come may be from {low:.2f} to {high:.2f}."


def threshold_sentence(found: dict[str, Any]) -> str:
    """For the `found` of a fit or an adaptation whose two classes have `decision_weights`."""
    name = found["positive"]
    position = found["classes"].index(name) if name is not None else 1
    subject = f"'{found['classes'][position]}'" if "classes" in found else "the second class"
    return f"It predicts {subject} where the probability of that is over {found['decision_weights'][1 - position]:.3g}."


def lost_classes_text(classes: list[str]) -> str:
    """Their names, and what to do about them."""
    remedy = "decide by the probabilities, or fit with --metric balanced_accuracy"
    return f"{listing(map(repr, classes))}. If they matter, {remedy}."
