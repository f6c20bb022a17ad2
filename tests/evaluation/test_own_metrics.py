"""A metric takes one file."""

import math
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn

import shiftzoo
from helpers import manual_example, read_json, read_rows
from shiftzoo import UserError
from shiftzoo.evaluation import metrics
from shiftzoo.evaluation.metrics import metric
from shiftzoo.evaluation.metrics.base import METRICS, by_run, lower_is_better, score_columns
from shiftzoo.evaluation.metrics.inputs import ScoreInputs

BRIER = manual_example("architecture.md", "@metric").replace("squared_distance", "brier")


@pytest.fixture(autouse=True)
def metrics_are_forgotten():
    before = dict(METRICS)
    yield
    METRICS.clear()
    METRICS.update(before)


def define(compute, name="mine", **declared):
    compute.__name__ = name
    metric(**{"higher_is_better": True, "range": (0, 10), "tasks": ["regression"]} | declared)(compute)


def scored(*runs):
    """Four rows, in the groups a, c, a and d."""
    y, g, names = np.array([4.0, 3, 2, 1]), np.array([0, 2, 0, 3]), ["g:a", "g:b", "g:c", "g:d"]
    return by_run(score_columns(ScoreInputs("regression", np.array(runs, float), y, g, names, np.ones(4, int))))


def header_of(path):
    """Of a file that must have a number in every column of every row."""
    rows = read_rows(path)
    assert all(None not in row and len(list(map(float, row.values()))) == len(rows[0]) for row in rows)
    return list(rows[0])


def test_the_manuals_metric_is_logged_and_chooses_the_epoch(patients, train):
    Path("mine.py").write_text(BRIER)
    summary = train(f"{patients} --plugin mine.py --val_metric brier_wg --n_epochs 3 --report_by site,y ward")
    for split, scores in summary["splits"].items():
        rows = pd.read_csv(f"run/{split}_pred.csv")
        ill, of_yes = rows["label"] == "yes", rows["prob_yes"]
        assert scores["brier"] == pytest.approx(2 * sklearn.brier_score_loss(ill, of_yes))
        by_cell = (2 * (of_yes - ill) ** 2).groupby(rows["group"]).mean()
        of_cells = [value for name, value in scores.items() if name.startswith("brier_y:") and value is not None]
        assert of_cells == pytest.approx(list(by_cell))
        assert scores["brier_wg"] == max(*of_cells, scores["brier_ward:east"], scores["brier_ward:west"])
        assert header_of(f"run/{split}_eval.csv") == ["epoch", *scores]
    curve = pd.read_csv("run/val_eval.csv")["brier_wg"]
    assert summary["best_epoch"] == curve.argmin() != curve.argmax()


def test_a_file_in_the_folder_is_found(tmp_path, monkeypatch):
    Path("dropped_in.py").write_text(BRIER)
    monkeypatch.setattr(metrics, "__path__", [*metrics.__path__, str(tmp_path)])
    assert METRICS["brier"].is_built_in
    metrics.__loader__.exec_module(metrics)
    del sys.modules["shiftzoo.evaluation.metrics.dropped_in"], metrics.dropped_in
    assert not METRICS["brier"].is_built_in
    assert lower_is_better("brier")


@pytest.mark.parametrize(("higher_is_better", "worst"), [(True, 2), (False, 6)])
def test_each_run_and_group_gets_its_own_value_or_nan(higher_is_better, worst):
    def total(y_true, y_pred):
        y_true[:] = 0  # which must not reach the other metrics
        return int(y_pred.sum()) ** 2 / int(y_pred.sum())

    define(total, name="r_total", by_group=True, higher_is_better=higher_is_better)
    define(lambda y_true, y_pred: y_true.sum(), name="the_labels")
    define(lambda *_: 1, name="for_classes", tasks=["classification"])
    first, second, broken = scored([1, 2, 5, 0], [1, 1, 1, 1], [1, math.nan, 1, 1])
    own = {"": 8, "_g:a": 6, "_g:b": math.nan, "_g:c": 2, "_g:d": math.nan, "_wg": worst}
    expected = {f"r_total{ending}": value for ending, value in own.items()} | {"the_labels": 10}
    assert dict(list(first.items())[-7:]) == pytest.approx(expected, nan_ok=True)
    assert (second["r_total"], second["r_total_g:d"]) == (4, 1)
    assert all(math.isnan(broken[name]) for name in expected)
    assert "for_classes" not in first
    assert [lower_is_better(name) for name in ("r_total_g:a", "r_g:a")] == [not higher_is_better, False]


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda y, p: 11, r"mine gave 11.0 on the whole split. Mend it or its range, \(0.0, 10.0\)"),
        (lambda y, p: len(y) - 2, "mine gave -1.0 on the group g:c"),
        (lambda y, p: abs(y - p), "mine failed on the whole split, .* Have it return one number"),
        (lambda y, p: (1, 2), "mine failed .* not 'tuple'"),
        (lambda y, p: None, "mine failed .* not 'NoneType'"),
        (lambda y, p: p[:, 1], r"mine failed on the whole split, .* y_pred of shape \(4,\) \(IndexError"),
    ],
)
def test_a_wrong_result_is_named(compute, message):
    define(compute, by_group=True)
    with pytest.raises(UserError, match=message):
        scored([1, 2, 3, 4])


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        *(({"name": name}, "is already taken") for name in ("AUROC", "acc_wg", "adj_acc", "r_all")),
        *(({"name": name}, "cannot be called") for name in ("epoch", "loss_avg", "count_wrong", "<lambda>", "a:b")),
        ({"higher_is_better": "no"}, "higher_is_better must be true or false"),
        ({"tasks": ["regresion"]}, "tasks cannot be 'regresion'.*regression"),
    ],
)
def test_a_wrong_declaration_is_refused(declared, message):
    with pytest.raises(UserError, match=message):
        define(lambda *_: 1, **declared)


