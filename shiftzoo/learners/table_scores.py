"""The scores and logs of a model that is fitted in one call. They are those of a network with one epoch."""

from dataclasses import dataclass

from shiftzoo.algorithms.base.group_log import GroupLog
from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, suggestion
from shiftzoo.core.tensors import as_tensors
from shiftzoo.data.dataset import Rows
from shiftzoo.evaluation.losses import Metric
from shiftzoo.evaluation.predictions import Predictions, blank_scores
from shiftzoo.predictors.base import Predictor
from shiftzoo.runs.record import JUDGED_SPLITS, Setup, overall
from shiftzoo.training.fit_result import FitResult, Summary
from shiftzoo.training.observer import Observer


@dataclass
class TableSetup(Setup):
    """A `Setup` with the loss and the metric of the `_algo.csv` files."""

    logged: tuple[Metric, Metric]

    def new_log(self) -> GroupLog:
        """An empty log for one split."""
        return GroupLog(self.logged, self.grouper.n_groups, not self.config.no_group_logging)

    def logged_row(self, rows: Rows, outputs: Floats) -> dict[str, float]:
        """The row of an algo file for these `outputs`."""
        results = {"g": self.grouper.metadata_to_group(rows.metadata), "y_true": rows.y, "y_pred": outputs}
        log = self.new_log()
        log.append(as_tensors(results), [])
        return log.row([])


def check_val_metric(setup: TableSetup) -> None:
    """Refuse a `val_metric` that the run will not log."""
    metric = str(setup.config.val_metric)
    scores = blank_scores(setup.dataset, [metric])
    columns = [name for name in scores | setup.new_log().row([]) if not name.startswith("count")]
    if metric not in columns:
        advice = suggestion(metric, [column for column in columns if ":" not in column])
        raise UserError(f"--model {setup.config.model} has no {metric} to be chosen by. {advice}")


def scored(
    setup: TableSetup,
    predictor: Predictor,
    title: str,
    observer: Observer,
    val: tuple[Floats, Predictions] | None = None,
) -> FitResult:
    """`predictor` as a fit of one epoch by the learner `title`. Without logs, only what a history holds is scored.

    `val` has outputs and predictions that stand in for the predictor's own, if it was trained on those rows.
    """
    config, dataset = setup.config, setup.dataset
    summary: Summary = {"best_epoch": 0, "best_step": 0, "splits": {}, "learner": title}
    summary |= {"options": config.model_kwargs, "found": predictor.state.get("found", {})}
    fitted = FitResult(setup, predictor, summary, [{"epoch": 0}])
    needed = [*JUDGED_SPLITS, "test"] if config.keep_history else JUDGED_SPLITS
    for split in setup.splits:
        if not observer.logs and split not in needed:
            continue
        rows = dataset.splits[split]
        if split == "val" and val is not None:
            outputs, predictions = val
        else:
            outputs = predictor.outputs(rows)
            predictions = predictor.predictions_from(outputs)
        fitted.known[split] = predictions
        if split == "test":
            fitted.history[0][split] = predictions.decisions
        if observer.logs or split in JUDGED_SPLITS:
            scores = summary["splits"][split] = predictions.scores(dataset, rows, [config.val_metric])
            losses = setup.logged_row(rows, outputs)
            observer.log(f"{split}_algo.csv", {"epoch": 0, "batch": 1, **losses})
            observer.log(f"{split}_eval.csv", {"epoch": 0, **scores})
            if split in JUDGED_SPLITS:
                fitted.history[0][split] = overall(losses | scores, config)
    return fitted
