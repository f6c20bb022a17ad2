"""The learners that are not networks: ordinary runs, with the numbers of the libraries that fit them."""

import dataclasses
import pickle
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, linear_model

import shiftzoo
from helpers import (
    ROOT,
    assert_same_predictions,
    csv_files,
    manual_example,
    patient_rows,
    read_json,
    read_rows,
    write_patients,
)
from shiftzoo.core.model_names import FROM_PYTHON, LEARNERS
from shiftzoo.data.dataset import Dataset, TargetScale
from shiftzoo.learners.catalog import learner_for
from shiftzoo.runs.checkpoint import load_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
MODELS = ["constant", "ridge", "forest", "boosting"]
DATA = "--dataset patients.csv --domain site --test_domains D"
PLUGIN = manual_example("architecture.md", "TableLearner")


@pytest.fixture(autouse=True)
def table(patients):
    yield
    if "neighbours" in LEARNERS:
        LEARNERS.remove("neighbours")


def matrix(n_classes, seed=0, n=200, absent=None):
    """A dataset of arrays, with the same rows as NumPy has them. The class `absent` has no training rows."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n + 90, 4)).astype(np.float32)
    signal = x[:, 0] + x[:, 1] ** 2 + rng.normal(size=len(x))
    splits = {"train": np.arange(n), "val": np.arange(n, n + 50), "test": np.arange(n + 50, n + 90)}
    if n_classes is None:
        scale = TargetScale.fit(10 + 3 * signal, splits["train"])
        description = {"fields": {"site": ["A"]}, "domain_fields": ["site"], "cell_fields": ["site"]}
        metadata = np.zeros((len(x), 1), int)
        dataset = Dataset.from_rows(x, scale.normalized(), metadata, splits, target_scale=scale, **description)
        return dataset, x, scale.values, splits
    y = np.digitize(signal, np.quantile(signal, np.linspace(0, 1, n_classes + 2)[2:-1]))
    splits["train"] = splits["train"][y[:n] != absent]
    description = {"fields": {"y": list("abcde"[:n_classes])}, "domain_fields": [], "cell_fields": ["y"]}
    return (
        Dataset.from_rows(x, y, y[:, None], splits, **description),
        x,
        y,
        splits,
    )


def fitted(model, dataset, **settings):
    return learner_for({"dataset": FROM_PYTHON, "model": model, **settings}).fit(dataset).predictor


@pytest.mark.parametrize("target", ["ill", "age"])
@pytest.mark.parametrize("model", MODELS)
def test_a_run_predicts_what_it_logged_with_its_training_file_gone(model, target, train, command):
    summary = train(f"{DATA} --target {target} --model {model}")
    kinds = [
        f"{split}_{kind}.csv" for split in ("train", "val", "id_test", "test") for kind in ("algo", "eval", "pred")
    ]
    assert set(csv_files("run")) == {*kinds, "groups.csv"}
    metric = "acc_avg" if target == "ill" else "mse_avg"
    logged = pd.read_csv("run/test_pred.csv")
    by_hand = (logged.label == logged.prediction) if target == "ill" else (logged.label - logged.prediction) ** 2
    in_files = [float(read_rows(f"run/test_{kind}.csv")[0][metric]) for kind in ("eval", "algo")]
    assert [summary["splits"]["test"][metric], *in_files] == pytest.approx([by_hand.mean()] * 3)
    train("--eval_only")
    assert read_json("run/eval_only_best/summary.json")["splits"] == summary["splits"]

    Path("patients.csv").unlink()
    write_patients("new.csv", [row for row in patient_rows() if row["site"] == "D"])
    command("predict run new.csv")
    assert_same_predictions("predictions.csv", atol=1e-12)
    assert set(shiftzoo.load_run("run").logs["epoch"]) == {0}
    assert {path.suffix for path in Path("run").glob("[!.]*")} == {".csv", ".json", ".txt", ".safetensors", ""}
    command("report run")
    assert f"ERM trains the {LEARNERS[model].title}." in Path("run/results.md").read_text()


def test_predicting_imports_neither_a_learner_nor_the_training_loop(train):
    train(f"{DATA} --target ill --model boosting", "trees")
    train(f"{DATA} --target ill --algorithm IRM --n_epochs 1", "network")
    code = (
        "import sys; from shiftzoo.cli.main import main\n"
        "for run in ('trees', 'network'): assert not main(['predict', run, 'patients.csv', '--output', f'{run}.csv'])\n"
        "print([name for name in sys.modules if name.startswith(('shiftzoo.training', 'shiftzoo.learners'))])"
    )
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{code}"], capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == "[]", done.stderr
    assert load_checkpoint(Path("network/schema.safetensors"))["kind"] == "NetworkPredictor"


def test_the_constant_is_the_training_share_or_mean():
    dataset, x, y, splits = matrix(3)
    shares = np.bincount(y[splits["train"]]) / 200
    np.testing.assert_allclose(fitted("constant", dataset).predict(x[:2]).values, [shares, shares])
    np.testing.assert_allclose(fitted("constant", dataset, algorithm="RWY").predict(x[:1]).values, [[1 / 3] * 3])
    dataset, x, y, splits = matrix(None)
    np.testing.assert_allclose(fitted("constant", dataset).predict(x[:2]).values, y[:200].mean(), rtol=1e-6)


@settings(max_examples=12)
@given(st.sampled_from([(None, None), (2, None), (3, None), (3, 0), (4, 2)]), st.integers(0, 99))
def test_stored_arrays_give_scikit_learns_predictions(task, seed):
    (n_classes, absent), trees = task, {"n_estimators": 5, "min_samples_leaf": 3, "max_features": 0.5}
    dataset, x, y, splits = matrix(n_classes, seed, absent=absent)
    rows = splits["train"]
    forest = ensemble.RandomForestClassifier if n_classes else ensemble.RandomForestRegressor
    for name, options, theirs in (
        ("ridge", {"l2": 4}, linear_model.LogisticRegression(C=0.25) if n_classes else linear_model.Ridge(4)),
        ("forest", trees, forest(**trees, random_state=seed)),
    ):
        ours = fitted(name, dataset, model_kwargs=options, seed=seed).predict(x).values
        # A tie between two splits can turn on the rounding of the target, so both get the same numbers.
        theirs.fit(x[rows].astype(float), dataset.splits["train"].y.ravel(), np.ones(len(rows)))
        if n_classes is None:
            np.testing.assert_allclose(ours, theirs.predict(x) * y[rows].std() + y[rows].mean(), atol=1e-5)
        else:
            np.testing.assert_allclose(ours[:, theirs.classes_], theirs.predict_proba(x.astype(float)), atol=1e-7)


@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_boosting_is_lightgbm_at_its_best_round(n_classes):
    dataset, x, y, splits = matrix(n_classes, n=500)
    train, val = splits["train"], splits["val"]
    booster = lightgbm.train(
        {"objective": {None: "l2", 2: "binary", 3: "multiclass"}[n_classes], "verbose": -1, "num_threads": 1}
        | ({"num_class": 3} if n_classes == 3 else {}),
        lightgbm.Dataset(x[train], y[train]),
        1000,
        [lightgbm.Dataset(x[val], y[val])],
        callbacks=[lightgbm.early_stopping(20, verbose=False)],
    )
    ours = fitted("boosting", dataset).predict(x).values
    assert 1 < booster.best_iteration < 200
    np.testing.assert_allclose(ours[:, 1] if n_classes == 2 else ours, booster.predict(x), atol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "hparams", "weight"),
    [
        ("ReSample", {}, lambda n: 1 / n),
        ("ReWeight", {}, lambda n: 1 / n),
        ("SqrtReWeight", {}, lambda n: n**-0.5),
        ("CBLoss", {"beta": 0.99}, lambda n: 0.01 / (1 - 0.99**n)),
        ("SUBG", {}, lambda n: 1 / n),
    ],
)
def test_an_algorithm_without_gradients_weights_the_rows(algorithm, hparams, weight):
    dataset, x, y, splits = matrix(3)
    sizes = np.bincount(y[splits["train"]]).astype(float)
    shares = fitted("constant", dataset, algorithm=algorithm, hparams=hparams).predict(x[:1]).values[0]
    np.testing.assert_allclose(shares, sizes * weight(sizes) / (sizes * weight(sizes)).sum())


@pytest.mark.parametrize("model", [*MODELS, "mlp"])
def test_test_rows_play_no_part_in_a_fit(model):
    dataset, x, _, _ = matrix(2)
    test = dataset.splits["test"]
    spoilt = dataclasses.replace(test, x=test.x * torch.nan, y=1 - test.y)
    other = dataclasses.replace(dataset, splits=dataset.splits | {"test": spoilt})
    length = {"n_epochs": 2} if model == "mlp" else {}
    first, second = (fitted(model, it, **length).predict(x).values for it in (dataset, other))
    assert np.isfinite(first).all()
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (
            "--algorithm IRM",
            "use Anchor, CBLoss, ERM, groupDRO, JTT, ReSample, ReWeight, RWY, SqrtReWeight, SUBG or SUBY.",
        ),
        ("--combine SWAD", "SWAD needs the gradients of a network"),
        (
            "--lr 0.1",
            "--lr acts only on a network, and --model boosting is not one.",
        ),
        ("--n_steps 5", "--n_steps acts only"),
        ("--choose_epoch last", "--choose_epoch acts only"),
        ("--device cuda", "--device acts only"),
        ("--model_kwargs learning_rat=1", "Did you mean 'learning_rate'"),
        ("--model_kwargs learning_rate=2", "learning_rate"),
        ("--val_metric objective", "has no objective to be chosen by"),
    ],
)
def test_what_only_a_network_can_do_is_refused(flags, words, refused):
    assert words in refused(f"{DATA} --target ill --model boosting {flags}")
    assert not list(Path("run").glob("[!.]*"))


def test_images_are_for_networks(refused):
    assert "takes a table or a matrix" in refused("--dataset rotated_digits --model forest")


def test_a_run_is_repeated_resumed_and_varied_from_its_config(train):
    train(f"{DATA} --target ill --model forest --algorithm SUBG --seed 3 --model_kwargs n_estimators=5")
    train("--config run/config.json", "again")
    assert csv_files("again") == csv_files("run")
    Path("again/summary.json").unlink()
    train("--resume", "again")
    assert csv_files("again") == csv_files("run")
    assert train("--resume")["status"] == "completed"
    train("--config run/config.json --seed 4", "other")
    assert csv_files("other")["val_pred.csv"] != csv_files("run")["val_pred.csv"]


def test_an_estimator_takes_any_model_and_is_pickled():
    frame = pd.DataFrame(patient_rows()).astype({"age": float, "dose": float})
    X = frame[["age", "dose", "ward"]]
    classifier = shiftzoo.ShiftClassifier("ReSample", model="boosting").fit(X, frame.ill, groups=frame.site)
    assert classifier.score(X, frame.ill) > 0.8
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(classifier)).predict_proba(X), classifier.predict_proba(X))


def test_a_comparison_can_be_of_algorithms_on_boosting(command):
    small = "--n_trials 2 --n_seeds 1 --n_workers 0 --keep_runs all"
    command(f"compare {DATA} --target ill --model boosting --model_kwargs max_leaf_nodes=3 {small}")
    methods = {row["algorithm"] for row in read_rows("study/results.csv")}
    assert methods == {"ERM", "ReSample", "groupDRO", "Anchor", "constant", "linear model", "random forest"}
    assert "ordinary training of the gradient boosting" in Path("study/report.html").read_text()
    assert "needs the gradients" in command("compare --algorithms IRM", status=2)
    options = [read_json(path)["model_kwargs"] for path in Path("study/runs").glob("ERM*/*/*seed0/config.json")]
    assert [it["max_leaf_nodes"] for it in options] == [3, 3]
    assert len({it["learning_rate"] for it in options}) == 2


def test_the_manuals_learner_takes_one_file(train, command, capsys):
    Path("neighbours.py").write_text(PLUGIN)
    train(f"{DATA} --target ill --plugin neighbours.py --model neighbours --model_kwargs k=1")
    assert read_json("run/summary.json")["splits"]["train"]["acc_avg"] == 1
    command("predict run patients.csv")
    flags = "--algorithms ERM --n_trials 2 --n_seeds 1 --n_epochs 1 --n_workers 0"
    command(f"compare {DATA} --target age --plugin neighbours.py {flags}")
    assert "neighbours" in {row["algorithm"] for row in read_rows("study/results.csv")}


def test_a_learner_with_wrong_outputs_loses_no_run(train, command):
    train(f"{DATA} --target ill --model ridge")
    before = csv_files("run")
    Path("neighbours.py").write_text(PLUGIN + "\n\nNeighboursPredictor.forward = lambda self, x: x\n")
    words = f"train {DATA} --target ill --plugin neighbours.py --model neighbours --log_dir run --overwrite"
    assert "should give the shape" in command(words, status=1)
    assert csv_files("run") == before


@pytest.mark.parametrize(
    ("right", "wrong", "status", "words"),
    [
        ("as_logits(mean) if", "mean if", 1, "gives probabilities"),
        ("class Neighbours(", "class MLP(", 2, "the name of a network or an algorithm"),
        ("class Neighbours(", "class IRM(", 2, "the name of a network or an algorithm"),
        ("class Neighbours(", "class Forest(", 2, "already taken by forest"),
        ("predictor = NeighboursPredictor", "", 2, "Set Neighbours.predictor"),
        ("def forward", "def predict_proba", 2, "that defines forward"),
        ("    predictor =", "    tasks = ['regression']\n    predictor =", 2, "is for regression, not classification"),
        ('"k": min', '"tree": KDTree(train.x), "k": min', 2, "Cannot save tree"),
    ],
)
def test_a_newcomers_mistakes_are_named(right, wrong, status, words, command):
    assert right in PLUGIN
    Path("mine.py").write_text(PLUGIN.replace(right, wrong))
    assert words in command(f"train {DATA} --target ill --plugin mine.py --model neighbours", status)


def test_a_plugin_cannot_take_the_place_of_our_predictor_and_is_missed_by_name(train, command):
    Path("mine.py").write_text(PLUGIN.replace("NeighboursPredictor", "LinearPredictor"))
    train(f"{DATA} --target ill --plugin mine.py --model ridge")
    command("predict run patients.csv")
    Path("mine.py").unlink()
    assert "The run needs its plugin" in command("predict run patients.csv --overwrite", status=2)


def test_slips_about_models_are_named(train, refused, capsys):
    assert "Did you mean 'forest'?" in refused(f"{DATA} --target ill --model forrest")
    assert "--lr acts only on a network" in train(f"{DATA} --target ill --model ridge --lr 0.001")["warnings"][0]
    assert (
        train("--config run/config.json", "again")["warnings"]
        == train(f"{DATA} --target ill --model ridge", "plain")["warnings"]
    )
    assert "holds no network's weights" in refused(f"{DATA} --target ill --pretrained_model_path run", "network")


def test_a_class_that_only_test_rows_have_does_not_change_the_fit(train):
    rows = patient_rows()
    write_patients("other.csv", [*rows[:-1], rows[-1] | {"ill": "maybe"}])
    for name in ("patients", "other"):
        train(f"{DATA} --dataset {name}.csv --target ill --model boosting", name)
    without, with_it = (pd.read_csv(f"{name}/val_pred.csv") for name in ("patients", "other"))
    pd.testing.assert_frame_equal(with_it[["row_id", "prob_yes"]], without[["row_id", "prob_yes"]], atol=1e-12, rtol=0)
    assert with_it["prob_maybe"].max() < 1e-30


def test_a_few_huge_values_are_warned_of(train):
    rows = [row | {"dose": "123456789"} if i % 40 == 0 else row for i, row in enumerate(patient_rows())]
    write_patients("patients.csv", rows)
    flags = f"{DATA} --target ill --model constant"
    assert any("Column 'dose' lies mostly from" in it for it in train(flags)["warnings"])
    assert not any("lies mostly" in it for it in train(f"{flags} --missing_values 123456789", "mended")["warnings"])


def test_a_report_of_runs_names_their_models_only_if_they_differ(train, command):
    for model, algorithm, methods in (
        ("ridge", "ERM", {"ERM"}),
        ("ridge", "ReSample", {"ERM", "ReSample"}),
        ("constant", "ERM", {"linear model", "linear model+ReSample", "constant"}),
    ):
        train(f"{DATA} --target ill --model {model} --algorithm {algorithm}", f"runs/{model}_{algorithm}")
        command("report runs")
        assert {row["algorithm"] for row in read_rows("runs/results.csv")} == methods


@pytest.mark.parametrize("model", ["ridge", "mlp"])
def test_a_learner_that_has_no_observer_writes_and_prints_nothing(model, capsys):
    dataset, x, _, _ = matrix(2)
    before = set(Path().rglob("*"))
    predictor = fitted(model, dataset, **({"n_epochs": 2} if model == "mlp" else {}))
    assert predictor.predict(x).values.shape == (len(x), 2)
    assert set(Path().rglob("*")) == before
    assert capsys.readouterr() == ("", "")


def test_a_predictor_cannot_take_the_name_of_another_files(patients, refused):
    Path("first.py").write_text(PLUGIN)
    Path("second.py").write_text(PLUGIN.replace("class Neighbours(", "class Others("))
    message = refused(f"{DATA} --target ill --plugin first.py second.py --model neighbours")
    assert "Two files define a predictor called NeighboursPredictor" in message


def test_a_misspelt_model_is_named_before_its_options_are_judged(patients, refused):
    message = refused(f"{DATA} --target ill --model boostin --model_kwargs max_leaf_nodes=4")
    assert "Unknown model 'boostin'" in message
    assert "boosting" in message
