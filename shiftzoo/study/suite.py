"""A comparison of several parts: datasets, DomainBed's repeats, single sources, or the cuts of a stream of times.

Each part is an ordinary study in a subfolder. In the tables, a cell is the mean over seeds and its standard error,
which does not count the luck of the test rows. `X` has no result, and `†` lacks some of its runs. Data with a test
split of its own gets the columns Average and Worst group. Squared errors get no mean over datasets.

Files:
    results.tex, results.md, report.html: Methods by held-out domains for each dataset, and then methods by datasets.
        The LaTeX is a whole document, and needs `booktabs` and `graphicx`.
    results.csv: Every score, in the columns `dataset`, `source`, `cut`, `test_domain`, `algorithm`, `seed`, `metric`,
        `value` and `selection`
    summary.csv: Each method's figure on each dataset
    suite.json: The parts, and what was asked for
"""

import dataclasses
import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.config import Config
from shiftzoo.core.errors import ShiftzooWarning, UserError, listing
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.catalog import find_dataset
from shiftzoo.learners.catalog import learner_class
from shiftzoo.options import StudyOptions
from shiftzoo.runs.console import Console
from shiftzoo.runs.migrations import upgraded_suite
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.runs.settings import Settings, without
from shiftzoo.study.design import common_settings, reading_plan, slug, write_plan
from shiftzoo.study.driver import REPORT_FILES, run_study
from shiftzoo.study.planning import check_unchanged, continued, domain_names, refuse_unless_empty, study_settings
from shiftzoo.study.work import load_split
from shiftzoo.training.settings import canonical, with_defaults

FILE = "suite.json"
DOMAINBED_TRIALS = 3
_OF_EVERY_PART = ("algorithms", "models", "n_trials", "n_seeds", "selection", "goal", "stack", "keep_runs")


@dataclass(frozen=True)
class Part:
    """One study of a suite."""

    dataset: str
    """Its title in the tables."""
    settings: Settings
    """Those in which it differs from the other parts."""
    source: str = ""
    """The one domain that it trains on."""
    cut: str = ""
    """In a stream, the first time that it tests on."""
    repeat: int | None = None
    """One of what DomainBed calls trials: a split, a search and a seed."""
    short_list: list[str] = dataclasses.field(default_factory=list)
    """In a stream, the methods to take if the user names none. Each cut alone might choose others."""

    @property
    def path(self) -> Path:
        """Its folder, relative to the suite's."""
        named = [f"from_{slug(name)}" for name in (self.source, self.cut) if name]
        return Path(slug(self.dataset), *named, *([f"repeat{self.repeat}"] if self.repeat is not None else []))

    def __str__(self) -> str:
        facts = {"trained on": self.source, "tested from": self.cut, "repeat": self.repeat}
        return ", ".join(
            [self.dataset, *(f"{words} {fact}" for words, fact in facts.items() if fact not in ("", None))]
        )


@dataclass(frozen=True)
class Suite:
    """What the user has asked for so far, and the parts that follow from it."""

    settings: Settings
    datasets: list[Settings]
    single_source: bool
    options: dict[str, Any]
    """Those of the `StudyOptions` that every part gets."""
    parts: list[Part]

    @classmethod
    def load(cls, folder: Path) -> "Suite":
        """The suite in `folder`."""
        with reading_plan(folder / FILE) as contents:
            contents["parts"] = [Part(**part) for part in contents["parts"]]
            return cls(**upgraded_suite(contents))


def run_comparison(given: Settings, options: StudyOptions, console: Console, frame: pd.DataFrame | None = None) -> Path:
    """Run what is left of a study or a suite, whichever is asked for, and return its folder."""
    folder = Path(given.get("log_dir") or "study").expanduser().absolute()
    given, datasets = without(given, "log_dir", "resume"), options.datasets  # it always resumes
    if given.get("more_files") and not _accepts(given, "more_files"):  # --dataset PACS VLCS
        datasets = [given.pop("dataset"), *given.pop("more_files"), *datasets]
    has_study, wants_parts = (folder / "study.json").exists(), datasets or options.single_source
    if has_study and wants_parts:
        raise UserError(f"{folder} holds a study of one dataset, which cannot gain parts. Choose another --log_dir.")
    if not (wants_parts or (folder / FILE).exists() or (given.get("protocol") and not has_study)):
        run_study(given, folder, options, console, frame)
        return folder
    earlier = _stored(folder)
    with console.showing_warnings():
        suite = _planned(given, datasets, options, earlier, folder, frame)

    def run_part(part: Part, shown: Console, dry_run: bool) -> None:
        own: dict[str, Any] = suite.options | {"dry_run": dry_run}
        own["algorithms"] = own["algorithms"] or part.short_list
        if part.repeat is not None:
            own["n_seeds"] = 1
        run_study(suite.settings | part.settings, folder / part.path, dataclasses.replace(options, **own), shown, frame)

    # Whatever a dataset refuses is refused before any of them trains.
    for _, (first, *others) in itertools.groupby(suite.parts, lambda part: part.dataset):
        shown = console if options.dry_run else Console(quiet=True)
        shown.say(f"\n{first}" + (f", and {len(others)} more like it" if others else ""))
        run_part(first, shown, dry_run=True)
    if options.dry_run:
        return folder
    owner = OwnedFolder(folder)
    owner.check_free(folder / name for name in (FILE, *REPORT_FILES))
    with owner.locked():
        check_unchanged(earlier, _stored(folder), folder)
        write_plan(folder / FILE, suite)
        for number, part in enumerate(suite.parts, start=1):
            console.say(f"\nPart {number} of {len(suite.parts)}: {part}")
            run_part(part, console, dry_run=False)
    return folder


