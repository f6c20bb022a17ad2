"""`shiftzoo.compare`."""

from pathlib import Path
from typing import Any

import pandas as pd

from shiftzoo.api.arguments import models_of, names_of, plain, with_estimator, with_paths
from shiftzoo.core.errors import UserError
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.data.io.frames import as_pandas
from shiftzoo.options import StudyOptions
from shiftzoo.report.analysis import Comparison
from shiftzoo.report.writing import report
from shiftzoo.runs.console import Console
from shiftzoo.study import suite
from shiftzoo.study.design import Design
from shiftzoo.study.planning import gather_for_study


def compare(data: Any = None, *, quiet: bool = False, **settings: Any) -> Comparison:
    """Tune and test several methods alike, write the study's report, and return its verdict and tables.

    The result has the `verdict`, and the DataFrames `summary`, `results`, `trials` and `failures`. With `datasets`,
    `single_source` or a `protocol`, `results` has each test domain's score, and `summary` each method's figure on each
    dataset. After a `dry_run` they are empty.

    Args:
        data: A dataset's name, a path or a list of paths, or a DataFrame. A DataFrame is not stored, so pass it again
            to continue the study.
        quiet: Whether to print nothing
        settings: Any flag of `shiftzoo compare`. `algorithms` may hold classes. If one is not from a plugin file, the
            whole study runs in this process.

    Example:
        >>> import shiftzoo
        >>> budget = {"n_trials": 1, "n_seeds": 2, "n_epochs": 1, "n_workers": 0}
        >>> comparison = shiftzoo.compare("colored_digits", algorithms=["groupDRO"], quiet=True, **budget)
        >>> sorted(set(comparison.summary["algorithm"]))
        ['ERM', 'ReSample', 'groupDRO']
    """
    frame, settings = with_paths(as_pandas(data), settings)
    if frame is not None and not isinstance(frame, pd.DataFrame):
        raise UserError("compare takes a dataset's name, paths or a DataFrame. Put arrays into a DataFrame.")
    settings = with_estimator(settings)
    settings |= {name: names_of(settings.get(name, ())) for name in ("algorithms", "retrain")}
    settings |= {"models": models_of(settings.get("models", ())), "datasets": plain(settings.get("datasets"))}
    options = StudyOptions.take(settings)
    given = gather_for_study(plain(settings))
    if frame is not None:
        given["dataset"], frame = _as_in_study(frame, Path(given.get("log_dir") or "study").expanduser())
    console = Console(quiet)
    folder = suite.run_comparison(given, options, console, frame)
    if options.dry_run:
        return Comparison()
    return report(folder, console)


def _as_in_study(frame: pd.DataFrame, folder: Path) -> tuple[str, pd.DataFrame]:
    """The `dataset` setting that stands for `frame` in the study in `folder`, and the frame as that study reads it.

    An earlier release saved the frame in the study, whose settings name that copy.
    """
    settings: dict[str, Any] = {}
    if (folder / "study.json").exists():
        settings = Design.load(folder).settings
    elif (folder / suite.FILE).exists():
        settings = suite.Suite.load(folder).datasets[0]
    if Path(settings.get("dataset", "")).name != "DataFrame":
        return FROM_PYTHON, frame
    if settings.get("rules_version") == 1:
        frame = frame.astype({name: "string" for name, kind in frame.dtypes.items() if kind in ("object", "category")})
    return settings["dataset"], frame
