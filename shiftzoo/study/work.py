"""A task, as a worker does it: as a stack where that works, and otherwise one run after another."""

import dataclasses
import functools
import gc
import json
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.config import Config
from shiftzoo.core.errors import Interrupted, ShiftzooWarning, UserError
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.settings import Supplied
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.datasets.tables import table_dataset
from shiftzoo.data.folds import with_fold
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.store import digest
from shiftzoo.learners.catalog import learner_class, learner_for
from shiftzoo.learners.run import run
from shiftzoo.runs.console import Console
from shiftzoo.runs.files import is_out_of_space
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.runs.settings import Settings
from shiftzoo.study.archive import Trial, add_part
from shiftzoo.study.design import FRESH, NO_FOLD, REFIT, Design, Job, Task, common_settings, method_settings
from shiftzoo.study.outcomes import blend_inputs, record, recording_failure, results_of, unfinished
from shiftzoo.training.fit_result import FitResult
from shiftzoo.training.observer import Observer
from shiftzoo.training.run_writer import RunWriter
from shiftzoo.training.settings import overlay, with_defaults
from shiftzoo.training.stacked.merging import Unstackable

CHECKPOINT_SECONDS = 60
LONG_RUN_SECONDS = 3
"""A run's parts refer to each other, so only a collection frees its network. Short runs are small, and do without."""
UNSTORED_SECONDS = 10
"""How long a task's finished runs may wait to be stored together. A worker that is killed loses them."""
Data = Dataset | pd.DataFrame
"""What a worker is handed in place of a file: a fit's dataset, or a comparison's rows."""
_received: Data | None = None


def execute_task(design: Design, folder: Path, task: Task) -> None:
    """Run the unfinished jobs of `task`. Whatever goes wrong is recorded, but for an interruption or a full disk."""
    worker = _Worker(design, folder)
    try:
        reasons = worker.fit_stack(task) if len(task) > 1 and _stacks(design, task[0]) else dict.fromkeys(task, "")
        for job in unfinished(folder, reasons):
            start = time.monotonic()
            worker.fit_alone(job, reasons[job])
            if time.monotonic() - start >= LONG_RUN_SECONDS:
                gc.collect()
            if time.monotonic() - worker.stored_at >= UNSTORED_SECONDS:
                worker.store()
    finally:
        worker.store()


def _stacks(design: Design, job: Job) -> bool:
    algorithms(design.settings.get("plugin", ()))
    return learner_class(design.settings | design.methods[job.method]).stacks


