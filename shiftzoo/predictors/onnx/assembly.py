"""A whole ONNX model: its inputs, the encoding, the predictor and its outputs.

The export of a table's model has an input for each raw column, under the column's name and with a value for each row:
`session.run(None, {"age": np.array([61.0]), "ward": np.array(["East"])})`. A column called `inputs`, `probabilities` or
`prediction` gets an underscore after its name. The metadata key `shiftzoo.columns` maps each column to its input, and
`shiftzoo` holds the classes and the preprocessing. A model that was adapted to several domains also takes their column.

Kinds of column:
    numbers: Doubles, with durations in seconds. A gap is NaN, infinity, or a code that `predict` reads as a gap.
    dates: Doubles: days since 1970, with the time as a fraction, on the clock of any `time_zone` in the metadata
    vectors: Doubles, rows x width
    categories: Strings, even if they are numbers or true and false. They match in the spellings that `predict` takes. A
        gap is the empty string, or a word such as `NA`.

A model of images, pretrained text or arrays takes one tensor, `inputs`: RGB from 0 to 1, token ids padded with -1, or
the array. A lone network on a table takes either every column or the encoded rows as `inputs`, so its inputs are
optional. ONNX cannot split sentences into words, so with such a column a network takes only `inputs`, and other models
are refused.

The first output is `probabilities`, or for regression `prediction` in the target's units. A Gaussian model gives the
mean and the `std`. Any classifier but a lone network also gives `prediction`, the name of the class. An export gives no
warnings, and does not refuse unusable inputs.
"""

import json

import numpy as np
import onnx

from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.column_encoding import are_tabular
from shiftzoo.evaluation.readouts import Gaussian, readout_of
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.network import NetworkPredictor
from shiftzoo.predictors.onnx import models
from shiftzoo.predictors.onnx.checking import Session, check_columns, check_inputs, check_network
from shiftzoo.predictors.onnx.encoding import Encoded, element_type, encode, raw_columns
from shiftzoo.predictors.onnx.graph import DOUBLE, FLOAT, STRING, Graph, Value, op
from shiftzoo.predictors.onnx.networks import traced
from shiftzoo.predictors.probes import probes_like
from shiftzoo.predictors.standalone import Features, Standalone

RESERVED = ("inputs", "probabilities", "prediction")


def checked_model(predictor: Predictor) -> onnx.ModelProto:
    """The predictor as an ONNX model, which gives the same predictions under onnxruntime."""
    if not isinstance(predictor.encoder.blank, np.ndarray):
        raise UserError("This run's inputs are several tensors, and the ONNX export takes one. Use safetensors.")
    columns = predictor.encoder.columns or []
    is_table = are_tabular(columns)
    words = [fitted.column for fitted in columns if fitted.kind == "text"]
    fault = f"ONNX cannot split the text of {listing(words)} into words"
    if not isinstance(predictor, NetworkPredictor):
        if words:
            raise UserError(f"{fault}. Use `shiftzoo predict`, or train with --drop or --categorical for that text.")
        return _from_columns(predictor) if is_table else _from_inputs(predictor)
    network = Standalone(predictor).eval()
    if is_table and not words:
        return _network_from_either(predictor, network)
    if words:
        warn(f"{fault}, so this export takes only the encoded `inputs`, and no raw columns.")
    model = traced(network, predictor.encoder.blank, _first_output(predictor), opset=None)
    check_network(Session(model), network, predictor)
    return model


def input_names(predictor: Predictor) -> dict[str, str]:
    """For each column, the name of its input: its own, with an underscore after one that the model needs itself."""
    names = {fitted.column: fitted.column for fitted in raw_columns(predictor)}
    for column in names.keys() & set(RESERVED):
        while names[column] in names:
            names[column] += "_"
    return names


