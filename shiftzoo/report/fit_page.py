"""What `shiftzoo fit` says of its model: a verdict, cautions and tables, from the run's `summary.json`."""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shiftzoo.core.errors import counted, listing
from shiftzoo.core.model_names import FROM_PYTHON, learners
from shiftzoo.data.encoding.suspects import giveaway_warning
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.fitting.estimate import MOST_FOR_RANGE
from shiftzoo.report.adaptation_words import threshold_sentence
from shiftzoo.report.charts import parts_chart
from shiftzoo.report.tables import TextTable, figure

MOST_COLUMNS, MOST_CHARTED = 15, 40
LEANED_ON, DIFFERS = 0.1, 0.25
"""A column with both this reliance and this share of its variance between domains is pointed out."""

Found = dict[str, Any]


def fit_page(folder: Path, config: dict[str, Any], summary: dict[str, Any]) -> dict[str, Any]:
    """The variables of the page's template."""
    found, giveaways = summary["found"], summary.get("giveaways", [])
    found = found | {"metric": found.get("title", found["metric"])}
    shown = {"blend": found["blend"]} | {name: found["candidates"][name] for name in found["references"]}
    series = {name: model["parts"] for name, model in shown.items()}
    sizes = found["parts"].items()
    parts = [[name, f"{n:,}", *(figure(own[i]) for own in series.values())] for i, (name, n) in enumerate(sizes)]
    return {
        "title": "your data" if config["dataset"] == FROM_PYTHON else Path(config["dataset"]).name,
        "verdict": _verdict(found),
        "leading": [_given_away(found, giveaways)] if giveaways else [],
        "warnings": [message for message in summary.get("warnings", []) if message != giveaway_warning(giveaways)],
        "cautions": [
            *_limits(found),
            *_test_scores(found, summary),
            *_decisions(found, summary),
            *_gaps(found),
        ],
        "models": _models(found),
        "parts": TextTable(f"The {found['metric']}.", [found["unit"], "rows", *series], parts),
        "charts": {"parts": len(parts) <= MOST_CHARTED and parts_chart(list(found["parts"]), series, found["metric"])},
        "decisions": _decision_table(found),
        "groups": _groups(found),
        "columns": _columns(found),
        "unit": found["unit"],
        "n_rows": f"{found['n_rows']:,}",
        "folds": found["folds"]["sentence"],
        "commands": [
            shlex.join(["shiftzoo", "predict", str(folder), "NEW_ROWS", "--output", "predictions.csv"]),
            shlex.join(["shiftzoo", "export", str(folder), "--format", "onnx"]),
        ],
    }


def _given_away(found: Found, columns: list[str]) -> str:
    if found.get("without_giveaways") is None:
        return giveaway_warning(columns)
    return (
        f"{giveaway_warning(columns)} The {found['metric']} is then about {found['without_giveaways']:.3g}, as "
        f"boosting and the linear model get without it, and not {found['blend']['expected']:.3g}."
    )


def _verdict(found: Found) -> str:
    blend, metric, unit, kind = found["blend"], found["metric"], found["unit"], found["folds"]["kind"]
    if blend["expected"] is None:
        return f"The {metric} is undefined in every {unit}, so there is no estimate. Choose another --metric."
    where = {"domains": "in a new domain", "time": "in the time to come", "rows": "on new rows like these"}[kind]
    n = _n_scored(found)
    among = f"the middle 80% of the {n} {unit}s" if n > MOST_FOR_RANGE else f"the {counted(n, unit)}"
    others = [f"the {name} gets {figure(found['candidates'][name]['expected'])}" for name in found["references"]]
    subject = f"among the {unit}s held out" if found["is_of_worst"] else f"to expect {where}"
    spread = f"with a range of {_range(blend)} over {among}"
    if ends := found.get("interval"):
        spread = f"with a 90% interval of {figure(ends[0])} to {figure(ends[1])}"
    return str(
        f"The {metric} {subject} is {figure(blend['expected'])}, {spread}."
        + (f" On rows like those that it trained on, it is {figure(blend['in_domain'])}." if kind != "rows" else "")
        + (f" For scale, {' and '.join(others)}." if others else "")
    )


def _limits(found: Found) -> Iterator[str]:
    """Reasons to trust the verdict less."""
    if found["folds"]["kind"] == "rows":
        yield f"These were {found['folds']['sentence']} With --domain or --time, whole domains are held out."
    else:
        n = _n_scored(found)
        odds = f" Even one like these has a {2 / (n + 1):.0%} chance to lie outside that range."
        has_odds = found["unit"] == "domain" and 1 < n <= MOST_FOR_RANGE and not found.get("interval")
        yield "A new domain or period can differ in ways that these do not." + (odds if has_odds else "")
    ours, sign = found["blend"]["expected"], 1 if found["higher_is_better"] else -1
    for name in found["references"]:
        theirs, is_the_blend = found["candidates"][name]["expected"], found["candidates"][name]["weight"] == 1
        if None not in (ours, theirs) and sign * ours <= sign * theirs and not is_the_blend:
            yield (
                f"On the folds, the blend does not beat the {name}, though with so few folds that may be chance. "
                f"To use the {name} alone, run `shiftzoo train` with --model {learners().name_of(name)}."
            )
    worst = next(iter(_worst_first(found)), None)
    if worst and found["group_sizes"][worst] < FEW_TEST_ROWS:
        yield f"The worst group, [{worst}], has only {found['group_sizes'][worst]} rows, so its score is mostly chance."
    weight = found["candidates"]["constant"]["weight"]
    if weight >= 0.5:
        said = f"The blend is {weight:.0%} the constant, since the models did little better"
        advice = f" in [{_least_gain(found)}]. If that is unlike any to come, leave it out of the data, and fit again"
        yield f"{said}." if found["folds"]["kind"] == "rows" or found["worst_group"] else f"{said}{advice}."
    leaned_on = (column for column in found["columns"] if column["reliance"] > LEANED_ON)
    if risky := [column["column"] for column in leaned_on if (column["domain_share"] or 0) > DIFFERS]:
        yield f"It leans on columns that differ much between domains, so check them in a new one: {listing(risky)}."


