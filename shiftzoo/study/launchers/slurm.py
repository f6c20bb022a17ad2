"""Workers as Slurm jobs, through submitit. Each is given a share of the tasks, and reads the data once.

When a job meets its time limit, the rest of its share is submitted again. If the controller does not answer, `sbatch`
is tried 7 times within a minute, and a job that a failed try has queued is cancelled. If Slurm takes only some of the
jobs, the rest are submitted when one ends. Ctrl-C and SIGTERM cancel the jobs. After a kill they carry on, and the next
call cancels those that are left. Their scripts and output are in the study's `slurm/`.
"""

import os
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

from shiftzoo.core.errors import RunFailed, UserError, warn
from shiftzoo.core.extras import require
from shiftzoo.data.store import digest
from shiftzoo.study.design import Design, Task
from shiftzoo.study.launchers.base import Ending, Launcher
from shiftzoo.study.launchers.payload import Payload

USUAL_WORKERS = 8
MOST_FALSE_STARTS = 3
"""Jobs that end before they begin to train, with no task finished in between."""
POLL_SECONDS = 1.0
QUEUE_SECONDS = 10.0
"""Between questions to Slurm's controller, which all the cluster's users share."""
RETRY_POLLS = (1, 2, 4, 8, 16, 32)
"""The pauses between tries of sbatch, in units of `POLL_SECONDS`."""
_BUSY = re.compile("timed out|unable to contact|standby mode|zero bytes|temporarily un", re.IGNORECASE)
"""What sbatch says when the controller has not judged the job."""
_SET_BY_THE_STUDY = "array error input job-name nodes ntasks ntasks-per-node open-mode output signal wrap".split()
_WITHOUT_JOB_ID = "help parsable quiet test-only usage version wait".split()
_OPPOSITES = {"requeue": "no-requeue", "no-requeue": "requeue"}


@dataclass
class _Share:
    """One Slurm job and the tasks that it was dealt."""

    job: Any
    tasks: list[Task]
    progress: Path
    """Its worker adds a byte on starting, and another after each task."""
    n_reported: int = 0


