"""Sharing jobs out into tasks. The runs of a task that is longer than one job are trained as a stack.

A run's rounding can depend on the stack that it is in. So `stacks.json` keeps every stack that was ever planned, and a
resumed study trains an unfinished one with all its members again.
"""

import dataclasses
import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from shiftzoo.core.errors import ShiftzooWarning, UserError, warn
from shiftzoo.data.dataset import Dataset
from shiftzoo.learners.catalog import learner_for
from shiftzoo.runs.checkpoint import FORMAT, check_format
from shiftzoo.runs.files import json_bytes, read_json
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.study.design import Design, Job, Task, common_settings, method_settings
from shiftzoo.training.stacked.limits import FEWEST_RUNS


def stack_sizes(design: Design, datasets: Mapping[str, Dataset], on_gpus: bool) -> dict[str, int]:
    """For each method, the most runs in a stack."""
    sizes, domain = dict.fromkeys(design.methods, 1), design.domains[0]
    common = common_settings(design.settings, domain)
    with warnings.catch_warnings(action="ignore", category=ShiftzooWarning):  # the plan gave them
        for method in design.methods if design.stack else ():
            learner = learner_for({"save_last": False} | method_settings(common, design.methods[method]))
            sizes[method] = learner.most_stacked(datasets[domain], on_gpus)
    return sizes


def tasks_for(folder: Path, jobs: Sequence[Job], sizes: Mapping[str, int]) -> list[Task]:
    """For unfinished `jobs`, in their order, so that a worker seldom has to read another split."""
    stacks = stored_stacks(folder)
    places = {job: place for place, job in enumerate(jobs)}
    resumed = [stack for stack in stacks if sizes.get(stack[0].method, 1) > 1 and places.keys() & stack]
    planned = set(itertools.chain(*resumed))
    alike: dict[Job, list[Job]] = defaultdict(list)
    for job in jobs:
        if job not in planned:
            alike[dataclasses.replace(job, trial=0, seed=0)].append(job)
    new = [task for kind, some in alike.items() for task in _cut(some, sizes[kind.method])]
    if stackable := [task for task in new if sizes[task[0].method] > 1]:
        _store(folder, stacks + stackable)
    return sorted(resumed + new, key=lambda task: min(places[job] for job in task if job in places))


def broken_up(folder: Path, task: Task) -> list[Task]:
    """Its jobs singly, now and whenever the study is resumed."""
    singles: list[Task] = [(job,) for job in task]
    stacks = stored_stacks(folder)
    if task in stacks:
        stacks.remove(task)
        _store(folder, stacks + singles)
    return singles


def stored_stacks(folder: Path) -> list[Task]:
    """Every stack that was ever planned in the study's `folder`."""
    path = folder / "stacks.json"
    if not path.exists():
        return []
    try:
        contents = read_json(path)
        version, stacks = contents["format"], [tuple(Job(*job) for job in stack) for stack in contents["stacks"]]
    except (UserError, KeyError, TypeError):
        owner = OwnedFolder(folder)
        owner.check_free([path])
        owner.remove([path])
        warn(f"{path} is damaged, so the runs that are left are put into new stacks, which may round differently.")
        return []
    check_format(version, path)
    return stacks


def _store(folder: Path, stacks: list[Task]) -> None:
    contents = [list(map(dataclasses.astuple, stack)) for stack in stacks]
    OwnedFolder(folder, "study").write(folder / "stacks.json", json_bytes({"format": FORMAT, "stacks": contents}))


def _cut(jobs: list[Job], most: int) -> Iterator[Task]:
    """Stacks of about equal length, with at most `most` jobs. One that is too short to pay is split into its jobs."""
    n_stacks = math.ceil(len(jobs) / most)
    for start, stop in itertools.pairwise(len(jobs) * i // n_stacks for i in range(n_stacks + 1)):
        stack = tuple(jobs[start:stop])
        yield from [stack] if len(stack) >= FEWEST_RUNS else [(job,) for job in stack]
