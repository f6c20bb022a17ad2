"""The pictures of an evaluation's page, each as SVG in a data URL."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from shiftzoo.evaluation.errors import Errors
from shiftzoo.monitoring.drift import ColumnDrift
from shiftzoo.monitoring.findings import Findings, Group
from shiftzoo.report.monitoring_words import loss_title
from shiftzoo.report.svg import BLUE, GREY, ORANGE, STYLE, svg_url

MOST_LINES, MOST_CLASSES, MOST_MARKED = 30, 15, 10


def evaluation_charts(found: Findings, groups: list[Group]) -> dict[str, str]:
    """Those that there is something to show in, by name. `groups` are in the order to show."""
    figures = {}
    with matplotlib.rc_context(STYLE):
        if np.isfinite([group.score for group in groups]).any():
            figures["groups"] = _groups(found, groups[:MOST_LINES])
        if found.errors:
            figures["errors"] = _errors(found.errors)
        if found.terms:
            figures["why"] = _why(found)
        if drift := found.judged_for_drift.drift:
            figures["drift"] = _drift(drift[:MOST_LINES])
        if len(found.periods) > 1 or found.follows_files:
            figures["periods"] = _periods(found)
        return {name: svg_url(figure) for name, figure in figures.items()}


def _lines(names: list[str], **options: Any) -> tuple[Figure, Any, Any]:
    """A figure with a line for each name, its axes, and the lines' places."""
    figure, places = Figure((9.5, 1.1 + 0.25 * len(names)), layout="constrained"), -np.arange(len(names))
    axes = figure.subplots(**options)
    figure.axes[0].set_yticks(places, [name[:50] for name in names])
    figure.axes[0].set_ylim(0.5 - len(names), 0.5)
    return figure, axes, places


def _groups(found: Findings, groups: list[Group]) -> Figure:
    scores, lows, highs = np.array([[group.score, group.low, group.high] for group in groups]).T
    figure, axes, places = _lines([group.name for group in groups])
    axes.hlines(places, lows, highs, BLUE)
    axes.scatter(scores, places, c=BLUE, zorder=3)
    if found.held_out:
        axes.axvline(found.held_out.score, color=GREY, linestyle="--", label="held out")
        figure.legend(loc="outside right upper", frameon=False)
    axes.set_xlabel(found.metric.title)
    return figure


def _errors(errors: Errors) -> Figure:
    figure = Figure((9.5, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    if residuals := errors.residuals:
        left.stairs(residuals.counts, residuals.edges, fill=True, color=BLUE)
        left.axvline(0, color="black", linewidth=0.8)
        left.set(title="Residuals", xlabel="label minus prediction", ylabel="rows")
    else:
        tables = list(errors.confusion.values())
        counts, names = np.sum([table.counts for table in tables], 0), [name[:15] for name in tables[0].classes]
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        left.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
        left.set(
            title="Confusion, all labels together" if len(tables) > 1 else "Confusion",
            xlabel="prediction",
            ylabel="label",
        )
        if len(names) <= MOST_CLASSES:
            left.set_xticks(range(len(names)), names, rotation=45 * (len(names) > 4))
            left.set_yticks(range(len(names)), names)
            for (row, column), count in np.ndenumerate(counts):
                colour = "white" if shares[row, column] > 0.6 else "black"
                left.text(column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize=8)
    curve = errors.calibration
    both = curve.predicted + curve.observed
    ends = [min(both) if residuals else 0, max(both)]
    right.plot(ends, ends, color=GREY, linestyle="--")
    right.plot(curve.predicted, curve.observed, "o-", color=BLUE)
    what = "mean prediction" if residuals else f"predicted chance of {curve.subject[:30]}"
    right.set(title="Calibration", xlabel=what, ylabel="what happened")
    return figure


def _why(found: Findings) -> Figure:
    names = {
        "leaving_inputs": "inputs that only the source had",
        "relation": "a changed relation to the label",
        "new_inputs": "inputs that were rare in the source",
        "total": "all together",
    }
    figure, axes, places = _lines(list(names.values()))
    values, lows, highs = np.array([found.terms[name] for name in names]).T
    axes.barh(places, values, color=[BLUE, ORANGE, BLUE, GREY], alpha=0.7)
    axes.hlines(places, lows, highs, "black")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel(f"change in the {loss_title(found)}")
    return figure


def _drift(columns: list[ColumnDrift]) -> Figure:
    figure, (left, right), places = _lines([column.column for column in columns], ncols=2, sharey=True)
    left.barh(
        places, [column.size for column in columns], color=[ORANGE if column.drifted else GREY for column in columns]
    )
    left.scatter([column.usual for column in columns], places, c="black", marker="|", zorder=3)
    left.set(xlabel="size of the change; a stroke marks the most in the source", xlim=(0, 1))
    right.barh(places, [column.reliance or 0 for column in columns], color=BLUE)
    right.set_xlabel("share of the model's reliance")
    return figure


def _periods(found: Findings) -> Figure:
    """Each period's score inside its band, then any ranking's, and then a line for each column that ever drifted."""
    periods, marks, first = found.periods, _marks(found), found.alarms.first_period
    is_ranked = bool(found.ranking) or any(drop.metric != found.metric for drop in found.alarms.drops)
    metrics = found.leading_metrics[: 1 + is_ranked]
    heights = [2.4] * len(metrics) + ([0.2 + 0.22 * len(marks)] if marks else [])
    figure, places = Figure((9.5, 1 + sum(heights)), layout="constrained"), np.arange(len(periods))
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, metric in zip(panels, metrics, strict=False):
        scores, lows, highs = np.array([[own.score, own.low, own.high] for own in found.bands[metric]]).T
        lows[:first] = highs[:first] = np.nan
        if first:
            axes.axvspan(-0.5, first - 0.5, color=GREY, alpha=0.12, label="before this model, and scored with it")
        is_worse = scores < lows if metric.higher_is_better else scores > highs
        axes.bar(places, highs - lows, 1, lows, color=BLUE, alpha=0.15, label="90% interval to expect")
        axes.plot(places, scores, "o-", color=BLUE, label="score")
        axes.plot(places[is_worse], scores[is_worse], "o", color=ORANGE, markersize=9, label="worse than expected")
        axes.use_sticky_edges = False
        axes.set_ylabel(metric.title)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    if marks:
        for line, own in enumerate(marks.values()):
            for is_broken, marker in ((True, "X"), (False, "s")):
                some = [place for place in own if own[place] == is_broken]
                panels[-1].scatter(some, [-line] * len(some), 60, ORANGE if is_broken else GREY, marker=marker)
        panels[-1].set_yticks(-np.arange(len(marks)), [name[:24] for name in marks])
        panels[-1].set_ylim(0.4 - len(marks), 0.6)
        panels[-1].set_title("a cross: broken; a square: drifted", fontsize=9, loc="left")
    named = places[::-1][:: 1 + len(places) // MOST_LINES]
    panels[-1].set_xticks(named, [periods[k].name[-24:] for k in named], rotation=45, ha="right")
    return figure


def _marks(found: Findings) -> dict[str, dict[int, bool]]:
    """For some columns, the periods in which they drifted, and whether they were broken. The latest come first."""
    marks: dict[str, dict[int, bool]] = {}
    for place, period in reversed(list(enumerate(found.periods))):
        for drift in filter(None, [*period.drift, period.drift_of_predictions]):
            if drift.drifted:
                marks.setdefault(drift.column, {})[place] = drift.is_broken
    return dict(list(marks.items())[:MOST_MARKED])
