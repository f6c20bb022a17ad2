"""Any metric as the headline, with and without row weights, against scikit-learn."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from shiftzoo import UserError
from shiftzoo.core.arrays import as_arrays
from shiftzoo.data.dataset import Dataset, TargetScale
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.metrics import metric
from shiftzoo.evaluation.metrics.base import METRICS
from shiftzoo.evaluation.predictions import Predictions, Scorer
from shiftzoo.evaluation.readouts import readout_of

SITES = ["a", "b", "c", "one class", "no weight", "absent"]


def each_class(score):
    def macro(y, p, w):
        return np.mean([score(y == k, p[:, k], sample_weight=w) for k in ([1] if p.shape[1] == 2 else np.unique(y))])

    return macro


def recalls(y, p, w):
    return sk.recall_score(y, p.argmax(1), labels=np.unique(y), average=None, sample_weight=w)


def macro_f1(y, p, w):
    return sk.f1_score(y, p.argmax(1), labels=np.unique(y), average="macro", sample_weight=w)


def brier(y, p, w):
    each = [sk.mean_squared_error(y == k, p[:, k], sample_weight=w) for k in range(p.shape[1])]
    return each[1] if len(each) == 2 else sum(each)


OF_BOTH_CLASSES = {
    "balanced_accuracy": lambda *it: recalls(*it).mean(),
    "worst_class_acc": lambda *it: recalls(*it).min(),
    "macro_f1": macro_f1,
    "f1": lambda y, p, w: sk.f1_score(y, p.argmax(1), sample_weight=w) if p.shape[1] == 2 else macro_f1(y, p, w),
    "auroc": each_class(sk.roc_auc_score),
    "average_precision": each_class(sk.average_precision_score),
}
OF_CELLS = {
    "accuracy": lambda y, p, w: np.average(p.argmax(1) == y, weights=w),
    "log_loss": lambda y, p, w: np.average(-np.log(p[np.arange(len(y)), y]), weights=w),
    "brier": brier,
}
OF_NUMBERS = {
    "mse": lambda y, p, w: sk.mean_squared_error(y, p, sample_weight=w),
    "rmse": lambda y, p, w: sk.mean_squared_error(y, p, sample_weight=w) ** 0.5,
    "mae": lambda y, p, w: sk.mean_absolute_error(y, p, sample_weight=w),
    "r2": lambda y, p, w: sk.r2_score(y, p, sample_weight=w) if np.ptp(y) else math.nan,
    "r": lambda y, p, w: (c := np.cov(y, p, aweights=w))[0, 1] / np.sqrt(c[0, 0] * c[1, 1]) if np.ptp(y) else math.nan,
}
REFERENCES = OF_BOTH_CLASSES | OF_CELLS | OF_NUMBERS


@pytest.fixture(autouse=True)
def metrics_are_forgotten():
    before = dict(METRICS)
    yield
    METRICS.clear()
    METRICS.update(before)


def make(seed, n_classes, weighted, n=90):
    """A dataset, its one set of rows, and two runs' predictions with ties. No classes is a regression."""
    rng, site = np.random.default_rng(seed), np.arange(n) % 5
    weights = rng.exponential(size=n) * (rng.random(n) > 0.1) * (site != 4) * 1e-9 ** (site == 1) if weighted else None
    if n_classes:
        y = np.where(site == 3, 1, rng.integers(n_classes, size=n))
        odds = rng.integers(1, 6, (2, n, n_classes)) + 2 * np.eye(n_classes)[y]
        values, metadata, scale = odds / odds.sum(2, keepdims=True), np.stack([site, y], 1), None
        fields = {"site": SITES, "y": list("pqrs"[:n_classes])}
    else:
        y = np.where(site == 3, 0.1, rng.normal(size=n))
        values, metadata, fields, scale = (
            y + rng.normal(size=(2, n)),
            site[:, None],
            {"site": SITES},
            TargetScale(y, 0, 1),
        )
    about = {"fields": fields, "domain_fields": ["site"], "cell_fields": list(fields), "target_scale": scale}
    tensors = torch.zeros(n, 1), y, metadata
    dataset = Dataset.from_rows(
        *as_arrays(list(tensors)), {"train": np.arange(n), "val": rng.permutation(n)}, weights=weights, **about
    )
    return dataset, dataset.splits["val"], values[:, dataset.splits["val"].ids]


def expected(name, dataset, rows, values, chosen):
    y, weights = rows.y, dataset.weights_of(rows)
    kept = chosen if weights is None else chosen & (weights > 0)
    if len(np.unique(y[kept])) < 1 + (name in OF_BOTH_CLASSES):
        return math.nan
    return REFERENCES[name](y[kept], values[kept], None if weights is None else weights[kept])


