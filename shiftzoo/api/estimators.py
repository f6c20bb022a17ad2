"""The zoo as scikit-learn estimators."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, check_X_y, validate_data

from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.combination import recipe_of
from shiftzoo.api.arguments import add_column
from shiftzoo.api.fit import fit
from shiftzoo.api.train import train
from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, warn
from shiftzoo.core.randomness import PROCESS_LOCK
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.io.frames import as_pandas
from shiftzoo.data.positive import positive_class
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.learners.catalog import learner_class
from shiftzoo.learners.estimator import is_estimator, settings_for
from shiftzoo.predictors.base import Predictor, restore
from shiftzoo.runs.migrations import register_pickled_names

LEAST_STEPS, USUAL_EPOCHS, N_EVALUATIONS = 300, 20, 10
ONE_CHECKPOINT = {"checkpoint_seconds": 1e9}
"""Nothing resumes from a temporary folder, and on few rows a checkpoint for each epoch would double the time."""

register_pickled_names(restore)  # unpickling an estimator imports this module before it reaches the predictor


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Turns scikit-learn's inputs into a table. A subclass defines `fit`, which sets `predictor_`."""

    __metadata_request__fit = {"groups": True}

    predictor_: Predictor
    random_state: Any
    settings: Mapping[str, Any] | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _checked_target(self, X: Any, y: Any, **options: Any) -> Any:
        validate_data(self, X, y, skip_check_array=True)
        y = check_X_y(np.zeros((len(np.asarray(y)), 1)), y, ensure_min_samples=2, estimator=self, **options)[1]
        check_consistent_length(X, y)
        return y

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = pd.DataFrame(validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan"))
        names = getattr(self, "feature_names_in_", [f"x{i:05}" for i in range(X.shape[1])])
        frame: pd.DataFrame = X.set_axis(names, axis=1)
        return frame

    def _seed(self) -> int:
        with PROCESS_LOCK:  # None draws from NumPy's generator, which another thread's run may have seeded
            given = self.random_state
            return given if isinstance(given, int) else int(check_random_state(given).randint(2**31))

    def _training_rows(self, X: Any, y: Any) -> tuple[pd.DataFrame, Any, dict[str, Any]]:
        """The inputs, the target, and the settings that describe the target."""
        raise NotImplementedError

    def _predictions(self, X: Any, groups: Any) -> Predictions:
        check_is_fitted(self)
        frame, predictor = self._frame(as_pandas(X), reset=False), self.predictor_
        if groups is not None:
            frame = frame.assign(**{str(predictor.config.domain): np.asarray(groups)})
        predictor.use_float64()
        return predictor.predict(frame_table(frame, predictor.config))


class _Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    def _training_rows(self, X: Any, y: Any) -> tuple[pd.DataFrame, Any, dict[str, Any]]:
        X, y = as_pandas(X), as_pandas(y)
        frame, y = self._frame(X, reset=True), self._checked_target(X, y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        own: dict[str, Any] = {"task": "classification"}
        if len(self.classes_) == 2:  # the run knows the classes only by their codes
            given = (self.settings or {}).get("positive")
            names, sizes = list(map(str, self.classes_)), np.bincount(codes).tolist()
            own["positive"] = str(positive_class(names, sizes, None if given is None else str(given)))
        return frame, codes, own

    def predict_proba(self, X: Any, groups: Any = None) -> Floats:
        """Rows x `classes_`. `groups` is for the methods that adapt to a row's domain."""
        return self._predictions(X, groups).values

    def predict(self, X: Any, groups: Any = None) -> Any:
        """The class of each row of `X`: the likeliest, unless a threshold was tuned."""
        decisions = self._predictions(X, groups).decisions
        return self.classes_[decisions]


class _Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    def _training_rows(self, X: Any, y: Any) -> tuple[pd.DataFrame, Any, dict[str, Any]]:
        X, y = as_pandas(X), as_pandas(y)
        frame, y = self._frame(X, reset=True), self._checked_target(X, y, y_numeric=True)
        return frame, y.astype(np.float64), {"task": "regression"}

    def predict(self, X: Any, groups: Any = None) -> Floats:
        """The predicted value of each row of `X`."""
        return np.asarray(self._predictions(X, groups).decisions)


class _ShiftEstimator(_Estimator):
    """Fits by `shiftzoo.train`. `ShiftClassifier` documents the arguments."""

    def __init__(
        self,
        algorithm: Any = "ERM",
        *,
        hparams: Mapping[str, Any] | None = None,
        model: Any = "mlp",
        lr: float | None = None,
        weight_decay: float | None = None,
        batch_size: int | None = None,
        n_epochs: int | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.algorithm, self.hparams, self.model, self.settings = algorithm, hparams, model, settings
        self.lr, self.weight_decay, self.batch_size, self.n_epochs = lr, weight_decay, batch_size, n_epochs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train on the rows `X` with the targets `y`. `groups` has each row's domain."""
        frame, y, of_target = self._training_rows(X, y)
        names = ("hparams", "lr", "weight_decay", "batch_size", "n_epochs")
        settings = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        usual: dict[str, Any] = {"test_share": 0, "seed": self._seed(), "save_pred": False}
        settings = usual | settings | dict(self.settings or {}) | of_target
        with PROCESS_LOCK:
            algorithms(settings.get("plugin", ()))
        kind = learner_class(settings_for(self.model) if is_estimator(self.model) else {"model": str(self.model)})
        if "log_dir" not in settings:
            settings = kind.applicable(ONE_CHECKPOINT) | settings
        if not settings.keys() & {"n_epochs", "n_steps"}:
            n_steps = max(LEAST_STEPS, USUAL_EPOCHS * math.ceil(len(y) / settings.get("batch_size", 64)))
            settings = kind.applicable({"n_steps": n_steps, "eval_every": n_steps // N_EVALUATIONS}) | settings

        name = getattr(self.algorithm, "name", self.algorithm)
        needs = recipe_of(settings | {"algorithm": name}).needs()
        has_groups = groups is not None or settings.keys() & {"domain", "time", "groupby_fields"}
        if needs.groups not in (None, "classes") and not has_groups:
            raise UserError(
                f"{name} trains on groups, and fit got none. Pass fit(X, y, groups=...). In a Pipeline or a search "
                "they arrive only after sklearn.set_config(enable_metadata_routing=True)."
            )
        with tempfile.TemporaryDirectory() as scratch:
            settings = {"log_dir": scratch} | settings
            run = train(frame, y, groups=groups, model=self.model, algorithm=name, quiet=True, **settings)
            self.logs_, self.best_epoch_ = run.logs, run.summary["best_epoch"]
            self.predictor_ = run._predictor
        return self


class _AutoEstimator(_Estimator):
    """Fits by `shiftzoo.fit`. `AutoShiftClassifier` documents the arguments."""

    def __init__(
        self,
        *,
        metric: str | None = None,
        goal: str | None = None,
        time_limit: float | None = None,
        models: Sequence[Any] = (),
        algorithms: Sequence[Any] = (),
        n_workers: int | None = 0,
        settings: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.metric, self.goal, self.time_limit, self.models = metric, goal, time_limit, models
        self.algorithms, self.n_workers = algorithms, n_workers
        self.settings, self.random_state = settings, random_state

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows `X` with the targets `y`. `groups` has each row's domain, and `sample_weight` its weight."""
        frame, y, of_target = self._training_rows(X, y)
        if sample_weight is not None:
            of_target["weight"] = add_column(frame, "weight", as_pandas(sample_weight), self.settings or {}, "weight")
        options = {name: getattr(self, name) for name in "metric goal time_limit models algorithms n_workers".split()}
        with tempfile.TemporaryDirectory() as scratch:
            usual: dict[str, Any] = {
                "seed": self._seed(),
                "log_dir": scratch,
                "save_pred": False,
                "quiet": True,
            }
            run = fit(frame, y, groups=groups, **usual | options | dict(self.settings or {}) | of_target)
            self.found_, self.predictor_ = run.summary["found"], run._predictor
        if self.found_["folds"]["kind"] == "rows" and self.predictor_.config.folds_of != "rows":
            warn(
                f"The model was chosen on {self.found_['folds']['sentence']} Pass fit(X, y, groups=...). In a Pipeline "
                "or a search they arrive only after sklearn.set_config(enable_metadata_routing=True)."
            )
        return self


class ShiftClassifier(_Classifier, _ShiftEstimator):
    """A scikit-learn classifier that any algorithm of the zoo trains.

    `fit(X, y, groups)` sets 15% of the rows aside to choose the epoch. A DataFrame is preprocessed as a file would be,
    so it may hold categories, dates, text and gaps. Unless you set a length, it trains for 20 epochs or 300 steps,
    whichever is longer. The arguments are keywords of `shiftzoo.train`, and `settings` takes any other. `logs_` holds
    the logs.

    Example:
        >>> from shiftzoo import ShiftClassifier
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> ShiftClassifier("groupDRO").fit(X, y, groups=["a", "b"] * 75).score(X, y) > 0.9
        True
    """


class ShiftRegressor(_Regressor, _ShiftEstimator):
    """A scikit-learn regressor with the arguments of `ShiftClassifier`, for the algorithms that allow regression.

    Example:
        >>> from shiftzoo import ShiftRegressor
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> sizes, width = X[:, :3], X[:, 3]
        >>> ShiftRegressor("VREx").fit(sizes, width, groups=["a", "b"] * 75).score(sizes, width) > 0.8
        True
    """


class AutoShiftClassifier(_Classifier, _AutoEstimator):
    """A scikit-learn classifier for a domain that is not in the data: `shiftzoo.fit`, with `groups` as the domains.

    The arguments are keywords of `shiftzoo.fit`, and `settings` takes any other, such as `time` or `decide`. It works
    in this process and leaves no folder, unless `settings` names a `log_dir`. `found_` has the figures of the page.

    Example:
        >>> from shiftzoo import AutoShiftClassifier
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> AutoShiftClassifier(models=["boosting"]).fit(X, y, groups=["a", "b"] * 75).score(X, y) > 0.9
        True
    """


class AutoShiftRegressor(_Regressor, _AutoEstimator):
    """A scikit-learn regressor with the arguments of `AutoShiftClassifier`.

    Example:
        >>> from shiftzoo import AutoShiftRegressor
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> sizes, width = X[:, :3], X[:, 3]
        >>> AutoShiftRegressor(models=["boosting"]).fit(sizes, width, groups=["a", "b"] * 75).score(sizes, width) > 0.9
        True
    """
