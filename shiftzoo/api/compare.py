"""`shiftzoo.compare`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.api.train import plain
from shiftzoo.config import checked
from shiftzoo.core.errors import UserError
from shiftzoo.data.io.frames import as_arrow, as_pandas
from shiftzoo.data.store import digest
from shiftzoo.learners.estimator import is_estimator, settings_for
from shiftzoo.report.analysis import Comparison
from shiftzoo.report.writing import report
from shiftzoo.runs.console import Console
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.study.design import Design
from shiftzoo.study.methods import Model
from shiftzoo.study.suite import run_comparison


def compare(
    data: Any = None,
    *,
    algorithms: Iterable[str | type[GroupAlgorithm]] = (),
    models: Sequence[Any] = (),
    n_trials: int | None = None,
    n_seeds: int | None = None,
    selection: str | None = None,
    goal: str | None = None,
    n_workers: int | None = None,
    launcher: str = "local",
    launcher_kwargs: Mapping[str, Any] | None = None,
    stack: bool | None = None,
    datasets: Sequence[str | os.PathLike[str]] = (),
    single_source: bool = False,
    retrain: Iterable[str | type[GroupAlgorithm]] = (),
    keep_runs: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Comparison:
    """Run a study, write its report, and return its verdict and tables. Settings are keywords, named as the flags are.

    A DataFrame is saved in the study's folder, for the workers to read. A class that is not in a plugin file runs
    in this process. With `datasets`, `single_source` or a `protocol`, `results` has each test domain's score, and
    `summary` each method's figure on each dataset.
    """
    data = as_pandas(data)
    if data is not None and not isinstance(data, str | os.PathLike | pd.DataFrame):
        raise UserError("compare takes a dataset's name, a path or a DataFrame. Put arrays into a DataFrame.")
    if isinstance(data, pd.DataFrame):
        data = _saved(data, Path(settings.get("log_dir") or "study").expanduser())
    if is_estimator(settings.get("model")):
        own = settings_for(settings["model"])
        settings |= own | {"model_kwargs": own["model_kwargs"] | settings.get("model_kwargs", {})}
    given = checked(plain(settings | ({"dataset": data} if data else {})))
    options: dict[str, Any] = {
        "names": names_of(algorithms),
        "models": models_of(models),
        "n_trials": n_trials,
        "n_seeds": n_seeds,
    }
    options |= {"selection": selection, "goal": goal, "stack": stack, "retrain": names_of(retrain)}
    options["keep_runs"] = keep_runs
    workers = {"n_workers": n_workers, "launcher": launcher, "launcher_kwargs": launcher_kwargs}
    several = plain([datasets] if isinstance(datasets, str | os.PathLike) else datasets)
    folder = run_comparison(given, console := Console(quiet), several, single_source, **options, **workers)
    return report(folder, console)


def names_of(methods: Iterable[str | type[GroupAlgorithm]]) -> list[str]:
    """The names of some algorithms or models, or of a single one."""
    return [it if isinstance(it, str) else it.name for it in ([methods] if isinstance(methods, str) else methods)]


def models_of(models: Any) -> list[Model]:
    """Some names and scikit-learn estimators, or a single one, as a study takes them."""
    listed = list(models) if isinstance(models, list | tuple) else [models]
    for model in (it for it in listed if not (isinstance(it, str) or is_estimator(it))):
        raise UserError(
            f"A model here is a name or a scikit-learn estimator, not a {type(model).__name__}. Put a network's "
            "function in a file, and name it as file.py:function."
        )
    return [model if isinstance(model, str) else settings_for(model) for model in listed]


def _saved(frame: pd.DataFrame, folder: Path) -> Path:
    """Write `frame` into a study's `folder`, for its workers to read, and return the file's path."""
    pyarrow.parquet.write_table(as_arrow(frame), buffer := pa.BufferOutputStream())
    contents = buffer.getvalue().to_pybytes()
    if (folder / "study.json").exists() and Design.load(folder).settings.get("rules_version") == 1:
        as_text = {name: "string" for name, kind in frame.dtypes.items() if kind == "object" or kind == "category"}
        contents = frame.astype(as_text).rename(columns=str).to_parquet(index=False)  # as that study saved it
    path = folder / f".{digest(contents)[:12]}" / "DataFrame"
    if not (path.is_file() and path.read_bytes() == contents):
        OwnedFolder(path.parent, "study").write(path, contents)
    return path
