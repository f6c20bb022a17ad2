"""The options of the commands. Like a setting in `Config`, each is both a flag and a keyword in Python."""

from dataclasses import dataclass, fields
from typing import Any, Self

from shiftzoo.config import checked
from shiftzoo.core.settings import setting
from shiftzoo.core.values import Valid

SELECTION_RULES = ("val", "val_domain", "leave_one_out", "domain_folds", "worst_group", "worst_class", "oracle")
GOALS = ("average", "worst_group")


def option(default: Any, help: str, valid: Valid = None) -> Any:
    """Declare an option. `valid` is an interval such as "(0, 1]", or a tuple of choices."""
    return setting(default, "options", help, valid)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of one command."""

    @classmethod
    def take(cls, given: dict[str, Any]) -> Self:
        """Remove its options from `given`, and check them. None stands for an option's default."""
        declared = {field.name: field for field in fields(cls)}
        own = {name: given.pop(name) for name in declared if name in given}
        return cls(**checked({name: value for name, value in own.items() if value is not None}, declared=declared))


@dataclass(frozen=True, kw_only=True)
class WorkerOptions(Options):
    """Where the runs of `fit` and `compare` are done."""

    n_workers: int | None = option(None, "by default one for each GPU or core, or 8 Slurm jobs; 0 for none")
    launcher: str = option("local", "where the workers run", ("local", "ray", "slurm"))
    launcher_kwargs: dict[str, Any] = option({}, "for ray, address and gpus; for slurm, any option of sbatch")
    dry_run: bool = option(False, "print the plan, and train nothing")


@dataclass(frozen=True, kw_only=True)
class FitOptions(WorkerOptions):
    """Those of `fit`."""

    metric: str | None = option(None, "such as auroc, f1, log_loss, mae or r2 (default: accuracy or rmse)")
    goal: str | None = option(None, "where the metric is to be best (default: average)", GOALS)
    decide: str | None = option(
        None, "when to flag: recall=0.8, precision=0.5, cost=10 (of a miss, in false alarms), threshold=0.2 or none"
    )
    time_limit: float | None = option(None, "blend what has finished after this many seconds", "(0, inf)")
    models: list[Any] = option([], "those to try (default: ridge, boosting, linear_boosting, extra_trees and tabm)")
    algorithms: list[str] = option([], "methods to try with each model besides ERM, such as groupDRO Anchor")
    n_trials: int | None = option(None, "settings to try for each model (default: 1)", "[1, 100]")


@dataclass(frozen=True, kw_only=True)
class VerdictOptions(Options):
    """How a study is judged. One that is None is as the stored study has it."""

    selection: str | None = option(None, "what chooses settings and epochs (default: val)", SELECTION_RULES)
    goal: str | None = option(None, "what the verdict goes by; it follows --selection and --val_metric", GOALS)


@dataclass(frozen=True, kw_only=True)
class StudyOptions(WorkerOptions, VerdictOptions):
    """Those of `compare`."""

    algorithms: list[str] = option([], "methods, such as IRM groupDRO+SWAD, or all; otherwise a few that suit the data")
    models: list[Any] = option([], "models to cross with the methods, such as mlp boosting; the first is ERM's")
    datasets: list[str] = option([], "several datasets, for the tables that papers print")
    single_source: bool = option(False, "train on each domain alone, and test on the others")
    n_trials: int | None = option(None, "settings to try for each method (default: 5, or the protocol's)", "[1, 10000]")
    n_seeds: int | None = option(None, "seeds for each setting, and fresh ones for the winner (default: 3)", "[1, 500]")
    retrain: list[str] = option([], "delete these methods' runs and train them again, as after editing your plugin")
    keep_runs: str | None = option(None, "the runs that get a folder (default: winners)", ("all", "winners"))
    stack: bool | None = option(None, "train small runs of one shape together, which is faster (default: true)")


@dataclass(frozen=True, kw_only=True)
class ReportOptions(VerdictOptions):
    """Those of `report`."""

    output: str | None = option(None, "the folder for the files; otherwise DIR itself")


@dataclass(frozen=True, kw_only=True)
class PredictOptions(Options):
    """Those of `predict`."""

    output: str = option("predictions.csv", "the CSV file to write")
    overwrite: bool = option(False, "replace an earlier output of that name")
    keep: list[str] = option([], "columns to copy over")
    explain: int | None = option(None, "add this many main reasons for each row, with their contributions", "[1, inf)")
    coverage: float | None = option(None, "add intervals or sets of classes that hold this share of the truths")
    coverage_by: str | None = option(None, "calibrate each group of this column apart; y is the class")
    force: bool = option(False, "predict even if inputs that matter are unusable")


@dataclass(frozen=True, kw_only=True)
class PastOptions(Options):
    """Those for a table of past predictions, which `evaluate` and `adapt` take in place of a run."""

    prediction: list[str] = option([], "for a table in place of RUN: its column of predictions, or one for each class")
    metric: str | None = option(None, "the score to go by; otherwise the run's own, accuracy or rmse")
    decide: str | None = option(None, "for such a table, when the model flags: threshold=0.2, recall=0.8 or the like")


@dataclass(frozen=True, kw_only=True)
class RowOptions(PastOptions):
    """What `evaluate` and `adapt` are told of new rows. Each column is otherwise as in training."""

    source: Any = option(None, "the data that the run was trained on, of which the run holds no copy")
    target: str | None = option(None, "the column of the labels; otherwise as in training")
    domain: str | None = option(None, "the column of each row's domain; otherwise as in training")
    time: str | None = option(None, "the column whose periods are reported apart; otherwise as in training")
    report_by: list[str] = option([], "the groups to report, such as sex,y ward; otherwise as in training")
    true_values: list[str] = option([], "labels such as -999 that are real, and mark no gap")


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(RowOptions):
    """Those of `evaluate`."""

    output: str | None = option(None, "the file to write; otherwise evaluation.html, which replaces the last one")
    overwrite: bool = option(False, "replace an earlier output of that name")
    json: bool = option(False, "give the figures as JSON, in place of the verdict and the page")
    fail_on_drift: bool = option(False, "exit with status 1 if a column is broken, or it or the predictions drifted")
    fail_on_drop: bool = option(False, "exit with status 1 if the labels show a score that is worse than expected")


@dataclass(frozen=True, kw_only=True)
class AdaptOptions(RowOptions):
    """Those of `adapt`."""

    log_dir: str | None = option(None, "the new run's folder, which is required")
    overwrite: bool = option(False, "replace the run in --log_dir")
    algorithm: str | None = option(
        None, "adapt without labels, which can do harm: BBSE, LabelShiftEM, Norm, Tent and others"
    )
    hparams: dict[str, Any] = option({}, "the hyperparameters of --algorithm")
    seed: int = option(0, "the seed of the folds")


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    """Those of `export`."""

    format: str | None = option(None, "what to write, which is required", ("onnx", "safetensors", "wilds"))
    output: str | None = option(None, "the file to write, or for wilds the folder; otherwise it goes into RUN/export")
    overwrite: bool = option(False, "replace an earlier output of that name")
