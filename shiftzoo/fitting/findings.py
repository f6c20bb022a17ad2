"""What a fit's held-out rows say of its blend: the `found` of its summary, from which its page is made."""

import dataclasses
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.evaluation.errors import calibration_curve
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.validation import Validations, accuracy_is_informative, roc_curve
from shiftzoo.fitting.blending import BlendWeights, OutOfFold, cross_fitted
from shiftzoo.fitting.columns import column_report
from shiftzoo.fitting.deciding import Thresholds, threshold_table
from shiftzoo.fitting.effects import effects
from shiftzoo.fitting.estimate import Parts, by_fold, decisions, estimates
from shiftzoo.fitting.verdict import verdict_of
from shiftzoo.predictors.base import Predictor


@dataclass
class FitEvidence:
    """The candidates' predictions on the folds, and how the blend is judged on each."""

    held_out: OutOfFold
    in_domain: OutOfFold
    parts: Parts
    headline: Headline
    weights: dict[str, float]
    """The final weight of each candidate."""
    thresholds: Thresholds | None
    """For two classes."""

    def __post_init__(self) -> None:
        self._nested = [cross_fitted(self.held_out, self.headline, own) for own in (None, *np.eye(len(self.weights)))]
        self.values: Floats = by_fold(self.held_out, self._nested[0], judged=False)
        """Each held-out row's prediction, under the weights that the other folds chose."""
        self.deciding: list[BlendWeights] = self._nested[0]
        """How each fold's decisions are made."""
        if self.thresholds and self.thresholds.by_fold:
            self.deciding = self.thresholds.by_fold

    def findings(self, predictor: Predictor, dataset: Dataset, inputs: Rows) -> dict[str, Any]:
        """For the final `predictor`. `inputs` are the held-out rows of its `dataset`."""
        rows = Outcomes.of(dataclasses.replace(dataset, decision_weights=None), inputs, self.values)
        constant, parts = self.held_out.values[0], self.parts
        scores, ranking = self._scores(self.headline), {}
        if self.headline == Headline("accuracy") and (dataset.decide or not accuracy_is_informative(rows, constant)):
            ranking = self._scores(Headline("auroc"))
        spans_folds = dataset.times is not None and predictor.config.domain  # and so is a group like any other
        fields = [field for field in rows.fields if spans_folds or field not in dataset.domain_fields]
        figures = Validations.of(rows, parts.rows, fields)
        verdict = verdict_of(rows, constant, parts, figures, self.headline, ranking or scores)
        columns = column_report(predictor, dataset)
        found = {
            **scores,
            "ranking": ranking,
            "verdict": asdict(verdict),
            "validation": asdict(figures) | {"calibration": asdict(calibration_curve(rows)), "roc": roc_curve(rows)},
            "decisions": {},
            "thresholds": [],
            "columns": columns,
            "effects": effects(
                predictor, dataset, inputs, rows, parts.rows if self.held_out.is_shifted else {}, columns
            ),
        }
        if self.thresholds:
            found["decisions"] = decisions(self.held_out, parts, self.deciding)
            found["thresholds"] = threshold_table(rows, self.thresholds, parts)
        return found

    def _scores(self, metric: Headline) -> dict[str, Any]:
        """Those of the blend and of each candidate, with how to read them."""
        choices = [self.deciding, *self._nested[1:]] if metric.judges_decisions else self._nested
        (of_blend, *of_members), reading = estimates(self.held_out, self.in_domain, self.parts, choices, metric)
        each = zip(self.weights.items(), of_members, strict=True)
        return {
            "metric": dataclasses.replace(metric, positive=None).title,
            "title": metric.title,
            "higher_is_better": metric.higher_is_better,
            **reading,
            "blend": of_blend,
            "candidates": {name: {"weight": weight, **own} for (name, weight), own in each},
        }
