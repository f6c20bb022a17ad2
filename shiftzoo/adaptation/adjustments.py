"""The parts of a model that may move in a new domain, as a linear model around its outputs.

Parts:
    offset: A constant for each output
    slope: A factor on the model's outputs
    members: A factor on each member's difference from its blend. `--source` adds boosted trees of those rows as one.
    inputs: An effect of each input, along up to 40 of their main directions. Images and text use their features.
    bends: A smooth function of up to 500 inputs, from sine waves in random directions
    domains: An offset for each of the labelled rows' commonest domains, if they have several

Where the errors grow with the amount, as among shops of all sizes, the parts act as factors. A sum that suited the
large rows would swamp the small ones.

The labels are cut into 10 folds, or 5 from 300 labels on. The adjustment is made again without each fold, which gives
every label a prediction that it had no part in. Rows that are near in time err alike. So with `--time` the folds are
stretches of time, at most one for each distinct time, if there are three or more.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from shiftzoo.adaptation.averaging import PERIODS, SCALES, Design, averaged
from shiftzoo.adaptation.likelihood import Family, Likelihood
from shiftzoo.adaptation.swings import Swings, swings_of
from shiftzoo.core.arrays import Floats, Ints, effective_size
from shiftzoo.core.randomness import stream
from shiftzoo.data.encoding.categories import Categories
from shiftzoo.data.encoding.inputs import categories_of, is_matrix, matrix_of
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.data.encoding.usability import NEARLY_ALL
from shiftzoo.data.io.column import Column
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.monitoring.source import Source
from shiftzoo.predictors.adapted import Adjustment, Basis, Terms
from shiftzoo.predictors.base import Predictor, State
from shiftzoo.predictors.boosting import REPEATABLE_TREES, leaf_parameters, lightgbm_module, objective_for
from shiftzoo.predictors.reliance import needs_more, reliance, rows_to_shuffle
from shiftzoo.predictors.table import LEAST_RATE

FEW_ROWS, FEWEST_TIMES = 300, 3
PROPORTIONAL = 8
"""How many times as far off the greatest fifth of the predictions must be as the least, to be adjusted by factors."""
LEAST_DOMAIN_MOVE = 0.02
"""Smaller offsets of the domains are dropped, so that the model does not need their column for nothing."""
MOST_FEATURES = {"inputs": 40, "bends": 30, "domains": 60}
"""For one output. More outputs share twice as many."""
N_WAVES, MOST_INPUTS_TO_BEND, ROWS_FOR_DIRECTIONS, N_TREES = 256, 500, 500, 100
MOST_SHUFFLED, LEAST_IMPORTANCE = 100, 0.3
"""Up to so many columns, an input's prior variance goes by this constant plus its column's reliance over the mean."""


@dataclass(frozen=True)
class CrossFitted:
    """The `adjustment` for all labels, and what the same procedure gave without each fold's."""

    basis: Basis
    adjustment: Adjustment
    by_fold: list[Adjustment]
    folds: Ints
    """Each row's."""
    values: Floats
    """Each row's prediction under its fold's adjustment."""
    is_by_time: bool
    """Whether the folds are stretches of time."""


