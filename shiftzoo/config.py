"""All the sections of settings as one flat `Config`, which is what flags, settings files and `config.json` hold."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any

from shiftzoo.core.errors import UserError, suggestion
from shiftzoo.core.settings import POSITIVE, setting
from shiftzoo.core.values import convert
from shiftzoo.data.settings import BatchSettings, DataSettings
from shiftzoo.evaluation.settings import SelectionSettings
from shiftzoo.models.settings import HardwareSettings, ModelSettings
from shiftzoo.optim.settings import OptimizationSettings


@dataclass(frozen=True, kw_only=True)
class AlgorithmSettings:
    """The training method."""

    algorithm: str = setting("ERM", "algorithm", "the training method; `shiftzoo list algorithms` shows them")
    hparams: dict[str, Any] = setting(
        {}, "algorithm", "its hyperparameters; `shiftzoo list algorithms NAME` shows them"
    )
    hparam_defaults: str | None = setting(
        None,
        "algorithm",
        "the published defaults and search ranges, or those for small networks; it follows --model",
        ("published", "small"),
    )
    combine: list[str] = setting([], "algorithm", "methods to put around it, such as SAM, SWAD, EMA or DFR")
    infer_groups: str | None = setting(None, "algorithm", "train it on groups found by em, eiil or xrm")
    plugin: list[str] = setting([], "algorithm", "Python files of more algorithms, models or metrics", free=True)


@dataclass(frozen=True, kw_only=True)
class OutputSettings:
    """Where a run is written, and what it keeps."""

    log_dir: str | None = setting(None, "output", "the run's folder; otherwise logs, logs-2 and so on", free=True)
    resume: bool = setting(False, "output", "continue the run in --log_dir, or start it if there is none", free=True)
    overwrite: bool = setting(False, "output", "replace the run in --log_dir", free=True)
    log_every: int = setting(50, "output", "steps in a row of train_algo.csv", POSITIVE)
    algo_log_metric: str | None = setting(
        None, "output", "the metric in the _algo.csv files; it follows the task", ("accuracy", "mse", "mae")
    )
    no_group_logging: bool = setting(False, "output", "leave the per-group columns out of the _algo.csv files")
    checkpoint_every: int | None = setting(None, "output", "also save every N steps", POSITIVE, free=True)
    checkpoint_seconds: float = setting(
        0.0, "output", "skip a checkpoint this soon after the last", "[0, inf)", free=True
    )
    keep_history: bool = setting(False, "output", "keep every evaluation's val scores and test predictions")
    monitor_rows: bool = setting(False, "output", "log each training row's loss in every epoch")
    save_step: int | None = setting(None, "output", "keep the weights of every Nth epoch", POSITIVE, free=True)
    save_best: bool = setting(True, "output", "keep the best epoch's weights", free=True)
    save_last: bool = setting(True, "output", "keep the last checkpoint once the run is complete", free=True)
    save_pred: bool = setting(True, "output", "write the best epoch's predictions", free=True)
    tensorboard: bool = setting(False, "output", "also log the train and val scores for TensorBoard", free=True)
    use_wandb: bool = setting(False, "output", "also send every row of the logs to Weights & Biases", free=True)
    wandb_kwargs: dict[str, Any] = setting({}, "output", "options of wandb.init, such as project=mine", free=True)
    wandb_api_key_path: str | None = setting(None, "output", "a file that holds the key for wandb", free=True)
    progress_bar: bool | None = setting(None, "output", "show a progress bar; otherwise on a terminal", free=True)


@dataclass(frozen=True, kw_only=True)
class Config(
    HardwareSettings,
    OutputSettings,
    SelectionSettings,
    OptimizationSettings,
    BatchSettings,
    ModelSettings,
    DataSettings,
    AlgorithmSettings,
):
    """Every setting of a run, flat and read-only. An algorithm has it as `self.config`, with a field for each flag.

    Example:
        >>> from shiftzoo.config import Config
        >>> config = Config(lr=0.01)
        >>> config.lr, config.batch_size
        (0.01, 64)
    """

    context: Any = field(default=None, repr=False, compare=False)
    """The run's `shiftzoo.algorithms.Context`. It is not a setting, and is never saved."""

    def settings(self) -> dict[str, Any]:
        """Each setting's value, by name."""
        return {name: getattr(self, name) for name in SETTINGS}


SETTINGS = {field.name: field for field in fields(Config) if field.metadata}
NOT_FOR_STUDIES = (
    "algorithm combine infer_groups resume overwrite eval_only eval_epoch evaluate_all_splits eval_splits "
    "choose_epoch keep_history checkpoint_seconds progress_bar profile distributed fold"
).split()
"""What a comparison decides for its runs."""
_DATA_SECTIONS = ("data", "reading a table", "images and text", "splits")
OF_DATA = [name for name, own in SETTINGS.items() if own.metadata["section"] in _DATA_SECTIONS and name != "protocol"]
OF_PAST_TABLE = (
    "positive task drop weight keep_together categorical text not_ids domain_bands skip_missing_targets match_case"
).split()
"""What `evaluate` and `adapt` take besides their options, if a table of past predictions stands in for a run."""
OF_MODEL_AND_DATA = ["model", "model_kwargs", *OF_DATA]
"""What the conformance checks take from the user."""


def checked(
    given: Mapping[str, Any], source: str | None = None, declared: Mapping[str, Field[Any]] = SETTINGS
) -> dict[str, Any]:
    """Settings from the command line, or from the file `source`, converted to their types."""
    values = {}
    for spelling, value in given.items():
        name = spelling.replace("-", "_")
        if name not in declared:
            where = f" in {source}" if source else ""
            raise UserError(f"Unknown setting '{spelling}'{where}. {suggestion(name, declared)}")
        label = f"'{spelling}' in {source}" if source else f"--{name}"
        values[name] = convert(value, declared[name].type, label, declared[name].metadata["valid"])
    return values


NOT_FOR_FIT = {
    **dict.fromkeys(["val_domains", "val_from", "val_at_random"], "its folds choose the validation rows"),
    **dict.fromkeys(["loss_function", "labels"], "it predicts one class or one number"),
    **dict.fromkeys(["unlabeled_split", "pretrained_model_path"], "its models learn from the labelled rows alone"),
    **dict.fromkeys(["protocol", "horizon"], "it has a way of its own to choose a model"),
    "val_metric_decreasing": "a metric has its own direction",
    "save_best": "it always keeps the model",
}
"""The settings that `fit` refuses, each with the reason."""