def test_a_definition_may_run_again_but_not_in_another_file(patients, refused):
    define(lambda *_: 1, name="brier")
    define(lambda *_: 2, name="brier")
    assert scored([1, 2, 3, 4])[0]["brier"] == 2
    Path("brier.py").write_text(BRIER)
    assert "line 6: The metric name 'brier' is already taken" in refused(f"{patients} --plugin brier.py")


def test_a_mistake_shows_before_training(patients, refused):
    Path("brier.py").write_text(BRIER.replace(".mean()", ""))
    assert "The metric brier failed on the whole split" in refused(f"{patients} --plugin brier.py")
    assert not Path("run/config.json").exists()


def test_a_resumed_run_keeps_its_columns(patients, train, refused):
    for name in ("early", "kept"):
        define(lambda *_, name=name: len(name), name=name, tasks=["classification"])
    train(f"{patients} --n_epochs 1 --val_metric kept")
    header = header_of("run/test_eval.csv")
    del METRICS["early"]
    Path("brier.py").write_text(BRIER)
    left_out, gone = train("--resume --n_epochs 2 --plugin brier.py")["warnings"][-2:]
    assert "leave out brier" in left_out
    assert "are nan: early" in gone
    assert header_of("run/test_eval.csv") == header
    assert [(row["early"], row["kept"]) for row in read_rows("run/test_eval.csv")] == [("5.0", "4.0"), ("nan", "4.0")]
    del METRICS["kept"]
    assert "--val_metric 'kept' is not a column" in refused("--resume --n_epochs 3")


STUDY = {"target": "ill", "domain": "site", "test_domains": ["D"], "device": "cpu", "n_epochs": 3, "log_dir": "study"}
STUDY |= {"algorithms": ["ERM"], "n_trials": 3, "n_seeds": 1, "quiet": True, "keep_runs": "all"}


def test_a_stack_is_scored_and_the_study_chooses_by_it(patients):
    Path("brier.py").write_text(BRIER)
    shiftzoo.compare("patients.csv", plugin=["brier.py"], val_metric="brier", n_workers=0, **STUDY)
    least = {}
    for path in Path("study/runs").glob("ERM-*/*/*/val_eval.csv"):
        if "stacked_with" in read_json(path.with_name("outcome.json")):
            curve = pd.read_csv(path)["brier"]
            assert read_json(path.with_name("summary.json"))["best_epoch"] == curve.argmin()
            least[int(re.search(r"trial(\d)", str(path))[1])] = curve.min()
    assert len(set(least.values())) == 3
    assert {row["trial"] for row in read_rows("study/results.csv") if row["algorithm"] == "ERM"} == {
        str(min(least, key=least.get))
    }


@pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
@pytest.mark.usefixtures("no_baselines")
def test_a_resumed_study_keeps_its_metric_and_its_stacks_columns(patients):
    stops = [signal.SIGINT]

    def stopping(y_true, y_pred):
        if stops and np.ptp(y_pred) > 0:  # at the first evaluation
            signal.raise_signal(stops.pop())
        return sklearn.log_loss(y_true, y_pred)

    define(stopping, higher_is_better=False, tasks=["classification"])
    with pytest.raises(KeyboardInterrupt):
        shiftzoo.compare("patients.csv", val_metric="mine", n_workers=0, **STUDY)
    define(lambda *_: 1, name="late", tasks=["classification"])
    with pytest.raises(UserError, match="other values of val_metric"):
        shiftzoo.compare("patients.csv", val_metric="late", n_workers=0, **STUDY)
    shiftzoo.compare("patients.csv", n_workers=0, **STUDY)

    logs = list(Path("study/runs").glob("**/val_eval.csv"))
    assert sorted(header_of(path)[-2] for path in logs) == ["late"] * (len(logs) - 3) + ["log_loss"] * 3
    for path in logs:
        curve = pd.read_csv(path)
        assert list(curve["mine"]) == pytest.approx(list(curve["log_loss"]))
        assert read_json(path.with_name("summary.json"))["best_epoch"] == curve["mine"].argmin()
    del METRICS["mine"]
    with pytest.raises(UserError, match="--val_metric 'mine' is not a column"):
        shiftzoo.compare("patients.csv", n_workers=0, **STUDY)


def test_only_a_built_in_metric_is_refused_for_being_undefined_on_constant_predictions(patients, train, refused):
    def accuracy_if_varied(y_true, y_pred):
        return np.mean(y_pred.argmax(1) == y_true) if np.ptp(y_pred[:, 1]) else math.nan

    define(accuracy_if_varied, "accuracy_if_varied", tasks=["classification"])
    scores = train(f"{patients} --n_epochs 1 --val_metric accuracy_if_varied")["splits"]["val"]
    assert scores["accuracy_if_varied"] == scores["acc_avg"]
    assert "undefined on the val" in refused(f"{patients} --val_metric acc_y:no_site:D", "other")
