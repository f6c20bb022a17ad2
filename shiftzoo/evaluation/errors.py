"""The shape of a model's errors on labelled rows: its confusion or its residuals, and its calibration."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes

N_BINS, ROWS_IN_A_BIN, MOST_CLASSES = 10, 20, 100


@dataclass(frozen=True)
class Confusion:
    """`counts` has a row for each label, and a column for each prediction."""

    classes: list[str]
    counts: list[list[int]]


@dataclass(frozen=True)
class Residuals:
    """Labels less predictions: their mean, some quantiles by their level, and a histogram."""

    mean: float
    quantiles: dict[str, float]
    counts: list[int]
    edges: list[float]


@dataclass(frozen=True)
class CalibrationCurve:
    """What was `predicted` of the `subject` and what was `observed`, in bins of equal size and over all rows."""

    subject: str
    predicted: list[float]
    observed: list[float]
    error: float
    """The mean distance between the two."""
    mean_predicted: float
    mean_observed: float


@dataclass(frozen=True)
class Errors:
    """The shape of a model's errors."""

    confusion: dict[str, Confusion]
    """A table for each yes/no label, or one without a name for classes. Numbers have `residuals` instead."""
    residuals: Residuals | None
    calibration: CalibrationCurve
    decisions: dict[str, float] | None = None
    """For two classes: the recall, the precision and the like."""


def errors_of(rows: Outcomes) -> Errors:
    """Those of some labelled rows."""
    decided, names, curve = rows.decisions, list(rows.readout.names), calibration_curve(rows)
    if rows.task == "regression":
        residuals = rows.y - decided
        low, high = np.quantile(residuals, [0.002, 0.998])
        margin = 1e-9 * max(-low, high)  # so that equal residuals of any size have bins
        counts, edges = np.histogram(residuals.clip(low, high), 30, (low - margin, high + margin))
        quantiles = {f"{level:.0%}": np.quantile(residuals, level) for level in (0.05, 0.5, 0.95)}
        found = Residuals(np.average(residuals, weights=rows.weights), quantiles, counts.tolist(), edges.tolist())
        return Errors({}, found, curve)
    if rows.task == "multilabel":
        known = rows.y >= 0
        tables = {
            name: _confusion(rows.y[known[:, k], k], decided[known[:, k], k], ["no", "yes"])
            for k, name in enumerate(names)
        }
        return Errors(tables, None, curve)
    return Errors(
        {"": _confusion(rows.y, decided, names)}, None, curve, rows.decision_figures() if len(names) == 2 else None
    )


def predicted_and_observed(rows: Outcomes) -> tuple[Floats, Any, str]:
    """What a model's calibration is judged on, and words for that. With several labels, each known one is an item."""
    if rows.task == "regression":
        return rows.decisions, rows.y, "the target"
    if rows.task == "multilabel":
        return rows.values[rows.y >= 0], rows.y[rows.y >= 0], "a yes"
    if len(rows.readout.names) > 2:
        return confidences(rows), rows.decisions == rows.y, "being right"
    positive = rows.readout.positive
    return rows.values[:, positive], rows.y == positive, f"'{rows.readout.names[positive]}'"


def confidences(rows: Outcomes) -> Any:
    """The probability of each row's decision, or the mean of those of its yes/no labels."""
    if rows.task == "multilabel":
        return np.where(rows.decisions, rows.values, 1 - rows.values).mean(1)
    return rows.values[np.arange(len(rows)), rows.decisions]


def loss_name(headline: Headline, task: str) -> str:
    """The metric that gives a row its loss: the headline if that is a mean over rows, and else the squared error."""
    if headline.score.row_loss:
        return headline.metric
    return "mse" if task == "regression" else "brier"


def row_losses(rows: Outcomes, headline: Headline) -> Floats:
    """Each row's loss, by the metric of `loss_name`."""
    return rows.losses(loss_name(headline, rows.task))


def calibration_curve(rows: Outcomes) -> CalibrationCurve:
    """That of some labelled rows."""
    predicted, observed, subject = predicted_and_observed(rows)
    weights = rows.weights.repeat((rows.y >= 0).sum(1)) if rows.task == "multilabel" else rows.weights
    n_bins = np.clip(len(predicted) // ROWS_IN_A_BIN, 1, N_BINS)
    bins = np.quantile(predicted, np.arange(1, n_bins) / n_bins).searchsorted(predicted)
    totals, *sums = (np.bincount(bins, weights * values) for values in (1, predicted, observed))
    is_used = totals > 0
    means = np.array(sums)[:, is_used] / totals[is_used]
    error = np.average(np.abs(means[0] - means[1]), weights=totals[is_used])
    overall = (np.average(values, weights=weights) for values in (predicted, observed))
    return CalibrationCurve(subject, means[0].tolist(), means[1].tolist(), error, *overall)


def _confusion(y: Any, decided: Any, names: list[str]) -> Confusion:
    """Of very many classes, the rarest count as one."""
    common = np.sort(np.argsort(-np.bincount(y, minlength=len(names)), kind="stable")[:MOST_CLASSES])
    place = np.full(len(names), len(common))
    place[common] = np.arange(len(common))
    shown = [names[k] for k in common] + (["(others)"] if len(common) < len(names) else [])
    counts = np.bincount(place[y] * len(shown) + place[decided], minlength=len(shown) ** 2)
    return Confusion(shown, counts.reshape(len(shown), -1).tolist())
