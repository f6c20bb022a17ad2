"""Which runs can be stacked, and how many at once.

The answer follows from the run alone, never from a clock or from the memory that happens to be free. Stacking changes
the rounding, so a choice that varied would make a study's results vary.

A stack holds 3 to 64 runs, within an estimated 0.5 GB on a CPU and 4 GB on a GPU. On a CPU, a network gains nothing if
it has a convolution or over 3 million multiplications in a batch's forward pass. The limit of 2 billion on a GPU is
extrapolated from networks of up to 270 million. Runs are not stacked on MPS, or with accumulated gradients, `fp16`,
`--compile`, a support set, or a flag that asks for more logs or checkpoints. A run that has to skip a step leaves its
stack, and starts again alone.
"""

from typing import Any

import torch
from torch import Tensor, nn

from shiftzoo.core import hparams
from shiftzoo.core.pytree import leaves
from shiftzoo.training.experiment import Experiment
from shiftzoo.training.usual_step import why_class_cannot_stack, why_instance_cannot_stack

FEWEST_RUNS, MOST_RUNS = 3, 64
MOST_PRODUCTS = {False: 3e6, True: 2e9}
"""Multiplications in a forward pass. On a CPU benchmarks/stacking.py finds little gain above it; a GPU's is a guess."""
MOST_BYTES = {False: 2**29, True: 2**32}
"""The memory of one stack. Both tables are keyed by whether it runs on a GPU."""
_SETTINGS_FOR_ONE_RUN = (
    "save_last",
    "save_step",
    "checkpoint_every",
    "tensorboard",
    "use_wandb",
    "compile",
    "monitor_rows",
)


def why_cannot_stack(experiment: Experiment) -> str | None:
    """A clause that says why this run's settings or algorithm rule out stacking, or None if they do not."""
    config = experiment.config
    if config.gradient_accumulation_steps > 1 or config.precision == "fp16" or config.supplied.callbacks:
        return "it accumulates gradients, scales its loss or has callbacks"
    if asked := [name for name in _SETTINGS_FOR_ONE_RUN if getattr(config, name)]:
        return f"it has --{asked[0]}"
    if experiment.adapter is not None:
        return "it adapts at test time"
    if experiment.algorithm.device.type not in ("cpu", "cuda"):
        return f"it runs on {config.device}"
    return why_class_cannot_stack(type(experiment.algorithm)) or why_instance_cannot_stack(experiment.algorithm)


def shape_of(experiment: Experiment) -> str:
    """A key of the run's tensor shapes, needs and fixed hyperparameters.

    Runs of one method on the same data and settings can share a stack if their keys are equal.
    """
    algorithm = experiment.algorithm
    specs = hparams.declared(type(algorithm))
    numbers = {name for name, spec in specs.items() if spec.unit == "steps" or type(getattr(algorithm, name)) is float}
    return repr(
        [
            {name: None if name in numbers else value for name, value in algorithm.hparam_values.items()},
            algorithm.needs,
            [(name, tensor.shape) for name, tensor in (*algorithm.named_parameters(), *algorithm.named_buffers())],
        ]
    )


def most_runs(experiment: Experiment, on_gpu: bool) -> int:
    """How many runs like this one a stack may hold, or 1 if they should be trained alone."""
    config, dataset, algorithm = experiment.config, experiment.dataset, experiment.algorithm
    n_weights = sum(parameter.numel() for parameter in algorithm.parameters())
    size = min(config.batch_size, len(dataset.splits["train"]))
    if why_cannot_stack(experiment) or n_weights * size > MOST_PRODUCTS[on_gpu]:
        return 1
    products, activations = _cost_of_a_row(experiment)
    convolves = any(isinstance(module, nn.Conv2d) for module in algorithm.modules())
    if products * size > MOST_PRODUCTS[on_gpu] or (convolves and not on_gpu):
        return 1
    rows = dataset.splits.values()
    own_data = 0 if dataset is experiment.source else sum(leaf.nbytes for row in rows for leaf in leaves(row.x))
    n_bytes = (
        4 * (8 * n_weights + 3 * activations * size + 32 * size**2)  # some penalties compare all pairs of rows
        + max(map(len, rows)) * (96 + 24 * dataset.n_outputs)
        + own_data
    )
    n_runs = min(MOST_RUNS, MOST_BYTES[on_gpu] // n_bytes)
    return n_runs if n_runs >= FEWEST_RUNS else 1


@torch.no_grad()
def _cost_of_a_row(experiment: Experiment) -> tuple[int, int]:
    """The multiplications and the activations of the model's forward pass."""
    algorithm, products, activations = experiment.algorithm, [0], [0]

    def count(layer: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor):
            activations.append(output.numel())
            products.append(output.numel() * layer.weight[0].numel() if isinstance(layer, nn.Linear | nn.Conv2d) else 0)

    # Its own predict() may be a plugin's, which has no business running in the process that plans.
    model = algorithm.context.new_model().eval()
    for layer in model.modules():
        if not any(layer.children()):
            layer.register_forward_hook(count)
    model(algorithm.context.train.batch(torch.arange(1)).to(algorithm.device).x)
    return sum(products), sum(activations)
