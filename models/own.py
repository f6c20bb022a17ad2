"""The user's own network, as a featurizer and a classifier.

A function that builds it gets `--model_kwargs`, and those of these arguments that it names: `n_inputs`, `n_outputs`,
`example` (a batch of one row) and `metadata_fields` (the metadata's columns, each with its values' names). A network
with `n_outputs` logits is split before its last linear layer. One of another width gets a new linear layer, and a pair
of modules is taken as the featurizer and the classifier.

Attributes that the network, or the first of a pair, may have:
    needs_y = True: It is called as `forward(x, y)`, with None outside training. It is not split before its last layer.
    needs_metadata = True: It also gets `metadata=`, each row's field values as indices, with zeros in the label's
        column. `predict` then needs those columns.
    loss(y_pred, y_true): The loss under `--loss_function model`. It gives one number for each row, and may use no
        trained weights. A regression's `y_true` is standardized, and a gap in `--labels` is -1.

A network with `needs_y` or `needs_metadata` cannot be frozen, exported or given unlabeled rows.
"""

import copy
import functools
import importlib
import inspect
import runpy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from shiftzoo.core.errors import UserError, warn
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.pytree import Tree, leaves
from shiftzoo.models.metadata_inputs import InputsWithMetadata, MetadataNetwork, needs_metadata_or_y
from shiftzoo.models.networks import Model, count_inputs

OFFERED = ("n_inputs", "n_outputs", "example", "metadata_fields")
"""The arguments that a function which builds a network may ask for."""


@dataclass(frozen=True)
class AboutRows:
    """The targets and metadata of an example batch, and the names of each metadata field's values."""

    y: Tree
    metadata: Tensor
    fields: dict[str, list[str]]


def own_network(
    name: str, supplied: Any, example: Tree, n_outputs: int, options: Mapping[str, Any], about: AboutRows | None = None
) -> Any:
    """Build the user's network: copy it if it is a module, and otherwise call it.

    Args:
        name: `module:function` or `file.py:function`, or `FROM_PYTHON` to use `supplied`.
        supplied: A module, or a function or class that builds one.
        example: A batch of inputs.
        n_outputs: The number of logits or predicted values.
        options: The `--model_kwargs`. The function also gets whichever of `n_inputs`, `n_outputs`, `example` and
            `metadata_fields` it has a parameter for.
        about: What else is known of the example. Without it there is no `metadata_fields`.

    Returns:
        Whatever the user's code gives, for `as_model` to check.
    """
    make = supplied if name == FROM_PYTHON else imported(name)
    if make is None:
        raise UserError("This run's network came from Python. Pass it again, as in load_run(path, model=network).")
    if isinstance(make, nn.Module):
        if options:
            raise UserError(
                "model_kwargs cannot change a network that is already built. Pass a function that builds it."
            )
        return copy.deepcopy(make)
    offered = {"n_inputs": count_inputs(example), "n_outputs": n_outputs, "example": example}
    if about is not None and "metadata_fields" not in options:
        offered["metadata_fields"] = about.fields
    try:
        wanted = inspect.signature(make).parameters
        return make(**{key: value for key, value in offered.items() if key in wanted}, **options)
    except Exception as error:
        raise UserError(f"--model {name} could not be built: {error!r}. Check it, and --model_kwargs.") from error


def wrap_for_metadata(network: Any, example: Tree, about: AboutRows | None) -> tuple[Any, Tree]:
    """The network and its example, wrapped to carry the targets and metadata if the network asks for them."""
    network = (network.featurizer, network.classifier) if isinstance(network, Model) else network
    first, *rest = network if isinstance(network, tuple) and network else [network]
    if any(map(needs_metadata_or_y, rest)):
        raise UserError("needs_y and needs_metadata act on the featurizer. Return the two parts as one network.")
    if not needs_metadata_or_y(first):
        return network, example
    if about is None:
        raise UserError("A frozen featurizer gets the inputs alone. Leave out --featurizer or --freeze_featurizer.")
    first = MetadataNetwork(first, len(about.fields))
    return (first, *rest) if rest else first, InputsWithMetadata(example, about.y, about.metadata)


