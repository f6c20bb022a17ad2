"""From raw columns to a model's inputs, step for step as in `data/encoding/measurements.py` and `typed.py`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from shiftzoo.config import Config
from shiftzoo.core.values import is_number
from shiftzoo.data.column_encoding import Encoding
from shiftzoo.data.encoding import imputing
from shiftzoo.data.encoding.categories import Categories
from shiftzoo.data.encoding.measurements import CYCLES, FARTHEST, Dates, Numbers, Season, Vectors
from shiftzoo.predictors.onnx import categories
from shiftzoo.predictors.onnx.graph import DOUBLE, FLOAT, STRING, Graph, Value


@dataclass(frozen=True)
class Encoded:
    """A model's inputs. A column of many categories stays a position for each row, until a model needs the matrix."""

    dense: Value | None
    """Rows x the first inputs, as floats."""
    n_dense: int
    sparse: list[tuple[Value, int]] = field(default_factory=list)
    """For each such column: the positions, and the number of categories."""
    positions: list[Value] = field(default_factory=list)
    """Those of every column that has categories, few or many."""

    def matrix(self, graph: Graph) -> Value:
        """Rows x inputs, as floats."""
        blocks = [_one_hot(graph, *column) for column in self.sparse]
        return graph("Concat", *filter(None, [self.dense]), *blocks, axis=1)


def element_type(fitted: Encoding) -> tuple[int, list[int]]:
    """The type of a raw column's elements, and the shape of one row."""
    if isinstance(fitted, Categories):
        return STRING, []
    return DOUBLE, [len(fitted.mean)] if isinstance(fitted, Vectors) else []


def encode(graph: Graph, columns: list[Encoding], raw: dict[str, Value], config: Config) -> Encoded:
    """The inputs for the `raw` values of each of the `columns`, by its name."""
    blocks, sparse, positions = [], [], []
    # Numbers that stand side by side are encoded together, so that a wide table does not make a graph slow to load.
    for _, run in itertools.groupby(columns, lambda fitted: (fitted.kind, getattr(fitted, "flagged", []))):
        alike = [fitted for fitted in run if fitted.n_inputs]
        if numbers := [fitted for fitted in alike if type(fitted) is Numbers]:
            blocks.append(_numbers(graph, [raw[fitted.column] for fitted in numbers], numbers, config))
        for fitted in alike:
            values = raw[fitted.column]
            if isinstance(fitted, Vectors):
                blocks.append(_vectors(graph, values, fitted))
            elif isinstance(fitted, Dates | Season):
                blocks.append(_dates(graph, values, fitted))
            elif isinstance(fitted, Categories):
                positions.append(categories.position(graph, values, fitted, config))
                if fitted.is_sparse:
                    sparse.append((positions[-1], fitted.n_inputs))
                else:
                    blocks.append(_one_hot(graph, positions[-1], fitted.n_inputs))
    if not blocks:
        return Encoded(None, 0, sparse, positions)
    dense = graph("Concat", *blocks, axis=1)
    n_dense = sum(fitted.n_inputs for fitted in columns if not fitted.is_sparse)
    guesses = _guesses(graph, dense, n_dense, columns) if columns[0].imputing else np.float32(0)
    return Encoded(graph("Where", graph("IsNaN", dense), guesses, dense), n_dense, sparse, positions)


def _one_hot(graph: Graph, positions: Value, n_categories: int) -> Value:
    is_it = graph("Equal", graph("Unsqueeze", positions, [1]), graph("Range", 0, n_categories, 1))
    return graph("Cast", is_it, to=FLOAT)


def _numbers(graph: Graph, raw: list[Value], columns: list[Numbers], config: Config) -> Value:
    axis = graph.constant([1])
    values = graph("Concat", *(graph("Unsqueeze", column, axis) for column in raw), axis=1)
    marks = [float(text) for text in config.missing_values if is_number(text)]
    both = graph(
        "Concat", *_standardized(graph, values, columns, marks), *_own_flags(graph, values, columns[0]), axis=1
    )
    order = [i + len(columns) * k for i, fitted in enumerate(columns) for k in range(fitted.n_inputs)]
    return graph("Gather", both, order, axis=1)


