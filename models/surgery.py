"""Changes that algorithms make to a network. None renames a parameter, so saved weights keep their keys."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional as F

from shiftzoo.core.errors import UserError
from shiftzoo.core.pytree import Tree
from shiftzoo.models.networks import Model


def require_separable(model: Model, user: str) -> None:
    """Refuse an ensemble for the method `user`, which calls or alters the parts of one network."""
    if not model.separable:
        raise UserError(f"{user} works on the parts of one network, and this model is an ensemble. Use --model mlp.")


def linear_classifier(model: Model, user: str) -> nn.Linear:
    """The model's classifier. Unless it is an `nn.Linear` with a bias, a `UserError` names the method `user`."""
    if not isinstance(model.classifier, nn.Linear) or model.classifier.bias is None:
        raise UserError(f"{user} needs a model whose classifier is one linear layer with a bias. Choose another model.")
    return model.classifier


def acting_weights(network: nn.Module, example: Tree, weights: Sequence[nn.Parameter]) -> set[nn.Parameter]:
    """Those of `weights`, frozen or not, on which the network's output for `example` depends."""
    frozen, was_training = [weight for weight in weights if not weight.requires_grad], network.training
    for weight in frozen:
        weight.requires_grad_()
    try:
        with torch.enable_grad():
            total = network.eval()(example).sum()
            if not total.requires_grad:
                return set()
            gradients = torch.autograd.grad(total, weights, allow_unused=True)
    finally:
        network.train(was_training)
        for weight in frozen:
            weight.requires_grad_(False)
    return {weight for weight, gradient in zip(weights, gradients, strict=True) if gradient is not None}


def reinitialize(network: nn.Module) -> None:
    """Draw fresh initial weights, in place, for every layer that has `reset_parameters`."""
    for module in network.modules():
        reset = getattr(module, "reset_parameters", None)
        if callable(reset):
            reset()


def widen(layer: nn.Linear | nn.Conv2d, extra: int) -> None:
    """Let `layer` take `extra` more inputs or channels after those that it has, which keep their weights."""
    old = layer.weight.detach()
    weight = old.new_empty(len(old), old.shape[1] + extra, *old.shape[2:])
    bound = weight[0].numel() ** -0.5
    weight.uniform_(-bound, bound)[:, : old.shape[1]] = old
    layer.weight = nn.Parameter(weight)
    if isinstance(layer, nn.Linear):
        layer.in_features += extra
    else:
        layer.in_channels += extra


def end_with(network: nn.Module, activation: nn.Module) -> None:
    """Apply `activation` to the network's output, unless that is its last layer already."""
    *_, last = (module for module in network.modules() if not isinstance(module, nn.Dropout))
    if type(last) is not type(activation):
        network.register_forward_hook(lambda module, inputs, output: activation(output))
        # With this in the weights, a network that lacks the activation refuses them.
        network.register_buffer(f"ends_in_{type(activation).__name__.lower()}", torch.tensor(True))


def add_dropout(network: nn.Module, rate: float) -> None:
    """Apply dropout to the network's output in training, through a forward hook."""
    if rate:
        network.register_forward_hook(lambda module, inputs, output: F.dropout(output, rate, module.training))
