"""`shiftzoo.train`."""

import datetime
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.api.run import Run
from shiftzoo.config import SETTINGS, Config, checked
from shiftzoo.core.arrays import as_array
from shiftzoo.core.errors import UserError
from shiftzoo.core.hparams import spellings
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.randomness import PROCESS_LOCK
from shiftzoo.core.settings import Supplied
from shiftzoo.core.values import convert
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.arrays import Items, array_dataset, is_torch_dataset
from shiftzoo.data.datasets.tables import table_dataset, targeted
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.io.frames import as_pandas, is_categorical
from shiftzoo.learners.estimator import is_estimator, settings_for
from shiftzoo.learners.run import run
from shiftzoo.runs.console import Console
from shiftzoo.training.callbacks import Callback
from shiftzoo.training.settings import gather

_FOR_COLUMNS = ("drop", "categorical", "text", "image", "impute")


def train(
    data: Any = None,
    y: Any = None,
    *,
    groups: Any = None,
    model: Any = None,
    algorithm: str | type[GroupAlgorithm] | None = None,
    callbacks: Iterable[Callback] = (),
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train one algorithm, write the run's folder, and return it as a `Run`.

    Calls from several threads take turns, since they share the random generators. To resume, call it again with the
    same data, the same `log_dir` and `resume=True`.

    Args:
        data: A dataset's name, a path or a list of paths; a DataFrame of pandas, polars or any other library that
            narwhals reads; an array, or a tuple or dict of arrays; or a torch Dataset of `(x, y)` or `(x, y, group)`. A
            DataFrame is preprocessed like a file, and the others reach the network as they are.
        y: Each row's target, unless `target` names a column. With `labels` it has a column for each, and NaN is a gap.
        groups: Each row's domain, unless `domain` names a column
        model: A name, an `nn.Module`, a function that builds one, or a scikit-learn estimator
        algorithm: A name or a class
        callbacks: Instances of `Callback`
        config: A TOML file of settings, or a run's `config.json`
        quiet: Whether to print nothing
        settings: Any flag of `shiftzoo train`

    Example:
        >>> import shiftzoo
        >>> run = shiftzoo.train("colored_digits", algorithm="groupDRO", n_epochs=2, quiet=True)
        >>> run.summary["status"], sorted(run.summary["splits"])
        ('completed', ['test', 'train', 'val'])
    """
    callbacks = tuple(callbacks)
    if not all(isinstance(callback, Callback) for callback in callbacks):
        raise UserError("Each of `callbacks` must be an instance of a subclass of shiftzoo.Callback.")
    data, settings = with_paths(data, settings)
    in_memory = data is not None
    if not in_memory and (y is not None or groups is not None):
        raise UserError("y and groups go with data in memory. For a file, name its columns with target and domain.")
    if is_estimator(model):
        described = settings_for(model)
        settings["model_kwargs"] = described["model_kwargs"] | settings.get("model_kwargs", {})
        model = described["model"]
    own_model = None if isinstance(model, str | os.PathLike) else model
    named = {
        "dataset": FROM_PYTHON if in_memory else None,
        "model": model if own_model is None else FROM_PYTHON,
        "algorithm": algorithm.name if isinstance(algorithm, type) else algorithm,
    }
    settings |= {name: value for name, value in named.items() if value is not None}
    load = loader_of(as_pandas(data), as_pandas(y), as_pandas(groups), settings) if in_memory else None

    console = Console(quiet)
    with PROCESS_LOCK:
        with console.showing_warnings():
            given = gather(with_hparams(plain(settings)), None if config is None else Path(config))
        run(given, console, Supplied(load, own_model, callbacks))
        console.raise_unshown()
    assert console.folder is not None
    return Run(console.folder, own_model, given.get("device", "auto"))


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


def with_hparams(settings: dict[str, Any]) -> dict[str, Any]:
    """`irm_lambda=5` is another way to write `hparams={"irm_lambda": 5}`, as on the command line."""
    if settings.keys() <= SETTINGS.keys():
        return settings
    known = algorithms(convert(settings.get("plugin", []), list[str], "plugin"))
    names = {spelling for name in known for spelling in spellings(known[name])} - SETTINGS.keys()
    hparams = {name: value for name, value in settings.items() if name in names}
    others = {name: value for name, value in settings.items() if name not in names}
    return others | {"hparams": checked(others).get("hparams", {}) | hparams}


def plain(value: Any) -> Any:
    """`value` with its paths, dates, tuples and arrays turned into the text and lists that settings take."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist() if hasattr(value, "tolist") else value


def loader_of(data: Any, y: Any, groups: Any, settings: dict[str, Any]) -> Callable[[Config], Dataset]:
    """What loads data that is in memory. Points `target` and `domain` in `settings` at `y` and `groups`."""
    is_frame, store = isinstance(data, pd.DataFrame), None
    if is_torch_dataset(data):
        store = Items.of(data)
        y = store.targets if y is None else y
        groups = store.groups if groups is None else groups
    if not is_frame and y is None:
        raise UserError("These rows have no targets. Pass y, or have the Dataset return (x, y).")
    if not is_frame and (idle := [name for name in _FOR_COLUMNS if settings.get(name)]):
        raise UserError(f"{idle[0]} acts on columns, and only a DataFrame has those. Leave it out.")

    frame = (
        data.copy(deep=False) if is_frame else pd.DataFrame(index=range(len(y if store is None else store.contents)))
    )
    if y is not None and (labels := settings.get("labels")):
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
            if settings.get(setting) is not None:
                raise UserError(f"The {setting} is given twice, as values and as a column. Keep one.")
            clashes = [len(str(column)) for column in frame.columns if str(column).lower().startswith(name)]
            settings[setting] = name + "_" * max(clashes, default=0)
            frame[settings[setting]] = _column(values, len(frame), name)
    if is_frame:
        return lambda config: targeted(config, frame_table(frame, config))
    if store is not None:
        ready = np.arange(len(frame)), store
        return lambda config: table_dataset(config, frame_table(frame, config), str(config.target), ready=ready)
    return lambda config: array_dataset(config, data, frame)


def _column(values: Any, n_rows: int, name: str) -> Any:
    """By position, whatever index it has. Declared categories stay categories."""
    values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) and values.shape[1] == 1 else values
    array = np.asarray(as_array(values))
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise UserError(f"Give one {name} for each of the {n_rows} rows, not an array of shape {array.shape}.")
    return pd.Series(values).array if is_categorical(values) else array.ravel()
