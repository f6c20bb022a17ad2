"""What `fit` would have kept and found of a model of which there is only a table of held-out predictions."""

import dataclasses
import os
from functools import cached_property
from typing import Any

import numpy as np

from shiftzoo.config import Config
from shiftzoo.core.arrays import Floats
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.folds import Fold, Folds, folds_of
from shiftzoo.data.periods import periods_of
from shiftzoo.evaluation.decision_rule import rule_for
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.fitting.blending import BlendWeights, OutOfFold
from shiftzoo.fitting.columns import column_report
from shiftzoo.fitting.deciding import Thresholds
from shiftzoo.fitting.estimate import by_fold, parts_of
from shiftzoo.fitting.findings import FitEvidence
from shiftzoo.fitting.imitation import imitated_reliance
from shiftzoo.fitting.like_domains import like_domains
from shiftzoo.fitting.past_table import read_past
from shiftzoo.options import PastOptions
from shiftzoo.predictors.given import GivenPredictor
from shiftzoo.predictors.reference import MOST_HELD_OUT, Reference, reference_of, some_rows
from shiftzoo.predictors.schema import describe
from shiftzoo.runs.record import Setup, make_record
from shiftzoo.runs.settings import Settings, lasting_settings

_WEIGHTS = {"constant": 0.0, "model": 1.0}


class StandIn:
    """The model whose past predictions are in `data`, which is a path or a DataFrame."""

    def __init__(self, data: Any, settings: Settings, options: PastOptions) -> None:
        self._settings = settings
        config, dataset, columns = read_past(data, Config(**settings), options.prediction)
        headline = Headline(Headline.named(options.metric, dataset.task).metric).about(dataset)
        self.config = dataclasses.replace(config, model="given", val_metric=headline.column)
        dataset, train = dataclasses.replace(dataset, decide=rule_for(options.decide, dataset)), dataset.splits["train"]
        model = GivenPredictor(lasting_settings(self.config), describe(dataset, dataset), {"columns": columns})
        values = model.predict_encoded(train).values

        self._folds = _folds(config, dataset)
        positions = np.concatenate([fold.held_out for fold in self._folds.each])
        self.rows = train.take(positions)
        """Those that count, one fold after another."""
        held_out = _beside_constant(dataset, self._folds, self.rows, values[positions])
        parts, thresholds = parts_of(held_out, self._folds), _thresholds(held_out, headline)
        if self._folds.kind == "time":
            parts = dataclasses.replace(parts, unit="period")
        decision_weights = thresholds.final if thresholds else None
        splits = {"train": train, "val": self.rows}
        self.dataset = dataclasses.replace(dataset, splits=splits, decision_weights=decision_weights)
        self._evidence = FitEvidence(
            self.dataset, held_out, held_out, parts, headline, _WEIGHTS, thresholds, is_fixed=True
        )
        self.predictor = model.like(model, model.state, decision_weights=decision_weights)

    @property
    def _setup(self) -> Setup:
        return Setup(self.config, self.dataset, self.dataset, ["val"], self.dataset.cells)

    @property
    def record(self) -> dict[str, Any]:
        """What a run's `config.json` would hold."""
        location = self.config.dataset
        absolute = {"dataset": os.path.abspath(location)} if os.path.exists(location) else {}  # noqa: PTH100, PTH110
        return make_record(self._setup, self._settings) | absolute

    @cached_property
    def reference(self) -> Reference:
        """The model learned from none of its rows."""
        evidence = self._evidence
        judged = by_fold(evidence.held_out, evidence.deciding, judged=True) if self.dataset.decide else None
        parts = evidence.parts.numbers(len(self.rows), others=-1)
        reference = reference_of(
            self._setup, {"val": evidence.values}, self.predictor.features, parts=parts, judged_values=judged
        )
        return dataclasses.replace(
            reference,
            training_keys=np.zeros(0, np.int64),
            reliance=self._reliance,
            goes_by_ranking=evidence.goes_by_ranking and not self.dataset.decide,
        )

    @property
    def held_out_rows(self) -> Rows:
        """Those of the `reference`."""
        return self.rows.take(some_rows(len(self.rows), MOST_HELD_OUT))

    def found(self) -> dict[str, Any]:
        """The figures of its validation page, as in a fit's summary."""
        return self._evidence.findings(self.predictor) | {
            "is_given": True,
            "columns": column_report(self.dataset, self._reliance),
            "effects": [],
            "folds": {"kind": self._folds.kind, "sentence": self._folds.sentence()},
            "references": ["constant"],
            "like_domains": like_domains(self.dataset),
        }

    @cached_property
    def _reliance(self) -> dict[str, float | None]:
        return imitated_reliance(self.rows, self._evidence.values)


def _folds(config: Config, dataset: Dataset) -> Folds:
    """Nothing is trained, so every period is one, and a subject may be in several."""
    train = dataset.splits["train"]
    if dataset.times is not None:
        weights = dataset.weights_of(train)
        pool = np.arange(len(train)) if weights is None else np.flatnonzero(weights)
        periods, names = periods_of(dataset.times[train.ids[pool]], dataset.times_are_dates)
        if len(names) > 1:
            each = [Fold(name, pool[periods != k], pool[:0], pool[periods == k]) for k, name in enumerate(names)]
            return Folds("time", each, [])
    return folds_of(config, dataclasses.replace(dataset, units=None, times=None))


def _beside_constant(dataset: Dataset, folds: Folds, rows: Rows, values: Floats) -> OutOfFold:
    """The `values` for the `rows` of the `folds`, and those of a constant that the other folds give."""
    numbers = np.repeat(np.arange(len(folds.each)), [len(fold.held_out) for fold in folds.each])
    outcomes, constant = Outcomes.of(dataset, rows, values), np.empty_like(values)
    truth = outcomes.y if dataset.task == "regression" else np.eye(dataset.n_outputs)[outcomes.y]
    for k in range(len(folds.each)):
        constant[numbers == k] = np.average(truth[numbers != k], 0, outcomes.weights[numbers != k])
    return OutOfFold(dataset, rows, numbers, np.stack([constant, values]), folds.kind != "rows")


def _thresholds(held_out: OutOfFold, headline: Headline) -> Thresholds | None:
    """The model decides as it does, so only `--decide` sets a threshold."""
    dataset, values = held_out.dataset, held_out.values[1]
    if dataset.positive_name is None:
        return None

    def tuned_on(mask: Any) -> list[float] | None:
        return headline.tuned_decision_weights(dataset, held_out.take(mask).rows, values[mask])

    if not dataset.decide:
        return Thresholds(values, None, [])
    weights = np.array(list(_WEIGHTS.values()))
    return Thresholds(
        values, tuned_on(held_out.folds >= 0), [BlendWeights(weights, tuned_on(~own)) for own in held_out.masks()]
    )
