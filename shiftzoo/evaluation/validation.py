"""Discrimination and calibration of held-out predictions, as validations of risk models report them.

discrimination:  the AUROC, which for more than two classes is the mean of each against the rest; or for numbers the
                 correlation between the predictions and the target.
slope:           of the target on the predictions, in log odds for classes and in logarithms under a Poisson loss. It
                 is under 1 if they are too extreme.
level:           observed over expected. For a target that can be negative, observed less expected.

With more than two classes, the last two judge the probability of the predicted class.

Each figure has the 95% interval of `sandwich.py`. Where the events are too few for that, the level of a class gets the
exact interval of a Poisson count. Every row must have some weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats, Ints, effective_size, positions_by_group
from shiftzoo.evaluation.errors import predicted_and_observed
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS, Z, wilson
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Classes, Poisson
from shiftzoo.evaluation.sandwich import (
    LEAST_UNITS,
    Estimate,
    discrimination,
    interval,
    is_constant,
    share_saved,
    units_with,
)
from shiftzoo.evaluation.thresholds import tally_at

LEAST_PROBABILITY = 1e-6
MOST_GROUPS = 30
"""Of a field's groups, so many of the largest get figures. So do a target's classes, unless there are more."""
FAR = 0.25
"""A level is far off if it is clearly off by this share, or by this many of the target's standard deviations."""
SOMEWHAT = 0.05
"""The same for a level that is worth a word."""
LEAST_MISTAKES_SAVED = 0.05


@dataclass(frozen=True)
class Level:
    """What happened to some rows, and what was predicted."""

    rows: int
    weight: float
    events: int | None
    """For classes, the rows of the positive one, or of more than two those that were predicted right."""
    observed: float
    expected: float
    """The weighted means of what happened and of what was predicted."""
    level: Estimate

    def is_off(self, is_ratio: bool, spread: float, margin: float, n_compared: int = 1) -> bool:
        """Whether it is clearly off by more than this share, or by this many times the target's `spread`.

        The more groups are compared, the clearer that must be.
        """
        value, low, high = self.level
        reach = _reach_among(n_compared)
        if not is_ratio:
            low, high = value + reach * (low - value), value + reach * (high - value)
            return low > margin * spread or high < -margin * spread
        if value > 0:
            low, high = value * (low / value) ** reach, value * (high / value) ** reach
        else:
            high *= reach**2
        if low > 1 + margin or high < 1 / (1 + margin):
            return True
        return (low - 1) * self.expected > margin * spread or (high - 1) * self.expected < -margin * spread


@dataclass(frozen=True)
class Validation(Level):
    """All the figures of some rows."""

    discrimination: Estimate
    slope: Estimate


def validation_of(rows: Outcomes, is_ratio: bool = True) -> Validation:
    """That of some rows of classes or of numbers. Unless `is_ratio`, the level is a difference."""
    predicted, observed, _ = predicted_and_observed(rows)
    weights, units, is_number = rows.weights / rows.weights.sum(), rows.unit_numbers, rows.task == "regression"
    if is_number and not isinstance(rows.readout, Poisson):
        slope = _linear_slope(predicted, observed, weights, units)
    else:
        slope = _linked_slope(predicted, observed, weights, units, is_number)
    return Validation(**vars(level_of(rows, is_ratio)), discrimination=discrimination(rows), slope=slope)


