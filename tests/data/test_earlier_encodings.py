"""Weights meet the inputs that they were trained on: when they are lent to a new run, and when an old run goes on."""

import shutil

import numpy as np
import pandas as pd
import pytest
from torch import nn

import shiftzoo
from helpers import ROOT, read_json
from shiftzoo import UserError

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

QUICK = {"target": "outcome", "n_steps": 8, "quiet": True, "device": "cpu"}


def ward(outcome, shift=0):
    rng = np.random.default_rng(shift)
    frame = pd.DataFrame(
        {"age": rng.normal(50 + shift, 5 + shift, 120), "bed": rng.choice(list("bcd" if shift else "abc"), 120)}
    )
    return frame.assign(outcome=outcome(rng, shift))


def classes(*names):
    return lambda rng, shift: rng.choice(names, 120)


def lent(first, second, **settings):
    """The predictions of a run, and those of one that took its weights and never moved them."""
    source = shiftzoo.train(first, log_dir="source", **QUICK, **settings)
    copy = shiftzoo.train(second, log_dir="copy", pretrained_model_path="source", lr=0, **QUICK, **settings)
    return source.predict(second), copy.predict(second)


@pytest.mark.parametrize(
    ("outcome", "settings"),
    [
        (classes("no", "yes"), {}),
        (classes("no", "yes"), {"model": nn.Linear(4, 6), "freeze_featurizer": True}),
        (lambda rng, shift: rng.normal(100 + 9 * shift, 1 + shift, 120), {}),
        (lambda rng, shift: rng.poisson(3 + shift, 120), {"task": "regression", "loss_function": "poisson"}),
    ],
    ids=["classes", "frozen", "number", "counts"],
)
def test_lent_weights_predict_on_a_new_table_what_their_run_does(outcome, settings):
    expected, found = lent(ward(outcome), ward(outcome, 20), **settings)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


def test_lent_outputs_go_by_the_names_of_the_classes():
    with pytest.warns(match="no output for d"):
        expected, found = lent(ward(classes("a", "b", "c")), ward(classes("b", "c", "d")))
    np.testing.assert_allclose(found["prob_b"] / found["prob_c"], expected["prob_b"] / expected["prob_c"], rtol=1e-4)


def test_lent_weights_need_their_columns_and_no_others():
    frame = ward(classes("no", "yes"))
    with pytest.warns(match="not inputs: weight"):
        expected, found = lent(frame, frame.assign(weight=frame["age"] ** 2))
    pd.testing.assert_frame_equal(found, expected)
    with pytest.raises(UserError, match="take the columns age"):
        shiftzoo.train(frame.rename(columns={"age": "ache"}), pretrained_model_path="source", **QUICK)
    with pytest.warns(match="may meet other units"):
        shiftzoo.train(frame, pretrained_model_path=shutil.copy("source/best.safetensors", "."), **QUICK)


@pytest.fixture
def old():
    """A run that read by their looks a Categorical of numbers, durations, vectors, its --time and a target of NA."""
    shutil.copytree(ROOT / "tests" / "stored_runs" / "by_looks", ".", dirs_exist_ok=True)
    return pd.read_parquet("visits.parquet")


def test_an_old_run_predicts_with_its_own_encoding(old):
    run = shiftzoo.load_run("run")
    assert {it["column"]: it["kind"] for it in run.config["preprocessing"]} == {
        "shop": "number",
        "v": "text",
        "wait": "number",
    }
    expected = run.predictions()
    with pytest.warns(match="does not record a unit for wait"):
        found = run.predict(old.drop(columns="day").iloc[expected["row_id"]])
    np.testing.assert_allclose(found["prob_NA"], expected["prob_NA"], atol=1e-5)


@pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
def test_an_old_run_s_held_out_rows_keep_a_class_called_na(old):
    run = shiftzoo.load_run("run")
    assert run.evaluate(old)["held_out"]["score"] == pytest.approx(run.summary["splits"]["val"]["acc_avg"])
    assert "NA" in set(run.predictions("val")["label"])


def test_an_old_run_goes_on_and_notices_other_data(old, train, refused):
    scores = read_json("run/summary.json")["splits"]["test"]
    train("--eval_only --dataset visits.parquet")
    assert read_json("run/eval_only_best/summary.json")["splits"]["test"] == pytest.approx(scores, abs=1e-5)
    assert train("--resume --n_epochs 2 --dataset visits.parquet")["steps"] == 2
    for other in (old.assign(wait=2 * old["wait"]), old.assign(more=1), old.drop(columns="v")):
        other.to_parquet("other.parquet")
        assert "The data differs" in refused("--eval_only --dataset other.parquet")
