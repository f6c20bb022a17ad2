"""A model whose outputs LAME corrects."""

import torch

from shiftzoo.algorithms.composition.new_domain import NewDomain
from shiftzoo.algorithms.test_time.lame import LAME
from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import warn
from shiftzoo.data.dataset import Rows
from shiftzoo.data.io.table import Table
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.readouts import Classes, readout_of
from shiftzoo.predictors.adapted_network import network_of
from shiftzoo.predictors.wrapper import WrapperPredictor


class LamePredictor(WrapperPredictor):
    """Its state has LAME's `hparams`.

    Unlike with other predictors, a row's prediction depends on the rows that are predicted with it, and on their
    order; the same rows give the same result. With too few rows, or on a collapse, it warns and gives the inner
    model's predictions.
    """

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        readout = readout_of(self.dataset)
        assert isinstance(readout, Classes)
        outputs = torch.from_numpy(self.inner.outputs(rows, groups))
        domain = NewDomain(tensors_of(rows), outputs, readout, self.config.seed, network_of(self.inner))
        result = LAME(self.state["hparams"])(domain)
        if result.undone:
            warn(f"These rows have the unadapted predictions. {' '.join(result.sentences)}")
        return result.outputs.double().numpy()