def _test_scores(found: Found, summary: dict[str, Any]) -> Iterator[str]:
    for split, scores in summary["splits"].items():
        if split.endswith("test"):
            score = figure(scores[summary["val_metric"]])
            yield f"On the {split} rows, which had no say in anything, the {found['metric']} is {score}."


def _decisions(found: Found, summary: dict[str, Any]) -> Iterator[str]:
    if overall := found.get("decisions", {}).get("all"):
        yield _how_it_decided(found, overall)
    if found["metric"].endswith("F1") and len(found["classes"]) > 2:
        yield "The F1 is the mean of each class's."
    if summary["splits"]["train"].get("worst_class_acc") == 0 and not overall:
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
    if not found["decide"] and overall["recall"] < 0.5:
        said += " To find more, run it again with --decide recall=0.8 or the like."
    return said


def _decision_table(found: Found) -> TextTable | None:
    if not found.get("decisions"):
        return None
    name = found["positive"]
    each = [*found["decisions"]["parts"].items(), ("all together", found["decisions"]["all"])]
    rows = [
        [
            part,
            f"{own['rows']:,}",
            f"{own['events']:,}",
            *(figure(own[key]) for key in ("recall", "precision", "flagged")),
        ]
        for part, own in each
    ]
    caption = (
        f"Recall is the share of the rows of '{name}' that it flagged, and precision the share of its flags that were "
        "right. Any threshold was set on the other folds."
    )
    return TextTable(
        caption, [found["unit"], "rows", f"rows of '{name}'", "recall", "precision", "share flagged"], rows
    )


def _gaps(found: Found) -> Iterator[str]:
    """What is not in the figures, or not in the blend."""
    if found["undefined"]:
        yield f"The score is undefined, and so not counted, in: {listing(f'[{name}]' for name in found['undefined'])}."
    if small := found["too_small"]:
        yield f"These domains have under {FEW_TEST_ROWS} rows, and are not in the figures: {listing(small)}."
    yield from (f"{name} was left out. {why}" for name, why in found["left_out"].items())
    if late := found["unfinished"]:
        yield f"Time ran out for {listing(late)}. Run it again with a longer limit, or none, to add them."


def _models(found: Found) -> TextTable:
    def row(name: str, model: dict[str, Any]) -> list[str]:
        weight = f"{model['weight']:.0%}" if "weight" in model else ""
        return [name, weight, figure(model["expected"]), _range(model), figure(model["in_domain"])]

    ranked = sorted(found["candidates"].items(), key=lambda item: -item[1]["weight"])
    caption = (
        f"The {found['metric']}; {'higher' if found['higher_is_better'] else 'lower'} is better. The best single "
        "model's figure flatters it, since you pick it by that figure. The in-domain rows chose when training stopped."
    )
    header = ["model", "weight", "held out", f"over the {found['unit']}s", "in domain"]
    return TextTable(caption, header, [row("blend", found["blend"]), *(row(*item) for item in ranked)])


def _groups(found: Found) -> TextTable | None:
    rows = [[name, f"{found['group_sizes'][name]:,}", figure(found["groups"][name])] for name in _worst_first(found)]
    caption = "The blend's score when held out, the worst first."
    return TextTable(caption, ["group", "rows", "score"], rows) if rows else None


def _worst_first(found: Found) -> list[str]:
    sign, scores = 1 if found["higher_is_better"] else -1, found["groups"]
    return sorted(scores, key=lambda name: math.inf if scores[name] is None else sign * scores[name])


def _least_gain(found: Found) -> str:
    """The domain or fold in which the best of the models gains least over the constant."""
    scores = np.array([candidate["parts"] for candidate in found["candidates"].values()], float)
    constant, others = scores[0], scores[1:] if len(scores) > 1 else scores
    gains = np.fmax.reduce(others - constant if found["higher_is_better"] else 1 - others / (constant + 1e-12))
    return str(list(found["parts"])[np.nan_to_num(gains, nan=np.inf).argmin()])


def _columns(found: Found) -> TextTable | None:
    rows = [
        [
            column["column"],
            f"{column['reliance']:.0%}",
            "-" if column["domain_share"] is None else f"{column['domain_share']:.0%}",
        ]
        for column in found["columns"]
    ]
    caption = (
        "Reliance is how far the predictions move when a column is shuffled, as its share among all columns. Beside it "
        "is the share of the column's variance that lies between the domains. Where both are high, the model may have "
        "learned the domain."
        + (f" {len(rows) - MOST_COLUMNS:,} more are in summary.json." if len(rows) > MOST_COLUMNS else "")
    )
    return TextTable(caption, ["column", "reliance", "differs between domains"], rows[:MOST_COLUMNS]) if rows else None


def _n_scored(found: Found) -> int:
    return sum(score is not None for score in found["blend"]["parts"])


def _range(scores: dict[str, Any]) -> str:
    return f"{figure(scores['low'])} to {figure(scores['high'])}"
