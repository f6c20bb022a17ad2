"""`shiftzoo.fit`."""

from typing import Any

from shiftzoo.api.compare import models_of, names_of
from shiftzoo.api.run import Run
from shiftzoo.api.train import loader_of, plain, with_paths
from shiftzoo.core.errors import UserError
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.randomness import PROCESS_LOCK
from shiftzoo.core.settings import Supplied
from shiftzoo.data.io.frames import as_pandas
from shiftzoo.fitting.driver import run_fit
from shiftzoo.options import FitOptions
from shiftzoo.report.writing import report
from shiftzoo.runs.console import Console
from shiftzoo.study.planning import gather_for_study


def fit(data: Any = None, y: Any = None, *, groups: Any = None, quiet: bool = False, **settings: Any) -> Run:
    """Fit the best model for a domain that is not in the data, write its folder and its page, and return it as a `Run`.

    The run's `summary["found"]` has the figures of the page. Rows in memory are not stored, so Ray and Slurm need a
    path.

    Args:
        data: A dataset's name, a path or a list of paths, a DataFrame of any library, or a matrix
        y: Each row's target, unless `target` names a column
        groups: Each row's domain, unless `domain` names a column
        quiet: Whether to print nothing
        settings: Any flag of `shiftzoo fit`. `models` may hold scikit-learn estimators as well as names.

    Example:
        >>> import shiftzoo
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> run = shiftzoo.fit(X, y, groups=["a", "b", "c"] * 50, models=["boosting"], n_workers=0, quiet=True)
        >>> run.predict(X[[0, -1]])["prediction"].tolist()
        [0, 2]
    """
    supplied = Supplied()
    data, settings = with_paths(data, settings)
    if data is not None:
        supplied = Supplied(loader_of(as_pandas(data), as_pandas(y), as_pandas(groups), settings))
        settings["dataset"] = FROM_PYTHON
    elif y is not None or groups is not None:
        raise UserError("y and groups go with data in memory. For a file, name its columns with target and domain.")
    if settings.pop("selection", "domain_folds") != "domain_folds":
        raise UserError("`fit` always selects by domain_folds. For folds of random rows, pass folds_of='rows'.")
    names, models = names_of(settings.get("algorithms", ())), models_of(settings.get("models", ()))
    if "algorithm" in settings:
        names += names_of([settings.pop("algorithm")])
    if not isinstance(settings.get("model", ""), str):
        models = models_of(settings.pop("model")) + models
    options = FitOptions.take(settings := settings | {"algorithms": names, "models": models})
    given, console = gather_for_study(plain(settings)), Console(quiet)
    with PROCESS_LOCK:
        folder = run_fit(given, options, console, supplied)
    if not options.dry_run:
        report(folder, console)
    console.raise_unshown()
    return Run(folder)
