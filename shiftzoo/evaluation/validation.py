"""Discrimination and calibration of held-out predictions, as validations of risk models report them.

discrimination:  the AUROC, which for more than two classes is the mean of each against the rest; or for numbers the
                 correlation between the predictions and the target.
slope:           of the target on the predictions, in log odds for classes and in logarithms under a Poisson loss. It
                 is under 1 if they are too extreme.
level:           observed over expected. For a target that can be negative, observed less expected.

With more than two classes, the last two judge the probability of the predicted class.

Each figure has a 95% interval from the influence of each row on it (a sandwich estimate, which for the AUROC is that of
DeLong et al. 1988). The rows of one `--keep_together` unit count as one draw. The interval is withheld where fewer than
5 units have the event, or lack it. The level of a class then gets the exact interval of a Poisson count.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats, Ints, effective_size
from shiftzoo.evaluation.errors import CalibrationCurve, calibration_curve, predicted_and_observed
from shiftzoo.evaluation.intervals import LEAST_UNITS
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Classes, Poisson
from shiftzoo.evaluation.thresholds import tally_at

LEAST_PROBABILITY = 1e-6
MOST_GROUPS = 30
"""Of a field's groups, only so many of the largest get figures. So do a target's classes, unless there are more."""
FAR = 0.25
"""A level is far off if it is clearly off by this share, or by this many of the target's standard deviations."""
LEAST_MISTAKES_SAVED = 0.05


class Estimate(NamedTuple):
    """A figure and the ends of its interval. Any that is unknown is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


@dataclass(frozen=True)
class Validation:
    """The figures of some rows."""

    rows: int
    weight: float
    events: int | None
    """For classes, the rows of the positive one, or of more than two those that were predicted right."""
    observed: float
    expected: float
    """The weighted means of what happened and of what was predicted."""
    discrimination: Estimate
    slope: Estimate
    level: Estimate


def validation_of(rows: Outcomes, is_ratio: bool = True) -> Validation:
    """That of some rows of classes or of numbers. Unless `is_ratio`, the level is a difference."""
    predicted, observed, _ = predicted_and_observed(rows)
    weights, units, is_number = rows.weights / rows.weights.sum(), rows.unit_numbers, rows.task == "regression"
    expected, mean = weights @ predicted, weights @ observed
    n_units = _units_with(observed > 0, units) if is_ratio else units.max() + 1
    with np.errstate(all="ignore"):
        if is_ratio:
            influence = weights * (observed / mean - predicted / expected)
            level = Estimate(*np.exp(_interval(np.log(mean / expected), influence, units, n_units)).tolist())
        else:
            level = _interval(mean - expected, weights * (observed - predicted - mean + expected), units, n_units)
        if n_units < LEAST_UNITS and not is_number:
            n_draws = effective_size(np.bincount(units, weights))
            low, high = special.gammaincinv(mean * n_draws + np.array([0, 1]), [0.025, 0.975]) / (expected * n_draws)
            level = Estimate(level.value, float(np.nan_to_num(low)), float(high))
    if is_number and not isinstance(rows.readout, Poisson):
        slope = _linear_slope(predicted, observed, weights, units)
    else:
        slope = _linked_slope(predicted, observed, weights, units, is_number)
    events = None if is_number else int(observed.sum())
    return Validation(
        len(rows), float(rows.weights.sum()), events, float(mean), float(expected), discrimination(rows), slope, level
    )


@dataclass(frozen=True)
class Validations:
    """The figures of `all` held-out rows, of each of the `parts` that were held out, and of other `groups`."""

    is_ratio: bool
    spread: float
    """The standard deviation of what happened."""
    all: Validation
    parts: dict[str, Validation]
    groups: dict[str, Validation]
    classes: dict[str, Validation]
    """With more than two, each one against the rest."""
    calibration: CalibrationCurve
    roc: list[list[float]] | None
    """For two classes, the shares of the other rows and of the events that some thresholds flag."""

    @classmethod
    def of(cls, rows: Outcomes, parts: dict[str, Ints], fields: Sequence[str]) -> "Validations":
        """`parts` has the positions of each one's rows. Each of the `fields` makes groups."""
        is_ratio = has_ratio(rows)
        groups: dict[str, Validation] = {}
        for field in fields:
            codes, names = rows.groups([field])
            if len(names) > 1:
                largest = np.sort(np.argsort(-np.bincount(codes), kind="stable")[:MOST_GROUPS])
                groups |= {names[k]: validation_of(rows.take(codes == k), is_ratio) for k in largest}
        classes, roc = list(rows.readout.names), None
        if len(classes) == 2 and np.ptp(rows.y):
            positive = rows.readout.positive
            cuts = np.r_[-1, np.quantile(rows.values[:, positive], np.linspace(0, 1, 101))]
            recalls = tally_at(cuts, rows.inputs(rows.one_group, 1), positive).recalls()[:, 0]
            roc = np.round([1 - recalls[:, 1 - positive], recalls[:, positive]], 4).tolist()
        apart = enumerate(classes if 2 < len(classes) <= MOST_GROUPS else [])
        return cls(
            is_ratio,
            float(np.std(predicted_and_observed(rows)[1])),
            validation_of(rows, is_ratio),
            {name: validation_of(rows.take(part), is_ratio) for name, part in parts.items()},
            groups,
            {f"class {name}": validation_of(_against_rest(rows, k)) for k, name in apart},
            calibration_curve(rows),
            roc,
        )

    def is_off(self, figures: Validation, margin: float = FAR) -> bool:
        """Whether their level is clearly off by more than this share, or this many standard deviations."""
        _, low, high = figures.level
        if self.is_ratio:
            if low > 1 + margin or high < 1 / (1 + margin):
                return True
            low, high = (low - 1) * figures.expected, (high - 1) * figures.expected
        return low > margin * self.spread or high < -margin * self.spread

    @property
    def far_off(self) -> list[str]:
        """The parts and groups whose level is far off."""
        return [name for name, own in (self.parts | self.groups).items() if self.is_off(own)]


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