def as_model(network: Any, example: Tree, n_outputs: int, heeds_in_place: bool) -> Model:
    """Make a `Model` of a module, or of a pair of a featurizer and a classifier, by trying it on `example`.

    A module that gives `n_outputs` numbers is split before its last linear layer, where that can be done. Any other
    becomes the featurizer of a new linear classifier. With `heeds_in_place`, a layer is not the last if its result is
    then changed in place.
    """
    if isinstance(network, tuple) and len(network) == 2:
        model = Model(*network, output_of(network[0], example).shape[1])
        width = output_of(model, example).shape[1]
        if width != n_outputs:
            raise UserError(f"The network gives {width} outputs, and this task has {n_outputs}. Change its last layer.")
        return model
    if not isinstance(network, nn.Module):
        raise UserError(
            f"--model gave a {type(network).__name__}. Return an nn.Module, or a featurizer and a classifier. "
            "From Python, pass a scikit-learn estimator itself."
        )
    width = output_of(network, example).shape[1]
    if width != n_outputs:
        return Model(network, nn.Linear(width, n_outputs), width)
    if isinstance(network, MetadataNetwork) and network.needs_y:  # in training, more may follow its last layer
        return Model(network, nn.Identity(), n_outputs)
    return _without_last_layer(network, example, heeds_in_place) or Model(network, nn.Identity(), n_outputs)


def refuse_probabilities(model: Model, example: Tree) -> None:
    """Refuse a network that ends in a softmax or a sigmoid, since the loss would apply a second one."""
    logits: list[Tensor] = []
    outputs = _watched(model, example, lambda layer, _, output: logits.append(output.clone()))
    if logits and logits[-1].shape == outputs.shape and not torch.equal(logits[-1], outputs):
        for name, probabilities in (("softmax", logits[-1].softmax(1)), ("sigmoid", logits[-1].sigmoid())):
            if torch.allclose(outputs, probabilities):
                raise UserError(
                    f"The network ends in a {name}, and a run takes its outputs as logits. Leave the {name} out."
                )


def _without_last_layer(network: nn.Module, example: Tree, heeds_in_place: bool) -> Model | None:
    """Split off the linear layer whose result is the network's output. If there is none, warn and give None."""
    calls: list[tuple[nn.Linear, Tensor, int]] = []

    @torch.inference_mode(False)  # a tensor that is made in inference mode does not count its changes
    def record(layer: nn.Linear, _: Any, output: Tensor) -> Tensor:
        output = output.clone()
        calls.append((layer, output, output._version))
        return output

    outputs = _watched(network, example, record)
    last, result, version = calls[-1] if calls else (None, None, 0)
    is_changed = result is not outputs or (heeds_in_place and outputs._version != version)
    if last is None or is_changed or sum(layer is last for layer, *_ in calls) > 1:
        warn(
            "The network does not end in a linear layer, so its outputs serve as both its logits and its features. "
            "To give methods other features, return a featurizer and a classifier."
        )
        return None
    if last is network:
        return Model(nn.Identity(), last, last.in_features)
    network.set_submodule(next(name for name, layer in network.named_modules() if layer is last), nn.Identity())
    return Model(network, last, last.in_features)


def _watched(network: nn.Module, example: Tree, hook: Callable[..., Tensor | None]) -> Tensor:
    """`output_of` the network, with the forward `hook` on each of its linear layers meanwhile."""
    handles = [layer.register_forward_hook(hook) for layer in network.modules() if isinstance(layer, nn.Linear)]
    outputs = output_of(network, example)
    for handle in handles:
        handle.remove()
    return outputs


def output_of(network: nn.Module, example: Tree) -> Tensor:
    """The network's output on `example`, in evaluation mode. It leaves the network on the CPU, in training mode.

    Raises a `UserError` if the network fails, or gives anything but a tensor of rows x numbers.
    """
    try:
        with torch.no_grad():
            output = network.cpu().eval()(example)
    except Exception as error:
        shapes = ", ".join(str(tuple(leaf.shape)) for leaf in leaves(example))
        raise UserError(f"The network fails on a batch of shape {shapes}: {error!r}. Make it take that.") from error
    network.train()
    if not isinstance(output, Tensor) or output.ndim != 2:
        raise UserError("The network must give a tensor of shape rows x numbers. Flatten or pool its output.")
    return output


@functools.cache
def _file_contents(path: str, version: int) -> dict[str, Any]:
    """The globals of a Python file. `version` is only a key of the cache, so that a changed file is run again."""
    return runpy.run_path(path, run_name="shiftzoo_own_model")


def imported(name: str) -> Any:
    """The object that `module:name` or `file.py:name` stands for."""
    where, _, attribute = name.rpartition(":")
    is_file = where.endswith(".py")
    folder = str(Path(where).parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        contents = (
            _file_contents(where, Path(where).stat().st_mtime_ns) if is_file else vars(importlib.import_module(where))
        )
    except Exception as error:
        raise UserError(
            f"--model: cannot import {where} ({error!r}). Give module:function or file.py:function."
        ) from error
    if attribute not in contents:
        raise UserError(f"--model: {where} has no '{attribute}'. Name a function or a class that builds the model.")
    return contents[attribute]
