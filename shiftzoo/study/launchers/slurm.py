"""Workers as Slurm jobs, through submitit. Each is given a share of the tasks, and reads the data once."""

import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shiftzoo.core.errors import UserError
from shiftzoo.core.extras import require
from shiftzoo.data.store import digest
from shiftzoo.study.design import Design, Task
from shiftzoo.study.launchers.base import Ending, Launcher
from shiftzoo.study.launchers.parcel import Parcel

USUAL_WORKERS = 8
MOST_FALSE_STARTS = 3
"""Jobs that end before they begin to train, with no task finished in between."""
POLL_SECONDS = 1.0
QUEUE_SECONDS = 10.0
"""Between questions to Slurm's controller, which all the cluster's users share."""
_OURS = "array error input job-name nodes ntasks ntasks-per-node open-mode output signal wrap".split()


@dataclass
class _Share:
    job: Any
    tasks: list[Task]
    progress: Path
    """Its worker adds a byte on starting, and another after each task."""
    n_reported: int = 0

    def n_bytes(self) -> int:
        return len(self.progress.read_bytes())


class Slurm(Launcher):
    """The options are sbatch's own, such as partition=gpu gres=gpu:1 time=2:00:00."""

    def __init__(self, n_workers: int | None, device: str, options: Mapping[str, Any]) -> None:
        super().__init__(n_workers, device, options)
        self._options = dict(_sbatch_option(name, value) for name, value in options.items())
        self._submitit = require("submitit", "slurm", "--launcher slurm")
        for program in ("sbatch", "srun", "squeue", "scancel"):
            if shutil.which(program) is None:
                raise UserError(f"--launcher slurm needs {program}, which is not on the PATH. Run it on a login node.")
        self._shares: list[_Share] = []
        self._asked_at, self._false_starts = time.monotonic(), 0

    def open(self, design: Design, folder: Path) -> None:
        super().open(design, folder)
        self._name = f"shiftzoo-{digest(bytes(folder.resolve()))[:10]}"
        self._cancel()  # the jobs of a call that was killed
        self._parcel = Parcel.pack(design, folder)
        self._executor = self._submitit.SlurmExecutor(folder / "slurm")
        self._executor.update_parameters(
            job_name=self._name, time=None, wckey=None, stderr_to_stdout=True, additional_parameters=self._options
        )

    @property
    def on_gpus(self) -> bool:
        asks = any(name.startswith("gpus") for name in self._options) or "gpu" in str(self._options.get("gres"))
        return asks and self.device.casefold() != "cpu"

    def take(self, waiting: deque[Task]) -> None:
        n_free = min(len(waiting), (self.n_workers or USUAL_WORKERS) - len(self._shares))
        for first in range(n_free):
            self._submit(list(waiting)[first::n_free])  # dealt in turn, since neighbours take about as long
        if n_free > 0:
            waiting.clear()

    def wait(self) -> list[tuple[Task, Ending]]:
        while True:
            queued = None
            if time.monotonic() - self._asked_at >= QUEUE_SECONDS:
                queued, self._asked_at = self._queued(), time.monotonic()
            if ended := [it for share in list(self._shares) for it in self._news_of(share, queued)]:
                return ended
            time.sleep(POLL_SECONDS)

    def close(self, failed: bool) -> None:
        if self._shares:
            self._cancel()

    def _submit(self, tasks: list[Task]) -> None:
        (self.folder / "slurm").mkdir(exist_ok=True)
        progress = Path(tempfile.mkdtemp(prefix="share_", dir=self.folder / "slurm"), "progress")
        progress.touch()
        try:
            job = self._executor.submit(_work, self._parcel, tasks, progress)
        except self._submitit.core.utils.FailedJobError as error:
            said = " ".join(str(error).split())
            raise UserError(f"Slurm refused the job ({said}). Check --launcher_kwargs.") from None
        self._shares.append(_Share(job, tasks, progress))

    def _news_of(self, share: _Share, queued: set[str] | None) -> list[tuple[Task, Ending]]:
        n_bytes = share.n_bytes()  # after asking Slurm, so that a job that has left the queue has had its last word
        n_done = max(n_bytes - 1, 0)
        news = [(task, Ending.DONE) for task in share.tasks[share.n_reported : n_done]]
        share.n_reported, self._false_starts = n_done, 0 if news else self._false_starts
        if n_done < len(share.tasks):
            if queued is None or share.job.job_id in queued:
                return news
            if (refusal := share.progress.with_name("refusal")).exists():
                raise UserError(refusal.read_text("utf-8"))
            self._false_starts += n_bytes == 0
            if self._false_starts == MOST_FALSE_STARTS:
                raise UserError(
                    f"Slurm's job {share.job.job_id} ended before it began to train. See {share.job.paths.stdout}; if "
                    "there is no such file, the job was cancelled or its node cannot see --log_dir."
                )
            first, *others = share.tasks[n_done:]
            news += [(first, Ending.DIED if n_bytes else Ending.RETURNED), *((it, Ending.RETURNED) for it in others)]
        self._shares.remove(share)
        return news

    def _queued(self) -> set[str] | None:
        """The ids of this study's jobs, or None if Slurm does not answer. submitit's own way needs accounting."""
        words = ["squeue", "--me", "--noheader", "--format=%i", f"--name={self._name}"]
        answer = subprocess.run(words, capture_output=True, text=True, check=False)
        return set(answer.stdout.split()) if answer.returncode == 0 else None

    def _cancel(self) -> None:
        if queued := self._queued():
            subprocess.run(["scancel", *queued], capture_output=True, check=False)
            while self._queued():
                time.sleep(POLL_SECONDS)


def _sbatch_option(name: str, value: Any) -> tuple[str, str | bool]:
    name = name.replace("_", "-")
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    if not re.fullmatch(r"[a-z][a-z-]*", name) or not text.isprintable():
        raise UserError(f"--launcher_kwargs: {name!r}={text!r} is not an option of sbatch. Write one like mem=8G.")
    if name in _OURS:
        raise UserError(f"--launcher_kwargs: the study sets sbatch's --{name} itself. Leave it out.")
    return name, value is True or text


def _work(parcel: Parcel, tasks: list[Task], progress: Path) -> None:
    # submitit ignores SIGTERM and requeues on its warning. Here a run saves on SIGTERM, and the study submits the rest.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    n_done = max(len(progress.read_bytes()) - 1, 0)  # Slurm may have requeued the job
    with progress.open("r+b", buffering=0) as file:
        file.write(b"." * (1 + n_done))
        for task in tasks[n_done:]:
            try:
                parcel.execute(task)
            except (UserError, OSError) as error:
                progress.with_name("refusal").write_text(str(error), "utf-8")
                return
            file.write(b".")
