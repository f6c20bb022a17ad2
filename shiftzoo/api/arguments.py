"""Turning the arguments of `train`, `fit` and `compare` into settings, and data in memory into a dataset."""

import datetime
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.config import Config
from shiftzoo.core.arrays import as_array
from shiftzoo.core.errors import UserError
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.values import convert
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.datasets.arrays import Items, array_dataset, is_torch_dataset
from shiftzoo.data.datasets.tables import table_dataset
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.io.frames import as_pandas, is_categorical
from shiftzoo.learners.estimator import is_estimator, settings_for
from shiftzoo.study.methods import Model

_FOR_COLUMNS = ("drop", "categorical", "text", "image", "impute")


def with_paths(data: Any, settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The data if it is in memory, and the settings with any name, path or list of paths as `--dataset` takes them."""
    if data is not None and "dataset" in settings:
        raise UserError("The data is given twice. Keep either the first argument or dataset=.")
    named = settings.get("dataset", data)
    paths = list(named) if isinstance(named, list | tuple) else [named]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        return data, dict(settings)
    first, *others = paths
    if not others:
        return None, settings | {"dataset": first}
    more = convert(plain(settings.get("more_files", [])), list[str], "more_files")
    return None, settings | {"dataset": first, "more_files": [*others, *more]}


def with_data(
    data: Any, y: Any, groups: Any, settings: dict[str, Any]
) -> tuple[Callable[[Config], Dataset] | None, dict[str, Any]]:
    """What loads the data, if it is in memory, and the settings that name it and its columns."""
    data, settings = with_paths(data, settings)
    if data is not None:
        settings["dataset"] = FROM_PYTHON
        return loader_of(data, y, groups, settings), settings
    if y is not None or groups is not None:
        raise UserError("y and groups go with data in memory. For a file, name its columns with target and domain.")
    return None, settings


def with_estimator(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings`, in which a `model` that is a scikit-learn estimator has become a name and its `model_kwargs`."""
    if not is_estimator(settings.get("model")):
        return settings
    own = settings_for(settings["model"])
    return settings | own | {"model_kwargs": own["model_kwargs"] | settings.get("model_kwargs", {})}


def names_of(methods: Iterable[str | type[GroupAlgorithm]]) -> list[str]:
    """The names of some algorithms or models, or of a single one."""
    return [
        method if isinstance(method, str) else method.name
        for method in ([methods] if isinstance(methods, str) else methods)
    ]


def models_of(models: Any) -> list[Model]:
    """Some names and scikit-learn estimators, or a single one, as a study takes them."""
    listed = list(models) if isinstance(models, list | tuple) else [models]
    if others := [model for model in listed if not (isinstance(model, str) or is_estimator(model))]:
        raise UserError(
            f"A model here is a name or a scikit-learn estimator, not a {type(others[0]).__name__}. Put a network's "
            "function in a file, and name it as file.py:function."
        )
    return [model if isinstance(model, str) else settings_for(model) for model in listed]


def plain(value: Any) -> Any:
    """`value` with its paths, dates, tuples and arrays turned into the text and lists that settings take."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def loader_of(data: Any, y: Any, groups: Any, settings: dict[str, Any]) -> Callable[[Config], Dataset]:
    """What loads data that is in memory. Points `target` and `domain` in `settings` at `y` and `groups`."""
    data, y, groups = map(as_pandas, (data, y, groups))
    is_frame, store = isinstance(data, pd.DataFrame), None
    if is_torch_dataset(data):
        store = Items.of(data)
        y = store.targets if y is None else y
        groups = store.groups if groups is None else groups
    if not is_frame and y is None:
        raise UserError("These rows have no targets. Pass y, or have the Dataset return (x, y).")
    idle = [name for name in _FOR_COLUMNS if settings.get(name)]
    if idle and not is_frame:
        raise UserError(f"{idle[0]} acts on columns, and only a DataFrame has those. Leave it out.")

    if is_frame:
        frame = data.copy(deep=False)
    else:
        frame = pd.DataFrame(index=range(len(y if store is None else store.contents)))
    labels = settings.get("labels")
    if y is not None and labels:
        labels = [labels] if isinstance(labels, str) else list(labels)
        if isinstance(y, pd.DataFrame) and set(labels) & set(y.columns):
            if set(labels) != set(y.columns):
                raise UserError("The columns of y are not those that labels names. Give the same names in both.")
            y = y[labels]
        if np.shape(y) != (len(frame), len(labels)) or set(labels) & set(frame.columns):
            raise UserError("With labels, y has a column for each, and the data has no columns of those names.")
        frame[labels], y = np.asarray(y), None
    for setting, name, values in (("target", "target", y), ("domain", "group", groups)):
        if values is not None:
            settings[setting] = add_column(frame, name, values, settings, setting)
    if is_frame:
        return lambda config: table_dataset(config, frame_table(frame, config))
    if store is not None:
        inputs = Rows.of_inputs(np.arange(len(frame)), store)
        return lambda config: table_dataset(config, frame_table(frame, config), inputs)
    return lambda config: array_dataset(config, data, frame)


def add_column(frame: pd.DataFrame, name: str, values: Any, settings: Mapping[str, Any], setting: str) -> str:
    """Put `values` into `frame` under a free name like `name`, and return that. They stand in for `setting`."""
    if settings.get(setting) is not None:
        raise UserError(f"The {setting} is given twice, as values and as a column. Keep one.")
    clashes = [len(str(column)) for column in frame.columns if str(column).lower().startswith(name)]
    free = name + "_" * max(clashes, default=0)
    frame[free] = _column(values, len(frame), name)
    return free


def _column(values: Any, n_rows: int, name: str) -> Any:
    """By position, whatever index it has. Declared categories stay categories."""
    values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) and values.shape[1] == 1 else values
    array = np.asarray(as_array(values))
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise UserError(f"Give one {name} for each of the {n_rows} rows, not an array of shape {array.shape}.")
    return pd.Series(values).array if is_categorical(values) else array.ravel()
