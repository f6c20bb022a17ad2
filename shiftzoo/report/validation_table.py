"""The table of discrimination and calibration by domain, which the pages of `fit` and `evaluate` share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shiftzoo.evaluation.validation import MOST_GROUPS
from shiftzoo.report.tables import TextTable, figure, percent

Figures = dict[str, Any]
"""`Validations` as plain data. An unknown figure is NaN, or None if it was read from JSON."""


def figure_titles(figures: Figures) -> dict[str, str]:
    """What the three figures of a validation are called, by their keys."""
    return {
        "discrimination": "correlation" if figures["all"]["events"] is None else "AUROC",
        "slope": "calibration slope",
        "level": level_title(figures["is_ratio"]),
    }


def level_title(is_ratio: bool) -> str:
    """The name of the figure that sets what happened against what was predicted."""
    return f"observed {'over' if is_ratio else 'less'} expected"


def estimate_text(estimate: Sequence[float | None], is_in_units: bool = False) -> str:
    """A figure with any interval, to enough places to tell its ends apart. It may be in the target's units."""
    value, low, high = np.array(estimate, float).tolist()
    if math.isnan(value):
        return "-"
    size = abs(value) if math.isnan(low) else max(abs(low), abs(high))
    places = min(6, math.ceil(-math.log10((high - low) / 2))) if 0 < high - low < 0.02 else 2
    value, *ends = (figure(own, size) if is_in_units else f"{own:z.{places}f}" for own in (value, low, high))
    return str(value) if math.isnan(low) else f"{value} ({ends[0]} to {ends[1]})"


def validation_table(
    figures: Figures, unit: str, positive: str | None, weight: str | None, predicts_medians: bool, remark: str = ""
) -> TextTable:
    """`unit` heads the lines' names, `weight` is the column that rows count by, and `remark` ends the caption."""
    titles, has_classes = figure_titles(figures), figures["all"]["events"] is not None
    lines = [
        ("all together", figures["all"]),
        *(figures["groups"] | figures["classes"]).items(),
        *figures["parts"].items(),
    ]
    usual_mean, usual_weight = np.median([[abs(own["observed"]), own["weight"]] for _, own in lines], 0).tolist()
    rows = []
    for name, own in lines:
        cells = {unit: name, "rows": f"{own['rows']:,}"}
        if weight:
            cells[f"sum of {weight}"] = figure(own["weight"], usual_weight)
        if has_classes:
            cells[f"rows of '{positive}'" if positive else "events"] = f"{own['events']:,}"
        for key in ("observed", "expected"):
            cells[key] = percent(own[key]) if has_classes else figure(own[key], usual_mean)
        for key, title in titles.items():
            cells[title] = estimate_text(own[key], key == "level" and not figures["is_ratio"])
        rows.append(cells)

    caption = (
        f"The {titles['discrimination']} says how well it ranks rows. A calibration slope under 1 means that its "
        f"predictions are too extreme. The {titles['level']} says whether their level is right. The 95% intervals "
        "allow for the draw of the rows. They are left out where those or the events are too few, and such a figure "
        "is mostly chance."
    )
    if len(figures["groups"]) >= MOST_GROUPS:
        caption += f" Of a column's groups, it lists the {MOST_GROUPS} largest and those whose level is far off."
    if has_classes and not positive:
        caption += " An event is a right prediction, or on a class's own line a row of that class."
    if weight:
        caption += f" Each row counts by its '{weight}'."
    if predicts_medians:
        caption += " It predicts medians, so its mean need not be the target's."
    return TextTable(f"{caption} {remark}".strip(), list(rows[0]), [list(cells.values()) for cells in rows])
