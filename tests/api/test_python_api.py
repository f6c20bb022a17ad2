"""`shiftzoo.train`, `load_run` and the estimators."""

import pickle
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from safetensors.torch import load_file
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn

import shiftzoo
from helpers import ROOT, assert_same_run, read_rows
from shiftzoo import ShiftClassifier, ShiftRegressor, UserError
from shiftzoo.algorithms import IRM

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

X = np.random.default_rng(0).normal(size=(200, 3))
Y, GROUPS = np.where(X[:, 0] > 0, "up", "down"), np.arange(200) % 4
QUICK = {"n_epochs": 5, "lr": 0.01, "batch_size": 16, "quiet": True, "device": "cpu"}


def test_a_dataframe_gives_the_run_of_its_file(patients, train):
    train(f"{patients} --algorithm IRM --n_epochs 2", "from_file")
    frame = pd.read_csv("patients.csv", converters={"age": float, "dose": float}).set_axis(range(999, 759, -1))
    before = frame.copy()
    settings = {"target": "ill", "domain": "site", "test_domains": ["D"], "batch_size": 16, "n_epochs": 2}
    run = shiftzoo.train(frame, algorithm=IRM, log_dir=Path("run"), device="cpu", **settings)
    assert_same_run("from_file", "run")
    new = run.predict(frame[frame.site == "D"].iloc[:, ::-1])
    assert list(new.index) == list(frame.index[frame.site == "D"])
    np.testing.assert_allclose(new["prob_yes"], run.predictions()["prob_yes"], atol=1e-7)
    pd.testing.assert_frame_equal(frame, before)


def test_arrays_and_a_torch_dataset_give_the_same_run():
    codes = torch.from_numpy(Y == "up").long()
    items = torch.utils.data.TensorDataset(torch.from_numpy(X), codes, torch.from_numpy(GROUPS))
    first = shiftzoo.train(X, codes, groups=GROUPS, test_domains=[3], log_dir="a", **QUICK)
    second = shiftzoo.train(items, test_domains=[3], log_dir="b", **QUICK)
    assert_same_run("a", "b")
    assert first.summary["splits"]["test"]["acc_avg"] > 0.9
    pd.testing.assert_frame_equal(first.predict(X), second.predict(items))


class Net(nn.Module):
    def __init__(self, n_inputs=3, n_outputs=2, width=7):
        super().__init__()
        self.head, self.body = nn.Linear(width, n_outputs), nn.Linear(n_inputs, width)

    def forward(self, x):
        return self.head(self.body(x).tanh())


@pytest.mark.parametrize(
    "model",
    [Net(), Net, nn.Sequential(nn.Linear(3, 7), nn.Tanh()), lambda: (nn.Linear(3, 7), nn.Linear(7, 2))],
    ids=["module", "class", "featurizer", "pair"],
)
def test_the_users_own_network_is_split_before_its_last_layer(model):
    before = pickle.dumps([p.tolist() for p in model.parameters()]) if isinstance(model, nn.Module) else None
    run = shiftzoo.train(X, Y, groups=GROUPS, model=model, algorithm="deepCORAL", **QUICK)
    assert run.model.d_features == 7
    assert (run.predict(X)["prediction"] == Y).mean() > 0.8
    assert before is None or before == pickle.dumps([p.tolist() for p in model.parameters()])
    with pytest.raises(UserError, match="Pass it again"):
        shiftzoo.load_run(run.path).predict(X)
    pd.testing.assert_frame_equal(shiftzoo.load_run(run.path, model=model).predict(X), run.predict(X))


