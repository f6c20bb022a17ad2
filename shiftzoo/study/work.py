"""One job of a study, as a worker does it."""

import functools
import json
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from shiftzoo.algorithms.combination import flat_hparams, recipe_of
from shiftzoo.core.config import Config
from shiftzoo.core.errors import RunFailed, ShiftzooWarning, UserError
from shiftzoo.core.hparams import LogUniform
from shiftzoo.core.randomness import derive, stream
from shiftzoo.data.catalog import load_dataset
from shiftzoo.data.dataset import Dataset
from shiftzoo.study import baselines
from shiftzoo.study.design import FRESH, Design, Job, Task, common_settings
from shiftzoo.training.checkpoint import save_checkpoint
from shiftzoo.training.console import Console
from shiftzoo.training.context import steps_per_epoch
from shiftzoo.training.files import read_json, write_json
from shiftzoo.training.folder import RunFolder
from shiftzoo.training.run import run
from shiftzoo.training.settings import Settings, canonical, with_defaults
from shiftzoo.training.trainer import Interrupted

FINAL = ("completed", "failed")
"""A run that failed would fail again. One that crashed is tried again by the next call."""
CHECKPOINT_SECONDS = 60
ONE_THREAD: Settings = {"n_threads": 1}
"""For every worker, however many there are, since the number of threads can change a result."""


def outcome_of(folder: Path, job: Job) -> dict[str, Any]:
    path = folder / job.path / "outcome.json"
    return read_json(path) if path.exists() else {"status": "missing", "reason": "It has not been run."}


def unfinished(folder: Path, jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs if outcome_of(folder, job)["status"] not in FINAL]


def saved_at(folder: Path, task: Task) -> int:
    """When its checkpoint was written, or 0."""
    path = RunFolder(folder / task[0].path).last
    return path.stat().st_mtime_ns if path.exists() else 0


def record(folder: Path, job: Job, status: str, **details: Any) -> None:
    (folder / job.path).mkdir(parents=True, exist_ok=True)
    write_json(folder / job.path / "outcome.json", {"status": status, **details})


def execute_task(design: Design, folder: Path, task: Task, hardware: Settings) -> None:
    for job in unfinished(folder, task):
        execute(design, folder, job, hardware)


def execute(design: Design, folder: Path, job: Job, hardware: Settings) -> None:
    """Whatever goes wrong is recorded, and only an interruption is raised."""
    drawn: Settings = {}
    try:
        common = common_settings(design.settings)
        common |= {flag: [it] for flag, it in (("test_domains", job.domain), ("val_domains", job.val_domain)) if it}
        dataset, domain_column = _loaded(json.dumps(common), design.fingerprints[job.domain])
        if not job.val_domain and dataset.fingerprint() != design.fingerprints[job.domain]:
            raise RuntimeError("the data has changed since the study began")
        if job.method in baselines.BASELINES:
            drawn = baselines.drawn(job.method, job.trial, design.settings.get("seed", 0))
            history = baselines.history_of(job.method, drawn, design.seed_of(job), dataset)
            (folder / job.path).mkdir(parents=True, exist_ok=True)
            save_checkpoint(RunFolder(folder / job.path).history, {"history": history})
        else:
            given = canonical(hardware | common | design.methods[job.method])
            drawn = _drawn(design, given, job.trial, dataset)
            given |= drawn | {"seed": design.seed_of(job)} | ({"domain": domain_column} if domain_column else {})
            _train(given, folder / job.path, dataset, final=job.seed >= FRESH)
    except Interrupted:
        raise KeyboardInterrupt from None
    except (RunFailed, UserError) as error:
        record(folder, job, "failed" if isinstance(error, RunFailed) else "crashed", reason=str(error), settings=drawn)
    except Exception as error:
        record(folder, job, "crashed", reason=f"{type(error).__name__}: {error}", settings=drawn)
    else:
        record(folder, job, "completed", settings=drawn)


@functools.lru_cache(maxsize=2)
def _loaded(settings: str, fingerprint: str) -> tuple[Dataset, str | None]:
    """Jobs come in the order of their splits, so a worker reads each once. Reading may name the domain's column."""
    config = with_defaults(json.loads(settings))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ShiftzooWarning)  # the plan gave them
        return load_dataset(config), config.domain


def _drawn(design: Design, given: Settings, trial: int, dataset: Dataset) -> Settings:
    """Trial 0 has the defaults. The others draw what the user has not set, and all methods get the same rates."""
    config: Config = with_defaults(given)
    seed = derive(design.settings.get("seed", 0), "trial", trial)
    drawn: Settings = {"lr": config.lr, "weight_decay": config.weight_decay}
    if trial == 0:
        return drawn
    if "lr" not in given:
        drawn["lr"] *= LogUniform(0.1, 10).draw(stream(seed, "lr"))
    if "weight_decay" not in given:
        drawn["weight_decay"] = LogUniform(1e-6, 1e-2).draw(stream(seed, "weight_decay"))
    n_steps = config.n_steps or steps_per_epoch(config, dataset) * (config.n_epochs or 1)
    return drawn | {"hparams": flat_hparams(recipe_of(given).drawn(seed, n_steps, drawn["lr"]), config.algorithm)}


def _train(given: Settings, path: Path, dataset: Dataset, final: bool) -> None:
    folder = RunFolder(path)
    for _ in range(20):  # a worker of a study that was just killed may hold the folder a moment longer
        try:
            with folder.locked():
                break
        except UserError:
            time.sleep(0.25)
    resumes = folder.last.exists() and folder.config.exists()
    lean = {"save_best": final, "save_pred": final, "save_last": False, "checkpoint_seconds": CHECKPOINT_SECONDS}
    own = {
        "log_dir": str(path),
        "keep_history": True,
        "eval_splits": ["test"],
        "resume" if resumes else "overwrite": True,
    }
    run(lean | given | own, Console(quiet=True), dataset=dataset)
