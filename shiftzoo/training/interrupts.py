"""Holding back Ctrl-C and SIGTERM until the run has saved."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class Interrupts:
    """While in use, the first signal only sets `received`. A second one acts as usual."""

    def __init__(self) -> None:
        self.received: str | None = None
        self._usual: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._usual = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)

    def take(self, number: signal.Signals) -> None:
        self.received = number.name

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.take(signal.Signals(number))
        signal.signal(number, self._usual[signal.Signals(number)])
