"""What `shiftzoo fit` says of its model in sentences: its score and the cautions, from the run's `summary.json`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from shiftzoo.core.errors import counted, listing
from shiftzoo.core.model_names import learners
from shiftzoo.evaluation.decision_rule import DecisionRule
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.evaluation.validation import FAR
from shiftzoo.fitting.estimate import MOST_FOR_RANGE
from shiftzoo.report.adaptation_words import threshold_sentence
from shiftzoo.report.tables import figure
from shiftzoo.runs.display import suggested_flags

LEANED_ON, DIFFERS = 0.1, 0.25
"""A column with both this reliance and this share of its variance between domains is pointed out."""
MOSTLY_MISSING = 0.5
"""So is one of half that reliance, if in some domain this much more of it is missing than overall."""

Found = dict[str, Any]
"""A fit's figures, with those of its `ranking` in place of an accuracy that says little. `goal` has them unchanged."""


def is_useless(found: Found) -> bool:
    """Whether the held-out rows show no use of the model, by its errors or by its ranking."""
    return found["verdict"] is not None and found["verdict"]["kind"] == "none"


def subject(found: Found) -> str:
    """What the page is about."""
    return "model" if found["is_given"] else "blend"


def cautions(found: Found, summary: dict[str, Any]) -> list[str]:
    """What else a reader of the verdict should know."""
    goal = found["goal"]
    tests = [
        f"On the {split} rows, which had no say in anything, the {goal['title']} is {figure(score)}."
        for split, score in test_scores(summary).items()
    ]
    return [*_limits(found), *_calibration(found), *_flips(found), *tests, *_decisions(goal, summary), *_gaps(found)]


def test_scores(summary: dict[str, Any]) -> dict[str, float | None]:
    """That of each split of test rows, by the fit's metric."""
    return {name: own[summary["val_metric"]] for name, own in summary["splits"].items() if name.endswith("test")}


def score_sentences(found: Found) -> str:
    """The score to expect, with its interval and those of the references."""
    blend, metric, unit, kind = found["blend"], found["title"], found["unit"], found["folds"]["kind"]
    if blend["expected"] is None:
        return f"The {metric} is undefined in every {unit}, so there is no estimate. Choose another --metric."
    where = {"domains": "in a new domain", "time": "in the time to come", "rows": "on new rows like these"}[kind]
    if kind == "domains" and unit == "fold":  # the domains are too small to be scored one by one
        where = "over several new domains together"
    n = n_scored(found)
    among = f"the middle 80% of the {n} {unit}s" if n > MOST_FOR_RANGE else f"the {counted(n, unit)}"
    like = blend["expected"]
    others = [f"the {name} gets {figure(found['candidates'][name]['expected'], like)}" for name in found["references"]]
    which = f"among the {unit}s held out" if found["is_of_worst"] else f"to expect {where}"
    spread = f"with a range of {score_range(blend, like)} over {among}"
    if ends := found["interval"]:
        spread = f"with a 90% interval of {figure(ends[0], like)} to {figure(ends[1], like)}"
    return str(
        f"The {metric} {which} is {figure(blend['expected'])}, {spread}."
        + (
            f" On rows like those that it trained on, it is {figure(blend['in_domain'], like)}."
            if kind != "rows" and not found["is_given"]
            else ""
        )
        + (f" For scale, {' and '.join(others)}." if others else "")
        + (_of_accuracy(found["goal"]) if found["ranking"] and not found["decide"] else "")
    )


def _of_accuracy(found: Found) -> str:
    ours, theirs = figure(found["blend"]["expected"]), figure(found["candidates"]["constant"]["expected"])
    return f" Its accuracy of {ours} says little, since the constant's is {theirs}."


def _limits(found: Found) -> Iterator[str]:
    """Reasons to trust the verdict less."""
    if found["folds"]["kind"] == "rows":
        flags = suggested_flags(found["like_domains"]) or ["With --domain or --time, whole domains are held out."]
        yield f"These were {found['folds']['sentence']} {' '.join(flags)}"
    else:
        n = n_scored(found)
        odds = f" Even one like these has a {2 / (n + 1):.0%} chance to lie outside that range."
        has_odds = found["unit"] == "domain" and 1 < n <= MOST_FOR_RANGE and not found["interval"]
        yield "A new domain or period can differ in ways that these do not." + (odds if has_odds else "")
        if found["interval"]:
            yield f"The score to expect counts the {found['unit']}s nearly alike, and so is not that of all rows."
    ours, sign = found["blend"]["expected"], 1 if found["higher_is_better"] else -1
    for name in found["references"]:
        theirs, is_the_blend = found["candidates"][name]["expected"], found["candidates"][name]["weight"] == 1
        if None not in (ours, theirs) and sign * ours <= sign * theirs and not is_the_blend:
            said = f"On the folds, the {subject(found)} does not beat the {name}"
            said += ", though with so few folds that may be chance."
            is_linear = name != "constant" and learners().name_of(name) == "ridge"
            yield said + (" For a linear model, fit with --models ridge into a new --log_dir." if is_linear else "")
    worst = next(iter(worst_first(found)), None)
    if worst and found["group_sizes"][worst] < FEW_TEST_ROWS:
        yield f"The worst group, [{worst}], has only {found['group_sizes'][worst]} rows, so its score is mostly chance."
    weight = found["candidates"]["constant"]["weight"]
    if weight >= 0.5:
        said = f"The blend is {weight:.0%} the constant, since the models did little better"
        advice = f" in [{_least_gain(found)}]. If that is unlike any to come, leave it out of the data, and fit again"
        gains_elsewhere = not found["verdict"] or found["verdict"]["kind"] == "beats"
        is_of_one_domain = gains_elsewhere and found["folds"]["kind"] != "rows" and not found["worst_group"]
        yield f"{said}{advice}." if is_of_one_domain else f"{said}."
    columns = [column for column in found["columns"] if column["reliance"]]
    leaned_on = (column for column in columns if column["reliance"] > LEANED_ON)
    if risky := [column["column"] for column in leaned_on if (column["domain_share"] or 0) > DIFFERS]:
        yield f"It leans on columns that differ much between domains, so check them in a new one: {listing(risky)}."
    patchy = [
        column["column"]
        for column in columns
        if column["reliance"] > LEANED_ON / 2
        and column.get("most_missing", 0) > column.get("missing", 0) + MOSTLY_MISSING
    ]
    if patchy:
        yield f"These are mostly missing in some domains only, so a gap may stand for the domain: {listing(patchy)}."


