"""The base of predictors whose model takes a matrix of numbers."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import RunFailed
from shiftzoo.core.threads import map_in_threads, threads_for
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.codes import Codes, sparse_if_wide
from shiftzoo.data.io.table import Table
from shiftzoo.predictors.base import Predictor, State
from shiftzoo.predictors.schema import Schema
from shiftzoo.runs.checkpoint import converted
from shiftzoo.runs.settings import Settings

ROWS_AT_ONCE = 2048
LEAST_PROBABILITY = 1e-12


class TablePredictor(Predictor):
    """A subclass defines `forward`, which reads what was learned from `self.learned`."""

    encoding: ClassVar[Literal["dense", "sparse", "codes"]] = "dense"
    """The form of `x`, here and in its learner.

    dense:   standardized numbers, one-hot categories and flags for missing values, with no NaN.
    sparse:  the same in float64, as a SciPy matrix in CSR form if the table has text or very many categories.
    codes:   for trees: numbers with NaN for gaps, and then one code for each category column. See `Codes`.
    """

    def __init__(
        self, settings: Settings, schema: Schema, state: State, device: str = "cpu", model: Any = None
    ) -> None:
        super().__init__(settings, schema, converted(state, np.ndarray, torch.tensor), device, model)
        self.learned: State = converted(self.state, Tensor, Tensor.numpy)
        """What the learner's `fit_arrays` returned, with NumPy arrays."""
        # Trees of earlier releases were fitted to the dense form, and their schemas name none.
        self.codes = Codes.of(self.dataset) if schema.get("encoding") == "codes" else None
        """How the encoded inputs become `x`, if they are not `x` themselves."""

    @abstractmethod
    def forward(self, x: Floats) -> Floats:
        """For rows x inputs: logits, rows x classes; or for regression rows x 1, on the scale of the fitted `y`."""

    @classmethod
    def inputs(cls, rows: Rows, codes: Codes | None) -> Any:
        """The matrix `x` of encoded rows."""
        if cls.encoding == "sparse":
            return sparse_if_wide(rows)
        return codes.read(rows) if codes else rows.batch(torch.arange(len(rows))).x.numpy()

    def outputs(self, rows: Rows, groups: Table | None = None) -> Tensor:
        pieces = map(rows.take, torch.arange(len(rows)).split(ROWS_AT_ONCE))
        parts = map_in_threads(self._forward_rows, pieces, threads_for(len(rows)) if self._shares_pieces() else 1)
        outputs = torch.cat([torch.as_tensor(part).double() for part in parts])
        classes, name = self.schema["fitted_classes"], f"{type(self).__name__}.forward"
        if outputs.shape != (shape := (len(rows), 1 if classes is None else len(classes))):
            raise RunFailed(f"{name} should give the shape {shape}, and gave {tuple(outputs.shape)}.")
        if not outputs.isfinite().all():
            raise RunFailed(f"{name} gave outputs that are not finite. For probabilities, use as_logits.")
        return with_all_classes(outputs, classes, self.dataset.n_outputs)

    def _shares_pieces(self) -> bool:
        """Whether several threads may each run `forward` on a piece of a long input."""
        return False

    def _forward_rows(self, rows: Rows) -> Floats:
        """`forward` for a piece of encoded rows."""
        return self.forward(self.inputs(rows, self.codes).astype(np.float64))


def with_all_classes(outputs: Tensor, classes: Tensor | None, n_classes: int) -> Tensor:
    """The logits of the fitted `classes` among those of all. The others have next to no probability."""
    if classes is None:
        return outputs
    unlikely = outputs.amax(1, keepdim=True) - 100
    return unlikely.repeat(1, n_classes).index_copy(1, classes, outputs)


def as_logits(probabilities: Floats) -> Floats:
    """Their logarithms, finite even for a probability of 0."""
    return np.log(np.maximum(probabilities, LEAST_PROBABILITY))