class _Worker:
    """Fits jobs of one method and split. Each becomes a run's folder, or a row that waits for `store`."""

    def __init__(self, design: Design, folder: Path) -> None:
        self.design, self.folder = design, folder
        self.rows: list[Trial] = []
        self.stored_at = time.monotonic()
        self._of_any_seed: dict[str, Trial] = {}
        """By their drawn settings, the rows of a learner that ignores its seed."""

    def store(self) -> None:
        """Move the rows to the study's archive, and delete the checkpoints that they have outdated."""
        rows, self.rows, self.stored_at = self.rows, [], time.monotonic()
        if rows:
            add_part(self.folder, rows)
        for row in rows:
            OwnedFolder(self.folder / row.job.path).remove_tree()

    def fit_alone(self, job: Job, alone_because: str) -> None:
        """Fit or resume `job`, and record how it ended."""
        details: dict[str, Any] = {"settings": {}} | ({"alone_because": alone_because} if alone_because else {})
        with recording_failure(self.folder, job, details):
            dataset, own = dataset_of(self.design, job), RunFolder(self.folder / job.path)
            given, drawn = run_settings(self.design, job, dataset)
            details["settings"] = drawn
            if job.fold == REFIT:
                given = self._for_refit(job, given, dataset)
            wait_for(own)
            if self.design.gets_folder(job):
                start = "resume" if _can_resume(own) else "overwrite"
                run(given | {"log_dir": str(own.path), start: True}, Console(quiet=True), dataset=dataset)
                record(self.folder, job, "completed", **details)
            elif same := self._of_any_seed.get(repr(drawn)):
                self.rows.append(same._replace(job=job))
            else:
                learner, observer = learner_for(given), Observer(folder=own)
                self._add_row(job, details, lambda: learner.fit(dataset, observer), observer.console)
                if learner.ignores_seed:
                    self._of_any_seed[repr(drawn)] = self.rows[-1]

    def fit_stack(self, task: Task) -> dict[Job, str]:
        """Fit the unfinished jobs of `task` as one. Returns why each of those that are left has to be fitted alone."""
        due = unfinished(self.folder, task)
        if not due:
            return {}
        with_logs, without_logs = checkpoint_folders(self.folder, task)
        checkpoints = with_logs if self.design.gets_folder(task[0]) else without_logs
        try:
            reasons = self._fit_stack(task, due, checkpoints)
            self.store()
        except Interrupted:
            raise KeyboardInterrupt from None
        except OSError as error:  # not the stack's fault, so the next call takes it up from its checkpoint
            if is_out_of_space(error):
                raise
            for job in unfinished(self.folder, task):
                record(self.folder, job, "crashed", reason=f"{type(error).__name__}: {error}", settings={})
            return {}
        except Exception as error:  # if the fault is a run's own, that run will meet it alone, and say so
            self.store()
            reasons = dict.fromkeys(task, _reason(error))
        gc.collect()  # its runs refer to each other, and would otherwise linger beside the next stack's
        OwnedFolder(checkpoints).remove_all()
        return reasons

    def _fit_stack(self, task: Task, due: list[Job], checkpoints: Path) -> dict[Job, str]:
        dataset, reasons = dataset_of(self.design, task[0]), {}
        learners, observers, drawn = [], [], []
        for job in task:
            given, own = run_settings(self.design, job, dataset)
            folder = RunFolder(self.folder / job.path)
            learner = learner_for(given | {"log_dir": str(folder.path), "overwrite": True})
            learners.append(learner)
            observers.append(
                RunWriter(folder, Console(quiet=True), learner.settings) if self.design.gets_folder(job) else Observer()
            )
            drawn.append(own)
        for member in learner.fit_stacked(learners, dataset, observers, checkpoints, [job in due for job in task]):
            job, observer = task[member.position], observers[member.position]
            if member.fitted is None:
                reasons[job] = member.alone_because
                continue
            details = {"settings": drawn[member.position], "stacked_with": member.n_others}
            with recording_failure(self.folder, job, details):
                if isinstance(observer, RunWriter):
                    wait_for(observer.folder)
                    with observer.folder.locked(), observer.console.showing_warnings():
                        observer.write(member.fitted)
                    record(self.folder, job, "completed", **details)
                else:
                    self._add_row(job, details, member.fitted, observer.console)
        return reasons

    def _add_row(self, job: Job, details: dict[str, Any], fit: Callable[[], FitResult], console: Console) -> None:
        with console.showing_warnings():
            fitted = fit()
            results = blend_inputs(fitted, job, console.warnings) if self.design.refits else None
        self.rows.append(Trial(job, details, fitted.history, results))

    def _for_refit(self, job: Job, given: Settings, dataset: Dataset) -> Settings:
        """The settings `given`, with the length and whatever else the trial's folds have found."""
        folds = [results_of(self.folder, fold) for fold in self.design.folds_of(job)]
        growth = len(dataset.splits["train"]) / statistics.median(fold["n_rows"] for fold in folds)
        return overlay(given, learner_for(given).refit_settings([fold["summary"] for fold in folds], growth))


def _can_resume(folder: RunFolder) -> bool:
    """Whether the folder has a run with a whole checkpoint. Otherwise the run starts again, to the same result."""
    try:
        return folder.last.exists() and bool(folder.stored_config() and folder.latest_checkpoint())
    except UserError:
        return False


def dataset_of(design: Design, job: Job) -> Dataset:
    """The data, split as `job` needs it."""
    dataset = _read(design, job)
    is_as_planned = design.refits or (not job.val_domain and job.fold == NO_FOLD)
    if is_as_planned and dataset.fingerprint() != design.fingerprints[job.domain]:
        raise RuntimeError("the data has changed since the study began")
    return with_fold(with_defaults(_data_settings(design, job)), dataset) if job.fold > REFIT else dataset