class Slurm(Launcher):
    """Deals the tasks among Slurm jobs. The options are sbatch's own, such as partition=gpu gres=gpu:1 time=2:00:00."""

    def __init__(self, n_workers: int | None, device: str, options: Mapping[str, Any]) -> None:
        super().__init__(n_workers, device, options)
        written = (_sbatch_option(name, value) for name, value in options.items())
        self._options = {name: value for name, value in written if value is not False}
        self._submitit = require("submitit", "slurm", "--launcher slurm")
        for program in ("sbatch", "srun", "squeue", "scancel"):
            if shutil.which(program) is None:
                raise UserError(f"--launcher slurm needs {program}, which is not on the PATH. Run it on a login node.")
        self._shares: list[_Share] = []
        self._job_ids: set[str] = set()
        self._asked_at, self._false_starts = time.monotonic(), 0
        self._paused = False
        """Whether Slurm has turned a job down, and none of the others has ended since."""
        self._may_have_strays = False
        """An sbatch that timed out may still have queued its job, which then finds no work to do."""

    def open(self, design: Design, folder: Path) -> None:
        super().open(design, folder)
        self._name = f"shiftzoo-{digest(bytes(folder.resolve()))[:10]}"
        self._cancel()  # the jobs of a call that was killed
        self._payload = Payload.pack(design, folder)
        self._executor = self._submitit.SlurmExecutor(folder / "slurm")
        self._executor.update_parameters(
            job_name=self._name, time=None, wckey=None, stderr_to_stdout=True, additional_parameters=self._options
        )

    @property
    def on_gpus(self) -> bool:
        asks = any(name.startswith("gpus") for name in self._options) or "gpu" in str(self._options.get("gres"))
        return asks and self.device.casefold() != "cpu"

    def take(self, waiting: deque[Task]) -> None:
        n_free = 0 if self._paused else min(len(waiting), (self.n_workers or USUAL_WORKERS) - len(self._shares))
        for n_left in range(n_free, 0, -1):
            tasks = list(waiting)
            try:
                self._submit(tasks[::n_left])  # dealt in turn, since neighbours take about as long
            except RunFailed as error:
                if not self._shares:
                    raise
                warn(f"{error} The jobs that it has taken go on, and the rest is submitted when one of them ends.")
                self._paused = True
                return
            del tasks[::n_left]
            waiting.clear()
            waiting.extend(tasks)

    def wait(self) -> list[tuple[Task, Ending]]:
        while True:
            queued = None
            if time.monotonic() - self._asked_at >= QUEUE_SECONDS:
                queued, self._asked_at = self._queued(), time.monotonic()
                if self._may_have_strays and queued and queued - self._job_ids:
                    self._ask("scancel", *queued - self._job_ids)
            ended = [ending for share in list(self._shares) for ending in self._newly_ended(share, queued)]
            if ended or self.seconds_left == 0:
                return ended
            time.sleep(POLL_SECONDS)

    def close(self, failed: bool) -> None:
        if self._shares or self._may_have_strays:
            self._cancel()

    def _submit(self, tasks: list[Task]) -> None:
        """Queue a job for `tasks`. Tries again if the controller is busy, or has accepted the same options before."""
        (self.folder / "slurm").mkdir(exist_ok=True)
        progress = Path(tempfile.mkdtemp(prefix="share_", dir=self.folder / "slurm"), "progress")
        progress.touch()
        for pause in (0, *RETRY_POLLS):
            time.sleep(pause * POLL_SECONDS)
            try:
                job = self._executor.submit(_work, self._payload, tasks, progress)
                self._job_ids.add(job.job_id)
                self._shares.append(_Share(job, tasks, progress))
                return
            except self._submitit.core.utils.FailedJobError as error:
                said = " ".join(str(error).split())
            if not self._job_ids and not _BUSY.search(said):
                raise UserError(f"Slurm refused the job ({said}). Check --launcher_kwargs.")
            self._may_have_strays = True
        advice = "" if self._shares else " To continue, run the same command later."
        raise RunFailed(f"Slurm has not taken a job in {1 + len(RETRY_POLLS)} tries ({said}).{advice}")

    def _newly_ended(self, share: _Share, queued: set[str] | None) -> list[tuple[Task, Ending]]:
        """The tasks of `share` that have ended since the last call. `queued` is None if Slurm was not heard from."""
        n_bytes = len(share.progress.read_bytes())  # after asking Slurm, so a job that has left has had its last word
        n_done = max(n_bytes - 1, 0)
        ended = [(task, Ending.DONE) for task in share.tasks[share.n_reported : n_done]]
        share.n_reported = n_done
        if ended:
            self._false_starts = 0
        if n_done < len(share.tasks):
            if queued is None or share.job.job_id in queued:
                return ended
            refusal = share.progress.with_name("refusal")
            if refusal.exists():
                raise UserError(refusal.read_text("utf-8"))
            self._false_starts += n_bytes == 0
            if self._false_starts == MOST_FALSE_STARTS:
                raise UserError(
                    f"Slurm's job {share.job.job_id} ended before it began to train. See {share.job.paths.stdout}; if "
                    "there is no such file, the job was cancelled or its node cannot see --log_dir."
                )
            first, *others = share.tasks[n_done:]
            ended.append((first, Ending.DIED if n_bytes else Ending.RETURNED))
            ended += [(other, Ending.RETURNED) for other in others]
        self._shares.remove(share)
        self._paused = False
        return ended

    def _queued(self) -> set[str] | None:
        """The ids of this study's jobs, or None if Slurm does not answer. submitit's own way needs accounting."""
        answer = self._ask("squeue", "--me", "--all", "--noheader", "--format=%i")
        return None if answer is None else set(re.findall(r"^\s*(\d+)\s*$", answer, re.MULTILINE))

    def _cancel(self) -> None:
        """Cancel this study's jobs, and wait until they have left the queue."""
        queued = self._queued()
        if queued is None:
            queued = {share.job.job_id for share in self._shares}
        while queued:
            self._ask("scancel", *queued)
            time.sleep(POLL_SECONDS)
            queued = self._queued()

    def _ask(self, program: str, *arguments: str) -> str | None:
        """What squeue or scancel prints for this study's jobs, on the clusters that they went to; None if it fails."""
        clusters = os.environ.get("SBATCH_CLUSTERS") or self._options.get("clusters") or self._options.get("cluster")
        words = [program, f"--name={self._name}", *([f"--clusters={clusters}"] if clusters else []), *arguments]
        # Such variables are a user's standing filters, which would hide live jobs.
        variables = {name: text for name, text in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
        answer = subprocess.run(words, capture_output=True, text=True, check=False, env=variables)
        return answer.stdout if answer.returncode == 0 else None


def _sbatch_option(name: str, value: Any) -> tuple[str, str | bool]:
    """The option's name and value as sbatch takes them. True stands for a bare flag, and False for leaving it out."""
    name = name.replace("_", "-")
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    if not re.fullmatch(r"[a-z][a-z-]*", name) or not text.isprintable():
        raise UserError(f"--launcher_kwargs: {name!r}={text!r} is not an option of sbatch. Write one like mem=8G.")
    if name in _SET_BY_THE_STUDY:
        raise UserError(f"--launcher_kwargs: the study sets sbatch's --{name} itself. Leave it out.")
    if name in _WITHOUT_JOB_ID and value is not False:
        raise UserError(f"--launcher_kwargs: with sbatch's --{name} the study cannot follow its jobs. Leave it out.")
    if not isinstance(value, bool):
        return name, text
    if name == "kill-on-invalid-dep":
        return name, "yes" if value else "no"
    if name == "wait-all-nodes":
        return name, str(int(value))
    return (_OPPOSITES[name], True) if not value and name in _OPPOSITES else (name, value)


def _work(payload: Payload, tasks: list[Task], progress: Path) -> None:
    # submitit ignores SIGTERM and requeues on its warning. Here a run saves on SIGTERM, and the study submits the rest.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    n_done = max(len(progress.read_bytes()) - 1, 0)  # Slurm may have requeued the job
    with progress.open("r+b", buffering=0) as file:
        file.write(b"." * (1 + n_done))
        for task in tasks[n_done:]:
            try:
                payload.execute(task)
            except (UserError, OSError) as error:
                progress.with_name("refusal").write_text(str(error), "utf-8")
                return
            file.write(b".")
