"""What a model's outputs mean for each kind of target: their predictions, and the decisions that follow."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.dataset import LABEL, UNKNOWN, Dataset, Rows, TargetScale
from shiftzoo.data.grouper import Grouper
from shiftzoo.evaluation.metrics.inputs import ScoreInputs

LEAST_VARIANCE = 1e-6
"""Of a Gaussian, on the scale of the standardized target."""
Columns = dict[str, Any]


class Readout(ABC):
    """One kind of target: the way from a model's outputs to predictions, decisions and a file's columns."""

    task: str
    names: Any = ()
    """Of the classes or labels."""
    positive = 1
    """Of two classes, the position of the one of interest."""

    @abstractmethod
    def link(self, outputs: Floats) -> Floats:
        """Turn outputs (rows x outputs) into probabilities, or into values in the target's own units."""

    @abstractmethod
    def decided(self, predictions: Floats) -> Any:
        """Each row's class index, yes/no labels or value, to compare with the labels. Runs may be a first axis."""

    def labels(self, rows: Rows) -> Any:
        """The labels of `rows` as an array: class indices, yes/no labels, or values in the target's own units."""
        return rows.y

    def inputs(self, predictions: Floats, y: Any, g: Ints, names: Sequence[str], weights: Floats | None) -> ScoreInputs:
        """What metrics are computed from. `ScoreInputs` explains the arguments."""
        return ScoreInputs(self.task, predictions, y, g, names, np.ones(len(names)), list(self.names), weights=weights)

    def label_columns(self, y: Any) -> Columns:
        """The columns of a prediction file that hold the labels `y`."""
        return {"label": y}

    @abstractmethod
    def prediction_columns(self, predictions: Floats, decisions: Any) -> Columns:
        """The columns of a prediction file that hold one run's predictions, and what was decided on them."""


class Classes(Readout):
    """One class for each row. Outputs are logits, and predictions are probabilities, in the order of `names`.

    A row's class is the likeliest, or the one whose probability times its entry of `decision_weights` is greatest.
    """

    task = "classification"

    def __init__(self, names: list[str], decision_weights: Sequence[float] | None = None, positive: int = 1) -> None:
        self.names, self.decision_weights, self.positive = np.array(names, dtype=object), decision_weights, positive

    def link(self, outputs: Floats) -> Floats:
        return softmax(outputs)

    def decided(self, predictions: Floats) -> Any:
        weighted = predictions if self.decision_weights is None else predictions * np.array(self.decision_weights)
        return weighted.argmax(-1).astype("int16")

    def inputs(self, predictions: Floats, *others: Any) -> ScoreInputs:
        decided = None if self.decision_weights is None else self.decided(predictions)
        return replace(super().inputs(predictions, *others), decided=decided, positive=self.positive)

    def label_columns(self, y: Any) -> Columns:
        return {"label": self.names[y]}

    def prediction_columns(self, predictions: Floats, decisions: Any) -> Columns:
        return {"prediction": self.names[decisions]} | _each("prob", self.names, predictions)


class Labels(Readout):
    """Several yes/no labels, with gaps. Outputs are logits, and predictions are each label's probability of yes."""

    task = "multilabel"

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def link(self, outputs: Floats) -> Floats:
        return np.asarray(special.expit(outputs))

    def decided(self, predictions: Floats) -> Any:
        return (predictions > 0.5).astype("int16")

    def label_columns(self, y: Any) -> Columns:
        return _each("label", self.names, np.where(y == UNKNOWN, "", y.astype(object)))

    def prediction_columns(self, predictions: Floats, decisions: Any) -> Columns:
        return _each("prediction", self.names, decisions) | _each("prob", self.names, predictions)


class Number(Readout):
    """A numeric target. The output is the target normalized by `scale`, and the prediction is in its own units."""

    task = "regression"

    def __init__(self, scale: TargetScale) -> None:
        self.scale = scale

    def link(self, outputs: Floats) -> Floats:
        return outputs.reshape(-1) * self.scale.std + self.scale.mean

    def decided(self, predictions: Floats) -> Any:
        return predictions

    def labels(self, rows: Rows) -> Any:
        return self.scale.values[rows.ids]

    def prediction_columns(self, predictions: Floats, decisions: Any) -> Columns:
        return {"prediction": decisions}


