"""The pictures of a fit's page, each as SVG in a data URL. Their margins are fixed, since fitting them is slow."""

import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from shiftzoo.report.fit_words import Found
from shiftzoo.report.svg import BLUE, GREY, ORANGE, STYLE, svg_url
from shiftzoo.report.validation_table import figure_titles

MOST_LINES, MOST_EFFECTS = 40, 6
WIDTH = 10.5
"""In inches, as are all margins."""


def fit_charts(found: Found) -> dict[str, str]:
    """Those that there is something to show in, by name."""
    figures: dict[str, Figure] = {}
    with matplotlib.rc_context(STYLE):
        if found["validation"]:
            figures |= {"forest": _forest(found), "curves": _curves(found["validation"], found["thresholds"])}
        if found["effects"]:
            figures["effects"] = _effects(found["effects"][:MOST_EFFECTS])
        return {name: svg_url(figure) for name, figure in figures.items()}


def _panels(shape: tuple[int, int], height: float, left: float = 0.8, **spaces: float) -> tuple[Figure, Any]:
    figure = Figure((WIDTH, height))
    margins = {"left": left / WIDTH, "right": 1 - 0.2 / WIDTH, "bottom": 0.6 / height, "top": 1 - 0.35 / height}
    panels = figure.subplots(*shape, squeeze=False, gridspec_kw=margins | spaces).ravel()
    for axes in panels:
        axes.locator_params(nbins=4)
    return figure, panels


def _forest(found: Found) -> Figure:
    """A line for each of the largest domains, and one for all rows."""
    parts, is_ratio = found["validation"]["parts"], found["validation"]["is_ratio"]
    largest = set(sorted(parts, key=lambda name: -parts[name]["rows"])[:MOST_LINES])
    lines = [
        *((name[:36], own) for name, own in parts.items() if name in largest),
        ("all together", found["validation"]["all"]),
    ]
    figure, panels = _panels(
        (1, 3), 1.1 + 0.23 * len(lines), 0.3 + 0.085 * max(len(name) for name, _ in lines), wspace=0.12
    )
    places, colours = -np.arange(len(lines)), [BLUE] * (len(lines) - 1) + ["black"]
    references = (0.5 if found["classes"] else 0, 1, 1 if is_ratio else 0)
    for axes, (key, title), reference in zip(
        panels, figure_titles(found["validation"]).items(), references, strict=True
    ):
        values, lows, highs = np.array([own[key] for _, own in lines], float).T
        axes.axvline(reference, color=GREY, linestyle="--", linewidth=0.8)
        axes.scatter(values, places, 25, np.where(np.isnan(lows), "white", colours), edgecolors=colours, zorder=3)
        low, high = axes.get_xlim()
        axes.hlines(places, lows, highs, colours)
        least, most = axes.get_xlim()  # a very wide interval runs off the picture
        axes.set(xlim=(max(least, 2 * low - high), min(most, 2 * high - low)), ylim=(0.4 - len(lines), 0.6))
        axes.set(xlabel=title, yticks=[])
    panels[0].set_yticks(places, [name for name, _ in lines])
    return figure


def _curves(validation: dict[str, Any], thresholds: list[dict[str, Any]]) -> Figure:
    """The calibration, on axes that end where the predictions do, and for two classes the ROC curve."""
    figure, (left, right) = _panels((1, 2), 4.2, 0.9, wspace=0.25)
    curve = validation["calibration"]
    both, is_number = curve["predicted"] + curve["observed"], curve["subject"] == "the target"
    ends = [min(both) if is_number else 0, max(both)]
    left.plot(ends, ends, color=GREY, linestyle="--", linewidth=0.8)
    left.plot(curve["predicted"], curve["observed"], "o-", color=BLUE)
    what = "mean prediction" if is_number else f"predicted chance of {curve['subject'][:30]}"
    left.set(title="Calibration, in bins of equal size", xlabel=what, ylabel="what happened")
    right.set_visible(validation["roc"] is not None)
    if validation["roc"]:
        right.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=0.8)
        right.plot(*validation["roc"], color=BLUE, label="as held out")
        if thresholds:
            shares = np.array([[1 - row["specificity"], row["recall"]] for row in thresholds])
            right.plot(*shares.T, "o", color=ORANGE, markersize=4, label="the table's thresholds, levelled")
            right.legend(loc="lower right", frameon=False)
        right.set(title="ROC curve", xlabel="1 - specificity", ylabel="recall (sensitivity)")
    return figure


def _effects(effects: list[dict[str, Any]]) -> Figure:
    """The model's curve for each column, over those of some domains. Categories run down the side."""
    n_rows = (len(effects) + 1) // 2
    figure, panels = _panels((n_rows, 2), 0.3 + 2.7 * n_rows, 1.9, wspace=0.6, hspace=0.5)
    for axes, effect in zip(panels, effects, strict=False):
        points, is_category = effect["points"], not effect["is_ordered"]
        places, names = np.array(points, object), {}
        if is_category:
            places = -np.arange(len(points))
            names = {-k: "(missing)" if point is None else point[:22] for k, point in enumerate(points)}
        elif isinstance(points[0], str):  # dates, months or weekdays, of which as many are named as fit
            places, step = np.arange(len(points)), math.ceil(len(points) * (len(points[0]) + 2) / 36)
            names = {k: points[k] or "missing" for k in range(len(points) - 1, -1, -step)}
        elif points[-1] is None:  # the gap stands apart, to the right
            places[-1] = points[-2] + ((points[-2] - points[0]) / 5 or 1)
            names = {points[0]: f"{points[0]:.4g}", points[-2]: f"{points[-2]:.4g}", places[-1]: "missing"}
        curves = [
            (own, ORANGE if name in effect["flips"] else "#bbbbbb", 1) for name, own in effect["in_parts"].items()
        ]
        for values, colour, width in [*reversed(curves), (effect["effects"], BLUE, 2.5)]:
            x, y = places.astype(float), np.array(values, float)
            if is_category:
                axes.plot(y, x, "o", color=colour, markersize=3 * width)
            else:
                n = len(points) - (points[-1] is None)
                axes.plot(np.insert(x, n, np.nan), np.insert(y, n, np.nan), ".-", color=colour, linewidth=width)
        if names:
            (axes.set_yticks if is_category else axes.set_xticks)(list(names), list(names.values()))
        change = "change in the prediction" if effect["class"] is None else f"change in P({effect['class'][:22]})"
        axes.set(title=effect["title"][:32], **{"xlabel" if is_category else "ylabel": change})
    for axes in panels[len(effects) :]:
        axes.remove()
    return figure
