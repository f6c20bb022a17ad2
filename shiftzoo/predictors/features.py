"""A network's features, by which images and texts are compared and adapted to."""

import contextlib

import torch
from torch import Tensor

from shiftzoo.config import Config
from shiftzoo.core.pytree import Tree, leaves
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.signals import Featurizer
from shiftzoo.models.networks import Model
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.wrapper import innermost

MOST_RAW_INPUTS = 4096


def featurizer_of(predictor: Predictor) -> Featurizer:
    """That of the trained model inside `predictor`."""
    inner = innermost(predictor)
    return featurizer_for(getattr(inner, "model", None), inner.config)


def featurizer_for(model: Model | None, config: Config) -> Featurizer:
    """The inputs of the model's classifier. If those need more than a row's inputs, some of the latter stand in."""

    def of_network(x: Tree) -> Tensor:
        assert model is not None
        return _flat(model.eval().featurizer(x) if model.separable else model.eval().features_and_outputs(x)[0])

    def of_inputs(x: Tree) -> Tensor:
        return (flat := _flat(x))[:, :: 1 + flat.shape[1] // MOST_RAW_INPUTS]

    @torch.no_grad()
    def features(rows: Rows) -> Tensor:
        device, function = torch.device(config.device), of_inputs
        if model is not None and not model.informed:
            # Only a trial shows whether an algorithm, such as ARM or a user's, feeds its network more than that.
            with contextlib.suppress(Exception):
                if len(of_network(rows.batch(torch.zeros(2, dtype=torch.long)).to(device).x)) == 2:
                    function = of_network
        return torch.cat([function(batch.to(device).x) for batch in rows.batches(config.eval_batch_size)])

    return features


def _flat(tree: Tree) -> Tensor:
    return torch.cat([leaf.reshape(len(leaf), -1).float().cpu() for leaf in leaves(tree)], 1)
