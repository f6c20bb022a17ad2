"""What the last release without learners stored: a run, a killed run, a study with baselines, a pickled estimator."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from helpers import ROOT, assert_same_predictions, read_json, read_rows, write_patients


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.copytree(ROOT / "tests" / "stored_runs" / "before_learners", ".", dirs_exist_ok=True)
    write_patients("new.csv", [row for row in read_rows("patients.csv") if row["site"] == "D"])


def test_the_run_predicts(command):
    command("predict run new.csv")
    assert_same_predictions("predictions.csv", atol=1e-5)


def test_the_killed_run_ends_as_the_whole_one_did(train, command):
    assert read_json("killed/summary.json")["status"] == "running"
    train("--resume", "killed")
    pd.testing.assert_frame_equal(pd.read_csv("killed/val_eval.csv"), pd.read_csv("run/val_eval.csv"), atol=1e-5)
    command("predict killed new.csv")
    assert_same_predictions("predictions.csv", atol=1e-5)


def test_the_study_keeps_its_baselines_and_their_draws(command):
    command("report study")
    before = read_rows("study/results.csv")
    assert {row["algorithm"] for row in before} == {"ERM", "ReSample", "linear model", "gradient boosting"}
    assert "An earlier release fitted gradient boosting with scikit-learn" in Path("study/report.html").read_text()

    assert "earlier release's" not in command("compare --log_dir study --n_workers 0")
    assert read_rows("study/results.csv") == before

    redone = [*Path("study/runs").glob("linear*/*/*"), *Path("study/runs").glob("gradient*/*/trial1_seed0")]
    drawn = [read_json(path / "outcome.json")["settings"] for path in redone]
    for path in redone:
        shutil.rmtree(path)
    assert "2 runs of baselines came from an earlier release" in command("compare --log_dir study --n_workers 0")
    assert all((path / "config.json").exists() for path in Path("study/runs").glob("*/*/*"))
    assert "An earlier release" not in Path("study/report.html").read_text()
    for path, settings in zip(redone, drawn, strict=True):
        assert settings.items() <= read_json(path / "config.json")["model_kwargs"].items()
    after = read_rows("study/results.csv")
    assert {row["algorithm"] for row in after} == {row["algorithm"] for row in before}
    assert [row for row in after if "gradient" not in row["algorithm"]] == [
        row for row in before if "gradient" not in row["algorithm"]
    ]


def test_the_pickled_estimator_predicts_and_is_pickled_again():
    X, expected = pd.read_csv("patients.csv")[["age", "dose", "ward"]].head(20), pd.read_csv("probabilities.csv")
    classifier = pickle.loads(Path("classifier.pickle").read_bytes())
    for it in (classifier, pickle.loads(pickle.dumps(classifier))):
        np.testing.assert_allclose(it.predict_proba(X), expected, atol=1e-9)
