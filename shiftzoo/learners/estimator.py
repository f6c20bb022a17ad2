"""Any scikit-learn estimator or Pipeline of the user's, as a learner.

`--model module:callable` names a class or a function that makes it from `--model_kwargs`, or the estimator itself.

It is cloned, and gets standardized numbers and one-hot categories, and for regression a standardized target. A
classifier needs `predict_proba`. An unset `random_state` becomes the run's seed. With `--weight`, or an algorithm that
weights rows, its `fit` must take `sample_weight`.

The run stores it with skops (the extra `sklearn`), so predicting needs neither the user's file nor pickle. Load it with
the version of scikit-learn that fitted it. Only scikit-learn's and LightGBM's parts are ever loaded, so an estimator
that holds a user's class or function is refused.
"""

import base64
import functools
import inspect
import json
from typing import Any

import numpy as np
import torch
from torch import nn

from shiftzoo.core.errors import UserError
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.seeding import seeded
from shiftzoo.core.settings import Supplied
from shiftzoo.data.dataset import Dataset
from shiftzoo.learners.arrays import Arrays
from shiftzoo.learners.table import TableLearner
from shiftzoo.models.own import OFFERED, imported
from shiftzoo.predictors.base import State
from shiftzoo.predictors.estimator import EstimatorPredictor
from shiftzoo.runs.estimator_file import estimator_bytes, load_estimator
from shiftzoo.runs.settings import Settings


class _Estimator(TableLearner):
    """Fits the estimator to the standardized, one-hot inputs. `estimator_learner` gives a subclass with its title."""

    predictor = EstimatorPredictor
    is_baseline = False

    def __init__(self, settings: Settings, supplied: Supplied | None = None) -> None:
        from sklearn.base import MetaEstimatorMixin, is_classifier, is_regressor

        super().__init__(settings, supplied)
        for name in self.config.model_kwargs:  # they are the estimator's, and must not hide the learner's attributes
            del vars(self)[name]
        estimator = self._new()
        if not (is_classifier(estimator) or is_regressor(estimator)):
            raise UserError(f"{self.title} is neither a classifier nor a regressor. End a Pipeline with one.")
        # One that wraps others, such as a stack or a search, may gain predict_proba when it is fitted.
        if not isinstance(_last_step(estimator)[1], MetaEstimatorMixin):
            self._check_probabilities(estimator)
        vars(self)["tasks"] = ["classification" if is_classifier(estimator) else "regression"]
        estimator_bytes(estimator)  # most parts that cannot be stored show before it is fitted

    def fit_arrays(self, train: Arrays, val: Arrays) -> State:
        import sklearn

        estimator, seed = self._new(), self.config.seed % 2**32
        _fill_unset(estimator, seed, self.config.n_threads or 1)
        weights = {self._weight_keyword(estimator): train.weights} if np.ptp(train.weights) > 1e-12 else {}
        try:
            with seeded(seed, torch.device("cpu")), sklearn.config_context(enable_metadata_routing=False):
                estimator.fit(train.x.astype(np.float64), train.y, **weights)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"{self.title} could not be fitted: {error} Check its parameters. It gets a matrix of standardized "
                "numbers and one-hot categories, without names."
            ) from error
        self._check_probabilities(estimator)
        return {"skops": np.frombuffer(estimator_bytes(estimator), np.uint8)}

    def draw(self, trial: int, seed: int, dataset: Dataset) -> Settings:
        """It is taken as it is, with no search."""
        return {"model_kwargs": self.config.model_kwargs}

    def _new(self) -> Any:
        from sklearn.base import clone

        make, options = imported(self.config.model), self.config.model_kwargs
        try:
            return clone(make).set_params(**options) if is_estimator(make) else clone(make(**options))
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.title} could not be built: {error}. Check --model_kwargs.") from error

    def _check_probabilities(self, estimator: Any) -> None:
        from sklearn.base import is_classifier

        if is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
            raise UserError(
                f"{self.title} has no predict_proba, and runs are scored on probabilities. Wrap it in "
                "sklearn.calibration.CalibratedClassifierCV."
            )

    def _weight_keyword(self, estimator: Any) -> str:
        """The argument of the estimator's `fit` that takes row weights."""
        path, last = _last_step(estimator)
        parameters = inspect.signature(last.fit).parameters
        if "sample_weight" in parameters:
            return f"{path}sample_weight"
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            raise UserError(
                f"{self.title} takes no sample_weight, and these rows have weights. Use another estimator, or "
                "--algorithm ERM without --weight."
            )
        # A search hands its keywords on to its estimator. A stack or a vote reads sample_weight from them itself.
        inner = getattr(last, "estimator", getattr(last, "regressor", None))
        return path + ("sample_weight" if inner is None else self._weight_keyword(inner))