class Distribution(Number):
    """A number with a likelihood, whose mean is the prediction."""

    @abstractmethod
    def negative_log_likelihood(self, predictions: Floats, y: Floats) -> Floats:
        """The negative log-likelihood of each row, in the target's own units."""

    def inputs(self, predictions: Floats, y: Any, *others: Any) -> ScoreInputs:
        with np.errstate(all="ignore"):
            nll = self.negative_log_likelihood(predictions, y)
        return replace(super().inputs(self.decided(predictions), y, *others), nll=nll)


class Gaussian(Distribution):
    """A prediction is a mean and a standard deviation."""

    def link(self, outputs: Floats) -> Floats:
        std = np.sqrt(np.logaddexp(0, outputs[:, 1]) + LEAST_VARIANCE) * self.scale.std
        return np.stack([super().link(outputs[:, 0]), std], 1)

    def decided(self, predictions: Floats) -> Any:
        return np.ascontiguousarray(predictions[..., 0])

    def negative_log_likelihood(self, predictions: Floats, y: Floats) -> Floats:
        mean, std = predictions[..., 0], predictions[..., 1]
        return np.asarray(((y - mean) / std) ** 2 / 2 + np.log(std * np.sqrt(2 * np.pi)))

    def prediction_columns(self, predictions: Floats, decisions: Any) -> Columns:
        return {"prediction": decisions, "std": predictions[:, 1]}


class Poisson(Distribution):
    """A count. A prediction is its rate."""

    def link(self, outputs: Floats) -> Floats:
        return self.scale.mean * np.exp(outputs[:, 0])

    def negative_log_likelihood(self, predictions: Floats, y: Floats) -> Floats:
        return np.asarray(predictions - special.xlogy(y, predictions) + special.gammaln(y + 1))


def softmax(logits: Floats) -> Floats:
    """The probabilities for logits of rows x classes."""
    by_class = np.ascontiguousarray(logits.T)  # along a short last axis, a sum or a maximum takes ten times as long
    odds = np.exp(by_class - by_class.max(0))
    return np.ascontiguousarray((odds / odds.sum(0)).T)


def readout_of(dataset: Dataset) -> Readout:
    """The readout that suits a dataset's target."""
    if scale := dataset.target_scale:
        return {"gaussian": Gaussian, "poisson": Poisson, None: Number}[scale.likelihood](scale)
    if dataset.label_names:
        return Labels(dataset.label_names)
    return Classes(dataset.fields[LABEL], dataset.decision_weights, dataset.positive)


def _each(prefix: str, names: Any, values: Any) -> Columns:
    return {f"{prefix}_{name}": values[:, k] for k, name in enumerate(names)}


class Grouped:
    """Some `rows` of a dataset in one grouping, ready to be scored: their labels `y`, groups `g` and `weights`."""

    def __init__(self, dataset: Dataset, rows: Rows, grouper: Grouper) -> None:
        self.grouper, self._readout, train = grouper, readout_of(dataset), dataset.splits["train"]
        self.y, self.weights = self._readout.labels(rows), dataset.weights_of(rows)
        self.g, self.names = grouper.metadata_to_group(rows.metadata), grouper.column_names()
        g = grouper.metadata_to_group(train.metadata)
        self._train_counts = np.bincount(g, dataset.weights_of(train), len(self.names)).astype(np.float64)

    def inputs(self, predictions: Floats, decided: Ints | None = None) -> ScoreInputs:
        """What metrics are computed from, given predictions with a first axis of runs, and any classes `decided` on."""
        inputs = self._readout.inputs(predictions, self.y, self.g, self.names, self.weights)
        return replace(inputs, train_counts=self._train_counts, decided=inputs.decided if decided is None else decided)
