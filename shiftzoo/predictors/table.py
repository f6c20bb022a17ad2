"""The base of predictors whose model takes a matrix of numbers."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import RunFailed
from shiftzoo.core.threads import map_in_threads, threads_for
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.encoding.inputs import Form, matrix_of
from shiftzoo.data.io.table import Table
from shiftzoo.predictors.base import Predictor, State

ROWS_AT_ONCE = 2048
LEAST_PROBABILITY = 1e-12
LEAST_RATE, MOST_LOG_RATE = 1e-6, 30.0
"""Bounds on a Poisson model's prediction over the target's mean, and on the logarithm of that."""


class TablePredictor(Predictor):
    """Applies what a `TableLearner` fitted. A subclass defines `forward`, which reads that from `self.learned`.

    `forward(x)` gets a float64 array of up to 2,048 rows. It gives logits of rows x classes, or for regression rows x 1
    on the scale of the learner's `y`. A run stores the class's name and its plugin's absolute path, and needs both to
    predict. `TableLearner` has an example.

    Values of `encoding`, which sets the form of `x` here and in the learner:
        "dense": The default: standardized numbers and one-hot categories, with no NaN
        "codes": For trees: NaN for a gap, and one code for each category column, at the positions in `train.categories`
        "sparse": As dense, but a SciPy matrix if the table is wide
    """

    encoding: ClassVar[Form] = "dense"
    """The form of `x`, here and in its learner: dense, sparse or codes."""

    @property
    def learned(self) -> State:
        """What the learner's `fit_arrays` returned."""
        return self.state

    @property
    def form(self) -> Form:
        """The form of `x` that this model was fitted to."""
        is_dense = self.encoding == "codes" and self.schema.get("encoding") != "codes"
        return "dense" if is_dense else self.encoding

    @abstractmethod
    def forward(self, x: Floats) -> Floats:
        """For rows x inputs: logits, rows x classes; or for regression rows x 1, on the scale of the fitted `y`."""

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        def of_piece(start: int) -> Floats:
            x = matrix_of(rows.take(slice(start, start + ROWS_AT_ONCE)), self.form)
            return np.asarray(self.forward(x.astype(np.float64)), np.float64)

        n_threads = threads_for(len(rows)) if self._shares_pieces() else 1
        outputs = np.concatenate(map_in_threads(of_piece, range(0, len(rows), ROWS_AT_ONCE), n_threads))
        classes, name = self.schema["fitted_classes"], f"{type(self).__name__}.forward"
        shape = len(rows), 1 if classes is None else len(classes)
        if outputs.shape != shape:
            raise RunFailed(f"{name} should give the shape {shape}, and gave {outputs.shape}.")
        if not np.isfinite(outputs).all():
            raise RunFailed(f"{name} gave outputs that are not finite. For probabilities, use as_logits.")
        return as_outputs(outputs, classes, self.dataset)

    def linked(self, scores: Floats) -> Floats:
        """What `forward` gives, for a model that adds up `scores`. Under a Poisson loss those are logarithms."""
        return np.exp(scores.clip(max=MOST_LOG_RATE)) if self.dataset.is_poisson else scores

    def _shares_pieces(self) -> bool:
        """Whether it pays to have several threads each run `forward` on a piece of a long input."""
        return self.is_thread_safe() and self.form == "codes"


def as_outputs(forwarded: Floats, classes: Ints | None, dataset: Dataset) -> Floats:
    """A predictor's `outputs` from its `forward`. A class outside the fitted `classes` has next to no probability."""
    if dataset.is_poisson:
        return np.log(np.maximum(forwarded, LEAST_RATE))
    if classes is None or len(classes) == dataset.n_outputs:
        return forwarded
    logits = np.repeat(forwarded.max(1, keepdims=True) - 100, dataset.n_outputs, 1)
    logits[:, classes] = forwarded
    return logits


def as_logits(probabilities: Floats) -> Floats:
    """The logarithms of some probabilities, finite even for a probability of 0.

    Example:
        >>> import numpy as np
        >>> from shiftzoo.predictors.table import as_logits
        >>> as_logits(np.array([[1.0, 0.0]])).round()
        array([[  0., -28.]])
    """
    return np.log(np.maximum(probabilities, LEAST_PROBABILITY))
