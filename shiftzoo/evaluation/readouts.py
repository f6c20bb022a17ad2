"""What a network's outputs mean for each kind of target: their loss, their predictions, and the scores of those."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.dataset import LABEL, UNKNOWN, Dataset, Rows, TargetScale
from shiftzoo.evaluation import likelihoods
from shiftzoo.evaluation.losses import AbsoluteError, Accuracy, CrossEntropy, Metric, SquaredError
from shiftzoo.evaluation.metrics.inputs import ScoreInputs
from shiftzoo.evaluation.scores import score_columns

FEW_CLASSES = 4
"""Up to this many, a softmax is quicker with the classes along the first axis."""

Columns = dict[str, Any]


class Readout(ABC):
    """One kind of target: the loss to train with, and the way from a network's outputs to predictions and scores."""

    @abstractmethod
    def loss(self) -> tuple[str, Metric]:
        """The training loss's name for `--loss_function`, and the loss."""

    @abstractmethod
    def metrics(self) -> dict[str, Metric]:
        """The torch metrics that `--algo_log_metric` chooses from, by name, the default first."""

    @abstractmethod
    def link(self, outputs: Tensor) -> Tensor:
        """Turn outputs (rows x outputs) into probabilities, or into values in the target's own units."""

    def predictions(self, outputs: Tensor) -> Floats:
        """The result of `link`, computed in float64, as an array."""
        return self.link(outputs.double()).numpy()

    @abstractmethod
    def decided(self, predictions: Floats) -> Any:
        """Each row's class index, yes/no labels or value, to compare with the labels. Runs may be a first axis."""

    def labels(self, rows: Rows) -> Any:
        """The labels of `rows` as an array: class indices, yes/no labels, or values in the target's own units."""
        return rows.y.numpy()

    @abstractmethod
    def inputs(self, predictions: Floats, y: Any, g: Ints, names: Sequence[str], train_counts: Any) -> ScoreInputs:
        """What metrics are computed from, without the rows' weights. The arguments are those of `scores`."""

    def scores(self, predictions: Floats, y: Any, g: Ints, names: Sequence[str], train_counts: Ints) -> Columns:
        """The columns of an eval file, each with a value for each run.

        Args:
            predictions: from `predictions`, with a first axis of runs.
            y: from `labels`.
            g: each row's group.
            names: each group's name in a column's name.
            train_counts: each group's number of training rows.
        """
        return score_columns(self.inputs(predictions, y, g, names, train_counts))

    def label_columns(self, y: Any) -> Columns:
        """The columns of a prediction file that hold the labels `y`."""
        return {"label": y}

    @abstractmethod
    def prediction_columns(self, predictions: Floats) -> Columns:
        """The columns of a prediction file that hold one run's predictions."""


class Classes(Readout):
    """One class for each row. Outputs are logits, and predictions are probabilities, in the order of `names`.

    A row's class is the likeliest, or the one whose probability times its entry of `decision_weights` is greatest.
    """

    def __init__(self, names: list[str], decision_weights: Sequence[float] | None = None) -> None:
        self.names, self.decision_weights = np.array(names, dtype=object), decision_weights

    def loss(self) -> tuple[str, Metric]:
        return "cross_entropy", CrossEntropy()

    def metrics(self) -> dict[str, Metric]:
        return {"accuracy": Accuracy()}

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def predictions(self, outputs: Tensor) -> Floats:
        if outputs.shape[1] > FEW_CLASSES:
            return super().predictions(outputs)
        by_class = outputs.T.contiguous().double()  # along a short last axis, torch's softmax takes ten times as long
        odds = by_class.sub(by_class.amax(0)).exp_()
        return np.ascontiguousarray(odds.div_(odds.sum(0)).numpy().T)

    def decided(self, predictions: Floats) -> Any:
        weighted = predictions if self.decision_weights is None else predictions * np.array(self.decision_weights)
        return weighted.argmax(-1).astype("int16")

    def inputs(self, predictions: Floats, y: Any, g: Ints, names: Sequence[str], train_counts: Any) -> ScoreInputs:
        decide = None if self.decision_weights is None else self.decided
        return ScoreInputs("classification", predictions, y, g, names, train_counts, list(self.names), decide=decide)

    def label_columns(self, y: Any) -> Columns:
        return {"label": self.names[y]}

    def prediction_columns(self, predictions: Floats) -> Columns:
        return {"prediction": self.names[self.decided(predictions)]} | _each("prob", self.names, predictions)


