"""`Learner`: a model with an algorithm and their settings. A run or a study knows no more of a model than this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic, Self, TypeVar

from shiftzoo.config import Config
from shiftzoo.core.settings import Supplied
from shiftzoo.data.dataset import Dataset
from shiftzoo.runs.console import Console
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.record import Setup
from shiftzoo.runs.settings import Settings
from shiftzoo.training.fit_result import FitResult, Summary
from shiftzoo.training.observer import Observer
from shiftzoo.training.settings import with_defaults

S = TypeVar("S", bound=Setup)


@dataclass(frozen=True)
class StackedRun:
    """What became of the learner at `position` among some that were to be fitted as one."""

    position: int
    fitted: Callable[[], FitResult] | None = None
    """Gives its result, or raises `RunFailed`. It is None if the learner has to be fitted by itself instead."""
    alone_because: str = ""
    n_others: int = 0


class Learner(ABC, Generic[S]):
    """A recipe for a predictor. A new model for tables subclasses `TableLearner`, which has most of these methods.

    Args:
        settings: Those that the user chose. `config` has them with the defaults that do not depend on the data.
        supplied: Data, a network or callbacks that were handed over as objects.
    """

    title: ClassVar[str] = ""
    """The name of its row in a comparison, if the algorithm's name will not do."""
    stacks: ClassVar[bool] = False
    """Whether it defines `fit_stacked`. If not, the runs of a task are fitted one after another."""

    def __init__(self, settings: Settings, supplied: Supplied | None = None) -> None:
        self.settings, self.config = settings, with_defaults(settings, supplied)

    def fit(self, data: Dataset | S, observer: Observer | None = None) -> FitResult:
        """Learn from the training rows, guided by the validation rows. The other splits are only scored.

        Args:
            data: A dataset, or what `prepare` has made of one.
            observer: Takes the messages, logs and checkpoints. Without one, nothing is printed or written.
        """
        setup, observer = self.prepare(data) if isinstance(data, Dataset) else data, observer or Observer()
        observer.on_setup(setup)
        return self._fit(setup, observer)

    @abstractmethod
    def prepare(self, dataset: Dataset) -> S:
        """Refuse whatever does not suit `dataset`, and resolve the settings that follow from it."""

    @abstractmethod
    def _fit(self, setup: S, observer: Observer) -> FitResult:
        """The work of `fit`."""

    @abstractmethod
    def evaluate(self, setup: S, folder: RunFolder, console: Console) -> Summary:
        """Score the model that is saved in `folder`, for `--eval_only`."""

    def is_finished(self, setup: S, summary: Summary) -> bool:
        """Whether a completed run with this `summary` leaves nothing to resume."""
        return True

    # What a study asks.

    @classmethod
    def applicable(cls, settings: Settings) -> Settings:
        """Of settings that are meant for all the methods of a study, those that act on this kind."""
        return settings

    @classmethod
    def is_baseline_for(cls, dataset: Dataset) -> bool:
        """Whether a comparison on `dataset` includes it unasked."""
        return False

    @classmethod
    def short_list(cls, dataset: Dataset) -> list[str]:
        """The algorithms that a comparison tries with it, if the user names none."""
        return []

    @property
    def is_pretrained(self) -> bool:
        """Whether preparing it loads weights, which may mean a download."""
        return self.config.featurizer is not None

    @property
    def ignores_seed(self) -> bool:
        """Whether every seed gives the same model, so that a search needs only one fit for all of them."""
        return False

    def check(self, dataset: Dataset, load_weights: bool = True) -> Config:
        """Raise `UserError` if it does not suit `dataset`, or else return its settings there.

        Without `load_weights`, some faults may not show.
        """
        return self.prepare(dataset).config if load_weights or not self.is_pretrained else self.config

    @abstractmethod
    def draw(self, trial: int, seed: int, dataset: Dataset) -> Settings:
        """The settings of one trial of a random search. Trial 0 has the defaults, and what the user set stays."""

    def refit_settings(self, summaries: Sequence[Summary], growth: float) -> Settings:
        """What makes it need no validation rows, such as a fixed length, given the `summaries` of its runs on folds.

        The refit has `growth` times as many training rows as they had.
        """
        return {}

    def most_stacked(self, dataset: Dataset, on_gpu: bool) -> int:
        """How many runs like this one a worker should be given at once."""
        return 1

    @classmethod
    def fit_stacked(
        cls,
        learners: Sequence[Self],
        dataset: Dataset,
        observers: Sequence[Observer],
        checkpoints: Path,
        due: Sequence[bool],
    ) -> Iterator[StackedRun]:
        """Fit several as one, with `checkpoints` as a folder to resume from. Those not `due` need no result."""
        return iter(())
