import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import calibration_curve

from shiftzoo.evaluation.metrics.base import by_run, lower_is_better, metric_of, score_columns
from shiftzoo.evaluation.metrics.inputs import ScoreInputs


def classification_scores(p, y, g, names, train_counts):
    return by_run(score_columns(ScoreInputs("classification", p[None], y, g, names, train_counts)))[0]


def regression_scores(predicted, y, g, names):
    return by_run(score_columns(ScoreInputs("regression", predicted[None], y, g, names, np.zeros(len(names), int))))[0]


@given(st.integers(0, 1000), st.integers(2, 4))
def test_classification_scores_match_scikit_learn(seed, n_classes):
    rng = np.random.default_rng(seed)
    y = np.concatenate([np.arange(n_classes), rng.integers(n_classes, size=30)])
    weights = rng.integers(1, 5, (len(y), n_classes))  # few values, so that there are ties
    p = weights / weights.sum(1, keepdims=True)
    scores = classification_scores(p, y, np.zeros_like(y), ["all"], np.array([1]))
    assert scores["acc_avg"] == pytest.approx(metrics.accuracy_score(y, p.argmax(1)))
    assert scores["balanced_acc"] == pytest.approx(metrics.balanced_accuracy_score(y, p.argmax(1)))
    assert scores["worst_class_acc"] == pytest.approx(metrics.recall_score(y, p.argmax(1), average=None).min())
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(y, p.argmax(1), average="macro"))
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(y, p))
    assert scores["auroc"] == pytest.approx(
        metrics.roc_auc_score(y, p[:, 1] if n_classes == 2 else p, multi_class="ovr")
    )


def test_groups_averages_and_calibration_by_hand():
    p = np.array([[0.9, 0.1], [0.9, 0.1], [0.9, 0.1], [0.3, 0.7]])
    scores = classification_scores(p, np.array([0, 0, 1, 1]), np.array([0, 0, 0, 2]), "abc", np.array([1, 0, 9]))
    assert math.isnan(scores["acc_b"])
    assert (scores["count_a"], scores["count_b"], scores["count_c"]) == (3, 0, 1)
    assert scores["acc_wg"] == pytest.approx(2 / 3)
    assert scores["acc_avg"] == 0.75
    assert scores["group_mean_acc"] == pytest.approx(5 / 6)
    assert scores["adj_acc_avg"] == pytest.approx(0.1 * 2 / 3 + 0.9)
    assert scores["ece"] == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.3)


def test_outputs_that_are_not_numbers_earn_no_score():
    p = np.array([[math.nan, math.nan], [0.2, 0.8]])
    scores = classification_scores(p, np.array([0, 1]), np.array([0, 1]), "ab", np.array([1, 1]))
    assert all(math.isnan(scores[name]) for name in ("acc_avg", "acc_wg", "macro_f1", "auroc", "ece", "balanced_acc"))


def test_regression_scores_match_numpy():
    rng = np.random.default_rng(0)
    y = rng.normal(size=30) + 1e6
    predicted, g = y + rng.normal(size=30), np.arange(30) % 3
    predicted[g == 2] = 1e6 + 0.1
    scores = regression_scores(predicted, y, g, "abcd")
    r = [np.corrcoef(predicted[g == k], y[g == k])[0, 1] for k in range(2)]
    assert scores["mse_avg"] == pytest.approx(metrics.mean_squared_error(y, predicted))
    assert scores["mae_b"] == pytest.approx(metrics.mean_absolute_error(y[g == 1], predicted[g == 1]))
    assert scores["mse_wg"] == max(scores[f"mse_{name}"] for name in "abc")
    assert scores["r_all"] == pytest.approx(np.corrcoef(predicted, y)[0, 1])
    assert [scores["r_a"], scores["r_b"], scores["r_wg"]] == pytest.approx([*r, min(r)])
    assert math.isnan(scores["r_c"])
    assert math.isnan(scores["mse_d"])


