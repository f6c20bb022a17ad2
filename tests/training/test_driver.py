"""What a run writes, and how it picks its best epoch."""

import math
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.datasets import load_iris

import shiftzoo
from helpers import (
    assert_same_run,
    csv_files,
    last_weights,
    load_tensors,
    patient_rows,
    read_json,
    read_rows,
    same_tensors,
    write_patients,
)
from shiftzoo.algorithms import ERM
from shiftzoo.cli.main import main
from shiftzoo.runs.folder import RunFolder


def header(path):
    return ",".join(read_rows(path)[0])


def test_the_folder_and_its_wilds_columns(patients, train, capsys):
    summary = train(f"{patients} --algorithm groupDRO --groupby_fields ward --n_epochs 2 --log_every 3")
    assert (
        header("run/train_algo.csv")
        == header("run/test_algo.csv")
        == (
            "epoch,batch,loss_group:0,loss_group:1,loss_avg,acc_group:0,acc_group:1,acc_avg,objective,"
            "weight_group:0,weight_group:1,count_group:0,count_group:1,count"
        )
    )
    cells = [f"y:{y}_site:{site}" for y in ("no", "yes") for site in "ABCD"]
    assert header("run/val_eval.csv").startswith(
        f"epoch,acc_avg,{','.join(f'acc_{c},count_{c}' for c in cells)},acc_wg,"
    )
    steps = [(row["epoch"], row["batch"], row["count"]) for row in read_rows("run/train_algo.csv")]
    assert steps == [(epoch, *rest) for epoch in "01" for rest in [("3", "48.0"), ("6", "48.0"), ("8", "32.0")]]

    test = read_rows("run/test_eval.csv")[summary["best_epoch"]]
    assert (test["acc_y:no_site:A"], test["count_y:no_site:A"]) == ("nan", "0.0")
    assert summary["splits"]["test"] == {
        key: None if value == "nan" else float(value) for key, value in test.items() if key != "epoch"
    }
    groups = read_rows("run/groups.csv")
    assert [row["name"] for row in groups] == [*cells, "ward:east", "ward:west"]
    assert [float(row["n_test"]) for row in groups[:8]] == [float(test[f"count_{cell}"]) for cell in cells]
    assert capsys.readouterr().out.count("<- worst") == 4
    assert "Batch size: 16" in Path("run/log.txt").read_text()
    assert not any(":" in path.name for path in Path("run").iterdir())


def test_no_group_logging(patients, train):
    train(f"{patients} --algorithm IRM --no_group_logging --n_epochs 1")
    assert header("run/train_algo.csv") == "epoch,batch,loss_avg,acc_avg,objective,penalty,count"


@pytest.mark.parametrize("split", ["train", "val", "id_test", "test"])
@pytest.mark.pitfall("Only hard labels are saved")
def test_scores_can_be_recomputed_from_the_predictions(split, patients, train):
    summary = train(f"{patients} --n_epochs 12 --lr 0.03 --val_metric log_loss")
    assert summary["best_epoch"] < 11
    rows, logged, source = read_rows(f"run/{split}_pred.csv"), summary["splits"][split], patient_rows()
    y, predicted = [row["label"] for row in rows], [row["prediction"] for row in rows]
    p = [float(row["prob_yes"]) for row in rows]
    assert y == [source[int(row["row_id"])]["ill"] for row in rows]
    assert logged["acc_avg"] == pytest.approx(metrics.accuracy_score(y, predicted))
    assert logged["macro_f1"] == pytest.approx(metrics.f1_score(y, predicted, average="macro"))
    assert logged["auroc"] == pytest.approx(metrics.roc_auc_score(y, p))
    assert logged["log_loss"] == pytest.approx(metrics.log_loss(y, p))
    by_group = [[row["label"] == row["prediction"] for row in rows if row["group"] == str(g)] for g in range(8)]
    assert logged["acc_wg"] == pytest.approx(min(np.mean(hits) for hits in by_group if hits))


@pytest.mark.parametrize("algorithm", ["ERM", "groupDRO", "IRM", "deepCORAL"])
def test_regression_is_reported_in_the_targets_units(algorithm, patients, train):
    write_patients("patients.csv", [row | {"ill": 5000 + 100 * float(row["dose"])} for row in patient_rows()])
    summary = train(f"{patients} --algorithm {algorithm} --n_epochs 8 --lr 0.005")
    rows = read_rows("run/test_pred.csv")
    mse = np.mean([(float(row["label"]) - float(row["prediction"])) ** 2 for row in rows])
    assert summary["splits"]["test"]["mse_avg"] == pytest.approx(mse)
    assert 1 < mse < 100**2 / 2
    assert float(read_rows("run/test_algo.csv")[summary["best_epoch"]]["mse_avg"]) == pytest.approx(mse, rel=1e-4)


