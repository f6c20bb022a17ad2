"""The ways to adjust a model to a few labels. Each has a prior that pulls it toward leaving the model alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.encoding.inputs import categories_of, is_matrix, matrix_of
from shiftzoo.monitoring.estimates import REPEATABLE_TREES
from shiftzoo.monitoring.source import Source
from shiftzoo.predictors.adapted import Adjustment, Terms
from shiftzoo.predictors.boosting import leaf_parameters

ALONE, RECALIBRATE = "leave alone", "recalibrate"

SLOPE_PRIOR, BIAS_PRIOR, MEMBER_PRIOR, INPUTS_PRIOR = 0.4, 0.7, 0.3, 0.3
"""Standard deviations: of the change in the slope, of each output's bias, of a member's factor, and of the effect of
all inputs together. Outputs are logits, or a target in its standard deviations."""
N_TREES, NEW_SHARE = 100, 0.25
"""For refitting: the rounds, and the least share of all weight that the new rows get."""


@dataclass(frozen=True)
class Labelled:
    """The new rows' `terms` and labels, and the run's source rows if they were given."""

    terms: Terms
    y: Any
    weights: Floats
    """With a mean of 1."""
    source: Source | None


def candidates(rows: Labelled) -> dict[str, Callable[[Ints], Adjustment]]:
    """Those that suit this model, the simplest first. Each takes the positions of the rows to fit."""
    terms, scale = rows.terms, rows.terms.model.dataset.target_scale
    found: dict[str, Callable[[Ints], Adjustment]] = {ALONE: lambda _: {}, RECALIBRATE: lambda at: linear(rows, at)}
    if len(terms.bounded) > 2:
        found["reweight the blend"] = lambda at: linear(rows, at, with_members=True)
    found["fit the residuals"] = lambda at: linear(rows, at, with_inputs=True)
    if rows.source and is_matrix(terms.rows) and terms.task != "multilabel" and not (scale and scale.likelihood):
        found["refit with the source"] = partial(refit, rows, rows.source)
    return found


def linear(rows: Labelled, at: Ints, with_members: bool = False, with_inputs: bool = False) -> Adjustment:
    """The most probable slope and bias for the model's outputs, and perhaps factors for its members and its inputs.

    This is a generalized linear model whose offset is the model's own outputs.
    """
    outputs = rows.terms.bounded if with_members else rows.terms.bounded[:1]
    own, *members = outputs[:, at]
    terms = np.stack([SLOPE_PRIOR * own, *(MEMBER_PRIOR * (member - own) for member in members)])
    term_means = terms.mean(1)
    terms = terms - term_means[:, None]
    x, used, units = _standardized(rows.terms.inputs[at] if with_inputs else np.zeros((len(at), 0)))
    centre = np.ravel(x.mean(0))
    loss = _likelihood(rows.terms.model.dataset, own, rows.y[at], rows.weights[at])

    def parts(parameters: Floats) -> tuple[Floats, Floats, Floats]:
        table = parameters[len(terms) :].reshape(-1, own.shape[1])
        return parameters[: len(terms)], BIAS_PRIOR * table[0] - centre @ table[1:], table[1:]

    def objective(parameters: Floats) -> tuple[float, Floats]:
        """Each parameter is in units of its prior, which is thus a standard normal."""
        factors, bias, slopes = parts(parameters)
        value, gradient = loss(own + np.tensordot(factors, terms, 1) + bias + x @ slopes)
        by_slope = x.T @ gradient - np.outer(centre, gradient.sum(0))
        gradients = np.tensordot(terms, gradient), BIAS_PRIOR * gradient.sum(0), by_slope.ravel()
        return value + float(parameters @ parameters) / 2, np.concatenate(gradients) + parameters

    start = np.zeros(len(terms) + (1 + x.shape[1]) * own.shape[1])
    factors, bias, slopes = parts(optimize.minimize(objective, start, jac=True, method="L-BFGS-B").x)
    coefficients = None
    if with_inputs:
        coefficients = np.zeros((own.shape[1], rows.terms.inputs.shape[1]))
        coefficients[:, used] = slopes.T * units
    of_members = MEMBER_PRIOR * factors[1:]
    return {
        "factors": np.r_[1 + SLOPE_PRIOR * factors[0] - of_members.sum(), of_members],
        "bias": bias - factors @ term_means,
        "coefficients": coefficients,
        "trees": None,
    }


def _standardized(x: Any) -> tuple[Any, Ints, Floats]:
    """The inputs that vary, scaled so that their variances add up to the prior's; which they are; and their factors."""
    squares = x.power(2) if sparse.issparse(x) else x**2
    variances = np.ravel(squares.mean(0)) - np.ravel(x.mean(0)) ** 2
    used = np.flatnonzero(variances > 1e-9)
    # An input that spreads more than the usual one must not drown the others.
    limit = max(1, np.median(variances[used])) if len(used) else 1
    units = np.sqrt(np.minimum(1, limit / variances[used]))
    units *= INPUTS_PRIOR / np.sqrt((variances[used] * units**2).sum() or 1)
    return x[:, used] @ sparse.diags(units) if sparse.issparse(x) else x[:, used] * units, used, units


