"""Fitting a dataset's inputs to the network: the size and range of images, or the features of a frozen featurizer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.core.model_names import first_model, origin
from shiftzoo.data.column_encoding import ImageColumn
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.encoding.images import fit_images, fit_range, resized, warn_if_clipped
from shiftzoo.data.encoding.tokens import Tokens
from shiftzoo.data.io.hub import at_revision, image_processing
from shiftzoo.data.io.images import Images
from shiftzoo.models.image_statistics import listed_statistics, processor_statistics
from shiftzoo.models.pretrained import USUAL_SIDE, pinned, usual_side
from shiftzoo.predictors.frozen_features import FrozenFeatures
from shiftzoo.runs.checkpoint import load_checkpoint
from shiftzoo.runs.files import read_json
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.settings import Settings

SMALL_SIDE = 64


def fitted_to_model(config: Config, dataset: Dataset) -> tuple[Config, Dataset]:
    """`dataset` as the model takes it; and `config` with the images' size and range, and a pretrained model's facts."""
    store, first = dataset.splits["train"].store, first_model(config)
    for name in ("target_resolution", "resize_scale", "pixel_range", "mirror_images", "max_token_length"):
        kind = Tokens if name == "max_token_length" else Images
        value = getattr(config, name)
        # A stored run of a table may record mirror_images as true, which asks for nothing there.
        if value is not None and value is not True and not isinstance(store, kind):
            what = "image files" if kind is Images else "text that a pretrained model reads"
            raise UserError(f"--{name} acts only on {what}. Leave it out.")
    is_new = config.supplied.record is None
    if is_new:
        config = replace(config, revisions=_pinned_revisions(config))
    source = at_revision(first, config.revisions)
    if isinstance(store, Tokens) and store.model != source:
        dataset = _tokenized_by(source, dataset)
    if isinstance(store, Images):
        side = {"built-in": SMALL_SIDE, "own": USUAL_SIDE}.get(origin(first))
        config, dataset = with_images_fitted(config, dataset, config.target_resolution or [side or usual_side(source)])
    if is_new and origin(first) == "hub" and not isinstance(store, Tokens):
        config = replace(config, image_statistics=_statistics(config, source, dataset) | config.image_statistics)
    elif config.image_statistics and is_new:
        raise UserError("--image_statistics acts only on a Hugging Face model of images. Leave it out.")
    if origin(config.model) == "hub" and not config.by_first_rules:
        config = replace(config, model_kwargs=_hub_options(config, isinstance(store, Tokens)) | config.model_kwargs)
    return config, _with_frozen_features(config, dataset) if config.featurizer or config.freeze_featurizer else dataset


def with_images_fitted(config: Config, dataset: Dataset, size: Sequence[int]) -> tuple[Config, Dataset]:
    """The settings and the dataset for images of this size, with the bands and the range of its training images."""
    if len(size) > 2:
        raise UserError("--target_resolution takes a height and a width, or one number for both.")
    config = replace(config, target_resolution=[size[0], size[-1]])
    given = config.pixel_range
    if given is not None and (len(given) != 2 or given[0] >= given[1]):
        raise UserError("--pixel_range takes the value that is black and then a greater one that is white.")
    train, (column,) = dataset.splits["train"], dataset.preprocessing
    assert isinstance(train.store, Images)
    assert isinstance(column, ImageColumn)
    if given is not None and not any(file.extent for file in train.store.files):
        raise UserError("--pixel_range acts only on image files with more than 8 bits. Leave it out.")
    if not config.by_first_rules:
        files = train.store.files_at(train.x)
        column = fit_images(column, files)
        if given is None and column.extent:
            if inherited := _earlier_settings(config).get("pixel_range"):
                warn_if_clipped(files, inherited)
            config = replace(config, pixel_range=inherited or fit_range(config, files))
    dataset = replace(dataset, preprocessing=[column])
    return config, dataset.with_rows(lambda rows: resized(config, rows, [column]))


def _pinned_revisions(config: Config) -> dict[str, str]:
    """With the commit of the pretrained model: the one asked for, that of the first weights, or the current one."""
    inherited = _earlier_settings(config).get("revisions", {})
    pretrained = bool(config.featurizer) or config.model_kwargs.get("pretrained", True)
    return config.revisions | pinned(first_model(config), inherited | config.revisions, pretrained)


def _tokenized_by(model: str, dataset: Dataset) -> Dataset:
    """`dataset` with the tokenizer of `model`. Splits that share their texts still do, and so load it once."""
    stores: dict[int, Tokens] = {}

    def change(rows: Rows) -> Rows:
        assert isinstance(rows.store, Tokens)
        store = stores.setdefault(id(rows.store), replace(rows.store, model=model))
        return replace(rows, store=store)

    return dataset.with_rows(change)


def _statistics(config: Config, model: str, dataset: Dataset) -> Settings:
    """How the model's images are normalized: as for the first weights, or else as its processor does it."""
    blank, earlier = dataset.splits["train"].blank(), _earlier_settings(config)
    if not isinstance(blank, np.ndarray) or blank.ndim != 4:
        return {}
    try:
        image_processing(model)
    except UserError:  # it may be a model of text, which building it reports more clearly
        return {}
    if earlier:
        return dict(earlier.get("image_statistics", {}))
    return processor_statistics(model, blank.shape[1]) if config.rules_version >= 3 else listed_statistics(model)


