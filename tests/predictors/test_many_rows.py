"""The shortcuts for long inputs give the outputs of the usual way."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from shiftzoo.core import threads
from shiftzoo.data.io.files import frame_table
from shiftzoo.predictors import network, table
from shiftzoo.predictors.base import Predictor

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def shops(seed, spread):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=400) * spread
    columns = {
        "x": np.where(rng.random(400) < 0.1, np.nan, x),
        "colour": rng.choice(["red", "green", "blue"], 400),
        "shop": [f"s{i}" for i in rng.integers(40 * spread, size=400)],
        "note": [f"always the word w{i} and w{j}" for i, j in rng.integers(9, size=(400, 2))] if spread == 1 else "w1",
        "site": rng.choice(list("ABC"), 400),
    }
    return pd.DataFrame(columns | {"y": np.digitize(x + rng.normal(size=400), [-1, 1])})


@pytest.mark.parametrize(
    "flags",
    [
        "--n_epochs 1 --text note",
        "--n_epochs 1 --text note --model_kwargs clip=true batch_norm=true dropout=0.5",
        "--n_epochs 1 --text note --model linear",
        "--n_epochs 1 --text note --model tabm",
        "--n_epochs 3 --drop note shop --model tabm",
        "--n_epochs 3 --drop note shop --model tabm --task regression --loss_function gaussian",
        "--text note --model boosting",
        "--text note --model extra_trees",
    ],
)
def test_many_rows_get_what_few_get(flags, train, monkeypatch):
    shops(0, 1).to_csv("shops.csv", index=False)
    train(f"--dataset shops.csv --target y --domain site --device cpu {flags}")
    predictor, new = Predictor.load(Path("run"), "cpu"), frame_table(shops(1, 3))
    usual = predictor.predict(new).values
    monkeypatch.setattr(network, "TABM_BATCH_SIZE", 64)
    monkeypatch.setattr(table, "ROWS_AT_ONCE", 64)
    monkeypatch.setattr(threads, "LEAST_ROWS", 64)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    np.testing.assert_allclose(predictor.predict(new).values, usual, atol=1e-5)
