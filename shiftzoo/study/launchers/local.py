"""Workers on this machine."""

import gc
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from pathlib import Path
from typing import IO, Any

import joblib
import loky
import torch

from shiftzoo.data.dataset import Dataset
from shiftzoo.study import fork_server
from shiftzoo.study.design import Design, Task
from shiftzoo.study.launchers.base import Ending, Launcher, on_device
from shiftzoo.study.work import Data, execute_task, forget_data, receive


class InProcess(Launcher):
    """Runs each task in this process, with no workers."""

    @property
    def on_gpus(self) -> bool:
        return self.device.casefold() != "cpu" and torch.cuda.device_count() > 0

    def take(self, waiting: deque[Task]) -> None:
        self._task = waiting.popleft()

    def wait(self) -> list[tuple[Task, Ending]]:
        receive(self.data)
        try:
            execute_task(self.design, self.folder, self._task)
        finally:
            receive(None)
        return [(self._task, Ending.DONE)]

    def close(self, failed: bool) -> None:
        forget_data()


class Processes(InProcess):
    """Worker processes on this machine. Each has its own executor, so one that dies takes no other's task with it."""

    def __init__(self, n_workers: int | None, device: str, options: Mapping[str, Any]) -> None:
        super().__init__(n_workers, device, options)
        self._n_gpus = torch.cuda.device_count() if device.casefold() == "auto" else 0
        on_a_gpu = self.on_gpus or (device.casefold() != "cpu" and torch.backends.mps.is_available())
        self._idle = list(range(n_workers or self._n_gpus or (1 if on_a_gpu else loky.cpu_count())))
        # Nothing is sent. Only this process has the writing end, so the pipe closes when it dies, on any system.
        self._parent_pipe, self._writing_end = multiprocessing.Pipe(duplex=False)
        self._workers: dict[int, Any] = {}
        self._running: dict[Future[None], tuple[int, Task]] = {}
        self._file: IO[bytes] | None = None
        self._shared: Data | Path | None = None

    def open(self, design: Design, folder: Path) -> None:
        """Each worker gets a copy of any `data` through its pipe. On Linux they share an encoded dataset instead.

        They map a temporary file that has no name, and so cannot outlive its processes however these end.
        """
        super().open(design, folder)
        self._shared = self.data
        if isinstance(self.data, Dataset) and sys.platform == "linux":
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            joblib.dump(self.data, self._file)
            self._file.flush()
            self._shared = Path(f"/proc/{os.getpid()}/fd/{self._file.fileno()}")

    def take(self, waiting: deque[Task]) -> None:
        while waiting and self._idle:
            slot, task = self._idle.pop(), waiting.popleft()
            self._running[self._submit(slot, task)] = slot, task

    def wait(self) -> list[tuple[Task, Ending]]:
        ended = []
        for future in wait(self._running, self.seconds_left, return_when=FIRST_COMPLETED).done:
            slot, task = self._running.pop(future)
            self._idle.append(slot)
            try:
                future.result()
                ended.append((task, Ending.DONE))
            except (BrokenExecutor, KeyboardInterrupt, SystemExit):
                self._workers.pop(slot).shutdown(kill_workers=True)
                ended.append((task, Ending.DIED))
        return ended

    def close(self, failed: bool) -> None:
        for worker in self._workers.values():
            worker.shutdown(kill_workers=failed)
        if self._file is not None:
            self._file.close()

    def _submit(self, slot: int, task: Task) -> Future[None]:
        if slot not in self._workers:
            arguments = self._parent_pipe, self._shared
            self._workers[slot] = loky.ProcessPoolExecutor(
                1, context=fork_server.context(), initializer=_start_worker, initargs=arguments
            )
        design = on_device(self.design, f"cuda:{slot % self._n_gpus}") if self._n_gpus else self.design
        try:
            future: Future[None] = self._workers[slot].submit(execute_task, design, self.folder, task)
        except BrokenExecutor as error:  # it died while idle
            future = Future()
            future.set_exception(error)
        return future


def _start_worker(parent_pipe: Any, shared: Data | Path | None) -> None:
    """Set up a worker, which is to exit when its parent does."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    receive(joblib.load(shared, mmap_mode="c") if isinstance(shared, Path) else shared)
    gc.freeze()  # so that no collection searches through all of torch again

    def watch() -> None:
        multiprocessing.connection.wait([parent_pipe])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
