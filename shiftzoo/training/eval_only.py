"""`--eval_only`: scoring saved weights. Results go into a subfolder, so the run's own files stay as they are."""

from collections.abc import Callable

from shiftzoo.algorithms.composition.build_context import is_adaptation
from shiftzoo.core.errors import warn
from shiftzoo.data.dataset import Rows
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.predictors.base import State
from shiftzoo.runs import display
from shiftzoo.runs.checkpoint import FORMAT
from shiftzoo.runs.console import Console
from shiftzoo.runs.csv_logs import CsvLogs
from shiftzoo.runs.files import json_bytes
from shiftzoo.runs.folder import RunFolder, saved_weights
from shiftzoo.runs.prediction_files import write_predictions
from shiftzoo.runs.record import Setup
from shiftzoo.training.fit_result import Summary


def evaluate_saved(
    setup: Setup, folder: RunFolder, console: Console, predict: Callable[[State, Rows], Predictions]
) -> Summary:
    """Score the run's saved weights on each split, and return the summary. `predict` takes them and some rows."""
    config, dataset, run_summary = setup.config, setup.dataset, folder.stored_summary()
    if run_summary.get("status") != "completed":
        warn(f"The run in {folder.path} did not complete, so these are not its final weights.")
    epoch, weights = saved_weights(folder, config.eval_epoch, run_summary.get("best_epoch"))
    predictions = {split: predict(weights, dataset.splits[split]) for split in setup.splits}

    output = folder.evaluation("best" if config.eval_epoch is None else f"epoch_{epoch}")
    kinds = ["eval", "pred"] if config.save_pred else ["eval"]
    tables = [f"{split}_{kind}.csv" for split in setup.splits for kind in kinds]
    results = RunFolder(output)
    results.check_free(output / name for name in (*tables, results.summary.name))
    asked = config.val_metric, config.scheduler_metric_name
    scores = {split: predictions[split].scores(dataset, dataset.splits[split], asked) for split in setup.splits}
    summary = {
        "format": FORMAT,
        "status": "evaluated",
        "epoch": epoch,
        "adaptation": is_adaptation(config),
        "splits": scores,
        "warnings": console.warnings,
    }
    with results.replacement() as new:
        new.clear()
        logs = CsvLogs(new.path, console.on_row)
        for split in setup.splits:
            logs.write(f"{split}_eval.csv", {"epoch": epoch, **scores[split]})
            if config.save_pred:
                write_predictions(new.path / f"{split}_pred.csv", dataset, dataset.splits[split], predictions[split])
        new.write(new.summary, json_bytes(summary))
    console.say(f"Epoch {epoch} of {folder.path}\n\n{display.group_table(dataset, scores)}\n\nResults are in {output}")
    return summary