class Labels(Readout):
    """Several yes/no labels, with gaps. Outputs are logits, and predictions are each label's probability of yes."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def loss(self) -> tuple[str, Metric]:
        return "multitask_bce", likelihoods.LabelsLoss()

    def metrics(self) -> dict[str, Metric]:
        return {"accuracy": likelihoods.LabelsAccuracy()}

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def decided(self, predictions: Floats) -> Any:
        return (predictions > 0.5).astype("int16")

    def inputs(self, predictions: Floats, y: Any, g: Ints, names: Sequence[str], train_counts: Any) -> ScoreInputs:
        return ScoreInputs("multilabel", predictions, y, g, names, train_counts, self.names)

    def label_columns(self, y: Any) -> Columns:
        return _each("label", self.names, np.where(y == UNKNOWN, "", y.astype(object)))

    def prediction_columns(self, predictions: Floats) -> Columns:
        return _each("prediction", self.names, self.decided(predictions)) | _each("prob", self.names, predictions)


class Number(Readout):
    """A numeric target. The output is the target normalized by `scale`, and the prediction is in its own units."""

    def __init__(self, scale: TargetScale) -> None:
        self.scale = scale

    def loss(self) -> tuple[str, Metric]:
        return "mse", SquaredError()

    def metrics(self) -> dict[str, Metric]:
        return {"mse": SquaredError("mse", self.scale.std), "mae": AbsoluteError("mae", self.scale.std)}

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.reshape(-1) * self.scale.std + self.scale.mean

    def decided(self, predictions: Floats) -> Any:
        return predictions

    def labels(self, rows: Rows) -> Any:
        return self.scale.values[rows.ids.numpy()]

    def inputs(self, predictions: Floats, y: Any, g: Ints, names: Sequence[str], train_counts: Any) -> ScoreInputs:
        return ScoreInputs("regression", self.decided(predictions), y, g, names, train_counts)

    def prediction_columns(self, predictions: Floats) -> Columns:
        return {"prediction": predictions}


class Distribution(Number):
    """A number with a likelihood, whose mean is the prediction."""

    @abstractmethod
    def normalized_mean(self, outputs: Tensor) -> Tensor:
        """Each row's predicted mean, on the scale of the normalized target."""

    @abstractmethod
    def negative_log_likelihood(self, predictions: Floats, y: Floats) -> Floats:
        """The negative log-likelihood of each row, in the target's own units."""

    def metrics(self) -> dict[str, Metric]:
        return {name: likelihoods.OfMean(metric, self.normalized_mean) for name, metric in super().metrics().items()}

    def inputs(self, predictions: Floats, y: Any, g: Ints, names: Sequence[str], train_counts: Any) -> ScoreInputs:
        with np.errstate(all="ignore"):
            nll = self.negative_log_likelihood(predictions, y)
        return ScoreInputs("regression", self.decided(predictions), y, g, names, train_counts, nll=nll)


class Gaussian(Distribution):
    """A prediction is a mean and a standard deviation."""

    def loss(self) -> tuple[str, Metric]:
        return "gaussian", likelihoods.GaussianLoss()

    def normalized_mean(self, outputs: Tensor) -> Tensor:
        return outputs[:, 0]

    def link(self, outputs: Tensor) -> Tensor:
        std = likelihoods.GaussianLoss.variance(outputs).sqrt() * self.scale.std
        return torch.stack([super().link(outputs[:, 0]), std], 1)

    def decided(self, predictions: Floats) -> Any:
        return np.ascontiguousarray(predictions[..., 0])

    def negative_log_likelihood(self, predictions: Floats, y: Floats) -> Floats:
        mean, std = predictions[..., 0], predictions[..., 1]
        return np.asarray(((y - mean) / std) ** 2 / 2 + np.log(std * np.sqrt(2 * np.pi)))

    def prediction_columns(self, predictions: Floats) -> Columns:
        return {"prediction": predictions[:, 0], "std": predictions[:, 1]}


class Poisson(Distribution):
    """A count. A prediction is its rate."""

    def loss(self) -> tuple[str, likelihoods.PoissonLoss]:
        return "poisson", likelihoods.PoissonLoss(self.scale.mean, self.scale.std)

    def normalized_mean(self, outputs: Tensor) -> Tensor:
        return (self.link(outputs) - self.scale.mean) / self.scale.std

    def link(self, outputs: Tensor) -> Tensor:
        return self.loss()[1].rate(outputs)

    def negative_log_likelihood(self, predictions: Floats, y: Floats) -> Floats:
        rates, counts = torch.from_numpy(predictions), torch.from_numpy(y)
        return (rates - counts.xlogy(rates) + (counts + 1).lgamma()).numpy()


def readout_of(dataset: Dataset) -> Readout:
    """The readout that suits a dataset's target."""
    if (scale := dataset.target_scale) is not None:
        return {"gaussian": Gaussian, "poisson": Poisson, None: Number}[scale.likelihood](scale)
    return (
        Labels(dataset.label_names) if dataset.label_names else Classes(dataset.fields[LABEL], dataset.decision_weights)
    )


def _each(prefix: str, names: Any, values: Any) -> Columns:
    return {f"{prefix}_{name}": values[:, k] for k, name in enumerate(names)}