@pytest.mark.parametrize("name", REFERENCES)
@settings(max_examples=6)
@given(seed=st.integers(0, 1000), n_classes=st.integers(2, 3), weighted=st.booleans())
def test_every_metric_matches_scikit_learn_overall_by_group_and_in_the_logs(name, seed, n_classes, weighted):
    dataset, rows, values = make(seed, n_classes * (name not in OF_NUMBERS), weighted)
    average, worst = (Headline.named(name, dataset.task, it) for it in (False, True))
    site, y = rows.metadata[:, 0], rows.y
    groups = {f"site = {SITES[k]}": site == k for k in range(5)}
    if name in OF_CELLS:
        cells = {f"{it}, y = {'pqr'[k]}": own & (y == k) for it, own in groups.items() for k in range(n_classes)}
        groups = {it: own for it, own in cells.items() if own.any()}
    by_group = {it: expected(name, dataset, rows, values[1], own) for it, own in groups.items()}
    overall = expected(name, dataset, rows, values[1], site >= 0)
    least = (np.nanmin if worst.higher_is_better else np.nanmax)(list(by_group.values()))

    scores = {name: score for name, (score, _) in average.by_group(dataset, rows, values[1]).items()}
    assert scores == pytest.approx(by_group, nan_ok=True)
    logged = Scorer(dataset, rows, [worst.column])(values)[1]
    for headline, score in ((average, overall), (worst, least)):
        assert [headline.scorer(dataset, rows)(values)[1], logged[headline.column]] == pytest.approx([score] * 2)
    values[0, 0] = math.nan
    assert list(worst.scorer(dataset, rows)(values)) == pytest.approx([math.nan, least], nan_ok=True)


@pytest.mark.parametrize("task", ["regression", "two", "three", "multilabel"])
def test_a_whole_weight_counts_as_that_many_copies_in_every_column(task):
    dataset, rows, values = make(0, {"regression": 0, "two": 2}.get(task, 3), False)
    rng = np.random.default_rng(1)
    if task == "multilabel":
        y = np.c_[rng.integers(2, size=len(rows)), rng.integers(-1, 2, (len(rows), 2))]
        rows, dataset = replace(rows, y=y), replace(dataset, label_names=["k", "l", "m"])
    copies = rng.integers(4, size=len(rows)) * (np.arange(len(rows)) % 5 != 4)
    again = np.repeat(np.arange(len(rows)), copies[rows.ids])
    copied = rows.take(again)
    weighted = Scorer(replace(dataset, weights=copies / 7), rows, list(REFERENCES))(values)[1]
    repeated = Scorer(replace(dataset, splits={"train": copied}), copied, list(REFERENCES))(values[:, again])[1]
    counts = {name: it for name, it in Scorer(dataset, rows)(values)[1].items() if name.startswith("count")}
    assert weighted == pytest.approx(repeated | counts, nan_ok=True)
    if task == "multilabel":
        known = [(y[y[:, k] >= 0, k], values[1, y[:, k] >= 0, k], copies[rows.ids][y[:, k] >= 0]) for k in range(3)]
        f1 = np.mean([sk.f1_score(yes, p > 0.5, sample_weight=w) for yes, p, w in known])
        precision = np.mean([sk.average_precision_score(yes, p, sample_weight=w) for yes, p, w in known])
        assert [weighted["f1"], weighted["average_precision"]] == pytest.approx([f1, precision])


def test_rows_without_any_weight_have_no_score():
    for n_classes in (0, 2):
        dataset, rows, values = make(0, n_classes, True)
        chosen = np.flatnonzero(rows.metadata[:, 0] == 4)
        (scores, _) = Scorer(dataset, rows.take(chosen), list(REFERENCES))(values[:, chosen])
        assert all(math.isnan(it) for name, it in scores.items() if not name.startswith("count"))


def test_new_columns_come_last_and_only_when_asked_for():
    dataset, rows, values = make(0, 2, False)
    usual, more = (Scorer(dataset, rows, asked)(values)[0] for asked in (["acc_wg", "loss_avg", None], ["roc_auc_wg"]))
    assert list(usual)[-1] == "log_loss"
    assert list(more) == [*usual, *(f"auroc_site:{it.replace(' ', '')}" for it in SITES), "auroc_wg", "roc_auc_wg"]


