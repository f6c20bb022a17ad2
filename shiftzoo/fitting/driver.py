"""A fit from start to end: the folds of each candidate, its refit, and the blend of them all."""

import dataclasses
import time
from pathlib import Path

from shiftzoo.core.errors import UserError
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.settings import Supplied
from shiftzoo.fitting.assembly import assemble, refit_jobs
from shiftzoo.fitting.candidates import REFERENCES
from shiftzoo.fitting.planning import Plan, plan_fit
from shiftzoo.learners.catalog import learner_for
from shiftzoo.options import FitOptions
from shiftzoo.runs.console import Console
from shiftzoo.runs.display import suggested_flags
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.settings import Settings
from shiftzoo.runs.sources import refuse_inputs_among_outputs
from shiftzoo.study.design import Design, Job
from shiftzoo.study.driver import launcher_for, run_jobs
from shiftzoo.study.launchers import Launcher
from shiftzoo.study.outcomes import archive_runs, discard_damaged, outcome_of, unfinished
from shiftzoo.study.planning import check_unchanged, stored_design
from shiftzoo.study.pool import Pool

CELLS_FOR_ONE_WORKER = 25_000_000
"""Each worker may copy the rows. A larger table gets only one, unless `--n_workers` asks for more."""
CLOSING_SECONDS, ROWS_PER_SECOND = 3.0, 20_000
"""What a time limit keeps back for blending and for scoring all rows."""


def run_fit(
    given: Settings,
    options: FitOptions,
    console: Console,
    supplied: Supplied | None = None,
    started: float | None = None,
) -> Path:
    """Fit the model that the settings `given` ask for, or what is left of it, and return its folder.

    The time limit counts from the `time.monotonic()` `started`.
    """
    started = started or time.monotonic()
    folder, overwrite = RunFolder(Path(given.get("log_dir") or "model").expanduser().absolute()), given.get("overwrite")
    settings = {name: value for name, value in given.items() if name not in ("log_dir", "resume", "overwrite")}
    with console.showing_warnings():
        earlier = _stored(folder, bool(overwrite))
        plan = plan_fit(settings, options, earlier, folder.study, supplied or Supplied())
        config = learner_for(plan.blend_settings).config
        refuse_inputs_among_outputs(folder, config)
        folder.check_free([*folder.needed_by(config, list(plan.dataset.splits)), folder.path / "report.html"])
        n_cells = len(plan.dataset.splits["train"]) * len(plan.dataset.preprocessing)
        if options.n_workers is None and options.launcher == "local" and n_cells > CELLS_FOR_ONE_WORKER:
            options = dataclasses.replace(options, n_workers=1)
        workers = launcher_for(plan.design, options)
        if config.dataset == FROM_PYTHON or plan.dataset.has_tabular_columns:
            workers.data = plan.dataset
        console.say(_description(plan))
        if options.dry_run:
            return folder.path
        deadline = None if options.time_limit is None else started + options.time_limit
        with folder.locked():
            check_unchanged(earlier, _stored(folder, bool(overwrite)), folder.path)
            if overwrite:
                with folder.replacement() as new:
                    _fit(plan, new, workers, deadline, console, overwrite=True)
                console.write_to(folder.log)
            else:
                _fit(plan, folder, workers, deadline, console, overwrite=False)
    return folder.path


def _fit(
    plan: Plan, folder: RunFolder, workers: Launcher, deadline: float | None, console: Console, overwrite: bool
) -> None:
    """Run what is left of the plan's study in `folder`, and write the blend there."""
    plan.design.save(folder.study)
    with Pool(plan.design, folder.study, workers) as pool:
        candidates = list(refit_jobs(plan.design).values())
        if deadline is None:
            _search(pool, candidates[::-1], console)  # the slowest first, so that no worker idles at the end
        else:
            _search(pool, candidates[: len(REFERENCES)], console)
            workers.deadline = deadline - CLOSING_SECONDS - len(plan.dataset.splits["train"]) / ROWS_PER_SECOND
            _search(pool, candidates[len(REFERENCES) :], console)
    assemble(plan, folder.study, folder, console, overwrite)
    archive_runs(folder.study)  # afterwards, since a run's results are slower to read from the archive


def _stored(folder: RunFolder, overwrite: bool) -> Design | None:
    """The design that is to be continued. Refuses a folder that holds other work."""
    folder.recover()
    if (folder.path / "study.json").exists():
        raise UserError(f"{folder.path} holds a study. Choose another --log_dir.")
    earlier = stored_design(folder.study, refits=True)
    if overwrite:
        return None
    if earlier is None or folder.made_by() != "fit":
        folder.check_unused("fit")
    return earlier


def _search(pool: Pool, candidates: list[Job], console: Console) -> None:
    """Run the folds of each of the refits `candidates`, and then the refit."""
    design, study = pool.design, pool.folder
    discard_damaged(study, candidates)
    waiting = unfinished(study, candidates)

    def ready() -> list[Job]:
        jobs = [
            queued
            for queued in waiting
            if all(outcome_of(study, f)["status"] == "completed" for f in design.folds_of(queued))
        ]
        waiting[:] = [job for job in waiting if job not in jobs]
        return jobs

    folds = unfinished(study, [fold for job in candidates for fold in design.folds_of(job)])
    run_jobs(pool, ready() + folds, dict.fromkeys(design.methods, 1), "Fitting", console, ready, len(waiting))


def _description(plan: Plan) -> str:
    design, splits = plan.design, plan.dataset.splits
    tests = [f"{len(rows):,} set aside as {split}" for split, rows in splits.items() if split not in ("train", "val")]
    lines = [", and ".join([f"Rows: {len(splits['train']):,} to learn from", *tests])]
    if featurizer := design.settings.get("featurizer"):
        lines.append(f"Inputs: the features of {featurizer}")
    searched = f", with {design.n_trials} settings each" if design.n_trials > 1 else ""
    lines.append(f"Models: {', '.join(design.methods)}{searched}")
    lines += [f"Left out, {name}: {why}" for name, why in design.left_out.items()]
    goal = f"the best {plan.headline.title}"
    if rule := plan.dataset.decide:
        goal = f"{'the best probabilities' if plan.headline.judges_decisions else goal} and a threshold for {rule}"
    lines.append(f"Goal: {goal}, judged on {plan.folds.sentence()}")
    lines += suggested_flags(plan.like_domains)
    return "\n".join(lines)
