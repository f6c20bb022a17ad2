"""The settings of evaluation."""

from dataclasses import dataclass

from shiftzoo.core.settings import POSITIVE, setting


@dataclass(frozen=True, kw_only=True)
class SelectionSettings:
    """What is evaluated and when, and which score picks the best epoch."""

    val_metric: str | None = setting(
        None,
        "evaluation",
        "the column of val_eval.csv that picks the best epoch; otherwise the dataset's, acc_avg or mse_avg",
    )
    val_metric_decreasing: bool | None = setting(None, "evaluation", "whether lower is better; it follows the metric")
    choose_epoch: str = setting("best", "evaluation", "the evaluation whose model is the result", ("best", "last"))
    patience: int | None = setting(None, "evaluation", "stop after this many evaluations with no new best", POSITIVE)
    eval_every: int | None = setting(None, "evaluation", "evaluate every N steps instead of every epoch", POSITIVE)
    evaluate_all_splits: bool = setting(True, "evaluation", "if false, evaluate train, val and --eval_splits")
    eval_splits: list[str] = setting([], "evaluation", "evaluate only these splits besides train and val")
    eval_only: bool = setting(False, "evaluation", "evaluate the run in --log_dir without training", free=True)
    eval_epoch: int | None = setting(
        None, "evaluation", "the saved epoch for --eval_only; otherwise the best", "[0, inf)", free=True
    )