@pytest.mark.parametrize(
    ("name", "task", "column", "title", "judges_decisions"),
    [
        (None, "classification", "acc_avg", "accuracy", True),
        (None, "regression", "rmse", "RMSE", False),
        ("acc_wg", "multilabel", "acc_wg", "worst-group accuracy", True),
        ("Balanced Accuracy", "classification", "balanced_acc", "balanced accuracy", True),
        ("ROC-AUC_wg", "classification", "auroc_wg", "worst-group AUROC", False),
        ("f1_score", "classification", "f1", "F1", True),
        ("logloss", "classification", "log_loss", "log loss", False),
        ("mse_avg", "regression", "mse_avg", "MSE", False),
        ("R^2", "regression", "r2", "R squared", False),
        ("adj_acc_avg", "classification", "adj_acc_avg", "adj_acc_avg", True),
        ("ece_wg", "classification", "ece_wg", "worst-group ece", False),
    ],
)
def test_names(name, task, column, title, judges_decisions):
    headline = Headline.named(name, task)
    assert (headline.column, headline.title, headline.judges_decisions) == (column, title, judges_decisions)
    assert Headline.named(column, task) == Headline.of_column(column, task) == headline


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("aurok", "classification"), "Did you mean 'auroc'"),
        (("f1", "regression"), "f1 does not suit regression. Use mse, rmse, r, r2, mae"),
        (("acc_wg", "classification", False), "acc_wg is a score in the worst group"),
        (("mse_avg", "regression", True), "mse_avg is a score on average"),
    ],
)
def test_a_wrong_name_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        Headline.named(*arguments)


def test_a_users_metric_takes_the_place_of_ours_and_must_take_the_weights():
    declare = metric(higher_is_better=False, range=(0, math.inf), tasks=["regression"])

    @declare
    def rmse(y_true, y_pred, sample_weight=None):
        return sk.mean_absolute_error(y_true, y_pred, sample_weight=sample_weight)

    dataset, rows, values = make(0, 0, True)
    for ending in ("", "_wg"):
        own, ours = (Headline.named(name + ending, "regression") for name in ("rmse", "mae"))
        scores = ours.scorer(dataset, rows)(values)
        assert own.scorer(dataset, rows)(values) == pytest.approx(scores)
        assert [it[own.column] for it in Scorer(dataset, rows, [own.column])(values)] == pytest.approx(scores)

    @declare
    def unweighted(y_true, y_pred):
        return 0

    with pytest.raises(UserError, match="unweighted would ignore --weight"):
        Scorer(dataset, rows)(values)


def test_decision_weights_move_the_decisions_and_nothing_else():
    dataset, rows, (values, _) = make(0, 2, False)
    moved = replace(dataset, decision_weights=[0.31, 0.69])
    predictions, decided = Predictions(values, readout_of(moved)), values[:, 1] > 0.31
    assert list(predictions.decisions) == list(decided)
    assert list(predictions.columns()["prediction"]) == ["pq"[it] for it in decided.tolist()]
    before, after = (predictions.scores(it, rows, ["f1"]) for it in (dataset, moved))
    assert after["acc_avg"] == pytest.approx(sk.accuracy_score(rows.y, decided))
    assert after["balanced_acc"] == pytest.approx(sk.balanced_accuracy_score(rows.y, decided))
    assert after["macro_f1"] == pytest.approx(sk.f1_score(rows.y, decided, average="macro"))
    assert after["f1"] == pytest.approx(sk.f1_score(rows.y, decided)) != before["f1"]
    assert all(before[name] == after[name] for name in ("auroc", "ece", "log_loss"))


@pytest.mark.parametrize("name", ["f1", "f1_wg", "balanced_acc", "worst_class_acc", "macro_f1_wg", "acc_wg"])
@pytest.mark.parametrize("weighted", [False, True])
def test_no_threshold_beats_the_tuned_one(name, weighted):
    dataset, rows, (values, _) = make(3, 2, weighted)
    headline = Headline.named(name, "classification")

    def score(weights):
        return headline.scorer(replace(dataset, decision_weights=weights), rows)(values[None])[0]

    best = max(score([t, 1 - t]) for t in np.r_[0.01, np.unique(values[:, 1]) + 1e-6])
    assert score(headline.tuned_decision_weights(dataset, rows, values)) == pytest.approx(best)


def test_a_threshold_lies_in_the_middle_of_the_gap_and_rare_classes_are_lifted():
    dataset, rows, _ = make(0, 2, False)
    apart = np.array([[0.9, 0.1], [0.7, 0.3]])[rows.y]
    assert Headline("f1", False).tuned_decision_weights(dataset, rows, apart) == pytest.approx([0.2, 0.8])
    for name in ("accuracy", "auroc_wg", "brier"):
        assert Headline.named(name, "classification").tuned_decision_weights(dataset, rows, apart) is None

    dataset, rows, _ = make(0, 3, False)
    timid = (np.eye(3)[rows.y] + 4) * np.bincount(rows.y)
    headline, timid = Headline("balanced_accuracy", False), timid / timid.sum(1, keepdims=True)
    tuned = replace(dataset, decision_weights=headline.tuned_decision_weights(dataset, rows, timid))
    assert headline.scorer(dataset, rows)(timid[None]) < headline.scorer(tuned, rows)(timid[None]) == 1
