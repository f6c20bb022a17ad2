"""A study from start to end: the search, and then the winners again on fresh seeds."""

import dataclasses
import importlib.metadata
import itertools
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from shiftzoo.algorithms.base.registry import PACKAGE, algorithms
from shiftzoo.core.errors import UserError, listing
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.data.datasets.catalog import DATASETS
from shiftzoo.learners.catalog import learner_class
from shiftzoo.options import StudyOptions, WorkerOptions
from shiftzoo.runs.console import Console
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.runs.settings import Settings
from shiftzoo.study import archive
from shiftzoo.study.changes import discard_runs, methods_to_retrain
from shiftzoo.study.design import WHOLE, Design, Job
from shiftzoo.study.goal import GOALS, WORST_GROUP
from shiftzoo.study.ground_truth import load_truths, save_truth
from shiftzoo.study.launchers import InProcess, Launcher, choose_launcher
from shiftzoo.study.methods import algorithms_in
from shiftzoo.study.outcomes import archive_runs, discard_damaged, discard_earlier_baselines, unfinished
from shiftzoo.study.planning import check_unchanged, plan, stored_design
from shiftzoo.study.pool import Pool
from shiftzoo.study.selection import RULES, Chooser
from shiftzoo.study.tasks import stack_sizes, tasks_for

N_PROGRESS_LINES = 10
REPORT_FILES = ("report.html", "results.md", "results.tex", "results.csv", "summary.csv")
"""What follows a study into its folder."""


def run_study(
    given: Settings, folder: Path, options: StudyOptions, console: Console, frame: pd.DataFrame | None
) -> None:
    """Plan the study in `folder` from the settings `given`, and run what is left of it.

    An option that is None takes the stored study's value, or else its default. A `frame` has the rows, if no file does.
    """
    earlier = stored_design(folder, refits=False)
    with console.showing_warnings() as warnings:
        design, datasets = plan(given, options, earlier, folder, frame)
    workers = launcher_for(design, options)
    workers.data = frame
    design = dataclasses.replace(design, warnings=warnings)
    stale = methods_to_retrain(earlier, design, folder, options.retrain) if earlier else []
    left = set(unfinished(folder, design.search()) if earlier else design.search())
    search = [job for job in design.search() if job in left or job.method in stale]
    console.say(_description(design, len(search)))
    if options.dry_run:
        return

    owner = OwnedFolder(folder, "study")
    own_files = ["study.json", "stacks.json", *REPORT_FILES, *([archive.FILE] if design.keep_runs == "winners" else [])]
    owner.check_free(folder / name for name in own_files)
    with owner.locked():
        check_unchanged(earlier, stored_design(folder, refits=False), folder)
        if earlier is None:  # a launcher adds files, and those alone would make the folder seem someone else's
            design.save(folder)
        with Pool(design, folder, workers) as pool, console.showing_warnings():
            discard_runs(folder, stale)  # only now, so that a launcher which refuses costs no run
            design.save(folder)
            for domain, dataset in datasets.items():
                save_truth(folder, domain, dataset)
            sizes = stack_sizes(design, datasets, workers.on_gpus)
            del datasets
            if discard_earlier_baselines(folder, search + unfinished(folder, _reported(design, folder))):
                search = unfinished(folder, design.search())
            run_jobs(pool, search, sizes, "Search", console)
            if design.keep_runs == "winners":
                kept = set(() if design.n_fresh else _reported(design, folder))
                archive_runs(folder, (job for job in design.search() if job not in kept))
            run_jobs(pool, unfinished(folder, _reported(design, folder)), sizes, "Winners on fresh seeds", console)


def _reported(design: Design, folder: Path) -> list[Job]:
    """The jobs that give the results of the winners so far: those on fresh seeds, if the design has any."""
    chooser, jobs = chooser_for(design, folder, design.selection), []
    for domain, method in itertools.product(design.domains, design.methods):
        if winner := chooser.winner(method, domain):
            jobs += chooser.jobs_of(method, domain, winner.trial, fresh=design.n_fresh > 0)
    return jobs