def _accepts(given: Settings, setting: str) -> bool:
    """Whether the dataset that the settings `given` name takes this `setting`."""
    name = canonical(without(given, "hparams")).get("dataset", Config.dataset)
    return setting in find_dataset(name, bool(given.get("target") or given.get("labels"))).accepts


def _stored(folder: Path) -> Suite | None:
    """The suite in `folder`, if there is one. Refuses a folder that holds anything else."""
    if (folder / FILE).exists():
        return Suite.load(folder)
    refuse_unless_empty(folder)
    return None


def _planned(
    given: Settings,
    names: Sequence[str],
    options: StudyOptions,
    earlier: Suite | None,
    folder: Path,
    frame: pd.DataFrame | None,
) -> Suite:
    """The suite that extends the `earlier` one in `folder`."""
    if frame is not None and earlier is not None and earlier.datasets != [{"dataset": given["dataset"]}]:
        raise UserError(f"The comparison in {folder} is of files, so a DataFrame cannot join it. Save it to a file.")
    if names and ("dataset" in given or given.get("more_files")):
        raise UserError("--dataset and --datasets both name the data. Keep one.")
    names = [given["dataset"]] if "dataset" in given else names or ([Config.dataset] if earlier is None else [])
    settings = study_settings(without(given, "dataset"), None, folder)
    if earlier is not None:
        if options.single_source and not earlier.single_source:
            raise UserError(f"The comparison in {folder} is not one of single sources. Choose another --log_dir.")
        settings = continued(earlier.settings, settings, folder, "choose another --log_dir")
    of_place = {name: settings[name] for name in settings.keys() & {"root_dir", "protocol", "plugin"}}
    found = [without(canonical(of_place | {"dataset": name}), "protocol", "plugin") for name in names]
    datasets = _joined(earlier.datasets if earlier else [], found)
    titles = [Path(dataset["dataset"]).name for dataset in datasets]
    if len(set(titles)) < len(titles):
        raise UserError(f"Two of the datasets have one name: {listing(titles)}. Rename a file or a folder.")

    stored = earlier.options if earlier else {}
    shared = stored | {
        name: value for name, value in vars(options).items() if name in _OF_EVERY_PART and value is not None
    }
    shared |= {name: _joined(stored.get(name, []), shared[name]) for name in ("algorithms", "models")}
    suite = Suite(settings, datasets, options.single_source or bool(earlier and earlier.single_source), shared, [])
    return dataclasses.replace(suite, parts=[part for own in datasets for part in _parts(suite, own, frame)])


def _joined(old: Sequence[Any], new: Sequence[Any]) -> list[Any]:
    both = [*old, *new]
    return [item for i, item in enumerate(both) if item not in both[:i]]


def _parts(suite: Suite, own: Settings, frame: pd.DataFrame | None) -> list[Part]:
    """Those of the dataset that the settings `own` name."""
    settings, protocol = suite.settings | own, suite.settings.get("protocol")
    title = "DataFrame" if own["dataset"] == FROM_PYTHON else Path(own["dataset"]).name
    if suite.single_source:
        if "train_domains" in settings or protocol in ("eval_fix", "eval_stream"):
            raise UserError("--single_source chooses the domains to train on, so it does not go with these settings.")
        if not _accepts(settings, "train_domains"):
            raise UserError(f"{settings['dataset']} has splits of its own, so --single_source does not apply to it.")
        *_, sources = _loaded(settings | {"test_domains": []}, frame)
        parts = [Part(title, own | {"train_domains": [source]}, source=source) for source in sources]
    elif protocol == "eval_stream":
        parts = _cuts(settings, Part(title, own | {"protocol": "eval_fix"}), frame)
    else:
        parts = [Part(title, own)]
    if protocol != "domainbed":
        return parts
    repeats = []
    for part, repeat in itertools.product(parts, range(suite.options.get("n_seeds", DOMAINBED_TRIALS))):
        seeds = {name: settings.get(name, 0) + repeat for name in ("seed", "split_seed")}
        repeats.append(dataclasses.replace(part, settings=part.settings | seeds, repeat=repeat))
    return repeats


def _loaded(settings: Settings, frame: pd.DataFrame | None) -> tuple[Dataset, list[str], list[str]]:
    """The data, the names of its domains, and those among them that have training rows."""
    with warnings.catch_warnings(action="ignore", category=ShiftzooWarning):  # each part gives its own
        dataset = load_split(with_defaults(common_settings(settings)), frame)
    names = domain_names(dataset)
    if len(names) < 2:
        raise UserError(f"{Path(settings['dataset']).name} has no domains to take in turn. Name them with --domain.")
    codes = dataset.splits["train"].metadata[:, list(dataset.fields).index(dataset.domain_fields[0])]
    return dataset, names, [names[code] for code in np.unique(codes).tolist()]


def _cuts(settings: Settings, whole: Part, frame: pd.DataFrame | None) -> list[Part]:
    """A part for each time from `test_from` on, or else from the second, that has a whole horizon ahead of it."""
    if not settings.get("horizon"):
        raise UserError("--protocol eval_stream needs --horizon K, the number of later times to test each model on.")
    dataset, times, trained_on = _loaded(settings | whole.settings, frame)
    cuts = times[len(trained_on) if "test_from" in settings else 1 : max(0, len(times) - settings["horizon"] + 1)]
    if not cuts:
        raise UserError(f"The data has the times {listing(times)}, so no model has that many ahead. Lower --horizon.")
    usual = learner_class(settings).short_list(dataset)
    return [Part(whole.dataset, whole.settings | {"test_from": cut}, cut=cut, short_list=usual) for cut in cuts]
