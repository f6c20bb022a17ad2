"""A network that predicts by itself, whichever algorithm trained it."""

import contextlib
import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

from shiftzoo.config import Config
from shiftzoo.core.arrays import Floats
from shiftzoo.core.pytree import Tree, leaves
from shiftzoo.core.seeding import seeded
from shiftzoo.core.tensors import load_weights
from shiftzoo.data.dataset import Rows
from shiftzoo.data.indexed import indexed_if_wide
from shiftzoo.data.io.table import Table
from shiftzoo.data.tensor_rows import TensorRows, tensors_of
from shiftzoo.evaluation.heads import predictions_of
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.models.catalog import build_model
from shiftzoo.models.hardware import choose_device
from shiftzoo.models.networks import Model
from shiftzoo.models.tabm import TabM
from shiftzoo.predictors.base import Predictor, State
from shiftzoo.predictors.probes import expect_same, probe_rows, probes_like
from shiftzoo.predictors.schema import Schema
from shiftzoo.runs.settings import Settings

MOST_RAW_INPUTS = 4096
TABM_BATCH_SIZE = 2048
"""TabM puts its members' weights together for each batch, so its batches are long."""


class NetworkPredictor(Predictor):
    """Its state is the `state_dict` of the algorithm, of which it takes the network's part."""

    model: Model

    def __init__(
        self, settings: Settings, schema: Schema, state: State, device: str = "cpu", model: Any = None
    ) -> None:
        super().__init__(settings, schema, state, device, model)
        self.config = dataclasses.replace(self.config, device=str(choose_device(device)))
        self._in_float64 = False
        with seeded(0, torch.device("cpu")):
            self._module = self._build().eval()
        expect_same(self._probed().numpy(), schema["probed"], "The algorithm or its network")

    def _build(self) -> nn.Module:
        """Set `model`, and return the module that holds every weight."""
        self.model = build_model(self.config, probes_like(self.schema["blank"], 1), self.dataset.n_outputs)
        weights = {key.removeprefix("model."): value for key, value in self.state.items() if key.startswith("model.")}
        load_weights(self.model, weights, "The run")
        return self.model.to(self.config.device)

    def _probed(self) -> Tensor:
        return self._forward(tensors_of(probe_rows(self.schema["blank"])), None)

    def is_thread_safe(self) -> bool:
        return type(self) is NetworkPredictor and self.config.model in ("linear", "mlp", "tabm")

    def use_float64(self) -> None:
        is_dense = {column.is_tabular and not column.is_sparse for column in self.encoder.columns} == {True}
        if self.encoder.frozen is None and is_dense and not self.config.device.startswith("mps"):
            self._module.double()
            self._in_float64 = True

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        tensors = tensors_of(rows)
        if self._in_float64:
            tensors = dataclasses.replace(tensors, x=tensors.x.double())
        return self._forward(tensors, groups).double().numpy()

    def predictions_from(self, outputs: Floats) -> Predictions:
        return predictions_of(self.dataset, torch.from_numpy(outputs))

    def features(self, rows: Rows) -> Floats:
        return network_features(self.model, self.config, rows)

    @torch.no_grad()
    def _forward(self, rows: TensorRows, groups: Table | None) -> Tensor:
        device, size, model = torch.device(self.config.device), self.config.eval_batch_size, self.model.eval()
        if device.type == "cpu" and model.takes_indexed:
            rows = indexed_if_wide(rows)
        elif type(model) is TabM and rows.store is None:
            size = max(size, TABM_BATCH_SIZE)
        return torch.cat([model(batch.to(device).x).cpu() for batch in rows.batches(size)])


@torch.no_grad()
def network_features(model: Model, config: Config, rows: Rows) -> Floats:
    """The inputs of the model's classifier. If those need more than a row's inputs, some of the latter stand in."""

    def flat(tree: Tree) -> Tensor:
        return torch.cat([leaf.reshape(len(leaf), -1).float().cpu() for leaf in leaves(tree)], 1)

    def of_network(x: Tree) -> Tensor:
        return flat(model.eval().featurizer(x) if model.separable else model.eval().features_and_outputs(x)[0])

    def of_inputs(x: Tree) -> Tensor:
        inputs = flat(x)
        return inputs[:, :: 1 + inputs.shape[1] // MOST_RAW_INPUTS]

    device, tensors, function = torch.device(config.device), tensors_of(rows), of_inputs
    # Only a trial shows whether an algorithm, such as ARM or a user's, feeds its network more than a row's inputs.
    with contextlib.suppress(Exception):
        if not model.informed and len(of_network(tensors.batch(torch.zeros(2, dtype=torch.long)).to(device).x)) == 2:
            function = of_network
    return torch.cat([function(batch.to(device).x) for batch in tensors.batches(config.eval_batch_size)]).numpy()
