"""The built-in networks."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, cast

import torch
from torch import Tensor, nn

from shiftzoo.core.errors import UserError
from shiftzoo.core.pytree import Tree, leaves
from shiftzoo.core.registry import Registry
from shiftzoo.core.values import keyword_options
from shiftzoo.data.indexed import Indexed, linear
from shiftzoo.models.metadata_inputs import MetadataNetwork

Width = Annotated[int, "[1, 65536]"]
Dropout = Annotated[float, "[0, 1)"]


class Model(nn.Module):
    """A featurizer that gives `d_features` numbers for each row, followed by a classifier."""

    row_by_row = True
    separable = True
    """Whether the featurizer and the classifier can each be called alone."""

    def __init__(self, featurizer: nn.Module, classifier: nn.Module, d_features: int) -> None:
        super().__init__()
        self.featurizer, self.classifier, self.d_features = featurizer, classifier, d_features

    @property
    def informed(self) -> bool:
        """Whether the featurizer takes an `InputsWithMetadata` in place of the inputs."""
        return isinstance(self.featurizer, MetadataNetwork)

    @property
    def takes_indexed(self) -> bool:
        """Whether it is an MLP, which can take a wide table's inputs as `Indexed`."""
        return type(self) is Model and list(map(type, self.featurizer.children()))[:2] == [FlattenInputs, nn.Linear]

    def features_and_outputs(self, x: Tree) -> tuple[Any, Any]:
        """The featurizer's result for a batch, and the classifier's."""
        features = self._of_indexed(x) if isinstance(x, Indexed) else self.featurizer(x)
        return features, self.classifier(features)

    def forward(self, x: Tree) -> Any:
        return self.features_and_outputs(x)[1]

    def _of_indexed(self, x: Indexed) -> Tensor:
        """An MLP's features."""
        _, first, *others = cast(nn.Sequential, self.featurizer)
        features = linear(x, cast(nn.Linear, first))
        for layer in others:
            features = layer(features)
        return features


class FlattenInputs(nn.Module):
    """Flatten a tensor, or several and join them, into rows x numbers."""

    row_by_row = True

    def forward(self, x: Tree) -> Tensor:
        if isinstance(x, Tensor):
            return x if x.ndim == 2 else x.reshape(x.shape[0], -1)
        return torch.cat([leaf.reshape(leaf.shape[0], -1) for leaf in leaves(x)], dim=1)


class TrainingRange(nn.Module):
    """Holds each input between `low` and `high`, which a run sets from its training rows. ReLUs extrapolate wildly."""

    row_by_row = True

    low: Tensor
    high: Tensor

    def __init__(self, n_inputs: int) -> None:
        super().__init__()
        self.register_buffer("low", torch.full([n_inputs], -math.inf))
        self.register_buffer("high", torch.full([n_inputs], math.inf))

    def forward(self, x: Tensor) -> Tensor:
        return x if self.training else x.maximum(self.low).minimum(self.high)

    def widen(self, extra: int) -> None:
        """Take `extra` more inputs, which have no bounds."""
        self.low = nn.functional.pad(self.low, (0, extra), value=-math.inf)
        self.high = nn.functional.pad(self.high, (0, extra), value=math.inf)


class OneLogit(nn.Module):
    """A classifier for two classes that learns one logit. The first class's is 0, so the loss is the binary one."""

    row_by_row = True

    def __init__(self, d_features: int) -> None:
        super().__init__()
        self.linear = nn.Linear(d_features, 1)

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.pad(self.linear(features), (1, 0))


class _ReLUBeforeFlatten(nn.ReLU):
    """A ReLU that leaves the channels-last layout. Flatten's gradient lacks it, and mixed layouts are much slower."""

    row_by_row = True

    def forward(self, input: Tensor) -> Tensor:
        return input.contiguous().relu()


def hidden_layers(
    widths: Sequence[int],
    *,
    dropout: float = 0.0,
    batch_norm: bool = False,
    activation: Callable[[], nn.Module] = nn.ReLU,
) -> list[nn.Module]:
    """For each two neighbouring `widths`: a linear layer, BatchNorm if asked, the activation, and any dropout."""
    layers: list[nn.Module] = []
    for d_in, d_out in pairwise(widths):
        layers.append(nn.Linear(d_in, d_out))
        if batch_norm:
            layers.append(nn.BatchNorm1d(d_out))
        layers.append(activation())
        if dropout:
            layers.append(nn.Dropout(dropout))
    return layers


