"""How each job of a study ended, and what it gave: from its row of the archive, or else from its folder."""

import functools
import json
import linecache
import math
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shiftzoo.core.errors import Interrupted, RunFailed, UserError, warn
from shiftzoo.predictors.base import Predictor
from shiftzoo.runs.checkpoint import DamagedCheckpoint, load_checkpoint, read_checkpoint
from shiftzoo.runs.files import Stamp, is_out_of_space, json_bytes, json_if_whole, stamp_of
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.study.archive import ROW_ONLY, Trial, parts_of, rewrite_table, row_of
from shiftzoo.study.design import NO_FOLD, REFIT, Job, runs_of
from shiftzoo.training.fit_result import FitResult, History
from shiftzoo.training.run_writer import fold_predictions


def outcome_of(folder: Path, job: Job) -> dict[str, Any]:
    """What was recorded. The status is missing if nothing was, and damaged if the job's results cannot be read."""
    if row := row_of(folder, job):
        return dict(json.loads(row.outcome))
    run = RunFolder(folder / job.path)
    path = run.path / "outcome.json"
    if not path.exists():
        return {"status": "missing", "reason": "It has not been run."}
    outcome = json_if_whole(path)
    if "status" not in outcome:
        return _damaged(path)
    if outcome["status"] == "completed":
        for path in [run.history, run.config] if run.config.exists() else [run.history]:
            if not _is_whole(path.absolute(), stamp_of(path)):
                return _damaged(path)
    return outcome


def status_of(folder: Path, job: Job) -> str:
    """One of completed, failed, crashed, missing and damaged."""
    return str(outcome_of(folder, job)["status"])


def history_of(folder: Path, job: Job) -> History:
    """The evaluations of a job that has completed, each with its epoch, its val scores and its test predictions."""
    if row := row_of(folder, job):
        return row.whole_history()
    return list(load_checkpoint(RunFolder(folder / job.path).history)["history"])


def val_scores_of(folder: Path, job: Job, metric: str) -> list[float]:
    """The `metric` at each evaluation of a job that has completed: on its validation rows, or on those of its fold."""
    split = "val" if job.fold == NO_FOLD else "ood_val"
    if row := row_of(folder, job):
        return [entry[split].get(metric, math.nan) for entry in json.loads(row.history)]
    path = RunFolder(folder.absolute() / job.path).history
    return _scores_in(path, stamp_of(path), split, metric)


def results_of(folder: Path, job: Job) -> dict[str, Any]:
    """For a completed job of a fit, what `blend_inputs` gave."""
    if row := row_of(folder, job):
        return read_checkpoint(row.read("results"), row.file)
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


def archive_runs(folder: Path, jobs: Iterable[Job] = ()) -> None:
    """Move the study's parts into its table, and those of `jobs` that have completed, whose folders then go."""
    done = [job for job in jobs if (folder / job.path).exists() and status_of(folder, job) == "completed"]
    new = [job for job in done if not row_of(folder, job)]
    if new or parts_of(folder):
        rewrite_table(folder, (Trial(job, outcome_of(folder, job), history_of(folder, job)) for job in new))
    for job in done:
        OwnedFolder(folder / job.path).remove_tree()


def unfinished(folder: Path, jobs: Iterable[Job]) -> list[Job]:
    """Those of `jobs` that are still to be run. One that crashed is, but one that failed would only fail again."""
    return [job for job in jobs if status_of(folder, job) not in ("completed", "failed")]


def folders_with_history(folder: Path, method: str) -> list[RunFolder]:
    """Those of the method's runs that have their results in a folder of their own."""
    return [RunFolder(path.parent) for path in (folder / runs_of(method)).glob("*/*/history.*")]


def discard_damaged(folder: Path, jobs: Iterable[Job]) -> None:
    """Name each of these jobs whose results cannot be read, and delete what is left of them."""
    for job in jobs:
        outcome = outcome_of(folder, job)
        if outcome["status"] == "damaged":
            run = RunFolder(folder / job.path)
            run.check_free([run.path / "outcome.json", run.history, run.config])
            warn(f"{outcome['reason']} That run is done again.")
            run.remove(run.owned("study", "run"))


def discard_earlier_baselines(folder: Path, jobs: Iterable[Job]) -> bool:
    """Delete the results that scikit-learn gave for the methods of `jobs`, so that no row mixes two models.

    Earlier releases fitted baselines that way, and left no `config.json`. Returns whether there were any.
    """
    earlier = [
        run
        for method in {job.method for job in jobs}
        for run in folders_with_history(folder, method)
        if not (run.config.exists() or json_if_whole(run.path / "outcome.json").get(ROW_ONLY))
    ]
    for run in earlier:
        run.remove(run.owned("study", "run"))
    if earlier:
        warn(f"{len(earlier):,} runs of baselines came from an earlier release's models, so they are done again.")
    return bool(earlier)


def record(folder: Path, job: Job, status: str, **details: Any) -> None:
    """Write the job's `outcome.json`, with its `status` and any `details`."""
    own = OwnedFolder(folder / job.path, "study")
    own.write(own.path / "outcome.json", json_bytes({"status": status, **details}))


@contextmanager
def recording_failure(folder: Path, job: Job, details: dict[str, Any]) -> Iterator[None]:
    """If the block raises an error, record that as how the job ended.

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


@functools.lru_cache(maxsize=10_000)
def _scores_in(path: Path, stamp: Stamp | None, split: str, metric: str) -> list[float]:
    """Kept, since the report asks for them again."""
    return [entry[split].get(metric, math.nan) for entry in load_checkpoint(path)["history"]]


@functools.lru_cache(maxsize=100_000)
def _is_whole(path: Path, stamp: Stamp | None) -> bool:
    try:
        return bool(json_if_whole(path) if path.suffix == ".json" else load_checkpoint(path))
    except DamagedCheckpoint:
        return False