def _hub_options(config: Config, reads_text: bool) -> Settings:
    """What a new run records of its network. A stored run that lacks these goes on without them."""
    if reads_text:
        name = Path(config.model).name.casefold()
        as_in_wilds = config.optimizer == "AdamW" and ("bert" in name or "gpt" in name)
        return {"no_decay": ["bias", "LayerNorm.weight"]} if as_in_wilds and not config.freeze_featurizer else {}
    earlier = _earlier_settings(config)
    return {"pooling": earlier["model_kwargs"].get("pooling") if earlier else "pooler"}


def folder_of_weights(location: str) -> RunFolder:
    """The run's folder that `location` is, or in which it is a checkpoint."""
    path = Path(location).expanduser()
    return RunFolder(path if path.is_dir() else path.parent)


def _earlier_settings(config: Config) -> Settings:
    """Those of the run that `--pretrained_model_path` names, if any. Its weights expect inputs like its own."""
    if config.pretrained_model_path is None:
        return {}
    file = folder_of_weights(config.pretrained_model_path).config
    record = read_json(file) if file.is_file() else {}
    return record if "data_fingerprint" in record else {}


def _with_frozen_features(config: Config, dataset: Dataset) -> Dataset:
    blank = dataset.splits["train"].blank()
    features = FrozenFeatures(config, blank, dataset.n_outputs)
    dataset = dataset.with_rows(lambda rows: replace(rows, x=features.of(rows), store=None))
    train = torch.from_numpy(dataset.splits["train"].x)
    # One scale for all, since a feature that hardly varies in training may vary a lot in a new domain.
    mean, scale = train.mean(0).numpy(), train.var(0, correction=0).mean().sqrt().clamp(min=1e-12).numpy()
    if not config.by_first_rules and _earlier_settings(config):
        schema = folder_of_weights(str(config.pretrained_model_path)).schema
        stored = load_checkpoint(schema)["frozen"] if schema.is_file() else None
        if stored and stored["mean"].shape == mean.shape:
            mean, scale = stored["mean"].astype(mean.dtype), stored["scale"].astype(scale.dtype)
    dataset = dataset.with_rows(lambda rows: replace(rows, x=(rows.x - mean) / scale))
    frozen = {"mean": mean, "scale": scale, "blank": blank, "probed": features.of_probes()}
    return replace(dataset, frozen=frozen)
