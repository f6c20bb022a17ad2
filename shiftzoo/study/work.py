"""A task, as a worker does it: as a stack where that works, and otherwise one run after another."""

import contextlib
import dataclasses
import functools
import gc
import json
import statistics
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.config import Config
from shiftzoo.core.errors import ShiftzooWarning, UserError
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.settings import Supplied
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.datasets.tables import targeted
from shiftzoo.data.folds import with_fold
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.store import digest
from shiftzoo.learners.catalog import learner_class, learner_for
from shiftzoo.learners.repeats import sharing_fits
from shiftzoo.learners.run import run
from shiftzoo.runs.checkpoint import load_checkpoint
from shiftzoo.runs.console import Console
from shiftzoo.runs.files import is_out_of_space
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.runs.settings import Settings
from shiftzoo.study.archive import Archive, Kept
from shiftzoo.study.design import FRESH, NO_FOLD, REFIT, Design, Job, Task, common_settings, method_settings
from shiftzoo.study.outcomes import HISTORY_ALONE, record, recording, unfinished
from shiftzoo.training.settings import overlay, with_defaults
from shiftzoo.training.stacked.merging import Unstackable
from shiftzoo.training.trainer import Interrupted

CHECKPOINT_SECONDS = 60
LONG_RUN_SECONDS = 3
"""A run's parts refer to each other, so only a collection frees its network. Short runs are small, and do without."""
UNSTORED_SECONDS = 10
"""How long a task's finished runs may wait to be stored together. A worker that is killed loses them."""
ONE_THREAD: Settings = {"n_threads": 1}
"""For every worker, however many there are, since the number of threads can change a result."""
Data = tuple[Dataset, str | None] | pd.DataFrame
"""What a worker is handed in place of a file: a fit's dataset with its domain's column, or a comparison's rows."""
_RECEIVED: list[Data] = []


def execute_task(design: Design, folder: Path, task: Task, hardware: Settings) -> None:
    """Run the unfinished jobs of `task`. Whatever goes wrong is recorded, but for an interruption or a full disk."""
    reasons: dict[Job, str] = {}
    if len(task) > 1 and _stacks(design, task[0]) and unfinished(folder, task):
        try:
            with _keeping(folder) as kept:
                reasons = _train_stacked(design, folder, task, hardware, kept)
        except Interrupted:
            raise KeyboardInterrupt from None
        except OSError as error:  # not the stack's fault, so the next call takes it up from its checkpoint
            if is_out_of_space(error):
                raise
            for job in unfinished(folder, task):
                record(folder, job, "crashed", reason=f"{type(error).__name__}: {error}", settings={})
            return
        except Exception as error:  # if the fault is a run's own, that run will meet it alone, and say so
            reasons = dict.fromkeys(task, _reason(error))
        gc.collect()  # its runs refer to each other, and would otherwise linger beside the next stack's
        OwnedFolder(checkpoints_of(folder, task)).remove_all()
    with sharing_fits() if len(task) > 1 else contextlib.nullcontext(), _keeping(folder) as kept:
        stored_at = time.monotonic()
        for job in unfinished(folder, task):
            start = time.monotonic()
            execute(design, folder, job, hardware, reasons.get(job), kept)
            if time.monotonic() - start >= LONG_RUN_SECONDS:
                gc.collect()
            if time.monotonic() - stored_at >= UNSTORED_SECONDS:
                _store(folder, kept)
                stored_at = time.monotonic()


def _stacks(design: Design, job: Job) -> bool:
    algorithms(design.settings.get("plugin", ()))
    return learner_class(design.settings | design.methods[job.method]).stacks


@contextlib.contextmanager
def _keeping(folder: Path) -> Iterator[list[Kept]]:
    """A list for runs of which only the history is kept. They are written together, even after an interruption."""
    kept: list[Kept] = []
    try:
        yield kept
    finally:
        _store(folder, kept)


def _store(folder: Path, kept: list[Kept]) -> None:
    """Move the runs in `kept` to the study's archive."""
    runs = [(job, {"status": "completed", **details}, history) for job, details, history in kept]
    kept.clear()
    if runs:
        Archive(folder).add_part(runs)


def execute(
    design: Design,
    folder: Path,
    job: Job,
    hardware: Settings,
    alone_because: str | None = None,
    kept: list[Kept] | None = None,
) -> None:
    """Train or resume the run of `job` in the study's `folder`, and record how it ended, or add it to `kept`."""
    details: dict[str, Any] = {"settings": {}} | ({"alone_because": alone_because} if alone_because else {})
    with recording(folder, job, details):
        dataset, own = dataset_of(design, job), RunFolder(folder / job.path)
        given, details["settings"] = run_settings(design, job, hardware)
        given = _for_refit(design, folder, job, given, dataset) if job.fold == REFIT else given
        wait_for(own)
        if kept is not None and design.keeps_history_alone(job) and not given.get("use_wandb"):
            with warnings.catch_warnings(action="ignore", category=ShiftzooWarning):  # there is no log to hold them
                history = learner_for(given).history_alone(dataset)
            if history is not None:
                details[HISTORY_ALONE] = True
                kept.append((job, details, history))
                return
        start = "resume" if _can_resume(own) else "overwrite"
        run(given | {"log_dir": str(own.path), start: True}, Console(quiet=True), dataset=dataset)


def _can_resume(folder: RunFolder) -> bool:
    """Otherwise the run starts again, which gives the same result."""
    try:
        return folder.last.exists() and bool(folder.stored_config() and folder.latest_checkpoint())
    except UserError:
        return False


