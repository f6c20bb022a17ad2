"""One run from start to end: claim its folder, train or resume, and write the results."""

import contextlib
from pathlib import Path
from typing import Any

from shiftzoo.algorithms.inference import outputs_on
from shiftzoo.core.config import Supplied
from shiftzoo.core.errors import RunFailed, UserError
from shiftzoo.core.randomness import derive, seeded
from shiftzoo.data.catalog import load_dataset
from shiftzoo.data.dataset import Dataset
from shiftzoo.training import display
from shiftzoo.training.checkpoint import FORMAT, save_checkpoint
from shiftzoo.training.console import Console
from shiftzoo.training.context import is_adaptation
from shiftzoo.training.eval_only import evaluate_run
from shiftzoo.training.evaluation import write_findings, write_groups, write_predictions
from shiftzoo.training.experiment import Experiment, build_experiment
from shiftzoo.training.files import read_json, write_json
from shiftzoo.training.folder import RunFolder
from shiftzoo.training.hardware import repeatable
from shiftzoo.training.record import check_continuation, continued_settings, make_record
from shiftzoo.training.schema import schema_of
from shiftzoo.training.settings import Settings, canonical, with_defaults
from shiftzoo.training.trainer import Interrupted, Trainer


def run(
    given: Settings, console: Console, supplied: Supplied | None = None, dataset: Dataset | None = None
) -> dict[str, Any]:
    """Do what the settings ask, and return the contents of `summary.json`. A `dataset` saves reading it again."""
    continuing = bool(given.get("resume") or given.get("eval_only"))
    if given.get("log_dir") is None:
        folder = RunFolder.default(existing=continuing or bool(given.get("overwrite")))
    else:
        folder = RunFolder(Path(given["log_dir"]).expanduser())
    given, console.folder = given | {"log_dir": str(folder.path)}, folder.path

    with console.showing_warnings():
        record = folder.stored_config() if continuing else None
        if record is None and given.get("eval_only"):
            raise UserError(f"There is no run to evaluate in {folder.path}. Point --log_dir at a run's folder.")
        given = canonical(given) if record is None else continued_settings(folder, record, given)
        config = with_defaults(given)
        config.supplied = supplied or Supplied()
        if record is None and not config.overwrite and folder.holds_run():
            with folder.locked():  # now, since reading the data may take long
                _refuse_if_taken(folder)
        experiment = build_experiment(config, dataset or load_dataset(config))
        noise = seeded(derive(config.seed, "training"), experiment.algorithm.device)
        with folder.locked(), repeatable(config.n_threads or 1), noise:
            if record is None:
                return _start(experiment, folder, console, make_record(experiment, given))
            if folder.stored_config() != record:
                raise UserError(f"Another run has just changed {folder.path}. Try again.")
            check_continuation(folder, record, experiment)
            if config.eval_only:
                return evaluate_run(experiment, folder, console)
            return _resume(experiment, folder, console, record)


def _refuse_if_taken(folder: RunFolder) -> None:
    if folder.holds_run():
        resume = "Pass --resume to continue it, " if folder.config.exists() else "Pass "
        raise UserError(f"{folder.path} already holds a run. {resume}--overwrite to replace it, or another --log_dir.")


def _start(experiment: Experiment, folder: RunFolder, console: Console, record: dict[str, Any]) -> dict[str, Any]:
    config = experiment.config
    if not config.overwrite:
        _refuse_if_taken(folder)
    trainer = Trainer(experiment, folder, console)
    folder.clear()
    write_json(folder.config, record)
    if config.resume:
        console.say(f"There is no run in {folder.path} to resume, so this one starts from the beginning.")
    console.note(display.settings_text(experiment))
    try:
        return _train(trainer)
    except UserError:
        if trainer.at.step <= 1:  # such as a plugin's mistake: leave nothing in the way of the next attempt
            folder.clear()
        raise