def _likelihood(dataset: Dataset, own: Floats, y: Any, weights: Floats) -> Callable[[Floats], tuple[float, Floats]]:
    """From outputs to the negative log-likelihood of `y`, and its gradient. `own` are the model's, unadjusted."""
    scale, counted = dataset.target_scale, weights[:, None]
    cumulant: Callable[[Floats], Floats]
    mean: Callable[[Floats], Floats]
    if dataset.task == "classification":
        targets, mean = np.eye(own.shape[1])[y], lambda z: special.softmax(z, 1)
        cumulant = lambda z: special.logsumexp(z, 1, keepdims=True) / own.shape[1]  # noqa: E731
    elif scale is None:
        targets, counted, mean, cumulant = y, counted * (y >= 0), special.expit, lambda z: np.logaddexp(0, z)
    elif scale.likelihood == "poisson":
        targets, mean = y[:, None] / scale.mean, lambda z: np.exp(z.clip(max=50))
        rates, cumulant = mean(own) * targets.mean() / mean(own).mean() + 1e-9, mean
        counted = counted / max(np.mean((targets - rates) ** 2 / rates), 1e-6)
    else:
        targets, mean, cumulant = (y[:, None] - scale.mean) / scale.std, lambda z: z, lambda z: z**2 / 2
        counted = counted / max(np.var(targets - own), 1e-6)
    return lambda z: (float((counted * (cumulant(z) - targets * z)).sum()), counted * (mean(z) - targets))


def refit(rows: Labelled, source: Source, at: Ints) -> Adjustment:
    """Boosted trees on the source and the new rows together, with an offset for the latter; beside `linear`."""
    import lightgbm

    dataset, recalibrated = rows.terms.model.dataset, linear(rows, at)
    scale, n_outputs = dataset.target_scale, dataset.n_outputs
    offset = ((recalibrated["factors"][0] - 1) * rows.terms.bounded[0, at] + recalibrated["bias"]).mean(0)
    x = np.concatenate([matrix_of(part, "codes") for part in (source.train, rows.terms.rows.take(at))])
    y, n_source = np.concatenate([source.y, rows.y[at]]), len(source.y)
    more = max(1, NEW_SHARE / (1 - NEW_SHARE) * n_source / len(at))
    weights = np.concatenate([source.weights / source.weights.mean(), more * rows.weights[at]])
    if scale is None:
        start = np.log(np.bincount(source.y, minlength=n_outputs) + 1.0)
        objective = {"objective": "multiclass", "num_class": n_outputs}
    else:
        start, y, objective = np.zeros(1), (y - scale.mean) / scale.std, {"objective": "regression"}
    scores = start + np.outer(np.arange(len(y)) >= n_source, offset)
    if n_outputs == 2:
        objective, scores = {"objective": "binary"}, np.diff(scores)
    categories = list(categories_of(rows.terms.rows))
    table = lightgbm.Dataset(x, y, weight=weights, init_score=scores.squeeze(), categorical_feature=categories)
    parameters = objective | {"num_leaves": 8} | leaf_parameters(len(y), min_samples_leaf=20) | REPEATABLE_TREES
    trees = lightgbm.train(parameters, table, N_TREES)
    return recalibrated | {"trees": {"model": trees.model_to_string(), "bias": start + offset}}
