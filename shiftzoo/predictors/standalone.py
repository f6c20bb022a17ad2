"""A run's network as one torch module, which other programs can run."""

import torch
from torch import Tensor, nn

from shiftzoo.core.errors import UserError
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.heads import link
from shiftzoo.predictors.algorithm import AlgorithmPredictor
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.network import NetworkPredictor
from shiftzoo.predictors.probes import probe_rows


class Features(nn.Module):
    """From the inputs to what the model takes: a frozen featurizer's standardized outputs, or else the inputs."""

    mean: Tensor
    scale: Tensor

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.frozen, frozen = None, predictor.schema["frozen"]
        if predictor.encoder.frozen is not None:
            self.frozen = predictor.encoder.frozen.network
            self.register_buffer("mean", torch.tensor(frozen["mean"]))
            self.register_buffer("scale", torch.tensor(frozen["scale"]))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs if self.frozen is None else (self.frozen(inputs) - self.mean) / self.scale


class Standalone(Features):
    """From the inputs to probabilities, or to the target in its own units: for a Gaussian, its mean and spread."""

    def __init__(self, predictor: NetworkPredictor) -> None:
        super().__init__(predictor)
        self.model, self.dataset = plain_network(predictor), predictor.dataset

    def forward(self, inputs: Tensor) -> Tensor:
        return link(self.dataset, self.model(super().forward(inputs)))


def plain_network(predictor: NetworkPredictor) -> nn.Module:
    """The predictor's network. It is refused unless it gives the predictor's outputs from the inputs alone."""
    if predictor.model.informed:
        raise UserError(
            "The network takes y or metadata, and an export takes the inputs alone. Use `shiftzoo predict`."
        )
    rows = probe_rows(predictor.schema["blank"], 4)
    by_domain = isinstance(predictor, AlgorithmPredictor) and predictor.algorithm.needs.whole_groups
    with torch.no_grad():
        if by_domain or not is_close(
            link(predictor.dataset, predictor.model.eval()(tensors_of(rows).x)),
            torch.from_numpy(predictor.predict_encoded(rows).values),
        ):
            name = predictor.config.algorithm
            raise UserError(f"{name} predicts with more than its network. Use `shiftzoo predict`.")
    return predictor.model


def is_close(found: Tensor, expected: Tensor) -> bool:
    """Whether they agree to a thousandth of the largest expected value."""
    return bool((found - expected).abs().max() <= 1e-3 * expected.abs().max())