def _calibration(found: Found) -> Iterator[str]:
    if not found["validation"] or is_useless(found):
        return
    slope, low, high = found["validation"]["all"]["slope"]
    if low is not None and (low > 1 + FAR or high < 1 / (1 + FAR)):
        what = "too close to the mean" if slope > 1 else "too extreme"
        yield f"Held out, its predictions were {what}: the calibration slope is {slope:.2f}, where 1 is right."


def _flips(found: Found) -> Iterator[str]:
    flipping = (effect for effect in found["effects"] if effect["flips"])
    flips = [f"{effect['title']} (in {part_listing(found, effect['flips'], 3)})" for effect in flipping]
    if flips:
        yield f"These columns' effects flip in some {found['unit']}s, and may in a new one: {'; '.join(flips)}."


def _decisions(found: Found, summary: dict[str, Any]) -> Iterator[str]:
    if overall := found["decisions"].get("all"):
        yield _how_it_decided(found, overall)
    if found["title"].endswith("F1") and len(found["classes"]) > 2:
        yield "The F1 is the mean of each class's."
    if summary["splits"].get("train", {}).get("worst_class_acc") == 0 and not overall:
        yield "It gets no training row of some class right. If that class matters, try --metric balanced_accuracy."
    weights = found["decision_weights"]
    if weights and len(weights) == 2:
        yield threshold_sentence(found)
    elif weights:
        factors = listing(f"{weight:.3g} for '{name}'" for name, weight in zip(found["classes"], weights, strict=True))
        yield f"It predicts the class whose probability is greatest once multiplied by: {factors}."


def _how_it_decided(found: Found, overall: dict[str, Any]) -> str:
    name, events = found["positive"], f"{overall['events']:,}"
    if not overall["flagged"]:
        return (
            f"It never predicted '{name}' when held out, so it missed all {events} such rows. To set a threshold, "
            "run it again with --decide recall=0.8, --decide cost=10 or the like."
        )
    asked = f"For --decide {found['decide']}: held" if found["decide"] else "Held"
    said = (
        f"{asked} out, it found {overall['recall']:.0%} of the {events} rows of '{name}'. It flagged "
        f"{overall['flagged']:.1%} of all rows, and {overall['precision']:.0%} of those were '{name}'."
    )
    if found["weight"]:
        said += f" Those are shares of their '{found['weight']}', and not of the number of rows."
    if not found["decide"] and overall["recall"] < 0.5:
        said += " To find more, run it again with --decide recall=0.8 or the like."
    rule = DecisionRule.parsed(found["decide"]) if found["decide"] else None
    if rule and rule.kind in ("recall", "precision") and (overall[rule.kind] or 0) < rule.value - 0.1:
        said += f" That is well short of the {rule.kind} asked for, so do not count on it in a new domain."
    return said


def _gaps(found: Found) -> Iterator[str]:
    """What is not in the figures, or not in the blend."""
    if found["undefined"]:
        yield f"The score is undefined, and so not counted, in: {listing(f'[{name}]' for name in found['undefined'])}."
    if small := found["too_small"]:
        yield f"These domains have under {FEW_TEST_ROWS} rows, and are not in the figures: {listing(small)}."
    yield from (f"{name} was left out. {why}" for name, why in found["left_out"].items())
    if late := found["unfinished"]:
        yield f"Time ran out for {listing(late)}. Run it again with a longer limit, or none, to add them."


def part_name(found: Found, name: str) -> str:
    """That of a domain or fold. A number gets the word before it, so that it is not read as a count."""
    return f"{found['unit']} {name}" if name.isdecimal() else name


def part_listing(found: Found, names: list[str], most: int) -> str:
    """Up to `most` domains or folds."""
    return listing((part_name(found, name) for name in names), most)


def worst_first(found: Found) -> list[str]:
    """The groups of a worst-group goal."""
    sign, scores = 1 if found["higher_is_better"] else -1, found["groups"]
    return sorted(scores, key=lambda name: math.inf if scores[name] is None else sign * scores[name])


def _least_gain(found: Found) -> str:
    """The domain or fold in which the best of the models gains least over the constant."""
    scores = np.array([candidate["parts"] for candidate in found["candidates"].values()], float)
    constant, others = scores[0], scores[1:] if len(scores) > 1 else scores
    gains = np.fmax.reduce(others - constant if found["higher_is_better"] else 1 - others / (constant + 1e-12))
    return str(list(found["parts"])[np.nan_to_num(gains, nan=np.inf).argmin()])


def n_scored(found: Found) -> int:
    """In how many domains or folds the blend's score is defined."""
    return sum(score is not None for score in found["blend"]["parts"])


def score_range(scores: dict[str, Any], like: float | None) -> str:
    """That of a model over the domains, to as many places as the score that it is `like`."""
    return f"{figure(scores['low'], like)} to {figure(scores['high'], like)}"
