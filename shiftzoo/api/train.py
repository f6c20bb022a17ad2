"""`shiftzoo.train`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.api.arguments import plain, with_data, with_estimator
from shiftzoo.api.run import Run
from shiftzoo.config import SETTINGS, checked
from shiftzoo.core.errors import UserError
from shiftzoo.core.hparams import spellings
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.randomness import PROCESS_LOCK
from shiftzoo.core.settings import Supplied
from shiftzoo.core.values import convert
from shiftzoo.learners.estimator import is_estimator
from shiftzoo.learners.run import run
from shiftzoo.runs.console import Console
from shiftzoo.training.callbacks import Callback
from shiftzoo.training.settings import gather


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
    load, settings = with_data(data, y, groups, settings)
    own_model = None
    if is_estimator(model) or isinstance(model, str | os.PathLike):
        settings = with_estimator(settings | {"model": model})
    elif model is not None:
        own_model, settings["model"] = model, FROM_PYTHON
    if algorithm is not None:
        settings["algorithm"] = algorithm.name if isinstance(algorithm, type) else algorithm

    console = Console(quiet)
    with PROCESS_LOCK:
        with console.showing_warnings():
            given = gather(with_hparams(plain(settings)), None if config is None else Path(config))
        run(given, console, Supplied(load, own_model, callbacks))
        console.raise_unshown()
    assert console.folder is not None
    return Run(console.folder, own_model, given.get("device", "auto"))


def with_hparams(settings: dict[str, Any]) -> dict[str, Any]:
    """`irm_lambda=5` is another way to write `hparams={"irm_lambda": 5}`, as on the command line."""
    if settings.keys() <= SETTINGS.keys():
        return settings
    known = algorithms(convert(settings.get("plugin", []), list[str], "plugin"))
    names = {spelling for name in known for spelling in spellings(known[name])} - SETTINGS.keys()
    hparams = {name: value for name, value in settings.items() if name in names}
    others = {name: value for name, value in settings.items() if name not in names}
    return others | {"hparams": checked(others).get("hparams", {}) | hparams}
