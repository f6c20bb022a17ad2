"""Building a run's algorithm from its settings and its data. Whatever does not fit together is refused here."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from shiftzoo.algorithms import GroupAlgorithm, Grouper, Needs
from shiftzoo.algorithms.base.inference import live_batch_norms
from shiftzoo.algorithms.base.recipe import Recipe
from shiftzoo.algorithms.composition.build_context import WeightLoader, build_context, halve_val, with_input_settings
from shiftzoo.algorithms.composition.combination import flat_hparams, layer_of, recipe_of, trained_part
from shiftzoo.algorithms.composition.wrapper import Layer
from shiftzoo.config import Config
from shiftzoo.core.errors import UserError, listing, suggestion, warn
from shiftzoo.core.randomness import derive
from shiftzoo.core.seeding import seeded
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.samplers import Sampler
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.heads import log_metrics_of, loss_of
from shiftzoo.evaluation.likelihoods import OwnLoss
from shiftzoo.evaluation.losses import AbsoluteError, Metric
from shiftzoo.evaluation.metrics.base import lower_is_better, metric_of
from shiftzoo.evaluation.predictions import blank_scores
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.models.networks import Model, OneLogit
from shiftzoo.optim.schedulers import SCHEDULERS

_USUAL_METRICS = {"domainbed": ("group_mean_acc", "mse_avg"), "subpopbench": ("acc_wg", "mse_wg")}
"""What each protocol selects by, for classes and for numbers."""
_PARTLY = dict.fromkeys(["EIIL", "EM", "XRM"], "infers its groups") | {"SWAD": "chooses the steps to average"}


def build_algorithm(
    config: Config, dataset: Dataset, load_weights: WeightLoader | None = None
) -> tuple[Config, Dataset, GroupAlgorithm]:
    """`config` with all that follows from the data, `dataset` less any validation rows trained on, and the algorithm.

    `config` is from `with_training_groups`.
    """
    recipe = recipe_of(config.settings())
    needs, infers_groups = recipe.needs(), layer_of(trained_part(recipe).kind) is Layer.GROUPS
    dataset, held_out = halve_val(config, dataset, not infers_groups) if needs.held_out else (dataset, None)
    config = with_input_settings(with_metrics(config, dataset), dataset, needs)
    grouper = training_grouper(config, dataset)
    context = build_context(config, dataset, needs, held_out, load_weights)
    if context.unlabeled is not None:
        Sampler.of_unlabeled(config).check(int((grouper.counts(context.unlabeled.metadata) > 0).sum()), "unlabeled")
    n_steps = config.n_steps or context.steps_per_epoch * (config.n_epochs or 1)
    recipe = recipe.resolved(n_steps, config.lr, config.hparam_defaults == "small")
    config = replace(config, context=context, hparams=flat_hparams(recipe, config.algorithm))
    with seeded(derive(config.seed, "weights"), torch.device(config.device)):
        model = context.new_model()
        _check_model(config, model, needs)
        if isinstance(model.classifier, OneLogit) and dataset.task != "classification":
            raise UserError("--model_kwargs one_logit is for two classes. Leave it out.")
        config, loss, metric = loss_and_metric(config, dataset, model)
        algorithm = trained_part(recipe).build(config, model, grouper, loss, metric, n_steps)
    check_metrics(config, dataset, algorithm)
    return config, dataset, algorithm


def training_grouper(config: Config, dataset: Dataset) -> Grouper:
    """The groups that the algorithm trains on, and that the algo files report."""
    return Grouper(dataset.fields, config.groupby_fields or [])


def with_training_groups(config: Config, source: Dataset) -> Config:
    """`config` with its `groupby_fields`. Refuses an algorithm that the data does not suit. Builds no network."""
    recipe = recipe_of(config.settings())
    needs = recipe.needs()
    for task in ("classification", "regression"):
        if getattr(needs, task) and source.task != task:
            name = next((layer for layer in recipe.layers() if getattr(layer.kind.needs, task)), recipe).kind.name
            raise UserError(f"{name} works only for {task}, and this is {source.task}. Choose another method.")
    if needs.one_process and config.distributed:
        raise UserError(f"With these settings {config.algorithm} cannot be shared among processes. Run it in one.")
    if source.weights is not None:
        check_weights(recipe)
    return _with_groupby_fields(config, source, needs)


def _with_groupby_fields(config: Config, dataset: Dataset, needs: Needs) -> Config:
    reported = {field for grouper in dataset.groupings for field in grouper.groupby_fields}
    unseen = set(config.groupby_fields or []) - reported - {LABEL, *dataset.domain_fields}
    if config.groupby_fields is None:
        cells = dataset.training_fields or dataset.cell_fields
        attributes = [field for field in cells if field != LABEL]
        usual = {"domains": dataset.domain_fields, "attributes": attributes, "classes": [LABEL]}
        config = replace(config, groupby_fields=usual.get(str(needs.groups), cells))
    elif unseen and dataset.training_fields is None and dataset.preprocessing:
        warn(
            f"Training groups by {listing(sorted(unseen))}, but the scores and the worst group do not. "
            f"To have them do so, add --report_by {','.join(config.groupby_fields)}."
        )
    fields = config.groupby_fields or []
    if needs.groups and not fields:
        raise UserError(
            f"{config.algorithm} trains on groups, and this data has none. Name their column with --domain, "
            "or have them found with --infer_groups."
        )
    grouper = Grouper(dataset.fields, fields)
    if needs.whole_groups and LABEL in fields:
        raise UserError(
            f"{config.algorithm} uses a row's group to predict, so a group that contains the label would give the "
            "answer away. Leave y out of --groupby_fields."
        )
    if needs.groups == "domains" and LABEL in fields:
        warn(
            f"{config.algorithm} makes its groups alike, and these groups contain the label, so it will work against "
            "telling the classes apart. Leave y out of --groupby_fields."
        )
    splits = dataset.splits | dataset.unlabeled
    seen = [rows.metadata for split, rows in splits.items() if split in ("train", config.unlabeled_split)]
    if needs.groups and np.count_nonzero(sum(map(grouper.counts, seen))) == 1:
        warn(f"The training rows hold only one group, so {config.algorithm} has no groups to compare.")
    return config


def loss_and_metric(config: Config, dataset: Dataset, model: Model | None = None) -> tuple[Config, Metric, Metric]:
    """`config` with the names of the loss and of the metric of the `_algo.csv` files, and those two."""
    own_loss = ("model", OwnLoss(model)) if model is not None and config.loss_function == "model" else None
    losses = dict([own_loss or loss_of(dataset)])
    if "mse" in losses:
        losses["mae"] = AbsoluteError()
    names: dict[str, Any] = {}
    chosen = []
    for setting, choices in (("loss_function", losses), ("algo_log_metric", log_metrics_of(dataset))):
        name = getattr(config, setting) or next(iter(choices))
        if name not in choices:
            raise UserError(f"--{setting} {name} does not suit {dataset.task}. Use {listing(choices)}, or set --task.")
        names[setting] = name
        chosen.append(choices[name])
    return replace(config, **names), chosen[0], chosen[1]


def _check_model(config: Config, model: Model, needs: Needs) -> None:
    learns_features = bool(list(model.featurizer.parameters()))
    if needs.features and not learns_features:
        raise UserError(
            f"{config.algorithm} acts on learned features, which --model {config.model} lacks. Use mlp or cnn."
        )
    if config.precision != "fp32" and not learns_features:
        raise UserError(f"--precision can only act on a featurizer, which --model {config.model} lacks. Leave it out.")
    if config.batch_size == 1 and live_batch_norms(model):
        raise UserError("BatchNorm cannot train on batches of one row. Raise --batch_size.")
    if model.informed and config.unlabeled_split:
        raise UserError(
            "A network with needs_y or needs_metadata cannot train on unlabeled rows. Choose another method."
        )


def with_metrics(config: Config, dataset: Dataset) -> Config:
    """`config` with the scores that choose the epoch and drive the schedule, and which way each is better."""
    of_classes, of_numbers = _USUAL_METRICS.get(config.protocol or "", ("acc_avg", "mse_avg"))
    if config.loss_function == "mae":
        of_numbers = of_numbers.replace("mse", "mae")
    metric = config.val_metric or (of_numbers if dataset.task == "regression" else of_classes)
    scores = blank_scores(dataset, [metric])

    def decreasing(name: str) -> bool:
        if headline := Headline.of_column(name, dataset.task):
            return not headline.higher_is_better
        return lower_is_better(name) if name in scores else not name.startswith("acc")

    config = replace(config, val_metric=metric)
    if config.val_metric_decreasing is None:
        config = replace(config, val_metric_decreasing=decreasing(metric))
    elif config.val_metric_decreasing != decreasing(metric) and metric in scores:
        warn(f"With this --val_metric_decreasing, the epoch with the worst {metric} counts as the best.")
    if metric in scores:
        _check_defined(metric, scores[metric], dataset)
    elif dataset.weights is not None:
        warn(f"{metric} is no column of the eval files, and only those heed --weight. Choose another --val_metric.")

    if config.scheduler is not None and SCHEDULERS[config.scheduler].interval == "metric":
        followed = config.scheduler_metric_name or metric
        mode = "min" if decreasing(followed) else "max"
        config = replace(
            config, scheduler_metric_name=followed, scheduler_kwargs={"mode": mode} | config.scheduler_kwargs
        )
    return config


def _check_defined(metric: str, of_constant: float, dataset: Dataset) -> None:
    """Refuse a score that no model has on the validation rows, and name the groups that its worst passes over."""
    headline, val = Headline.of_column(metric, dataset.task), dataset.splits["val"]
    owner = headline.score if headline else metric_of(metric)
    if owner is None or not owner.is_built_in or owner.name == "r":
        return  # it may be undefined for a constant model alone
    if math.isnan(of_constant):
        groups = listing(map(dataset.cells.group_str, np.flatnonzero(dataset.cells.counts(val.metadata)).tolist()))
        raise UserError(f"{metric} is undefined on the val split, which holds {groups}. Choose another --val_metric.")
    if headline and headline.worst_group:
        scores = headline.by_group(dataset, val, readout_of(dataset).link(np.zeros((len(val), dataset.n_outputs))))
        if undefined := [f"({group})" for group, (score, _) in scores.items() if math.isnan(score)]:
            warn(f"{metric} passes over the validation groups in which it is undefined: {listing(undefined)}.")


def check_metrics(config: Config, dataset: Dataset, algorithm: GroupAlgorithm) -> None:
    """Refuse a score that the run will not log."""
    scores, log = blank_scores(dataset, [config.val_metric, config.scheduler_metric_name]), algorithm.get_log()
    for setting, split in (("val_metric", "val"), ("scheduler_metric_name", config.scheduler_metric_split)):
        columns = [name for name in (scores | log if split == "val" else scores) if not name.startswith("count")]
        name = getattr(config, setting)
        if name not in (None, *columns):
            overall = [column for column in columns if ":" not in column]
            raise UserError(f"--{setting} '{name}' is not a column of the logs. {suggestion(name, overall)}")


def check_weights(recipe: Recipe) -> None:
    """Refuse a method that would fit its model to unweighted rows, and warn of one that only decides by them."""
    for layer in recipe.layers():
        lineage = {vars(kind).get("name") for kind in layer.kind.__mro__}  # a user's subclass does as its parent does
        if "AFR" in lineage:
            raise UserError("AFR fits its classifier with weights of its own, and would ignore --weight. Use JTT.")
        if "DFR" in lineage and layer.hparams.get("solver") == "exact":
            raise UserError("DFR's exact solver would ignore --weight. Use --hparams solver=steps.")
        for name in _PARTLY.keys() & lineage:
            warn(f"{layer.kind.name} trains by --weight, but {_PARTLY[name]} with all rows counting alike.")
