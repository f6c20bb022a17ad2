"""Putting a run together from its settings. Whatever can be refused is refused here, before a file is written."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.algorithms.base.inference import evaluation_batches, outputs_on
from shiftzoo.algorithms.composition.adapter import Adapter, adapter_of
from shiftzoo.algorithms.composition.assembly import build_algorithm, with_training_groups
from shiftzoo.algorithms.composition.combination import recipe_of
from shiftzoo.config import Config
from shiftzoo.core.errors import UserError, warn
from shiftzoo.data.dataset import LABEL, Dataset, Rows
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.predictions import Scorer
from shiftzoo.models.hardware import can_compile, check_precision, choose_device, choose_threads
from shiftzoo.optim.schedulers import SCHEDULERS
from shiftzoo.runs.record import Setup, evaluated_splits
from shiftzoo.training.compiled import can_compile_whole
from shiftzoo.training.inputs import fitted_to_model
from shiftzoo.training.transfer import Transfer
from shiftzoo.training.wide_tables import for_network


@dataclass
class Experiment(Setup):
    """A network and its algorithm, built and ready to train."""

    algorithm: GroupAlgorithm
    adapter: Adapter | None = None
    """The test-time method, which `adapting.py` applies."""

    def outputs(self, rows: Rows, logged: bool = False) -> Tensor:
        """The algorithm's outputs for `rows`. With `logged`, they enter its log too."""
        return outputs_on(self.algorithm, for_network(self.algorithm, tensors_of(rows)), logged=logged)

    @cached_property
    def scorers(self) -> dict[str, Scorer]:
        """For each split that is evaluated, what scores the predictions on it."""
        asked = self.config.val_metric, self.config.scheduler_metric_name
        return {split: Scorer(self.dataset, self.dataset.splits[split], asked) for split in self.splits}

    @cached_property
    def n_batches(self) -> dict[str, int]:
        """For each split that is evaluated, the number of its batches."""
        rows = self.dataset.splits
        return {split: len(evaluation_batches(self.algorithm, tensors_of(rows[split]))) for split in self.splits}

    @property
    def val_weights(self) -> Tensor:
        """The weight of each validation row."""
        val = self.dataset.splits["val"]
        weights = self.dataset.weights_of(val)
        return torch.ones(len(val)) if weights is None else torch.from_numpy(weights)

    @property
    def depends_on_length(self) -> bool:
        """Whether a longer run would have gone differently from the start."""
        scheduled = self.config.scheduler is not None and SCHEDULERS[self.config.scheduler].interval == "batch"
        parts = (part for part in self.algorithm.modules() if isinstance(part, GroupAlgorithm))
        return scheduled or self.config.eval_every is not None or any(part.depends_on_length for part in parts)


def build_experiment(config: Config, source: Dataset) -> Experiment:
    """Build the run that `config` describes on the dataset `source`."""
    config, source = with_training_groups(config, source), source.with_likelihood(config.loss_function)
    device = choose_device(config.device, (config.supplied.record or {}).get("device"))
    config = replace(config, **source.settings, device=str(device))
    check_precision(config.precision, device)
    if config.compile and not can_compile(device):
        warn("--compile needs a C++ compiler, and none was found, so nothing is compiled. Install one, or set CXX.")
    config, dataset = fitted_to_model(config, source)
    config, dataset, algorithm = build_algorithm(config, dataset, Transfer(config, dataset).load)
    config = replace(config, n_threads=config.n_threads or choose_threads(algorithm))
    algorithm.steppers  # noqa: B018  (building them checks their options)
    compiles_featurizer = config.compile and can_compile(device) and not can_compile_whole(algorithm)
    if compiles_featurizer and not list(algorithm.model.featurizer.parameters()):
        raise UserError(
            f"Here --compile could act on a featurizer alone, which --model {config.model} lacks. Pass --compile false."
        )
    experiment = Experiment(config, dataset, source, evaluated_splits(config, dataset), algorithm.grouper, algorithm)
    experiment.adapter = _checked_adapter(experiment)
    return experiment


def _checked_adapter(experiment: Experiment) -> Adapter | None:
    config, dataset = experiment.config, experiment.dataset
    kind = adapter_of(config)
    if kind is None:
        return None
    adapter = kind(recipe_of(config.settings()).hparams)
    adapter.check(experiment.algorithm.model, config)
    adapter.check_source(tensors_of(dataset.splits["val"]).y, experiment.val_weights, dataset.fields[LABEL])
    if "test" not in experiment.splits:
        warn(f"{kind.name} acts on the test split, and this run scores none. For new rows, use `shiftzoo adapt`.")
    return adapter
