"""`--explain`: a predictor that adds each row's main reasons to another's predictions.

A column's contribution is its Shapley value: how far the row's value of it moves the prediction away from that of
typical rows, as a mean over the orders in which the columns can get their values. The 8 typical rows are made up from
the run's summaries, so they hold no real row, and a row's reasons do not depend on the rows beside it.

Up to 5 columns the values are exact. With more, each typical row gets one to four orders of the columns and their
reverses, which is still exact where no three columns act together. Either way they add up to the prediction, less the
`baseline`.
"""

import dataclasses
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError
from shiftzoo.core.randomness import stream
from shiftzoo.core.threads import map_in_threads
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.signals import is_table
from shiftzoo.data.encoding.typed import Layout, TypedColumns
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.table import Table
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.made_up import made_up_rows, threads_of, values_for
from shiftzoo.predictors.reference import Reference
from shiftzoo.predictors.reliance import needs_more
from shiftzoo.predictors.stored_reference import stored_reference
from shiftzoo.predictors.wrapper import WrapperPredictor, innermost

N_TYPICAL, N_DEALS = 8, 64
MOST_EXACT, MOST_COLUMNS = 5, 2000
MOST_STEPS = 24
"""A typical row gets as many orders as fit into so many columns, and fewer for many classes, which are slower."""
ROWS_AT_ONCE, CELLS_AT_ONCE = 16_000, 2_000_000


class ExplainedPredictor(WrapperPredictor):
    """It is made anew for each call of `predict`, and is not stored. Get one from `with_reasons`."""

    n_reasons: int
    typical: TypedColumns

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        return self.inner.outputs(rows, groups)

    def predict_encoded(self, rows: Rows, groups: Table | None = None) -> Predictions:
        assert isinstance(rows.store, TypedColumns)
        assert groups is not None
        predictions, each = self.inner.predict_encoded(rows, groups), np.arange(len(rows))
        explained = np.zeros(len(rows), np.int64)
        if self.classes:
            explained += self.dataset.positive if len(self.classes) == 2 else predictions.decisions
        predicted = predictions.values.reshape(len(rows), -1)[each, explained]
        names = np.array([fitted.column for fitted in self.dataset.preprocessing], object)
        as_given = [groups.find(name, "--explain") for name in names]
        only_inputs = [own for name, own in zip(names, as_given, strict=True) if name not in self.dataset.fields]
        domains = groups.take(each).without(*only_inputs)  # which are copied for every made-up row
        baseline, contributions = shapley_values(self.inner, rows.store.take(rows.x), domains, explained, self.typical)
        scale = self.dataset.target_scale
        if not np.allclose(baseline + contributions.sum(1), predicted, atol=1e-5 * (scale.std if scale else 1)):
            raise UserError(
                "This model's prediction for a row depends on the rows beside it, so the row's own columns cannot "
                "explain it. Leave out --explain."
            )

        cells = np.array([Column(groups, name).cells.to_pylist() for name in as_given], object)
        ranked = np.argsort(-np.abs(contributions), axis=1, kind="stable")[:, : self.n_reasons]
        reasons: dict[str, Any] = {"baseline": baseline}
        for number, columns in enumerate(ranked.T, start=1):
            is_reason = contributions[each, columns] != 0
            reasons[f"reason_{number}"] = np.where(is_reason, names[columns], "")
            reasons[f"value_{number}"] = np.where(is_reason, cells[columns, each], "")
            reasons[f"contribution_{number}"] = contributions[each, columns]
        np.put_along_axis(contributions, ranked, 0, axis=1)
        reasons["contribution_others"] = contributions.sum(1)
        return dataclasses.replace(predictions, extra={**predictions.extra, **reasons})


def with_reasons(predictor: Predictor, run: Path, n_reasons: int | None) -> Predictor:
    """The predictor of the folder `run`, with so many reasons for each row unless that is None."""
    if n_reasons is None:
        return predictor
    columns = predictor.dataset.preprocessing
    if not is_table(predictor.dataset):
        raise UserError(
            "--explain is for a model that takes a table's columns as they are, and this one takes arrays, images or "
            "the features of a pretrained network. Leave it out. Give arrays to training as a DataFrame."
        )
    if not innermost(predictor).has_model:
        raise UserError("--explain needs the model itself, and this run only corrects its predictions. Leave it out.")
    if predictor.dataset.task == "multilabel":
        raise UserError("--explain is for one target, and this model has several labels. Leave it out.")
    if len(columns) > MOST_COLUMNS:
        raise UserError(f"--explain takes up to {MOST_COLUMNS:,} columns, and this model has {len(columns):,}.")
    explained = ExplainedPredictor.around(predictor)
    explained.n_reasons, explained.typical = n_reasons, typical_rows(predictor, stored_reference(run, predictor))
    return explained


