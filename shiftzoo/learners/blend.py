"""`--model blend`: the run that `shiftzoo fit` leaves."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, NoReturn

import numpy as np

from shiftzoo.config import Config
from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.learners.constant import Constant
from shiftzoo.learners.table_scores import TableSetup, scored
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.blend import BlendPredictor
from shiftzoo.predictors.schema import describe
from shiftzoo.predictors.table import as_logits
from shiftzoo.runs.checkpoint import checkpoint_bytes
from shiftzoo.runs.console import Console
from shiftzoo.runs.files import json_bytes, json_if_whole
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.record import make_record
from shiftzoo.runs.settings import ONE_CALL, Settings, lasting_settings
from shiftzoo.training.eval_only import evaluate_saved
from shiftzoo.training.fit_result import FitResult, Summary
from shiftzoo.training.observer import Observer
from shiftzoo.training.run_writer import RunWriter


class HeldOut(NamedTuple):
    """The predictions for the `rows` that a fit's folds held out."""

    rows: Rows
    values: Floats
    judged: Floats
    """The same, tilted so that the likeliest class is the one that was decided on."""
    levelled: Floats | None
    """For two classes, the probabilities that thresholds go by."""
    parts: Ints
    """The domain or fold in which each row is scored, or -1 for none."""


class Blend(Constant):
    """A weighted mean of models that were judged on held-out domains. Only `shiftzoo fit` makes one.

    It takes whatever data the constant does.
    """

    is_baseline = False

    def blend(self, setup: TableSetup, members: Mapping[str, tuple[float, Predictor]]) -> BlendPredictor:
        """The blend of `members`, each a weight and a predictor that was fitted to the rows of `setup`."""
        schema = describe(setup.source, setup.dataset)
        for split in schema["splits"].keys() - {"train", "val"}:  # so that test labels leave no trace
            combinations, counts = schema["splits"][split]
            schema["splits"] = schema["splits"] | {split: [combinations[:1] * 0, counts.sum(0, keepdims=True)]}
        return BlendPredictor.of(lasting_settings(setup.config), schema, members)

    def write(
        self, setup: TableSetup, predictor: Predictor, folder: RunFolder, console: Console, val: HeldOut, found: Summary
    ) -> Summary:
        """Write the run. Every row was trained on, so its val split has the folds' predictions."""
        record, earlier = make_record(setup, self.settings), json_if_whole(folder.summary)
        is_whole = folder.best.exists() and folder.best.read_bytes() == checkpoint_bytes(predictor.state)
        may_stay = is_whole and not self.config.overwrite
        then, now = (_lasting(settings) for settings in (folder.stored_config() or {}, record))
        if then == now and json_bytes(earlier.get("found", {})) == json_bytes(found) and may_stay:
            console.say(f"The model in {folder.path} is already complete.")  # so its exports stay
            return earlier
        order = val.rows.ids.argsort()
        outputs = _outputs_for(val.values[order], setup.dataset)
        judged = val.judged[order] if setup.dataset.decide or setup.dataset.decision_weights else None
        predictions = dataclasses.replace(
            predictor.predictions_from(outputs),
            extra={} if val.levelled is None else {"levelled_prob": val.levelled[order, setup.dataset.positive]},
            decided=None if judged is None else judged.argmax(1),
        )
        dataset = dataclasses.replace(setup.dataset, splits=setup.dataset.splits | {"val": val.rows.take(order)})
        setup = dataclasses.replace(setup, dataset=dataset)
        with folder.replacement() as new:
            writer = RunWriter(new, console, self.settings, quiet=True)
            writer.on_setup(setup)
            fitted = scored(setup, predictor, self.title, writer, (outputs, predictions))
            fitted.summary["found"] = found
            fitted.reference_by_row = {"parts": val.parts[order], "judged_values": judged}
            train_weights = dataset.weights_of(dataset.splits["train"])
            fitted.more_reference = {
                "mean_prediction": np.atleast_1d(np.average(fitted.predictions("train").values, 0, train_weights)),
                "reliance": {column["column"]: column["reliance"] for column in found["columns"]},
                "goes_by_ranking": bool(found["ranking"]) and not dataset.decide,
            }
            summary = writer.write(lambda: fitted)
            if kept := folder.keep_exports(new):
                console.say(f"The export of the earlier model moves to {kept}.")
        console.write_to(folder.log)
        return summary

    def evaluate(self, setup: TableSetup, folder: RunFolder, console: Console) -> Summary:
        """Score the saved blend on every split but val, whose predictions came from the models of the folds."""
        predictor = Predictor.load(folder.path, "cpu")
        dataset = dataclasses.replace(setup.dataset, decision_weights=predictor.dataset.decision_weights)
        setup = dataclasses.replace(setup, dataset=dataset, splits=[split for split in setup.splits if split != "val"])
        return evaluate_saved(setup, folder, console, lambda _, rows: predictor.predict_encoded(rows))

    def check(self, dataset: Dataset, load_weights: bool = True) -> Config:
        _refuse()

    def fit(self, data: Dataset | TableSetup, observer: Observer | None = None) -> FitResult:
        _refuse()


def _outputs_for(values: Floats, dataset: Dataset) -> Floats:
    """The outputs of a model that predicts these `values`."""
    scale = dataset.target_scale
    if scale is None:
        return as_logits(values)
    if dataset.is_poisson:
        return as_logits(values[:, np.newaxis] / scale.mean)
    return (values[:, np.newaxis] - scale.mean) / scale.std


def _refuse() -> NoReturn:
    raise UserError("A blend is made by `shiftzoo fit`. Run that, which also continues one; or name another model.")


def _lasting(record: Settings) -> bytes:
    return json_bytes({name: value for name, value in record.items() if name not in ONE_CALL})
