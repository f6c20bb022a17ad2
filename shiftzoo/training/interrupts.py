"""Holding back Ctrl-C and SIGTERM until the run has saved."""

import functools
import os
import signal
import threading
import time
from types import FrameType
from typing import Any, Self

from shiftzoo.core.errors import Interrupted

GRACE_SECONDS = 5.0
"""How long after the save a repeated signal is still ignored, so that the run can record how it ended."""


class Signalled(Interrupted):
    """A signal stopped the run, after it had saved."""


class Interrupts:
    """While in use, a signal only sets `received`. A second Ctrl-C acts as usual, unless torchrun may have sent it."""

    def __init__(self) -> None:
        self.received: str | None = None
        self._usual: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._usual = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._usual.items():
            if number.name == self.received and _may_be_forwarded(number):
                handler = functools.partial(_ignore_until, time.monotonic() + GRACE_SECONDS, handler)
            signal.signal(number, handler)

    def take(self, number: signal.Signals) -> None:
        """Note that the signal `number` has arrived."""
        self.received = number.name

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.take(signal.Signals(number))
        if not _may_be_forwarded(number):
            signal.signal(number, self._usual[signal.Signals(number)])


def _may_be_forwarded(number: int) -> bool:
    """When a whole job is signalled, its launcher passes the signal on, so each process gets it twice."""
    return number == signal.SIGTERM or "TORCHELASTIC_RUN_ID" in os.environ


def _ignore_until(deadline: float, usual: Any, number: int, frame: FrameType | None) -> None:
    if time.monotonic() >= deadline:
        signal.signal(number, usual)
        signal.raise_signal(number)
