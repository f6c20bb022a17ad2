"""What a study consists of, and where its files are."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.core.settings import RULES_VERSION
from shiftzoo.data.store import digest
from shiftzoo.learners.catalog import learner_class
from shiftzoo.runs.checkpoint import FORMAT, check_format
from shiftzoo.runs.files import json_bytes, read_json
from shiftzoo.runs.migrations import upgraded_study
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.runs.settings import without
from shiftzoo.study.goal import WORST_GROUP, goal_of

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

FRESH = 500
"""The first of the seeds that took no part in the search."""
WHOLE = ""
"""Stands for the held-out domain where the data has one test split of its own."""
NO_FOLD, REFIT = -1, 0
"""In place of a fold's number: the data's own splits, and all rows but the test rows."""
WRITTEN_IN_TRAINING = ("tensorboard", "use_wandb", "monitor_rows", "save_step", "save_last")
"""The settings that ask for logs or weights while a run trains, and so need its folder even if that is not kept."""


@dataclass(frozen=True, order=True)
class Job:
    """One run of a study: a method's trial with one seed, and the domains that it holds out."""

    domain: str
    val_domain: str
    """Empty if validation rows come as the data's settings say."""
    method: str
    trial: int
    seed: int
    fold: int = dataclasses.field(default=NO_FOLD, repr=False)

    @property
    def path(self) -> Path:
        """The run's folder, relative to the study's."""
        split = slug(self.domain or "test") + (f"_val_{slug(self.val_domain)}" if self.val_domain else "")
        split += {NO_FOLD: "", REFIT: "_refit"}.get(self.fold, f"_fold{self.fold}")
        return Path(runs_of(self.method), split, f"trial{self.trial}_seed{self.seed}")


Task = tuple[Job, ...]
"""What a worker is handed at once."""


