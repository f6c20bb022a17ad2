"""Code of the user's that a run calls as it goes."""

import math
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.core.extras import require
from shiftzoo.runs.ownership import OwnedFolder


@dataclass(frozen=True)
class Progress:
    """What a callback is given: the algorithm, the run's folder and how far the run has got."""

    algorithm: GroupAlgorithm
    folder: Path
    epoch: int
    step: int
    stop: Callable[[], None]
    """Ends the run after the current step, with the best epoch so far."""


class Callback:
    """Your code, called as a network trains. Override any of the hooks, and pass an instance to `train`.

    Each hook gets a `progress` with the `algorithm`, the run's `folder`, the `epoch`, the `step` and `stop()`. A
    resumed run calls the hooks from where it continues.

    Example:
        >>> import shiftzoo
        >>> class StopAtOnce(shiftzoo.Callback):
        ...     def on_evaluation_end(self, progress, scores):
        ...         progress.stop()
        >>> shiftzoo.train("colored_digits", callbacks=[StopAtOnce()], quiet=True).summary["best_epoch"]
        0
    """

    def on_fit_start(self, progress: Progress) -> None:
        """Called before the first step."""

    def on_fit_end(self, progress: Progress) -> None:
        """Called if training ends without an error."""

    def on_epoch_start(self, progress: Progress) -> None:
        """Called before an epoch's first step."""

    def on_epoch_end(self, progress: Progress) -> None:
        """Also called if the run ends in the middle of an epoch."""

    def on_evaluation_start(self, progress: Progress) -> None:
        """Called before the splits are scored."""

    def on_evaluation_end(self, progress: Progress, scores: Mapping[str, Mapping[str, float]]) -> None:
        """`scores` has the columns of `train` and `val`. Test scores are kept back, so that they cannot steer."""


class TensorBoard(Callback):
    """Logs the train and val scores into `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._module = require("torch.utils.tensorboard", "tensorboard", "--tensorboard")

    def on_fit_start(self, progress: Progress) -> None:
        owner = OwnedFolder(self._folder)
        suffix = f".{uuid.uuid4().hex[:8]}"  # to tell this writer's file from any other
        owner.check_free([])
        self._writer = self._module.SummaryWriter(owner.path, purge_step=progress.step + 1, filename_suffix=suffix)
        self._writer.flush()
        for path in owner.path.glob(f"events.*{suffix}"):
            owner.adopt(path)

    def on_evaluation_end(self, progress: Progress, scores: Mapping[str, Mapping[str, float]]) -> None:
        for split, columns in scores.items():
            for column, value in columns.items():
                if not column.startswith("count") and not math.isnan(value):
                    self._writer.add_scalar(f"{split}/{column}", value, progress.step)
        self._writer.flush()

    def on_fit_end(self, progress: Progress) -> None:
        self._writer.close()
