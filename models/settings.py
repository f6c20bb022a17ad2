"""The settings of the model, and of the hardware that runs it."""

from dataclasses import dataclass
from typing import Any

from shiftzoo.core.settings import CommonSettings, setting


@dataclass(frozen=True, kw_only=True)
class ModelSettings(CommonSettings):
    """The options, the first weights and the loss of `model`."""

    freeze_featurizer: bool = setting(
        False, "model", "compute a pretrained model's features once, and train a small head"
    )
    model_kwargs: dict[str, Any] = setting({}, "model", "options of the model")
    load_featurizer_only: bool = setting(False, "model", "take only the featurizer from --pretrained_model_path")
    loss_function: str | None = setting(
        None,
        "model",
        "the loss; it follows the task, and `model` takes the network's own",
        ("cross_entropy", "mse", "mae", "gaussian", "poisson", "multitask_bce", "model"),
    )


@dataclass(frozen=True, kw_only=True)
class HardwareSettings:
    """Where and in what precision a network runs."""

    device: str = setting("auto", "hardware", "auto, cpu, mps, cuda, cuda:N or N", free=True)
    n_threads: int | None = setting(None, "hardware", "CPU threads; 1 for small networks", "[1, 1024]", free=True)
    precision: str = setting(
        "fp32", "hardware", "of the featurizer in training; all else stays in float32", ("fp32", "bf16", "fp16")
    )
    compile: bool = setting(
        False, "hardware", "compile the whole step, or else the featurizer; on by default from 150,000 steps"
    )
    distributed: bool | None = setting(
        None, "hardware", "share the run among torchrun's processes; on the command line, the default there", free=True
    )
    profile: bool = setting(False, "hardware", "at the end, show where the run's time went", free=True)
