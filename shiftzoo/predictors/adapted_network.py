"""A network with some of its weights or statistics adapted to a new domain."""

import copy
from functools import cached_property

from shiftzoo.algorithms.composition.new_domain import network_outputs
from shiftzoo.core.arrays import Floats
from shiftzoo.core.tensors import load_weights
from shiftzoo.data.dataset import Rows
from shiftzoo.data.io.table import Table
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.models.networks import Model
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.network import NetworkPredictor
from shiftzoo.predictors.wrapper import WrapperPredictor


class AdaptedNetworkPredictor(WrapperPredictor):
    """Its state has `weights`: the entries of the inner network's `state_dict` that have changed."""

    @cached_property
    def model(self) -> Model:
        """A copy of the inner network, with those weights."""
        original = network_of(self.inner)
        assert original is not None
        model = copy.deepcopy(original)
        load_weights(model, original.state_dict() | self.state["weights"], "The run")
        return model

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        return network_outputs(self.model, tensors_of(rows), self.config.eval_batch_size).double().numpy()

    def use_float64(self) -> None:
        super().use_float64()
        vars(self).pop("model", None)


def network_of(predictor: Predictor) -> Model | None:
    """The network inside any wrappers, as it was last adapted, or None if the model is not one network."""
    if isinstance(predictor, NetworkPredictor | AdaptedNetworkPredictor):
        return predictor.model
    return network_of(predictor.inner) if isinstance(predictor, WrapperPredictor) else None
