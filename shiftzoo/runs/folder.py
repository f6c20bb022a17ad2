"""A run's folder: the names of its files, what can be read from them, and how one run replaces another.

A finished run stays until its successor is whole. The successor is written in a hidden subfolder, whose name says how
far the exchange has got: `NEW` while it is written, `WHOLE` while the old run is deleted, and `MOVING` while its files
move up. Whoever next opens the folder completes an exchange that was cut short in one of the last two steps.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from shiftzoo.config import Config
from shiftzoo.core.errors import RunFailed, UserError, warn
from shiftzoo.data.splits import SPLITS
from shiftzoo.data.store import digest
from shiftzoo.runs.checkpoint import DamagedCheckpoint, check_format, checkpoint_bytes, load_checkpoint
from shiftzoo.runs.csv_logs import ROW_LOSSES
from shiftzoo.runs.files import json_bytes, json_if_whole, read_json
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.runs.settings import ADAPTED

NEW, WHOLE, MOVING = ".shiftzoo-new", ".shiftzoo-whole", ".shiftzoo-moving"
Command = Literal["train", "fit", "adapt"]


class RunFolder(OwnedFolder):
    """The folder of one run at `path`. Its attributes are the paths of the run's files."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.config = path / "config.json"
        self.summary = path / "summary.json"
        self.groups = path / "groups.csv"
        self.log = path / "log.txt"
        self.schema = path / "schema.safetensors"
        self.reference = path / "reference.safetensors"
        self.history = path / "history.safetensors"
        self.best = path / "best.safetensors"
        self.last = path / "last.safetensors"
        self.previous = path / "previous.safetensors"
        self.study = path / "study"
        """The subfolder that holds the folds and members of a fit."""

    @property
    def successor(self) -> "RunFolder":
        """Where the run that is to replace this one is written."""
        return RunFolder(self.path / NEW)

    @property
    def final_path(self) -> Path:
        """Where this run will be once it is finished."""
        return RunFolder(self.path.parent).final_path if self.path.name == NEW else self.path

    @classmethod
    def default(cls, existing: bool) -> "RunFolder":
        """The first of logs, logs-2, logs-3... that is free for a run, or with `existing` the last run before it."""
        latest = None
        for number in itertools.count(1):
            folder = cls(Path("logs" if number == 1 else f"logs-{number}"))
            if folder.holds_run():
                latest = folder
            elif not (folder.path.is_file() or folder.in_the_way(folder.needed_by(Config(), SPLITS))):
                break
        return latest if existing and latest is not None else folder

    def epoch_weights(self, epoch: int) -> Path:
        """The path of the weights that `--save_step` keeps for `epoch`."""
        return self.path / f"epoch_{epoch}.safetensors"

    def evaluation(self, label: str) -> Path:
        """The subfolder for the results of `--eval_only` on the weights `label`."""
        return self.path / f"eval_only_{label}"

    def files(self) -> list[Path]:
        """The run's own files, config.json last. Any others are never touched."""
        return sorted(self.owned("run"), key=lambda path: path == self.config)

    def holds_run(self) -> bool:
        """Whether the folder has any file of a run."""
        self.recover()
        return bool(self.owned("run"))

    def is_finished(self) -> bool:
        """Whether the folder holds the whole result of a run or of `--eval_only`."""
        return json_if_whole(self.summary).get("status") in ("completed", "evaluated")

    def holds_study(self) -> bool:
        """Whether the subfolder `study` is that of a fit. A comparison may have that name too."""
        return bool(json_if_whole(self.study / "study.json").get("refits"))

    def made_by(self) -> Command | None:
        """The command that began the work in this folder, if there is any."""
        record = json_if_whole(self.config)
        if "data_fingerprint" not in record:
            return "fit" if self.holds_study() else None
        if ADAPTED in record:  # its other settings are those of the run that was adapted
            return "adapt"
        return "fit" if record.get("model") == "blend" else "train"

    def how_to_finish(self) -> str:
        """The sentence that tells a user how to complete the work in this folder."""
        if self.made_by() in ("fit", "adapt"):
            return f"Run the same `shiftzoo {self.made_by()}` command again to finish it."
        return "Finish it with `shiftzoo train --resume`."

    def check_finished(self) -> None:
        """Refuse a folder that holds no run, or one that did not complete."""
        if self.stored_config() is None and not self.holds_study():
            raise UserError(f"There is no run in {self.path}. Give the folder that holds config.json.")
        if self.stored_summary().get("status") != "completed":
            raise UserError(f"The run in {self.path} did not complete. {self.how_to_finish()}")

    def check_unused(self, command: Command) -> None:
        """Refuse to let `command` begin a run here, in place of other work."""
        if not (self.holds_run() or self.holds_study()):
            return
        advice = "Pass --overwrite to replace it, or another --log_dir."
        if self.made_by() == command == "train":
            advice = "Pass --resume to continue it, --overwrite to replace it, or another --log_dir."
        elif self.made_by() and not self.is_finished():
            advice = f"It did not complete. {self.how_to_finish()} {advice}"
        raise UserError(f"{self.path} already holds a run. {advice}")

    def needed_by(self, config: Config, splits: Sequence[str] = ("train", "val")) -> list[Path]:
        """The paths that a run with these settings writes, as far as they are known before it trains."""
        kinds = ["algo", "eval", "pred"] if config.save_pred else ["algo", "eval"]
        paths = [self.config, self.summary, self.groups, self.log, self.schema, self.best, self.last, self.previous]
        paths += [self.path / f"{split}_{kind}.csv" for split in splits for kind in kinds]
        if config.keep_history:
            paths.append(self.history)
        elif config.save_best:
            paths.append(self.reference)
        if config.monitor_rows:
            paths += [self.path / ROW_LOSSES, self.path / "found_hardest.csv"]
        if config.save_step:
            paths += [path for path in self.path.glob("epoch_*") if re.fullmatch(r"epoch_\d+\.safetensors", path.name)]
        return paths

    def clear(self) -> None:
        """Delete the run, with the report and the exports that describe it."""
        for folder in self.subfolders():
            folder.remove_all()
        if files := self.files():  # otherwise a report here describes something else
            self.remove([*self.owned("report"), *files])

    @contextmanager
    def replacement(self, resume: bool = False) -> Iterator["RunFolder"]:
        """The folder to write a new run in. A finished run or a fit that is here stays until the block has ended well.

        The caller holds the lock. An attempt that stops after a checkpoint is kept, and `resume` goes on with it.
        """
        self._exchange()
        new = self.successor
        if not resume:
            new.remove_tree()
            if not (self.is_finished() or self.holds_study()):
                yield self
                return
        try:
            yield new
        except BaseException as error:
            would_fail_again = isinstance(error, RunFailed) and json_if_whole(new.summary).get("status") == "failed"
            if would_fail_again or not (new.last.exists() or new.previous.exists()):
                new.remove_tree()
            raise
        new.check_move(self.path)
        new.path.rename(self.path / WHOLE)
        self._exchange()

    def recover(self) -> None:
        """Complete an exchange of runs that was cut short."""
        if (self.path / WHOLE).is_dir() or (self.path / MOVING).is_dir():
            with super().locked():
                self._exchange()

    @contextmanager
    def locked(self) -> Iterator[None]:
        with super().locked():
            self._exchange()
            yield

    def _exchange(self) -> None:
        """Put a successor that is whole in the old run's place. Each step can be repeated."""
        whole, moving = RunFolder(self.path / WHOLE), RunFolder(self.path / MOVING)
        if whole.path.is_dir():
            extends_the_fit = whole.made_by() == "fit" and not whole.holds_study()
            if self.holds_study() and not extends_the_fit:
                OwnedFolder(self.study).remove_tree()
            self.clear()
            whole.path.rename(moving.path)
        if moving.path.is_dir():
            moving.move_tree(self.path)

    def copy_into(self, new: "RunFolder") -> None:
        """Make `new` a copy of this run with its evaluations, so that it can be trained on there."""
        for folder in self.subfolders():
            folder.copy_files(folder.owned("run"), new.path / folder.path.name)
        self.copy_files(self.files(), new.path)

    def keep_exports(self, new: "RunFolder") -> Path | None:
        """Copy this run's exports into an `earlier_exports` of its successor. Returns where they will be, if any."""
        exports = OwnedFolder(self.path / "export")
        files = exports.owned("export")
        if not files:
            return None
        place = Path("earlier_exports", digest(b"".join(path.read_bytes() for path in files))[:8])
        exports.copy_files(files, new.path / place)
        return self.path / place

    def begin(self, config: Config, splits: Sequence[str], record: dict[str, Any]) -> None:
        """Replace whatever run is here by a new one, of which `record` is the `config.json`."""
        self.check_free(self.needed_by(config, splits))
        self.clear()
        self.write(self.config, json_bytes(record))

    def subfolders(self) -> list[OwnedFolder]:
        """Those of evaluations, TensorBoard's logs and exports, each of which has a record of its own."""
        paths = [*self.path.glob("eval_only_*"), self.path / "tensorboard", self.path / "export"]
        folders = (OwnedFolder(path) for path in paths if path.is_dir() and not path.is_symlink())
        return [folder for folder in folders if folder.owned("run", "export")]

    def save(self, path: Path, state: Mapping[str, Any], keep_old_as: Path | None = None) -> None:
        """Write `state` to `path` as a checkpoint. The old file may move to `keep_old_as`."""
        self.write(path, checkpoint_bytes(state), keep_old_as)

    def stored_summary(self) -> dict[str, Any]:
        """The contents of `summary.json`, or nothing."""
        self.recover()
        return read_json(self.summary) if self.summary.exists() else {}

    def stored_config(self) -> dict[str, Any] | None:
        """The contents of `config.json`, or None if there is no run."""
        self.recover()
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


def saved_weights(folder: RunFolder, epoch: int | None, best_epoch: int | None) -> tuple[int, dict[str, Any]]:
    """The number and the weights of `epoch`, or of the best epoch if that is None."""
    if epoch is not None and folder.epoch_weights(epoch).exists():
        return epoch, load_checkpoint(folder.epoch_weights(epoch))
    if best_epoch is not None and epoch in (None, best_epoch) and folder.best.exists():
        return best_epoch, load_checkpoint(folder.best)
    if folder.last.exists():
        state = load_checkpoint(folder.last)
        at, best = state["at"], state["best"]
        if best["epoch"] is not None and epoch in (None, best["epoch"]):
            return best["epoch"], best["weights"]
        if epoch is not None and epoch == at["epoch"] - (at["batch"] == 0):
            return epoch, state["algorithm"]
    if best_epoch is None and epoch is None:
        raise UserError(f"The run in {folder.path} has no best epoch yet. {folder.how_to_finish()}")
    wanted = "the best epoch" if epoch is None else f"epoch {epoch}"
    raise UserError(
        f"{folder.path} does not hold the weights of {wanted}. A run keeps its best and last epochs; "
        "train with --save_step 1 to keep them all."
    )
