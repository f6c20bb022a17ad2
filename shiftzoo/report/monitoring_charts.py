"""The pictures of an evaluation's page, each as SVG in a data URL."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from shiftzoo.evaluation.errors import Errors
from shiftzoo.monitoring.drift import LARGE_DISTANCE, ColumnDrift, drifted_in
from shiftzoo.monitoring.findings import Findings, Group
from shiftzoo.report.monitoring_words import loss_title
from shiftzoo.report.svg import BLUE, GREY, ORANGE, STYLE, svg_url

MOST_LINES, MOST_CLASSES = 30, 15


def evaluation_charts(found: Findings, groups: list[Group]) -> dict[str, str]:
    """Those that there is something to show in, by name. `groups` are in the order to show."""
    figures = {}
    with matplotlib.rc_context(STYLE):
        if np.isfinite([[group.score, group.estimate] for group in groups]).any():
            figures["groups"] = _groups(found, groups[:MOST_LINES])
        if found.errors:
            figures["errors"] = _errors(found.errors)
        if found.terms:
            figures["why"] = _why(found)
        if found.drift:
            figures["drift"] = _drift(found.drift[:MOST_LINES])
        if len(found.periods) > 1:
            figures["periods"] = _periods(found)
        return {name: svg_url(figure) for name, figure in figures.items()}


def _lines(names: list[str], **options: Any) -> tuple[Figure, Any, Any]:
    """A figure with a line for each name, its axes, and the lines' places."""
    figure, places = Figure((9.5, 1.1 + 0.25 * len(names)), layout="constrained"), -np.arange(len(names))
    axes = figure.subplots(**options)
    figure.axes[0].set_yticks(places, [name[:50] for name in names])
    figure.axes[0].set_ylim(0.5 - len(names), 0.5)
    return figure, axes, places


def _series(found: Findings, parts: Sequence[Group]) -> tuple[Any, Any, float | None, str]:
    """What to draw of `parts`: the scores with their two ends, the estimates, the held-out score, and the metric.

    Estimates share an axis with the scores only if they are of the same metric, and are otherwise None.
    """
    *scores, estimates = np.array([[part.score, part.low, part.high, part.estimate] for part in parts]).T
    estimator = found.estimator
    if estimator and (estimator.metric == found.metric or not found.labelled):
        return scores, estimates, estimator.held_out_score, estimator.metric.title
    return scores, None, found.held_out.score if found.held_out else None, found.metric.title


def _groups(found: Findings, groups: list[Group]) -> Figure:
    (scores, lows, highs), estimates, before, metric = _series(found, groups)
    figure, axes, places = _lines([group.name for group in groups])
    if found.labelled:
        axes.hlines(places, lows, highs, BLUE)
        axes.scatter(scores, places, c=BLUE, zorder=3, label="with labels")
    if estimates is not None:
        axes.scatter(estimates, places, c=ORANGE, marker="x", label="estimated")
    if before is not None:
        axes.axvline(before, color=GREY, linestyle="--", label="held out")
    axes.set_xlabel(metric)
    figure.legend(loc="outside right upper", frameon=False)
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
    left.axvline(LARGE_DISTANCE, color="black", linewidth=0.8, linestyle="--")
    left.set(xlabel="size of the change", xlim=(0, 1))
    right.barh(places, [column.reliance or 0 for column in columns], color=BLUE)
    right.set_xlabel("share of the model's reliance")
    return figure


def _periods(found: Findings) -> Figure:
    periods = found.periods
    (scores, lows, highs), estimates, before, metric = _series(found, periods)
    figure, places = Figure((9.5, 4.2), layout="constrained"), np.arange(len(periods))
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    if found.labelled:
        above.vlines(places, lows, highs, BLUE, alpha=0.5)
        above.plot(places, scores, "o-", color=BLUE, label="with labels")
    if estimates is not None:
        above.plot(places, estimates, "x-", color=ORANGE, label="estimated")
    if before is not None:
        above.axhline(before, color=GREY, linestyle="--", label="held out")
        figure.legend(loc="outside right upper", frameon=False)
    above.set_ylabel(metric)
    below.bar(places, [len(drifted_in(period.drift)) for period in periods], color=ORANGE)
    below.set_ylabel("drifted")
    below.locator_params(axis="y", integer=True)
    below.set_xticks(places, [period.name for period in periods], rotation=45, ha="right")
    return figure
