"""The shape of a model's errors on labelled rows: its confusion or its residuals, and its calibration."""

from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes

N_BINS, ROWS_IN_A_BIN, MOST_CLASSES = 10, 20, 100


def errors_of(rows: Outcomes) -> dict[str, Any]:
    """For classes and labels: `confusion` and `calibration`. For numbers: `residuals` and `calibration`."""
    decided, weights = rows.readout.decided(rows.values), rows.weights
    if rows.y.dtype.kind == "f":
        residuals = rows.y - decided
        counts, edges = np.histogram(residuals.clip(*np.quantile(residuals, [0.002, 0.998])), 30)
        spread = dict(zip(("5%", "50%", "95%"), np.quantile(residuals, [0.05, 0.5, 0.95]).tolist(), strict=True))
        found = {
            "mean": np.average(residuals, weights=weights),
            **spread,
            "counts": counts.tolist(),
            "edges": edges.tolist(),
        }
        return {"residuals": found, "calibration": calibration(decided, rows.y, weights, "the target")}
    names = list(rows.readout.names)
    if rows.y.ndim == 2:
        known = rows.y >= 0
        tables = {
            name: _counts(rows.y[known[:, k], k], decided[known[:, k], k], ["no", "yes"])
            for k, name in enumerate(names)
        }
        of_cells = np.broadcast_to(weights[:, None], known.shape)[known]
        return {"confusion": tables, "calibration": calibration(rows.values[known], rows.y[known], of_cells, "a yes")}
    if len(names) == 2:
        curve = calibration(rows.values[:, 1], rows.y, weights, f"'{names[1]}'")
    else:
        curve = calibration(rows.values[np.arange(len(rows)), decided], decided == rows.y, weights, "being right")
    return {"confusion": {"": _counts(rows.y, decided, names)}, "calibration": curve}


def calibration(predicted: Floats, happened: Any, weights: Floats, subject: str) -> dict[str, Any]:
    """What was `predicted` and what happened in bins of equal size, and their mean distance as the `error`."""
    n_bins = int(np.clip(len(predicted) // ROWS_IN_A_BIN, 1, N_BINS))
    bins = np.quantile(predicted, np.arange(1, n_bins) / n_bins).searchsorted(predicted)
    totals = np.bincount(bins, weights)
    means = [np.bincount(bins, weights * values)[totals > 0] / totals[totals > 0] for values in (predicted, happened)]
    return {
        "subject": subject,
        "predicted": means[0].tolist(),
        "observed": means[1].tolist(),
        "error": float(np.average(np.abs(means[0] - means[1]), weights=totals[totals > 0])),
        "mean_predicted": float(np.average(predicted, weights=weights)),
        "mean_observed": float(np.average(happened, weights=weights)),
    }


def row_losses(rows: Outcomes, headline: Headline) -> tuple[Floats, str]:
    """Each row's loss, and its name: the headline's own if that is a mean over rows, and else the squared error."""
    own = {"accuracy": "error rate", "log_loss": "log loss", "brier": "Brier score", "mae": "absolute error"}
    squared = ("mse", "squared error") if rows.y.dtype.kind == "f" else ("brier", own["brier"])
    metric, title = (headline.metric, own[headline.metric]) if headline.metric in own else squared
    alike = Outcomes(rows.readout, rows.values, rows.y, np.ones(len(rows)))
    scores = alike.scores(Headline(metric, False), np.arange(len(rows)), len(rows))
    return 1 - scores if metric == "accuracy" else scores, title


def _counts(y: Any, decided: Any, names: list[str]) -> dict[str, Any]:
    """Rows for the labels, and columns for the predictions. Of very many classes, the rarest count as one."""
    common = np.sort(np.argsort(-np.bincount(y, minlength=len(names)), kind="stable")[:MOST_CLASSES])
    place = np.full(len(names), len(common))
    place[common] = np.arange(len(common))
    shown = [names[k] for k in common] + (["(others)"] if len(common) < len(names) else [])
    counts = np.bincount(place[y] * len(shown) + place[decided], minlength=len(shown) ** 2)
    return {"classes": shown, "counts": counts.reshape(len(shown), -1).tolist()}
