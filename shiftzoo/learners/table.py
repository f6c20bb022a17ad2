"""The base of learners that fit a model to a matrix of numbers in one call, as scikit-learn's do."""

import copy
import functools
import inspect
import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from threadpoolctl import ThreadpoolController

from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.assembly import (
    loss_and_metric,
    training_grouper,
    with_metrics,
    with_training_groups,
)
from shiftzoo.config import SETTINGS, Config
from shiftzoo.core import hparams
from shiftzoo.core.arrays import Floats, as_arrays
from shiftzoo.core.errors import RunFailed, UserError, listing, warn
from shiftzoo.core.model_names import BUILT_IN, LEARNERS, learners
from shiftzoo.core.randomness import derive, stream
from shiftzoo.core.settings import Supplied
from shiftzoo.core.threads import available_threads
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.encoding.inputs import matrix_of
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.learners.arrays import METRIC_OF_LOSS, arrays_of, fitted_classes
from shiftzoo.learners.arrays import Arrays as Arrays
from shiftzoo.learners.base import Learner
from shiftzoo.learners.rounds import Rounds, fixed_hparams
from shiftzoo.learners.table_scores import TableSetup, check_val_metric, scored
from shiftzoo.learners.weights import algorithm_hparams, drawn_hparams
from shiftzoo.predictors.base import Predictor, State
from shiftzoo.predictors.schema import describe
from shiftzoo.predictors.table import ROWS_AT_ONCE, TablePredictor
from shiftzoo.runs.checkpoint import load_checkpoint
from shiftzoo.runs.console import Console
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.record import evaluated_splits
from shiftzoo.runs.settings import ONE_CALL, Settings, lasting_settings
from shiftzoo.training.defaults import defaults_for
from shiftzoo.training.eval_only import evaluate_saved
from shiftzoo.training.fit_result import FitResult, Summary
from shiftzoo.training.inputs import fitted_to_model
from shiftzoo.training.observer import Observer
from shiftzoo.training.protocols import n_train_domains

MOST_CELLS, FEW_CELLS = 200_000_000, 1_000_000
"""Of the training inputs, as the model holds them. With few, one thread is quickest."""
MOST_ROWS_TO_SHARE = 100_000
"""Past twice this, LightGBM finds its bins on a random sample."""
TINY_CELLS, TINY_RUNS_IN_A_TASK, SEEDLESS_RUNS_IN_A_TASK = 50_000, 64, 6
"""A tiny table's fit costs about as much as starting a task. Six runs are two draws with the default three seeds."""
_NETWORK_SECTIONS = ("model", "images and text", "batches", "optimization", "hardware")
FOR_NETWORKS = {
    *(name for name, own in SETTINGS.items() if own.metadata["section"] in _NETWORK_SECTIONS),
    *"patience choose_epoch eval_every eval_epoch log_every monitor_rows save_step tensorboard".split(),
    *"checkpoint_every checkpoint_seconds".split(),
} - {"model", "model_kwargs", "seed", "uniform_over_groups", "subsample_groups", "n_threads"}
FOR_FEATURIZERS = {"target_resolution", "resize_scale", "pixel_range", "folder_levels", "max_token_length", "device"}
"""Those of `FOR_NETWORKS` that act on a `--featurizer`."""
_IMPLIED_SETTINGS = [
    ("device", "cpu"),
    ("distributed", False),
    ("mirror_images", True),
    ("loss_function", "cross_entropy"),
]


