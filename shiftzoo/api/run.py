"""A run on disk, from Python."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from shiftzoo.api.new_rows import adapted, evaluated, reading_of
from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.core.values import convert
from shiftzoo.data.encoding.summaries import Summary
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.io.frames import as_pandas
from shiftzoo.monitoring.inquiry import Deployed
from shiftzoo.options import PredictOptions
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.conformal import ConformalPredictor, with_coverage
from shiftzoo.predictors.explained import with_reasons
from shiftzoo.predictors.input_check import InputCheck, training_summaries
from shiftzoo.predictors.new_rows import named_apart, predictions_for, reading_for
from shiftzoo.predictors.prediction_file import check_predictions_path, columns_at, write_predictions_file
from shiftzoo.predictors.wrapper import WrapperPredictor
from shiftzoo.report.prediction_words import coverage_sentences, warn_or_refuse
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.prediction_files import read_predictions
from shiftzoo.runs.tidy_logs import tidy_logs


class Run:
    """A trained model with its logs, as `train`, `fit` and `load_run` return it.

    Example:
        >>> import pandas as pd
        >>> import shiftzoo
        >>> rows = pd.DataFrame({"dose": [1.5, 2.5, 7.5, 8.5, 8.5] * 40, "cured": ["n", "n", "y", "y", "n"] * 40})
        >>> run = shiftzoo.train(rows, target="cured", model="ridge", quiet=True)
        >>> run.predict(pd.DataFrame({"dose": [2, 8]}))["prediction"].tolist()
        ['n', 'y']
        >>> run.evaluate(rows)["score"]
        0.8
    """

    def __init__(self, path: Path, model: Any = None, device: str = "auto") -> None:
        self.path, self._model, self._device = path.absolute(), model, device

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def config(self) -> dict[str, Any]:
        """The contents of `config.json`."""
        return RunFolder(self.path).stored_config() or {}

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of `summary.json`."""
        return RunFolder(self.path).stored_summary()

    @property
    def logs(self) -> pd.DataFrame:
        """The eval files as rows of split, epoch, group, metric and value. Overall, the group is all or worst."""
        return tidy_logs(self.path, "eval")

    @property
    def algo_logs(self) -> pd.DataFrame:
        """The algo files in the same form, with a column for the batch."""
        return tidy_logs(self.path, "algo")

    def predictions(self, split: str = "test") -> pd.DataFrame:
        """The contents of `{split}_pred.csv`."""
        path = self.path / f"{split}_pred.csv"
        if not path.exists():
            raise UserError(f"There is no {path}. Name a split that the run evaluated, and train with save_pred.")
        return self._typed(read_predictions(path), ["label", "prediction"])

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor.load(self.path, self._device, self._model)

    @cached_property
    def _summaries(self) -> list[Summary]:
        return training_summaries(self.path, self._predictor)

    def _predictor_on(self, device: str | None) -> Predictor:
        """The predictor on `device`, or on the device that the run was opened with."""
        if device is None or device == self._device:
            return self._predictor
        return Predictor.load(self.path, str(device), self._model)

    @property
    def model(self) -> Any:
        """The network at the best epoch, which takes inputs after preprocessing and any frozen featurizer."""
        predictor = self._predictor
        if isinstance(predictor, WrapperPredictor):
            raise UserError(
                "An adapted run is more than its network. Use its `predict`, or the original run's `model`."
            )
        from shiftzoo.predictors.network import NetworkPredictor

        if not isinstance(predictor, NetworkPredictor):
            raise UserError(f"--model {predictor.config.model} is not a network. Use this run's `predict`.")
        return predictor.model.eval()

    def predict(
        self,
        data: Any,
        groups: Any = None,
        *,
        coverage: float | None = None,
        coverage_by: str | None = None,
        explain: int | None = None,
        keep: str | Sequence[str] = (),
        output: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        force: bool = False,
        device: str | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Each row's prediction and probabilities. Classes are text, unless all are whole numbers or booleans.

        Args:
            data: A DataFrame, an array, a torch Dataset or a path
            groups: The domains of an array, for a method that adapts to them
            coverage: Add intervals or sets that hold this share of the truths. The frame's `attrs["coverage"]` says how
                they are calibrated.
            coverage_by: Calibrate each group of this column apart
            explain: Add this many main reasons for each row. With the `baseline`, the contributions add up to the
                predicted number, or to the probability of the positive class, or else of the predicted class.
            keep: Columns to copy over
            output: A CSV file to write as well, which `overwrite` lets it replace
            force: Predict even if columns that the model leans on are unusable
            reading: The flags for reading a table, such as `separator`
        """
        data, config = as_pandas(data), reading_of("predict", reading)
        source = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
        path = None if output is None else Path(output).expanduser()
        if path:
            check_predictions_path(path, overwrite, source)
        covered = with_coverage(self._predictor_on(device), self.path, coverage, coverage_by)
        predictor = with_reasons(covered, self.path, PredictOptions.take({"explain": explain}).explain)
        kept = convert(keep, list[str], "keep")
        check = InputCheck(predictor, self._summaries)
        frame = self._predicted(predictor, source or data, as_pandas(groups), config, check, kept)
        warn_or_refuse(check.findings(), force)
        if path and source:
            write_predictions_file(path, iter([frame]), overwrite, lambda: columns_at(predictor, source, config))
        elif path:
            numbered = frame.reset_index(drop=True).reset_index(names="row_id")
            names = [str(name) for name in getattr(data, "columns", ())]
            write_predictions_file(path, iter([numbered]), overwrite, lambda: names)
        frame = self._typed(frame, ["prediction"])
        if isinstance(covered, ConformalPredictor):
            frame.attrs["coverage"] = " ".join(coverage_sentences(covered.basis))
        return frame

    def evaluate(self, data: Any, y: Any = None, *, groups: Any = None, **flags: Any) -> dict[str, Any]:
        """What `shiftzoo evaluate --json` gives for these rows. `action` says what to do, and `alarms` why.

        Every flag of the command is a keyword. A file is written only if `output` names one, and it replaces an earlier
        one that nobody has edited, unless `overwrite` is false. With `fail_on_drift` or `fail_on_drop`, an alarm raises
        `RunFailed`.

        Args:
            data: As for `predict`. Its labels are in the target's column, or in `y`.
            y: The labels of an array. `source_y` has those of a `source` that is one.
            groups: The domains of an array.
        """
        return evaluated(self._deployed, data, y, groups, flags)

    def adapt(
        self, data: Any, y: Any = None, *, log_dir: Any, groups: Any = None, quiet: bool = False, **flags: Any
    ) -> "Run":
        """Write a run that is adapted to these rows, and return it. Its `summary["found"]` has the gain to expect.

        The arguments are as for `evaluate`, and every flag of `shiftzoo adapt` is a keyword.
        """
        adapted(self._deployed, data, y, groups, flags | {"log_dir": log_dir}, quiet)
        return Run(Path(log_dir).expanduser(), self._model, self._device)

    def _deployed(self, device: str | None) -> Deployed:
        return Deployed.of_run(self.path, self._predictor_on(device))

    def export(
        self, path: str | os.PathLike[str] | None = None, *, format: str | None = None, overwrite: bool = False
    ) -> None:
        """Write the model to a .onnx or a .safetensors file. With `format`, it does all that `shiftzoo export` does."""
        from shiftzoo.predictors.export import FORMATS, write_export

        output = None if path is None else Path(path)
        format = (format or Path(path or "").suffix.removeprefix(".")).lower()
        if format not in FORMATS:
            raise UserError(
                f"Give a name that ends in .onnx or .safetensors, or as format one of {', '.join(FORMATS)}."
            )
        write_export(self.path, format, output, overwrite, lambda: Predictor.load(self.path, "cpu", self._model))

    @staticmethod
    def _typed(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
        """Classes that are all whole numbers, or true and false, become such, so that they compare equal to labels."""
        names = frame.columns.to_list()
        after = names[names.index("prediction") :] if "prediction" in names else []
        classes = [name.removeprefix("prob_") for name in after if name.startswith("prob_")]
        if classes and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in classes):
            values: dict[str, Any] = {name: int(name) for name in classes}
        elif sorted(name.lower() for name in classes) == ["false", "true"]:
            values = {name: name.lower() == "true" for name in classes}
        else:
            return frame
        return frame.assign(**{name: frame[name].map(values) for name in columns if name in frame})

    @staticmethod
    def _predicted(
        predictor: Predictor, data: Any, groups: Any, config: Config, check: InputCheck, keep: list[str]
    ) -> pd.DataFrame:
        if groups is not None and isinstance(data, Path | pd.DataFrame):
            raise UserError("A table names its domains in a column. Leave out groups.")
        if isinstance(data, Path):
            return pd.concat(predictions_for(predictor, data, config, check, keep), ignore_index=True)
        if isinstance(data, pd.DataFrame):
            table = frame_table(data, reading_for(predictor, config))
            copied = data.iloc[:, [table.names.index(table.find(name, "keep")) for name in keep]]
            frame = check.predict(table, predictor.encoder.encode(table)).to_frame()
            copied = named_apart(copied.reset_index(drop=True), ["row_id", *frame])
            return pd.concat([copied, frame], axis=1).set_axis(data.index)
        if keep:
            raise UserError("Only a table has columns to keep. Leave out keep.")
        if groups is not None:
            groups = frame_table(pd.DataFrame({name: list(groups) for name in predictor.domain_columns}))
        return predictor.predict(data, groups).to_frame()


def load_run(path: str | os.PathLike[str], *, model: Any = None, device: str = "auto") -> Run:
    """Open a run's folder as a `Run`. A WILDS log folder opens too, and has `logs` and `algo_logs` only.

    Args:
        path: The folder
        model: The network, or the function that builds it, if it came from Python. A run stores no code.
        device: Where a network is to predict

    Example:
        >>> import shiftzoo
        >>> _ = shiftzoo.train("colored_digits", n_epochs=1, log_dir="digits", quiet=True)
        >>> shiftzoo.load_run("digits").config["algorithm"]
        'ERM'
    """
    folder = Path(path).expanduser()
    run = RunFolder(folder)
    run.recover()
    if not (any(folder.glob("*_eval.csv")) or run.config.exists() or run.holds_study()):
        raise UserError(f"There is no run in {folder}. Give the folder that holds val_eval.csv.")
    return Run(folder, model, device)
