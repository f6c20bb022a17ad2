"""SubpopBench's datasets, from the folders that its download script leaves in `--root_dir`.

Each has a CSV file with the columns `filename`, `split`, the class `y` and the attribute `a`.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError, listing, suggestion, warn
from shiftzoo.core.model_names import first_model, origin
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.datasets.arrays import as_inputs
from shiftzoo.data.datasets.tables import benchmark_dataset, table_dataset
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.files import read_table
from shiftzoo.data.io.table import Table
from shiftzoo.data.settings import DataSettings

PREFIX = "subpop_"
"""WILDS has a waterbirds, a celebA and a civilcomments too."""
_IMAGES = {"model": "resnet50.tv_in1k", "resize_scale": 256 / 224}
_TEXT = {"model": "bert-base-uncased", "max_token_length": 220}
_USUAL_SPLITS = {"0": "train", "1": "val", "2": "id_test", "train": "train", "val": "val", "test": "id_test"}


@dataclass(frozen=True)
class Layout:
    """Where a dataset's files are, from `--root_dir`, and what SubpopBench sets for it."""

    metadata: str
    inputs: str
    """The folder of its images, empty if their paths are absolute; or the file whose rows `filename` numbers."""
    n_steps: int
    eval_every: int
    aliases: tuple[str, ...] = ()
    test_split: str = "2"
    defaults: dict[str, Any] = field(default_factory=lambda: _IMAGES)


_CXR = "MIMIC-CXR-JPG/subpop_bench_meta/metadata_"
LAYOUTS = {
    "waterbirds": Layout(
        "waterbirds/metadata_waterbirds.csv", "waterbirds/waterbird_complete95_forest2water2", 5001, 300
    ),
    "celeba": Layout(
        "celeba/metadata_celeba.csv", "celeba/img_align_celeba", 30001, 1000, defaults=_IMAGES | {"resize_scale": 1.0}
    ),
    "civilcomments": Layout(
        "civilcomments/metadata_civilcomments_coarse.csv",
        "civilcomments/civilcomments_coarse.csv",
        30001,
        1000,
        defaults=_TEXT,
    ),
    "civilcomments_fine": Layout(
        "civilcomments/metadata_civilcomments_fine.csv",
        "civilcomments/civilcomments_fine.csv",
        30001,
        1000,
        ("CivilCommentsFine",),
        defaults=_TEXT,
    ),
    "metashift": Layout("metashift/metadata_metashift.csv", "", 5001, 300, ("MetaShift",)),
    "nicopp": Layout("nicopp/metadata.csv", "", 30001, 1000, ("NICOpp",)),
    "backgrounds": Layout("backgrounds_challenge/metadata.csv", "", 10001, 500, ("ImagenetBG",), "mixed_rand"),
    "living17": Layout(
        "breeds/metadata_living17.csv",
        "",
        60001,
        2000,
        ("Living17",),
        "3",
        _IMAGES | {"model_kwargs": {"pretrained": False}},  # its images are ImageNet's
    ),
    "chexpert": Layout("chexpert/subpop_bench_meta/metadata_no_finding.csv", "", 20001, 1000, ("CheXpertNoFinding",)),
    "mimic_cxr": Layout(f"{_CXR}no_finding.csv", "", 20001, 1000, ("MIMICNoFinding",)),
    "cxr_multisite": Layout(f"{_CXR}multisite.csv", "", 20001, 1000, ("CXRMultisite",)),
    "mimic_notes": Layout(
        "mimic_notes/subpop_bench_meta/metadata.csv",
        "mimic_notes/features.npy",
        10001,
        200,
        ("MIMICNotes",),
        defaults={"model": "mlp", "model_kwargs": {"width": 256}},
    ),
}


def subpopbench(
    layout: Layout,
    config: DataSettings,
    *,
    attributes_from: Annotated[str, ("train", "val", "test")] = "train",
    test_split: str | None = None,
) -> Dataset:
    """A dataset with SubpopBench's own splits. Its domain is the attribute, and its cells are attribute x class.

    Args:
        layout: Which dataset.
        config: The settings.
        attributes_from: The first split in which the attribute is known. In those before, it is 0 in every row.
        test_split: The value of `split` that is scored as test, in place of the one in the paper's tables.
    """
    options = getattr(config, "model_kwargs", {})  # a run's config has every section
    is_pretrained = origin(first_model(config)) in ("timm", "hub") and options.get("pretrained", True)
    if is_pretrained and layout.defaults.get("model_kwargs") == {"pretrained": False}:
        warn("These images are ImageNet's, so a pretrained network may have seen the test rows' kinds already.")
    table = read_table(_existing(config, layout.metadata), config)
    columns = [table.find(name, layout.metadata) for name in ("filename", "split", "y", "a")]
    table = table.without(*(name for name in table.names if name not in columns))
    filename, split, y, a = columns
    codes, values = Column(table, split).distinct
    values = [value.removesuffix(".0") for value in values]  # pandas writes whole numbers so, once a column had a gap
    test = test_split or layout.test_split
    choices = [value for value in values if _USUAL_SPLITS.get(value) not in ("train", "val")]
    if test not in choices:
        raise UserError(f"{layout.metadata} has no test split '{test}'. {suggestion(test, choices)}")
    splits = np.array([(_USUAL_SPLITS | {test: "test"}).get(value, "") for value in values])[codes]
    if others := [value for value in values if value != test and value not in _USUAL_SPLITS]:
        warn(
            f"Passed over the {(splits == '').sum():,} rows whose split is {listing(others)}. To test on such rows, "
            "pass --dataset_kwargs test_split=NAME."
        )
    is_hidden = np.isin(splits, {"train": [], "val": ["train"], "test": ["train", "val"]}[attributes_from])
    table.put(a, np.where(is_hidden, "0", Column(table, a).cells.to_pylist()))
    table.put(split, splits)
    table.keep_rows(np.flatnonzero(splits != ""))

    config = replace(config, split_column=split, task="classification")
    if layout.inputs.endswith(".npy"):
        features = np.load(_existing(config, layout.inputs), mmap_mode="r", allow_pickle=False)
        x = as_inputs(features[_row_numbers(table, filename, len(features))])
        return table_dataset(replace(config, target=y), table, Rows.of_inputs(x))
    if layout.inputs.endswith(".csv"):
        texts = read_table(_existing(config, layout.inputs), config)
        cells = Column(texts, texts.find("comment_text", layout.inputs)).cells
        table.put("comment_text", cells.take(_row_numbers(table, filename, len(cells))).to_pylist())
        return benchmark_dataset(replace(config, text=["comment_text"]), table.without(filename), y)
    folder = Path(config.root_dir, layout.inputs or Path(layout.metadata).parent).absolute()
    table.put(filename, [str(folder / name) for name in Column(table, filename).cells.to_pylist()])
    return benchmark_dataset(replace(config, image=filename), table, y)


def _existing(config: DataSettings, name: str) -> Path:
    path = Path(config.root_dir, name)
    if not path.is_file():
        raise UserError(f"There is no file {path}. Prepare it with SubpopBench's download script, or set --root_dir.")
    return path


def _row_numbers(table: Table, name: str, n_rows: int) -> Ints:
    column = Column(table, name)
    numbers = column.numbers()
    column.refuse(~np.isin(numbers, np.arange(n_rows)), f"is not one of the {n_rows:,} rows of inputs", "Mend it.")
    return numbers.astype(np.int64)
