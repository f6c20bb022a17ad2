"""Losses that are the negative log-likelihood of a target other than one class."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.core.errors import UserError
from shiftzoo.data.dataset import UNKNOWN
from shiftzoo.evaluation.losses import Metric
from shiftzoo.evaluation.readouts import LEAST_VARIANCE


class GaussianLoss(Metric):
    """The first output is the normalized target's mean, and the second gives its variance."""

    name = "loss"

    @staticmethod
    def variance(y_pred: Tensor) -> Tensor:
        """Each row's predicted variance: the softplus of its second output, kept above 0."""
        return F.softplus(y_pred[:, 1]) + LEAST_VARIANCE

    def rows(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        variance = self.variance(y_pred)
        return ((y_pred[:, 0] - y_true[:, 0]).square() / variance + (2 * math.pi * variance).log()) / 2


class PoissonLoss(Metric):
    """The output is the logarithm of the rate over the mean count, so an untrained network predicts that mean.

    `mean` and `std` are those by which the counts were normalized.
    """

    name = "loss"

    def __init__(self, mean: float, std: float) -> None:
        self.mean_count, self.std = mean, std

    def rate(self, y_pred: Tensor) -> Tensor:
        """Each row's expected count."""
        return self.mean_count * y_pred[:, 0].exp()

    def rows(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        counts = y_true[:, 0] * self.std + self.mean_count
        return self.rate(y_pred) - counts * (y_pred[:, 0] + math.log(self.mean_count)) + (counts + 1).lgamma()


class LabelsLoss(Metric):
    """One logit for each label. A row's loss is the mean over those of its labels that are known."""

    name = "loss"

    def rows(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        return _mean_of_known(-F.logsigmoid(torch.where(y_true == 1, y_pred, -y_pred)), y_true)


class LabelsAccuracy(Metric):
    """The share of a row's known yes/no labels whose logit has the right sign."""

    name = "acc"
    higher_is_better = True

    def rows(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        return _mean_of_known(((y_pred > 0) == (y_true == 1)).to(y_pred.dtype), y_true)


def _mean_of_known(values: Tensor, y_true: Tensor) -> Tensor:
    known = y_true != UNKNOWN
    return (values * known).sum(1) / known.sum(1).clamp(min=1)


class OfMean(Metric):
    """`metric`, applied to the normalized mean that the function `mean` makes of the outputs."""

    def __init__(self, metric: Metric, mean: Callable[[Tensor], Tensor]) -> None:
        self.name, self._metric, self._mean = metric.name, metric, mean

    def rows(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        return self._metric.rows(self._mean(y_pred), y_true)


class OwnLoss(Metric):
    """The loss that a user's network computes in its method `loss(y_pred, y_true)`."""

    name = "loss"

    def __init__(self, network: torch.nn.Module) -> None:
        owner = next((module for module in network.modules() if callable(getattr(module, "loss", None))), None)
        if owner is None:
            raise UserError("--loss_function model needs a network with a method loss(y_pred, y_true). Add one.")
        self._function: Any = owner.loss
        self._device = next(network.parameters()).device

    def rows(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        values = self._function(y_pred.to(self._device), y_true.to(self._device))  # its buffers are there
        if not isinstance(values, Tensor) or values.numel() != len(y_pred):
            raise UserError("The network's loss must give one number for each row, as with reduction='none'.")
        return values.reshape(-1).to(y_pred.device)
