"""Running jobs in worker processes on this machine. A worker that dies costs one job, and is replaced."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from pathlib import Path
from typing import Any, Self

import loky
import torch

from shiftzoo.study.design import Design, Job
from shiftzoo.study.work import execute, record


class Pool:
    """With no workers, jobs run in this process."""

    def __init__(self, design: Design, folder: Path, n_workers: int | None) -> None:
        self.design, self.folder = design, folder
        n_gpus = torch.cuda.device_count() if design.settings.get("device", "auto") == "auto" else 0
        self.n_workers = (n_gpus or loky.cpu_count()) if n_workers is None else n_workers
        # One thread each, however many workers there are, since the number of threads can change a result.
        self._hardware = [
            {"n_threads": 1} | ({"device": f"cuda:{i % n_gpus}"} if n_gpus else {})
            for i in range(max(1, self.n_workers))
        ]
        self._workers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        for worker in self._workers.values():
            worker.shutdown(kill_workers=error is not None)

    def run(self, jobs: Iterable[Job], after_each: Callable[[], object]) -> None:
        waiting = deque(jobs)
        while waiting and self.n_workers == 0:
            execute(self.design, self.folder, waiting.popleft(), self._hardware[0])
            after_each()
        idle = list(range(self.n_workers))
        running: dict[Future[None], tuple[int, Job]] = {}
        retried: set[Job] = set()
        while waiting or running:
            while waiting and idle:
                slot, job = idle.pop(), waiting.popleft()
                running[self._submit(slot, job)] = slot, job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, job = running.pop(future)
                idle.append(slot)
                try:
                    future.result()
                except (BrokenExecutor, KeyboardInterrupt, SystemExit):
                    self._workers.pop(slot).shutdown(kill_workers=True)
                    if job not in retried:
                        retried.add(job)
                        waiting.appendleft(job)
                        continue
                    record(self.folder, job, "crashed", reason="Its worker died twice, perhaps for lack of memory.")
                after_each()

    def _submit(self, slot: int, job: Job) -> Future[None]:
        if slot not in self._workers:
            self._workers[slot] = loky.ProcessPoolExecutor(1, initializer=_end_with, initargs=(os.getpid(),))
        try:
            future: Future[None] = self._workers[slot].submit(
                execute, self.design, self.folder, job, self._hardware[slot]
            )
        except BrokenExecutor as error:  # it died while idle
            future = Future()
            future.set_exception(error)
        return future


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
