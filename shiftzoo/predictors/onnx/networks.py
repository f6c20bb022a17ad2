"""A torch module as an ONNX model, by `torch.onnx`."""

import contextlib
import io
import logging
import warnings

import onnx
import torch
from torch import nn

from shiftzoo.core.errors import RunFailed
from shiftzoo.core.pytree import Tree
from shiftzoo.predictors.onnx.graph import OPSET, check_size
from shiftzoo.predictors.probes import probes_like


def traced(network: nn.Module, blank: Tree, output: str = "outputs", opset: int | None = OPSET) -> onnx.ModelProto:
    """A model from `inputs`, any number of rows shaped like `blank`, to `output`. `opset` None leaves it to torch."""
    check_size(
        sum(tensor.nbytes for tensor in (*network.parameters(), *network.buffers())), "Use --format safetensors."
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        try:
            program = torch.onnx.export(
                network.eval(),
                (probes_like(blank, 3),),
                input_names=["inputs"],
                output_names=[output],
                opset_version=opset,
                dynamic_shapes=({0: "rows"},),
                dynamo=True,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise RunFailed(f"torch cannot express this network in ONNX: {cause} Use `shiftzoo predict`.") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    model: onnx.ModelProto = program.model_proto
    return model
