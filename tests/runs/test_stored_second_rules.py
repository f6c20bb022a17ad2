"""A blend, an adapted run, a study of winners and an estimator that were stored under `rules_version` 2.

Their table has ids, -999, `None` beside gaps, time zones and two-digit years, all of which a new run reads otherwise.
"""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from helpers import ROOT, read_json, read_rows, write_patients
from shiftzoo import AutoShiftRegressor
from shiftzoo.runs.migrations import upgraded_study
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.study.design import method_settings

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.copytree(ROOT / "tests" / "stored_runs" / "second_rules", ".", dirs_exist_ok=True)


def assert_predicts_as_stored(command, run):
    command(f"predict {run} new.csv --coverage 0.9")
    pd.testing.assert_frame_equal(pd.read_csv("predictions.csv"), pd.read_csv(f"{run}.csv"), atol=1e-6)


@pytest.mark.parametrize("run", ["model", "adapted"])
def test_it_predicts_as_it_did_and_is_evaluated(run, command):
    assert_predicts_as_stored(command, run)
    command(f"evaluate {run} new.csv --json --output found.json")
    right = pd.read_csv(f"{run}.csv")["prediction"] == pd.read_csv("new.csv")["ill"]
    scores = {score["metric"]: score["score"] for score in read_json("found.json")["other_scores"]}
    assert scores["accuracy"] == pytest.approx(right.mean())


def test_the_blend_is_adapted_anew_about_as_it_was_and_its_old_adaptation_is_reported(command, said):
    assert "The AUROC to expect" in said("report model")
    assert "in place of" in said("report adapted")
    command("adapt model new.csv --log_dir again")
    command("predict again new.csv")
    now, then, unadapted = (pd.read_csv(f"{name}.csv")["prob_yes"] for name in ("predictions", "adapted", "model"))
    assert (now - then).abs().mean() < (unadapted - then).abs().mean() / 3


def test_the_fit_goes_on_under_its_own_rules(command):
    shutil.rmtree(next(Path("model/study/runs").glob("linear*")))
    command("fit --log_dir model --n_workers 0")
    assert read_json("model/config.json")["rules_version"] == 2
    assert_predicts_as_stored(command, "model")


def test_the_study_of_winners_is_reported_and_extended(command):
    before = pd.read_csv("study/results.csv")
    command("report study")
    pd.testing.assert_frame_equal(pd.read_csv("study/results.csv"), before)
    command("compare --log_dir study --algorithms ReSample --n_workers 0")
    assert {row["algorithm"] for row in read_rows("study/results.csv")} == {*before["algorithm"], "ReSample"}
    (added,) = map(read_json, Path("study").glob("runs/ReSample*/*/*/config.json"))
    assert "patient_id" in [fitted["column"] for fitted in added["preprocessing"]]


@pytest.mark.usefixtures("no_baselines")
def test_a_suite_that_records_no_rules_gains_parts_under_the_second(command):
    write_patients("patients.csv")
    data = "--dataset patients.csv --target ill --domain site --protocol domainbed --algorithms IRM"
    command(f"compare {data} --n_steps 2 --n_trials 1 --n_seeds 1 --rules_version 2 --log_dir suite --n_workers 0")
    suite = read_json("suite/suite.json")
    del suite["rules_version"], suite["settings"]["rules_version"]
    OwnedFolder(Path("suite"), "study").write(Path("suite/suite.json"), json.dumps(suite).encode())
    command("compare --n_seeds 2 --log_dir suite --n_workers 0")
    configs = [read_json(path) for path in Path("suite").glob("*/repeat1/runs/IRM*/*/*/config.json")]
    assert {(it["rules_version"], it["hparam_defaults"]) for it in configs} == {(2, "small")}


def test_the_pickled_estimator_predicts_as_it_did():
    classifier = pickle.loads(Path("classifier.pickle").read_bytes())
    found = classifier.predict_proba(pd.read_csv("new.csv").drop(columns=["ill", "site"]))
    np.testing.assert_allclose(found, pd.read_csv("classifier.csv"), atol=1e-9)


def test_the_first_pickles_load_in_a_fresh_process_with_no_import_hook():
    code = """
import pickle, sys
print(type(pickle.load(open(sys.argv[1], "rb")).predictor_).__name__)
print(any("shiftzoo" in type(finder).__module__.split(".") for finder in sys.meta_path))
"""
    path = ROOT / "tests" / "stored_runs" / "before_learners" / "classifier.pickle"
    printed = subprocess.check_output([sys.executable, "-c", code, path], cwd=ROOT, text=True)
    assert printed.split() == ["AlgorithmPredictor", "False"]


def test_a_regressor_whose_schema_lacks_the_targets_extent_is_unpickled():
    X, y = np.arange(60.0)[:, None] % 7, np.arange(60.0) % 7 / 3
    regressor = AutoShiftRegressor(models=["ridge"]).fit(X, y)
    del regressor.predictor_.schema["target_extent"]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(regressor)).predict(X), regressor.predict(X))


def test_a_key_that_is_no_setting_stops_only_a_new_run(command):
    Path("model/config.json").write_text(json.dumps(read_json("model/config.json") | {"approved_by": "the board"}))
    assert_predicts_as_stored(command, "model")
    assert "Unknown setting 'approved_by'" in command("train --config model/config.json", status=2)


def test_the_baselines_of_a_stored_poisson_study_keep_the_loss_that_they_had():
    stored = read_json("study/study.json")
    stored["settings"]["loss_function"] = "poisson"
    stored["methods"] = {"ERM": {"algorithm": "ERM"}, "linear model": {"model": "ridge"}}
    del stored["format"]
    study = upgraded_study(stored)
    losses = [method_settings(study["settings"], method)["loss_function"] for method in study["methods"].values()]
    assert losses == ["poisson", "mse"]