def test_a_table_needs_no_domain(patients, train, refused):
    assert list(train("--dataset patients.csv --target age --n_epochs 1")["splits"]) == ["train", "val", "test"]
    assert "--domain" in refused("--dataset patients.csv --target ill --algorithm IRM", "other")


@pytest.mark.parametrize("algorithm", ["groupDRO", "DANN --hparams reversal_width=8"])
@pytest.mark.pitfall("Test data steers training")
def test_test_labels_steer_nothing(algorithm, patients, train):
    flags = f"{patients} --algorithm {algorithm} --n_epochs 4 --patience 2 --scheduler ReduceLROnPlateau"
    first = train(flags, "a")
    rng = random.Random(0)
    write_patients(
        "patients.csv",
        [row | {"ill": rng.choice(["yes", "no"])} if row["site"] == "D" else row for row in patient_rows()],
    )
    second = train(flags, "b")
    assert first["best_epoch"] == second["best_epoch"]
    assert same_tensors(last_weights("a"), last_weights("b"))
    assert {name for name, text in csv_files("a").items() if text != csv_files("b")[name]} == {
        *("groups.csv", "test_algo.csv", "test_eval.csv", "test_pred.csv")
    }


def test_a_seed_repeats_whatever_is_evaluated(patients, train):
    flags = f"{patients} --n_epochs 2 --model_kwargs dropout=0.3"
    train(flags, "a")
    torch.rand(3)
    train(flags, "b")
    assert_same_run("a", "b")
    assert list(train(f"{flags} --evaluate_all_splits false --eval_every 3", "c")["splits"]) == ["train", "val"]
    assert same_tensors(last_weights("a"), last_weights("c"))
    train(f"{flags} --seed 1", "d")
    assert not same_tensors(last_weights("a"), last_weights("d"))


@pytest.mark.parametrize(
    ("scores", "best", "n_rows"),
    [
        ([math.nan, 0.5, 0.6], 2, 3),
        ([0.8, 0.5, 0.6, 0.9], 0, 3),
        ([0.5, 0.5, 0.6, 0.6], 2, 4),
        ([math.nan] * 3 + [0.1], 3, 4),
    ],
)
@pytest.mark.pitfall("Wrong best epoch")
def test_best_epoch_and_patience(scores, best, n_rows, patients, train):
    class Scripted(ERM):
        logged_fields = ["score"]

        def objective(self, results):
            results["score"] = scores[(self.t - 1) // 8]
            return super().objective(results)

    flags = (
        f"--algorithm Scripted --n_epochs {len(scores)} --val_metric score --val_metric_decreasing false --patience 2"
    )
    assert train(f"{patients} {flags} --save_step 1")["best_epoch"] == best
    assert len(read_rows("run/val_eval.csv")) == n_rows
    assert same_tensors(*(load_tensors(Path(f"run/{name}.safetensors")) for name in ("best", f"epoch_{best}")))


def test_a_run_counted_in_steps(patients, train):
    summary = train(f"{patients} --n_steps 11 --eval_every 5")
    assert [(row["epoch"], row["step"]) for row in read_rows("run/val_eval.csv")] == [
        ("0", "5"),
        ("1", "10"),
        ("1", "11"),
    ]
    assert (summary["steps"], last_weights("run")["_extra_state"]) == (11, 11)


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("--lr 1e4", "at the start"),
        ("--lr 1e4 --n_epochs 1", "at the start"),
        ("--lr 1e30 --optimizer SGD", "nan"),
        ("--skip_grad_norm 1e-9", "25 steps in a row were skipped"),
        ("--skip_grad_norm 1e-9 --n_epochs 1", "8 of its 8 steps were skipped"),
    ],
)
@pytest.mark.pitfall("Divergence goes unflagged")
def test_a_run_that_diverges_fails_and_says_when_and_why(flags, why, patients, capsys):
    assert main(["train", *f"{patients} {flags} --log_dir run".split()]) == 1
    summary = read_json("run/summary.json")
    assert (summary["status"], summary["best_epoch"], summary["splits"]) == ("failed", None, {})
    assert why in summary["reason"]
    assert f"at step {summary['steps']}" in summary["reason"]
    assert summary["reason"] in capsys.readouterr().err


