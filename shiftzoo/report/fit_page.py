"""The validation page of `shiftzoo fit`, from the run's `summary.json`."""

import shlex
from pathlib import Path
from typing import Any

from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.data.encoding.suspects import giveaway_warning
from shiftzoo.evaluation.headline import Headline
from shiftzoo.fitting.deciding import LEAST_EVENTS
from shiftzoo.fitting.estimate import MOST_FOR_RANGE
from shiftzoo.report.fit_charts import fit_charts
from shiftzoo.report.fit_verdict import figures_of, opening
from shiftzoo.report.fit_words import (
    Found,
    cautions,
    n_scored,
    part_listing,
    score_range,
    score_sentences,
    subject,
    worst_first,
)
from shiftzoo.report.tables import TextTable, figure, percent
from shiftzoo.report.validation_table import validation_table

MOST_LISTED = 100


def fit_page(folder: Path, config: dict[str, Any], summary: dict[str, Any]) -> dict[str, Any]:
    """The variables of the page's template."""
    found, giveaways = figures_of(config, summary), summary.get("giveaways", [])
    leading, is_alarming = opening(found, summary)
    new_rows = ["shiftzoo", "predict", str(folder), "NEW_ROWS", "--output", "predictions.csv"]
    return {
        "title": "your data" if config["dataset"] == FROM_PYTHON else Path(config["dataset"]).name,
        "leading": leading,
        "is_alarming": is_alarming,
        "is_given": found["is_given"],
        "verdict": score_sentences(found),
        "warnings": [message for message in summary.get("warnings", []) if message != giveaway_warning(giveaways)],
        "cautions": cautions(found, summary),
        "validation": _validation(found),
        "thresholds": _thresholds(found),
        "decisions": _decision_table(found),
        "effects": _effects(found),
        "metric": f"The {found['title']} of each model:",
        "models": _models(found),
        "parts": _parts(found),
        "groups": _groups(found),
        "columns": _columns(found),
        "charts": fit_charts(found),
        "unit": found["unit"],
        "n_rows": f"{found['n_rows']:,}",
        "target": config.get("target"),
        "weight": found["weight"],
        "n_held_out": found["validation"] and f"{found['validation']['all']['rows']:,}",
        "imputes_by_em": config.get("impute") == "em",
        "members": [
            f"{name}: {', '.join(f'{option} = {value:g}' for option, value in options.items())}"
            for name, options in found["members"].items()
            if options
        ],
        "folds": found["folds"]["sentence"],
        "commands": [
            shlex.join(new_rows),
            *([shlex.join([*new_rows, "--explain", "3"])] if found["columns"] else []),
            shlex.join(["shiftzoo", "export", str(folder), "--format", "onnx"]),
        ],
    }


def _validation(found: Found) -> TextTable | None:
    if not found["validation"]:
        return None
    remark = "A figure without an interval is drawn hollow."
    if not found["is_given"]:
        remark += " All together mixes the folds' models, whose levels differ, so it can rank worse than each of them."
    predicts_medians = found["verdict"]["loss"] == "mae"
    return validation_table(
        found["validation"], found["unit"], found["positive"], found["weight"], predicts_medians, remark
    )


def _thresholds(found: Found) -> TextTable | None:
    thresholds = found["thresholds"]
    if not thresholds:
        return None

    def cell(row: dict[str, Any], key: str) -> str:
        low, high = row.get(f"{key}_interval", (None, None))
        ends = "" if low is None else f" ({100 * low:.0f} to {100 * high:.0f})"
        return percent(row[key]) + ends.replace(" ", "\N{NO-BREAK SPACE}")

    weights = found["decision_weights"]
    in_use = weights and weights[1 - found["classes"].index(found["positive"])]
    shares = {
        "flagged": "rows flagged",
        "recall": "recall (sensitivity)",
        "least_recall": f"least recall in a {found['unit']}",
        "specificity": "specificity",
        "least_specificity": f"least specificity in a {found['unit']}",
        "precision": "precision (PPV)",
        "npv": "NPV",
    }
    rows = [
        [
            f"{row['threshold']:.4g}" + (" (in use)" if row["threshold"] == in_use else ""),
            *(cell(row, key) for key in shares),
            f"{1000 * row['net_benefit']:.1f}",
            f"{1000 * max(row['net_benefit_of_all'], 0):.1f}",
        ]
        for row in thresholds
    ]
    levelled = (
        " So that the thresholds suit the final model, each fold's probabilities were first moved to its level: they "
        "are the levelled_prob of val_pred.csv. That removes part of each domain's miss in level, so these figures are "
        "kinder than the ones above. The two least figures are with or without that move."
    )
    caption = (
        f"What followed, held out, from flagging the rows whose probability of '{found['positive']}' is over a "
        f"threshold, with 95% intervals.{_by_weight(found)} The two least figures show how much worse a new domain may "
        f"do. Each is that of the worst {found['unit']} with {LEAST_EVENTS} or more rows of the class."
        f"{'' if found['is_given'] else levelled} "
        "The net benefit counts the rows found, less the false alarms times the threshold's odds, in 1,000 rows. "
        "Beside it is that of flagging all rows or none. To set a threshold, run the same command with --decide "
        f"threshold={thresholds[len(thresholds) // 2]['threshold']:.4g} or the like, which trains nothing again."
    )
    return TextTable(caption, ["threshold", *shares.values(), "net benefit", "without a model"], rows)