def perceptron(widths: Sequence[int], **options: Any) -> nn.Sequential:
    """An MLP from `widths[0]` inputs to `widths[-1]` linear outputs. `options` are those of `hidden_layers`."""
    return nn.Sequential(*hidden_layers(widths[:-1], **options), nn.Linear(widths[-2], widths[-1]))


def count_inputs(example: Tree) -> int:
    """How many numbers one row of the batch `example` holds, in all its tensors."""
    return sum(math.prod(leaf.shape[1:]) for leaf in leaves(example))


def _linear(example: Tree) -> tuple[nn.Module, int]:
    return FlattenInputs(), count_inputs(example)


def _mlp(
    example: Tree,
    *,
    width: Width = 64,
    depth: Annotated[int, "[1, 100]"] = 2,
    dropout: Dropout = 0.0,
    batch_norm: bool = False,
    xavier: bool = False,
    one_logit: bool = False,
    clip: bool = False,
) -> tuple[nn.Module, int]:
    """The hidden layers. `xavier` and `one_logit` affect the classifier too, so `build_model` acts on them.

    Options:
        xavier: Whether it starts from Xavier's weights and zero biases
        one_logit: For two classes, whether the classifier has one output in place of two
        clip: Whether each input is held to its range in training. `tabm` always does that.
    """
    n_inputs = count_inputs(example)
    layers = hidden_layers([n_inputs, *[width] * depth], dropout=dropout, batch_norm=batch_norm)
    if clip:
        layers.insert(0, TrainingRange(n_inputs))
    return nn.Sequential(FlattenInputs(), *layers), width


def _cnn(
    example: Tree, *, channels: Width = 16, width: Width = 64, dropout: Dropout = 0.0, batch_norm: bool = False
) -> tuple[nn.Module, int]:
    if not isinstance(example, Tensor) or example.ndim != 4:
        raise UserError("--model cnn needs images, and this dataset's rows are not images. Use --model mlp or linear.")
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for block, (c_in, c_out) in enumerate(pairwise([example.shape[1], channels, 2 * channels]), start=1):
        layers[f"conv{block}"] = nn.Conv2d(c_in, c_out, kernel_size=3, stride=2, padding=1)
        if batch_norm:
            layers[f"norm{block}"] = nn.BatchNorm2d(c_out)
        layers[f"relu{block}"] = nn.ReLU() if block == 1 else _ReLUBeforeFlatten()
    n_positions = math.prod(math.ceil(side / 4) for side in example.shape[2:])  # each block halves the sides
    layers["flatten"] = nn.Flatten()
    layers["dense"] = nn.Sequential(*hidden_layers([2 * channels * n_positions, width], dropout=dropout))
    return nn.Sequential(layers), width


@dataclass(frozen=True)
class Network:
    """An entry of `MODELS`: how to build a built-in featurizer, and its line in listings."""

    featurizer: Callable[..., tuple[nn.Module, int]]
    """Takes a batch of inputs and its own options; returns the featurizer and the number of features."""
    summary: str


MODELS: Registry[Network] = Registry("model")
MODELS.add("linear", Network(_linear, "One linear layer on the inputs"), ["logistic_regression"])
MODELS.add("mlp", Network(_mlp, "Fully connected layers with ReLU"))
MODELS.add("cnn", Network(_cnn, "Two strided convolutions and a hidden layer, for small images"))


def model_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The `given` `--model_kwargs` of the built-in model `name`, checked against its options and converted."""
    return keyword_options(MODELS[name].featurizer, given, "--model_kwargs", name)


def build_model(name: str, example: Tree, n_outputs: int, options: Mapping[str, Any]) -> Model:
    """Build the built-in model `name`, with fresh weights.

    Args:
        name: A key of `MODELS`.
        example: A batch of inputs, of which only the shapes are read.
        n_outputs: The number of logits or predicted values.
        options: The `--model_kwargs`.
    """
    options = model_options(name, options)
    if options.get("one_logit") and n_outputs != 2:
        raise UserError("--model_kwargs one_logit is for two classes. Leave it out.")
    featurizer, d_features = MODELS[name].featurizer(example, **options)
    classifier = OneLogit(d_features) if options.get("one_logit") else nn.Linear(d_features, n_outputs)
    model = Model(featurizer, classifier, d_features)
    for layer in model.modules():
        if options.get("xavier") and isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return model