def chooser_for(design: Design, folder: Path, rule: str) -> Chooser:
    """The Chooser that applies `rule` to the study in `folder`. Only the oracle's is given test labels."""
    if rule != "oracle":
        return Chooser(design, folder, rule)
    truths = load_truths(folder, design.domains)
    worst = design.goal_under(rule) == WORST_GROUP
    return Chooser(design, folder, rule, lambda domain, predictions: truths[domain].merit(predictions, worst))


def launcher_for(design: Design, options: WorkerOptions) -> Launcher:
    """The launcher that `options` ask for, or this process if no other could run the design's methods."""
    name, device = options.launcher, design.settings.get("device", "auto") if _has_network(design) else "cpu"
    if name != "local" and design.settings.get("dataset") == FROM_PYTHON:
        raise UserError(f"The workers of {name} read the data themselves. Save it to a file, and give its path.")
    launcher = choose_launcher(name, options.launcher_kwargs, options.n_workers, device)
    if not _defined_here(design):
        return launcher
    if not isinstance(launcher, InProcess):
        raise UserError(
            f"A class that only this process has cannot run on --launcher {name}. Put it in a file, for --plugin."
        )
    return InProcess(0, device, {})


def _has_network(design: Design) -> bool:
    """Whether any method can use a GPU. If none can, the study gets a worker for each core."""
    methods = ({"device": "auto"} | design.settings | own for own in design.methods.values())
    return any("device" in learner_class(settings).applicable(settings) for settings in methods)


def _defined_here(design: Design) -> bool:
    """Whether a method or the dataset is code that only this process has, such as one from a notebook."""
    names = [name for method in design.methods.values() for name in algorithms_in(method)]
    classes: list[Any] = [algorithms()[name] for name in names]
    classes += map(learner_class, [design.settings, *design.methods.values()])
    dataset = design.settings.get("dataset", "")
    if dataset in DATASETS:
        classes.append(DATASETS[dataset].load)
    installed = [point.module for point in importlib.metadata.entry_points(group=PACKAGE)]
    modules = [getattr(kind, "func", kind).__module__ for kind in classes]  # a loader may be a partial
    return not all(module.startswith(("shiftzoo.", "shiftzoo_plugin_")) or module in installed for module in modules)


def run_jobs(
    pool: Pool,
    jobs: list[Job],
    sizes: dict[str, int],
    title: str,
    console: Console,
    then: Callable[[], list[Job]] = list,
    n_more: int = 0,
) -> None:
    """Run unfinished `jobs` in stacks of these `sizes`, and show the progress. `then` gives up to `n_more` others."""
    discard_damaged(pool.folder, jobs)
    shown, total = not console.quiet and sys.stderr.isatty(), len(jobs) + n_more
    # Runs that others wait for are of different models, and so say little of the time that is left.
    layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} runs, {elapsed}" if n_more else None
    with tqdm(
        desc=title, total=total, unit="run", disable=not shown, leave=False, smoothing=0, bar_format=layout
    ) as bar:
        start, done = time.monotonic(), itertools.count(1)

        def after_each() -> None:
            bar.update()
            n = next(done)
            if not shown and n < total and n % math.ceil(total / N_PROGRESS_LINES) == 0:
                left = tqdm.format_interval((time.monotonic() - start) / n * (total - n))
                console.say(
                    f"{title}: {n:,} of {total:,} runs" + ("" if n_more else f", about {left} left"), stderr=True
                )

        pool.run_tasks(tasks_for(pool.folder, jobs, sizes), after_each, then)


def _description(design: Design, n_left: int) -> str:
    n_search, held_out = design.n_runs(), listing(design.domains)
    n_fresh = len(design.domains) * len(design.methods) * design.n_fresh
    lines = [
        f"Methods: {', '.join(design.methods)}",
        *(f"Left out, {name}: {why}" for name, why in design.left_out.items()),
        "Test rows: the data's test split" if design.domains == [WHOLE] else f"Held out in turn: {held_out}",
        f"Goal: the best score {GOALS[design.goal_under(design.selection)]}",
        f"Chosen by {RULES[design.selection]}, from {design.n_trials} x {design.n_seeds} runs (settings x seeds)",
        f"Runs: {n_search:,} in the search, of which {n_search - n_left:,} are done"
        + (f"; then {n_fresh:,} of the winners on fresh seeds" if n_fresh else ""),
    ]
    return "\n".join(lines)
