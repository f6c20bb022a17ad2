"""WILDS's datasets, read by the `wilds` package and scored with its columns.

Differences from WILDS's own pipeline:

- Image networks and their weights are timm's. Texts are pooled by their mean token, not the first.
- `rxrx1` is augmented by crops and mirroring instead of rotations, and `poverty` is not augmented.
- `waterbirds` is cropped without being stretched to a square first.
- Methods that compare domains leave `y` out of the groups. For `domainnet` they compare domains, not categories.
- `acc_wg` of `civilcomments` passes over empty groups.
- `amazon` has columns only for the users of the splits in use. Its `extra_unlabeled` has too many users, and is
  refused.
- With another `--split_scheme` of `amazon` or `yelp`, the user must set `--val_metric`.
"""

import contextlib
import functools
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError, suggestion
from shiftzoo.core.extras import require
from shiftzoo.data.column_encoding import Encoding, ImageColumn
from shiftzoo.data.dataset import LABEL, Dataset, Rows, TargetScale
from shiftzoo.data.datasets import wilds_scores
from shiftzoo.data.datasets.arrays import Items
from shiftzoo.data.datasets.wilds_defaults import SETS
from shiftzoo.data.datasets.wilds_download import careful_downloads
from shiftzoo.data.encoding.inputs import fit_inputs, read_inputs
from shiftzoo.data.encoding.odd_values import OddValueCounts
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.io.images import Images
from shiftzoo.data.settings import DataSettings
from shiftzoo.data.splits import finished
from shiftzoo.data.store import Store


def wilds_dataset(config: DataSettings, **options: Any) -> Dataset:
    """The WILDS dataset that `config` names, with its official splits. `options` go to `wilds.get_dataset`."""
    name, extra_split = config.dataset, str(config.unlabeled_split)
    source, extra = _opened(config, options, config.version), None
    if extra_split.endswith("_unlabeled"):
        extra = _opened(config, options | {"unlabeled": True}, config.unlabeled_version)
        if extra_split not in extra.split_dict:
            fix = suggestion(extra_split, extra.split_dict)
            raise UserError(f"--unlabeled_split: {name} has no split '{extra_split}'. {fix}")
    fields, metadata = _metadata(config, [source, extra] if extra else [source])
    splits = finished(config, {split: _rows_of(source, split) for split in source.split_dict})

    store, fitted = _store(config, source, options, splits["train"])
    y, scale = source.y_array.numpy(), None
    if not source.is_classification:
        scale = TargetScale.fit(y.astype(np.float64).ravel(), splits["train"])
    unlabeled = {}
    if extra is not None:
        extra_store, _ = _store(config, extra, options, splits["train"], fitted)
        rows = _rows_of(extra, extra_split)
        unlabeled[extra_split] = Rows(rows, None, metadata[1][rows], len(source) + rows, extra_store)

    cell_fields, *more = wilds_scores.groupings(source)
    by_scheme = name in ("amazon", "yelp")
    training_fields = cell_fields if by_scheme else [field for field in fields if field in SETS[name].groupby_fields]
    return Dataset.from_rows(
        np.arange(len(source)),
        y if scale is None else scale.normalized(),
        metadata[0],
        splits,
        store=store,
        fields=fields,
        domain_fields=["domain"] if name == "domainnet" else [field for field in training_fields if field != LABEL],
        cell_fields=cell_fields,
        more_groupings=more,
        training_fields=training_fields,
        target_scale=scale,
        preprocessing=fitted,
        unlabeled=unlabeled,
        rescore=functools.partial(wilds_scores.rescore, name),
    )


def _rows_of(source: Any, split: str) -> Ints:
    return np.flatnonzero(np.asarray(source.split_array) == source.split_dict[split])


