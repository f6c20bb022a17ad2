"""Reading a table of another model's past predictions, and what its columns of predictions mean.

Several columns are the probabilities of the classes that their names end in, such as `prob_cat`. The past rows
may lack some of those. One column is a number, unless the target has two values. Then it is the probability of the
class of `--positive`, or else of that whose rows it is clearly higher for, or else of that in its name. That class is
the positive one.
"""

import os
import re
import shlex
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.datasets.tables import read_files, table_dataset
from shiftzoo.data.datasets.targets import with_checked_target
from shiftzoo.data.encoding.kinds import kind_of
from shiftzoo.data.encoding.predicted import PredictedNumbers, Probabilities
from shiftzoo.data.encoding.target import SURELY_CLASSES
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.files import frame_table, table_files
from shiftzoo.data.io.frames import as_pandas
from shiftzoo.data.io.spelling import level_key
from shiftzoo.data.io.table import Table
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.sandwich import Estimate, discrimination
from shiftzoo.predictors.given import check_totals, given_values

NEARLY_PERFECT, SURELY_REVERSED = 0.999, 0.4
"""Values of the AUROC."""
_PROBABILITIES = "Give the probability of one of two classes, or a column for each class, as predict_proba does."


def read_past(data: Any, config: Config, names: list[str]) -> tuple[Config, Dataset, list[str]]:
    """The settings, all the rows as a training split, and the columns `names` in the order of their classes."""
    if not config.target:
        raise UserError("Say which column holds what happened, with --target.")
    table, config = _table(data, config)
    columns = [Column(table, table.find(name, "--prediction")) for name in names]
    names, target = [column.name for column in columns], Column(table, table.find(str(config.target), "--target"))
    for flag in ("target", "domain", "time", "weight", "keep_together", "drop"):
        given = np.atleast_1d(getattr(config, flag) or []).tolist()
        if shared := {table.find(name, f"--{flag}") for name in given} & set(names):
            raise UserError(f"--prediction and --{flag} both name the column '{shared.pop()}'. Keep one.")
    if len(set(names)) < len(names):
        raise UserError("--prediction names a column twice. Name each once.")
    task = config.task or _task(target, columns)
    kind = PredictedNumbers.kind if task == "regression" else Probabilities.kind
    if task == "regression" and len(names) > 1:
        raise UserError("A number has one column of predictions. Name just that in --prediction.")

    pictures = [name for name in table.names if _names_images(table, name)]
    config = replace(config, task=task, drop=[*config.drop, *pictures])
    unsplit = replace(config, test_share=0.0, val_at_random=bool(config.time), fold=0)
    dataset = with_checked_target(config, table_dataset(unsplit, table, kinds=dict.fromkeys(names, kind)))
    if len(names) > 2 and config.positive is not None:
        raise UserError("--positive names one of two classes, and --prediction has more. Leave it out.")
    if task == "classification" and (len(names), dataset.n_outputs) != (1, 2):
        classes = dataset.fields[LABEL]
        dataset = replace(dataset, fields=dataset.fields | {LABEL: [*classes, *_other_classes(names, classes)]})
        names = _in_order(names, dataset.fields[LABEL])
        check_totals(dataset, dataset.splits["train"], names)
    elif task == "classification":
        dataset = _with_positive(dataset, names[0], is_stated=config.positive is not None)
    if _ranking(dataset, names).value > NEARLY_PERFECT:
        warn(
            "The past predictions are nearly perfect. If the model was trained on these rows, every new one will seem "
            "worse. Give predictions for rows that were held out, such as those of cross_val_predict."
        )
    return config, dataset, names


def _ranking(dataset: Dataset, names: list[str]) -> Estimate:
    train = dataset.splits["train"]
    return discrimination(Outcomes.of(dataset, train, given_values(dataset, train, names).squeeze()).counted)


