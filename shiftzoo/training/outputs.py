"""What a run writes besides its logs: when it begins, and when it completes or fails."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.algorithms.base.registry import is_ours
from shiftzoo.algorithms.composition.build_context import is_adaptation
from shiftzoo.core import process_group
from shiftzoo.core.arrays import as_arrays
from shiftzoo.core.errors import RunFailed, UserError
from shiftzoo.core.model_names import origin
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.heads import predictions_of
from shiftzoo.predictors.algorithm import AlgorithmPredictor, algorithm_predictions, probed
from shiftzoo.predictors.network import NetworkPredictor, network_features
from shiftzoo.predictors.probes import probe_rows
from shiftzoo.predictors.reference import held_out_split, keeps_reference, reference_of
from shiftzoo.predictors.schema import Schema, describe
from shiftzoo.runs import display
from shiftzoo.runs.files import json_bytes
from shiftzoo.runs.prediction_files import write_groups, write_predictions
from shiftzoo.runs.record import make_summary, save_history
from shiftzoo.runs.settings import lasting_settings
from shiftzoo.training import findings
from shiftzoo.training.adapting import reported_outputs
from shiftzoo.training.convergence import warn_if_one_class, warn_if_still_learning
from shiftzoo.training.experiment import Experiment
from shiftzoo.training.trainer import Interrupted, Trainer


def begin(trainer: Trainer, record: dict[str, Any]) -> None:
    """Replace whatever run is in the folder by this one, of which `record` is the `config.json`."""
    trainer.folder.begin(trainer.config, trainer.experiment.splits, record)


def introduce(trainer: Trainer) -> None:
    """Start `log.txt`, and write `groups.csv`."""
    trainer.console.write_to(trainer.folder.log)
    write_groups(trainer.folder.groups, trainer.dataset, trainer.algorithm.grouper)


def note_running(trainer: Trainer) -> None:
    """Write a summary that says that the run is under way."""
    trainer.folder.write(trainer.folder.summary, json_bytes(_summary(trainer, "running")))


def note_failure(trainer: Trainer, error: Exception) -> None:
    """Write a summary that says why the run ended."""
    reason = str(error) if isinstance(error, RunFailed | UserError) else f"{type(error).__name__}: {error}"
    with contextlib.suppress(OSError, UserError):  # the disk may be full, and the first error is the one to report
        status = "interrupted" if isinstance(error, Interrupted | process_group.LostContact) else "failed"
        trainer.folder.write(trainer.folder.summary, json_bytes(_summary(trainer, status) | {"reason": reason}))
        trainer.console.note(reason)


def final_outputs(trainer: Trainer) -> Iterator[tuple[str, Tensor]]:
    """The outputs for each split whose predictions are saved."""
    for split in trainer.experiment.splits if trainer.config.save_pred else ():
        with process_group.together(bool(trainer.config.distributed)):
            outputs = reported_outputs(trainer.experiment, trainer.dataset.splits[split])
        yield split, outputs


def finish(trainer: Trainer) -> dict[str, Any]:
    """Write the best weights, their predictions and the summary, which is also returned."""
    config, dataset, algorithm = trainer.config, trainer.dataset, trainer.algorithm
    folder, console, best = trainer.folder, trainer.console, trainer.best
    if best.epoch is None:
        raise RunFailed(f"No epoch had a usable {config.val_metric} on the val split. Choose another --val_metric.")
    summary = _summary(trainer, "completed")
    summary |= {"best_epoch": best.epoch, "best_step": best.step, "splits": best.splits}
    if config.save_best:
        folder.save(folder.best, best.weights)
    findings.write_tables(folder, trainer.experiment)
    algorithm.load_state_dict(best.weights)
    if config.keep_history:
        save_history(
            folder,
            trainer.experiment,
            trainer.history,
            lambda it: predictions_of(dataset, outputs_on(algorithm, tensors_of(dataset.splits[it]))),
        )
    folder.save(folder.schema, schema_of(trainer.experiment))
    findings.write_pictures(folder, trainer.experiment)
    held_out = None
    for split, outputs in final_outputs(trainer):
        held_out = outputs if split == held_out_split(trainer.experiment) else held_out
        predictions = algorithm_predictions(algorithm, dataset, outputs)
        write_predictions(folder.path / f"{split}_pred.csv", dataset, dataset.splits[split], predictions)
        if split == "val":
            warn_if_one_class(config, dataset, predictions.decisions)
    if keeps_reference(trainer.experiment):
        _save_reference(trainer, held_out)
    if not summary["stopped_early"]:
        warn_if_still_learning(config, folder.path / "val_algo.csv")
    folder.write(folder.summary, json_bytes(summary))
    folder.remove([folder.previous] if config.save_last else [folder.previous, folder.last])

    if config.patience and best.evaluations_since >= config.patience:
        console.say(f"Stopped early: no better {config.val_metric} in {config.patience} evaluations.")
    elif summary["stopped_early"]:
        console.say(f"Stopped early by the algorithm or a callback, after {trainer.at.step} steps.")
    if (skips := algorithm.skips).total:
        console.say(f"Skipped {skips.total} of {trainer.at.step} steps, the last because {skips.reason}.")
    chosen = "Last epoch" if config.choose_epoch == "last" else f"Best epoch by val {config.val_metric}"
    console.say(f"\n{chosen}: {best.epoch} (step {best.step})\n")
    console.say(display.group_table(dataset, best.splits))
    if (adapter := trainer.experiment.adapter) is not None:
        console.say(
            f"\nThis is adaptation: {adapter.name} saw the test inputs. The saved model is not adapted; "
            f"`shiftzoo adapt --algorithm {adapter.name}` adapts it to new rows."
        )
    elif is_adaptation(config):
        console.say(f"\nThis is adaptation: training saw the inputs of the {config.unlabeled_split} split.")
    console.say(f"\nLogs, predictions and weights are in {folder.final_path}")
    return summary


def _save_reference(trainer: Trainer, outputs: Tensor | None) -> None:
    """`outputs` are those for the held-out rows, if they have been computed."""
    experiment, algorithm = trainer.experiment, trainer.algorithm
    if outputs is None:
        outputs = outputs_on(algorithm, tensors_of(trainer.dataset.splits[held_out_split(experiment)]))
    featurizer = functools.partial(network_features, algorithm.model, trainer.config)
    reference_of(experiment, predictions_of(trainer.dataset, outputs).values, featurizer).save(trainer.folder)


def _summary(trainer: Trainer, status: str) -> dict[str, Any]:
    at, algorithm = trainer.at, trainer.algorithm
    stopped_early = at.stopped_early or (trainer.done and at.step < algorithm.n_train_steps)
    progress = {"steps": at.step, "skipped_steps": algorithm.skips.total, "stopped_early": stopped_early}
    return make_summary(trainer.config, status, trainer.console.warnings, is_adaptation(trainer.config)) | progress


def schema_of(experiment: Experiment) -> Schema:
    """What a predictor needs besides the weights, and its kind. Call it with the best weights loaded."""
    algorithm, schema = experiment.algorithm, describe(experiment.source, experiment.dataset)
    schema["probed"] = probed(algorithm, schema["blank"]).numpy()
    is_plain = experiment.config.save_best and _predicts_with_network_alone(algorithm, schema)
    return schema | {"kind": (NetworkPredictor if is_plain else AlgorithmPredictor).kind}


def _predicts_with_network_alone(algorithm: GroupAlgorithm, schema: Schema) -> bool:
    """Only of our own code can two probes show that."""
    config, parts = algorithm.config, [part for part in algorithm.modules() if isinstance(part, GroupAlgorithm)]
    if origin(config.model) == "own" or not all(is_ours(type(part)) for part in parts):
        return False
    if algorithm.needs.whole_groups or algorithm.row_scores(torch.from_numpy(schema["probed"])):
        return False
    try:
        plain = NetworkPredictor(lasting_settings(config), schema, as_arrays(algorithm.state_dict()), config.device)
    except UserError:  # the algorithm has changed the network
        return False
    return np.allclose(plain.outputs(probe_rows(schema["blank"])), schema["probed"], atol=1e-6)
