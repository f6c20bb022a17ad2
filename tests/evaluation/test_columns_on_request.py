"""Any metric as `--val_metric`."""

from pathlib import Path

import pandas as pd
import pytest
from sklearn import metrics as sk

import shiftzoo
from helpers import read_json


@pytest.mark.parametrize("flags", ["--n_epochs 3", "--model boosting"])
def test_the_worst_groups_f1_is_logged_and_chooses_the_epoch(patients, train, flags):
    patients = patients.replace("--batch_size 16", "")
    summary = train(f"{patients} {flags} --val_metric f1_wg")
    rows = pd.read_csv("run/train_pred.csv")
    sites = pd.read_csv("patients.csv")["site"][rows["row_id"]].to_numpy()
    f1 = {site: sk.f1_score(it["label"], it["prediction"], pos_label="yes") for site, it in rows.groupby(sites)}
    scores = summary["splits"]["train"]
    assert {site: scores[f"f1_site:{site}"] for site in f1} == pytest.approx(f1)
    assert scores["f1_wg"] == pytest.approx(min(f1.values()))
    assert summary["best_epoch"] == pd.read_csv("run/val_eval.csv")["f1_wg"].argmax()
    train("--eval_only")
    (evaluated,) = Path("run").glob("*/**/summary.json")
    assert read_json(evaluated)["splits"]["train"]["f1_wg"] == scores["f1_wg"]


def test_a_group_without_a_score_is_named(patients, train, refused):
    frame = pd.read_csv("patients.csv")
    frame.assign(ill=frame["ill"].where(frame["site"] != "A", "no")).to_csv("patients.csv", index=False)
    said = train(f"{patients} --n_epochs 1 --val_metric average_precision_wg")["warnings"]
    assert any("it is undefined: (site = A)" in it for it in said)
    assert "undefined on the val split" in refused(f"{patients} --val_domains A --val_metric f1", "other")
    assert "'rmse' is not a column" in refused(f"{patients} --val_metric rmse", "other")


def test_a_study_chooses_by_it(patients):
    settings = {"target": "age", "domain": "site", "test_domains": ["D"], "device": "cpu", "n_epochs": 3}
    settings |= {"algorithms": ["ERM"], "n_trials": 3, "n_seeds": 1, "n_workers": 0, "quiet": True}
    comparison = shiftzoo.compare("patients.csv", val_metric="rmse_wg", log_dir="study", **settings)
    assert (comparison.goal, len(comparison.failures)) == ("worst_group", 0)
    logs = list(Path("study/runs").glob("**/val_eval.csv"))
    assert len(logs) > 3
    for path in logs:
        curve = pd.read_csv(path)
        assert list(curve["rmse_wg"] ** 2) == pytest.approx(list(curve["mse_wg"]))
        assert read_json(path.with_name("summary.json"))["best_epoch"] == curve["mse_wg"].argmin()
