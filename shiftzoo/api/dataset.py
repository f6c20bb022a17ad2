"""`shiftzoo.dataset`: a dataset as one function, which a file for `--plugin` can hold."""

import dataclasses
import inspect
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from shiftzoo.api.arguments import loader_of, plain
from shiftzoo.config import Config, checked
from shiftzoo.core.errors import UserError
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.text import summary_of
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.catalog import DATASETS, find_dataset

F = TypeVar("F", bound=Callable[..., Any])


def dataset(name: str | None = None, **defaults: Any) -> Callable[[F], F]:
    """Register a function as a dataset, so that `--dataset NAME` calls it.

    The function takes the `--root_dir` as a `Path`, and its own `--dataset_kwargs` as keyword-only arguments. It
    returns a DataFrame, a torch Dataset, `(x, y)` or `(x, y, groups)`.

    Args:
        name: By default that of the function
        defaults: Its defaults for any settings, such as `target="ill"`, `domain="site"` or `n_epochs=20`

    Example:
        >>> import shiftzoo
        >>> from sklearn.datasets import load_iris
        >>> @shiftzoo.dataset(n_epochs=2)
        ... def flowers(root_dir):
        ...     return load_iris(return_X_y=True)
        >>> shiftzoo.train("flowers", quiet=True).config["n_epochs"]
        2
    """
    if callable(name):
        raise UserError("Write @shiftzoo.dataset(...) with its brackets, and with defaults such as target= in them.")

    def register(function: F) -> F:
        title = name or function.__name__
        loader = _loader(function, title)
        if title in DATASETS and getattr(DATASETS[title].load, "__qualname__", None) == loader.__qualname__:
            DATASETS.remove(title)  # the same definition run again, as in a notebook
        in_memory = find_dataset(FROM_PYTHON)
        entry = dataclasses.replace(
            in_memory,
            load=loader,
            summary=summary_of(function) or "From a plugin",
            defaults=checked(plain(defaults), f"the dataset {title}"),
            accepts=tuple(name for name in in_memory.accepts if name != "more_files"),
        )
        DATASETS.add(title, entry)
        return function

    return register


def _loader(function: Callable[..., Any], title: str) -> Callable[..., Dataset]:
    def load(config: Config, **options: Any) -> Dataset:
        try:
            found = function(Path(config.root_dir), **options)
        except OSError as error:
            raise UserError(f"The dataset {title} cannot read its files: {error}. Check --root_dir.") from error
        if found is None or (isinstance(found, tuple) and len(found) not in (2, 3)):
            raise UserError(f"The dataset {title} must return a DataFrame, a torch Dataset, (x, y) or (x, y, groups).")
        data, y, groups = (*found, None)[:3] if isinstance(found, tuple) else (found, None, None)
        # Labels and groups that come as values get columns, whose names a stored run has already.
        roles = {role: getattr(config, role) for role in ("drop", "categorical", "text", "image", "labels")}
        finish = loader_of(data, y, groups, roles)
        return dataclasses.replace(finish(dataclasses.replace(config, **roles)), settings=roles)

    hints, signature = typing.get_type_hints(function, include_extras=True), inspect.signature(function)
    typed = [
        parameter.replace(annotation=hints.get(parameter.name, Any)) for parameter in signature.parameters.values()
    ]
    if sum(parameter.kind is not parameter.KEYWORD_ONLY for parameter in typed) != 1:
        raise UserError(f"A dataset takes the folder and then only keywords: def {title}(root_dir, *, option=1).")
    vars(load)["__signature__"] = signature.replace(parameters=typed)
    load.__module__, load.__qualname__ = function.__module__, function.__qualname__
    return load
