"""Each kind of predictor's `outputs` as nodes of a graph."""

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError
from shiftzoo.predictors.adapted import LEAST_SHARE, MOST_LOGIT, AdaptedPredictor, trees_of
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
from shiftzoo.predictors.wrapper import WrapperPredictor


def outputs(graph: Graph, predictor: Predictor, x: Encoded, name: str) -> Value:
    """Rows x outputs, as doubles: logits, or values of the standardized target. `name` is for a refusal."""
    if type(predictor) is BlendPredictor:
        return _mixed(graph, predictor.dataset.task, predictor.weights, _members(graph, predictor, x))
    if type(predictor) is AdaptedPredictor:
        return _adapted(graph, predictor, x, name)
    if isinstance(predictor, WrapperPredictor):
        raise UserError("A run that was adapted without labels cannot be exported. Use `shiftzoo predict`.")
    if isinstance(predictor, NetworkPredictor):
        network = traced(plain_network(predictor), predictor.schema["blank"])
        return graph("Cast", graph.include(network, x.matrix(graph)), to=DOUBLE)
    if type(predictor) is LinearPredictor:
        return _for_all_classes(
            graph, predictor, _linear(graph, x, predictor.learned["weight"], predictor.learned["bias"])
        )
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


def _members(graph: Graph, blend: BlendPredictor, x: Encoded) -> list[Value]:
    named = zip(blend.state["members"], blend.members, strict=True)
    return [outputs(graph, member, x, f"the blend's member '{entry['name']}'") for entry, member in named]


def _adapted(graph: Graph, predictor: AdaptedPredictor, x: Encoded, name: str) -> Value:
    """As `Terms.adjusted`."""
    model, task, adjustment = predictor.inner, predictor.dataset.task, predictor.adjustments[0]
    members = _members(graph, model, x) if isinstance(model, BlendPredictor) else []
    own = (
        _mixed(graph, task, model.weights, members)
        if isinstance(model, BlendPredictor)
        else outputs(graph, model, x, name)
    )
    if "factors" not in adjustment:
        return own

    def bounded(term: Value) -> Value:
        if task == "classification":
            return graph("Max", graph("Log", link(graph, task, term)), np.log(LEAST_SHARE / model.dataset.n_outputs))
        return graph("Clip", term, -MOST_LOGIT, MOST_LOGIT) if task == "multilabel" else term

    parts = [
        graph("Mul", bounded(member), factor)
        for factor, member in zip(adjustment["factors"], [own, *members], strict=False)
    ]
    if (coefficients := adjustment["coefficients"]) is None:
        adjusted = graph("Add", graph("Sum", *parts), adjustment["bias"])
    elif model.schema["blank"].ndim == 2 and model.schema["blank"].dtype.kind == "f":
        adjusted = graph("Sum", *parts, _linear(graph, x, coefficients, adjustment["bias"]))
    else:
        raise UserError("An adaptation on a network's features cannot be exported. Use `shiftzoo predict`.")
    if (state := adjustment["trees"]) is None:
        return adjusted
    of_trees = graph("Add", outputs(graph, trees_of(model, state), x, name), state["bias"])
    return _mixed(graph, task, [0.5, 0.5], [adjusted, of_trees])


def _mixed(graph: Graph, task: str, weights: list[float], each: list[Value]) -> Value:
    mean = graph(
        "Sum", *(graph("Mul", link(graph, task, name), float(w)) for w, name in zip(weights, each, strict=True))
    )
    if task == "regression":
        return mean
    logits = graph("Log", graph("Max", mean, LEAST_PROBABILITY))
    if task == "multilabel":
        return graph("Sub", logits, graph("Log", graph("Max", graph("Sub", 1.0, mean), LEAST_PROBABILITY)))
    return logits


def _linear(graph: Graph, x: Encoded, weight: Floats, bias: Floats) -> Value:
    weight, start = weight.T.astype(float), x.n_dense
    terms = [graph("MatMul", graph("Cast", x.dense, to=DOUBLE), weight[:start])] if x.dense else []
    for positions, width in x.sparse:
        terms.append(graph("Gather", np.pad(weight[start : start + width], ((0, 1), (0, 0))), positions))
        start += width
    return graph("Add", graph("Sum", *terms), bias.astype(float))


def _for_all_classes(graph: Graph, predictor: TablePredictor, logits: Value) -> Value:
    """A class that the training rows lacked has next to no probability."""
    classes, n_classes = predictor.schema["fitted_classes"], predictor.dataset.n_outputs
    if classes is None or len(classes) == n_classes:
        return logits
    sources = np.full(n_classes, len(classes))
    sources[classes] = np.arange(len(classes))
    unlikely = graph("Sub", graph("ReduceMax", logits, [1]), 100.0)
    return graph("Gather", graph("Concat", logits, unlikely, axis=1), sources, axis=1)
