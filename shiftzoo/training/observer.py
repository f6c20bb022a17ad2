"""`Observer`: what a learner tells while it fits."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from shiftzoo.core.errors import UserError
from shiftzoo.predictors.base import State
from shiftzoo.runs.console import Console
from shiftzoo.runs.csv_logs import CsvLogs
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.record import Setup
from shiftzoo.training.fit_result import Summary


class Observer:
    """Takes a fit's messages, logs and checkpoints. `RunWriter` is the observer that makes a run's folder of them.

    Args:
        console: Gets the messages. By default they are dropped.
        folder: Where a network saves checkpoints, and resumes from. By default it saves none.
        logs: Gets the rows of the CSV logs. By default there are none, and a learner need not compute them.
    """

    setup: Setup

    def __init__(
        self, console: Console | None = None, folder: RunFolder | None = None, logs: CsvLogs | None = None
    ) -> None:
        self.console, self.folder, self.logs = console or Console(quiet=True), folder, logs
        self.progress: Callable[[], Summary] = dict
        """Gives the `steps` so far, and the like. A network's trainer sets it."""

    def on_setup(self, setup: Setup) -> None:
        """The fit's settings are resolved, and nothing is trained yet."""
        self.setup = setup

    def on_first_step(self) -> State | None:
        """A network is about to take steps by itself. Returns the checkpoint that it resumes from, if there is one."""
        with contextlib.suppress(UserError):  # without a whole one it starts again, which gives the same result
            return self.folder.latest_checkpoint(may_be_late=True) if self.folder else None
        return None

    def log(self, name: str, row: Mapping[str, Any]) -> None:
        """Add a row to the CSV log `name`."""
        if self.logs is not None:
            self.logs.write(name, row)
