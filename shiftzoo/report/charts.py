"""The page's pictures, each as SVG in a data URL."""

from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from shiftzoo.report.analysis import REFERENCE, Comparison
from shiftzoo.report.evidence import Evidence
from shiftzoo.report.svg import BLUE, GREY, ORANGE, STYLE, svg_url

_COLOURS = {"better": BLUE, "worse": ORANGE, "": GREY}
_PLACE = ["algorithm", "test_domain", "trial", "score"]


def all_charts(comparison: Comparison, evidence: Evidence) -> dict[str, Any]:
    """The page's charts by name, as data URLs. `sensitivity` is a list of methods, each with its chart."""
    summary = comparison.summary
    scale, unit = (100, "accuracy, %") if evidence.task == "classification" else (1, "mean squared error")
    with matplotlib.rc_context(STYLE):
        return {
            "differences": _differences(summary, scale, unit),
            "trade_off": _trade_off(summary, scale, unit),
            "curves": _curves(evidence),
            "sensitivity": list(_sensitivity(comparison.trials, evidence.val_metric)),
        }


def _figure(height: float) -> Figure:
    return Figure((9.5, height), layout="constrained")


def _with_legend(figure: Figure, n_entries: int) -> str:
    figure.legend(loc="outside right upper", frameon=False, ncols=1 + n_entries // 18)
    return svg_url(figure)


def _differences(summary: pd.DataFrame, scale: int, unit: str) -> str | None:
    others = summary[(summary["algorithm"] != REFERENCE) & summary["difference"].notna()]
    if others.empty:
        return None
    figure = _figure(1.2 + 0.15 * len(others))
    for axes, (metric, part) in zip(figure.subplots(1, 2, sharey=True), others.groupby("metric"), strict=True):
        colours, places = part["finding"].map(_COLOURS).tolist(), -np.arange(len(part))
        axes.axvline(0, color="black", linewidth=0.8)
        axes.hlines(places, scale * part["difference_low"], scale * part["difference_high"], colours)
        axes.scatter(scale * part["difference"], places, c=colours, zorder=3)
        axes.set_yticks(places, part["algorithm"])
        title = "Average" if str(metric).endswith("avg") else "Worst group"
        axes.set(title=title, xlabel=f"difference from ERM in {unit.replace('%', 'points')}")
    return svg_url(figure)


def _trade_off(summary: pd.DataFrame, scale: int, unit: str) -> str:
    figure = _figure(4.2)
    axes = figure.subplots()
    for i, (method, part) in enumerate(summary.dropna(subset="value").groupby("algorithm", sort=False)):
        average, worst = scale * part["value"]
        (left, bottom), (right, top) = scale * part["low"], scale * part["high"]
        axes.plot([left, right, np.nan, average, average], [worst, worst, np.nan, bottom, top], f"C{i}", alpha=0.35)
        axes.scatter(average, worst, s=60, c=f"C{i}", marker="osD^v<>P"[i % 8], label=method, zorder=3)
    axes.set(xlabel=f"average {unit}", ylabel=f"worst group's {unit}")
    return _with_legend(figure, len(summary) // 2)


def _curves(evidence: Evidence) -> str:
    figure = _figure(4.2)
    axes = figure.subplots()
    for i, method in enumerate(evidence.methods):
        points = [point for result in evidence.results if result.method == method for point in result.curve]
        mean = pd.DataFrame(points, columns=["epoch", "score"], dtype=float).groupby("epoch")["score"].mean()
        if len(mean):
            axes.plot(mean, marker="osD^v<>P"[i % 8], markersize=3 if len(mean) > 1 else 8, label=method)
    axes.set(xlabel="epoch", ylabel=f"validation {evidence.val_metric.removeprefix('test ')}")
    return _with_legend(figure, len(evidence.methods))


def _sensitivity(trials: pd.DataFrame, metric: str) -> Iterator[tuple[str, str]]:
    for method, part in trials.groupby("algorithm", sort=False):
        numeric = part.drop(columns=_PLACE).apply(pd.to_numeric, errors="coerce").astype(float)
        means = numeric.assign(score=part["score"]).groupby(part["trial"]).mean()
        varied = [name for name in numeric if means[name].nunique() > 1][:5]
        if not varied:
            continue
        width = min(9.5, 0.9 + 2.2 * len(varied))
        figure = Figure((width, 2.1))
        margins = {"left": 0.85 / width, "right": 1 - 0.1 / width, "bottom": 0.24, "top": 0.95, "wspace": 0.12}
        panels = figure.subplots(1, len(varied), sharey=True, squeeze=False, gridspec_kw=margins)[0]
        for axes, name in zip(panels, varied, strict=True):
            values = means[name]
            least = values[values > 0].min()
            spans_decades = values.min() >= 0 and values.max() > 20 * least
            shown = np.log10(values.clip(lower=least / 10)) if spans_decades else values
            axes.scatter(shown, means["score"], s=18, color=_COLOURS["better"])
            axes.locator_params(nbins=4)
            axes.set_xlabel(f"log10 {name}" if spans_decades else str(name))
        panels[0].set_ylabel(metric)
        yield str(method), svg_url(figure)