def _vectors(graph: Graph, values: Value, fitted: Vectors) -> Value:
    scaled, gaps = _standardized(graph, values, [fitted])
    return graph("Concat", scaled, graph("ReduceMin", gaps, [1]), axis=1) if fitted.flag_missing else scaled


def _dates(graph: Graph, days: Value, fitted: Dates | Season) -> Value:
    days = graph("Unsqueeze", days, [1])
    time = []
    if isinstance(fitted, Dates):
        scaled, gaps = _standardized(graph, days, [fitted])
        time = [scaled, gaps, *_own_flags(graph, days, fitted)] if fitted.flag_missing else [scaled]
        days = graph("Where", graph("Equal", gaps, np.float32(1)), np.nan, days)
    return graph("Concat", *time, *(graph("Cast", wave, to=FLOAT) for wave in _waves(graph, days, fitted)), axis=1)


def _own_flags(graph: Graph, values: Value, fitted: Numbers) -> list[Value]:
    return [graph("Cast", graph("Equal", values, float(code)), to=FLOAT) for code in fitted.flagged]


def _standardized(graph: Graph, values: Value, columns: list[Numbers], marks: Sequence[float] = ()) -> list[Value]:
    """As floats: the standardized values with NaN for a gap, and 1 where there is one. `marks` count as gaps."""
    gaps = graph("Or", graph("IsNaN", values), graph("IsInf", values))
    codes = [{*marks, *fitted.codes_for_gaps()} for fitted in columns]
    for code in sorted(set().union(*codes)):  # NaN equals nothing, so it stands for the columns that lack the code
        by_column = np.array([code if code in own else np.nan for own in codes], float)
        gaps = graph("Or", gaps, graph("Equal", values, by_column))
    mean, std = (np.hstack([getattr(fitted, name) for fitted in columns], dtype=float) for name in ("mean", "std"))
    limits = zip(*(fitted.limits or (-FARTHEST, FARTHEST) for fitted in columns), strict=True)
    low, high = (np.hstack(limit, dtype=float) for limit in limits)
    scaled = graph("Div", graph("Sub", values, mean), np.where(std, std, np.inf))
    scaled = graph("Where", gaps, np.nan, graph("Min", graph("Max", scaled, low), high))
    return [graph("Cast", value, to=FLOAT) for value in (scaled, gaps)]


def _waves(graph: Graph, days: Value, fitted: Dates | Season) -> list[Value]:
    waves = []
    for name in fitted.cycles:
        angle = graph("Div", graph("Mul", days, 2 * np.pi), CYCLES[name])
        sine = graph("Sin", angle)
        # onnxruntime 1.20 has no Cos for doubles. Unlike a shifted sine, this keeps the digits of a cosine near 0.
        cosine = graph("Div", graph("Sin", graph("Mul", angle, 2.0)), graph("Mul", sine, 2.0))
        waves += [sine, graph("Where", graph("Equal", sine, 0.0), 1.0, cosine)]
    return waves


def _guesses(graph: Graph, dense: Value, n_dense: int, columns: list[Encoding]) -> Value:
    """`--impute em`: each input's expected value given the rest of its row, as in `imputing.guesses`."""
    weights, means, variances = imputing.mixture_of(columns)
    is_flag = imputing.flag_mask(columns, n_dense)
    unseen = graph("Or", graph("IsNaN", dense), is_flag)
    x, seen = graph("Where", unseen, 0.0, graph("Cast", dense, to=DOUBLE)), graph("Where", unseen, 0.0, 1.0)
    factors = np.hstack([1 / variances, -2 * means / variances, means**2 / variances + np.log(2 * np.pi * variances)])
    distances = graph("MatMul", graph("Concat", graph("Mul", x, x), x, seen, axis=1), factors.T / 2)
    with np.errstate(divide="ignore"):
        joint = graph("Sub", np.log(weights), distances)
    best, kept = graph.several(2, "TopK", joint, [min(imputing.N_KEPT, len(weights))])
    shares = graph("ScatterElements", graph("Expand", 0.0, graph("Shape", joint)), kept, graph("Softmax", best), axis=1)
    rounded = graph("Div", graph("Round", graph("Mul", graph("MatMul", shares, means), 1e4)), 1e4)
    return graph("Cast", rounded, to=FLOAT)
