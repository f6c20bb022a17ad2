"""A run's folder: which files it holds, and who may write to it."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from shiftzoo.core.errors import UserError, warn
from shiftzoo.training.checkpoint import DamagedCheckpoint, check_format, load_checkpoint
from shiftzoo.training.csv_logs import LOG_NAMES
from shiftzoo.training.files import PARTIAL, read_json


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.summary = path / "summary.json"
        self.groups = path / "groups.csv"
        self.log = path / "log.txt"
        self.schema = path / "schema.safetensors"
        self.history = path / "history.safetensors"
        self.best = path / "best.safetensors"
        self.last = path / "last.safetensors"
        self.previous = path / "previous.safetensors"

    @classmethod
    def default(cls, existing: bool) -> "RunFolder":
        """The first of logs, logs-2, logs-3... that holds no run, or with `existing` the one before it."""
        latest = None
        for number in itertools.count(1):
            folder = cls(Path("logs" if number == 1 else f"logs-{number}"))
            if not folder.holds_run():
                break
            latest = folder
        return latest if existing and latest is not None else folder

    def epoch_weights(self, epoch: int) -> Path:
        return self.path / f"epoch_{epoch}.safetensors"

    def finding(self, name: str) -> Path:
        return self.path / f"found_{name}.csv"

    def evaluation(self, label: str) -> Path:
        return self.path / f"eval_only_{label}"

    def files(self) -> list[Path]:
        """The files here that a run writes, config.json last. Any others are the user's, and are never touched."""
        if not self.path.is_dir() or {path.name for path in self.path.iterdir()} <= {".lock"}:
            return []
        predictions = [name.replace("_eval", "_pred") for name in LOG_NAMES if "_eval" in name]
        tables = [*LOG_NAMES, *predictions, self.summary.name]
        own = [self.last, self.previous, self.best, self.schema, self.history, self.groups, self.log]
        patterns = [
            *(path.name for path in own),
            "epoch_[0-9]*.safetensors",
            "found_*.csv",
            "found_*.png",
            "tensorboard/events.*",
            *tables,
        ]
        patterns += [*(f"eval_only_*/{name}" for name in tables), self.config.name]
        return [path for pattern in patterns for end in (PARTIAL, "") for path in self.path.glob(pattern + end)]

    def holds_run(self) -> bool:
        return any(path.suffix != PARTIAL for path in self.files())

    def clear(self) -> None:
        for path in self.files():
            path.unlink()
        for folder in self.path.glob("eval_only_*/"):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process ends, so a killed run leaves none behind."""
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another run is using {self.path}. Wait for it, or choose another --log_dir.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Choose another --log_dir.") from None
        try:
            yield
        finally:
            lock.release()

    def stored_config(self) -> dict[str, Any] | None:
        if not self.config.exists():
            return None
        stored = read_json(self.config)
        if "data_fingerprint" not in stored:
            raise UserError(f"{self.config} was not written by shiftzoo. Choose another --log_dir.")
        check_format(stored.get("format"), self.config)
        return stored

    def latest_checkpoint(self, may_be_late: bool = False) -> dict[str, Any] | None:
        """The newest checkpoint that is whole, or None if the run was stopped before its first."""
        present = [path for path in (self.last, self.previous) if path.exists()]
        for path in present:
            try:
                state = load_checkpoint(path)
            except DamagedCheckpoint:
                continue
            if path != present[0]:
                warn(f"{self.last} is damaged, so the run continues from the checkpoint before it.")
            return state
        evaluations = self.path / "val_eval.csv"
        # The first checkpoint follows the first evaluation, so a second row shows that there once was one.
        if present or (not may_be_late and evaluations.exists() and evaluations.read_bytes().count(b"\r\n") > 2):
            raise UserError(
                f"The checkpoint {self.last} is {'damaged' if present else 'missing'}, and there is no other to resume "
                "from. Restore it from a copy, or start again with --overwrite."
            )
        return None
