"""`shiftzoo.fit`."""

from typing import Any

from shiftzoo.api.arguments import models_of, names_of, plain, with_data
from shiftzoo.api.run import Run
from shiftzoo.core.errors import UserError
from shiftzoo.core.randomness import PROCESS_LOCK
from shiftzoo.core.settings import Supplied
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
    load, settings = with_data(data, y, groups, settings)
    if settings.pop("selection", "domain_folds") != "domain_folds":
        raise UserError("`fit` always selects by domain_folds. For folds of random rows, pass folds_of='rows'.")
    names, models = names_of(settings.get("algorithms", ())), models_of(settings.get("models", ()))
    if "algorithm" in settings:
        names += names_of([settings.pop("algorithm")])
    if not isinstance(settings.get("model", ""), str):
        models = models_of(settings.pop("model")) + models
    settings |= {"algorithms": names, "models": models}
    options = FitOptions.take(settings)
    given, console = gather_for_study(plain(settings)), Console(quiet)
    with PROCESS_LOCK:
        folder = run_fit(given, options, console, Supplied(load))
    if not options.dry_run:
        report(folder, console)
    console.raise_unshown()
    return Run(folder)
