"""A model whose outputs were adjusted to the labels of a new domain."""

from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import sparse

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, warn
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.categories import Categories
from shiftzoo.data.encoding.features import from_records
from shiftzoo.data.encoding.inputs import is_matrix, matrix_of
from shiftzoo.data.encoding.odd_values import OddValues
from shiftzoo.data.io.column import column_in
from shiftzoo.data.io.table import Table
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.evaluation.readouts import softmax
from shiftzoo.predictors.base import Predictor, State
from shiftzoo.predictors.blend import BlendPredictor, mixed
from shiftzoo.predictors.boosting import BoostingPredictor
from shiftzoo.predictors.table import LEAST_RATE, MOST_LOG_RATE
from shiftzoo.predictors.wrapper import WrapperPredictor

LEAST_SHARE, MOST_LOGIT = 1e-3, 8.0
"""Outputs are bounded before they are adjusted: all classes' floors add up to the first, and labels' logits stay within
the second. Otherwise one row that a tree was sure of, and got wrong, would decide the fit."""

Basis = dict[str, Any]
"""What the terms of a run's adjustments are made with. Any part may be absent.

frequencies, phases:  inputs x waves, and one for each wave: the sine waves of the inputs.
domain:               the record of the `Categories` of the labelled rows' domains.
trees:                the state of a `BoostingPredictor`, which counts as one more member of the model.
relative_std:         the target's standard deviation over its mean, if a number is adjusted by factors. The terms are
                      then the logarithms of the predictions over that mean.
"""
Adjustment = dict[str, Any]
"""The parts of: factors @ terms + bias + inputs @ coefficients.T + and likewise for the waves and the domains.

factors:                       for the model's bounded outputs, and then perhaps for those of each of its members.
bias:                          for each output.
coefficients, waves, domains:  each is outputs x its own features, or absent.
least:                         for a number that has never been negative, the output that stands for 0.
chance, moves:                 the probability that anything has moved, and how far each part moves the outputs.

A stored one may have no `factors`, and leaves the model alone. Or it may have `trees`: the state of a
`BoostingPredictor` with a `bias`, and then the result is the mean of the two.
"""


class Terms:
    """What adjustments of `model` are computed from, for some encoded rows. Each is computed when first needed."""

    def __init__(self, model: Predictor, rows: Rows, groups: Table | None = None, basis: Basis | None = None) -> None:
        self.model, self.rows, self._groups, self.task = model, rows, groups, model.dataset.task
        self.basis = basis or {}

    @cached_property
    def outputs(self) -> Floats:
        """The model's own."""
        if isinstance(self.model, BlendPredictor):
            return mixed(self.model.dataset, self.model.weights, self._of_members[: len(self.model.weights)])
        return self.model.outputs(self.rows, self._groups)

    @cached_property
    def _of_members(self) -> list[Floats]:
        return [member.outputs(self.rows, self._groups) for member in members_of(self.model, self.basis)]

    @cached_property
    def bounded(self) -> Floats:
        """Terms x rows x outputs: the model's, and then its members'. A Gaussian's spread is left out."""
        each = np.stack([self.outputs, *self._of_members])
        if self.task == "classification":
            logs: Floats = np.log(np.maximum(np.stack(list(map(softmax, each))), LEAST_SHARE / each.shape[2]))
            return logs
        if relative_std := self.basis.get("relative_std"):
            return np.asarray(np.log(np.maximum(1 + relative_std * each[..., :1], LEAST_RATE)))
        return each.clip(-MOST_LOGIT, MOST_LOGIT) if self.task == "multilabel" else each[..., :1]

    @cached_property
    def inputs(self) -> Any:
        """The encoded inputs, or for images and tokens the network's features."""
        if is_matrix(self.rows):
            return matrix_of(self.rows, "sparse")
        return self.model.features(self.rows).astype(np.float64)

    @cached_property
    def waves(self) -> Floats:
        """Rows x waves. A sum of them with standard normal factors has about a variance of 1."""
        waves = np.sin(self.inputs @ self.basis["frequencies"].astype(np.float64) + self.basis["phases"])
        return np.asarray(waves * np.sqrt(2 / max(1, waves.shape[1])))

    @cached_property
    def domains(self) -> Any:
        """Rows x domains, as a sparse one-hot matrix. A row of another domain, or without that column, has zeros."""
        fitted, n_rows = domain_of(self.basis), len(self.rows)
        codes = np.full(n_rows, -1.0)
        if fitted and (column := column_in(self._groups, fitted.column)) is not None:
            codes = fitted.codes(column, OddValues(column.name))
        known = np.flatnonzero(codes >= 0)
        shape = n_rows, fitted.n_inputs if fitted else 0
        return sparse.csr_matrix((np.ones(len(known)), (known, codes[known].astype(np.intp))), shape)

    def adjusted(self, adjustment: Adjustment) -> Floats:
        """The outputs after `adjustment`."""
        if "factors" not in adjustment:
            return self.outputs
        factors, trees = adjustment["factors"], adjustment.get("trees")
        values = np.tensordot(factors, self.bounded[: len(factors)], 1) + adjustment["bias"]
        if adjustment["coefficients"] is not None:
            values += self.inputs @ adjustment["coefficients"].T
        if "waves" in adjustment:
            values += self.waves @ adjustment["waves"].T + self.domains @ adjustment["domains"].T
        if relative_std := self.basis.get("relative_std"):
            values = (np.exp(values.clip(max=MOST_LOG_RATE)) - 1) / relative_std
        values = np.maximum(values, adjustment.get("least", -np.inf))
        outputs = np.hstack([values, self.outputs[:, values.shape[1] :]])
        if trees is None:
            return outputs
        of_trees = trees_of(self.model, trees).outputs(self.rows) + trees["bias"]
        return mixed(self.model.dataset, [0.5, 0.5], [outputs, of_trees])