def _with_positive(dataset: Dataset, name: str, is_stated: bool) -> Dataset:
    """`dataset` with the class that the column `name` is the probability of as its positive one."""
    classes = dataset.fields[LABEL]
    if np.isin(given_values(dataset, dataset.splits["train"], [name]), [0, 1]).all():
        warn(f"'{name}' holds only 0 and 1, so its ranking and calibration say little. {_PROBABILITIES}")
    if not is_stated and (named := _class_in(name, classes)) is not None:
        dataset = replace(dataset, positive=named)
    auroc, _, high = _ranking(dataset, [name])
    high, ours, other = np.nan_to_num(high, nan=auroc + 0.3), classes[dataset.positive], classes[1 - dataset.positive]
    if high < SURELY_REVERSED and is_stated:
        raise UserError(
            f"'{name}' is far lower for the rows of '{ours}', so it is not the probability of that class. Give that "
            f"probability, or pass --positive {shlex.quote(other)}."
        )
    if high < SURELY_REVERSED:
        if _class_in(name, classes) is not None:
            warn(f"'{name}' is far lower for the rows of '{ours}', so it is taken for the probability of '{other}'.")
        return replace(dataset, positive=1 - dataset.positive)
    if high < 0.5 and not is_stated:
        raise UserError(
            f"'{name}' is a little lower for the rows of '{ours}' than for those of '{other}'. Say which of the two it "
            "is the probability of, with --positive."
        )
    return dataset


def _table(data: Any, config: Config) -> tuple[Table, Config]:
    if isinstance(data, str | os.PathLike):
        config = replace(config, dataset=os.fspath(data))
        if not table_files(config.dataset):
            raise UserError(f"There is no table at {config.dataset}. Give a file of past predictions, or their folder.")
        table, settings = read_files(config)
        return table, replace(config, **settings)
    frame = as_pandas(data)
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"Give the past predictions as a path or a DataFrame, and not as {type(data).__name__}.")
    return frame_table(frame, config), replace(config, dataset=FROM_PYTHON)


def _names_images(table: Table, name: str) -> bool:
    return not table.why_unreadable(name) and kind_of(Column(table, name), np.arange(min(len(table), 100))) == "image"


def _task(target: Column, predictions: list[Column]) -> str:
    rows, first = np.arange(len(target.table)), predictions[0]
    if kind_of(first, rows) != "number":
        raise UserError(f"Column '{first.name}' holds no numbers. {_PROBABILITIES}")
    codes, texts = target.distinct
    values = {level_key(texts[code]) for code in np.unique(codes[~target.missing])[:1000]}  # enough to tell if few
    if len(predictions) > 1 or len(values) <= 2 or kind_of(target, rows) != "number":
        return "classification"
    if len(values) <= SURELY_CLASSES and set(map(level_key, first.sample(rows))) <= values:
        raise UserError(
            f"Column '{first.name}' seems to hold the predicted class. {_PROBABILITIES} If the target is an amount, "
            "pass --task regression."
        )
    return "regression"


def _other_classes(names: list[str], classes: list[str]) -> list[str]:
    """Those that no past row has, though a column is named for each in the way that the others are."""
    for start, middle, end in (name.rpartition(classes[0]) for name in names):
        meant = [name.removeprefix(start).removesuffix(end) for name in names]
        if middle and names == [start + own + end for own in meant] and set(classes) <= set(meant):
            return [own for own in meant if own not in classes]
    return []


def _in_order(names: list[str], classes: list[str]) -> list[str]:
    """The `names` of the columns, one for each of the `classes`."""
    meant = [_class_in(name, classes) for name in names]
    if len(names) != len(classes):
        raise UserError(
            f"The target has the {len(classes)} classes {listing(classes)}, and --prediction names {len(names)}. "
            f"Name a column of probabilities for each, such as prob_{classes[0]}."
        )
    if set(meant) != set(range(len(classes))):
        raise UserError(
            f"The names {listing(names)} do not say which class each is the probability of. End each in its class, "
            f"as in prob_{classes[0]}."
        )
    return [names[meant.index(k)] for k in range(len(classes))]


def _class_in(name: str, classes: list[str]) -> int | None:
    """The position of the longest of the `classes` that a column's `name` ends in."""
    key = level_key(name).rstrip(")]'\"").replace("_", " ")
    endings = {k: level_key(own).replace("_", " ") for k, own in enumerate(classes)}
    starts = {k: r"\D" if own.isdecimal() else r"\W" for k, own in endings.items()}
    found = [k for k, own in endings.items() if re.search(rf"(^|{starts[k]}){re.escape(own)}$", key)]
    return max(found, key=lambda k: len(endings[k]), default=None)
