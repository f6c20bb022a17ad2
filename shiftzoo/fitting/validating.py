"""The figures of a fit's validation page, from the blend's predictions for the rows that its folds held out."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.dataset import Dataset
from shiftzoo.evaluation.errors import calibration_curve
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.validation import discrimination, one_against_rest, share_saved, validation_of
from shiftzoo.fitting.estimate import Parts

MOST_GROUPS = 30
"""A reported field or a target with more values than this gets no figures for each."""
RECALLS = (0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)
"""The table's thresholds are round numbers near those that give these recalls, so it suits a rare class too."""
LEAST_EVENTS = 10
"""That a domain needs for its recall to count in the table's range."""


def validation(dataset: Dataset, rows: Outcomes, parts: Parts) -> dict[str, Any]:
    """Discrimination and calibration over `all` rows, in each of the `parts` and in other `groups`; and the curves."""
    is_ratio = rows.task != "regression" or bool(rows.y.min() >= 0 and rows.decisions.mean() > 0)
    groups: dict[str, Outcomes] = {}
    for field in rows.fields:
        codes, names = rows.groups([field])
        is_part = parts.unit == "domain" and [field] == dataset.domain_fields
        if not is_part and 1 < len(names) <= MOST_GROUPS:
            groups |= {name: rows.take(codes == k) for k, name in enumerate(names)}
    if 2 < len(rows.readout.names) <= MOST_GROUPS:
        groups |= {f"class {name}": one_against_rest(rows, k) for k, name in enumerate(rows.readout.names)}
    found = {
        "is_ratio": is_ratio,
        "all": asdict(validation_of(rows, is_ratio)),
        "parts": {name: asdict(validation_of(rows.take(part), is_ratio)) for name, part in parts.rows.items()},
        "groups": {name: asdict(validation_of(own, is_ratio)) for name, own in groups.items()},
        "calibration": asdict(calibration_curve(rows)),
    }
    if dataset.positive_name is not None:
        risks, is_event = rows.values[:, dataset.positive], rows.y == dataset.positive
        cuts = np.r_[-1, np.quantile(risks, np.linspace(0, 1, 101))]
        flagged = _flagged(risks, is_event, rows.weights, cuts)
        if is_event.any() and not is_event.all():
            found["roc"] = (flagged / flagged[:, :1]).round(4).tolist()
    return found


def standing(rows: Outcomes, constant: Floats, parts: list[Ints], headline: Headline) -> dict[str, Any]:
    """How the model fares beside the constant, whose predictions for the same rows are `constant`.

    loss, saved:  the loss that suits the metric, and the share of the constant's that is saved, with its interval.
    wins:         in how many of the `parts` that loss is less than the constant's.
    ranks:        whether the model orders the rows within the parts clearly better than chance.
    """
    loss = headline.metric if headline.metric in ("mae", "poisson_deviance") else "mse"
    loss = loss if rows.task == "regression" else "brier"
    ours, theirs = rows.losses(loss), replace(rows, values=constant).losses(loss)
    ranks = np.full(rows.values.shape, 0.5)
    for part in parts:
        places = pd.DataFrame(rows.values[part]).rank().to_numpy().reshape(ranks[part].shape)
        ranks[part] = (places - 0.5) / len(part)
    return {
        "loss": loss,
        "saved": share_saved(ours, theirs, rows),
        "wins": sum(bool(rows.weights[part] @ (theirs - ours)[part] > 0) for part in parts),
        "ranks": discrimination(replace(rows, values=ranks)).low > (0 if rows.task == "regression" else 0.5),
    }


def accuracy_tells(rows: Outcomes, constant: Floats) -> bool:
    """Whether the model clearly makes fewer mistakes than the constant, and by a margin that shows in the accuracy."""
    ours, theirs = rows.losses("accuracy"), replace(rows, values=constant).losses("accuracy")
    return share_saved(ours, theirs, rows).low > 0.05


def thresholds(rows: Outcomes, parts: Parts) -> list[dict[str, Any]]:
    """For two classes: what follows from flagging the rows whose risk is above each of some thresholds."""
    positive, weights = rows.readout.positive, rows.weights
    risks, is_event = rows.values[:, positive], rows.y == positive
    if is_event.all() or not is_event.any():
        return []
    exact = np.quantile(risks[is_event], 1 - np.array(RECALLS))
    cuts = np.unique([float(f"{cut:.{2 if np.ptp(exact) > 0.2 * exact.max() else 4}g}") for cut in exact])
    cuts = cuts[(cuts > 0) & (cuts < 1)]
    false_alarms, hits = _flagged(risks, is_event, weights, cuts) / weights.sum()
    rate, large = (
        np.average(is_event, weights=weights),
        [part for part in parts.rows.values() if is_event[part].sum() >= LEAST_EVENTS],
    )
    recalls = [
        _flagged(risks[own], is_event[own], weights[own], cuts)[1] / (weights[own] @ is_event[own]) for own in large
    ]
    odds = cuts / (1 - cuts)
    table = pd.DataFrame({"threshold": cuts, "flagged": hits + false_alarms, "recall": hits / rate})
    table["specificity"] = 1 - false_alarms / (1 - rate)
    table["precision"] = hits / table["flagged"]
    table["npv"] = (1 - rate - false_alarms) / (1 - table["flagged"])
    table["net_benefit"] = hits - odds * false_alarms
    table["net_benefit_of_all"] = rate - odds * (1 - rate)
    table["least_recall"] = np.min(recalls, 0) if recalls else np.nan
    return [{str(name): value for name, value in row.items()} for row in table.to_dict("records")]


def _flagged(risks: Floats, is_event: Any, weights: Floats, cuts: Floats) -> Floats:
    """Two rows: the weight of the other rows, and of the events, whose risk is above each of the `cuts`."""
    return np.asarray(np.stack([weights * ~is_event, weights * is_event]) @ (risks[:, np.newaxis] > cuts))
