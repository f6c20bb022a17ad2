"""`shiftzoo.evaluate` and `shiftzoo.adapt`, which take any model."""

import os
from pathlib import Path
from typing import Any

from shiftzoo.api.new_rows import Model, Past, adapted, evaluated
from shiftzoo.api.run import Run
from shiftzoo.runs.folder import RunFolder


def evaluate(model: Any, data: Any = None, y: Any = None, *, groups: Any = None, **flags: Any) -> dict[str, Any]:
    """As `Run.evaluate`, for any model. Without `data`, it gives the `verdict` and the figures that `fit` would.

    Args:
        model: A `Run` or its folder; or a model's past held-out predictions, as a DataFrame or a path
        data: The new rows, with the same columns. Their labels may be missing.
        flags: Any flag of `shiftzoo evaluate`. For past predictions, `target` and `prediction` are needed.

    Example:
        >>> import pandas as pd
        >>> import shiftzoo
        >>> past = pd.DataFrame({"risk": [0.1, 0.3, 0.6, 0.8, 0.9] * 80, "ill": [0, 1, 0, 1, 1] * 80})
        >>> shiftzoo.evaluate(past, past[:100], target="ill", prediction="risk")["alarms"]
        []
        >>> shiftzoo.evaluate(past, past.assign(ill=1 - past["ill"]), target="ill", prediction="risk")["action"]
        'mend'
    """
    return evaluated(model_of(model, flags), data, y, groups, flags)


def adapt(
    model: Any, data: Any, y: Any = None, *, log_dir: Any, groups: Any = None, quiet: bool = False, **flags: Any
) -> Run:
    """As `Run.adapt`, for any model. The arguments are as for `evaluate`.

    A run that is made from past predictions corrects the column of predictions in the rows that it is given.

    Example:
        >>> import pandas as pd
        >>> import shiftzoo
        >>> past = pd.DataFrame({"guess": [10, 20, 30, 40] * 25, "price": [12, 18, 28, 42] * 25})
        >>> dearer = past.assign(price=past["price"] + 50)
        >>> run = shiftzoo.adapt(past, dearer, target="price", prediction="guess", log_dir="dearer", quiet=True)
        >>> round(run.predict(past)["prediction"].mean())
        75
    """
    if isinstance(model, Run):
        return model.adapt(data, y, log_dir=log_dir, groups=groups, quiet=quiet, **flags)
    adapted(model_of(model, flags), data, y, groups, flags | {"log_dir": log_dir}, quiet)
    return Run(Path(log_dir).expanduser())


def model_of(model: Any, flags: dict[str, Any]) -> Model:
    """A path is taken for a run's, unless it is a file, or holds no run and the `flags` name a `prediction`."""
    if isinstance(model, str | os.PathLike):
        path = Path(model).expanduser()
        if path.is_file() or (flags.get("prediction") and not RunFolder(path).config.exists()):
            return Past(path)
        model = Run(path)
    return model._deployed if isinstance(model, Run) else Past(model)
