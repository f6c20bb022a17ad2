"""`Learner`: a model with an algorithm and their settings. A run or a study knows no more of a model than this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from shiftzoo.core.settings import Supplied
from shiftzoo.data.dataset import Dataset
from shiftzoo.predictors.base import Predictor
from shiftzoo.runs.console import Console
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.record import Setup
from shiftzoo.runs.settings import Settings
from shiftzoo.training.settings import with_defaults

S = TypeVar("S", bound=Setup)
Summary = dict[str, Any]


@dataclass(frozen=True)
class StackedRun:
    """What became of the learner at `position` among some that were to be trained as one."""

    position: int
    alone_because: str | None = None
    """Why it has to be trained by itself instead."""
    n_others: int = 0
    write: Callable[[], None] | None = None
    """Writes its folder, and raises `RunFailed` if it failed."""
    history: list[dict[str, Any]] | None = None
    """Its evaluations, if it completed."""


class Learner(ABC, Generic[S]):
    """A recipe for a predictor. A new model for tables subclasses `TableLearner`, which has most of these methods.

    Args:
        settings: Those that the user chose. `config` has them with the defaults.
        supplied: Data, a network or callbacks that were handed over as objects.
    """

    title: ClassVar[str] = ""
    """The name of its row in a comparison, if the algorithm's name will not do."""
    stacks: ClassVar[bool] = False
    """Whether it defines `train_stacked`. If not, the runs of a task are trained one after another."""

    def __init__(self, settings: Settings, supplied: Supplied | None = None) -> None:
        self.settings, self.config = settings, with_defaults(settings)
        self.config.fill_in(supplied=supplied or Supplied())

    @abstractmethod
    def fit(self, dataset: Dataset) -> Predictor:
        """Learn from the training rows, guided by the validation rows. The other splits play no part."""

    # A run: `fit`, with logs, predictions and a folder that outlasts it.

    @abstractmethod
    def prepare(self, dataset: Dataset) -> S:
        """Refuse whatever does not suit `dataset`, and fill in the settings that follow from it. Writes nothing."""

    @abstractmethod
    def train(self, setup: S, folder: RunFolder, console: Console, record: dict[str, Any] | None) -> Summary:
        """Fit, and write the run's folder. `record` is the `config.json` of a run that is resumed."""

    @abstractmethod
    def evaluate(self, setup: S, folder: RunFolder, console: Console) -> Summary:
        """Score the model that is saved in `folder`, for `--eval_only`."""

    def is_finished(self, setup: S, summary: Summary) -> bool:
        """Whether a completed run with this `summary` leaves nothing to resume."""
        return True

    # A study.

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

    def check(self, dataset: Dataset, load_weights: bool = True) -> None:
        """Raise `UserError` if it does not suit `dataset`. Without `load_weights`, some faults may not show."""
        if load_weights or not self.is_pretrained:
            self.prepare(dataset)

    @abstractmethod
    def draw(self, trial: int, seed: int, dataset: Dataset) -> Settings:
        """The settings of one trial of a random search. Trial 0 has the defaults, and what the user set stays."""

    def history_alone(self, dataset: Dataset) -> list[dict[str, Any]] | None:
        """Fit, and return what the run's history would hold, without a folder. None if it needs one to resume from."""
        return None

    def refit_settings(self, summaries: Sequence[Summary], growth: float) -> Settings:
        """What makes it need no validation rows, such as a fixed length, given the `summaries` of its runs on folds.

        The refit has `growth` times as many training rows as they had.
        """
        return {}

    def most_stacked(self, dataset: Dataset, on_gpu: bool) -> int:
        """How many runs like this one a worker should be given at once."""
        return 1

    @classmethod
    def train_stacked(
        cls, learners: Sequence[Self], dataset: Dataset, checkpoints: Path, due: Sequence[bool]
    ) -> Iterator[StackedRun]:
        """Train several as one, with `checkpoints` as a folder to resume from. Those not `due` are written already."""
        return iter(())


def for_fitting(dataset: Dataset) -> Dataset:
    """`dataset` with its training and validation rows alone."""
    return replace(dataset, splits={name: dataset.splits[name] for name in ("train", "val")})