def cross_fitted(
    terms: Terms,
    before: Outcomes,
    held_out: Outcomes | None,
    domain: Column | None,
    source: Source | None,
    family: Family,
    seed: int,
    most_folds: int,
    times: Floats | None,
) -> CrossFitted:
    """Adjust the model of `terms` to their rows. `before` has the rows' labels, and the model's own predictions."""
    units = _input_units(terms.inputs, _importances(terms))
    terms.basis = _basis(terms, units, domain, source)
    scale = terms.model.dataset.target_scale
    if scale and scale.mean > 0 and held_out and family != "poisson" and _errs_in_proportion(held_out, before):
        terms.basis["relative_std"], family = scale.std / scale.mean, "poisson" if family == "mse" else family
    if times is not None:  # a row without a time counts as one of the middle
        times = None if np.isnan(times).all() else np.nan_to_num(times, nan=np.nanquantile(times, 0.5, method="lower"))
    folds, is_by_time = _folds(before, times, most_folds, seed)
    noise, swings = _usual_noise(terms.model, held_out, family), swings_of(terms, before, times)
    adjuster = _Adjuster(terms, units, before, family, noise, swings)
    by_fold, values = [adjuster.fitted(folds != k) for k in range(folds.max() + 1)], before.values.copy()
    for k, adjustment in enumerate(by_fold):
        values[folds == k] = before.readout.link(terms.adjusted(adjustment))[folds == k]
    basis, adjustment = terms.basis, adjuster.fitted(folds >= 0)
    if "domain" in basis and adjustment["moves"].get("domains", 0) < LEAST_DOMAIN_MOVE:
        del basis["domain"]
        adjustment["moves"].pop("domains", None)
        for own in (adjustment, *by_fold):
            own["domains"] = own["domains"][:, :0]
    return CrossFitted(basis, adjustment, by_fold, folds, values, is_by_time)


def _folds(rows: Outcomes, times: Floats | None, most: int, seed: int) -> tuple[Ints, bool]:
    """Each row's fold, and whether the folds are stretches of time. They ignore the labels, as CV+ asks."""
    subjects = rows.unit_numbers
    counts = np.bincount(subjects, rows.weights) > 0
    n_folds = min(counts.sum(), most, 10 if len(rows) <= FEW_ROWS else 5)
    if times is None or (n_times := len(np.unique(times[rows.weights > 0]))) < min(n_folds, FEWEST_TIMES):
        return (stream(seed, "adapt folds").permutation(len(counts)) % n_folds)[subjects], False
    order = (np.bincount(subjects, times) / np.bincount(subjects)).argsort(kind="stable")
    ranks = (counts[order].cumsum() - 1).clip(min=0)[order.argsort()]  # among the subjects that have a weight
    return ranks[subjects] * min(n_folds, n_times) // counts.sum(), True


def _errs_in_proportion(held_out: Outcomes, labelled: Outcomes) -> bool:
    """Whether the target is an amount whose errors were far greater for large predictions than for small ones."""
    if len(held_out) < FEW_TEST_ROWS or min(held_out.y.min(), labelled.y.min()) < 0:
        return False
    if np.mean(labelled.decisions > 0) < NEARLY_ALL:  # no factor would lift those
        return False
    errors = np.abs(held_out.y - held_out.decisions)[held_out.decisions.argsort()]
    smallest, *_, largest = np.array_split(errors, 5)
    return bool(largest.mean() > PROPORTIONAL * smallest.mean())


def family_of(model: Predictor, metric: str) -> Family:
    """The likelihood that suits the model's target, and the `metric` that it is judged by."""
    dataset = model.dataset
    if dataset.task != "regression":
        return "softmax" if dataset.task == "classification" and dataset.n_outputs > 2 else "logistic"
    return "poisson" if dataset.is_poisson else "mae" if metric == "mae" else "mse"


