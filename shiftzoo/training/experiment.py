"""Putting a run together from its settings. Whatever can be refused is refused here, before a file is written."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path

import torch

from shiftzoo.algorithms import Context, GroupAlgorithm, Needs
from shiftzoo.algorithms.registry import algorithms
from shiftzoo.core import hparams
from shiftzoo.core.config import Config
from shiftzoo.core.errors import UserError, listing, suggestion, warn
from shiftzoo.core.metrics import AbsoluteError, Accuracy, CrossEntropy, Metric, SquaredError
from shiftzoo.core.randomness import derive, seeded
from shiftzoo.core.trees import Tree
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.grouper import Grouper
from shiftzoo.data.samplers import Sampler, batch_edges
from shiftzoo.models.networks import Model, build_model
from shiftzoo.optim.schedulers import SCHEDULERS
from shiftzoo.training.checkpoint import load_checkpoint, load_weights
from shiftzoo.training.folder import RunFolder
from shiftzoo.training.hardware import choose_device, choose_threads
from shiftzoo.training.selection import settle_metrics


@dataclass(frozen=True)
class Experiment:
    config: Config
    dataset: Dataset
    algorithm: GroupAlgorithm
    splits: list[str]
    """Those that are evaluated."""

    @property
    def depends_on_length(self) -> bool:
        """Whether a longer run would have gone differently from the start."""
        scheduled = self.config.scheduler is not None and SCHEDULERS[self.config.scheduler].follows_length
        return scheduled or self.config.eval_every is not None


def build_experiment(config: Config, dataset: Dataset) -> Experiment:
    """Also fills in the settings of `config` that follow from the data."""
    kind = algorithms()[config.algorithm]
    needs = kind.needs_with(hparams.choose(kind, config.hparams))
    if needs.classification and dataset.task != "classification":
        raise UserError(f"{kind.name} works only for classification, and this is regression. Choose another algorithm.")
    train = dataset.splits["train"]
    grouper = _training_grouper(config, dataset, needs)
    Sampler.of(config).check(int((grouper.counts(train.metadata) > 0).sum()))
    loss, metric = _loss_and_metric(config, dataset)

    steps_per_epoch = math.ceil(
        (len(batch_edges(len(train), config.batch_size)) + 1) / config.gradient_accumulation_steps
    )
    n_steps = config.n_steps or steps_per_epoch * (config.n_epochs or 1)
    config.hparams = hparams.resolve(kind, config.hparams, n_steps, config.lr)
    _warn_of_late_switches(kind, config, n_steps)

    device = choose_device(config.device)
    config.device = str(device)
    new_model = functools.partial(_new_model, config, train.batch(torch.arange(1)).x, dataset.n_outputs, device)
    config.context = Context(
        train, dataset.splits["val"], dataset.fields, dataset.cell_fields, dataset.n_outputs, steps_per_epoch, new_model
    )
    with seeded(derive(config.seed, "weights"), device):
        model = new_model()
        if needs.features and not list(model.featurizer.parameters()):
            raise UserError(
                f"{kind.name} acts on learned features, which --model {config.model} lacks. Use mlp or cnn."
            )
        algorithm = kind(config, model, grouper, loss, metric, n_steps).to(device)
    config.n_threads = config.n_threads or choose_threads(algorithm)
    settle_metrics(config, dataset, algorithm)
    algorithm.steppers  # noqa: B018  (building them checks their options)
    return Experiment(config, dataset, algorithm, _evaluated_splits(config, dataset))


def _training_grouper(config: Config, dataset: Dataset, needs: Needs) -> Grouper:
    if config.groupby_fields is None:
        config.groupby_fields = dataset.domain_fields if needs.groups == "domains" else dataset.cell_fields
    if needs.groups and not config.groupby_fields:
        raise UserError(
            f"{config.algorithm} trains on groups, and this data has none. Name their column with --domain."
        )
    grouper = Grouper(dataset.fields, config.groupby_fields)
    if needs.groups == "domains" and LABEL in config.groupby_fields:
        warn(
            f"{config.algorithm} makes its groups alike, and these groups contain the label, so it will work against "
            "telling the classes apart. Leave y out of --groupby_fields."
        )
    if needs.groups and (grouper.counts(dataset.splits["train"].metadata) > 0).sum() == 1:
        warn(f"The training rows hold only one group, so {config.algorithm} has no groups to compare.")
    return grouper


def _loss_and_metric(config: Config, dataset: Dataset) -> tuple[Metric, Metric]:
    losses: dict[str, Metric] = {"cross_entropy": CrossEntropy()}
    metrics: dict[str, Metric] = {"accuracy": Accuracy()}
    if (scale := dataset.target_scale) is not None:
        losses = {"mse": SquaredError()}
        metrics = {"mse": SquaredError("mse", scale.std), "mae": AbsoluteError("mae", scale.std)}
    chosen = []
    for setting, choices in (("loss_function", losses), ("algo_log_metric", metrics)):
        name = getattr(config, setting) or next(iter(choices))
        if name not in choices:
            raise UserError(f"--{setting} {name} does not suit {dataset.task}. Use {listing(choices)}, or set --task.")
        setattr(config, setting, name)
        chosen.append(choices[name])
    return chosen[0], chosen[1]


def _warn_of_late_switches(kind: type[GroupAlgorithm], config: Config, n_steps: int) -> None:
    for name, spec in hparams.declared(kind).items():
        if spec.unit == "steps" and config.hparams.get(name, 0) >= n_steps:
            warn(
                f"{name} is {config.hparams[name]}, but the run has only {n_steps} steps, so {kind.name} will never "
                "switch. Lower it, or leave it out to have it scaled to the run."
            )


def _new_model(config: Config, example: Tree, n_outputs: int, device: torch.device) -> Model:
    model = build_model(config.model, example, n_outputs, config.model_kwargs)
    if config.pretrained_model_path is not None:
        path = Path(config.pretrained_model_path)
        path = RunFolder(path).best if path.is_dir() else path
        if not path.is_file():
            raise UserError(
                f"--pretrained_model_path: there is no {path}. Give a run's folder or one of its checkpoints."
            )
        state = load_checkpoint(path)
        network, prefix = (model.featurizer, "model.featurizer.") if config.load_featurizer_only else (model, "model.")
        weights = state.get("algorithm", state)
        load_weights(network, {key[len(prefix) :]: weights[key] for key in weights if key.startswith(prefix)}, path)
    return model.to(device)


def _evaluated_splits(config: Config, dataset: Dataset) -> list[str]:
    for split in config.eval_splits:
        if split not in dataset.splits:
            raise UserError(f"--eval_splits: the data has no split '{split}'. {suggestion(split, dataset.splits)}")
    return [
        split
        for split in dataset.splits
        if config.evaluate_all_splits or split in ("train", "val", *config.eval_splits)
    ]
