"""How each job of a study ended, and what it gave: from its row of the archive, or else from its folder."""

import functools
import linecache
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shiftzoo.core.errors import Interrupted, RunFailed, UserError, warn
from shiftzoo.predictors.base import Predictor
from shiftzoo.runs.checkpoint import DamagedCheckpoint, load_checkpoint
from shiftzoo.runs.files import is_out_of_space, json_bytes, json_if_whole
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.study.archive import Archive, Trial
from shiftzoo.study.design import REFIT, Job, slug
from shiftzoo.training.fit_result import FitResult, History
from shiftzoo.training.run_writer import fold_predictions

ROW_ONLY = "history_alone"
"""Marks the outcome of a run of which nothing but the history is kept."""
FINAL = ("completed", "failed")
"""A run that failed would fail again. One that crashed is tried again by the next call."""


def outcome_of(folder: Path, job: Job) -> dict[str, Any]:
    """What was recorded. The status is missing if nothing was, and damaged if the job's results cannot be read."""
    if job in (archive := Archive(folder)):
        return archive.outcome(job)
    run = RunFolder(folder / job.path)
    if not (path := run.path / "outcome.json").exists():
        return {"status": "missing", "reason": "It has not been run."}
    outcome = json_if_whole(path)
    if "status" not in outcome:
        return _damaged(path)
    if outcome["status"] == "completed":
        for path in (run.history, *([run.config] if run.config.exists() else [])):
            if not (path.exists() and _is_whole(path.absolute(), (it := path.stat()).st_size, it.st_mtime_ns)):
                return _damaged(path)
    return outcome


def history_of(folder: Path, job: Job) -> History:
    """The evaluations of a job that has completed, each with its epoch, its val scores and its test predictions."""
    if job in (archive := Archive(folder)):
        return archive.history(job)
    return list(load_checkpoint(RunFolder(folder / job.path).history)["history"])


def results_of(folder: Path, job: Job) -> dict[str, Any]:
    """For a completed job of a fit, what `blend_inputs` gave."""
    if job in (archive := Archive(folder)):
        return archive.results(job)
    run = RunFolder(folder / job.path)
    if job.fold == REFIT:
        return {"summary": run.stored_summary(), "predictor": Predictor.load(run.path, "cpu").arguments()}
    n_rows = int(load_checkpoint(run.schema)["splits"]["train"][1].sum())
    return load_checkpoint(run.history) | {"summary": run.stored_summary(), "n_rows": n_rows}


def blend_inputs(fitted: FitResult, job: Job, warnings: list[str]) -> dict[str, Any]:
    """What a fit needs of one of its trials: a refit's predictor, or a fold's predictions and its size."""
    summary = {
        "best_epoch": fitted.summary["best_epoch"],
        "found": fitted.summary.get("found", {}),
        "warnings": warnings,
    }
    if job.fold == REFIT:
        return {"summary": summary, "predictor": fitted.predictor.arguments()}
    return fold_predictions(fitted) | {"summary": summary, "n_rows": len(fitted.setup.source.splits["train"])}


def archive_runs(folder: Path, jobs: Iterable[Job]) -> None:
    """Move those of `jobs` that have completed into the study's table, and delete their folders' files."""
    jobs, archive = [job for job in jobs if (folder / job.path).exists()], Archive(folder)
    done = [job for job in jobs if outcome_of(folder, job)["status"] == "completed"]
    if (new := [job for job in done if job not in archive]) or archive.has_parts():
        whole = (Trial(job, outcome_of(folder, job) | {ROW_ONLY: True}, history_of(folder, job)) for job in new)
        archive.rewrite(lambda run: True, whole)
    for job in done:
        OwnedFolder(folder / job.path).remove_tree()


def unfinished(folder: Path, jobs: Iterable[Job]) -> list[Job]:
    """Those of `jobs` that have neither completed nor failed for good."""
    return [job for job in jobs if outcome_of(folder, job)["status"] not in FINAL]


def discard_damaged(folder: Path, jobs: Iterable[Job]) -> None:
    """Name each of these jobs whose results cannot be read, and delete what is left of them."""
    for job in jobs:
        if (outcome := outcome_of(folder, job))["status"] == "damaged":
            run = RunFolder(folder / job.path)
            run.check_free([run.path / "outcome.json", run.history, run.config])
            warn(f"{outcome['reason']} That run is done again.")
            run.remove([*run.owned("study"), *run.files()])


def discard_earlier_baselines(folder: Path, jobs: Iterable[Job]) -> bool:
    """Delete the results that scikit-learn gave for the methods of `jobs`, so that no row mixes two models.

    Earlier releases fitted baselines that way, and left no `config.json`. Returns whether there were any.
    """
    histories = (
        path for method in {job.method for job in jobs} for path in folder.glob(f"runs/{slug(method)}/*/*/history.*")
    )
    earlier = [run for path in histories if not (run := RunFolder(path.parent)).config.exists()]
    earlier = [run for run in earlier if not json_if_whole(run.path / "outcome.json").get(ROW_ONLY)]
    for run in earlier:
        run.remove([*run.owned("study"), *run.files()])
    if earlier:
        warn(f"{len(earlier):,} runs of baselines came from an earlier release's models, so they are done again.")
    return bool(earlier)


def record(folder: Path, job: Job, status: str, **details: Any) -> None:
    """Write the job's `outcome.json`, with its `status` and any `details`."""
    own = OwnedFolder(folder / job.path, "study")
    own.write(own.path / "outcome.json", json_bytes({"status": status, **details}))


@contextmanager
def recording(folder: Path, job: Job, details: dict[str, Any]) -> Iterator[None]:
    """Record how the job ends, unless it is bound for the archive.

    An interruption and a full disk are raised: they say nothing of the job, and no result may be made without it.
    """
    try:
        yield
    except Interrupted:
        raise KeyboardInterrupt from None
    except (RunFailed, UserError) as error:
        record(folder, job, "failed" if isinstance(error, RunFailed) else "crashed", reason=str(error), **details)
    except Exception as error:
        if is_out_of_space(error):
            raise
        record(folder, job, "crashed", reason=_described(error), **details)
    else:
        if not details.get(ROW_ONLY):
            record(folder, job, "completed", **details)


def _described(error: Exception) -> str:
    """The exception, and the last line that it passed in the user's own code, such as a plugin or a network."""
    text = f"{type(error).__name__}: {error}"
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        module, path = frame.f_globals.get("__name__", ""), Path(frame.f_code.co_filename)
        is_library = module.partition(".")[0] in {"shiftzoo", *sys.stdlib_module_names} or "site-packages" in path.parts
        if not is_library:
            return f"{text} ({path.name}, line {line}: {linecache.getline(str(path), line).strip()})"
    return text


def _damaged(path: Path) -> dict[str, Any]:
    return {"status": "damaged", "reason": f"{path} is damaged or gone."}


@functools.lru_cache(maxsize=100_000)
def _is_whole(path: Path, size: int, modified: int) -> bool:
    try:
        return bool(json_if_whole(path) if path.suffix == ".json" else load_checkpoint(path))
    except DamagedCheckpoint:
        return False
