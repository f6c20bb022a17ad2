from typing import Any

import torch
from torch import Tensor

from shiftzoo.algorithms import hparam
from shiftzoo.algorithms.base.inference import outputs_on, recompute_statistics
from shiftzoo.algorithms.composition.wrapper import Layer, Wrapper
from shiftzoo.algorithms.group_algorithm import Tables
from shiftzoo.core.errors import warn
from shiftzoo.data.batch import Batch
from shiftzoo.optim.averaging import LossValley, set_weights, weights_of


class SWAD(Wrapper):
    """Average the weights of every step in the valley of the validation loss.

    A segment is the mean of the weights over `segment_steps` steps, and L_j is the validation loss at the end of
    segment j. It predicts with

        mean of the segments from start to end

    The start is the first j whose L_j is the least of the `n_converge` from j on. The end is the last whose L_j is
    within `tolerance_ratio` of the mean of those. Training stops after `n_tolerance` segments above that. The result
    is the last evaluation; those before it show the weights being trained, and cannot be chosen.

    Differences: every segment counts once. The authors' queues count the early ones up to three times.

    Logs: `found_segments.csv` has each segment's `last_step` and `val_loss`, and whether it was `averaged`.

    Paper: SWAD: Domain Generalization by Seeking Flat Minima, https://arxiv.org/abs/2102.08604
    """

    paper = "Cha et al. 2021"
    layer = Layer.AVERAGE
    needs_one_model = True
    depends_on_length = True

    n_converge = hparam(3, "segments that confirm the start", valid="[1, 100]")
    n_tolerance = hparam(6, "segments that confirm the end", valid="[1, inf)")
    tolerance_ratio = hparam(0.3, "how far the loss may rise", valid="[0, inf)")
    segment_steps = hparam(100, "steps between validation losses", valid="[1, inf)", unit="steps")

    segment: Tensor
    concluded: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        self.wrap(self.base)
        if self.config.patience:
            warn("--patience does not act while SWAD trains. SWAD stops by its own n_tolerance.")
        self.register_buffer("segment", weights_of(self.inner))
        self.register_buffer("concluded", torch.tensor(False))
        most = self.n_train_steps // self.segment_steps + 1
        self.valley = LossValley(self.segment, most, self.n_converge, self.n_tolerance, self.tolerance_ratio)

    @property
    def finished(self) -> bool:
        return bool(self.concluded)

    @property
    def selectable(self) -> bool:
        return self.finished

    def after_batch(self, batch: Batch, stepped: bool) -> None:
        in_segment = self.t - int(self.valley.count) * self.segment_steps
        if stepped:
            self.segment.lerp_(weights_of(self.inner), 1 / in_segment)
        left = False
        if in_segment == self.segment_steps or (in_segment > 0 and self.inner.finished):
            val = self.context.val
            self.valley.add(self.segment, self.loss.mean(outputs_on(self.inner, val), val.y).item())
            left = self.valley.left
        if left or self.inner.finished:
            self._conclude()

    def _conclude(self) -> None:
        """End training, with the valley's average as the model's weights."""
        self.concluded.fill_(True)
        if self.valley.start is None:
            warn("SWAD's validation loss was still falling at the end, so it keeps the last segment. Train for longer.")
        if self.t > 0:
            set_weights(self.inner, self.valley.average())
            recompute_statistics(self.inner)

    def findings(self) -> Tables:
        segments = range(int(self.valley.count))
        last_steps = [min(self.t, (i + 1) * self.segment_steps) for i in segments]
        averaged = [int(i in self.valley.span) for i in segments]
        table: dict[str, list[Any]] = {"last_step": last_steps, "val_loss": self.valley.trace, "averaged": averaged}
        return super().findings() | {"segments": table}