def level_of(rows: Outcomes, is_ratio: bool) -> Level:
    """The part of a validation that sets what happened against what was predicted."""
    predicted, observed, _ = predicted_and_observed(rows)
    weights, units, is_number = rows.weights / rows.weights.sum(), rows.unit_numbers, rows.task == "regression"
    expected, mean = weights @ predicted, weights @ observed
    n_units = units_with(observed > 0, units) if is_ratio else units.max() + 1
    with np.errstate(all="ignore"):
        if is_ratio:
            influence = weights * (observed / mean - predicted / expected)
            level = Estimate(*np.exp(interval(np.log(mean / expected), influence, units, n_units)).tolist())
        else:
            level = interval(mean - expected, weights * (observed - predicted - mean + expected), units, n_units)
        if n_units < LEAST_UNITS and not is_number:
            n_draws = effective_size(np.bincount(units, weights))
            low, high = special.gammaincinv(mean * n_draws + np.array([0, 1]), [0.025, 0.975]) / (expected * n_draws)
            level = Estimate(level.value, float(np.nan_to_num(low)), float(high))
    events = None if is_number else int(observed.sum())
    return Level(len(rows), float(rows.weights.sum()), events, float(mean), float(expected), level)


def class_recalls(rows: Outcomes) -> dict[str, Estimate]:
    """For two classes, the recall and the specificity with Wilson's intervals."""
    found = {}
    for name, k in (("recall", rows.readout.positive), ("specificity", 1 - rows.readout.positive)):
        own, found[name] = rows.take(rows.y == k), Estimate()
        if own.weights.any():
            share = np.average(own.decisions == k, weights=own.weights)
            n_draws = effective_size(np.bincount(own.unit_numbers, own.weights))
            found[name] = Estimate(float(share), *wilson(np.array(share), np.array(n_draws)).tolist())
    return found


@dataclass(frozen=True)
class Validations:
    """The figures of `all` rows, of their `parts`, such as held-out domains or periods, and of other `groups`."""

    is_ratio: bool
    spread: float
    """The standard deviation of what happened."""
    n_compared: int
    """The number of parts and groups, with those that are not listed."""
    all: Validation
    parts: dict[str, Validation]
    groups: dict[str, Validation]
    classes: dict[str, Validation]
    """With more than two, each one against the rest."""

    @classmethod
    def of(cls, rows: Outcomes, parts: dict[str, Ints], fields: Sequence[str]) -> "Validations":
        """`parts` has the positions of each one's rows. Each of the `fields` makes groups."""
        is_ratio, spread = has_ratio(rows), float(np.std(predicted_and_observed(rows)[1]))
        varying = [levels for levels in (rows.groups([field]) for field in fields) if len(levels[1]) > 1]
        n_compared = len(parts) + sum(len(names) for _, names in varying)
        groups = {}
        for codes, names in varying:
            members = positions_by_group(codes, len(names))
            for k in _listed(rows, members, is_ratio, spread, n_compared):
                groups[names[k]] = validation_of(rows.take(members[k]), is_ratio)
        classes = list(rows.readout.names)
        apart = enumerate(classes if 2 < len(classes) <= MOST_GROUPS else [])
        return cls(
            is_ratio,
            spread,
            n_compared,
            validation_of(rows, is_ratio),
            {name: validation_of(rows.take(part), is_ratio) for name, part in parts.items()},
            groups,
            {f"class {name}": validation_of(_against_rest(rows, k)) for k, name in apart},
        )

    @property
    def is_off(self) -> bool:
        """Whether the level of all rows together is clearly off, if only somewhat."""
        return self.all.is_off(self.is_ratio, self.spread, SOMEWHAT)

    @property
    def far_off(self) -> list[str]:
        """The parts and groups whose level is far off."""
        each = (self.parts | self.groups).items()
        return [name for name, own in each if own.is_off(self.is_ratio, self.spread, FAR, self.n_compared)]

    def ranked_below(self, chance: float) -> list[str]:
        """The parts and groups whose discrimination is clearly below that of `chance`."""
        reach = _reach_among(self.n_compared)
        each = ((name, own.discrimination) for name, own in (self.parts | self.groups).items())
        return [name for name, (value, _, high) in each if value + reach * (high - value) < chance]


def _reach_among(n_compared: int) -> float:
    """By what factor a 95% interval is widened, so that few of so many groups stand out by chance alone."""
    return max(1.0, float(special.ndtri(1 - 0.1 / max(n_compared, 1)) / Z))