def _fill_unset(estimator: Any, seed: int, n_threads: int) -> None:
    """Give the estimator and its parts the run's seed and threads, wherever they have none of their own.

    To scikit-learn's own estimators an `n_jobs` of None means one, so they keep it. To LightGBM's it means every core.
    """
    parameters = estimator.get_params()
    for name, value in parameters.items():
        path, _, own_name = name.rpartition("__")
        is_sklearns = type(parameters.get(path, estimator)).__module__.startswith("sklearn.")
        if value is None and own_name == "random_state":
            estimator.set_params(**{name: seed})
        elif value is None and own_name == "n_jobs" and not is_sklearns:
            estimator.set_params(**{name: n_threads})


def is_estimator(thing: Any) -> bool:
    """Whether it is an instance of a scikit-learn estimator."""
    return not isinstance(thing, type) and _has_their_methods(type(thing))


def estimator_learner(settings: Settings) -> type[TableLearner] | None:
    """The learner for a `model` of the form module:callable, if that gives an estimator and not a network.

    Its `title` is the name of the estimator's class, or of a Pipeline's last step.
    """
    if settings["model"] == FROM_PYTHON or settings.get("freeze_featurizer"):
        return None
    try:
        title = _title(imported(settings["model"]), settings.get("model_kwargs", {}))
    except Exception:  # building it as a network reports the same fault
        return None
    return None if title is None else _titled(title)


def settings_for(estimator: Any) -> Settings:
    """`model` and `model_kwargs` for an estimator object, as plain JSON from which any process can build it."""
    from sklearn.base import clone

    text = base64.b64encode(estimator_bytes(clone(estimator))).decode()
    return {"model": f"{__name__}:{stored.__name__}", "model_kwargs": {"skops": text}}


def stored(skops: str, **parameters: Any) -> Any:
    """The estimator of `settings_for`, with any other `parameters`. Runs name this function."""
    return load_estimator(base64.b64decode(skops)).set_params(**parameters)


@functools.cache
def _titled(class_name: str) -> type[TableLearner]:
    class _Titled(_Estimator):
        name = title = class_name

    return _Titled


def _title(named: Any, options: dict[str, Any]) -> str | None:
    """Only a call tells what a function builds, unless it asks for what a network's function is offered."""
    if isinstance(named, type):
        return named.__name__ if _has_their_methods(named) else None
    if is_estimator(named):
        return type(_last_step(named)[1]).__name__
    if isinstance(named, nn.Module) or inspect.signature(named).parameters.keys() & OFFERED:
        return None
    return _title_of_result(named, json.dumps(options))


@functools.cache
def _title_of_result(function: Any, options: str) -> str | None:
    with seeded(0, torch.device("cpu")):
        result = function(**json.loads(options))
    return _title(result, {}) if is_estimator(result) else None


def _has_their_methods(kind: type) -> bool:
    return hasattr(kind, "fit") and hasattr(kind, "get_params") and not issubclass(kind, nn.Module)


def _last_step(estimator: Any) -> tuple[str, Any]:
    """The estimator at the end of any Pipelines, after the prefix of its parameters."""
    path = ""
    while steps := getattr(estimator, "steps", None):
        path, estimator = f"{path}{steps[-1][0]}__", steps[-1][1]
    return path, estimator
