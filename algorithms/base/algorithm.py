"""What lies under `GroupAlgorithm`: its constructor, and the calls that a training loop makes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from shiftzoo.algorithms.base import batches
from shiftzoo.algorithms.base.context import Context
from shiftzoo.algorithms.base.method import Method
from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.data.batch import Batch
from shiftzoo.data.dataset import without_label
from shiftzoo.data.grouper import Grouper
from shiftzoo.data.loader import TrainLoader
from shiftzoo.data.tensor_rows import TensorRows
from shiftzoo.evaluation.losses import Metric
from shiftzoo.models.metadata_inputs import InputsWithMetadata
from shiftzoo.models.networks import Model

Tables = dict[str, dict[str, list[Any]]]
"""Tables by name, each as its columns by name."""


@dataclass
class Skips:
    """How many steps were skipped for a gradient that was too large or not finite, and the latest reason."""

    total: int = 0
    in_a_row: int = 0
    reason: str = ""


@dataclass(frozen=True)
class Picture:
    """A grid of images that an algorithm made, with its caption."""

    images: Tensor
    """Rows x columns x channels x height x width, from 0 to 1."""
    caption: str


class Algorithm(Method, nn.Module, register=False):
    """The machinery of `GroupAlgorithm`, which is the class to subclass and documents the constructor."""

    depends_on_length: ClassVar[bool] = False
    """Whether a longer run would have gone differently from the start."""

    config: Config
    model: Model
    grouper: Grouper
    loss: Metric
    metric: Metric | None
    n_train_steps: int
    device: torch.device
    skips: Skips

    def __init__(
        self, config: Config, model: Model, grouper: Grouper, loss: Metric, metric: Metric | None, n_train_steps: int
    ) -> None:
        super().__init__()
        self.config, self.model, self.grouper, self.loss, self.metric = config, model, grouper, loss, metric
        self.n_train_steps = n_train_steps
        self.device = next(model.parameters()).device
        self._set_hparams(config.hparams, n_train_steps, config.lr)
        self.skips = Skips()
        self.__post_init__()

    def __post_init__(self) -> None:
        """The constructor's last act. Override it to add networks and buffers, after `super().__post_init__()`."""

    @property
    def context(self) -> Context:
        """The training and validation rows, their counts, and a factory of fresh models."""
        if not isinstance(self.config.context, Context):
            raise UserError(f"{self.name} needs to know the training data. Set config.context to a Context.")
        return self.config.context

    # What the driver calls.

    def train_loader(self) -> TrainLoader:
        """The loader of its training batches, with the sampler and the views that it needs."""
        return batches.train_loader(self.config, self.context, self.grouper, self.needs)

    def update(self, batch: Batch) -> dict[str, Any]:
        """Train on a batch, log it, and return its `results`."""
        raise NotImplementedError

    def evaluate(self, batch: Batch) -> dict[str, Any]:
        """Log a batch and return its `results`, with the objective. This changes no weight or buffer."""
        raise NotImplementedError

    def predict(self, batch: Batch) -> Any:
        """The model's outputs for a batch (rows x outputs), without logging."""
        raise NotImplementedError

    def findings(self) -> Tables:
        """Tables of what training found, such as inferred groups. Each becomes `found_{name}.csv`."""
        return {}

    def findings_on(self, split: str, rows: TensorRows) -> Tables:
        """More lines for those tables, from the `rows` of a split that it did not train on. Called after training."""
        return {}

    def pictures(self) -> dict[str, Picture]:
        """Each becomes `found_{name}.png`. Called with the best weights, in evaluation mode, without gradients."""
        return {}

    def row_scores(self, outputs: Tensor) -> dict[str, Tensor]:
        """Extra columns for the prediction files, by name, with a value for each row of `outputs`."""
        return {}

    def for_model(self, batch: Batch) -> Batch:
        """The batch, with its target and metadata added to `x` if the network takes them as inputs."""
        if not self.model.informed or isinstance(batch.x, InputsWithMetadata):
            return batch
        return batch.replace(x=InputsWithMetadata(batch.x, batch.y, without_label(batch.metadata, self.context.fields)))

    # How far it has got.

    @property
    def t(self) -> int:
        """The number of steps accepted so far."""
        return 0

    @property
    def steps_used(self) -> int:
        """The number of steps so far, counting the skipped ones."""
        return self.t + self.skips.total

    @property
    def finished(self) -> bool:
        """Whether it has used all its steps."""
        return self.steps_used >= self.n_train_steps

    @property
    def selectable(self) -> bool:
        """Whether its current weights may be chosen as the run's best."""
        return True

    @property
    def stage(self) -> str | None:
        """The name of the current stage, or None if it has no stages."""
        return None

    @property
    def stage_over(self) -> bool:
        """Whether the current stage has ended, so that the training loop must call `advance`."""
        return False

    def advance(self) -> None:
        """Go on to the next stage, if this one is over. The training loader may then be another."""
