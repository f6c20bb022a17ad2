"""Stand-ins for WILDS's base classes. They keep its signatures, and leave the work to the algorithm that hosts them."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from torch import Tensor, nn

from shiftzoo.algorithms.from_wilds import helpers
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.errors import UserError


class SingleModelAlgorithm(nn.Module):
    """What a guest subclasses. A batch is (x, y, metadata), and an unlabeled one (x, metadata)."""

    optimizer: Any

    def __init__(self, config: Any, model: Any, grouper: Any, loss: Any, metric: Any, n_train_steps: int) -> None:
        super().__init__()  # which keeps an optimizer that the subclass has already set
        self._host: Callable[[], Any] = config.host
        self.model, self.grouper, self.loss, self.metric = model.to(config.device), grouper, loss, metric
        self.device, self.out_device = config.device, "cpu"
        if getattr(self, "optimizer", None) is None:
            self.optimizer = helpers.initialize_optimizer(config, model)
        self.max_grad_norm, self.no_group_logging = config.max_grad_norm, config.no_group_logging
        self.gradient_accumulation_steps, self.batch_idx = config.gradient_accumulation_steps, 0
        self.logged_fields = ["objective"]
        self.log_dict: dict[str, Any] = {}
        # The first place is that of the learning rate's schedule, which the host keeps.
        self.schedulers: list[Any] = [None]
        self.scheduler_metric_names: list[str | None] = [None]
        self.is_training = True

    def train(self, mode: bool = True) -> Self:
        self.is_training = mode
        return super().train(mode)

    def get_model_output(self, x: Any, y_true: Any) -> Any:
        """The model's outputs. One with `needs_y` also gets the labels, in training."""
        if getattr(self.model, "needs_y", False):
            return self.model(x, y_true if self.training else None)
        return self.model(x)

    def process_batch(self, batch: Sequence[Any], unlabeled_batch: Any = None) -> Results:
        """The `results` of a batch. Unlabeled rows go through the subclass's `featurizer`."""
        x, y_true, metadata = batch
        results = {"g": self.grouper.metadata_to_group(metadata), "y_true": y_true, "metadata": metadata}
        results["y_pred"] = self.get_model_output(x, y_true)
        if unlabeled_batch is not None:
            x, results["unlabeled_metadata"] = unlabeled_batch
            results["unlabeled_features"] = self.get_submodule("featurizer")(x)
            results["unlabeled_g"] = self.grouper.metadata_to_group(results["unlabeled_metadata"])
        return results

    def objective(self, results: Results) -> Any:
        """The scalar to minimize."""
        raise NotImplementedError(f"{type(self).__name__} does not define objective(self, results).")

    def update(self, batch: Sequence[Any], unlabeled_batch: Any = None, is_epoch_end: bool = False) -> Results:
        """Train on a batch."""
        results = helpers.call(self.process_batch, batch, unlabeled_batch)
        self._host()._update(results)
        self.update_log(results)
        return results

    def _update(self, results: Results, should_step: bool = True) -> None:
        """Backward, and with `should_step` clip and step."""
        self._host().step_on(results, should_step)

    def evaluate(self, batch: Sequence[Any]) -> Results:
        """Log a batch without training on it."""
        results = helpers.call(self.process_batch, batch, None)
        results["objective"] = self.objective(results)
        self.update_log(results)
        return results

    def update_log(self, results: Results) -> None:
        """Does nothing, since the host logs what `update` and `evaluate` return."""

    def save_metric_for_logging(self, results: Results, metric: str, value: Any) -> None:
        """Put one number into `results`, under the name `metric`."""
        results[metric] = value.item() if isinstance(value, Tensor) else value

    def sanitize_dict(self, in_dict: Results, to_out_device: bool = True) -> Any:
        """A detached copy. It stays on its device, where the host's log wants it."""
        return helpers.detach_and_clone(in_dict)

    def step_schedulers(self, is_epoch: bool, metrics: Any = None, log_access: bool = False) -> None:
        """Advance the schedules that count epochs, or else those that count steps."""
        self._host().step_schedulers(is_epoch)


class ERM(SingleModelAlgorithm):
    """For a guest that subclasses WILDS's ERM, if that file is not beside it."""

    def __init__(self, config: Any, d_out: int, grouper: Any, loss: Any, metric: Any, n_train_steps: int) -> None:
        super().__init__(config, helpers.initialize_model(config, d_out), grouper, loss, metric, n_train_steps)
        self.use_unlabeled_y = False

    def process_batch(self, batch: Sequence[Any], unlabeled_batch: Any = None) -> Results:
        return super().process_batch(batch)

    def objective(self, results: Results) -> Any:
        return self.loss.compute(results["y_pred"], results["y_true"], return_dict=False)


class Unsupported:
    """In place of the classes above WILDS's `SingleModelAlgorithm`, which a file may import but not subclass."""

    def __init_subclass__(cls) -> None:
        raise UserError(
            f"Of WILDS's base classes only SingleModelAlgorithm has a stand-in. Derive {cls.__name__} from it."
        )