class _Adjuster:
    """Fits an `Adjustment` to any of the labelled rows.

    The features are made once. No label has a part in them, other than through the size of the `swings`.
    """

    def __init__(
        self, terms: Terms, units: Floats, labelled: Outcomes, family: Family, noise: float | None, swings: Swings
    ) -> None:
        self.family, self.noise, self.worth, outputs = family, noise, swings.worth, terms.bounded
        self.is_binary = labelled.task == "classification" and family == "logistic"
        if self.is_binary:  # one logit does the work of two
            outputs = np.diff(outputs)
        self.own, n_outputs = outputs[0], outputs.shape[2]
        self.targets, self.weights = _targets(terms, labelled, family)
        self.bounds, scale = {}, terms.model.dataset.target_scale
        if scale and family != "poisson" and min(scale.extent[0], labelled.y.min()) >= 0:
            self.bounds["least"] = -scale.mean / scale.std
        differences = np.concatenate([outputs[:1], outputs[1:] - outputs[0]])
        self.term_means = differences.mean(1)
        self.terms = differences - self.term_means[:, None]

        most = {part: min(n, 2 * n // n_outputs) for part, n in MOST_FEATURES.items()}
        given = {"inputs": terms.inputs, "bends": terms.waves, "domains": terms.domains}
        commonest = np.argsort(-np.ravel(terms.domains.sum(0)), kind="stable")[: most["domains"]]
        self.directions = {
            "inputs": units[:, None] * _main_directions(terms.inputs @ sparse.diags(units), most["inputs"]),
            "bends": _main_directions(terms.waves, most["bends"]),
            "domains": (np.arange(terms.domains.shape[1])[:, None] == commonest).astype(float),
        }
        if self.is_binary:  # a difference of two logits varies that much more than each
            self.directions = {part: 2**0.5 * own for part, own in self.directions.items()}
        blocks = [np.asarray(given[part] @ own) for part, own in self.directions.items()]
        features = np.hstack(blocks)
        self.feature_means = features.mean(0)
        self.features = np.hstack([np.ones((len(features), 1)), features - self.feature_means, swings.features])
        part = list(SCALES).index
        self.term_parts = np.array([part("slope"), *[part("members")] * (len(outputs) - 1)])
        sizes = [1, *(block.shape[1] for block in blocks), swings.features.shape[1]]
        self.feature_parts = np.repeat([part("offset"), *map(part, self.directions), PERIODS], sizes)

    def fitted(self, is_used: Any) -> Adjustment:
        is_used = is_used & self.weights.any(1)
        design = Design(
            self.own[is_used], self.terms[:, is_used], self.features[is_used], self.term_parts, self.feature_parts
        )
        likelihood = Likelihood.of(self.family, self.targets[is_used], self.weights[is_used], design.own, self.noise)
        parameters, chance = averaged(design, likelihood, self.noise, self.worth)
        factors, effects = design.split(parameters)
        of_means = self.feature_means @ effects[1 : 1 + len(self.feature_means)]

        def for_all_outputs(values: Floats) -> Floats:
            return np.concatenate([np.zeros_like(values), values], -1) if self.is_binary else values

        of_part = {
            part: for_all_outputs(own @ effects[self.feature_parts == list(SCALES).index(part)]).T
            for part, own in self.directions.items()
        }
        moves = {
            name: np.sqrt(np.mean((design.outputs(parameters * (design.parts == part)) - design.own) ** 2))
            for part, name in enumerate(SCALES)
            if part in design.parts
        }
        return {
            "factors": np.r_[1 + factors[0] - factors[1:].sum(), factors[1:]],
            "bias": for_all_outputs(effects[0] - of_means - factors @ self.term_means),
            "coefficients": of_part["inputs"] if self.directions["inputs"].size else None,
            "waves": of_part["bends"],
            "domains": of_part["domains"],
            **self.bounds,
            "chance": chance,
            "moves": {name: float(size) for name, size in moves.items()},
        }


def _targets(terms: Terms, labelled: Outcomes, family: Family) -> tuple[Floats, Floats]:
    """The labels on the scale of `Likelihood.means`, and their weights. Both are rows x outputs."""
    y, scale, weights = labelled.y, terms.model.dataset.target_scale, labelled.weights[:, None]
    weights = weights / weights.sum() * effective_size(weights)
    if labelled.task == "multilabel":
        return y.clip(min=0), weights * (y >= 0)
    if scale is None:
        return np.eye(terms.model.dataset.n_outputs)[y] if family == "softmax" else y[:, None], weights
    if family == "mae" and "relative_std" in terms.basis:  # the median's logarithm is that of the logarithms
        return np.log(np.maximum(y[:, None] / scale.mean, LEAST_RATE)), weights
    return y[:, None] / scale.mean if family == "poisson" else (y[:, None] - scale.mean) / scale.std, weights


def _usual_noise(model: Predictor, held_out: Outcomes | None, family: Family) -> float | None:
    """For numbers, the `dispersion` of the held-out rows within their domains, on the scale of `_targets`."""
    scale = model.dataset.target_scale
    if scale is None or not held_out:
        return None
    weights, residuals = held_out.weights, held_out.residuals_within(model.dataset.domain_fields)
    rate = np.average(held_out.decisions, weights=weights)
    variance = scale.mean * rate if family == "poisson" else scale.std**2
    return float(np.average(residuals**2, weights=weights**2) / variance)


def _importances(terms: Terms) -> Floats | float:
    """A factor for each input of a table, since an effect that the model leans on is the likelier to have moved."""
    table = terms.rows.store
    if not isinstance(table, TypedColumns) or len(table.layout.columns) > MOST_SHUFFLED or needs_more(terms.model):
        return 1.0
    order = stream(0, "importances").permutation(len(terms.rows))[: rows_to_shuffle(len(table.layout.columns))]
    shares = reliance(terms.model, table.take(terms.rows.x[order]))
    return np.asarray(np.sqrt(LEAST_IMPORTANCE + shares * len(shares)).repeat(table.layout.input_widths))


def _input_units(x: Any, importances: Floats | float) -> Floats:
    """A factor for each input, under which their variances add up to 1. It is 0 for an input that does not vary."""
    squares = x.power(2) if sparse.issparse(x) else x**2
    variances = np.ravel(squares.mean(0)) - np.ravel(x.mean(0)) ** 2
    varies = variances > 1e-9
    if not varies.any():
        return np.zeros(len(variances))
    # An input that spreads more than the usual one must not drown the others.
    limit = max(1, np.median(variances[varies]))
    units = varies * importances * np.sqrt(limit / np.maximum(variances, limit))
    return np.asarray(units / np.sqrt(variances @ units**2))


def _main_directions(x: Any, most: int) -> Floats:
    """Columns x up to `most` orthogonal directions, along which the rows of `x` vary most."""
    some = x[stream(0, "directions").permutation(x.shape[0])[:ROWS_FOR_DIRECTIONS]]
    some = some.toarray() if sparse.issparse(some) else some
    _, sizes, directions = np.linalg.svd(some - some.mean(0), full_matrices=False)
    return np.asarray(directions[:most][sizes[:most] > 1e-6].T)


def _basis(terms: Terms, units: Floats, domain: Column | None, source: Source | None) -> Basis:
    dataset, rng = terms.model.dataset, stream(0, "waves")
    n_waves = N_WAVES if len(units) <= MOST_INPUTS_TO_BEND else 0
    basis: Basis = {
        "frequencies": (units[:, None] * rng.normal(size=(len(units), n_waves))).astype(np.float32),
        "phases": rng.uniform(0, 2 * np.pi, n_waves),
    }
    if domain is not None and len(domain.distinct[1]) > 1:
        basis["domain"] = Categories.fit(domain, np.arange(len(terms.rows)), terms.model.config).record()
    has_likelihood = dataset.target_scale and dataset.target_scale.likelihood
    if source and is_matrix(terms.rows) and dataset.task != "multilabel" and not has_likelihood:
        basis["trees"] = _source_trees(terms.model, source)
    return basis


def _source_trees(model: Predictor, source: Source) -> State:
    """The state of a `BoostingPredictor` that is fitted to the run's own rows."""
    lightgbm, scale = lightgbm_module(), model.dataset.target_scale
    objective = objective_for(None if scale else model.dataset.n_outputs)
    y = source.y if scale is None else (source.y - scale.mean) / scale.std
    x, categories = matrix_of(source.train, "codes"), list(categories_of(source.train))
    rows = lightgbm.Dataset(x, y, weight=source.weights, categorical_feature=categories)
    parameters = objective | {"num_leaves": 8} | leaf_parameters(len(y), min_samples_leaf=20) | REPEATABLE_TREES
    return {"model": lightgbm.train(parameters, rows, N_TREES).model_to_string()}
