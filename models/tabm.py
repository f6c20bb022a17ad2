"""TabM: k MLPs that share their weight matrices (Gorishniy et al. 2025, https://arxiv.org/abs/2410.24210).

In each layer, member m computes s_m * (W (r_m * x)) + b_m, then ReLU and dropout. Each has its own head. Training
minimizes the mean of the members' losses, and a prediction is the mean of their probabilities or values.

Differences: a training row goes through one member, drawn at random, where the paper sends it through all. The expected
loss is the same, a step costs that of one MLP, and an algorithm sees rows x outputs as with any other network. The
defaults are smaller, for CPUs. Numbers are not embedded, and are held to their range in training.
"""

import math
from itertools import pairwise
from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shiftzoo.core.errors import UserError
from shiftzoo.core.pytree import Tree
from shiftzoo.models.networks import MODELS, Dropout, FlattenInputs, Model, Network, TrainingRange, Width, count_inputs


class ForMembers(NamedTuple):
    """Vectors (... x width), and for each the member that takes it, one-hot (... x k)."""

    x: Tensor
    members: Tensor


class SharedLayer(nn.Module):
    """A linear layer whose matrix all members share. Only the `first` starts out different for each, by its signs."""

    def __init__(self, d_in: int, d_out: int, k: int, first: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(d_in, d_out, bias=False)
        self.r = nn.Parameter(2.0 * torch.randint(2, (k, d_in)) - 1 if first else torch.ones(k, d_in))
        self.s = nn.Parameter(torch.ones(k, d_out))
        self.bias = nn.Parameter(torch.empty(d_out).uniform_(-1, 1).div(math.sqrt(d_in)).repeat(k, 1))

    def forward(self, x: Tensor, members: Tensor) -> Tensor:
        return torch.addcmul(members @ self.bias, members @ self.s, self.linear(x * (members @ self.r)))


class Members(nn.Module):
    """The hidden layers: from inputs `ForMembers` to those members' features."""

    def __init__(self, widths: list[int], k: int, dropout: float) -> None:
        super().__init__()
        self.k, self.n_inputs = k, widths[0]
        self.layers = nn.ModuleList(SharedLayer(*pair, k, i == 0) for i, pair in enumerate(pairwise(widths)))
        self.dropout = nn.Dropout(dropout)

    def forward(self, rows: ForMembers) -> Tensor:
        x, members = _unpacked(rows)
        for layer in self.layers:
            x = self.dropout(layer(x, members).relu())
        return x


class Heads(nn.Module):
    """A linear head for each member: from features `ForMembers` to those members' outputs."""

    def __init__(self, width: int, n_outputs: int, k: int) -> None:
        super().__init__()
        self.linear, self.shape = nn.Linear(width, k * n_outputs), (k, n_outputs)

    def forward(self, rows: ForMembers) -> Tensor:
        z, members = _unpacked(rows)
        of_all: Tensor = self.linear(z).unflatten(-1, self.shape)
        return (of_all * members.unsqueeze(-1)).sum(-2)


class TabM(Model):
    """In training a row gets one member's features and outputs, and in evaluation the mean of all members'.

    `loss` is the name of the run's loss function, which says what the outputs mean.
    """

    separable = False

    def __init__(self, featurizer: Members, d_features: int, n_outputs: int, loss: str) -> None:
        super().__init__(featurizer, Heads(d_features, n_outputs, featurizer.k), d_features)
        self.k, self.loss_name = featurizer.k, loss
        self.inputs = nn.Sequential(FlattenInputs(), TrainingRange(featurizer.n_inputs))

    def features_and_outputs(self, x: Tree) -> tuple[Tensor, Tensor]:
        x = self.inputs(x)
        if not self.training:
            return self._mean_of_members(x)
        members = torch.eye(self.k, dtype=x.dtype, device=x.device)[torch.randint(self.k, x.shape[:1], device=x.device)]
        z = self.featurizer(ForMembers(x, members))
        return z, self.classifier(ForMembers(z, members))

    def _mean_of_members(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each member runs as a plain MLP, which for hundreds of rows is twice as quick as all at once."""
        assert isinstance(self.featurizer, Members)
        assert isinstance(self.classifier, Heads)
        head, features, outputs = self.classifier.linear, x.new_zeros(()), []
        for m, (weight, bias) in enumerate(zip(head.weight.chunk(self.k), head.bias.chunk(self.k), strict=True)):
            z = x
            for layer in self.featurizer.layers:
                assert isinstance(layer, SharedLayer)
                z = F.linear(z, layer.s[m, :, None] * layer.linear.weight * layer.r[m], layer.bias[m]).relu_()
            features = features + z
            outputs.append(F.linear(z, weight, bias))
        return features / self.k, _mean_prediction(torch.stack(outputs, 1), self.loss_name)


def _unpacked(rows: object) -> ForMembers:
    if not isinstance(rows, ForMembers):
        raise UserError(
            "TabM's featurizer and classifier work only together. Call model.features_and_outputs(x), or use "
            "--model mlp."
        )
    return rows


def _mean_prediction(outputs: Tensor, loss: str) -> Tensor:
    """From rows x members x outputs, the outputs that stand for the members' mean prediction under `loss`."""
    if loss == "cross_entropy":
        return _log_mean_exp(outputs.log_softmax(2))
    if loss == "multitask_bce":
        return _log_mean_exp(-F.softplus(-outputs)) - _log_mean_exp(-F.softplus(outputs))
    if loss == "poisson":
        return _log_mean_exp(outputs)
    if loss == "gaussian":  # the mixture's mean and variance; the second output is the variance before a softplus
        means, variances = outputs[..., 0], F.softplus(outputs[..., 1])
        variance = (variances.mean(1) + means.var(1, correction=0)).clamp(min=1e-6)
        return torch.stack([means.mean(1), variance + (-(-variance).expm1()).log()], 1)
    return outputs.mean(1)


def _log_mean_exp(logs: Tensor) -> Tensor:
    return logs.logsumexp(1) - math.log(logs.shape[1])


def members(
    example: Tree,
    *,
    k: Annotated[int, "[1, 1024]"] = 8,
    width: Width = 96,
    depth: Annotated[int, "[1, 100]"] = 2,
    dropout: Dropout = 0.1,
) -> tuple[Members, int]:
    """The featurizer of `k` members with `depth` layers, and its number of features."""
    return Members([count_inputs(example), *[width] * depth], k, dropout), width


MODELS.add("tabm", Network(members, "An ensemble of MLPs that share their weight matrices, for tables"))
