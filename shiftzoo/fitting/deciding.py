"""The threshold between two classes, and what other thresholds would give.

A fold's models have trained on other domains than the final ones, and so can predict a far higher or lower level. A
threshold that was set on their probabilities would then flag other rows than it was meant to. So all thresholds go by
the `levelled` probabilities: the held-out ones under the final weights, with each fold's log odds shifted until its
models have the final blend's mean over the rows of all its domains. Of what they miss about the level of the held-out
domains, that removes as much as those domains' share of the rows.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, effective_size
from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import Rows
from shiftzoo.data.folds import Folds
from shiftzoo.evaluation.decision_rule import decision_figures
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import wilson
from shiftzoo.evaluation.metrics.inputs import ratio
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.thresholds import tally_at
from shiftzoo.fitting.blending import BlendWeights, OutOfFold, blended, tilted
from shiftzoo.fitting.estimate import Parts
from shiftzoo.predictors.base import Predictor

LEVEL_ROWS = 1000
"""On how many rows a fold's level is compared with the final one."""
RECALLS = (0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)
"""The table's thresholds are round numbers near those that give these recalls, so it suits a rare class too."""
LEAST_EVENTS = 10
"""The rows of a class that a domain needs, for its recall or its specificity to count as the least."""


@dataclass(frozen=True)
class Thresholds:
    """What is set on the levelled probabilities."""

    levelled: Floats
    """Held-out rows x classes."""
    final: list[float] | None
    """The model's `decision_weights`."""
    by_fold: list[BlendWeights]
    """Under `--decide`, how each fold is decided by the threshold that the other folds set. Otherwise it is empty."""

    @classmethod
    def of(
        cls,
        held_out: OutOfFold,
        in_domain: OutOfFold,
        folds: Folds,
        weights: Floats,
        headline: Headline,
        final: Predictor,
        train: Rows,
    ) -> "Thresholds":
        """For the `final` blend, which has these `weights` and was fitted to the rows `train`."""
        levelled, familiar, factors = blended(weights, held_out.values), blended(weights, in_domain.values), []
        for fold, is_out, is_in in zip(folds.each, held_out.masks(), in_domain.masks(), strict=True):
            # A fold's validation rows stand for the rows that it trained on.
            worth = np.r_[np.ones(len(fold.held_out)), np.full(len(fold.val), 1 + len(fold.train) / len(fold.val))]
            some = stream(0, "level").choice(len(worth), LEVEL_ROWS, p=worth / worth.sum())
            values = np.concatenate([levelled[is_out], familiar[is_in]])[some]
            level = final.predict_encoded(train.take(np.r_[fold.held_out, fold.val][some])).values.mean(0)
            factors.append(_factors_to_level(values, level))
            levelled[is_out] = tilted(levelled[is_out], factors[-1])

        def tuned_on(mask: Any) -> list[float] | None:
            return headline.tuned_decision_weights(held_out.dataset, held_out.take(mask).rows, levelled[mask])

        by_fold = []
        if held_out.dataset.decide:
            for own, mask in zip(factors, held_out.masks(), strict=True):
                by_fold.append(BlendWeights(weights, list(own * (tuned_on(~mask) or 1))))
        return cls(levelled, tuned_on(held_out.folds >= 0), by_fold)


def _factors_to_level(probabilities: Floats, level: Floats) -> Floats:
    """The factors under which the mean of the `tilted` probabilities is `level`."""
    factors = np.ones(len(level))
    for _ in range(50):
        factors *= level / tilted(probabilities, factors).mean(0)
    return factors


def threshold_table(held_out: Outcomes, thresholds: Thresholds, parts: Parts) -> list[dict[str, Any]]:
    """What follows from flagging the rows whose levelled risk is above some thresholds, and the model's own."""
    rows = replace(held_out, values=thresholds.levelled)
    positive, weights = rows.readout.positive, rows.weights
    risks, is_event = rows.values[:, positive], rows.y == positive
    if is_event.all() or not is_event.any():
        return []
    exact = np.quantile(risks[is_event], 1 - np.array(RECALLS))
    chosen = [thresholds.final[1 - positive]] if thresholds.final else []
    digits = 2 if np.ptp(exact) > 0.2 * exact.max() else 4
    cuts = np.unique([float(f"{cut:.{digits}g}") for cut in exact] + chosen)
    cuts = cuts[(cuts > 0) & (cuts < 1)]

    figures = decision_figures(tally_at(cuts, rows.inputs(rows.one_group, 1), positive))
    recall, precision, flagged, false_alarms = (
        figures[key] for key in ("recall", "precision", "flagged", "false_alarms")
    )
    rate, odds = np.average(is_event, weights=weights), cuts / (1 - cuts)
    n_draws = effective_size(np.bincount(rows.unit_numbers, weights))
    least = np.fmin(_least_recalls(cuts, rows, parts), _least_recalls(cuts, held_out, parts))
    with np.errstate(all="ignore"):  # a threshold may flag no row, or all
        columns = {
            "threshold": cuts,
            "flagged": flagged,
            "recall": recall,
            "recall_interval": wilson(recall, rate * n_draws).T,
            "least_recall": least[:, positive],
            "specificity": figures["specificity"],
            "least_specificity": least[:, 1 - positive],
            "precision": precision,
            "precision_interval": wilson(precision, flagged * n_draws).T,
            "npv": 1 - figures["misses"] / (1 - flagged),
            "net_benefit": rate * recall - odds * false_alarms,
            "net_benefit_of_all": rate - odds * (1 - rate),
        }
    return [{name: values[i].tolist() for name, values in columns.items()} for i in range(len(cuts))]


def _least_recalls(cuts: Floats, rows: Outcomes, parts: Parts) -> Floats:
    """Thresholds x classes: the class's least recall among the parts that have enough rows of it."""
    n_parts = len(parts.rows)
    part_of = parts.numbers(len(rows), others=n_parts)
    tally = tally_at(cuts, rows.inputs(part_of, n_parts + 1), rows.readout.positive)
    counts = np.bincount(2 * part_of + rows.y, minlength=2 * n_parts + 2).reshape(-1, 2)
    return np.asarray(np.fmin.reduce(ratio(tally.hits, tally.true * (counts >= LEAST_EVENTS))[:, :n_parts], 1))
