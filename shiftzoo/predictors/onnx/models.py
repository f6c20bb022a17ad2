"""Each kind of predictor's `outputs` as nodes of a graph."""

import numpy as np

from shiftzoo.core.errors import UserError
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.blend import BlendPredictor
from shiftzoo.predictors.boosting import BoostingPredictor
from shiftzoo.predictors.forest import ForestPredictor
from shiftzoo.predictors.linear import LinearPredictor
from shiftzoo.predictors.network import NetworkPredictor
from shiftzoo.predictors.onnx import trees
from shiftzoo.predictors.onnx.encoding import Encoded
from shiftzoo.predictors.onnx.graph import DOUBLE, Graph, Value
from shiftzoo.predictors.onnx.networks import traced
from shiftzoo.predictors.standalone import plain_network
from shiftzoo.predictors.table import LEAST_PROBABILITY, TablePredictor


def outputs(graph: Graph, predictor: Predictor, x: Encoded, name: str) -> Value:
    """Rows x outputs, as doubles: logits, or values of the standardized target. `name` is for a refusal."""
    if type(predictor) is BlendPredictor:
        return _blend(graph, predictor, x)
    if isinstance(predictor, NetworkPredictor):
        network = traced(plain_network(predictor), predictor.schema["blank"])
        return graph("Cast", graph.include(network, x.matrix(graph)), to=DOUBLE)
    if type(predictor) is LinearPredictor:
        return _for_all_classes(graph, predictor, _linear(graph, predictor, x))
    if type(predictor) is ForestPredictor:
        return _for_all_classes(graph, predictor, trees.forest(graph, predictor, x))
    if type(predictor) is BoostingPredictor:
        return _for_all_classes(graph, predictor, trees.boosting(graph, predictor, x))
    raise UserError(
        f"Only networks, linear models, forests and boosting can be exported to ONNX, and {name} is none of them. "
        "Use `shiftzoo predict`, or train again without it, into a new --log_dir."
    )


def link(graph: Graph, task: str, outputs: Value) -> Value:
    """Probabilities from logits. A regression's values stay as they are."""
    return outputs if task == "regression" else graph("Sigmoid" if task == "multilabel" else "Softmax", outputs)


def _blend(graph: Graph, blend: BlendPredictor, x: Encoded) -> Value:
    task, parts = blend.dataset.task, []
    for entry, member in zip(blend.state["members"], blend.members, strict=True):
        own = outputs(graph, member, x, f"the blend's member '{entry['name']}'")
        parts.append(graph("Mul", link(graph, task, own), float(entry["weight"])))
    mean = graph("Sum", *parts)
    if task == "regression":
        return mean
    logits = graph("Log", graph("Max", mean, LEAST_PROBABILITY))
    if task == "multilabel":
        return graph("Sub", logits, graph("Log", graph("Max", graph("Sub", 1.0, mean), LEAST_PROBABILITY)))
    return logits


def _linear(graph: Graph, predictor: LinearPredictor, x: Encoded) -> Value:
    weight, start = predictor.learned["weight"].T.astype(float), x.n_dense
    terms = [graph("MatMul", graph("Cast", x.dense, to=DOUBLE), weight[:start])] if x.dense else []
    for positions, width in x.sparse:
        terms.append(graph("Gather", np.pad(weight[start : start + width], ((0, 1), (0, 0))), positions))
        start += width
    return graph("Add", graph("Sum", *terms), predictor.learned["bias"].astype(float))


def _for_all_classes(graph: Graph, predictor: TablePredictor, logits: Value) -> Value:
    """A class that the training rows lacked has next to no probability."""
    classes, n_classes = predictor.schema["fitted_classes"], predictor.dataset.n_outputs
    if classes is None or len(classes) == n_classes:
        return logits
    sources = np.full(n_classes, len(classes))
    sources[classes.numpy()] = np.arange(len(classes))
    unlikely = graph("Sub", graph("ReduceMax", logits, [1]), 100.0)
    return graph("Gather", graph("Concat", logits, unlikely, axis=1), sources, axis=1)
