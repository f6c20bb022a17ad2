"""Each kind of predictor's `outputs` as nodes of a graph."""

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError
from shiftzoo.data.dataset import Dataset
from shiftzoo.predictors.adapted import LEAST_SHARE, MOST_LOGIT, AdaptedPredictor, domain_of, trees_of
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.blend import BlendPredictor
from shiftzoo.predictors.boosting import BoostingPredictor
from shiftzoo.predictors.forest import ForestPredictor
from shiftzoo.predictors.linear import LinearPredictor
from shiftzoo.predictors.linear_boosting import LinearBoostingPredictor
from shiftzoo.predictors.network import NetworkPredictor
from shiftzoo.predictors.onnx import categories, trees
from shiftzoo.predictors.onnx.encoding import Encoded
from shiftzoo.predictors.onnx.graph import DOUBLE, Value, op
from shiftzoo.predictors.onnx.networks import traced
from shiftzoo.predictors.standalone import plain_network
from shiftzoo.predictors.table import LEAST_PROBABILITY, LEAST_RATE, MOST_LOG_RATE, TablePredictor
from shiftzoo.predictors.wrapper import WrapperPredictor


def outputs(predictor: Predictor, x: Encoded, name: str) -> Value:
    """Rows x outputs, as doubles: logits, or values of the standardized target. `name` is for a refusal."""
    if type(predictor) is BlendPredictor:
        return _mixed(predictor.dataset, list(filter(None, predictor.weights)), _members(predictor, x, spare=False))
    if type(predictor) is AdaptedPredictor:
        return _adapted(predictor, x, name)
    if isinstance(predictor, WrapperPredictor):
        raise UserError("A run that was adapted without labels cannot be exported. Use `shiftzoo predict`.")
    if isinstance(predictor, NetworkPredictor):
        network = traced(plain_network(predictor), predictor.schema["blank"])
        return x.matrix().through(network).to(DOUBLE)
    if type(predictor) is LinearPredictor:
        own = _linear(x, predictor.learned["weight"], predictor.learned["bias"])
    elif type(predictor) is ForestPredictor:
        own = trees.forest(predictor, x)
    elif type(predictor) is BoostingPredictor or type(predictor) is LinearBoostingPredictor:
        own = trees.boosting(predictor, x)
    else:
        raise UserError(
            f"Only networks, linear models, forests and boosting can be exported to ONNX, and {name} is none of them. "
            "Use `shiftzoo predict`, or train again without it, into a new --log_dir."
        )
    if predictor.dataset.is_poisson:  # a forest gives rates, and the others their logarithms
        own = op("Log", own) if type(predictor) is ForestPredictor else op("Min", own, MOST_LOG_RATE)
        return op("Max", own, np.log(LEAST_RATE))
    return _for_all_classes(predictor, own)


def link(dataset: Dataset, outputs: Value) -> Value:
    """Probabilities from logits, or a Poisson model's rates over the mean. Other values stay as they are."""
    if dataset.task == "regression":
        return op("Exp", outputs) if dataset.is_poisson else outputs
    return op("Sigmoid" if dataset.task == "multilabel" else "Softmax", outputs)


def _members(blend: BlendPredictor, x: Encoded, spare: bool = True) -> list[Value]:
    """The outputs of its members, and with `spare` of those that have no weight too."""
    named = zip(blend.state["members"], blend.members, strict=True)
    return [
        outputs(own, x, f"the blend's member '{entry['name']}'") for entry, own in named if entry["weight"] or spare
    ]


def _adapted(predictor: AdaptedPredictor, x: Encoded, name: str) -> Value:
    """As `Terms.adjusted`."""
    model, task, adjustment, basis = predictor.inner, predictor.dataset.task, predictor.adjustments[0], predictor.basis
    if isinstance(model, BlendPredictor):
        members = _members(model, x)
        own = _mixed(predictor.dataset, model.weights, members)
    else:
        members, own = [], outputs(model, x, name)
    if "trees" in basis:
        members.append(outputs(trees_of(model, basis["trees"]), x, name))
    if "factors" not in adjustment:
        return own

    def bounded(term: Value) -> Value:
        if task == "classification":
            return op("Max", op("Log", link(predictor.dataset, term)), np.log(LEAST_SHARE / model.dataset.n_outputs))
        if "relative_std" in basis:
            return op("Log", op("Max", term * basis["relative_std"] + 1.0, LEAST_RATE))
        return op("Clip", term, -MOST_LOGIT, MOST_LOGIT) if task == "multilabel" else term

    parts = [bounded(member) * factor for factor, member in zip(adjustment["factors"], [own, *members], strict=False)]
    coefficients, state = adjustment["coefficients"], adjustment.get("trees")
    is_matrix = model.schema["blank"].ndim == 2 and model.schema["blank"].dtype.kind == "f"
    if is_matrix and len(basis.get("phases", ())):
        waves = op("Sin", _linear(x, basis["frequencies"].T, basis["phases"]))
        parts.append(waves @ (adjustment["waves"].T * np.sqrt(2 / len(basis["phases"]))))
    if domain := domain_of(basis):
        positions = categories.position(x.raw[domain.column], domain, model.config)
        parts.append(op("Gather", np.pad(adjustment["domains"].T, ((0, 1), (0, 0))), positions))
    if coefficients is None:
        adjusted: Value = op("Sum", *parts) + adjustment["bias"]
    elif is_matrix:
        adjusted = op("Sum", *parts, _linear(x, coefficients, adjustment["bias"]))
    else:
        raise UserError("An adaptation on a network's features cannot be exported. Use `shiftzoo predict`.")
    if "relative_std" in basis:
        adjusted = (op("Exp", op("Min", adjusted, MOST_LOG_RATE)) - 1.0) / basis["relative_std"]
    if "least" in adjustment:
        adjusted = op("Max", adjusted, float(adjustment["least"]))
    if state is None:
        return adjusted
    of_trees = outputs(trees_of(model, state), x, name) + state["bias"]
    return _mixed(predictor.dataset, [0.5, 0.5], [adjusted, of_trees])


def _mixed(dataset: Dataset, weights: list[float], each: list[Value]) -> Value:
    mean = op("Sum", *(link(dataset, own) * float(weight) for weight, own in zip(weights, each, strict=True)))
    if dataset.task == "regression" and not dataset.is_poisson:
        return mean
    logits = op("Log", op("Max", mean, LEAST_PROBABILITY))
    if dataset.task == "multilabel":
        return logits - op("Log", op("Max", op("Sub", 1.0, mean), LEAST_PROBABILITY))
    return logits


def _linear(x: Encoded, weight: Floats, bias: Floats) -> Value:
    weight, start = weight.T.astype(float), x.n_dense
    terms = [x.dense.to(DOUBLE) @ weight[:start]] if x.dense else []
    for positions, width in x.sparse:
        terms.append(op("Gather", np.pad(weight[start : start + width], ((0, 1), (0, 0))), positions))
        start += width
    return op("Sum", *terms) + bias.astype(float)


def _for_all_classes(predictor: TablePredictor, logits: Value) -> Value:
    """A class that the training rows lacked has next to no probability."""
    classes, n_classes = predictor.schema["fitted_classes"], predictor.dataset.n_outputs
    if classes is None or len(classes) == n_classes:
        return logits
    sources = np.full(n_classes, len(classes))
    sources[classes] = np.arange(len(classes))
    unlikely = op("ReduceMax", logits, [1]) - 100.0
    return op("Gather", op("Concat", logits, unlikely, axis=1), sources, axis=1)
