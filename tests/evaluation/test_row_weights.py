"""`--weight` in the batches of a network, and in a comparison's report."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

import shiftzoo
from shiftzoo.algorithms import Needs
from shiftzoo.algorithms.composition.build_context import build_context
from shiftzoo.algorithms.retraining.afr import AFR
from shiftzoo.config import Config
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.samplers import Sampler
from shiftzoo.report.statistics import Resampler
from shiftzoo.study.ground_truth import GroundTruth

G, WEIGHTS = np.array([0, 0, 0, 1, 1, 3, 3]), np.array([1.0, 3, 0, 0, 0, 6, 6])
BY_WEIGHT, GROUPS_ALIKE = WEIGHTS / 16, [1 / 8, 3 / 8, 0, 0, 0, 1 / 4, 1 / 4]
FLAGS = "--dataset rows.csv --target y --domain site --test_domains d --weight w --device cpu"


@pytest.fixture
def frame():
    """Most rows say that y is the sign of x. The rest say the opposite, and have nearly all the weight."""
    rng = np.random.default_rng(0)
    x, heavy, site = rng.normal(size=2000), rng.random(2000) < 0.3, rng.choice(list("abcd"), 2000)
    weights = np.where(heavy, 30, rng.integers(3, size=2000)) * 1e-3
    rows = pd.DataFrame({"x": x, "site": site, "y": ((x > 0) ^ heavy) * 1, "w": weights})
    rows.to_csv("rows.csv", index=False)
    return rows


@pytest.mark.parametrize(
    ("sampler", "shares"),
    [
        (Sampler(20), BY_WEIGHT),
        (Sampler(20, uniform_over_groups=True), GROUPS_ALIKE),
        (Sampler(20, "group", True), GROUPS_ALIKE),
        (Sampler(4, "group", False, 1), BY_WEIGHT),
    ],
)
def test_rows_are_drawn_in_proportion_to_their_weights(sampler, shares):
    batches = sampler.epoch(G, 20_000, np.random.default_rng(0), WEIGHTS)
    assert [len(it) for it in batches] == [len(it) for it in sampler.epoch(G, 20_000, np.random.default_rng(0))]
    drawn = np.bincount(np.concatenate(batches)) / 20_000
    assert drawn == pytest.approx(shares, abs=0.015)
    assert not drawn[WEIGHTS == 0].any()


@pytest.mark.parametrize("algorithm", ["ERM", "groupDRO", "SUBG", "ReWeight", "DFR"])
def test_a_network_learns_what_the_heavy_rows_say(frame, train, algorithm):
    summary = train(f"{FLAGS} --algorithm {algorithm} --n_steps 60 --lr 0.02 --choose_epoch last")
    rows = pd.read_csv("run/test_pred.csv")
    assert list(rows["weight"]) == pytest.approx(list(frame["w"][rows["row_id"]]))
    accuracy = accuracy_score(rows["label"], rows["prediction"], sample_weight=rows["weight"])
    assert summary["splits"]["test"]["acc_avg"] == pytest.approx(accuracy)
    assert accuracy > 0.7


def test_an_algorithm_sees_weighted_sizes_and_no_weight_of_a_test_row(frame):
    settings = {"dataset": "rows.csv", "target": "y", "domain": "site", "test_domains": ["d"], "weight": "w"}
    config = Config(**settings)
    context = build_context(config, load_dataset(config), Needs(), None)
    own = frame.iloc[context.train.ids.numpy()]
    assert context.class_counts().tolist() == pytest.approx(
        list(own.groupby("y")["w"].sum() / own["w"][own["w"] > 0].mean())
    )
    assert set(np.flatnonzero(~np.isnan(context.weights))) == {*context.train.ids.tolist(), *context.val.ids.tolist()}


def test_what_would_ignore_the_weights_says_so(frame, train, refused):
    assert "AFR fits its classifier" in refused(f"{FLAGS} --algorithm AFR")

    class MyAFR(AFR):
        pass

    assert "AFR fits its classifier" in refused(f"{FLAGS} --algorithm MyAFR")
    assert "exact solver would ignore --weight" in refused(f"{FLAGS} --algorithm DFR --hparams solver=exact")
    said = " ".join(train(f"{FLAGS} --combine SWAD --n_steps 4 --val_metric loss_avg")["warnings"])
    assert "SWAD trains by --weight, but chooses" in said
    assert "loss_avg is no column of the eval files" in said


def test_an_interval_is_as_wide_as_the_weights_make_it():
    rng = np.random.default_rng(0)
    right, weights, g = rng.random(1500) < 0.7, rng.exponential(size=1500) ** 2, np.arange(1500) % 3
    weights[g == 2] = 0
    truth = GroundTruth(np.ones(1500, int), g[None], ["a", "b", "c"], np.arange(1500), weights)
    resampler = Resampler(truth)
    average, worst, by_group = resampler.scores(right * 1)
    of_groups = [np.average(right[g == k], weights=weights[g == k]) for k in (0, 1)]
    assert list(by_group) == pytest.approx([*of_groups, np.nan], nan_ok=True)
    assert average[0] == pytest.approx(np.average(right, weights=weights)) == truth.merit(right * 1)
    assert worst[0] == pytest.approx(min(of_groups)) == truth.merit(right * 1, worst_group=True)
    error = np.sqrt((weights**2 * (right - average[0]) ** 2).sum()) / weights.sum()
    assert average[1:].std() == pytest.approx(error, rel=0.15)
    assert resampler.sizes(0)[0] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


@pytest.mark.usefixtures("no_baselines")
def test_a_stacked_study_trains_and_reports_by_the_weights(frame):
    frame.loc[(frame["site"] == "d") & (frame["y"] == 0), "w"] = 0
    settings = {"target": "y", "domain": "site", "test_domains": ["d"], "weight": "w", "n_steps": 60, "lr": 0.02}
    settings |= {"algorithms": ["ERM"], "n_trials": 3, "n_seeds": 1, "n_workers": 0, "device": "cpu", "quiet": True}
    results = shiftzoo.compare(frame, log_dir="study", **settings).results.set_index(["metric", "group"])["value"]
    averages = list(results["acc_avg"])
    assert min(averages) > 0.7
    assert list(results["acc_wg"]) == pytest.approx(averages)
    assert results["acc"]["site = d, y = 0"].isna().all()
    assert "have no weight, and so no score: (site = d, y = 0)" in Path("study/report.html").read_text()
    assert pd.read_parquet("study/histories.parquet")["outcome"].str.contains("stacked_with").any()