@dataclass(frozen=True)
class Design:
    """Everything that decides a study's runs. It is stored as `study.json`."""

    settings: dict[str, Any]
    """What the user set for every run."""
    methods: dict[str, dict[str, Any]]
    """The settings that make each method."""
    left_out: dict[str, str]
    """Why some methods do not apply."""
    domains: list[str]
    """Those that are held out in turn."""
    all_domains: list[str]
    fingerprints: dict[str, str]
    n_trials: int
    n_seeds: int
    selection: str
    task: str
    val_metric: str
    val_metric_decreasing: bool
    stack: bool = False
    goal: str | None = None
    """The one that the user stated, if any."""
    n_folds: dict[str, int] = dataclasses.field(default_factory=dict)
    """For each held-out domain, the number of folds of the others, if the rule needs folds."""
    refits: bool = False
    """Whether it is the study of `shiftzoo fit`, in which a trial's folds are followed by its fit to all rows."""
    plugins: dict[str, str] = dataclasses.field(default_factory=dict)
    """The digest of each plugin file."""
    imported: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    """For each plugin, the digests of the user's files that it imports."""
    sources: dict[str, str] = dataclasses.field(default_factory=dict)
    """The digests of the modules of shiftzoo that define its methods, which may be files that the user dropped in."""
    keep_runs: str = "all"
    """With `winners`, the search's runs are kept only as rows of one table."""
    n_reruns: int | None = None
    """How many fresh seeds a winner gets, if not `n_seeds`. With 0, as in DomainBed, the search's runs count."""
    warnings: list[str] = dataclasses.field(default_factory=list)
    """Those that reading the data and planning a comparison gave, for its page."""

    @property
    def n_fresh(self) -> int:
        """The number of fresh seeds for each winner."""
        return self.n_seeds if self.n_reruns is None else self.n_reruns

    def gets_folder(self, job: Job) -> bool:
        """Whether the job is written as a run. Without fresh seeds every job is, since any may be the winner."""
        is_needed = job.seed >= FRESH or not self.n_fresh or any(map(self.settings.get, WRITTEN_IN_TRAINING))
        return self.keep_runs == "all" or is_needed

    def goal_under(self, rule: str) -> str:
        """The goal that `rule` serves: its own, or else the user's, or else that of `val_metric`."""
        return goal_of(rule) if goal_of(rule) == WORST_GROUP else self.goal or goal_of(self.val_metric)

    def n_runs(self) -> int:
        """The number of runs in the search."""
        n_splits = sum(len(self.splits(domain, self.selection)) for domain in self.domains)
        return n_splits * len(self.methods) * self.n_trials * self.n_seeds

    def val_domains(self, domain: str, rule: str) -> list[str]:
        """The validation domains of the runs that `rule` needs. The runs of the first give the result."""
        others = [other for other in self.all_domains if other != domain]
        if rule == "leave_one_out":
            return ["", *others]
        if rule == "val_domain" and not self.settings.get("val_domains"):
            return [others[self.all_domains.index(domain) % len(others)]]
        return [""]

    def splits(self, domain: str, rule: str) -> list[tuple[str, int]]:
        """The validation domain and the fold of each run that `rule` needs. The runs of the first give the result."""
        own = [] if self.refits else [(val_domain, NO_FOLD) for val_domain in self.val_domains(domain, rule)]
        n_folds = self.n_folds.get(domain, Config.n_folds) if rule == "domain_folds" else 0
        return own + [("", k + 1) for k in range(n_folds)]

    def search(self) -> Iterator[Job]:
        """The jobs of the search, with those of one split next to each other."""
        for domain in self.domains:
            for val_domain, fold in self.splits(domain, self.selection):
                places = itertools.product(self.methods, range(self.n_trials), range(self.n_seeds))
                yield from (Job(domain, val_domain, method, trial, seed, fold) for method, trial, seed in places)

    def folds_of(self, job: Job) -> list[Job]:
        """The jobs of the same trial and seed on each fold."""
        return [dataclasses.replace(job, fold=k + 1) for k in range(self.n_folds[job.domain])]

    def seed_of(self, job: Job) -> int:
        """Every method has the same seeds. Each domain has its own, so that the domains' results are independent."""
        place = self.all_domains.index(job.domain) if job.domain else 0
        return int(self.settings.get("seed", 0)) * 1_000_000 + place * 2 * FRESH + job.seed

    def save(self, folder: Path) -> None:
        """Write `study.json` into `folder`."""
        write_plan(folder / "study.json", self)

    @classmethod
    def load(cls, folder: Path) -> "Design":
        """The design in the `study.json` of `folder`."""
        with reading_plan(folder / "study.json") as contents:
            design = cls(**upgraded_study(contents))
            if not isinstance(design.n_trials, int) or not isinstance(design.n_seeds, int):
                raise TypeError
            return design


def common_settings(settings: dict[str, Any], domain: str = WHOLE, val_domain: str = "") -> dict[str, Any]:
    """With these domains held out, and without the settings that go only to the methods that can use them."""
    held_out = {flag: [name] for flag, name in (("test_domains", domain), ("val_domains", val_domain)) if name}
    return without(settings, "hparams", "unlabeled_split") | held_out


def method_settings(common: dict[str, Any], method: dict[str, Any]) -> dict[str, Any]:
    """The settings of one method. One that has a model of its own takes only those of `common` that act on it."""
    if "model" in method:
        common = without(learner_class(method).applicable(common), "model_kwargs")
    return common | method


def write_plan(path: Path, plan: "DataclassInstance") -> None:
    """Write the design of a study or a suite as JSON."""
    contents = {"format": FORMAT, "rules_version": RULES_VERSION, **dataclasses.asdict(plan)}
    OwnedFolder(path.parent, "study").write(path, json_bytes(contents))


@contextmanager
def reading_plan(path: Path) -> Iterator[dict[str, Any]]:
    """Gives what `write_plan` wrote, and refuses the file if the block cannot make sense of that."""
    contents = read_json(path)
    check_format(contents.pop("format", None), path)
    try:
        yield contents
    except (TypeError, KeyError, ValueError, AttributeError):
        raise UserError(f"{path} was not written by shiftzoo, or was edited. Restore it.") from None


def runs_of(method: str) -> Path:
    """The folder of the method's runs, relative to the study's."""
    return Path("runs", slug(method))


def slug(name: str) -> str:
    """A safe file name, different for different names even where letter case is ignored."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:30]
    return f"{readable}-{digest(name.encode(errors='replace'))[:6]}".lstrip("-")
