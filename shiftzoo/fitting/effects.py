"""The effects of the columns that a model leans on most, and whether each domain's own rows bear them out.

With more than two classes, a column's curve is that of the class which it moves most.

In each domain, the target is then regressed on the curves of all these columns. A curve's slope is 1 where the effect
is just as the model has it. The effect `holds` in a domain if that slope is clearly above 0. It `flips` if the slope is
clearly below 0, and `fades` if it is clearly below a half; those two allow for the number of domains and columns. The
model learned from the same rows, which favours `holds`, so that is no proof that an effect is real.
"""

from typing import Any

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.threads import map_in_threads
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Poisson
from shiftzoo.evaluation.sandwich import LEAST_UNITS
from shiftzoo.fitting.curves import KINDS, Axis, curves_of
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.made_up import threads_of

MOST_CURVES, LEAST_RELIANCE = 10, 0.02
MOST_DRAWN = 8
"""Of so many domains, the own curves are kept."""


def effects(
    predictor: Predictor,
    dataset: Dataset,
    inputs: Rows,
    rows: Outcomes,
    parts: dict[str, Ints],
    report: list[dict[str, Any]],
) -> list[dict[str, Any]]:
    """For the main columns in the column `report`. `inputs` are the `rows` as `dataset` has them."""
    if not report:
        return []
    assert isinstance(inputs.store, TypedColumns)
    table = inputs.store.take(inputs.x)
    times = None if dataset.times is None else dataset.times[inputs.ids]
    position = {fitted.column: i for i, fitted in enumerate(table.layout.columns)}
    leaned_on = [own for own in report if own["kind"] in KINDS and own["reliance"] >= LEAST_RELIANCE]
    main = [position[own["column"]] for own in leaned_on[:MOST_CURVES]]
    drawn = map_in_threads(lambda i: curves_of(predictor, table, i, times), main, threads_of(predictor))
    curves = [curve for of_column in drawn for curve in of_column]
    outputs = [int(curve.spreads.argmax()) for curve in curves]
    if dataset.positive_name is not None:
        outputs = [dataset.positive] * len(curves)

    found: list[dict[str, Any]] = [{} for _ in curves]
    for output in set(outputs):
        x = np.column_stack([curve.at_rows(output) for curve in curves])
        y = _target(rows, parts, output)
        fits = {name: _Regression(x[part], y[part], rows.take(part)) for name, part in parts.items()}
        for j in np.flatnonzero(np.array(outputs) == output).tolist():
            curve, findings = curves[j], {name: fit.finding(j, len(parts) * len(curves)) for name, fit in fits.items()}
            shown = sorted(parts, key=lambda name: (findings[name] != "flips", -len(parts[name])))[:MOST_DRAWN]
            found[j] = {
                "column": curve.column,
                "is_ordered": curve.axis.is_ordered,
                "title": curve.axis.title,
                "class": predictor.classes[output] if predictor.classes else None,
                "points": curve.axis.points,
                "effects": curve.effects[:, output].tolist(),
                **{kind: [name for name in parts if findings[name] == kind] for kind in ("holds", "flips", "fades")},
                "in_parts": {name: fits[name].along(j, curve.axis, parts[name]) for name in shown},
            }
    return found


def _target(rows: Outcomes, parts: dict[str, Ints], output: int) -> Floats:
    """What the effects on an `output` are set against. Those on a rate are factors, so each part gets the same mean."""
    if rows.task != "regression":
        return np.asarray(rows.y == output, np.float64)
    y: Floats = rows.y.copy()
    if isinstance(rows.readout, Poisson):
        overall = np.average(y, weights=rows.weights)
        for part in parts.values():
            y[part] *= overall / (np.average(y[part], weights=rows.weights[part]) or 1)
    return y


class _Regression:
    """One domain's target `y` on the curves' effects `x`, rows x columns."""

    def __init__(self, x: Floats, y: Floats, rows: Outcomes) -> None:
        self.x, self.weights, units = x, rows.weights / rows.weights.sum(), rows.unit_numbers
        self.varies = np.ptp(x, axis=0) > 0
        centred = np.where(self.varies, x - self.weights @ x, 0)
        inverse = np.linalg.pinv(centred.T * self.weights @ centred, 1e-10)
        pulls = self.weights[:, np.newaxis] * centred @ inverse
        self.slopes = pulls.T @ y
        self.residuals = y - self.weights @ y - centred @ self.slopes
        self.freedom = units.max() - x.shape[1]
        if min((y > y.min()).sum(), (y < y.max()).sum()) < LEAST_UNITS:  # too few events, or too few others
            self.freedom = 0
        # The sandwich allows for units and for uneven noise. The plain variance is safer where few rows have a value.
        sandwich = np.array([(np.bincount(units, pull * self.residuals) ** 2).sum() for pull in pulls.T])
        # It takes a row of less weight, such as one of a short exposure, to be noisier by as much.
        plain = np.diag(inverse) * np.mean(self.weights * self.residuals**2)
        self.errors = np.sqrt(np.maximum(sandwich, plain) * (units.max() + 1) / max(self.freedom, 1))

    def finding(self, j: int, n_tests: int) -> str:
        """What the domain shows of the effect at position `j`: holds, flips, fades or unclear."""
        if self.freedom < LEAST_UNITS or not self.varies[j]:
            return "unclear"
        usual, strict = special.stdtrit(self.freedom, [0.975, 1 - 0.05 / n_tests]) * self.errors[j]
        if self.slopes[j] > usual:
            return "holds"
        return "flips" if self.slopes[j] < -strict else "fades" if self.slopes[j] < 0.5 - strict else "unclear"

    def along(self, j: int, axis: Axis, part: Ints) -> list[float]:
        """The own curve of the domain's rows `part`: where they are enough, the mean of what other effects leave."""
        places, n_points = axis.places[part], len(axis.points)
        left = self.residuals + self.slopes[j] * self.x[:, j] + (1 - self.slopes[j]) * (self.weights @ self.x[:, j])
        counts, totals, sums = (
            np.bincount(places + 1, own, n_points + 1)[1:] for own in (None, self.weights, self.weights * left)
        )
        return list(np.divide(sums, totals, out=np.full(n_points, np.nan), where=counts >= FEW_TEST_ROWS).tolist())