def test_group_accuracies_and_calibration_match_scikit_learn():
    rng = np.random.default_rng(0)
    p, y, g = rng.dirichlet([1, 1, 1], 200), rng.integers(3, size=200), rng.integers(3, size=200)
    train_counts, predicted, sizes = np.array([5, 1, 2]), p.argmax(1), np.bincount(g)
    scores = classification_scores(p, y, g, "abc", train_counts)
    for name, weights in (
        ("acc_b", g == 1),
        ("group_mean_acc", 1 / sizes[g]),
        ("adj_acc_avg", (train_counts / sizes)[g]),
    ):
        assert scores[name] == pytest.approx(metrics.accuracy_score(y, predicted, sample_weight=weights))
    accuracy, confidence = calibration_curve(predicted == y, p.max(1), n_bins=15)
    in_bins, _ = np.histogram(p.max(1), 15, (0, 1))
    assert scores["ece"] == pytest.approx(np.average(abs(accuracy - confidence), weights=in_bins[in_bins > 0]))


def test_scores_of_labels_with_gaps_match_scikit_learn():
    rng = np.random.default_rng(0)
    p, y = rng.integers(1, 10, (40, 3)) / 10, rng.integers(-1, 2, (40, 3))
    y[:, 2] = 0
    (scores,) = by_run(
        score_columns(ScoreInputs("multilabel", p[None], y, np.zeros(40, int), ["all"], np.array([1]), "abc"))
    )
    known, areas = y >= 0, []
    for k, label in enumerate("ab"):
        truth, of_yes = y[known[:, k], k], p[known[:, k], k]
        areas.append(metrics.roc_auc_score(truth, of_yes))
        assert scores[f"accuracy:{label}"] == pytest.approx(metrics.accuracy_score(truth, of_yes > 0.5))
    assert [scores["auroc:a"], scores["auroc:b"], scores["auroc"]] == pytest.approx([*areas, np.mean(areas)])
    assert math.isnan(scores["auroc:c"])
    weights = (known / known.sum(1, keepdims=True))[known]
    assert scores["acc_avg"] == pytest.approx(metrics.accuracy_score(y[known], p[known] > 0.5, sample_weight=weights))
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(y[known], p[known], sample_weight=weights))


ACCURACIES = "acc_avg acc_g:a count_g:a acc_g:b count_g:b acc_wg group_mean_acc adj_acc_avg"
COLUMNS = {
    "classification": f"{ACCURACIES} balanced_acc worst_class_acc macro_f1 auroc ece log_loss",
    "multilabel": f"{ACCURACIES} auroc log_loss accuracy:x auroc:x accuracy:y auroc:y",
    "regression": "mse_avg mse_g:a count_g:a mse_g:b count_g:b mse_wg r_all r_g:a r_g:b r_wg "
    "mae_avg mae_g:a mae_g:b mae_wg nll_avg nll_g:a nll_g:b nll_wg",
}


@pytest.mark.parametrize("task", COLUMNS)
def test_the_columns_keep_their_order_and_their_declarations_hold(task):
    """The first run is nearly right and the second is nearly always wrong, in a stack or alone."""
    rng = np.random.default_rng(0)
    y, g = rng.integers(2, size=(40, 2) if task == "multilabel" else 40), np.arange(40) % 2
    truth = np.eye(2)[y] if task == "classification" else y
    predictions = np.stack([0.05 + 0.9 * truth, 0.9 - 0.8 * truth])

    def scored(runs):
        nll = abs(runs - y) if task == "regression" else None
        return by_run(score_columns(ScoreInputs(task, runs, y, g, ["g:a", "g:b"], np.array([1, 3]), "xy", nll)))

    good, bad = scored(predictions)
    assert [good, bad] == [*scored(predictions[:1]), *scored(predictions[1:])]
    assert list(good)[: len(COLUMNS[task].split())] == COLUMNS[task].split()
    for column in (column for column in COLUMNS[task].split() if not column.startswith("count_")):
        low, high = metric_of(column).range
        better, worse = (good[column], bad[column])
        assert (low <= better < worse <= high) if lower_is_better(column) else (low <= worse < better <= high), column


@pytest.mark.pitfall("Two averages confused")
def test_the_plain_mean_and_the_one_weighted_like_training_have_their_own_columns(train):
    scores, groups = train("--n_epochs 3")["splits"]["test"], pd.read_csv("run/groups.csv")
    accuracies = [scores[f"acc_{name}"] for name in groups["name"]]
    assert scores["acc_avg"] == pytest.approx(np.average(accuracies, weights=groups["n_test"]))
    assert scores["adj_acc_avg"] == pytest.approx(np.average(accuracies, weights=groups["n_train"]))
    assert scores["adj_acc_avg"] > scores["acc_avg"] + 0.3