def receive(data: Data | None) -> None:
    """From now on use `data`, in place of reading the study's files."""
    global _received
    _received = data


def forget_data() -> None:
    """Free the datasets that this process has read for a study."""
    _loaded.cache_clear()


def load_split(config: Config, frame: pd.DataFrame | None) -> Dataset:
    """The dataset that `config` describes. Its rows are those of `frame`, if the study was given one."""
    if frame is not None:
        supplied = Supplied(lambda settings: table_dataset(settings, frame_table(frame, settings)))
        config = dataclasses.replace(config, dataset=FROM_PYTHON, supplied=supplied)
    return load_dataset(config)


def run_settings(design: Design, job: Job, dataset: Dataset) -> tuple[Settings, Settings]:
    """All of a job's settings but its folder, and those of them that its trial drew."""
    algorithms(design.settings.get("plugin", ()))
    chosen = method_settings(_data_settings(design, job), design.methods[job.method])
    # However many workers there are, each has one thread, since the number of threads can change a result.
    # The settings may also name the worker's GPU, which only a network takes.
    learner = learner_for(learner_class(chosen).applicable({"n_threads": 1} | chosen))
    drawn, final = learner.draw(job.trial, design.settings.get("seed", 0), dataset), job.seed >= FRESH
    lean = {"save_best": final, "save_pred": final, "save_last": False, "checkpoint_seconds": CHECKPOINT_SECONDS}
    own: Settings = {"seed": design.seed_of(job), "keep_history": True, "eval_splits": ["test"]}
    if design.settings.get("protocol") == "domainbed" and "oracle_val" in dataset.splits:
        own["eval_splits"].append("oracle_val")
    if job.fold > REFIT:
        own["eval_splits"] = ["ood_val"]
    elif job.fold == REFIT:
        own["eval_splits"], lean["save_best"] = ["train"], True
    return learner.applicable(lean) | learner.settings | drawn | own, drawn


def wait_for(folder: RunFolder) -> None:
    """A worker of a study that was just killed may hold a run's folder a moment longer."""
    for _ in range(20 if folder.path.exists() else 0):
        try:
            with folder.locked():
                return
        except UserError:
            time.sleep(0.25)


def _data_settings(design: Design, job: Job) -> Settings:
    return common_settings(design.settings, job.domain, job.val_domain) | ({"fold": job.fold} if job.fold >= 0 else {})


def _read(design: Design, job: Job) -> Dataset:
    """For a fold, the data is not split yet, so that all folds share one reading."""
    if isinstance(_received, Dataset):
        return _received
    settings = _data_settings(design, dataclasses.replace(job, fold=min(job.fold, REFIT)))
    return _loaded(json.dumps(settings), design.fingerprints[job.domain])


@functools.lru_cache(maxsize=2)
def _loaded(settings: str, fingerprint: str) -> Dataset:
    """Jobs come in the order of their splits, so a worker reads each once."""
    config = with_defaults(json.loads(settings))
    frame = _received if isinstance(_received, pd.DataFrame) else None
    with warnings.catch_warnings(action="ignore", category=ShiftzooWarning):  # the plan gave them
        return load_split(config, frame)


def saved_at(folder: Path, task: Task) -> int:
    """When a checkpoint of the task was last written, or 0."""
    paths = [path for place in checkpoint_folders(folder, task) for path in place.glob("*.safetensors")]
    paths += [RunFolder(folder / job.path).last for job in task]
    return max((path.stat().st_mtime_ns for path in paths if path.exists()), default=0)


def checkpoint_folders(folder: Path, task: Task) -> tuple[Path, Path]:
    """Where a stack saves its checkpoints: with the runs' logs if they get folders, and without."""
    fold = "" if task[0].fold == NO_FOLD else task[0].fold
    name = digest(f"{task!r}{fold}".encode(errors="replace"))[:16]
    return folder / "stacks" / name, folder / "stacks" / f"{name}-rows"


def _reason(error: Exception) -> str:
    first_line = str(error).partition("\n")[0][:200]
    return first_line if isinstance(error, Unstackable) else f"stacking it raised {type(error).__name__}: {first_line}"