def _effects(found: Found) -> TextTable | None:
    if not found["effects"] or found["folds"]["kind"] == "rows":
        return None
    n, unit, rows = len(found["parts"]), found["unit"], []
    for effect in found["effects"]:
        said = [f"{kind} in {part_listing(found, effect[kind], 5)}" for kind in ("flips", "fades") if effect[kind]]
        holds = f"holds in every {unit}" if len(effect["holds"]) == n else f"holds in {len(effect['holds'])} of {n}"
        if n_unclear := n - sum(len(effect[kind]) for kind in ("holds", "flips", "fades")):
            holds += f"; unclear in {n_unclear}"
        rows.append([effect["title"], "; ".join([*said, holds])])
    caption = (
        f"An effect holds in a {unit} whose own rows clearly follow the curve, given the other main columns. It flips "
        "where they clearly go against it, and fades where it is clearly under half as strong. It is unclear where "
        "the rows are too few or too alike. An effect that holds everywhere is the likeliest to hold in a new domain."
    )
    return TextTable(caption, ["column", "its effect"], rows)


def _parts(found: Found) -> TextTable:
    shown = {subject(found): found["blend"]} | {name: found["candidates"][name] for name in found["references"]}
    columns = {
        name: [figure(score, found["blend"]["expected"]) for score in own["parts"]] for name, own in shown.items()
    }
    caption = f"The {found['title']} of each."
    if verdict := found["verdict"]:
        loss = Headline(verdict["loss"]).score.row_loss
        changes = (ours / constant - 1 if constant else None for ours, constant in verdict["in_parts"])
        columns[f"{subject(found)}'s {loss} against the constant's"] = [
            "-" if own is None else f"{own:+.1%}" for own in changes
        ]
        caption += f" The verdict goes by the {loss}, of which less is better."
    sizes = [f"{n:,}" for n in found["parts"].values()]
    rows = list(map(list, zip(found["parts"], sizes, *columns.values(), strict=True)))
    return TextTable(caption, [found["unit"], "rows", *columns], rows)


def _decision_table(found: Found) -> TextTable | None:
    if not found["decisions"]:
        return None
    name = found["positive"]
    each = [("all together", found["decisions"]["all"]), *found["decisions"]["parts"].items()]
    rows = [
        [
            part,
            f"{own['rows']:,}",
            f"{own['events']:,}",
            *(percent(own[key]) for key in ("recall", "specificity", "precision", "flagged")),
        ]
        for part, own in each
    ]
    caption = (
        f"Recall is the share of the rows of '{name}' that it flagged, specificity the share of the others that "
        f"it did not, and precision the share of its flags that were right.{_by_weight(found)} "
        "Any threshold was set on the other folds."
    )
    if not found["is_given"]:
        caption += (
            " It goes by the levelled probabilities."
            if found["decide"]
            else " The probabilities are not levelled here."
        )
    return TextTable(
        caption,
        [found["unit"], "rows", f"rows of '{name}'", "recall", "specificity", "precision", "share flagged"],
        rows,
    )


def _models(found: Found) -> TextTable:
    def row(name: str, model: dict[str, Any]) -> list[str]:
        weight = f"{model['weight']:.0%}" if "weight" in model else ""
        like = found["blend"]["expected"]
        return [
            name,
            weight,
            figure(model["expected"], like),
            score_range(model, like),
            figure(model["in_domain"], like),
        ]

    ranked = sorted(found["candidates"].items(), key=lambda item: -item[1]["weight"])
    caption = (
        f"The {found['title']}; {'higher' if found['higher_is_better'] else 'lower'} is better. The best single "
        "model's figure flatters it, since you pick it by that figure. The in-domain rows chose when training stopped."
    )
    spread = f"middle 80% of {found['unit']}s" if n_scored(found) > MOST_FOR_RANGE else f"over the {found['unit']}s"
    header = ["model", "weight", "held out", spread, "in domain"]
    return TextTable(caption, header, [row("blend", found["blend"]), *(row(*item) for item in ranked)])


def _groups(found: Found) -> TextTable | None:
    sizes, like = found["group_sizes"], found["blend"]["expected"]
    rows = [[name, f"{sizes[name]:,}", figure(found["groups"][name], like)] for name in worst_first(found)]
    caption = "The blend's score when held out, the worst first."
    return TextTable(caption, ["group", "rows", "score"], rows) if rows else None


def _columns(found: Found) -> TextTable | None:
    rows = []
    for column in found["columns"]:
        values = ", ".join(f"{name} ({share:.0%})" for name, share in column.get("commonest", {}).items())
        if quartiles := column.get("quartiles"):
            low, median, high = (value if isinstance(value, str) else _plain(value) for value in quartiles)
            values = f"{median} ({low} to {high})"
        shares = (percent(column.get(key), 0) for key in ("missing", "most_missing", "reliance", "domain_share"))
        rows.append([column["column"], column.get("kind", ""), values, *shares])
    how = "how far the predictions move when a column is shuffled"
    if found["is_given"]:
        how = "how much a column serves boosted trees that imitate the predictions"
    caption = (
        "Its values are the median and the quartiles, or the commonest categories. Reliance is "
        f"{how}, as its share among all columns. Beside it is the share of the column's "
        "variance that lies between the domains. Where both are high, the model may have learned the domain."
        + (f" {len(rows) - MOST_LISTED:,} more are in summary.json." if len(rows) > MOST_LISTED else "")
    )
    header = ["column", "kind", "values", "missing", "most in a domain", "reliance", "differs between domains"]
    return TextTable(caption, header, rows[:MOST_LISTED]) if rows else None


def _by_weight(found: Found) -> str:
    return f" Every share is one of the rows' '{found['weight']}'." if found["weight"] else ""


def _plain(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