def _metadata(config: DataSettings, sources: list[Any]) -> tuple[dict[str, list[str]], list[Ints]]:
    """The names of each field's values, and the metadata of the labeled and of any unlabeled source."""
    has_classes = sources[0].is_classification
    names = [field for field in sources[0].metadata_fields if has_classes or field != LABEL]
    arrays = [
        source.metadata_array[:, [source.metadata_fields.index(field) for field in names]].long().numpy()
        for source in sources
    ]
    if has_classes and len(arrays) > 1:
        arrays[1][:, names.index(LABEL)] = 0
    fields, counted = {}, arrays
    if config.dataset == "amazon" and not config.by_first_rules:
        # Its one file also holds the unlabeled splits, whose users are numbered after the others.
        in_use = [
            sources[0].split_dict.values(),
            *([source.split_dict[config.unlabeled_split]] for source in sources[1:]),
        ]
        masks = [np.isin(source.split_array, list(splits)) for source, splits in zip(sources, in_use, strict=True)]
        counted = [array[mask] for array, mask in zip(arrays, masks, strict=True)]
    for field, largest in zip(names, np.concatenate(counted).max(0).tolist(), strict=True):
        known = max(((source.metadata_map or {}).get(field, []) for source in sources), key=len)
        size = int(sources[0].n_classes) if field == LABEL else largest + 1
        fields[field] = [str(known[i] if i < len(known) else i).strip() for i in range(size)]
    return fields, [array.clip(min=0) for array in arrays]


def _store(
    config: DataSettings, source: Any, options: dict[str, Any], train: Ints, fitted: list[Encoding] | None = None
) -> tuple[Store, list[Encoding]]:
    """The inputs of `source`, and their encoding: `fitted`, or else one that is fitted to the rows `train`."""
    if SETS[config.dataset].inputs == "text":
        table = frame_table(pd.DataFrame({"text": [source.get_input(i) for i in range(len(source))]}))
        fitted = fitted or fit_inputs(config, table, ["text"], {"text": "text"}, train)
        return read_inputs(config, table, fitted, OddValueCounts(fitted)), fitted
    # The published archives do not change, and reading half a million images to be sure would take an hour.
    contents = [f"{Path(source.data_dir).absolute()} {source.dataset_name} {options} {i}" for i in range(len(source))]
    if SETS[config.dataset].inputs == "bands":
        return Items(source, contents), []

    def opened(position: int) -> Any:
        try:
            return source.get_input(position)
        except OSError as error:
            raise UserError(
                f"An image of {config.dataset} cannot be read ({error}). Fetch the dataset again."
            ) from None

    return Images(opened, contents), [ImageColumn()]


def _opened(config: DataSettings, options: dict[str, Any], version: str | None) -> Any:
    scheme = config.split_scheme or "official"
    arguments = {"root_dir": config.root_dir, "download": config.download, "split_scheme": scheme}
    with _as_wilds_expects():
        wilds = require("wilds", "wilds", f"--dataset {config.dataset}")
        try:
            with careful_downloads():
                return wilds.get_dataset(config.dataset, version, **arguments, **options)
        except UserError:
            raise
        except FileNotFoundError as error:
            lacking = error.filename or f"its folder in {config.root_dir}"
            raise UserError(f"{config.dataset} lacks {lacking}. Pass --download, or set --root_dir.") from None
        except (ValueError, TypeError, KeyError, AssertionError, OSError) as error:
            raise UserError(f"WILDS cannot open {config.dataset}: {error!r}. Check the files and the flags.") from error


@contextlib.contextmanager
def _as_wilds_expects() -> Iterator[None]:
    """Without the package with which it asks the network for its latest version, and with pandas as it was in 2021."""

    def writable(kind: type[Any]) -> Any:
        values = kind.values.fget
        return mock.patch.object(kind, "values", property(lambda self: values(self).copy()))

    absent = "outdated" not in sys.modules
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            pd.option_context("future.infer_string", False),
            # fmow's times come with and without fractions of a second, and pandas holds all to the first one's format.
            mock.patch.object(pd, "to_datetime", functools.partial(pd.to_datetime, format="ISO8601")),
            writable(pd.Series),
            writable(pd.DataFrame),
        ):
            yield
    finally:
        if absent:
            del sys.modules["outdated"]
