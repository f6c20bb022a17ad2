"""A network's first linear layer applied to sparse rows as they are, without spelling out their zeros."""

import torch
from torch import Tensor, nn

from shiftzoo.data.encoding.features import WideRows
from shiftzoo.models.networks import FlattenInputs, Model, TrainingRange


def sparse_outputs(model: Model, store: WideRows, batches: tuple[Tensor, ...]) -> Tensor | None:
    """The outputs for `batches` of positions in `store`. None unless `model` is an MLP or linear, and on the CPU."""
    parts = list(model.featurizer) if type(model.featurizer) is nn.Sequential else [model.featurizer]
    flatten, *layers = [*parts, model.classifier]
    if type(model) is not Model or type(flatten) is not FlattenInputs:
        return None
    limits = layers.pop(0) if type(layers[0]) is TrainingRange else nn.Identity()
    first, *others = layers
    if type(first) is not nn.Linear or first.bias is None or not first.weight.is_cpu:
        return None

    # A sparse input is 0 or 1, so once it is held to its range it is `absent` or `present`.
    width = store.dense.shape[1]
    absent, present = (limits(first.weight.new_full([first.in_features], value))[width:] for value in (0, 1))
    dense_weight, sparse_weight = first.weight[:, :width], first.weight[:, width:]
    bias, steps = first.bias + sparse_weight @ absent, (sparse_weight * (present - absent)).T.contiguous().numpy()

    def outputs(positions: Tensor) -> Tensor:
        x = store.dense[positions]
        if isinstance(limits, TrainingRange):
            x = x.maximum(limits.low[:width]).minimum(limits.high[:width])
        z = nn.functional.linear(x, dense_weight, bias) + torch.from_numpy(store.rest[positions.numpy()] @ steps)
        for layer in others:
            z = layer(z)
        return z

    return torch.cat(list(map(outputs, batches)))