def _from_columns(predictor: Predictor) -> onnx.ModelProto:
    names = input_names(predictor)
    graph = Graph(names.values())
    x = encode(predictor, _column_inputs(graph, predictor, names, optional=False))
    if predictor.encoder.frozen is not None:
        featurizer = traced(Features(predictor), predictor.encoder.blank)
        x = Encoded(x.matrix().through(featurizer), predictor.schema["blank"].shape[1], raw=x.raw)
    _predict(graph, predictor, x)
    check_columns(Session(graph.model), predictor, names)
    return graph.model


def _from_inputs(predictor: Predictor) -> onnx.ModelProto:
    names, blank = input_names(predictor), predictor.encoder.blank
    graph = Graph(names.values())
    x = graph.input("inputs", onnx.helper.np_dtype_to_tensor_dtype(blank.dtype), blank.shape[1:])
    inputs = features = probes_like(blank, 5)
    if predictor.encoder.frozen is not None:
        # It is checked apart, since its last digits may send a row down another branch of a tree.
        network = Features(predictor)
        featurizer = traced(network, blank)
        inputs, features = check_network(Session(featurizer), network, predictor)
        x = x.through(featurizer)
    domains = _column_inputs(graph, predictor, names, optional=False) if names else {}
    _predict(graph, predictor, Encoded(x, predictor.schema["blank"].shape[1], raw=domains))
    check_inputs(Session(graph.model), predictor, names, inputs.numpy(), features.numpy())
    return graph.model


def _network_from_either(predictor: NetworkPredictor, network: Standalone) -> onnx.ModelProto:
    """A network on a table takes the encoded `inputs`, or else every column. So each of them is optional."""
    names, blank = input_names(predictor), predictor.encoder.blank
    graph = Graph(names.values())
    inputs = graph.input("inputs", FLOAT, blank.shape[1:], optional=True)
    columns = _column_inputs(graph, predictor, names, optional=True)

    def encoded() -> Value:
        # onnxruntime's message about an input that was not given quotes the node's name.
        raw = {
            key: op("OptionalGetElement", value, name=f"needs the column {value.name}")
            for key, value in columns.items()
        }
        return encode(predictor, raw).matrix()

    x = graph.either(op("OptionalHasElement", inputs), lambda: op("OptionalGetElement", inputs), encoded)
    model = traced(network, blank)
    _, *shape = (axis.dim_value for axis in model.graph.output[0].type.tensor_type.shape.dim)
    graph.output(_first_output(predictor), x.through(model), FLOAT, shape)
    session = Session(graph.model)
    check_network(session, network, predictor)
    check_columns(session, predictor, names)
    return graph.model


def _column_inputs(graph: Graph, predictor: Predictor, names: dict[str, str], optional: bool) -> dict[str, Value]:
    """Declare an input for each column, under its entry in `names`."""
    graph.model.metadata_props.add(key="shiftzoo.columns", value=json.dumps(names))
    return {
        fitted.column: graph.input(names[fitted.column], *element_type(fitted), optional)
        for fitted in raw_columns(predictor)
    }


def _first_output(predictor: Predictor) -> str:
    return "prediction" if predictor.dataset.task == "regression" else "probabilities"


def _predict(graph: Graph, predictor: Predictor, x: Encoded) -> None:
    """Add the model, and the outputs: the target in its own units; or the probabilities, and the decided class."""
    dataset = predictor.dataset
    if isinstance(readout_of(dataset), Gaussian):
        raise UserError("With --loss_function gaussian, only a plain network can be exported.")
    values = models.link(dataset, models.outputs(predictor, x, f"--model {predictor.config.model}"))
    if scale := dataset.target_scale:
        values = op("Reshape", values, [-1])
        values = values * float(scale.mean) if dataset.is_poisson else values * float(scale.std) + float(scale.mean)
        graph.output("prediction", values, DOUBLE, [])
        return
    graph.output("probabilities", values, DOUBLE, [dataset.n_outputs])
    if predictor.classes is not None:
        weighted = values * np.array(dataset.decision_weights or 1, float)
        decided = op("ArgMax", weighted, axis=1, keepdims=0)
        graph.output("prediction", op("Gather", np.array(predictor.classes, object), decided), STRING, [])