class TableLearner(Learner[TableSetup]):
    """A model for tables. A subclass sets `predictor`, declares its options with `hparam`, and defines `fit_arrays`.

    Defining it is enough: `--model NAME` trains it, `--model_kwargs` sets its options, and comparisons on tables
    include it. `fit_arrays(train, val)` gets two `Arrays`, and returns NumPy arrays, numbers and text, in dicts and
    lists. Nothing is pickled, so take the arrays out of a fitted estimator.

    - Use the rows' `weights`, which are how `--weight`, ReWeight, JTT and groupDRO act. The last two call `fit_arrays`
      several times, so leave `x` as it is.
    - Use `val` only to stop or to choose. Return what you chose under `"found"`, which goes into `summary.json`, and
      extend `refit_settings` so that a refit on all rows needs no `val`. `boosting.py` shows how.
    - Draw randomness from `self.config.seed`, and use at most `self.config.n_threads` threads.
    - The classes are those of the training rows. Any other class gets next to no probability.

    A subclass may set:
        name, title: Its name for `--model`, which is otherwise the class's in lower case, and its name in reports
        tasks: `["classification"]` keeps it from regression.
        losses: Add "mae" if it fits medians when `train.loss` is that.
        uses_seed: False lets a search fit once for all the seeds of a setting.

    Example:
        >>> import numpy as np
        >>> import shiftzoo
        >>> from sklearn.datasets import load_iris
        >>> from shiftzoo.learners.table import TableLearner
        >>> from shiftzoo.predictors.table import TablePredictor
        >>> class NearestCentre(TablePredictor):
        ...     def forward(self, x):
        ...         return -((x[:, None] - self.learned["centres"]) ** 2).sum(2)
        >>> class Centres(TableLearner):
        ...     predictor, tasks = NearestCentre, ["classification"]
        ...
        ...     def fit_arrays(self, train, val):
        ...         members = np.eye(train.n_classes)[train.y].T * train.weights
        ...         return {"centres": members @ train.x / members.sum(1, keepdims=True)}
        >>> run = shiftzoo.train(*load_iris(return_X_y=True), model="centres", quiet=True)
        >>> run.summary["splits"]["test"]["acc_avg"] > 0.8
        True
    """

    name: ClassVar[str]
    """By default that of the class, in lower case."""
    predictor: ClassVar[type[TablePredictor]]
    tasks: ClassVar[Sequence[str]] = ("classification", "regression")
    losses: ClassVar[Sequence[str]] = ("mse", "poisson")
    """Its values of `--loss_function` for regression. Any model of the mean can serve for those two."""
    solves: ClassVar[Mapping[str, Sequence[str]]] = {}
    """Algorithms that are more than row weights and that `fit_arrays` follows itself, each with its tasks."""
    is_baseline: ClassVar[bool] = True
    """Whether a comparison on a table includes it unasked."""
    uses_seed: ClassVar[bool] = True
    """If the class itself says False, a search fits once for all the seeds of a setting. It is not inherited."""

    def __init_subclass__(cls) -> None:
        if cls.fit_arrays is TableLearner.fit_arrays or cls.__name__.startswith("_"):
            return  # a base of other learners
        cls.name = vars(cls).get("name", cls.__name__.lower())
        cls.uses_seed = vars(cls).get("uses_seed", True)
        cls.title = vars(cls).get("title", cls.name)
        if not hasattr(cls, "predictor") or inspect.isabstract(cls.predictor):
            raise UserError(f"Set {cls.__name__}.predictor to a subclass of TablePredictor that defines forward.")
        if (
            not cls.__module__.startswith("shiftzoo.")
            and cls.name in learners()
            and repr(LEARNERS[cls.name]) == repr(cls)
        ):
            LEARNERS.remove(cls.name)  # the same definition run again, as in a notebook
        if any(name.casefold() in BUILT_IN or name in algorithms() for name in (cls.name, cls.title)):
            raise UserError(f"'{cls.name}' is the name of a network or an algorithm. Give {cls.__name__} another.")
        LEARNERS.add(cls.name, cls, {cls.title} - {cls.name})

    def __init__(self, settings: Settings, supplied: Supplied | None = None) -> None:
        super().__init__(settings, supplied)
        usual = "published" if self.config.method_protocol else "small"
        self.config = replace(self.config, hparam_defaults=settings.get("hparam_defaults") or usual)
        self.config = replace(self.config, hparams=algorithm_hparams(self.config, self.solves))
        self._refuse_idle_settings()
        vars(self).update(self.config.model_kwargs)

    @abstractmethod
    def fit_arrays(self, train: Arrays, val: Arrays) -> State:
        """Fit the model, and return what `predictor` needs: arrays, numbers and text, in dicts and lists.

        The options are attributes of `self`. `self.config` has the `seed` and `n_threads`.
        """

    def prepare(self, dataset: Dataset) -> TableSetup:
        config, source = replace(self.config, **dataset.settings), dataset.with_likelihood(self.config.loss_function)
        dataset = source
        if config.featurizer:
            config, dataset = fitted_to_model(config, source)
        train = dataset.splits["train"]
        if not dataset.has_tabular_columns and (train.store or getattr(train.x, "ndim", 0) != 2):
            raise UserError(
                f"--model {self.name} takes a table or a matrix, and this data is neither. Add --featurizer, or use "
                "a network."
            )
        if dataset.task not in self.tasks:
            raise UserError(f"--model {self.name} is for {' or '.join(self.tasks)}, not {dataset.task}. Use another.")
        if dataset.task not in self.solves.get(config.algorithm, self.tasks):
            raise UserError(
                f"--model {self.name} has no {config.algorithm} for {dataset.task}. Use boosting or a network."
            )
        if config.algorithm in self.solves and config.loss_function in METRIC_OF_LOSS:
            raise UserError(f"{config.algorithm} has no form for the loss {config.loss_function}. Use another method.")
        n_cells, classes = self._n_cells(dataset), fitted_classes(dataset)
        if n_cells > MOST_CELLS:
            raise UserError(f"The encoded table would have over {MOST_CELLS:,} cells. Use --frac, or a network.")
        if classes is not None and (len(classes) < 2 or not np.isin(dataset.splits["val"].y, classes).any()):
            raise UserError("The training rows need two classes, and one that validation rows have. Change the splits.")
        config = with_metrics(with_training_groups(config, dataset), dataset)
        n_threads = config.n_threads or (available_threads() if n_cells > FEW_CELLS else 1)
        config, loss, metric = loss_and_metric(replace(config, device="cpu", n_threads=n_threads), dataset)
        splits, grouper = evaluated_splits(config, dataset), training_grouper(config, dataset)
        setup = TableSetup(config, dataset, source, splits, grouper, (loss, metric))
        check_val_metric(setup)
        return setup

    def evaluate(self, setup: TableSetup, folder: RunFolder, console: Console) -> Summary:
        def predict(state: State, rows: Rows) -> Predictions:
            encoding = load_checkpoint(folder.schema).get("encoding", "dense")  # that of the run, which may be older
            return self._predictor(setup, state, encoding=encoding).predict_encoded(rows)

        return evaluate_saved(setup, folder, console, predict)

    @classmethod
    def applicable(cls, settings: Settings) -> Settings:
        idle = FOR_NETWORKS - FOR_FEATURIZERS if settings.get("featurizer") else FOR_NETWORKS
        if settings.get("loss_function") in cls.losses:
            idle = idle - {"loss_function"}
        return {name: value for name, value in settings.items() if name not in idle}

    @classmethod
    def is_baseline_for(cls, dataset: Dataset) -> bool:
        return cls.is_baseline and dataset.has_tabular_columns

    @classmethod
    def short_list(cls, dataset: Dataset) -> list[str]:
        if n_train_domains(dataset) < 2:
            return ["JTT"] if dataset.task == "classification" else []
        return ["groupDRO", *(name for name, tasks in cls.solves.items() if dataset.task in tasks)]

    @property
    def ignores_seed(self) -> bool:
        return not (self.uses_seed or self.config.algorithm != "ERM" or self.config.subsample_groups)

    def draw(self, trial: int, seed: int, dataset: Dataset) -> Settings:
        rng, specs = stream(seed, "search", self.title, trial), hparams.declared(type(self))
        drawn = {name: spec.search.draw(rng) for name, spec in specs.items() if spec.search and trial}
        drawn = {name: int(value) if specs[name].kind is int else value for name, value in drawn.items()}
        chosen = hparams.renamed(type(self), self.settings.get("model_kwargs", {}))
        settings = {"model_kwargs": self.config.model_kwargs | drawn | chosen}
        if trial == 0:
            return settings
        own = drawn_hparams(self.config, self.settings.get("hparams", {}), derive(seed, "trial", trial))
        return (settings | {"hparams": own}) if own else settings

    def most_stacked(self, dataset: Dataset, on_gpu: bool) -> int:
        """Its runs are not stacked. Quick ones share a task, so that those which are alike share a fit."""
        n_rows = len(dataset.splits["train"])
        if (
            not dataset.has_tabular_columns
            or n_rows > MOST_ROWS_TO_SHARE
            or not type(self).__module__.startswith("shiftzoo.")
        ):
            return 1
        if self._n_cells(dataset) <= TINY_CELLS:
            return TINY_RUNS_IN_A_TASK
        return 1 if self.uses_seed else SEEDLESS_RUNS_IN_A_TASK

    def refit_settings(self, summaries: Sequence[Summary], growth: float) -> Settings:
        fixed = fixed_hparams(self.config.hparams, [summary.get("found", {}) for summary in summaries])
        return {"hparams": fixed} if fixed else {}

    def _fit(self, setup: TableSetup, observer: Observer) -> FitResult:
        learner = copy.copy(self)
        learner.config = setup.config  # which `fit_arrays` reads
        return scored(setup, learner._fitted_predictor(setup), self.title, observer)

    def _fitted_predictor(self, setup: TableSetup) -> Predictor:
        def outputs_of(state: State, rows: Arrays) -> Floats:
            forward = self._predictor(setup, state).forward
            pieces = (rows.x[start : start + ROWS_AT_ONCE] for start in range(0, len(rows.y), ROWS_AT_ONCE))
            return np.concatenate([forward(x.astype(np.float64)) for x in pieces])

        import sklearn  # noqa: F401  (the limit on threads reaches only the libraries that are loaded)

        train, val = (arrays_of(setup, split, self.predictor.encoding) for split in ("train", "val"))
        with _thread_pools(len(sys.modules)).limit(limits=self.config.n_threads):
            state = Rounds(self.config, setup.grouper.n_groups, self.fit_arrays, outputs_of).fit(train, val)
        predictor = self._predictor(setup, state)
        outputs = np.asarray(predictor.forward(train.x[:20].astype(np.float64)))
        if train.n_classes and outputs.min() >= 0 and np.allclose(outputs.sum(-1), 1):
            raise RunFailed(f"{type(predictor).__name__}.forward gives probabilities. Return as_logits(them) instead.")
        return predictor

    def _n_cells(self, dataset: Dataset) -> int:
        """The number of cells in the training inputs as the model holds them, judged by the first rows."""
        train = dataset.splits["train"]
        first = train.take(slice(100))
        return int(len(train) * matrix_of(first, self.predictor.encoding).size // len(first))

    def _predictor(self, setup: TableSetup, state: State, **changes: Any) -> TablePredictor:
        own = {"fitted_classes": fitted_classes(setup.dataset), "encoding": self.predictor.encoding}
        schema = describe(setup.source, setup.dataset) | own | changes
        return self.predictor(lasting_settings(setup.config), schema, as_arrays(state))

    def _refuse_idle_settings(self) -> None:
        usual = Config().settings() | defaults_for(self.settings)
        options = f" It takes --model_kwargs {listing(self.config.model_kwargs)}." if self.config.model_kwargs else ""
        fault = f"acts only on a network, and --model {self.name} is not one. Leave it out.{options}"
        if self.config.supplied.callbacks:
            raise UserError(f"A callback {fault}")
        is_stored = self.settings.keys() >= FOR_NETWORKS - set(ONE_CALL)  # a config.json lists every setting
        acting = self.applicable(self.settings)
        for name, value in self.settings.items():
            if name not in acting and (name, value) not in _IMPLIED_SETTINGS:
                if value != usual[name]:
                    raise UserError(f"--{name} {fault}")
                if not is_stored and not SETTINGS[name].metadata["free"]:
                    warn(f"--{name} {fault}")


@functools.lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """Finding them takes longer than a small fit, and only an import can add one."""
    return ThreadpoolController()