def test_eval_only_records_its_warnings(patients, train):
    train(f"{patients} --n_epochs 1 --frac 0.3")
    train("--eval_only")
    assert "mostly noise" in " ".join(read_json("run/eval_only_best/summary.json")["warnings"])


@pytest.mark.pitfall("Evaluating destroys results")
def test_eval_only_reproduces_scores_and_changes_nothing(patients, train, refused):
    summary = train(f"{patients} --n_epochs 4 --save_step 2 --model_kwargs batch_norm=true")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    train("--eval_only --device cpu")
    assert read_json("run/eval_only_best/summary.json")["splits"] == summary["splits"]
    train(f"{patients} --eval_only --eval_epoch 1 --eval_splits test")
    assert read_rows("run/eval_only_epoch_1/test_eval.csv") == read_rows("run/test_eval.csv")[1:2]
    assert "--save_step" in refused("--eval_only --eval_epoch 9")
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.pitfall("Wrong weights load quietly")
def test_weights_of_another_architecture_are_refused(patients, train, refused):
    train(f"{patients} --n_epochs 1", "source")
    train(f"{patients} --n_steps 1 --lr 0 --pretrained_model_path source", "copy")
    assert torch.equal(*(last_weights(run)["model.classifier.weight"] for run in ("source", "copy")))
    assert "another architecture" in refused(f"{patients} --pretrained_model_path source --model_kwargs width=5")
    train(f"{patients} --n_epochs 1 --model_kwargs depth=1")
    Path("run/best.safetensors").write_bytes(Path("source/best.safetensors").read_bytes())
    assert "another architecture" in refused("--eval_only")


def test_a_run_is_not_overwritten_unasked(patients, train, refused):
    train(f"{patients} --n_epochs 2 --save_step 1")
    Path("run/notes.txt").write_text("mine")
    before = csv_files("run")
    assert "--overwrite" in refused(patients)
    assert "Did you mean" in refused(f"{patients} --overwrite --algorithm EMR")
    assert csv_files("run") == before
    train(f"{patients} --n_epochs 1 --overwrite")
    assert len(read_rows("run/val_eval.csv")) == 1
    assert not Path("run/epoch_1.safetensors").exists()
    assert Path("run/notes.txt").read_text() == "mine"


def test_without_a_log_dir_each_run_gets_its_own_folder(patients):
    for flags in ("--seed 0", "--seed 1", "--resume"):
        assert main(["train", *f"{patients} --n_epochs 1 {flags}".split()]) == 0
    assert {path.parent.name: read_json(path)["seed"] for path in Path().glob("*/config.json")} == {
        "logs": 0,
        "logs-2": 1,
    }


def test_two_runs_cannot_share_a_folder(patients, refused):
    with RunFolder(Path("run")).locked():
        assert "Another run is using" in refused(f"{patients} --overwrite")


def test_users_text_stays_text(patients, train, capsys):
    sites = {"A": "=1+1", "B": "[bold]\x1b[2J", "C": 'a,"b"', "D": "D"}
    write_patients(
        "patients.csv", [row | {"site": sites[row["site"]], "ill": f"@{row['ill']}"} for row in patient_rows()]
    )
    train(f"{patients} --n_epochs 1")
    assert {row["site"] for row in read_rows("run/groups.csv")} == {"'=1+1", "[bold]\x1b[2J", 'a,"b"', "D"}
    assert {row["label"] for row in read_rows("run/test_pred.csv")} == {"'@yes", "'@no"}
    output = capsys.readouterr().out
    assert "[bold]\\x1b[2J" in output
    assert "\x1b" not in output


def test_small_data_gets_enough_steps_and_a_run_that_had_too_few_says_so():
    iris = load_iris(as_frame=True).frame
    settings = {"target": "target", "model": "linear", "test_share": 1 / 3, "quiet": True}
    run = shiftzoo.train(iris, **settings)
    assert run.summary["splits"]["test"]["acc_avg"] > 0.85
    assert run.summary["warnings"] == []
    short = shiftzoo.train(iris, n_epochs=20, **settings)
    assert any("has not converged" in it for it in short.summary["warnings"])


def test_a_run_that_predicts_one_class_is_called_that(train):
    write_patients("t.csv", [row | {"ill": "yes" if i % 12 == 0 else "no"} for i, row in enumerate(patient_rows())])
    warnings = train("--dataset t.csv --target ill --drop site --n_epochs 3 --lr 0.01")["warnings"]
    assert any("predicts only one class, 'no'" in it for it in warnings)
