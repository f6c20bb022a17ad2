"""A network's outputs for each kind of target, in torch: their loss, their logged metrics and their predictions."""

import numpy as np
import torch
from torch import Tensor

from shiftzoo.data.dataset import Dataset
from shiftzoo.evaluation.likelihoods import GaussianLoss, LabelsAccuracy, LabelsLoss, OfMean, PoissonLoss
from shiftzoo.evaluation.losses import AbsoluteError, Accuracy, CrossEntropy, Metric, SquaredError
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.evaluation.readouts import readout_of

FEW_CLASSES = 4
"""Up to this many, a softmax is quicker with the classes along the first axis."""


def loss_of(dataset: Dataset) -> tuple[str, Metric]:
    """The training loss's name for `--loss_function`, and the loss."""
    scale = dataset.target_scale
    if scale is None:
        return ("multitask_bce", LabelsLoss()) if dataset.label_names else ("cross_entropy", CrossEntropy())
    if scale.likelihood == "poisson":
        return "poisson", PoissonLoss(scale.mean, scale.std)
    return ("gaussian", GaussianLoss()) if scale.likelihood else ("mse", SquaredError())


def log_metrics_of(dataset: Dataset) -> dict[str, Metric]:
    """The metrics that `--algo_log_metric` chooses from, by name, the default first."""
    scale = dataset.target_scale
    if scale is None:
        return {"accuracy": LabelsAccuracy() if dataset.label_names else Accuracy()}
    errors: dict[str, Metric] = {"mse": SquaredError("mse", scale.std), "mae": AbsoluteError("mae", scale.std)}
    if scale.likelihood is None:
        return errors

    def standardized_mean(outputs: Tensor) -> Tensor:
        return outputs[:, 0] if scale.likelihood == "gaussian" else (link(dataset, outputs) - scale.mean) / scale.std

    return {name: OfMean(metric, standardized_mean) for name, metric in errors.items()}


def link(dataset: Dataset, outputs: Tensor) -> Tensor:
    """`Readout.link` in torch, where it can be traced: probabilities, or values in the target's own units."""
    scale = dataset.target_scale
    if scale is None:
        return outputs.sigmoid() if dataset.label_names else outputs.softmax(1)
    if scale.likelihood == "poisson":
        return PoissonLoss(scale.mean, scale.std).rate(outputs)
    if scale.likelihood == "gaussian":
        return torch.stack(
            [outputs[:, 0] * scale.std + scale.mean, GaussianLoss.variance(outputs).sqrt() * scale.std], 1
        )
    return outputs.reshape(-1) * scale.std + scale.mean


def predictions_of(dataset: Dataset, outputs: Tensor) -> Predictions:
    """What a network's `outputs` predict, computed in float64."""
    if dataset.task != "classification" or outputs.shape[1] > FEW_CLASSES:
        return Predictions(link(dataset, outputs.double()).numpy(), readout_of(dataset))
    by_class = outputs.T.contiguous().double()
    odds = by_class.sub(by_class.amax(0)).exp_()
    return Predictions(np.ascontiguousarray(odds.div_(odds.sum(0)).numpy().T), readout_of(dataset))
