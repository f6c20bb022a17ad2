"""Seeing tasks through a launcher. A worker that dies costs at most one run.

Its place is taken by another, and a run is given up once it has lost two workers without saving in between.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from shiftzoo.core.errors import warn
from shiftzoo.study.design import Design, Job, Task
from shiftzoo.study.launchers import Launcher
from shiftzoo.study.launchers.base import Ending
from shiftzoo.study.outcomes import record, unfinished
from shiftzoo.study.tasks import broken_up
from shiftzoo.study.work import saved_at


class Pool:
    """Runs the tasks of `design` through `launcher`. Use it in a `with`."""

    def __init__(self, design: Design, folder: Path, launcher: Launcher) -> None:
        self.design, self.folder, self.launcher = design, folder, launcher

    def __enter__(self) -> Self:
        try:
            self.launcher.open(self.design, self.folder)
        except BaseException:
            self.launcher.close(failed=True)
            raise
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.launcher.close(failed=error is not None or self.launcher.seconds_left == 0)

    def run_tasks(
        self, tasks: Iterable[Task], after_each: Callable[[], object], then: Callable[[], list[Job]] = list
    ) -> None:
        """Run `tasks` until all have ended, or until the launcher's deadline.

        `after_each` is called once for each job that was unfinished. Whenever tasks have ended, `then` gives the jobs
        that waited for them, and those go first.
        """
        waiting = deque(tasks)
        due = set(unfinished(self.folder, [job for task in waiting for job in task]))
        n_open = len(waiting)
        deaths: Counter[tuple[Task, int]] = Counter()
        while n_open and self.launcher.seconds_left != 0:
            if waiting:
                self.launcher.take(waiting)
            again: list[Task] = []
            for task, ending in self.launcher.wait():
                n_open -= 1
                if ending is Ending.DIED:
                    # A task that has saved since its last death is getting somewhere, as under a time limit.
                    place = task, saved_at(self.folder, task)
                    deaths[place] += 1
                    if deaths[place] < 2:
                        again.append(task)
                    elif len(task) > 1:
                        warn(f"Two workers died on a task of {task[0].method}, so its runs are trained one by one.")
                        again += [single for single in broken_up(self.folder, task) if unfinished(self.folder, single)]
                    elif unfinished(self.folder, task):
                        reason = "Its worker died twice, perhaps for lack of memory or time."
                        record(self.folder, task[0], "crashed", reason=reason)
                elif ending is Ending.RETURNED:
                    again.append(task)
                for job in due.intersection(task).difference(*again):
                    due.remove(job)
                    after_each()
            ready = then()
            due.update(ready)
            again += [(job,) for job in ready]
            waiting.extendleft(reversed(again))
            n_open += len(again)
