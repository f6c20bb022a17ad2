"""The folder of a run whose model is fitted in one call. It has a network's files, with one epoch."""

from dataclasses import dataclass
from typing import Any

from shiftzoo.algorithms.base.group_log import GroupLog
from shiftzoo.config import Config
from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, suggestion
from shiftzoo.core.tensors import as_tensors
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.grouper import Grouper
from shiftzoo.evaluation.losses import Metric
from shiftzoo.evaluation.predictions import Predictions, blank_scores
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reference import held_out_split, keeps_reference, reference_of
from shiftzoo.runs import display
from shiftzoo.runs.checkpoint import checkpoint_bytes
from shiftzoo.runs.console import Console
from shiftzoo.runs.csv_logs import CsvLogs
from shiftzoo.runs.files import json_bytes
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.prediction_files import write_groups, write_predictions
from shiftzoo.runs.record import JUDGED_SPLITS, make_summary, overall, save_history


@dataclass
class TableSetup:
    """A `Setup`, with the groups and the two metrics of the `_algo.csv` files."""

    config: Config
    dataset: Dataset
    source: Dataset
    splits: list[str]
    grouper: Grouper
    logged: tuple[Metric, Metric]
    depends_on_length = False

    def new_log(self) -> GroupLog:
        """An empty log for one split."""
        return GroupLog(self.logged, self.grouper.n_groups, not self.config.no_group_logging)

    def logged_row(self, rows: Rows, outputs: Floats) -> dict[str, float]:
        """The row of an algo file for these `outputs`."""
        log, results = (
            self.new_log(),
            {"g": self.grouper.metadata_to_group(rows.metadata), "y_true": rows.y, "y_pred": outputs},
        )
        log.append(as_tensors(results), [])
        return log.row([])


def check_val_metric(setup: TableSetup) -> None:
    """Refuse a `val_metric` that the run will not log."""
    scores = blank_scores(setup.dataset, [setup.config.val_metric])
    columns = [name for name in scores | setup.new_log().row([]) if not name.startswith("count")]
    if (name := str(setup.config.val_metric)) not in columns:
        overall = [column for column in columns if ":" not in column]
        raise UserError(f"--model {setup.config.model} has no {name} to be chosen by. {suggestion(name, overall)}")


def write_run(
    setup: TableSetup,
    predictor: Predictor,
    title: str,
    folder: RunFolder,
    console: Console,
    record: dict[str, Any],
    val_outputs: Floats | None = None,
    found: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Replace the folder's run by that of `predictor`, whose learner has this `title`, and return the summary.

    `val_outputs` stand in for the predictor's own, if it was trained on those rows. `found` goes into the summary.
    """
    config, dataset = setup.config, setup.dataset
    outputs = {} if val_outputs is None else {"val": val_outputs}
    outputs |= {split: predictor.outputs(dataset.splits[split]) for split in setup.splits if split not in outputs}
    checkpoint_bytes(predictor.state)  # so that a state which cannot be saved leaves no half of a run
    folder.begin(config, setup.splits, record)
    console.write_to(folder.log)
    write_groups(folder.groups, dataset, setup.grouper)
    logs, scores = CsvLogs(folder.path, console.on_row), {}
    history: dict[str, Any] = {"epoch": 0}
    for split in setup.splits:
        predictions = predictor.predictions_from(outputs[split])
        scores[split], losses = _scored(setup, split, outputs[split], predictions, history)
        logs.write(f"{split}_algo.csv", {"epoch": 0, "batch": 1, **losses})
        logs.write(f"{split}_eval.csv", {"epoch": 0, **scores[split]})
        if config.save_pred:
            write_predictions(folder.path / f"{split}_pred.csv", dataset, dataset.splits[split], predictions)
    if config.keep_history:
        save_history(folder, setup, [history], lambda split: predictor.predictions_from(outputs[split]))
    predictor.save(folder)
    if keeps_reference(setup):
        values = predictor.predictions_from(outputs[held_out_split(setup)]).values
        reference_of(setup, values, predictor.features).save(folder)
    summary = make_summary(config, "completed", console.warnings) | {"best_epoch": 0, "best_step": 0, "splits": scores}
    summary |= {"learner": title, "options": config.model_kwargs, "found": found or predictor.state.get("found", {})}
    folder.write(folder.summary, json_bytes(summary))
    if val_outputs is None:
        console.say(f"\n{display.group_table(dataset, scores)}")
        console.say(f"\nLogs, predictions and the model are in {folder.final_path}")
    return summary


def history_of(setup: TableSetup, predictor: Predictor) -> list[dict[str, Any]]:
    """What `write_run` would keep as the run's history. The training rows play no part in it."""
    history: dict[str, Any] = {"epoch": 0}
    for split in (it for it in setup.splits if it in (*JUDGED_SPLITS, "test")):
        outputs = predictor.outputs(setup.dataset.splits[split])
        _scored(setup, split, outputs, predictor.predictions_from(outputs), history)
    return [history]


def _scored(
    setup: TableSetup, split: str, outputs: Floats, predictions: Predictions, history: dict[str, Any]
) -> tuple[dict[str, float], dict[str, float]]:
    """A split's rows of the eval and the algo file. What a study needs of them is added to `history`."""
    rows = setup.dataset.splits[split]
    scores, losses = predictions.scores(setup.dataset, rows, [setup.config.val_metric]), setup.logged_row(rows, outputs)
    if split in JUDGED_SPLITS:
        history[split] = overall(losses | scores, setup.config)
    if split == "test":
        history[split] = predictions.decisions
    return scores, losses