def discrimination(rows: Outcomes) -> Estimate:
    """The AUROC, or the correlation. Its interval is taken on the scale of the log odds, or of Fisher's z."""
    weights, units = rows.weights / rows.weights.sum(), rows.unit_numbers
    if rows.task == "regression":
        if _is_constant(rows.decisions) or _is_constant(rows.y):
            return Estimate()
        x, y = (
            (own - weights @ own) / np.sqrt(np.cov(own, aweights=weights, ddof=0)) for own in (rows.decisions, rows.y)
        )
        r = np.clip(weights @ (x * y), -1 + 1e-12, 1 - 1e-12)
        influence = weights * (x * y - r * (x**2 + y**2) / 2) / (1 - r**2)
        return Estimate(*np.tanh(_interval(np.arctanh(r), influence, units, units.max() + 1)).tolist())
    present = np.unique(rows.y)
    if len(present) < 2:
        return Estimate()
    ranked = [rows.readout.positive] if rows.values.shape[1] == 2 else present  # of two, both have the same area
    areas, influences = zip(*(_area(rows.values[:, k], rows.y == k, weights) for k in ranked), strict=True)
    area, n_units = np.clip(np.mean(areas), 0, 1), _units_with(rows.y != np.bincount(rows.y).argmax(), units)
    if not 1e-12 < area < 1 - 1e-12:
        return Estimate(float(area))
    influence = np.mean(influences, 0) / (area * (1 - area))
    return Estimate(*special.expit(_interval(special.logit(area), influence, units, n_units)).tolist())


def share_saved(losses: Floats, others: Floats, rows: Outcomes) -> Estimate:
    """By what share the mean of the `rows`' `losses` is less than that of some `others`."""
    total, units = rows.weights @ others, rows.unit_numbers
    if not total > 0:
        return Estimate()
    kept = rows.weights @ losses / total
    return _interval(1 - kept, rows.weights * (losses - kept * others) / total, units, units.max() + 1)


def _area(scores: Floats, is_event: Any, weights: Floats) -> tuple[float, Floats]:
    """The area under the ROC curve, and each row's influence on it."""
    places = np.unique(scores, return_inverse=True)[1]
    events, others = (weights * side / (weights @ side) for side in (is_event, ~is_event))
    events_at, others_at = np.bincount(places, events), np.bincount(places, others)
    beaten, beating = (others_at.cumsum() - others_at / 2)[places], (1 - events_at.cumsum() + events_at / 2)[places]
    area = float(events @ beaten)
    return area, events * (beaten - area) + others * (beating - area)


def _linear_slope(predicted: Floats, observed: Floats, weights: Floats, units: Ints) -> Estimate:
    if _is_constant(predicted):
        return Estimate()
    x, y = predicted - weights @ predicted, observed - weights @ observed
    slope = weights @ (x * y) / (weights @ x**2)
    return _interval(slope, weights * x * (y - slope * x) / (weights @ x**2), units, units.max() + 1)


def _linked_slope(predicted: Floats, observed: Any, weights: Floats, units: Ints, is_rate: bool) -> Estimate:
    """Of a logistic or Poisson regression, by Newton's method. There is none if the predictions part the events off."""
    n_units = _units_with(observed > 0, units)
    if is_rate:
        scores = np.log(predicted.clip(LEAST_PROBABILITY * predicted.mean()))
    else:
        scores = special.logit(predicted.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))
        n_units = min(n_units, _units_with(~observed, units))
    if n_units < LEAST_UNITS or _is_constant(scores):
        return Estimate()
    y = observed / (weights @ observed) if is_rate else observed
    x, coefficients = np.column_stack([np.ones(len(scores)), scores - weights @ scores]), np.zeros(2)
    for _ in range(50):
        fitted = np.exp((x @ coefficients).clip(max=30)) if is_rate else special.expit(x @ coefficients)
        inverse = np.linalg.pinv(x.T * (weights * fitted * (1 if is_rate else 1 - fitted)) @ x)
        influences = (weights * (y - fitted))[:, np.newaxis] * x @ inverse
        step = influences.sum(0)
        coefficients += step
        if np.abs(step).max() < 1e-7:
            return _interval(coefficients[1], influences[:, 1], units, n_units)
    return Estimate()


def _interval(value: Any, influence: Floats, units: Ints, n_units: int) -> Estimate:
    """By Student's t, as if there were only the `n_units` that the figure mostly rests on."""
    if n_units < LEAST_UNITS:
        return Estimate(float(value))
    variance = (np.bincount(units, influence) ** 2).sum() * n_units / (n_units - 1)
    margin = special.stdtrit(n_units - 1, 0.975) * np.sqrt(variance)
    return Estimate(float(value), float(value - margin), float(value + margin))


def _units_with(mask: Any, units: Ints) -> int:
    return int(np.count_nonzero(np.bincount(units, mask)))


def _is_constant(values: Floats) -> bool:
    return bool(np.ptp(values) <= 1e-9 * np.abs(values).max())