@pytest.mark.parametrize("name", ["my_networks:build", "my_networks.py:build"])
def test_a_network_by_its_name_on_the_command_line(name, patients, train, command, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("my_networks.py").write_text(
        "from torch import nn\n"
        "def build(n_inputs, n_outputs, width):\n"
        "    return nn.Sequential(nn.Linear(n_inputs, width), nn.ReLU(), nn.Linear(width, n_outputs))\n"
    )
    train(f"{patients} --model {name} --model_kwargs width=5 --n_epochs 1")
    assert shiftzoo.load_run("run").model.d_features == 5


def test_arrays_are_predicted_in_the_type_that_training_had():
    ids = torch.from_numpy(GROUPS[:, None] + 4 * (Y == "up")[:, None])
    run = shiftzoo.train(ids, Y, model=nn.Sequential(nn.Embedding(8, 5), nn.Flatten()), **QUICK)
    pd.testing.assert_frame_equal(run.predict(ids.numpy()), run.predict(ids))
    pixels = (40 * X + 128).clip(0, 255).astype(np.uint8).reshape(-1, 3, 1, 1)
    run = shiftzoo.train(pixels, Y, **QUICK)
    np.testing.assert_allclose(run.predict(pixels / 255)["prob_up"], run.predict(pixels)["prob_up"], atol=1e-6)
    with pytest.raises(UserError, match="as uint8"):
        run.predict(pixels.astype(int))


def test_codes_match_after_pandas_has_dropped_their_zeros():
    frame = pd.DataFrame({"shop": [f"00{10 + i % 5}" for i in range(200)]})
    run = shiftzoo.train(frame, Y, **QUICK)
    pd.testing.assert_frame_equal(run.predict(frame.astype(int)), run.predict(frame))


def test_the_cache_tells_apart_networks_with_the_same_weights():
    layer = nn.Linear(3, 6)
    networks = [nn.Sequential(first, layer) for first in (nn.Identity(), nn.ReLU())]
    first, second = (shiftzoo.train(X, Y, model=it, freeze_featurizer=True, **QUICK).predictions() for it in networks)
    assert not first.equals(second)


def test_callbacks_are_called_in_order_can_stop_and_see_no_test_score():
    calls = []

    class Recorder(shiftzoo.Callback):
        def __getattribute__(self, name):
            return lambda progress, *scores: calls.append((name, progress.epoch, *map(list, scores)))

    class Stopper(shiftzoo.Callback):
        def on_epoch_end(self, progress):
            if progress.epoch == 1:
                progress.stop()

    run = shiftzoo.train(X, Y, callbacks=[Recorder(), Stopper()], **QUICK)

    def epoch(n):
        return [
            ("on_epoch_start", n),
            ("on_evaluation_start", n),
            ("on_evaluation_end", n, ["train", "val"]),
            ("on_epoch_end", n),
        ]

    assert calls == [("on_fit_start", 0), *epoch(0), *epoch(1), ("on_fit_end", 2)]
    assert (run.summary["status"], run.summary["stopped_early"]) == ("completed", True)


def test_a_run_from_python_resumes_with_its_data():
    shiftzoo.train(X, Y, log_dir="unbroken", **QUICK)
    shiftzoo.train(X, Y, log_dir="run", **QUICK | {"n_epochs": 2})
    with pytest.raises(UserError, match="data differs"):
        shiftzoo.train(-X, Y, log_dir="run", resume=True, **QUICK)
    shiftzoo.train(X, Y, log_dir="run", resume=True, **QUICK)
    assert_same_run("unbroken", "run")


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        ((X,), {}, "no targets"),
        ((X, Y[:50]), {}, "200 rows of inputs and 50"),
        ((X, Y), {"groups": GROUPS[:3]}, "one group for each"),
        ((X * np.nan, Y), {}, "NaN"),
        ((X, Y), {"learning_rate": 1}, "Unknown setting"),
        ((X, Y), {"drop": ["a"]}, "only a DataFrame"),
        ((X, Y), {"model": nn.Linear(5, 2)}, r"fails on a batch of shape \(1, 3\)"),
        ((X, Y), {"callbacks": [print]}, "Callback"),
    ],
)
def test_bad_arguments(arguments, settings, words):
    with pytest.raises(UserError, match=words):
        shiftzoo.train(*arguments, **settings)


def test_the_logs_are_tidy(patients, train):
    train(f"{patients} --algorithm groupDRO --n_epochs 2")
    run, wide = shiftzoo.load_run("run"), read_rows("run/val_eval.csv")[1]
    assert list(run.logs) == ["split", "epoch", "group", "metric", "value"]
    values = run.logs.set_index(["split", "epoch", "group", "metric"])["value"].sort_index()["val", 1]
    assert len(values) == len(wide) - 1
    for place, column in [
        (("all", "acc"), "acc_avg"),
        (("worst", "acc"), "acc_wg"),
        (("y:no_site:A", "acc"), "acc_y:no_site:A"),
    ]:
        assert values[place] == float(wide[column])
    assert "y:no_site:A" in set(run.algo_logs.query("metric == 'weight'")["group"])


