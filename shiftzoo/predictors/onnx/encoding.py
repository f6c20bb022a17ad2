"""From raw columns to a model's inputs, step for step as in `data/encoding/measurements.py` and `typed.py`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from shiftzoo.config import Config
from shiftzoo.core.values import is_number
from shiftzoo.data.column_encoding import Encoding, are_tabular
from shiftzoo.data.encoding import imputing
from shiftzoo.data.encoding.categories import Categories
from shiftzoo.data.encoding.measurements import CYCLES, FARTHEST, Dates, Numbers, Season, Vectors
from shiftzoo.predictors.adapted import AdaptedPredictor, domain_of
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.onnx import categories
from shiftzoo.predictors.onnx.graph import DOUBLE, FLOAT, STRING, Value, op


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
    raw: dict[str, Value] = field(default_factory=dict)
    """The columns themselves, by name."""

    def matrix(self) -> Value:
        """Rows x inputs, as floats."""
        blocks = [_one_hot(*column) for column in self.sparse]
        return op("Concat", *filter(None, [self.dense]), *blocks, axis=1)


def raw_columns(predictor: Predictor) -> list[Encoding]:
    """The columns of a table's model, and then any in which an adaptation looks up a row's domain."""
    own = predictor.encoder.columns or []
    columns = {fitted.column: fitted for fitted in own} if are_tabular(own) else {}
    while isinstance(predictor, AdaptedPredictor):
        if domain := domain_of(predictor.basis):
            columns.setdefault(domain.column, domain)
        predictor = predictor.inner
    return list(columns.values())


def element_type(fitted: Encoding) -> tuple[int, list[int]]:
    """The type of a raw column's elements, and the shape of one row."""
    if isinstance(fitted, Categories):
        return STRING, []
    return DOUBLE, [len(fitted.mean)] if isinstance(fitted, Vectors) else []


def encode(predictor: Predictor, raw: dict[str, Value]) -> Encoded:
    """The predictor's inputs, from the `raw` values of each of its columns by name."""
    columns, config = predictor.encoder.columns, predictor.config
    blocks, sparse, positions = [], [], []
    # Numbers that stand side by side are encoded together, so that a wide table does not make a graph slow to load.
    for _, run in itertools.groupby(columns, lambda fitted: (fitted.kind, getattr(fitted, "flagged", []))):
        alike = [fitted for fitted in run if fitted.n_inputs]
        if numbers := [fitted for fitted in alike if type(fitted) is Numbers]:
            blocks.append(_numbers([raw[fitted.column] for fitted in numbers], numbers, config))
        for fitted in alike:
            values = raw[fitted.column]
            if isinstance(fitted, Vectors):
                blocks.append(_vectors(values, fitted))
            elif isinstance(fitted, Dates | Season):
                blocks.append(_dates(values, fitted))
            elif isinstance(fitted, Categories):
                positions.append(categories.position(values, fitted, config))
                if fitted.is_sparse:
                    sparse.append((positions[-1], fitted.n_inputs))
                else:
                    blocks.append(_one_hot(positions[-1], fitted.n_inputs))
    if not blocks:
        return Encoded(None, 0, sparse, positions, raw)
    dense = op("Concat", *blocks, axis=1)
    n_dense = sum(fitted.n_inputs for fitted in columns if not fitted.is_sparse)
    guesses = _guesses(dense, n_dense, columns) if columns[0].imputing else np.float32(0)
    return Encoded(op("Where", op("IsNaN", dense), guesses, dense), n_dense, sparse, positions, raw)


def _one_hot(positions: Value, n_categories: int) -> Value:
    every = op("Range", positions.graph.constant(0), n_categories, 1)
    return op("Equal", op("Unsqueeze", positions, [1]), every).to(FLOAT)


def _numbers(raw: list[Value], columns: list[Numbers], config: Config) -> Value:
    axis = raw[0].graph.constant([1])
    values = op("Concat", *(op("Unsqueeze", column, axis) for column in raw), axis=1)
    marks = [float(text) for text in config.missing_values if is_number(text)]
    both = op("Concat", *_standardized(values, columns, marks), *_own_flags(values, columns[0]), axis=1)
    order = [i + len(columns) * k for i, fitted in enumerate(columns) for k in range(fitted.n_inputs)]
    return op("Gather", both, order, axis=1)


