"""The pictures of an evaluation's page, each as SVG in a data URL."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from shiftzoo.monitoring.drift import LARGE_DISTANCE
from shiftzoo.report.svg import STYLE, svg_url

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#666666"
MOST_LINES, MOST_CLASSES = 30, 15

Found = dict[str, Any]


def evaluation_charts(found: Found, groups: list[Found]) -> dict[str, str]:
    """Those that there is something to show in, by name. `groups` are in the order to show."""
    wanted = {
        "groups": any(np.isfinite([group["score"], group["estimate"]]).any() for group in groups)
        and (lambda: _groups(found, groups)),
        "errors": "calibration" in found and (lambda: _errors(found)),
        "why": "total" in (found["why"] or ()) and (lambda: _why(found["why"])),
        "drift": found["drift"] and (lambda: _drift(found["drift"][:MOST_LINES])),
        "periods": len(found["periods"]) > 1 and (lambda: _periods(found)),
    }
    with matplotlib.rc_context(STYLE):
        return {name: svg_url(draw()) for name, draw in wanted.items() if draw}


def _lines(names: list[str], **options: Any) -> tuple[Figure, Any, Any]:
    """A figure with a line for each name, its axes, and the lines' places."""
    figure, places = Figure((9.5, 1.1 + 0.25 * len(names)), layout="constrained"), -np.arange(len(names))
    axes = figure.subplots(**options)
    np.ravel(axes)[0].set_yticks(places, [name[:50] for name in names])
    np.ravel(axes)[0].set_ylim(0.5 - len(names), 0.5)
    return figure, axes, places


def _column(parts: list[Found], name: str) -> Any:
    return np.array([part[name] for part in parts], float)


def _shows_estimates(found: Found) -> bool:
    """Estimates share an axis with the scores only if they are of the same metric."""
    return bool(found["estimator"]) and (found["estimator"]["metric"] == found["metric"] or not found["labelled"])


def _baseline(found: Found) -> tuple[float | None, str]:
    """The held-out score of the metric that is drawn, and that metric."""
    if _shows_estimates(found):
        return found["estimator"]["held_out"], found["estimator"]["metric"]
    return found["held_out"] and found["held_out"]["score"], found["metric"]


def _groups(found: Found, groups: list[Found]) -> Figure:
    groups, (before, metric) = groups[:MOST_LINES], _baseline(found)
    figure, axes, places = _lines([group["group"] for group in groups])
    if found["labelled"]:
        axes.hlines(places, _column(groups, "low"), _column(groups, "high"), BLUE)
        axes.scatter(_column(groups, "score"), places, c=BLUE, zorder=3, label="with labels")
    if _shows_estimates(found):
        axes.scatter(_column(groups, "estimate"), places, c=ORANGE, marker="x", label="estimated")
    if before is not None:
        axes.axvline(before, color=GREY, linestyle="--", label="held out")
    axes.set_xlabel(metric)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _errors(found: Found) -> Figure:
    figure = Figure((9.5, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    if residuals := found.get("residuals"):
        left.stairs(residuals["counts"], residuals["edges"], fill=True, color=BLUE)
        left.axvline(0, color="black", linewidth=0.8)
        left.set(title="Residuals", xlabel="label minus prediction", ylabel="rows")
    else:
        tables = list(found["confusion"].values())
        counts, names = np.sum([table["counts"] for table in tables], 0), [name[:15] for name in tables[0]["classes"]]
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        left.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
        left.set(
            title="Confusion" + (", all labels together" if len(tables) > 1 else ""),
            xlabel="prediction",
            ylabel="label",
        )
        if len(names) <= MOST_CLASSES:
            left.set_xticks(range(len(names)), names, rotation=45 * (len(names) > 4))
            left.set_yticks(range(len(names)), names)
            for (row, column), count in np.ndenumerate(counts):
                colour = "white" if shares[row, column] > 0.6 else "black"
                left.text(column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize=8)
    curve = found["calibration"]
    ends = [min(both := curve["predicted"] + curve["observed"]), max(both)] if residuals else [0, 1]
    right.plot(ends, ends, color=GREY, linestyle="--")
    right.plot(curve["predicted"], curve["observed"], "o-", color=BLUE)
    what = "mean prediction" if residuals else f"predicted chance of {curve['subject'][:30]}"
    right.set(title="Calibration", xlabel=what, ylabel="what happened")
    return figure


def _why(why: Found) -> Figure:
    names = {
        "leaving_inputs": "inputs that only the source had",
        "relation": "a changed relation to the label",
        "new_inputs": "inputs that were rare in the source",
        "total": "all together",
    }
    figure, axes, places = _lines(list(names.values()))
    values, lows, highs = np.array([why[name] for name in names]).T
    axes.barh(places, values, color=[BLUE, ORANGE, BLUE, GREY], alpha=0.7)
    axes.hlines(places, lows, highs, "black")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel(f"change in the {why['loss']}")
    return figure


def _drift(columns: list[Found]) -> Figure:
    figure, (left, right), places = _lines([column["column"] for column in columns], ncols=2, sharey=True)
    left.barh(places, _column(columns, "size"), color=[ORANGE if column["drifted"] else GREY for column in columns])
    left.axvline(LARGE_DISTANCE, color="black", linewidth=0.8, linestyle="--")
    left.set(xlabel="size of the change", xlim=(0, 1))
    right.barh(places, np.nan_to_num(_column(columns, "reliance")), color=BLUE)
    right.set_xlabel("share of the model's reliance")
    return figure


def _periods(found: Found) -> Figure:
    periods, (before, metric) = found["periods"], _baseline(found)
    figure, places = Figure((9.5, 4.2), layout="constrained"), np.arange(len(periods))
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    if found["labelled"]:
        above.vlines(places, _column(periods, "low"), _column(periods, "high"), BLUE, alpha=0.5)
        above.plot(places, _column(periods, "score"), "o-", color=BLUE, label="with labels")
    if _shows_estimates(found):
        above.plot(places, _column(periods, "estimate"), "x-", color=ORANGE, label="estimated")
    if before is not None:
        above.axhline(before, color=GREY, linestyle="--", label="held out")
        figure.legend(loc="outside right upper", frameon=False)
    above.set_ylabel(metric)
    below.bar(places, [len(period["drifted"]) for period in periods], color=ORANGE)
    below.set_ylabel("drifted")
    below.locator_params(axis="y", integer=True)
    below.set_xticks(places, [period["period"] for period in periods], rotation=45, ha="right")
    return figure
