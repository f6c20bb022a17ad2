"""Deciding what an algorithm gets to see of a dataset."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from shiftzoo.algorithms import Context, Grouper, Model, Needs
from shiftzoo.algorithms.composition.adapter import adapter_of
from shiftzoo.config import Config
from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError, suggestion, warn
from shiftzoo.core.model_names import origin
from shiftzoo.core.pytree import Tree
from shiftzoo.core.randomness import stream
from shiftzoo.data.augment import ImageViews, TableViews, Views
from shiftzoo.data.column_encoding import Encoding
from shiftzoo.data.dataset import LABEL, Dataset, Rows, without_label
from shiftzoo.data.datasets.catalog import DATASETS
from shiftzoo.data.encoding.features import gap_flags
from shiftzoo.data.io.images import Images
from shiftzoo.data.samplers import batch_edges, stratified_share
from shiftzoo.data.tensor_rows import TensorRows, tensors_of
from shiftzoo.evaluation.heads import predictions_of
from shiftzoo.evaluation.predictions import blank_scores
from shiftzoo.models.catalog import build_model
from shiftzoo.models.hardware import can_compile
from shiftzoo.models.networks import FlattenInputs, TrainingRange
from shiftzoo.models.own import AboutRows
from shiftzoo.models.precision import speed_up
from shiftzoo.models.sharing import share_rows

WeightLoader = Callable[[Model, str, bool], None]
"""Takes a model, the run or checkpoint whose weights it gets, and whether only its featurizer does."""


def halve_val(config: Config, dataset: Dataset, by_cell: bool) -> tuple[Dataset, Rows]:
    """The dataset with half of each cell's or class's validation rows, and the other half."""
    val = dataset.splits["val"]
    if len(val) < 2:
        raise UserError("This algorithm trains on half of the validation rows, and there is only one. Add more data.")
    strata = Grouper(dataset.fields, [field for field in dataset.cell_fields if by_cell or field == LABEL])
    cells = strata.metadata_to_group(val.metadata)
    held_out, kept = stratified_share(cells, 0.5, stream(config.split_seed, "held out"))
    return dataclasses.replace(dataset, splits=dataset.splits | {"val": val.take(kept)}), val.take(held_out)


def with_input_settings(config: Config, dataset: Dataset, needs: Needs) -> Config:
    """`config` with the unlabeled split and the augmentation that the algorithm and the data call for."""
    if config.unlabeled_split is None and needs.unlabeled == "required":
        config = dataclasses.replace(config, unlabeled_split="train")
        warn(
            f"With no --unlabeled_split, {config.algorithm} takes the training rows' own inputs as its unlabeled rows. "
            "To adapt to the test inputs, pass --unlabeled_split test."
        )
    store, blank = dataset.splits["train"].store, dataset.splits["train"].blank()
    if not (isinstance(blank, np.ndarray) and blank.dtype.kind == "f" and blank.ndim == 4):
        return config
    mirrors = config.mirror_images
    if mirrors is None and isinstance(store, Images):
        # In the user's own images, left and right may be what tells the classes apart.
        mirrors = config.dataset in DATASETS or config.protocol == "domainbed" or config.rules_version < 3
    weak = "weak" if isinstance(store, Images) and store.augmented else None
    transform = config.additional_train_transform or ("randaugment" if needs.augments_images else weak)
    return dataclasses.replace(config, mirror_images=mirrors, additional_train_transform=transform)


def build_context(
    config: Config, dataset: Dataset, needs: Needs, held_out: Rows | None, load_weights: WeightLoader | None = None
) -> Context:
    """The `Context` of a run on `dataset`. `config` is from `with_input_settings`."""
    train, unlabeled = tensors_of(dataset.splits["train"]), _unlabeled(config, dataset, needs)
    example, y, metadata = train.spread_out(1)
    about = AboutRows(y, without_label(metadata, dataset.fields), dataset.fields)
    columns = _encoded_columns(dataset)
    weights = _known_weights(dataset, held_out)
    input_range = functools.cache(lambda: _input_range(train))
    return Context(
        train,
        tensors_of(dataset.splits["val"]),
        dataset.fields,
        dataset.training_fields or dataset.cell_fields,
        dataset.n_outputs,
        steps_per_epoch=steps_per_epoch(config, dataset),
        new_model=functools.partial(_new_model, config, example, dataset.n_outputs, about, input_range, load_weights),
        held_out=None if held_out is None else tensors_of(held_out),
        unlabeled=None if unlabeled is None else tensors_of(unlabeled),
        views=_views(config, dataset, needs, example),
        val_score=_val_score(config, dataset, weights),
        input_names=[name for column in columns for name in column.input_names],
        missing_flags={position: flags[0] for position, flags in gap_flags(columns).items()},
        weights=weights,
    )


def _known_weights(dataset: Dataset, held_out: Rows | None) -> Floats | None:
    """The weights without those of the test rows, which may tell their labels."""
    if dataset.weights is None:
        return None
    seen = np.concatenate([rows.ids for rows in (dataset.splits["train"], dataset.splits["val"], held_out) if rows])
    return _only_at(seen, dataset.weights)


def _only_at(ids: Ints, values: Floats) -> Floats:
    """`values`, which has one for each row of the dataset, with NaN for all rows but `ids`."""
    return np.where(np.isin(np.arange(len(values)), ids), values, np.nan)


def _encoded_columns(dataset: Dataset) -> list[Encoding]:
    return [fitted for fitted in dataset.preprocessing if fitted.is_tabular and not dataset.frozen]


def steps_per_epoch(config: Config, dataset: Dataset) -> int:
    """The number of optimizer steps in one pass over the training rows."""
    n_batches = len(batch_edges(len(dataset.splits["train"]), config.batch_size)) + 1
    return math.ceil(n_batches / config.gradient_accumulation_steps)


def is_adaptation(config: Config) -> bool:
    """Whether training, or a test-time method, sees inputs from outside the training split."""
    return config.unlabeled_split not in (None, "train", "train_unlabeled") or adapter_of(config) is not None


def _unlabeled(config: Config, dataset: Dataset, needs: Needs) -> Rows | None:
    split = config.unlabeled_split
    if split is None:
        for name in ("unlabeled_batch_size", "unlabeled_n_groups_per_batch"):
            if getattr(config, name) is not None:
                raise UserError(f"--{name} acts only with --unlabeled_split. Add that, or leave it out.")
        return None
    if needs.unlabeled == "no":
        why = " with --infer_groups, which needs a row's label to place it" if config.infer_groups else ""
        raise UserError(f"{config.algorithm} does not use unlabeled rows{why}. Leave out --unlabeled_split.")
    if split in dataset.unlabeled:
        return dataset.unlabeled[split]
    if split not in dataset.splits:
        raise UserError(f"--unlabeled_split: the data has no split '{split}'. {suggestion(split, dataset.splits)}")
    rows = dataset.splits[split]
    return dataclasses.replace(rows, y=None, metadata=without_label(rows.metadata, dataset.fields))


def _views(config: Config, dataset: Dataset, needs: Needs, example: Tree) -> Views | None:
    views: Views | None = None
    if isinstance(example, Tensor) and example.is_floating_point() and example.ndim == 4:
        crops = isinstance(dataset.splits["train"].store, Images)
        views = ImageViews(config.randaugment_n, crops=crops, mirrors=bool(config.mirror_images))
    elif isinstance(example, Tensor) and example.ndim == 2:
        widths = [fitted.n_inputs for fitted in _encoded_columns(dataset)] or [1] * example.shape[1]
        views = TableViews(np.repeat(np.arange(len(widths)), widths))

    if needs.images and not isinstance(views, ImageViews):
        raise UserError(f"{config.algorithm} changes images, and this network's inputs are not. Choose another method.")
    if str(config.additional_train_transform).endswith("jitter") and not (
        isinstance(views, ImageViews) and 0 <= example.min() <= example.max() <= 1
    ):
        raise UserError("Only images with values from 0 to 1 can be jittered. Change --additional_train_transform.")
    strong = needs.views != "same" or config.additional_train_transform == "randaugment"
    if views is None and (strong or config.additional_train_transform == "weak"):
        raise UserError("Only images and tables can be augmented. Choose an algorithm and settings that need no views.")
    if config.randaugment_n != Config.randaugment_n and not (strong and isinstance(views, ImageViews)):
        raise UserError("--randaugment_n acts only on images, with --additional_train_transform randaugment.")
    return views


def _val_score(config: Config, dataset: Dataset, weights: Floats | None) -> Callable[[Tensor], float] | None:
    """`Context.val_score`. It holds a copy of the dataset that has nothing of the test rows."""
    if config.val_metric not in blank_scores(dataset, [config.val_metric]):
        return None
    train, val, scale = dataset.splits["train"], dataset.splits["val"], dataset.target_scale
    if scale is not None:
        scale = dataclasses.replace(scale, values=_only_at(val.ids, scale.values))
    dataset = dataclasses.replace(dataset, splits={"train": train, "val": val}, weights=weights, target_scale=scale)
    name, sign = str(config.val_metric), -1 if config.val_metric_decreasing else 1
    return lambda outputs: sign * predictions_of(dataset, outputs).scores(dataset, val, [name])[name]


def _input_range(rows: TensorRows) -> tuple[Tensor, Tensor]:
    ends = [FlattenInputs()(batch.x).aminmax(dim=0) for batch in rows.batches(4096)]
    return torch.stack([low for low, _ in ends]).amin(0), torch.stack([high for _, high in ends]).amax(0)


def _new_model(
    config: Config,
    example: Tree,
    n_outputs: int,
    about: AboutRows,
    input_range: Callable[[], tuple[Tensor, Tensor]],
    load_weights: WeightLoader | None,
    source: str | None = None,
) -> Model:
    model = build_model(config, example, n_outputs, about)
    if not config.supplied.weights_follow:
        if location := source or config.pretrained_model_path:
            assert load_weights is not None
            load_weights(model, location, config.load_featurizer_only and not source)
        for layer in model.modules():
            if isinstance(layer, TrainingRange):
                layer.low, layer.high = (end.to(layer.low).clone() for end in input_range())
        # A user's own network may call view(), which fails on another layout.
        convolves = any(isinstance(module, torch.nn.Conv2d) for module in model.modules())
        channels_last = convolves and origin(config.model) in ("built-in", "timm")
        speed_up(
            model.featurizer,
            config.precision,
            channels_last,
            config.compile and can_compile(torch.device(config.device)),
        )
    if config.distributed:
        share_rows(model.featurizer)
    return model.to(config.device)
