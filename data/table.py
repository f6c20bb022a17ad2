"""A table of text becomes a dataset."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from shiftzoo.core.config import Config
from shiftzoo.core.errors import UserError, listing, suggestion, warn
from shiftzoo.core.scores import Ints
from shiftzoo.data.columns import Column, encode_input, fit_input
from shiftzoo.data.csv_file import read_csv
from shiftzoo.data.dataset import LABEL, Dataset, TargetScale
from shiftzoo.data.splits import rows_of_domains, split_rows, training_pool

MAX_INFERRED_CLASSES = 20


def csv_dataset(config: Config) -> Dataset:
    table = read_csv(Path(config.dataset))
    if config.target is None:
        raise UserError(f"Say which column to predict with --target. The file has: {listing(table.columns)}.")
    return table_dataset(config, table, config.target)


def table_dataset(
    config: Config,
    table: pd.DataFrame,
    target: str,
    *,
    categorical: Sequence[str] = (),
    fixed_test: NDArray[np.bool_] | None = None,
) -> Dataset:
    """Every column but the target, the domain and those dropped is an input. The cells are domain x class."""
    domain_fields = [] if config.domain is None else [config.domain]
    grouping = [*domain_fields, *(field for field in config.groupby_fields or () if field != LABEL)]
    _check_names(config, list(table.columns), target, grouping)
    columns = {name: Column(table[name]) for name in table.columns}

    codes, fields = {}, {}
    for name in grouping:
        _require_values(columns[name], "a group")
        codes[name], fields[name] = columns[name].levels()
    one_value = np.zeros(len(table), dtype=np.int64)
    domains, domain_names = (codes[config.domain], fields[config.domain]) if config.domain else (one_value, [])

    in_test = rows_of_domains(domains, domain_names, config.test_domains, "--test_domains")
    classify = _is_classification(columns[target], training_pool(~in_test), config.task)
    if classify:
        codes[LABEL], fields[LABEL] = columns[target].levels(merge_numbers=True)
    splits = split_rows(config, domains, domain_names, codes.get(LABEL, one_value), fixed_test)
    scale = None if classify else TargetScale.fit(columns[target].numbers, splits["train"])

    inputs = [name for name in columns if name not in (target, config.domain, *config.drop)]
    if not inputs:
        raise UserError("No column is left as an input, besides the target and the domain. Drop fewer columns.")
    fitted = [fit_input(columns[name], splits["train"], name in (*categorical, *config.categorical)) for name in inputs]
    x = np.concatenate([encode_input(columns[fit["column"]], fit) for fit in fitted], axis=1, dtype=np.float32)
    return Dataset.from_rows(
        torch.from_numpy(x).to(torch.get_default_dtype()),
        torch.from_numpy(codes[LABEL]) if scale is None else scale.normalized(),
        torch.from_numpy(np.array(list(codes.values()), dtype=np.int64).reshape(len(codes), len(table)).T.copy()),
        splits,
        fields=fields,
        domain_fields=domain_fields,
        cell_fields=[*domain_fields, LABEL] if classify else domain_fields,
        target_scale=scale,
        preprocessing=fitted,
    )


def _check_names(config: Config, names: list[str], target: str, grouping: list[str]) -> None:
    named = {
        "--target": [target],
        "--domain": [] if config.domain is None else [config.domain],
        "--groupby_fields": grouping,
        "--drop": config.drop,
        "--categorical": config.categorical,
    }
    for flag, wanted in named.items():
        for name in wanted:
            if name not in names:
                raise UserError(f"{flag}: the data has no column '{name}'. {suggestion(name, names)}")
            if name == target and flag != "--target":
                fix = "In --groupby_fields the label is called y." if flag == "--groupby_fields" else "Choose another."
                raise UserError(f"{flag} names the target column, '{target}'. {fix}")
    if config.domain == LABEL:
        raise UserError("The domain column cannot be called y, which is the label's name in the logs. Rename it.")


def _require_values(column: Column, what: str) -> None:
    empty = np.array([text == "" for text in column.texts])[column.codes]
    column.refuse(empty, f"is empty, but every row needs {what}", "Fill it in, or remove the row.")


def _is_classification(target: Column, rows: Ints, task: str | None) -> bool:
    """Text, two values, or a few whole numbers are classes. `rows` leaves out the held-out test domains."""
    _require_values(target, "a target")
    numeric = target.looks_numeric(rows)
    if numeric or task == "regression":
        target.refuse(target.missing, "marks a missing value, but every row needs a target", "Remove the row.")
        if task != "classification":
            target.require_numbers("--task classification")
    elif target.missing.any():
        example = target.texts[target.codes[target.missing.argmax()]]
        warn(f"The target '{example}' is read as a class. If it marks a missing value, remove those rows.")
    if task is not None:
        return task == "classification"
    values = np.unique(target.numbers[rows])
    return not numeric or len(values) <= 2 or (len(values) <= MAX_INFERRED_CLASSES and not (values % 1).any())
