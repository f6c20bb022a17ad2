"""Likelihoods, several labels, and networks that take or bring more than usual."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional as F

import shiftzoo
from helpers import BUILT_IN, build, read_json, read_rows, toy_dataset
from shiftzoo.algorithms import ERM, Needs
from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.conformance.bench import SHORT, Bench, blobs, trained
from shiftzoo.core.errors import UserError
from shiftzoo.data.encoding.labels import read_labels
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.likelihoods import LabelsLoss
from shiftzoo.optim.averaging import LossValley

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

QUICK = {"EIIL": {"exact": True}, "DANN": {"reversal_width": 8}}


def clinic(n=1500):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-1, 1, (2, n))
    frame = pd.DataFrame({"site": np.array(list("ABC"))[np.arange(n) % 3], "a": a, "b": b})
    frame["level"] = 100 + 20 * a + np.where(b > 0, 10, 2) * rng.normal(size=n)
    frame["visits"] = rng.poisson(np.exp(2 + a))
    frame["fever"] = np.where(rng.random(n) < 0.4, "", np.where(a > 0, "Yes", "no"))
    frame["=cough"] = np.where((rng.random(n) < 0.4) & (frame["fever"] != ""), np.nan, b > 0)
    return frame


def fit(columns, **settings):
    settings = {
        "domain": "site",
        "n_epochs": 15,
        "lr": 3e-3,
        "device": "cpu",
        "quiet": True,
        "log_dir": "run",
    } | settings
    return shiftzoo.train(clinic()[["site", "a", "b", *columns]], **settings)


def test_a_gaussian_learns_its_spread_and_its_scores_are_scipys():
    run = fit(["level"], target="level", loss_function="gaussian", val_metric="nll_avg")
    found, scores = run.predictions().join(clinic()[["b"]], on="row_id"), run.summary["splits"]["test"]
    assert found[found["b"] > 0.3]["std"].median() == pytest.approx(10, rel=0.25)
    assert found[found["b"] < -0.3]["std"].median() == pytest.approx(2, rel=0.25)
    surprise = -stats.norm.logpdf(found["label"], found["prediction"], found["std"])
    assert scores["nll_avg"] == pytest.approx(surprise.mean())
    assert scores["nll_wg"] == pytest.approx(pd.Series(surprise).groupby(found["group"]).mean().max())
    assert scores["mse_avg"] == pytest.approx(((found["label"] - found["prediction"]) ** 2).mean())
    logged = read_rows("run/test_algo.csv")[run.summary["best_epoch"]]
    unit = run.predictions("train")["label"].std(ddof=0)
    assert float(logged["loss_avg"]) + np.log(unit) == pytest.approx(surprise.mean(), rel=1e-4)
    assert float(logged["mse_avg"]) == pytest.approx(scores["mse_avg"], rel=1e-4)
    again = run.predict(clinic().iloc[found["row_id"]])
    np.testing.assert_allclose(again[["prediction", "std"]], found[["prediction", "std"]], rtol=1e-5)


def test_poisson_learns_the_rate_and_its_scores_are_scipys():
    run = fit(["visits"], target="visits", task="regression", loss_function="poisson")
    found = run.predictions().join(clinic()[["a"]], on="row_id")
    assert (found["prediction"] / np.exp(2 + found["a"]) - 1).abs().median() < 0.1
    surprise = -stats.poisson.logpmf(found["label"], found["prediction"]).mean()
    logged, scores = read_rows("run/test_algo.csv")[run.summary["best_epoch"]], run.summary["splits"]["test"]
    assert (scores["nll_avg"], float(logged["loss_avg"])) == pytest.approx((surprise, surprise), rel=1e-4)
    assert float(logged["mse_avg"]) == pytest.approx(scores["mse_avg"], rel=1e-4)
    with pytest.raises(UserError, match="for counts"):
        fit([], target="a", loss_function="poisson", log_dir="other")


def test_the_valley_of_a_negative_loss_lies_above_it():
    valley = LossValley(torch.zeros(1), 9, n_converge=2, n_tolerance=2, tolerance_ratio=0.5)
    for loss in (-2.0, -2.0, -1.5, -0.5):
        valley.add(torch.zeros(1), loss)
    assert (valley.threshold, valley.span) == (-1.0, range(3))


def test_a_gap_has_no_loss_and_no_gradient():
    logits, y = torch.tensor([[0.5, -1, 2], [3, 0, -2]], requires_grad=True), torch.tensor([[1, -1, 0], [-1, -1, 1]])
    each = F.binary_cross_entropy_with_logits(logits, y.clamp(min=0).float(), reduction="none")
    rows = LabelsLoss().rows(logits, y)
    torch.testing.assert_close(rows, torch.stack([each[0, [0, 2]].mean(), each[1, 2]]))
    assert torch.equal(torch.autograd.grad(rows.sum(), logits)[0] == 0, y < 0)


def test_several_labels_with_gaps_from_a_file_to_a_report_and_predictions(train, command):
    clinic(600).to_csv("clinic.csv", index=False)
    flags = "--dataset clinic.csv --labels fever =cough --drop level visits --domain site --n_epochs 8 --lr 0.01"
    scores = train(f"{flags} --algorithm groupDRO --monitor_rows")["splits"]["test"]
    found = pd.read_csv("run/test_pred.csv")
    labels, guesses = (found[[f"{part}_fever", f"{part}_=cough"]].to_numpy() for part in ("label", "prediction"))
    assert np.isnan(labels).any(0).all()
    assert scores["acc_avg"] == pytest.approx(((labels == guesses).sum(1) / (~np.isnan(labels)).sum(1)).mean())
    assert scores["acc_avg"] > 0.9
    known = found.dropna(subset="label_fever")
    assert scores["auroc:fever"] == pytest.approx(roc_auc_score(known["label_fever"], known["prob_fever"]))
    command("predict run clinic.csv --output found.csv")
    np.testing.assert_allclose(pd.read_csv("found.csv")["prob_fever"][found["row_id"]], found["prob_fever"], atol=1e-5)
    command("report run")
    assert float(read_rows("run/summary.csv")[0]["value"]) == pytest.approx(scores["acc_avg"])
    command(f"inspect {flags.partition(' --n_epochs')[0]}")


@pytest.mark.parametrize(
    ("settings", "metric"),
    [
        ({"labels": ["fever", "=cough"], "drop": ["level"]}, "acc_avg"),
        (
            {"target": "level", "drop": ["fever", "=cough"], "loss_function": "gaussian", "val_metric": "nll_avg"},
            "mse_avg",
        ),
    ],
)
def test_a_study_reports_what_its_runs_scored(settings, metric):
    clinic(300).to_csv("clinic.csv", index=False)
    more = {"domain": "site", "test_domains": ["C"], "n_epochs": 2, "n_trials": 1, "n_seeds": 3, "n_workers": 1}
    found = shiftzoo.compare("clinic.csv", algorithms=["VREx"], quiet=True, device="cpu", **settings, **more)
    assert found.failures.empty
    own = [read_json(it)["splits"]["test"][metric] for it in Path("study/runs").glob("VREx*/*/*seed50?/summary.json")]
    assert found.summary.set_index(["algorithm", "metric"])["value"]["VREx", metric] == pytest.approx(np.mean(own))


SPELLINGS = {"1": 1, "1.0": 1, "TRUE": 1, " Yes": 1, "y": 1, "0": 0, "0.0": 0, "False": 0, "NO": 0, "": -1, "NA": -1}


@given(st.lists(st.sampled_from(list(SPELLINGS)), min_size=1, max_size=8))
def test_labels_are_read_in_any_spelling(cells):
    y = read_labels(frame_table(pd.DataFrame({"a": cells, "b": "no"})), ["a", "b"])
    assert y.tolist() == [[SPELLINGS[cell], 0] for cell in cells]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--labels fever site", "is neither yes nor no"),
        ("--labels fever", "like all the other labels"),
        ("--labels fever fever", "twice"),
        ("--labels fever =cough --target a", "Keep one"),
        ("--labels fever =cough --algorithm LDAM", "this is multilabel"),
        ("--target site --loss_function gaussian", "does not suit classification"),
        ("--target site --loss_function model", "needs a network with a method loss"),
    ],
)
def test_what_cannot_be_a_target_is_refused(flags, words, refused):
    clinic(90).to_csv("clinic.csv", index=False)
    assert words in refused(f"--dataset clinic.csv {flags}")


class Told(nn.Module):
    """Records what it is given."""

    needs_y = needs_metadata = True
    calls = []

    def __init__(self, n_inputs, metadata_fields):
        super().__init__()
        self.layer, self.shift = nn.Linear(n_inputs, 8), nn.Embedding(len(next(iter(metadata_fields.values()))), 8)

    def forward(self, x, y, metadata):
        self.calls.append((self.training, x, y, metadata))
        return self.layer(x) + self.shift(metadata[:, 0])


def test_a_network_gets_the_target_only_in_training_and_never_in_the_metadata():
    Told.calls.clear()
    frame = clinic(200).assign(ill=lambda it: (it["a"] > 0).astype(int))[["site", "a", "ill"]]
    run = shiftzoo.train(frame, target="ill", domain="site", model=Told, n_epochs=1, device="cpu", quiet=True)
    assert {training for training, *_ in Told.calls} == {True, False}
    for training, x, y, metadata in Told.calls:
        assert x[y == 1].min() > x[y == 0].max() if training and 0 < y.sum() < len(y) else training or y is None
        assert not metadata[:, 1].any()
    test = run.predictions()
    np.testing.assert_allclose(run.predict(frame.iloc[test["row_id"]])["prob_1"], test["prob_1"], atol=1e-5)
    with pytest.raises(UserError, match="takes each row's site"):
        run.predict(frame[["a"]])
    with pytest.raises(UserError, match="is new to the network"):
        run.predict(frame.assign(site="Z"))


def test_a_network_never_gets_an_inferred_group_which_would_tell_the_label():
    Told.calls.clear()
    frame = clinic(200).assign(ill=lambda it: it["a"] > 0)[["site", "a", "ill"]]
    shiftzoo.train(frame, target="ill", domain="site", model=Told, algorithm="XRM", n_epochs=2, quiet=True)
    assert {metadata.shape[1] for *_, metadata in Told.calls} == {2}


def test_labels_in_a_dataframe_go_by_their_names():
    x = np.linspace(-1, 1, 60)[:, None]
    y = pd.DataFrame({"high": x[:, 0] > 0.5, "low": x[:, 0] < 0})
    found = shiftzoo.train(x, y, labels=["low", "high"], n_epochs=1, quiet=True).predictions("train")
    assert found["label_low"].tolist() == y["low"][found["row_id"]].tolist()


def several_labels():
    data = blobs()

    def relabelled(rows):
        return type(rows)(rows.x, np.stack([rows.y % 2, rows.y - 1], 1), rows.metadata[:, :1], rows.ids)

    splits = data.with_rows(relabelled).splits
    return type(data)(splits, {"domain": list("ABCD")}, ["domain"], ["domain"], label_names=["a", "b"])


NEED_CLASSES = dict.fromkeys(
    "ADRMX AFR BSoftmax CDANN CnC CondCAD DIVA FACT FixMatch Focal JEM JTT LDAM LfF LISA NoisyStudent PseudoLabel "
    "RSC RWY SagNet SD SelfReg SUBY SupCon TRM XRM".split(),
    "works only for classification",
)
NEED_PLAIN_INPUTS = {
    **dict.fromkeys(["AFN", "FixMatch", "HAFN", "NoisyStudent", "PseudoLabel"], "cannot train on unlabeled rows"),
    **dict.fromkeys(["DIVA", "JEM"], "models its inputs"),
    "ARM": "appends to its inputs",
    "CMixup": "works only for regression",
    "FACT": "changes images",
    "MIRO": "runs the network on inputs alone",
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_algorithm_trains_on_each_of_these_or_refuses_for_its_known_reason(name):
    bench = Bench({"algorithm": name, "hparams": QUICK.get(name, {}), "n_steps": 4, "batch_size": 24})
    of_targets = NEED_CLASSES | {"Anchor": "has no residuals"}
    cases = [
        ({"loss_function": "gaussian", "model_kwargs": SHORT["model_kwargs"]}, blobs(regression=True), of_targets),
        ({"model_kwargs": SHORT["model_kwargs"]}, several_labels(), of_targets | {"CMixup": "only for regression"}),
        ({"model": f"{__file__}:Told"}, blobs(), NEED_PLAIN_INPUTS),
    ]
    for settings, dataset, refusals in cases:
        if name in refusals:
            with pytest.raises(UserError, match=refusals[name]):
                bench.experiment(settings, dataset=dataset)
            continue
        algorithm = bench.experiment(settings, dataset=dataset).algorithm
        assert outputs_on(trained(algorithm), tensors_of(dataset.splits["val"]), logged=True).isfinite().all()
        assert algorithm.skips.total == 0


class Median(nn.Linear):
    def loss(self, y_pred, y_true):
        return (y_pred - y_true).abs()


def test_a_networks_own_loss_is_what_trains():
    y = np.where(np.arange(400) % 4 == 0, 9.5, 1.5)
    settings = {"task": "regression", "n_epochs": 30, "lr": 0.02, "val_metric": "loss_avg", "quiet": True}
    for loss, expected in (("model", 1.5), ("mse", 3.5)):
        run = shiftzoo.train(np.zeros((400, 1)), y, model=Median(1, 1), loss_function=loss, log_dir=loss, **settings)
        assert run.predict(np.zeros((1, 1)))["prediction"][0] == pytest.approx(expected, abs=0.9)


def test_an_algorithm_can_take_gradients_in_order_to_predict():
    class Sharpened(ERM):
        needs = Needs(eval_gradients=True)

        def process_batch(self, batch):
            x = batch.x.clone().requires_grad_()
            (slopes,) = torch.autograd.grad(self.model(x).sum(), x)
            return super().process_batch(batch.replace(x=batch.x + slopes))

    algorithm = build("Sharpened", model="linear", model_kwargs={})
    val = algorithm.context.val
    expected = algorithm.model(val.x + algorithm.model.classifier.weight.sum(0)).detach()
    for logged in (False, True):
        torch.testing.assert_close(outputs_on(algorithm, val, logged=logged), expected)
    assert all(parameter.grad is None for parameter in algorithm.parameters())


@pytest.mark.parametrize("name", ["ARM", "MTL"])
def test_a_support_set_is_unlabeled_rows_of_the_same_domain_whatever_the_batch_size(name):
    val, seen = tensors_of(toy_dataset().splits["val"]), []

    def outputs(size, support):
        algorithm = build(name, eval_batch_size=size, hparams={"support_size": support})
        process = algorithm.process_batch
        algorithm.process_batch = lambda batch: process(seen.append(batch) or batch)
        return outputs_on(algorithm, val)

    torch.testing.assert_close(outputs(1, 6), outputs(512, 6))
    for batch in seen:
        assert (batch.support.y, len(batch.support.x), batch.support.metadata[:, 1].sum()) == (None, 6, 0)
        assert batch.support.metadata[:, 0].unique() == batch.metadata[:, 0].unique()
    torch.testing.assert_close(outputs(1, 99), outputs(512, 0))
    assert not torch.allclose(outputs(1, 0), outputs(512, 0))