def test_a_wilds_log_folder():
    Path("wilds").mkdir()
    header = "epoch,acc_avg,acc_y:0_from_source:1,count_y:0_from_source:1,acc_slide:1,count_slide:1,acc_wg\r\n"
    Path("wilds/id_val_eval.csv").write_text(
        f"{header}0,0.5,0.5,8.0,0.0,0.0,0.5\r\n{header}1,0.75,0.75,8.0,0.0,0.0,0.75\r\n"
    )
    Path("wilds/test_eval.csv").touch()
    Path("wilds/train_algo.csv").write_text(
        "epoch,batch,loss_group:0,loss_avg,count_group:0,count\n0,50,0.3,0.3,9.0,9.0\n"
    )
    run = shiftzoo.load_run("wilds")
    accuracies = run.logs.query("split == 'id_val' and epoch == 1 and metric == 'acc'").set_index("group")["value"]
    assert accuracies.to_dict() == pytest.approx(
        {"all": 0.75, "y:0_from_source:1": 0.75, "slide:1": np.nan, "worst": 0.75}, nan_ok=True
    )
    assert run.algo_logs.query("group == 'group:0' and metric == 'loss'")[["batch", "value"]].to_numpy().tolist() == [
        [50, 0.3]
    ]


def test_tensorboard_gets_the_logged_scores(patients, train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train(f"{patients} --n_epochs 3 --tensorboard")
    events = EventAccumulator("run/tensorboard").Reload()
    expected = [float(row["acc_wg"]) for row in read_rows("run/val_eval.csv")]
    assert [event.value for event in events.Scalars("val/acc_wg")] == pytest.approx(expected)


BRIEF = {"lr": 0.01, "settings": {"n_steps": 60, "eval_every": 30}}


@parametrize_with_checks([ShiftClassifier(**BRIEF), ShiftRegressor(**BRIEF)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_an_estimator_that_saves_no_best_weights_predicts_the_same():
    usual, lean = ShiftClassifier(n_epochs=2), ShiftClassifier(n_epochs=2, settings={"save_best": False})
    np.testing.assert_allclose(lean.fit(X, Y).predict_proba(X), usual.fit(X, Y).predict_proba(X))


def test_groups_reach_fit_through_a_pipeline_and_a_search():
    pipeline = make_pipeline(StandardScaler(), ShiftClassifier("groupDRO", **BRIEF))
    search = GridSearchCV(
        pipeline,
        {"shiftclassifier__hparams": [{"eta": 0.01}, {"eta": 0.1}]},
        cv=LeaveOneGroupOut(),
        error_score="raise",
    )
    with pytest.raises(UserError, match="enable_metadata_routing"):
        search.fit(X, Y, groups=GROUPS)
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, Y, groups=GROUPS)
    assert search.n_splits_ == 4
    assert search.best_score_ > 0.9
    assert "y:1_group:3" in set(search.best_estimator_[-1].logs_["group"])


def test_an_estimator_with_its_defaults_takes_a_mixed_dataframe(patients):
    frame = pd.read_csv("patients.csv")
    inputs = frame[["ward", "dose"]].assign(dose=frame.dose.mask(frame.index % 20 == 0))
    regressor = pickle.loads(
        pickle.dumps(ShiftRegressor("VREx").fit(inputs, 100 * frame.dose + 5000, groups=frame.site))
    )
    assert regressor.score(inputs, 100 * frame.dose + 5000) > 0.85


WITH_OTHER_TESTS = ("worst_group", "heart_files", "patients")


@pytest.mark.parametrize(
    "script", sorted(path.name for path in (ROOT / "examples").glob("*.py") if path.stem not in WITH_OTHER_TESTS)
)
def test_the_examples_run(script, capsys):
    runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    assert "accuracy" in capsys.readouterr().out


@pytest.mark.parametrize(
    "labels", [Y == "up", 5 * (Y == "up"), np.where(Y == "up", "007", "8")], ids=["bool", "int", "code"]
)
def test_predictions_have_the_type_of_the_labels(labels):
    run = shiftzoo.train(X, labels, model=Net, **QUICK)
    assert (run.predict(X)["prediction"] == labels).mean() > 0.8
    assert (run.predictions()["label"] == labels[run.predictions()["row_id"]]).all()
    run.export("net.safetensors")
    assert load_file("net.safetensors")["classifier.weight"].equal(run.model.classifier.weight)


def test_true_and_false_may_come_back_as_1_and_0():
    frame = pd.DataFrame({"smokes": Y == "up"})
    run = shiftzoo.train(frame, Y, **QUICK)
    pd.testing.assert_frame_equal(run.predict(frame.astype(float)), run.predict(frame))


def test_fits_and_runs_in_threads_give_what_they_give_in_turn():
    def probabilities(seed):
        noisy = {"n_steps": 30, "model_kwargs": {"dropout": 0.5}}
        if seed % 2:
            return shiftzoo.train(X, Y, seed=seed, quiet=True, **noisy).predict(X)["prob_up"]
        return ShiftClassifier(random_state=seed, settings=noisy).fit(X, Y).predict_proba(X)[:, 1]

    expected = list(map(probabilities, range(4)))
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(list(threads.map(probabilities, range(4))), expected)
