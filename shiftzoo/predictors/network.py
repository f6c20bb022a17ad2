"""A network that predicts by itself, whichever algorithm trained it."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from shiftzoo.core.pytree import Tree
from shiftzoo.core.randomness import seeded
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.features import WideRows, is_sparse, is_tabular
from shiftzoo.data.io.table import Table
from shiftzoo.models.catalog import build_model
from shiftzoo.models.networks import Model
from shiftzoo.models.tabm import TabM
from shiftzoo.predictors.base import Predictor, State
from shiftzoo.predictors.probes import expect_same, probe_rows, probes_like
from shiftzoo.predictors.schema import Schema
from shiftzoo.predictors.sparse_layer import sparse_outputs
from shiftzoo.runs.checkpoint import load_weights
from shiftzoo.runs.settings import Settings

MANY_ROWS = 4096
"""From so many rows on, the networks for tables take shortcuts that change only the rounding."""


class NetworkPredictor(Predictor):
    """Its state is the `state_dict` of the algorithm, of which it takes the network's part."""

    model: Model

    def __init__(
        self, settings: Settings, schema: Schema, state: State, device: str = "cpu", model: Any = None
    ) -> None:
        super().__init__(settings, schema, state, device, model)
        self._in_float64 = False
        with seeded(0, torch.device("cpu")):
            self._module = self._build().eval()
        expect_same(self._probed(), schema["probed"], "The algorithm or its network")

    def _build(self) -> nn.Module:
        """Set `model`, and return the module that holds every weight."""
        self.model = build_model(self.config, probes_like(self.schema["blank"], 1), self.dataset.n_outputs)
        weights = {key.removeprefix("model."): it for key, it in self.state.items() if key.startswith("model.")}
        load_weights(self.model, weights, Path("The run"))
        return self.model.to(self.config.device)

    def _probed(self) -> Tensor:
        return self._forward(probe_rows(self.schema["blank"]), None)

    def use_float64(self) -> None:
        is_dense = {is_tabular(it) and not is_sparse(it) for it in self.encoder.columns} == {True}
        if self.encoder.frozen is None and is_dense and not self.config.device.startswith("mps"):
            self._module.double()
            self._in_float64 = True

    def outputs(self, rows: Rows, groups: Table | None = None) -> Tensor:
        return self._forward(dataclasses.replace(rows, x=rows.x.double()) if self._in_float64 else rows, groups)

    @torch.no_grad()
    def _forward(self, rows: Rows, groups: Table | None) -> Tensor:
        device, size, model = torch.device(self.config.device), self.config.eval_batch_size, self.model.eval()
        forward: Callable[[Tree], Tensor] = model
        if len(rows) >= MANY_ROWS:
            if isinstance(rows.store, WideRows):
                if (outputs := sparse_outputs(model, rows.store, rows.x.split(MANY_ROWS))) is not None:
                    return outputs
            elif type(model) is TabM and rows.store is None and device.type == "cpu":
                forward, size = model.member_by_member, MANY_ROWS
        return torch.cat([forward(batch.to(device).x).cpu() for batch in rows.batches(size)])
