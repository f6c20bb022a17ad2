"""A dataset described for people: its columns, its groups, and how far its domains differ."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional as F

from shiftzoo.config import Config
from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import listing
from shiftzoo.core.pytree import leaves
from shiftzoo.core.randomness import stream
from shiftzoo.data.column_encoding import ImageColumn
from shiftzoo.data.dataset import LABEL, Dataset, Rows
from shiftzoo.data.encoding.tokens import Tokens
from shiftzoo.data.grouper import Grouper
from shiftzoo.data.io.images import Images
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.runs.display import MOST_GROUPS_SHOWN, column_text, table
from shiftzoo.training.inputs import SMALL_SIDE, with_images_fitted

MOST_ROWS, MOST_DOMAINS, MOST_INPUTS, LEAST_ROWS = 2000, 12, 2000, 10


def inspection(config: Config, dataset: Dataset) -> str:
    """The text that `shiftzoo inspect` prints for `dataset`."""
    config = replace(config, **dataset.settings)
    if isinstance(dataset.splits["train"].store, Images):
        config, dataset = with_images_fitted(config, dataset, config.target_resolution or [SMALL_SIDE])
    sizes = ", ".join(f"{split} {len(rows):,}" for split, rows in dataset.splits.items())
    blocks = [f"{config.dataset}\nRows: {sizes}", table(["column", "read as"], _columns(config, dataset))]
    if config.impute == "em":
        blocks.append("Missing numbers are filled in from the rest of their row, by EM.")
    groupers = list(dataset.groupings)
    if dataset.domain_fields not in (grouper.groupby_fields for grouper in groupers):
        groupers.insert(0, dataset.domains)
    blocks.append(table(["group", *dataset.splits], (row for grouper in groupers for row in _counts(dataset, grouper))))
    if differences := list(_differences(dataset)):
        blocks.append(table(["domain", "told from the others (AUROC)", "differs most in"], differences))
        blocks.append("A linear model tries to tell each domain by its inputs: 0.5 is chance, and 1 is always.")
    return "\n\n".join(blocks)


def _columns(config: Config, dataset: Dataset) -> Iterator[list[str]]:
    scale = dataset.target_scale
    if dataset.label_names:
        target = "target, yes or no"
    elif scale is None:
        target = f"target, {dataset.n_outputs:,} classes: {listing(dataset.fields[LABEL], 8)}"
    else:
        target = f"target, a number with mean {scale.mean:.4g} and spread {scale.std:.4g}"
    yield from ([name, target] for name in dataset.label_names or [config.target or LABEL])
    yield from ([field, f"domain: {listing(dataset.fields[field], 8)}"] for field in dataset.domain_fields)
    roles = {config.time: "time", config.split_column: "split"}
    roles.update((name, "an id, and no input") for name in dataset.id_columns)
    roles.update((name, "dropped") for name in config.drop)
    yield from ([name, role] for name, role in roles.items() if name)
    if dataset.unit_column:
        yield [dataset.unit_column, "kept together"]
    for fitted in dataset.preprocessing:
        yield [fitted.column, _image_text(config, fitted) if isinstance(fitted, ImageColumn) else column_text(fitted)]


def _image_text(config: Config, fitted: ImageColumn) -> str:
    notes = ["images" + (f" with {fitted.bands} bands" if fitted.bands != 3 else "")]
    if fitted.levels:
        notes.append(f"in folders of {'/'.join(fitted.levels)}")
    black, white = config.pixel_range or (0, 255)
    return ", ".join([*notes, f"pixel range {black:.10g} to {white:.10g}"])


def _counts(dataset: Dataset, grouper: Grouper) -> list[list[str]]:
    counts = np.stack([grouper.counts(rows.metadata) for rows in dataset.splits.values()], axis=1)
    present = np.flatnonzero(counts.any(1)).tolist() if grouper.groupby_fields else []
    rows = [[grouper.group_str(g), *(f"{n:,}" for n in counts[g].tolist())] for g in present[:MOST_GROUPS_SHOWN]]
    return rows + ([[f"({len(present) - len(rows):,} more groups)"]] if len(present) > len(rows) else [])


def _differences(dataset: Dataset) -> Iterator[list[str]]:
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    domains = dataset.domains
    share = min(1, MOST_ROWS / sum(map(len, dataset.splits.values())))
    samples = [
        rows.take(stream(0, "inspect").permutation(len(rows))[: max(1, round(share * len(rows)))])
        for rows in dataset.splits.values()
    ]
    g = np.concatenate([domains.metadata_to_group(rows.metadata) for rows in samples])
    x = np.concatenate([_summaries(rows) for rows in samples])
    varied = np.sort(np.argsort(-x.std(0), kind="stable")[:MOST_INPUTS])
    x, sizes = x[:, varied], np.bincount(g)
    x = (x - x.mean(0)) / x.std(0).clip(min=1e-9)
    tabular = [fitted for fitted in dataset.preprocessing if fitted.is_tabular]
    owners = [fitted.column for fitted in tabular for _ in fitted.input_names]
    names = np.array(owners)[varied] if tabular else None
    largest: Ints = np.sort(np.argsort(-sizes, kind="stable")[:MOST_DOMAINS])
    for domain in (domain for domain in largest if LEAST_ROWS <= sizes[domain] <= len(g) - LEAST_ROWS):
        folds = StratifiedKFold(3, shuffle=True, random_state=0)
        area = cross_val_score(RidgeClassifier(alpha=x.shape[1]), x, g == domain, cv=folds, scoring="roc_auc").mean()
        gaps = np.abs(x[g == domain].mean(0) - x[g != domain].mean(0))
        clear = [i for i in np.argsort(-gaps) if gaps[i] > max(0.3, 3 / np.sqrt(sizes[domain]))]
        columns = [] if names is None else list(dict.fromkeys(names[clear]))[:3]
        yield [domains.group_str(int(domain)), f"{area:.2f}", ", ".join(columns)]


def _summaries(rows: Rows) -> Floats:
    """The inputs as vectors: small versions of images, and hashed words for texts."""
    if isinstance(rows.store, Tokens):
        from sklearn.feature_extraction.text import HashingVectorizer

        texts = [rows.store.texts[position] for position in rows.x.tolist()]
        return np.asarray(HashingVectorizer(n_features=MOST_INPUTS).transform(texts).toarray())

    def flat(x: torch.Tensor) -> torch.Tensor:
        return (F.adaptive_avg_pool2d(x, 8) if x.ndim == 4 else x).reshape(len(x), -1).double()

    return torch.cat([torch.cat(list(map(flat, leaves(batch.x))), 1) for batch in tensors_of(rows).batches(64)]).numpy()
