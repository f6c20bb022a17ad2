"""What a study asks of a launcher."""

import dataclasses
import enum
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shiftzoo.study.design import Design, Task
from shiftzoo.study.work import Data


class Ending(enum.Enum):
    """How a task ended. DONE means that the worker went through it, whether or not its runs succeeded."""

    DONE = enum.auto()
    DIED = enum.auto()
    """Its worker died while on it."""
    RETURNED = enum.auto()
    """Its worker ended before it began."""


class Launcher(ABC):
    """Hands a study's tasks to workers. It is opened, then asked to `take` and `wait` in turn, and closed.

    Workers write into the study's folder themselves, so all that comes back is how each task ended.
    """

    design: Design
    folder: Path
    data: Data | None = None
    """The study's rows, for workers on this machine, which then read no file."""
    deadline = math.inf
    """The `time.monotonic()` after which `wait` blocks no longer."""

    def __init__(self, n_workers: int | None, device: str, options: Mapping[str, Any]) -> None:
        self.n_workers, self.device = n_workers, device

    def open(self, design: Design, folder: Path) -> None:
        """Get ready to run the tasks of `design`, whose study is in `folder`."""
        self.design, self.folder = design, folder

    @property
    def seconds_left(self) -> float | None:
        """Until the deadline, and 0 once it has passed. None if there is none."""
        return None if self.deadline == math.inf else max(0.0, self.deadline - time.monotonic())

    @property
    @abstractmethod
    def on_gpus(self) -> bool:
        """Whether the workers will train on GPUs."""

    @abstractmethod
    def take(self, waiting: deque[Task]) -> None:
        """Remove as many tasks from `waiting` as there is room for, and start them."""

    @abstractmethod
    def wait(self) -> list[tuple[Task, Ending]]:
        """Block until some tasks have ended, and return each with how it ended. At the deadline there may be none."""

    def close(self, failed: bool) -> None:  # noqa: B027
        """Stop the workers. `failed` says that the study is ending with an error, so their work need not finish."""


def on_device(design: Design, device: str) -> Design:
    """The design for a worker that is to train on `device`."""
    return dataclasses.replace(design, settings=design.settings | {"device": device})