def _listed(rows: Outcomes, members: list[Ints], is_ratio: bool, spread: float, n_compared: int) -> list[int]:
    """Of the groups with these `members`: the largest, and the largest of the others whose level is far off."""
    by_size = sorted(range(len(members)), key=lambda k: -len(members[k]))
    others = (k for k in by_size[MOST_GROUPS:] if len(members[k]) >= FEW_TEST_ROWS)
    far_off = [k for k in others if level_of(rows.take(members[k]), is_ratio).is_off(is_ratio, spread, FAR, n_compared)]
    return sorted(by_size[:MOST_GROUPS] + far_off[:MOST_GROUPS])


def roc_curve(rows: Outcomes) -> list[list[float]] | None:
    """For two classes, the shares of the other rows and of the events that some thresholds flag."""
    if len(rows.readout.names) != 2 or not np.ptp(rows.y):
        return None
    positive = rows.readout.positive
    cuts = np.r_[-1, np.quantile(rows.values[:, positive], np.linspace(0, 1, 101))]
    recalls = tally_at(cuts, rows.inputs(rows.one_group, 1), positive).recalls()[:, 0]
    return list(np.round([1 - recalls[:, 1 - positive], recalls[:, positive]], 4).tolist())


def has_ratio(rows: Outcomes) -> bool:
    """Whether observed over expected has a meaning, as it has unless the target can be negative."""
    return rows.task != "regression" or bool(rows.y.min() >= 0 and rows.decisions.mean() > 0)


def accuracy_is_informative(rows: Outcomes, constant: Floats) -> bool:
    """Whether the model clearly makes fewer mistakes than the `constant`'s predictions, and by a margin that shows."""
    ours, theirs = rows.losses("accuracy"), replace(rows, values=constant).losses("accuracy")
    return share_saved(ours, theirs, rows).low > LEAST_MISTAKES_SAVED


def _against_rest(rows: Outcomes, k: int) -> Outcomes:
    """The rows as if their classes were the one at position `k`, and all the others together."""
    values = np.column_stack([1 - rows.values[:, k], rows.values[:, k]])
    return replace(rows, readout=Classes(["others", rows.readout.names[k]]), values=values, y=1 * (rows.y == k))


def _linear_slope(predicted: Floats, observed: Floats, weights: Floats, units: Ints) -> Estimate:
    if is_constant(predicted):
        return Estimate()
    x, y = predicted - weights @ predicted, observed - weights @ observed
    slope = weights @ (x * y) / (weights @ x**2)
    return interval(slope, weights * x * (y - slope * x) / (weights @ x**2), units, units.max() + 1)


def _linked_slope(predicted: Floats, observed: Any, weights: Floats, units: Ints, is_rate: bool) -> Estimate:
    """Of a logistic or Poisson regression, by Newton's method. There is none if the predictions part the events off."""
    n_units = units_with(observed > 0, units)
    if is_rate:
        scores = np.log(predicted.clip(LEAST_PROBABILITY * predicted.mean()))
    else:
        scores = special.logit(predicted.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))
        n_units = min(n_units, units_with(~observed, units))
    if n_units < LEAST_UNITS or is_constant(scores):
        return Estimate()
    y = observed / (weights @ observed) if is_rate else observed
    x = np.stack([np.ones(len(scores)), scores - weights @ scores])
    coefficients = np.array([0 if is_rate else special.logit(weights @ y), 0], np.float64)
    for _ in range(50):
        fitted = np.exp((coefficients @ x).clip(max=30)) if is_rate else special.expit(coefficients @ x)
        inverse = np.linalg.pinv(x * (weights * fitted * (1 if is_rate else 1 - fitted)) @ x.T)
        pulls = weights * (y - fitted)
        step = inverse @ (x @ pulls)
        coefficients += step
        if np.abs(step).max() < 1e-7:
            return interval(coefficients[1], pulls * (inverse[1] @ x), units, n_units)
    return Estimate()
