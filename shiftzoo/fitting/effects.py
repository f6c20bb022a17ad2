"""The effects of the columns that a model leans on most, and whether each domain's own rows bear them out.

A column's curve is the mean prediction for some rows that are all given one of its values (partial dependence). With
more than two classes, it is that of the class which the column moves most.

In each domain, the target is then regressed on the curves of all these columns. A curve's slope is 1 where the effect
is just as the model has it. The effect `holds` in a domain if that slope is clearly above 0. It `flips` if the slope is
clearly below 0, and `fades` if it is clearly below a half; those two allow for the number of domains and columns. The
model learned from the same rows, which favours `holds`, so that is no proof that an effect is real.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.core.threads import map_in_threads
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.categories import Categories
from shiftzoo.data.encoding.measurements import Numbers
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS, LEAST_UNITS
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.fitting.columns import LEAST_SHOWN
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.made_up import threads_of, values_for

MOST_CURVES, LEAST_RELIANCE = 10, 0.02
N_POINTS, N_AVERAGED, MOST_DRAWN = 10, 64, 8
"""The points of a curve, the rows that each is a mean over, and the domains whose own curves are kept."""


@dataclass(frozen=True)
class Curve:
    """A model's predictions along one column."""

    column: str
    points: list[Any]
    """Numbers in the column's own units, or the names of categories. None stands for a gap."""
    places: Ints
    """For each row, the nearest point, or -1 if its category is not among them."""
    effects: Floats
    """Points x outputs, less their mean over the rows."""

    def at_rows(self, output: int) -> Floats:
        """The effect for each row."""
        return np.append(self.effects[:, output], 0)[self.places]


