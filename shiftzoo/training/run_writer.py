"""The one writer of a run's folder, for `train`, a study's winners, `fit` and `adapt`."""

import contextlib
from collections.abc import Callable

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import Interrupted, RunFailed, UserError
from shiftzoo.predictors.base import State
from shiftzoo.runs import display
from shiftzoo.runs.checkpoint import FORMAT, checkpoint_bytes
from shiftzoo.runs.console import Console
from shiftzoo.runs.csv_logs import CsvLogs, HeldLogs
from shiftzoo.runs.files import json_bytes
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.prediction_files import write_groups, write_predictions
from shiftzoo.runs.record import Setup, make_record
from shiftzoo.runs.settings import Settings
from shiftzoo.training.fit_result import FitResult, Record, Summary
from shiftzoo.training.observer import Observer


class RunWriter(Observer):
    """Writes a fit into `folder`. A network that trains alone is logged as it goes, and any other when it has ended.

    Args:
        folder: Is emptied of any earlier run, unless that one is resumed.
        console: Gets the messages, and copies them to `log.txt`.
        given: The settings that the user chose, which `config.json` tells from the defaults.
        record: The `config.json` of the run that is resumed, or of one whose settings the new run takes over.
        quiet: Whether what opens and closes a run goes to `log.txt` alone.
    """

    folder: RunFolder

    def __init__(
        self,
        folder: RunFolder,
        console: Console,
        given: Settings,
        record: Record | None = None,
        quiet: bool = False,
    ) -> None:
        super().__init__(console, folder, HeldLogs(folder.path, console.on_row))
        self._given, self._record, self._has_begun = given, record, False
        self._say = console.note if quiet else console.say

    def on_setup(self, setup: Setup) -> None:
        super().on_setup(setup)
        self.console.note("" if self._record else display.settings_text(setup) + "\n")
        self._say(display.introduction(setup))

    def on_first_step(self) -> State | None:
        self.logs, state = CsvLogs(self.folder.path, self.console.on_row), None
        if self._record is None:
            self._begin()
        else:
            state = self._resume(self._record, self.logs)
        self._write_summary("running", {"steps": state["at"]["step"]} if state else {})
        return state

    def write(self, fit: Callable[[], FitResult]) -> Summary:
        """Call `fit`, which has this as its observer, and write the run that it gives. Returns the run's summary."""
        try:
            return self._finish(fit())
        except Exception as error:
            with contextlib.suppress(OSError, UserError):  # on a full disk, the first error is the one to report
                self._note_failure(error)
            raise

    def _begin(self) -> None:
        setup = self.setup
        self.folder.begin(setup.config, setup.splits, self._record or make_record(setup, self._given))
        self._introduce()
        if isinstance(self.logs, HeldLogs):
            self.logs.flush()

    def _introduce(self) -> None:
        self._has_begun = True
        self.console.write_to(self.folder.log)
        if self.setup.splits:
            write_groups(self.folder.groups, self.setup.dataset, self.setup.grouper)

    def _resume(self, record: Record, logs: CsvLogs) -> State | None:
        """The run's last checkpoint, to which its logs are cut back."""
        folder, config = self.folder, self.setup.config
        is_longer = config.n_epochs != record["n_epochs"]
        folder.check_free(
            path for path in folder.needed_by(config, self.setup.splits) if is_longer or path != folder.config
        )
        state = folder.latest_checkpoint(record.get("checkpoint_seconds", 0) > 0)
        if state is None and folder.stored_summary().get("status") == "completed":
            raise UserError(f"{folder.last} was not kept, so the run cannot be made longer. Start a new one.")
        logs.rewind(state["logs"] if state else {})
        if state is None:
            self.console.say("The run was stopped before its first checkpoint, so it starts from the beginning.")
        else:
            self.console.say(f"Resuming after step {state['at']['step']}.")
        if is_longer:
            folder.write(folder.config, json_bytes(record | {"n_epochs": config.n_epochs}))
        folder.remove(folder.owned("report"))  # it describes the run as it was
        self._introduce()
        return state

    def _finish(self, fitted: FitResult) -> Summary:
        setup = self.setup = fitted.setup
        folder, config, dataset = self.folder, setup.config, setup.dataset
        schema, state = fitted.schema_and_state()
        model = checkpoint_bytes(state) if config.save_best else b""  # first, since it may refuse the state
        if not self._has_begun:
            self._begin()
        if model:
            folder.write(folder.best, model)
        folder.save(folder.schema, schema)
        for split in setup.splits if config.save_pred else ():
            write_predictions(
                folder.path / f"{split}_pred.csv", dataset, dataset.splits[split], fitted.predictions(split)
            )
        for name, contents in fitted.findings().items():
            # These names are known only now, so a clash could not be refused before training.
            path = folder.path / name
            if folder.in_the_way([path]):
                raise UserError(
                    f"shiftzoo did not write {path}, and would replace it. Move it away, then add --resume."
                )
            folder.write(path, contents)
        if config.keep_history:
            folder.save(
                folder.history, {"history": fitted.history, **(fold_predictions(fitted) if config.fold else {})}
            )
        elif config.save_best:
            fitted.reference().save(folder)
        lines = fitted.closing_lines(folder.final_path)
        summary = self._write_summary("completed", fitted.summary)
        folder.remove([folder.previous] if config.save_last else [folder.previous, folder.last])
        for line in lines:
            self._say(line)
        return summary

    def _note_failure(self, error: Exception) -> None:
        steps = self.progress().get("steps", 0)
        if not self._has_begun:
            if not steps:
                return
            self._begin()  # it was trained in a stack
        if isinstance(error, UserError) and self._record is None and steps <= 1:
            self.folder.clear()  # such as for a plugin's mistake: leave nothing in the way of the next attempt
            return
        reason = str(error) if isinstance(error, RunFailed | UserError) else f"{type(error).__name__}: {error}"
        self._write_summary("interrupted" if isinstance(error, Interrupted) else "failed", {"reason": reason})
        self.console.note(reason)

    def _write_summary(self, status: str, entries: Summary) -> Summary:
        config = self.setup.config
        summary = {
            "format": FORMAT,
            "status": status,
            "algorithm": config.algorithm,
            "adaptation": False,
            "val_metric": config.val_metric,
            "best_epoch": None,
            "best_step": None,
            "steps": 0,
            "skipped_steps": 0,
            "stopped_early": False,
            "warnings": self.console.warnings,
            "giveaways": self.setup.source.giveaways,
            "splits": {},
            **self.progress(),
            **entries,
        }
        self.folder.write(self.folder.summary, json_bytes(summary))
        return summary


def fold_predictions(fitted: FitResult) -> dict[str, Floats]:
    """A fold's predictions for its validation rows and for its held-out rows, from which a blend is chosen."""
    return {split: fitted.predictions(split).values for split in fitted.setup.splits if split in ("val", "ood_val")}
