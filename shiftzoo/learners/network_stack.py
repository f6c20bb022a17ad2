"""Several runs of a network as one stack, each of which still gets its own folder."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from shiftzoo.core.errors import RunFailed
from shiftzoo.data.dataset import Dataset
from shiftzoo.learners.base import Learner, StackedRun
from shiftzoo.models.hardware import repeatable
from shiftzoo.runs import display
from shiftzoo.runs.console import Console
from shiftzoo.runs.record import make_record
from shiftzoo.runs.settings import Settings
from shiftzoo.training import outputs
from shiftzoo.training.experiment import Experiment
from shiftzoo.training.stacked.limits import FEWEST_RUNS, shape_of, why_cannot_stack
from shiftzoo.training.stacked.merging import Unstackable
from shiftzoo.training.stacked.trainer import Member, StackTrainer
from shiftzoo.training.trainer import Diverged


def train_stacks(
    learners: Sequence[Learner[Experiment]], dataset: Dataset, checkpoints: Path, due: Sequence[bool]
) -> Iterator[StackedRun]:
    """`Learner.train_stacked` for networks: a stack for each shape among them. May raise `Unstackable`."""
    shapes: dict[str, dict[int, Member]] = defaultdict(dict)
    for position, learner in enumerate(learners):
        member = _member(learner, dataset)
        if reason := why_cannot_stack(member.experiment):
            raise Unstackable(reason)
        shapes[shape_of(member.experiment)][position] = member

    for number, members in enumerate(shapes.values()):
        if len(members) < FEWEST_RUNS:
            yield from (StackedRun(position, "too few other runs have its shape") for position in members)
        elif positions := [position for position in members if due[position]]:
            first = learners[next(iter(members))]
            spare = _member(type(first)(first.settings), dataset).experiment
            StackTrainer(list(members.values()), spare, checkpoints / f"{number}.safetensors").train()
            for position in positions:
                if (member := members[position]).ending == "alone":
                    yield StackedRun(position, member.reason)
                else:
                    write = functools.partial(_write, member, learners[position].settings)
                    usable = member.ending == "completed" and member.best.epoch is not None
                    yield StackedRun(position, None, len(members) - 1, write, member.history if usable else None)


def _member(learner: Learner[Experiment], dataset: Dataset) -> Member:
    console = Console(quiet=True)
    with console.showing_warnings():
        experiment = learner.prepare(dataset)
        with repeatable(experiment.config.n_threads or 1):
            member = Member(experiment, console)
    console.note(display.settings_text(experiment) + "\n")
    console.note(display.introduction(experiment))
    return member


def _write(member: Member, given: Settings) -> None:
    with member.folder.locked():
        outputs.begin(member, make_record(member.experiment, given))
        outputs.introduce(member)
        member.logs.flush()
        try:
            if member.ending == "failed":
                raise Diverged(member.reason)
            with repeatable(member.config.n_threads or 1), member.console.showing_warnings():
                outputs.finish(member)
        except RunFailed as error:
            outputs.note_failure(member, error)
            raise