def _resume(experiment: Experiment, folder: RunFolder, console: Console, record: dict[str, Any]) -> dict[str, Any]:
    n_epochs = experiment.config.n_epochs
    summary = read_json(folder.summary) if folder.summary.exists() else {}
    if summary.get("status") == "completed" and (
        summary["steps"] >= experiment.algorithm.n_train_steps or summary["stopped_early"]
    ):
        console.say(f"The run in {folder.path} is already complete.")
        console.say(display.group_table(experiment.dataset, summary["splits"]))
        return summary
    trainer = Trainer(experiment, folder, console)
    if (state := folder.latest_checkpoint(record.get("checkpoint_seconds", 0) > 0)) is None:
        if summary.get("status") == "completed":
            raise UserError(f"{folder.last} was not kept, so the run cannot be made longer. Start a new one.")
        trainer.logs.rewind({})
        console.say("The run was stopped before its first checkpoint, so it starts from the beginning.")
    else:
        trainer.restore(state)
        console.say(f"Resuming after step {trainer.at.step}.")
    if n_epochs != record["n_epochs"]:
        write_json(folder.config, record | {"n_epochs": n_epochs})
    return _train(trainer)


def _train(trainer: Trainer) -> dict[str, Any]:
    experiment, folder, console = trainer.experiment, trainer.folder, trainer.console
    try:
        console.write_to(folder.log)
        write_groups(folder.groups, experiment.dataset, experiment.algorithm)
        write_json(folder.summary, _summary(trainer, "running"))
        console.say(display.introduction(experiment))
        trainer.train()
        return _finish(trainer)
    except Exception as error:
        reason = str(error) if isinstance(error, RunFailed | UserError) else f"{type(error).__name__}: {error}"
        with contextlib.suppress(OSError):  # the disk may be full, and the first error is the one to report
            status = "interrupted" if isinstance(error, Interrupted) else "failed"
            write_json(folder.summary, _summary(trainer, status) | {"reason": reason})
            console.note(reason)
        raise


def _finish(trainer: Trainer) -> dict[str, Any]:
    config, dataset, algorithm = trainer.config, trainer.dataset, trainer.algorithm
    folder, console, best = trainer.folder, trainer.console, trainer.best
    if best.epoch is None:
        raise RunFailed(f"No epoch had a usable {config.val_metric} on the val split. Choose another --val_metric.")
    summary = _summary(trainer, "completed")
    summary |= {"best_epoch": best.epoch, "best_step": best.step, "splits": best.splits}
    if config.save_best:
        save_checkpoint(folder.best, best.weights)
    if config.keep_history:
        save_checkpoint(folder.history, {"history": trainer.history})
    write_findings(folder, algorithm)
    algorithm.load_state_dict(best.weights)
    save_checkpoint(folder.schema, schema_of(trainer.experiment))
    if config.save_pred:
        for split in trainer.experiment.splits:
            rows = dataset.splits[split]
            write_predictions(folder.path / f"{split}_pred.csv", dataset, rows, outputs_on(algorithm, rows))
    write_json(folder.summary, summary)
    folder.previous.unlink(missing_ok=True)
    if not config.save_last:
        folder.last.unlink(missing_ok=True)

    if config.patience and best.evaluations_since >= config.patience:
        console.say(f"Stopped early: no better {config.val_metric} in {config.patience} evaluations.")
    elif summary["stopped_early"]:
        console.say(f"Stopped early by the algorithm or a callback, after {trainer.at.step} steps.")
    if algorithm.skips.total:
        console.say(
            f"Skipped {algorithm.skips.total} of {trainer.at.step} steps, the last because {algorithm.skips.reason}."
        )
    console.say(f"\nBest epoch by val {config.val_metric}: {best.epoch} (step {best.step})\n")
    console.say(display.group_table(dataset, best.splits))
    if is_adaptation(config):
        console.say(f"\nThis is adaptation: training saw the inputs of the {config.unlabeled_split} split.")
    console.say(f"\nLogs, predictions and weights are in {folder.path}")
    return summary


def _summary(trainer: Trainer, status: str) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "status": status,
        "algorithm": trainer.config.algorithm,
        "adaptation": is_adaptation(trainer.config),
        "val_metric": trainer.config.val_metric,
        "best_epoch": None,
        "best_step": None,
        "steps": trainer.at.step,
        "skipped_steps": trainer.algorithm.skips.total,
        "stopped_early": trainer.at.stopped_early
        or (trainer.done and trainer.at.step < trainer.algorithm.n_train_steps),
        "warnings": trainer.console.warnings,
        "splits": {},
    }
