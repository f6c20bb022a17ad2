"""Running an export under onnxruntime, on made-up rows, beside the predictor that it came from."""

import warnings
from typing import Any

import numpy as np
import onnx
import pandas as pd
import torch
from torch import Tensor, nn

from shiftzoo.core.errors import RunFailed
from shiftzoo.core.extras import require
from shiftzoo.data.column_encoding import Encoding
from shiftzoo.data.dataset import Rows
from shiftzoo.data.encoding.categories import Categories
from shiftzoo.data.encoding.measurements import Numbers
from shiftzoo.data.io.files import frame_table
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.onnx.encoding import raw_columns
from shiftzoo.predictors.probes import probes_like
from shiftzoo.predictors.standalone import is_close

N_ROWS = 64


class Session:
    """A model, loaded by onnxruntime."""

    def __init__(self, model: onnx.ModelProto) -> None:
        runtime = require("onnxruntime", "onnx", "--format onnx")
        runtime.disable_telemetry_events()
        self._session = runtime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])

    def checked(self, inputs: dict[str, Any], expected: Tensor) -> Tensor:
        """The first output for `inputs`, which is refused unless it is close to `expected`."""
        found = torch.from_numpy(self._session.run(None, inputs)[0])
        if found.shape != expected.shape or not is_close(found, expected):
            raise RunFailed(
                "onnxruntime gives other outputs than the model, so nothing was written. Use `shiftzoo predict`."
            )
        return found


def check_network(session: Session, network: nn.Module, predictor: Predictor) -> tuple[Tensor, Tensor]:
    """Compare them on one made-up row of `inputs`, and on five. Gives the five, with the session's output."""
    for n_rows in (1, 5):
        inputs = probes_like(predictor.encoder.blank, n_rows)
        if not inputs.is_floating_point() and predictor.dataset.preprocessing:
            inputs[-1, 2:] = -1  # a text that is padded
        with torch.no_grad():
            outputs = session.checked({"inputs": inputs.numpy()}, network(inputs))
    return inputs, outputs


def check_columns(session: Session, predictor: Predictor, names: dict[str, str]) -> None:
    """Compare the session with `predict` on made-up raw rows. `names` has each column's input."""
    rng, columns = np.random.default_rng(0), raw_columns(predictor)
    raw = {fitted.column: _made_up(fitted, rng) for fitted in columns}
    frame = pd.DataFrame({fitted.column: _as_cells(fitted, raw[fitted.column]) for fitted in columns})
    with warnings.catch_warnings(action="ignore"):
        expected = torch.from_numpy(predictor.predict(frame_table(frame, predictor.config)).values)
    session.checked({names[column]: values for column, values in raw.items()}, expected)


def check_inputs(session: Session, predictor: Predictor, names: dict[str, str], inputs: Any, encoded: Any) -> None:
    """The same on some `inputs`, which the model takes as `encoded`. `names` has the input of any domain's column."""
    rng = np.random.default_rng(0)
    raw = {fitted.column: _made_up(fitted, rng)[: len(inputs)] for fitted in raw_columns(predictor)}
    groups = frame_table(pd.DataFrame(raw), predictor.config) if raw else None
    with warnings.catch_warnings(action="ignore"):
        expected = torch.from_numpy(predictor.predict_encoded(Rows.of_inputs(encoded), groups).values)
    session.checked({"inputs": inputs} | {names[column]: values for column, values in raw.items()}, expected)


def _made_up(fitted: Encoding, rng: np.random.Generator) -> Any:
    """Values like those of training, and some gaps."""
    if isinstance(fitted, Categories):
        known = [*fitted.categories, *fitted.spellings]
        texts = rng.choice(np.array([*known, "", "unseen"], object), N_ROWS)
        texts[::4] = [f"\t{text}\xa0" for text in texts[::4]]
        return texts
    mean, std = np.array([fitted.mean, fitted.std] if isinstance(fitted, Numbers) else [20_000, 365])
    values = mean + std * rng.normal(size=(N_ROWS, *mean.shape))
    if fitted.kind in ("date", "season"):
        values = values.clip(-100_000, 100_000).round() + rng.integers(8, size=N_ROWS) / 8
    values[rng.random(N_ROWS) < 0.1] = np.nan
    if type(fitted) is Numbers:
        codes = fitted.codes_for_gaps()
        values[: len(codes)] = codes
    return values


def _as_cells(fitted: Encoding, values: Any) -> Any:
    if fitted.kind == "vector":
        return [None if np.isnan(row).all() else row for row in values]
    if fitted.kind in ("date", "season"):  # pandas 2.2's `to_datetime` overflows at random on floats with gaps
        return np.round(values * 86_400e6).astype("datetime64[us]")
    return values
