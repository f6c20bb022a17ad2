"""What a fit's held-out rows say of its blend: the `found` of its summary, from which its page is made."""

import dataclasses
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.data.dataset import Dataset
from shiftzoo.evaluation.errors import calibration_curve
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.validation import Validations, accuracy_is_informative, roc_curve
from shiftzoo.fitting.blending import BlendWeights, OutOfFold, cross_fitted
from shiftzoo.fitting.deciding import Thresholds, threshold_table
from shiftzoo.fitting.estimate import Parts, by_fold, decisions, estimates
from shiftzoo.fitting.verdict import verdict_of
from shiftzoo.predictors.base import Predictor


@dataclass
class FitEvidence:
    """The candidates' predictions on the folds, and how the blend is judged on each."""

    dataset: Dataset
    """As the final model has it, with its threshold."""
    held_out: OutOfFold
    in_domain: OutOfFold
    parts: Parts
    headline: Headline
    weights: dict[str, float]
    """The final weight of each candidate."""
    thresholds: Thresholds | None
    """For two classes."""
    is_fixed: bool = False
    """Whether the model is given, so that no fold chooses its weights or tunes a threshold for the metric."""

    @cached_property
    def _nested(self) -> list[list[BlendWeights]]:
        """For the model and for each candidate, how it is made in each fold."""
        each = np.eye(len(self.weights))
        if self.is_fixed:
            n_folds = len(self.held_out.masks())
            return [[BlendWeights(own, None)] * n_folds for own in (np.array([*self.weights.values()]), *each)]
        return [cross_fitted(self.held_out, self.headline, own) for own in (None, *each)]

    def __post_init__(self) -> None:
        self.values: Floats = by_fold(self.held_out, self._nested[0], judged=False)
        """Each held-out row's prediction, under the weights that the other folds chose."""
        self.deciding: list[BlendWeights] = self._nested[0]
        """How each fold's decisions are made."""
        if self.thresholds and self.thresholds.by_fold:
            self.deciding = self.thresholds.by_fold

    @cached_property
    def rows(self) -> Outcomes:
        """The held-out rows with their `values`, and no threshold."""
        return Outcomes.of(dataclasses.replace(self.dataset, decision_weights=None), self.held_out.rows, self.values)

    @cached_property
    def goes_by_ranking(self) -> bool:
        """Whether the metric is an accuracy that says little."""
        if self.headline != Headline("accuracy"):
            return False
        return bool(self.dataset.decide) or not accuracy_is_informative(self.rows, self.held_out.values[0])

    def findings(self, predictor: Predictor) -> dict[str, Any]:
        """For the final `predictor`."""
        dataset, rows, constant, parts = self.dataset, self.rows, self.held_out.values[0], self.parts
        scores, ranking = self._scores(self.headline), self._scores(Headline("auroc")) if self.goes_by_ranking else {}
        spans_folds = dataset.times is not None and predictor.config.domain  # and so is a group like any other
        fields = [field for field in rows.fields if spans_folds or field not in dataset.domain_fields]
        figures = Validations.of(rows, parts.rows, fields)
        verdict = verdict_of(rows, constant, parts, figures, self.headline, ranking or scores)
        found = {
            **scores,
            "ranking": ranking,
            "verdict": asdict(verdict),
            "validation": asdict(figures) | {"calibration": asdict(calibration_curve(rows)), "roc": roc_curve(rows)},
            "decisions": {},
            "thresholds": [],
            "worst_group": self.headline.worst_group,
            "classes": predictor.classes,
            "positive": dataset.positive_name,
            "decide": dataset.decide,
            "decision_weights": dataset.decision_weights,
            "n_rows": len(dataset.splits["train"]),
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