def typical_rows(predictor: Predictor, reference: Reference) -> TypedColumns:
    """Rows in which each column has the middles of equal shares of its values.

    Of many ways to deal those out, it is the one whose mean prediction is nearest to that of real rows.
    """
    layout = Layout(predictor.dataset.preprocessing)
    middles = np.tile((np.arange(N_TYPICAL)[:, np.newaxis] + 0.5) / N_TYPICAL, (N_DEALS, 1, len(layout.columns)))
    levels = stream(0, "typical rows").permuted(middles, axis=1)
    dealt, best = made_up_rows(layout, reference.summaries or [], np.concatenate(levels)), 0
    held_out = reference.held_out
    if held_out and not needs_more(predictor):
        means = values_for(predictor, dealt).reshape(N_DEALS, N_TYPICAL, -1).mean(1)
        real = reference.mean_prediction
        real = np.average(held_out.values, 0, held_out.weights) if real is None else real
        best = int(np.abs(means - real).sum(1).argmin())
    return dealt.take(best * N_TYPICAL + np.arange(N_TYPICAL))


def shapley_values(
    predictor: Predictor, rows: TypedColumns, groups: Table, outputs: Ints, typical: TypedColumns
) -> tuple[Floats, Floats]:
    """Each row's baseline, and rows x columns of contributions, to the class or value that its `outputs` names.

    A row keeps its domain in `groups` throughout, so an offset for that domain is part of its baseline.
    """
    layout, n_rows = rows.layout, len(rows.values)
    n_orders = max(1, MOST_STEPS // (len(layout.columns) * math.ceil(predictor.dataset.n_outputs / 3)))

    def against(number: int) -> Floats:
        """Rows x (the prediction for this typical row, and then the columns' contributions)."""
        members, weights = _coalitions(len(layout.columns), n_orders, stream(number, "order of columns"))
        found = []
        n_at_once = max(1, min(ROWS_AT_ONCE, CELLS_AT_ONCE // layout.edges[-1].clip(1)) // len(members))
        for start in range(0, n_rows, n_at_once):
            some = np.arange(start, min(start + n_at_once, n_rows))
            differs = rows.take(some).differs_from(typical.take(np.full(len(some), number)))
            # A value that the typical row has already changes nothing, so the prediction before it serves again.
            taken = members & differs[:, np.newaxis]
            is_new = np.ones(taken.shape[:2], bool)
            is_new[:, 1:] = (taken[:, 1:] != taken[:, :-1]).any(2)
            whose = some[is_new.nonzero()[0]]
            mixed = typical.take(np.full(len(whose), number)).with_columns_of(rows.take(whose), taken[is_new])
            values = values_for(predictor, mixed, groups.take(whose))[np.arange(len(whose)), outputs[whose]]
            values = values[is_new.cumsum() - 1].reshape(is_new.shape)
            found.append(np.column_stack([values[:, 0], np.where(differs, (values - values[:, :1]) @ weights, 0)]))
        return np.concatenate(found)

    mean = np.mean(map_in_threads(against, range(len(typical.values)), threads_of(predictor)), 0)
    return mean[:, 0], mean[:, 1:]


def _coalitions(n: int, n_orders: int, rng: np.random.Generator) -> tuple[Any, Floats]:
    """Two arrays of sets x columns: the members of each set, and the weight of its prediction in each Shapley value.

    The first set is empty.
    """
    if n <= MOST_EXACT:
        members = np.array(list(itertools.product([False, True], repeat=n)))
        n_others = members.sum(1, keepdims=True) - members
        return members, np.where(members, 1, -1) / (n * special.comb(n - 1, n_others))
    # The columns join one at a time, and then leave in the same order.
    steps, orders = np.arange(1, 2 * n + 1)[:, np.newaxis], [rng.permutation(n) for _ in range(n_orders)]
    members = np.vstack([np.zeros(n, bool), *((places < steps) & (steps <= places + n) for places in orders)])
    gains = np.diff(members.astype(np.float64), axis=0)
    return members, (np.pad(gains, ((1, 0), (0, 0))) - np.pad(gains, ((0, 1), (0, 0)))) / (2 * n_orders)
