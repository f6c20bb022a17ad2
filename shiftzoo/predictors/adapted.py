"""A model whose outputs were adjusted to the labels of a new domain."""

from functools import cached_property
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.inputs import is_matrix, matrix_of
from shiftzoo.data.io.table import Table
from shiftzoo.evaluation.readouts import softmax
from shiftzoo.predictors.base import Predictor, State
from shiftzoo.predictors.blend import BlendPredictor, mixed
from shiftzoo.predictors.boosting import BoostingPredictor
from shiftzoo.predictors.wrapper import WrapperPredictor

LEAST_SHARE, MOST_LOGIT = 1e-3, 8.0
"""Outputs are bounded before they are adjusted: all classes' floors add up to the first, and labels' logits stay within
the second. Otherwise one row that a tree was sure of, and got wrong, would decide the fit."""

Adjustment = dict[str, Any]
"""Its `name`, and unless it leaves the model alone, the parts of: factors @ terms + bias + inputs @ coefficients.T

factors:       for the model's bounded outputs, and then perhaps for those of each member of its blend.
bias:          for each output.
coefficients:  outputs x inputs, or None.
trees:         None; or the state of a `BoostingPredictor`, with a `bias`. The result is then the mean of the two.
"""


class Terms:
    """What adjustments of `model` are computed from, for some encoded rows. Each is computed when first needed."""

    def __init__(self, model: Predictor, rows: Rows, groups: Table | None = None) -> None:
        self.model, self.rows, self._groups, self.task = model, rows, groups, model.dataset.task

    @cached_property
    def outputs(self) -> Floats:
        """The model's own."""
        if isinstance(self.model, BlendPredictor):
            return mixed(self.task, self.model.weights, self._of_members)
        return self.model.outputs(self.rows, self._groups)

    @cached_property
    def _of_members(self) -> list[Floats]:
        members = self.model.members if isinstance(self.model, BlendPredictor) else []
        return [member.outputs(self.rows, self._groups) for member in members]

    @cached_property
    def bounded(self) -> Floats:
        """Terms x rows x outputs: the model's, and then its members'. A Gaussian's spread is left out."""
        each = np.stack([self.outputs, *self._of_members])
        if self.task == "classification":
            logs: Floats = np.log(np.maximum(np.stack(list(map(softmax, each))), LEAST_SHARE / each.shape[2]))
            return logs
        return each.clip(-MOST_LOGIT, MOST_LOGIT) if self.task == "multilabel" else each[..., :1]

    @cached_property
    def inputs(self) -> Any:
        """The encoded inputs, or for images and tokens the network's features."""
        if is_matrix(self.rows):
            return matrix_of(self.rows, "sparse")
        return self.model.features(self.rows).astype(np.float64)

    def adjusted(self, adjustment: Adjustment) -> Floats:
        """The outputs after `adjustment`."""
        if "factors" not in adjustment:
            return self.outputs
        factors, trees = adjustment["factors"], adjustment["trees"]
        values = np.tensordot(factors, self.bounded[: len(factors)], 1) + adjustment["bias"]
        if adjustment["coefficients"] is not None:
            values += self.inputs @ adjustment["coefficients"].T
        outputs = np.hstack([values, self.outputs[:, values.shape[1] :]])
        if trees is None:
            return outputs
        of_trees = trees_of(self.model, trees).outputs(self.rows) + trees["bias"]
        return mixed(self.task, [0.5, 0.5], [outputs, of_trees])


def trees_of(model: Predictor, state: State) -> BoostingPredictor:
    """Boosted trees with this `state`, which take the same encoded rows as `model`."""
    classes = None if model.classes is None else np.arange(len(model.classes))
    return BoostingPredictor.like(model, state, fitted_classes=classes, encoding="codes")


class AdaptedPredictor(WrapperPredictor):
    """Its state is the `adjustment`, and for conformal sets the `folds` and `fold_of`.

    For each fold, `folds` has the adjustment that was chosen and fitted without its labels. `fold_of` has the fold of
    each of the held-out rows in the run's reference.
    """

    @property
    def adjustments(self) -> list[Adjustment]:
        """The one that predicts, and then each fold's."""
        return [self.state["adjustment"], *self.state["folds"]]

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        return Terms(self.inner, rows, groups).adjusted(self.adjustments[0])

    def outputs_with_folds(self, rows: Rows, groups: Table | None = None) -> list[Floats]:
        """The outputs under each of `adjustments`."""
        return list(map(Terms(self.inner, rows, groups).adjusted, self.adjustments))


def calibrated_part(predictor: Predictor) -> Predictor:
    """The predictor that a run's held-out rows speak of: without the adaptations around it that had no labels."""
    if isinstance(predictor, WrapperPredictor) and not isinstance(predictor, AdaptedPredictor):
        return calibrated_part(predictor.inner)
    return predictor
