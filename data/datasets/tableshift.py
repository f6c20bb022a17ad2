"""TableShift's tasks, from the cache that it writes: `<task>.../<split>/[<domain>/]<split>_00000.csv`."""

import json
from dataclasses import replace
from pathlib import Path

from shiftzoo.core.errors import UserError, listing
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.tables import benchmark_dataset
from shiftzoo.data.io.files import read_table
from shiftzoo.data.io.table import Table
from shiftzoo.data.settings import DataSettings

PREFIX = "tableshift_"
TASKS = """acsfoodstamps acsincome acspubcov acsunemployment anes assistments brfss_blood_pressure brfss_diabetes
    college_scorecard diabetes_readmission heloc mimic_extract_los_3 mimic_extract_mort_hosp nhanes_lead
    physionet""".split()
_SPLITS = {"train": "train", "validation": "val", "id_test": "id_test", "ood_test": "test", "test": "test"}
_SPLITS["ood_validation"] = "oracle_val"  # its rows are of the test domains, so they may steer nothing
_SPLIT_COLUMN = "TableShift's split"


def tableshift(task: str, config: DataSettings, *, folder: str | None = None) -> Dataset:
    """A task with TableShift's own splits. `folder` names its cache in `--root_dir`, if there are several."""
    cache = _cache(Path(config.root_dir), folder or task)
    try:
        info = json.loads((cache / "info.json").read_bytes())
        target, domain = info["target"], info["domain_label_colname"]
        sizes = {split: int(info[f"n_{split}"]) for split in _SPLITS if f"n_{split}" in info}
    except (ValueError, KeyError, TypeError, OverflowError):
        raise UserError(
            f"{cache / 'info.json'} does not give the target, the domain and the splits' sizes. Cache it again."
        ) from None
    tables: list[Table] = []
    splits: list[str] = []
    for theirs, ours in _SPLITS.items():
        shards = [path for kind in ("csv", "parquet") for path in sorted(cache.glob(f"{theirs}/**/{theirs}_*.{kind}"))]
        parts = [read_table(path, config) for path in shards]
        n_rows = sum(map(len, parts))
        if n_rows != sizes.get(theirs, n_rows):
            raise UserError(
                f"{cache / theirs} has {n_rows:,} rows, and info.json says {sizes[theirs]:,}. Cache it again."
            )
        tables += parts
        splits += [ours] * n_rows
    if not any(cache.glob("train/**/train_*")):
        raise UserError(f"{cache} has no files such as train/train_00000.csv. Cache the task as CSV or Parquet.")
    table = Table.stacked(tables)
    table.put(_SPLIT_COLUMN, splits)
    drop = config.drop if domain is None or config.domain in (None, domain) else [*config.drop, domain]
    config = replace(config, domain=config.domain or domain, split_column=_SPLIT_COLUMN, drop=drop)
    return replace(benchmark_dataset(config, table, target), settings={"domain": config.domain})


def _cache(root: Path, start: str) -> Path:
    found = sorted(path.parent for path in root.glob("*/info.json") if path.parent.name.startswith(start))
    if root / start in found:
        return root / start
    if len(found) == 1:
        return found[0]
    if found:
        names = listing(path.name for path in found)
        raise UserError(f"{root} has several caches of {start}: {names}. Choose one with --dataset_kwargs folder=NAME.")
    raise UserError(f"{root} has no folder {start}... with an info.json. Point --root_dir at TableShift's cache.")