def dataset_of(design: Design, job: Job) -> Dataset:
    """The data, split as `job` needs it."""
    dataset, _ = _read(design, job)
    is_as_planned = design.refits or (not job.val_domain and job.fold == NO_FOLD)
    if is_as_planned and dataset.fingerprint() != design.fingerprints[job.domain]:
        raise RuntimeError("the data has changed since the study began")
    return with_fold(with_defaults(_data_settings(design, job)), dataset) if job.fold > REFIT else dataset


def receive(data: Data | None) -> None:
    """From now on use `data`, in place of reading the study's files."""
    _RECEIVED[:] = [] if data is None else [data]


def forget_data() -> None:
    """Free the datasets that this process has read for a study."""
    _loaded.cache_clear()


def load_split(config: Config, frame: pd.DataFrame | None) -> Dataset:
    """The dataset that `config` describes. Its rows are those of `frame`, if the study was given one."""
    if frame is not None:
        supplied = Supplied(lambda settings: targeted(settings, frame_table(frame, settings)))
        config.fill_in(dataset=FROM_PYTHON, supplied=supplied)
    return load_dataset(config)


def run_settings(design: Design, job: Job, hardware: Settings) -> tuple[Settings, Settings]:
    """All of a job's settings but its folder, and those of them that its trial drew."""
    dataset, (_, column) = dataset_of(design, job), _read(design, job)
    algorithms(design.settings.get("plugin", ()))
    chosen = method_settings(_data_settings(design, job), design.methods[job.method])
    learner = learner_for(learner_class(chosen).applicable(hardware) | chosen)
    drawn, final = learner.draw(job.trial, design.settings.get("seed", 0), dataset), job.seed >= FRESH
    lean = {"save_best": final, "save_pred": final, "save_last": False, "checkpoint_seconds": CHECKPOINT_SECONDS}
    own: Settings = {"seed": design.seed_of(job), "keep_history": True, "eval_splits": ["test"]}
    if design.settings.get("protocol") == "domainbed" and "oracle_val" in dataset.splits:
        own["eval_splits"].append("oracle_val")
    own |= {"domain": column} if column else {}
    if job.fold > REFIT:
        own["eval_splits"] = ["ood_val"]
    elif job.fold == REFIT:
        own["eval_splits"], lean["save_best"] = ["train"], True
    return learner.applicable(lean) | learner.settings | drawn | own, drawn


def _for_refit(design: Design, folder: Path, job: Job, given: Settings, dataset: Dataset) -> Settings:
    """The settings `given`, with the length and whatever else the trial's folds have found."""
    runs = [RunFolder(folder / it.path) for it in design.folds_of(job)]
    sizes = [int(load_checkpoint(it.schema)["splits"]["train"][1].sum()) for it in runs]
    growth = len(dataset.splits["train"]) / statistics.median(sizes)
    return overlay(given, learner_for(given).refit_settings([it.stored_summary() for it in runs], growth))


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


def _read(design: Design, job: Job) -> tuple[Dataset, str | None]:
    """For a fold, the data is not split yet, so that all folds share one reading."""
    if _RECEIVED and isinstance(_RECEIVED[0], tuple):
        return _RECEIVED[0]
    settings = _data_settings(design, dataclasses.replace(job, fold=min(job.fold, REFIT)))
    return _loaded(json.dumps(settings), design.fingerprints[job.domain])


@functools.lru_cache(maxsize=2)
def _loaded(settings: str, fingerprint: str) -> tuple[Dataset, str | None]:
    """Jobs come in the order of their splits, so a worker reads each once. Reading may name the domain's column."""
    config = with_defaults(json.loads(settings))
    frame = next((data for data in _RECEIVED if isinstance(data, pd.DataFrame)), None)
    with warnings.catch_warnings(action="ignore", category=ShiftzooWarning):  # the plan gave them
        return load_split(config, frame), config.domain


def saved_at(folder: Path, task: Task) -> int:
    """When a checkpoint of the task was last written, or 0."""
    paths = [*checkpoints_of(folder, task).glob("*.safetensors"), *(RunFolder(folder / it.path).last for it in task)]
    return max((path.stat().st_mtime_ns for path in paths if path.exists()), default=0)


def checkpoints_of(folder: Path, task: Task) -> Path:
    """The folder that a stack resumes from."""
    fold = "" if task[0].fold == NO_FOLD else task[0].fold
    return folder / "stacks" / digest(f"{task!r}{fold}".encode(errors="replace"))[:16]


def _train_stacked(design: Design, folder: Path, task: Task, hardware: Settings, kept: list[Kept]) -> dict[Job, str]:
    """Returns why each of the runs that are left has to be trained alone."""
    given, drawn = zip(*(run_settings(design, job, hardware) for job in task), strict=True)
    own = ({"log_dir": str(folder / job.path), "overwrite": True} for job in task)
    learners, due = [learner_for(a | b) for a, b in zip(given, own, strict=True)], unfinished(folder, task)
    dataset, reasons = dataset_of(design, task[0]), {}
    checkpoints = checkpoints_of(folder, task)
    for member in learners[0].train_stacked(learners, dataset, checkpoints, [job in due for job in task]):
        job = task[member.position]
        if member.write is None:
            reasons[job] = str(member.alone_because)
            continue
        details = {"settings": drawn[member.position], "stacked_with": member.n_others}
        if design.keeps_history_alone(job) and member.history:
            kept.append((job, details | {HISTORY_ALONE: True}, member.history))
            continue
        wait_for(RunFolder(folder / job.path))
        with recording(folder, job, details):
            member.write()
    return reasons


def _reason(error: Exception) -> str:
    first_line = str(error).partition("\n")[0][:200]
    return first_line if isinstance(error, Unstackable) else f"stacking it raised {type(error).__name__}: {first_line}"
