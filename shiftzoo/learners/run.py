"""One run from start to end: claim its folder, train or resume, and write the results."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError, warn
from shiftzoo.core.settings import Supplied
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.learners.base import Learner
from shiftzoo.learners.catalog import learner_for
from shiftzoo.runs import display
from shiftzoo.runs.console import Console
from shiftzoo.runs.display import table
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.record import Setup
from shiftzoo.runs.settings import ADAPTED, Settings
from shiftzoo.runs.sources import refuse_inputs_among_outputs
from shiftzoo.runs.stopwatch import Stopwatch
from shiftzoo.runs.wandb_logs import copying_to_wandb
from shiftzoo.training import distributed
from shiftzoo.training.continuing import check_continuation, continued_settings
from shiftzoo.training.fit_result import Record, Summary
from shiftzoo.training.run_writer import RunWriter

_ADVICE = {
    "starting and importing": "`shiftzoo compare` and `shiftzoo.train` pay that once for many runs.",
    "reading the data": "A Parquet file reads faster than text, and --frac 0.1 suits a quick trial.",
    "making batches": "Try a lower --target_resolution, less augmentation, or --freeze_featurizer.",
    "the training log": "Try a higher --log_every, or --no_group_logging.",
    "evaluation": "Evaluate less often with --eval_every, or fewer splits with --eval_splits.",
    "checkpoints": "Try --checkpoint_seconds 60.",
    "final predictions and files": "--save_pred false leaves the predictions out.",
}


def run(given: Settings, console: Console, supplied: Supplied | None = None, dataset: Dataset | None = None) -> Summary:
    """Do what the settings ask, and return the contents of `summary.json`. A `dataset` saves reading it again."""
    supplied = supplied or Supplied()
    if not given.get("distributed"):
        return _run(given, console, supplied, dataset)
    with distributed.joined(given) as given:
        if torch.distributed.get_rank():
            return distributed.follow(given["device"], console, supplied)
        leader = distributed.Leader()
        try:
            summary = _run(given, console, dataclasses.replace(supplied, leader=leader), dataset)
        except Exception as error:
            leader.fail(error)
            raise
        leader.end(console.folder, summary)
        return summary


def _run(given: Settings, console: Console, supplied: Supplied, dataset: Dataset | None) -> Summary:
    continuing = bool(given.get("resume") or given.get("eval_only"))
    if given.get("log_dir") is None:
        folder = RunFolder.default(existing=continuing or bool(given.get("overwrite")))
    else:
        folder = RunFolder(Path(given["log_dir"]).expanduser())
    given, console.folder = given | {"log_dir": str(folder.path)}, folder.path

    with console.showing_warnings():
        resumed = _to_resume(folder, given) if given.get("resume") and not given.get("eval_only") else folder
        record = resumed.stored_config() if continuing else None
        if record is None and given.get("eval_only"):
            raise UserError(f"There is no run to evaluate in {folder.path}. Point --log_dir at a run's folder.")
        if record is not None:
            if ADAPTED in record:
                raise UserError(
                    f"The run in {folder.path} was made by `shiftzoo adapt`. To score it, use `shiftzoo evaluate`."
                )
            given = continued_settings(resumed, record, given)
        learner = learner_for(given, dataclasses.replace(supplied, record=record))
        config = learner.config
        if record is None and not config.overwrite and folder.holds_run():
            with folder.locked():  # now, since reading the data may take long
                folder.check_unused("train")
        if not config.eval_only:
            refuse_inputs_among_outputs(folder, config)
        if record is None:
            folder.check_free(folder.needed_by(config))
        console.stopwatch.lap("starting and importing")
        dataset = dataset or load_dataset(config)
        console.stopwatch.lap("reading the data")
        ready = _Run(learner, learner.prepare(dataset), console, record)
        with folder.locked():
            if record is not None and resumed is folder:
                return ready.carry_out(folder)
            if record is None and not config.overwrite:
                folder.check_unused("train")
            folder.check_free(folder.needed_by(config, ready.setup.splits))
            with folder.replacement(resume=record is not None) as new:
                summary = ready.carry_out(new)
            console.write_to(folder.log)
            return summary


def _to_resume(folder: RunFolder, given: Settings) -> RunFolder:
    """The run that `train --overwrite` began in order to replace that of `folder`, or else `folder` itself."""
    if folder.successor.made_by() != "train":
        return folder
    begun = folder.successor.stored_config() or {}
    if any(given.get(name, begun[name]) != begun[name] for name in ("n_epochs", "n_steps")):
        raise UserError(
            f"{folder.path} holds a finished run, and an unfinished one that was to replace it. To finish that one, "
            f"leave its length as it is. To make the finished run longer, first delete {folder.successor.path}."
        )
    return folder.successor


@dataclasses.dataclass
class _Run:
    """A run that is ready to train. `record` is its `config.json`, if it has been begun."""

    learner: Learner[Any]
    setup: Setup
    console: Console
    record: Record | None

    def carry_out(self, folder: RunFolder) -> Summary:
        """Start the run in `folder`, or else evaluate it, resume it or make it longer."""
        config, console = self.setup.config, self.console
        if self.record is None:
            if config.resume:
                console.say(f"There is no run in {folder.path} to resume, so this one starts from the beginning.")
            return self._train(folder)
        if folder.stored_config() != self.record:
            raise UserError(f"Another run has just changed {folder.path}. Try again.")
        check_continuation(folder, self.record, self.setup)
        if config.eval_only:
            with copying_to_wandb(config, console):
                return self.learner.evaluate(self.setup, folder, console)
        try:
            summary = folder.stored_summary()
        except UserError:
            folder.check_free([folder.summary])
            warn(f"{folder.summary} is damaged, so it is written again.")
            folder.remove([folder.summary])
            summary = {}
        if summary.get("status") == "completed" and self.learner.is_finished(self.setup, summary):
            console.say(f"The run in {folder.final_path} is already complete.")
            console.say(display.group_table(self.setup.dataset, summary["splits"]))
            return summary
        if folder.is_finished() and folder.last.exists() and folder.path == folder.final_path:
            return self._extend(folder)
        return self._train(folder)

    def _train(self, folder: RunFolder) -> Summary:
        config, console = self.setup.config, self.console
        with copying_to_wandb(config, console):
            writer = RunWriter(folder, console, self.learner.settings, self.record)
            summary = writer.write(lambda: self.learner.fit(self.setup, writer))
        if config.profile:
            console.stopwatch.lap("final predictions and files")
            console.say(f"\n{profile_text(console.stopwatch, config)}")
        return summary

    def _extend(self, folder: RunFolder) -> Summary:
        """Make a finished run longer. A copy of it is trained on, so that a failure does not cost the run."""
        folder.check_free(folder.needed_by(self.setup.config, self.setup.splits))
        with folder.replacement() as new:
            if kept := folder.keep_exports(new):
                self.console.say(f"The export of the earlier model moves to {kept}.")
            folder.copy_into(new)
            try:
                summary = self._train(new)
            except UserError as error:  # such as an edited log, which the user must restore in the run itself
                if not new.is_finished():
                    raise
                new.remove_tree()
                raise UserError(str(error).replace(str(new.path), str(folder.path))) from None
        self.console.write_to(folder.log)
        return summary


def profile_text(stopwatch: Stopwatch, config: Config) -> str:
    """A table of where the run's time went, and advice on the largest part."""
    parts, total = stopwatch.nanoseconds.most_common(), stopwatch.nanoseconds.total()
    rows = [[name, f"{time / 1e9:.2f}", f"{time / total:.0%}"] for name, time in parts]
    largest = parts[0][0]
    advice = _ADVICE.get(largest, "")
    if largest == "training steps":
        lower = " or --precision bf16" if config.device.startswith("cuda") and config.precision == "fp32" else ""
        advice = f"Try a higher --batch_size{lower}."
    closing = f"The most went to {largest}. {advice}".strip()
    return f"{table(['where the time went', 'seconds', 'share'], rows)}\n\n{closing}"
