"""Forests and boosted trees as ONNX's TreeEnsembleRegressor, with thresholds compared as doubles."""

import itertools
from typing import Any

import lightgbm
import numpy as np
from onnx import numpy_helper

from shiftzoo.core.arrays import Floats
from shiftzoo.data.encoding.signals import is_table
from shiftzoo.data.encoding.typed import Layout
from shiftzoo.predictors.boosting import BoostingPredictor
from shiftzoo.predictors.forest import ForestPredictor
from shiftzoo.predictors.linear_boosting import LinearBoostingPredictor
from shiftzoo.predictors.onnx.encoding import Encoded
from shiftzoo.predictors.onnx.graph import DOUBLE, ML, Value, check_size, op
from shiftzoo.predictors.table import LEAST_PROBABILITY, TablePredictor

NODE = (
    "treeids",
    "nodeids",
    "modes",
    "featureids",
    "values",
    "truenodeids",
    "falsenodeids",
    "missing_value_tracks_true",
)
"""ONNX's names for what describes a node: where it is, its test, its two children, and whether NaN passes the test."""
LEAF = ("treeids", "nodeids", "ids", "weights")
"""And for a leaf: where it is, an output, and what it adds to that output."""


def forest(predictor: ForestPredictor, x: Encoded) -> Value:
    """The result of `ForestPredictor.forward`."""
    learned = predictor.learned
    roots, feature, value = learned["roots"], learned["feature"], learned["value"].astype(float)
    ids, is_leaf = np.arange(len(feature)), feature < 0
    trees = np.searchsorted(roots, ids, "right") - 1
    tests = np.where(is_leaf, "LEAF", "BRANCH_LEQ"), np.maximum(feature, 0), learned["threshold"]
    children = np.where(is_leaf, 0, learned["children"].T)
    nodes = trees, ids, *tests, *children, ~is_leaf & learned.get("missing_first", False)
    at, output = (is_leaf[:, None] & ((value != 0) | (value.shape[1] == 1))).nonzero()
    check_size(50 * len(ids) + 20 * len(at), "Grow fewer trees, or larger leaves.")
    leaves = trees[at], at, output, value[at, output] / len(roots)
    mean = _sums(_inputs(predictor, x, learned.get("category_values")), nodes, leaves, value.shape[1])
    return mean if predictor.classes is None else op("Log", op("Max", mean, LEAST_PROBABILITY))


def boosting(predictor: BoostingPredictor, x: Encoded) -> Value:
    """The result of `BoostingPredictor.scores`."""
    model = lightgbm.Booster(model_str=predictor.learned["model"]).dump_model()
    width, signs = model["num_tree_per_iteration"], np.ones(model["max_feature_idx"] + 1)
    nodes: list[tuple[Any, ...]] = []
    leaves: list[tuple[Any, ...]] = []
    for tree, entry in enumerate(model["tree_info"]):
        ids = itertools.count()
        waiting = [(next(ids), entry["tree_structure"])]
        for at, node in waiting:
            if "leaf_value" in node:
                nodes.append((tree, at, "LEAF", 0, 0.0, 0, 0, False))
                leaves.append((tree, at, tree % width, node["leaf_value"]))
                continue
            feature, threshold, left, right = node["split_feature"], node["threshold"], next(ids), next(ids)
            waiting += [(left, node["left_child"]), (right, node["right_child"])]
            if node["decision_type"] == "<=":
                # If training had no NaN there, LightGBM reads one as 0.
                missing_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
                nodes.append((tree, at, "BRANCH_LEQ", feature, threshold, left, right, missing_left))
                continue
            # A set of categories is a chain of tests for one each, all with the same left child.
            # The codes are negated, since onnxruntime 1.22 merges tests for small positive ones, and wrongly.
            codes, signs[feature] = str(threshold).split("||"), -1
            chain = [at, *itertools.islice(ids, len(codes) - 1), right]
            for code, (link, following) in zip(codes, itertools.pairwise(chain), strict=True):
                nodes.append((tree, link, "BRANCH_EQ", feature, -float(code), left, following, False))
    inputs = _inputs(predictor, x)
    scores = _sums(inputs * signs, zip(*nodes, strict=True), zip(*leaves, strict=True), width)
    if predictor.classes and width == 1:
        scores = op("Pad", scores, [0, 1, 0, 0])
    if isinstance(predictor, LinearBoostingPredictor):
        weight, bias = (predictor.learned[name].astype(float) for name in ("weight", "bias"))
        scores = scores + op("Where", op("IsNaN", inputs), 0.0, inputs) @ weight.T + bias
    return scores


def _inputs(predictor: TablePredictor, x: Encoded, values: list[Floats] | None = None) -> Value:
    """What `TypedColumns.for_trees` gives, as doubles. Any `values` stand for each column's codes, and NaN."""
    if predictor.form != "codes" or not is_table(predictor.dataset):
        return x.matrix().to(DOUBLE)
    layout, blocks = Layout(predictor.dataset.preprocessing), []
    kept, flags = layout.tree_numbers
    if x.dense and len(kept):
        dense = x.dense.to(DOUBLE)
        is_flagged = op("Equal", op("Gather", dense, layout.places[flags.clip(min=0)], axis=1), 1.0)
        gaps = op("And", is_flagged, flags >= 0)
        blocks.append(op("Where", gaps, np.nan, op("Gather", dense, layout.places[kept], axis=1)))
    values = values or [np.append(np.arange(size), np.nan) for size in layout.tree_categories.values()]
    for numbers, positions in zip(values, x.positions, strict=True):
        blocks.append(op("Gather", numbers.astype(float)[:, None], positions))
    return op("Concat", *blocks, axis=1)


def _sums(x: Value, nodes: Any, leaves: Any, n_outputs: int) -> Value:
    """Rows x outputs, summed over the trees. `nodes` has a sequence for each name in NODE, and `leaves` in LEAF."""
    attributes: dict[str, Any] = {}
    for prefix, names, columns in (("nodes", NODE, nodes), ("target", LEAF, leaves)):
        for name, column in zip(names, columns, strict=True):
            if name in ("values", "weights"):
                attributes[f"{prefix}_{name}_as_tensor"] = numpy_helper.from_array(np.array(column, float))
            else:
                attributes[f"{prefix}_{name}"] = np.array(column, str if name == "modes" else int).tolist()
    return op("TreeEnsembleRegressor", x, domain=ML, n_targets=n_outputs, **attributes).to(DOUBLE)
