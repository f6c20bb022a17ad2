"""A network's features, by which images and texts are compared and adapted to."""

import torch
from torch import Tensor

from shiftzoo.config import Config
from shiftzoo.core.pytree import leaves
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
    """The inputs of the model's classifier. If they need more than a row's inputs, some of those stand in."""

    @torch.no_grad()
    def features(rows: Rows) -> Tensor:
        batches = (batch.to(torch.device(config.device)).x for batch in rows.batches(config.eval_batch_size))
        if model is None or model.informed:
            return torch.cat([(it := _flat(x))[:, :: 1 + it.shape[1] // MOST_RAW_INPUTS] for x in batches])
        return torch.cat([_flat(model.eval().features_and_outputs(x)[0]) for x in batches])

    return features


def _flat(tree: object) -> Tensor:
    return torch.cat([leaf.reshape(len(leaf), -1).float().cpu() for leaf in leaves(tree)], 1)