def _vectors(values: Value, fitted: Vectors) -> Value:
    scaled, gaps = _standardized(values, [fitted])
    return op("Concat", scaled, op("ReduceMin", gaps, [1]), axis=1) if fitted.flag_missing else scaled


def _dates(days: Value, fitted: Dates | Season) -> Value:
    days = op("Unsqueeze", days, [1])
    time = []
    if isinstance(fitted, Dates):
        scaled, gaps = _standardized(days, [fitted])
        time = [scaled, gaps, *_own_flags(days, fitted)] if fitted.flag_missing else [scaled]
        days = op("Where", op("Equal", gaps, np.float32(1)), np.nan, days)
    return op("Concat", *time, *(wave.to(FLOAT) for wave in _waves(days, fitted)), axis=1)


def _own_flags(values: Value, fitted: Numbers) -> list[Value]:
    return [op("Equal", values, float(code)).to(FLOAT) for code in fitted.flagged]


def _standardized(values: Value, columns: list[Numbers], marks: Sequence[float] = ()) -> list[Value]:
    """As floats: the standardized values with NaN for a gap, and 1 where there is one. `marks` count as gaps."""
    gaps = op("IsNaN", values) | op("IsInf", values)
    codes = [{*marks, *fitted.codes_for_gaps()} for fitted in columns]
    for code in sorted(set().union(*codes)):  # NaN equals nothing, so it stands for the columns that lack the code
        by_column = np.array([code if code in own else np.nan for own in codes], float)
        gaps |= op("Equal", values, by_column)
    mean, std = (np.hstack([getattr(fitted, name) for fitted in columns], dtype=float) for name in ("mean", "std"))
    limits = zip(*(fitted.limits or (-FARTHEST, FARTHEST) for fitted in columns), strict=True)
    low, high = (np.hstack(limit, dtype=float) for limit in limits)
    scaled = (values - mean) / np.where(std, std, np.inf)
    scaled = op("Where", gaps, np.nan, op("Min", op("Max", scaled, low), high))
    return [scaled.to(FLOAT), gaps.to(FLOAT)]


def _waves(days: Value, fitted: Dates | Season) -> list[Value]:
    waves = []
    for name in fitted.cycles:
        angle = days * (2 * np.pi) / CYCLES[name]
        sine = op("Sin", angle)
        # onnxruntime 1.20 has no Cos for doubles. Unlike a shifted sine, this keeps the digits of a cosine near 0.
        cosine = op("Sin", angle * 2.0) / (sine * 2.0)
        waves += [sine, op("Where", op("Equal", sine, 0.0), 1.0, cosine)]
    return waves


def _guesses(dense: Value, n_dense: int, columns: list[Encoding]) -> Value:
    """`--impute em`: each input's expected value given the rest of its row, as in `imputing.guesses`."""
    weights, means, variances = imputing.mixture_of(columns)
    is_flag = imputing.flag_mask(columns, n_dense)
    unseen = op("IsNaN", dense) | is_flag
    x, seen = op("Where", unseen, 0.0, dense.to(DOUBLE)), op("Where", unseen, 0.0, 1.0)
    factors = np.hstack([1 / variances, -2 * means / variances, means**2 / variances + np.log(2 * np.pi * variances)])
    distances = op("Concat", x * x, x, seen, axis=1) @ (factors.T / 2)
    with np.errstate(divide="ignore"):
        joint = op("Sub", np.log(weights), distances)
    best, kept = joint.graph.node("TopK", [joint, [min(imputing.N_KEPT, len(weights))]], {}, n_outputs=2)
    shares = op("ScatterElements", op("Expand", 0.0, op("Shape", joint)), kept, op("Softmax", best), axis=1)
    rounded = op("Round", shares @ means * 1e4) / 1e4
    return rounded.to(FLOAT)