def members_of(model: Predictor, basis: Basis) -> list[Predictor]:
    """The models toward which an adjustment may move: those of a blend, and then any trees of the source."""
    members = model.members if isinstance(model, BlendPredictor) else []
    return [*members, trees_of(model, basis["trees"])] if "trees" in basis else members


def is_by_factors(model: Predictor, basis: Basis) -> bool:
    """Whether the outputs that an adjustment moves are the logarithms of amounts."""
    return model.dataset.is_poisson or "relative_std" in basis


def domain_of(basis: Basis) -> Categories | None:
    """The encoding of the column whose domains have offsets of their own, if any do."""
    return cast(Categories, from_records([basis["domain"]])[0]) if "domain" in basis else None


def trees_of(model: Predictor, state: State) -> BoostingPredictor:
    """Boosted trees with this `state`, which take the same encoded rows as `model`."""
    classes = None if model.classes is None else np.arange(len(model.classes))
    return BoostingPredictor.like(model, state, fitted_classes=classes, encoding="codes")


class AdaptedPredictor(WrapperPredictor):
    """Its state is the `adjustment` with its `basis`, and for conformal sets the `folds` and `fold_of`.

    For each fold, `folds` has the adjustment that was fitted without its labels. `fold_of` has the fold of
    each of the held-out rows in the run's reference. The folds are stretches of time if it `is_by_time`.
    """

    @property
    def basis(self) -> Basis:
        """That of all its adjustments."""
        return dict(self.state.get("basis", {}))

    @property
    def adjustments(self) -> list[Adjustment]:
        """The one that predicts, and then each fold's."""
        return [self.state["adjustment"], *self.state["folds"]]

    @property
    def domain_columns(self) -> list[str]:
        fitted = domain_of(self.basis)
        return self.inner.domain_columns + ([fitted.column] if fitted else [])

    def predict(self, data: Any, groups: Table | None = None) -> Predictions:
        if groups is None and not isinstance(data, Table):
            self.check_domains(None)
        return super().predict(data, groups)

    def predict_encoded(self, rows: Rows, groups: Table | None = None) -> Predictions:
        if groups is not None:  # rows that are made up, to probe the model, have none
            self.check_domains(groups)
        return super().predict_encoded(rows, groups)

    def check_domains(self, table: Table | None, is_strict: bool = False) -> None:
        """Warn if the rows lack the column of the domains that have offsets, or most are of others. Or else refuse."""
        fitted = domain_of(self.basis)
        if fitted is None:
            return
        column = column_in(table, fitted.column)
        if column is None:
            fault = f"The model has an offset for each '{fitted.column}', and these rows do not say theirs"
            if is_strict:
                raise UserError(f"{fault}, so --coverage would not hold. Give that column, or groups.")
            warn(f"{fault}, so they get that of an average one. Give that column, or groups.")
        elif np.mean(fitted.codes(column, OddValues(column.name)) >= 0) < 0.5 and not fitted.n_rare:
            warn(
                f"Most rows have a '{column.name}' that the labels lacked, so they get the offset of an average one, "
                "and no --coverage holds for them. Check its spelling, or adapt with labels from there."
            )

    def is_thread_safe(self) -> bool:
        return self.inner.is_thread_safe()

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        return Terms(self.inner, rows, groups, self.basis).adjusted(self.adjustments[0])

    def outputs_with_folds(self, rows: Rows, groups: Table | None = None) -> list[Floats]:
        """The outputs under each of `adjustments`."""
        return list(map(Terms(self.inner, rows, groups, self.basis).adjusted, self.adjustments))


def calibrated_part(predictor: Predictor) -> Predictor:
    """The predictor that a run's held-out rows speak of: without the adaptations around it that had no labels."""
    if isinstance(predictor, WrapperPredictor) and not isinstance(predictor, AdaptedPredictor):
        return calibrated_part(predictor.inner)
    return predictor
