"""Workers on a Ray cluster that is already running."""

import logging
import os
import pickle
import socket
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from shiftzoo.core.errors import UserError, warn
from shiftzoo.core.extras import require
from shiftzoo.core.values import keyword_options
from shiftzoo.study.design import Design, Task
from shiftzoo.study.launchers.base import Ending, Launcher, on_device
from shiftzoo.study.launchers.payload import Payload


def _options(*, address: str = "auto", gpus: Annotated[float | None, "[0, 1]"] = None) -> None:
    """`gpus` is each worker's share of a GPU: by default a whole one, if the cluster has any. 0 means the CPU."""


class RayCluster(Launcher):
    """Runs each task as a Ray task. The options are `address` and `gpus`."""

    def __init__(self, n_workers: int | None, device: str, options: Mapping[str, Any]) -> None:
        super().__init__(n_workers, device, options)
        self._options = keyword_options(_options, options, "--launcher_kwargs", "ray")
        self._ray = require("ray", "ray", "--launcher ray")
        self._running: dict[Any, Task] = {}
        self._connected = False

    def open(self, design: Design, folder: Path) -> None:
        super().open(design, folder)
        if not self._ray.is_initialized():
            self._connect()
        has_gpus = self._ray.cluster_resources().get("GPU", 0) > 0
        device, self._gpus = self.device.casefold(), self._options["gpus"]
        if self._gpus is None:
            self._gpus = int(has_gpus and device != "cpu")
        self._awaits_gpus = bool(self._gpus) and not has_gpus  # Ray counts only the nodes that are up
        if not self._gpus and device == "auto":  # Ray hides no GPU from a task that asks for none
            design = on_device(design, "cpu")
        self._payload = Payload.pack(design, folder)

        # Sent by value and unpickled inside, so that a node without shiftzoo fails with an ordinary exception.
        def shiftzoo_task(pickled: bytes) -> None:
            payload, task = pickle.loads(pickled)
            payload.execute(task)

        # Ray would otherwise end a worker after each task on a GPU, and the next would read the data again.
        self._remote = self._ray.remote(num_cpus=1, num_gpus=self._gpus, max_retries=0, max_calls=0)(shiftzoo_task)

    @property
    def on_gpus(self) -> bool:
        return bool(self._gpus) and self.device.casefold() != "cpu"

    def take(self, waiting: deque[Task]) -> None:
        if self._awaits_gpus:
            self._awaits_gpus = False
            warn(
                "The Ray cluster has no GPU yet, so the runs wait for one. To use CPUs, give --launcher_kwargs gpus=0."
            )
        # Ray queues whatever does not fit, and an autoscaler grows the cluster by what is queued.
        while waiting and (self.n_workers is None or len(self._running) < self.n_workers):
            task = waiting.popleft()
            self._running[self._remote.remote(pickle.dumps((self._payload, task)))] = task

    def wait(self) -> list[tuple[Task, Ending]]:
        references, _ = self._ray.wait(list(self._running), timeout=self.seconds_left)
        return [(self._running.pop(reference), self._ending(reference)) for reference in references]

    def _ending(self, reference: Any) -> Ending:
        errors = self._ray.exceptions
        try:
            self._ray.get(reference)
        except errors.RayTaskError as error:
            if isinstance(error.cause, ImportError):
                raise UserError(f"A node of the cluster says: {error.cause}. Install shiftzoo on every node.") from None
            if isinstance(error.cause, Exception) and not isinstance(error.cause, errors.RayError):
                raise error.cause from None  # a run's own errors are recorded, so this one would stop every run
            return Ending.DIED
        except errors.RayError:
            return Ending.DIED
        return Ending.DONE

    def close(self, failed: bool) -> None:
        if self._connected:
            self._ray.shutdown()  # which ends its workers
            return
        for reference in self._running:
            self._ray.cancel(reference, force=True)

    def _connect(self) -> None:
        address = self._options["address"]
        if address == "auto":
            address = os.environ.get("RAY_ADDRESS") or address
        try:
            if address != "auto":  # Ray would try for minutes, or for "local" start a cluster of its own
                host, _, port = address.removeprefix("ray://").rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            self._ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, OverflowError):
            raise UserError(
                f"No Ray cluster answers at '{address}'. Start one with `ray start --head`, or give its HOST:PORT in "
                "--launcher_kwargs address=HOST:PORT."
            ) from None
        self._connected = True