def effects(
    predictor: Predictor, inputs: Rows, rows: Outcomes, parts: dict[str, Ints], report: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """For the main columns of numbers or categories in the column `report`. `inputs` are those of `rows`."""
    if not report:
        return []
    assert isinstance(inputs.store, TypedColumns)
    table = inputs.store.take(inputs.x)
    dataset, position = predictor.dataset, {fitted.column: i for i, fitted in enumerate(table.layout.columns)}
    leaned_on = [own for own in report if own["kind"] in ("number", "category") and own["reliance"] >= LEAST_RELIANCE]
    main = [position[own["column"]] for own in leaned_on[:MOST_CURVES]]
    drawn = map_in_threads(lambda i: _curve(predictor, table, i), main, threads_of(predictor))
    curves = [curve for curve in drawn if curve]
    outputs = [int(curve.effects[curve.places[curve.places >= 0]].var(0).argmax()) for curve in curves]
    if dataset.positive_name is not None:
        outputs = [dataset.positive] * len(curves)

    found: list[dict[str, Any]] = [{} for _ in curves]
    for output in set(outputs):
        x = np.column_stack([curve.at_rows(output) for curve in curves])
        y = rows.y if rows.task == "regression" else 1.0 * (rows.y == output)
        fits = {name: _Regression(x[part], y[part], rows.take(part)) for name, part in parts.items()}
        for j in np.flatnonzero(np.array(outputs) == output).tolist():
            curve, findings = curves[j], {name: fit.finding(j, len(parts) * len(curves)) for name, fit in fits.items()}
            shown = sorted(parts, key=lambda name: (findings[name] != "flips", -len(parts[name])))[:MOST_DRAWN]
            found[j] = {
                "column": curve.column,
                "class": predictor.classes[output] if predictor.classes else None,
                "points": curve.points,
                "effects": curve.effects[:, output].tolist(),
                **{kind: [name for name in parts if findings[name] == kind] for kind in ("holds", "flips", "fades")},
                "in_parts": {name: fits[name].along(j, curve.places[parts[name]], len(curve.points)) for name in shown},
            }
    return found


def _points(values: Floats, is_category: bool) -> Floats:
    """Some of a column's typed values, in order: its commonest, or quantiles if it has many. A gap comes last."""
    present = values[values >= 0] if is_category else values[~np.isnan(values)]
    distinct, counts = np.unique(present, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:N_POINTS]
    shown = np.sort(distinct[common[counts[common] >= LEAST_SHOWN]])
    if not is_category and len(distinct) > N_POINTS and len(present) >= 4 * LEAST_SHOWN:
        for edge in (max(0.02, LEAST_SHOWN / len(present)), LEAST_SHOWN / len(present)):  # the latter for a rare value
            levels = np.linspace(0, 1, N_POINTS).clip(edge, 1 - edge)
            shown = np.unique(np.quantile(present, levels, method="nearest"))
            if len(shown) > 2:
                break
    return np.append(shown, np.nan) if np.isnan(values).sum() >= LEAST_SHOWN else shown


def _curve(predictor: Predictor, table: TypedColumns, i: int) -> Curve | None:
    """That of the column at position `i`, unless it has under two points."""
    fitted, values = table.layout.columns[i], table.column(i)[:, 0]
    shown = _points(values, isinstance(fitted, Categories))
    if len(shown) < 2:
        return None
    known, points = shown[~np.isnan(shown)], list[Any]()
    if isinstance(fitted, Categories):
        points += [fitted.categories[int(code)] or None for code in known]
        places = np.where(np.isin(values, known), known.searchsorted(values), -1)
    else:
        assert isinstance(fitted, Numbers)
        points += map(fitted.shown, known)
        places = ((known[1:] + known[:-1]) / 2).searchsorted(values)
    has_gap = len(known) < len(shown)
    places[np.isnan(values)] = len(known) if has_gap else -1
    points += [None] if has_gap else []
    examples = np.array([(np.isnan(values) if np.isnan(value) else values == value).argmax() for value in shown])
    some = stream(0, "effects").permutation(len(values))[:N_AVERAGED]
    changed = table.take(np.tile(some, len(points))).with_columns_of(
        table.take(examples.repeat(len(some))), np.arange(len(table.layout.columns)) == i
    )
    means = values_for(predictor, changed).reshape(len(points), len(some), -1).mean(1)
    return Curve(fitted.column, points, places, means - means[places[places >= 0]].mean(0))


class _Regression:
    """One domain's target `y` on the curves' effects `x`, rows x columns."""

    def __init__(self, x: Floats, y: Floats, rows: Outcomes) -> None:
        self.x, self.weights, units = x, rows.weights / rows.weights.sum(), rows.unit_numbers
        self.varies = np.ptp(x, axis=0) > 0
        centred = np.where(self.varies, x - self.weights @ x, 0)
        pulls = self.weights[:, np.newaxis] * centred @ np.linalg.pinv(centred.T * self.weights @ centred, 1e-10)
        self.slopes = pulls.T @ y
        self.residuals = y - self.weights @ y - centred @ self.slopes
        self.freedom = units.max() - x.shape[1]
        if rows.task != "regression" and min(y.sum(), (1 - y).sum()) < LEAST_UNITS:
            self.freedom = 0
        # The sandwich allows for units and for uneven noise. The plain variance is safer where few rows have a value.
        sandwich = np.array([(np.bincount(units, pull * self.residuals) ** 2).sum() for pull in pulls.T])
        plain = (pulls**2).sum(0) * np.mean(self.residuals**2)
        self.errors = np.sqrt(np.maximum(sandwich, plain) * (units.max() + 1) / max(self.freedom, 1))

    def finding(self, j: int, n_tests: int) -> str:
        """What the domain shows of the effect at position `j`: holds, flips, fades or unclear."""
        if self.freedom < LEAST_UNITS or not self.varies[j]:
            return "unclear"
        usual, strict = special.stdtrit(self.freedom, [0.975, 1 - 0.05 / n_tests]) * self.errors[j]
        if self.slopes[j] > usual:
            return "holds"
        return "flips" if self.slopes[j] < -strict else "fades" if self.slopes[j] < 0.5 - strict else "unclear"

    def along(self, j: int, places: Ints, n_points: int) -> list[float]:
        """The domain's own curve: at each point that has enough rows, the mean of what the other effects leave."""
        left = self.residuals + self.slopes[j] * self.x[:, j] + (1 - self.slopes[j]) * (self.weights @ self.x[:, j])
        counts, totals, sums = (
            np.bincount(places + 1, own, n_points + 1)[1:] for own in (None, self.weights, self.weights * left)
        )
        return list(np.divide(sums, totals, out=np.full(n_points, np.nan), where=counts >= FEW_TEST_ROWS).tolist())
