"""A model's curve along a column: its mean prediction for some rows that are all given one value (partial dependence).

A date has a curve along the running time, and one for each of the month, the weekday and the hour that the model sees.
Texts and vectors have no order to draw along.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.data.encoding.categories import Categories
from shiftzoo.data.encoding.measurements import CYCLES, Dates, Numbers, Season
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.fitting.columns import LEAST_SHOWN
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.made_up import values_for

KINDS = ("number", "category", "date", "season")
"""Of the columns that get curves."""
N_POINTS, N_AVERAGED = 10, 64
"""The points of a curve, and the rows that each is a mean over."""
LEAST_SHARE = 0.25
"""Of a date's curves, one is left out if it moves the predictions by less than this share of what another does."""
CALENDAR: dict[str, tuple[str, str, Mapping[int, Any]]] = {
    "year": ("month", "month", dict(enumerate("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(), 1))),
    "week": ("weekday", "day_of_week", dict(enumerate("Mon Tue Wed Thu Fri Sat Sun".split()))),
    "day": ("hour", "hour", {hour: hour for hour in range(24)}),
}
"""For each cycle: the name of its parts, pandas's name for those, and each part's own name."""


@dataclass(frozen=True)
class Axis:
    """Some values of a column to predict at."""

    title: str
    points: list[Any]
    """Numbers in the column's own units, or names. None stands for a gap."""
    places: Ints
    """For each row, the nearest point, or -1 if there is none."""
    examples: Ints
    """For each point, a row that has it."""
    inputs: slice
    """Which of the column's typed values the points differ in."""
    is_ordered: bool = True


@dataclass(frozen=True)
class Curve:
    """A model's predictions along an axis of a column."""

    column: str
    axis: Axis
    effects: Floats
    """Points x outputs, less their mean over the rows."""

    def at_rows(self, output: int) -> Floats:
        """The effect for each row."""
        return np.append(self.effects[:, output], 0)[self.axis.places]

    @property
    def spreads(self) -> Floats:
        """For each output, the standard deviation of the effect over the rows."""
        return np.asarray(self.effects[self.axis.places[self.axis.places >= 0]].std(0))


def curves_of(predictor: Predictor, table: TypedColumns, i: int, times: Floats | None) -> list[Curve]:
    """Those of the column at position `i`. `times` has each row's `--time`, of which `table` has only the season."""
    fitted, block, curves = table.layout.columns[i], table.column(i), []
    some = stream(0, "effects").permutation(len(block))[:N_AVERAGED]
    for axis in _axes(table, i, times):
        n_points = len(axis.points)
        if n_points < 2:
            continue
        changed = table.take(np.tile(some, n_points))
        changed.column(i)[:, axis.inputs] = block[axis.examples.repeat(len(some)), axis.inputs]
        means = values_for(predictor, changed).reshape(n_points, len(some), -1).mean(1)
        curves.append(Curve(fitted.column, axis, means - means[axis.places[axis.places >= 0]].mean(0)))
    widest = max((curve.spreads.max() for curve in curves), default=0)
    return [curve for curve in curves if curve.spreads.max() >= LEAST_SHARE * widest]


def _axes(table: TypedColumns, i: int, times: Floats | None) -> Iterator[Axis]:
    fitted, block = table.layout.columns[i], table.column(i)
    cycles = fitted.cycles if isinstance(fitted, Numbers | Season) else []
    first_wave = block.shape[1] - 2 * len(cycles)
    if isinstance(fitted, Numbers | Categories):
        yield _along_values(fitted, block[:, 0], slice(first_wave))
    for k, cycle in enumerate(cycles):
        inputs = slice(first_wave + 2 * k, first_wave + 2 * k + 2)
        days = fitted.days(block[:, 0]) if isinstance(fitted, Dates) else times
        assert days is not None
        yield _along_cycle(fitted.column, cycle, days, inputs)


def _along_values(fitted: Numbers | Categories, values: Floats, inputs: slice) -> Axis:
    shown = _points(values, isinstance(fitted, Categories))
    known, points = shown[~np.isnan(shown)], list[Any]()
    if isinstance(fitted, Categories):
        points += [fitted.categories[int(code)] or None for code in known]
        places = np.where(np.isin(values, known), known.searchsorted(values), -1)
    else:
        points += map(fitted.shown, known)
        places = ((known[1:] + known[:-1]) / 2).searchsorted(values)
    has_gap = len(known) < len(shown)
    places[np.isnan(values)] = len(known) if has_gap else -1
    points += [None] if has_gap else []
    examples = np.array([(np.isnan(values) if np.isnan(value) else values == value).argmax() for value in shown])
    return Axis(fitted.column, points, places, examples, inputs, isinstance(fitted, Numbers) and fitted.std > 0)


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


def _along_cycle(column: str, cycle: str, days: Floats, inputs: slice) -> Axis:
    """Each point is at the median place in the cycle of the rows that it stands for."""
    unit, attribute, names = CALENDAR[cycle]
    parts = getattr(pd.DatetimeIndex(np.round(days * 86_400).astype("datetime64[s]")), attribute).to_numpy()
    common = [part for part in names if (parts == part).sum() >= LEAST_SHOWN]
    places, examples = np.full(len(days), -1), []
    for place, part in enumerate(common):
        rows = np.flatnonzero(parts == part)
        places[rows] = place
        examples.append(rows[(days[rows] % CYCLES[cycle]).argsort()[len(rows) // 2]])
    return Axis(f"{column} ({unit})", [names[part] for part in common], places, np.array(examples), inputs)
