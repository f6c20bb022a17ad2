"""The learners for tables beside what LightGBM, scikit-learn and WILDS themselves do."""

import re
import tomllib

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, mean_absolute_error, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import shiftzoo
from helpers import ROOT
from shiftzoo.core.errors import UserError
from shiftzoo.data.grouper import Grouper
from shiftzoo.learners.boosting import Boosting
from shiftzoo.predictors.base import Predictor
from shiftzoo.runs.estimator_file import load_estimator

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 3)).astype(np.float32)
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2] + RNG.logistic(size=600)
Y = (SIGNAL > 0.8).astype(int)


def fitted(model, y=Y, **settings):
    return shiftzoo.train(X, y, model=model, log_dir="run", quiet=True, overwrite=True, **settings)


def rows_of(run, split):
    return run.predictions(split).iloc[:, 0].to_numpy()


@pytest.mark.parametrize(("n_shops", "n_each"), [(100, 60), (100, 20), (30, 20)])
def test_boosting_learns_small_categories_that_decide_the_label(n_shops, n_each):
    rng = np.random.default_rng(0)
    shops, is_open = np.repeat(np.arange(n_shops), n_each), rng.permutation(n_shops) % 2
    frame = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "noise": rng.normal(size=len(shops))})
    frame["open"] = is_open[shops]
    run = shiftzoo.train(frame, target="open", categorical=["shop"], model="boosting", log_dir="run", quiet=True)
    assert run.summary["splits"]["test"]["acc_avg"] >= 0.98


@pytest.mark.parametrize(
    ("metric", "y", "algorithm", "merit"),
    [
        ("auroc", Y, "ERM", roc_auc_score),
        ("auroc", Y, "Anchor", roc_auc_score),
        ("accuracy", np.digitize(SIGNAL, [-1, 1]), "ERM", lambda y, scores: accuracy_score(y, scores.argmax(1))),
        ("mae_avg", np.exp(X[:, 2] + RNG.normal(size=600)), "ERM", lambda y, scores: -mean_absolute_error(y, scores)),
    ],
    ids=["auroc", "auroc with Anchor", "accuracy of three classes", "mae"],
)
def test_the_metric_chooses_the_round_of_boosting(metric, y, algorithm, merit, monkeypatch):
    seen, fit_arrays = [], Boosting.fit_arrays
    monkeypatch.setattr(Boosting, "fit_arrays", lambda *arguments: seen.append(arguments[2]) or fit_arrays(*arguments))
    settings = {"algorithm": algorithm, "groups": np.arange(600) % 3, "val_share": 0.3}
    options = {"n_estimators": 20, "learning_rate": 0.4}

    fitted("boosting", y, model_kwargs=options | {"early_stopping": False}, **settings)
    whole, val = lightgbm.Booster(model_str=Predictor.load(shiftzoo.load_run("run").path).learned["model"]), seen[0]
    merits = [merit(val.y, whole.predict(val.x, num_iteration=n, raw_score=True)) for n in range(1, 21)]
    by_loss = fitted("boosting", y, model_kwargs=options, **settings).summary["found"]["rounds"]
    by_metric = fitted("boosting", y, model_kwargs=options, val_metric=metric, **settings).summary["found"]["rounds"]
    assert merits[by_metric - 1] == max(merits) > merits[by_loss - 1]


def test_the_metric_chooses_among_the_fits_of_group_dro():
    groups = (X[:, 0] > 0.8).astype(int)
    y = np.where(groups, np.random.default_rng(1).normal(size=600) - X[:, 1], X[:, 1])
    settings = {"algorithm": "groupDRO", "groups": groups, "hparams": {"eta": 0.002}}
    for_worst_group = fitted("ridge", y, **settings).summary["splits"]["val"]
    for_mean = fitted("ridge", y, val_metric="mae_avg", **settings).summary["splits"]["val"]
    assert for_mean["mae_avg"] < for_worst_group["mae_avg"]
    assert for_mean["mse_wg"] > for_worst_group["mse_wg"]


@pytest.mark.parametrize(("n_jobs", "expected"), [(None, 1), (2, 2)])
def test_lightgbm_gets_the_runs_threads_unless_it_has_its_own(n_jobs, expected):
    pytest.importorskip("skops")
    run = fitted(make_pipeline(StandardScaler(), lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=n_jobs)))
    stored = load_estimator(Predictor.load(run.path).learned["skops"].tobytes())
    assert stored[-1].booster_.params["num_threads"] == expected


def test_the_oldest_threadpoolctl_that_is_allowed_sees_the_blas_of_numpy_2():
    """NumPy 2's wheels bring libscipy_openblas, which threadpoolctl knows from 3.5. Before, no limit reaches it."""
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (bound,) = re.findall(r"threadpoolctl>=(\d+)\.(\d+)", " ".join(requirements))
    assert tuple(map(int, bound)) >= (3, 5)


def test_a_stack_gives_its_own_probabilities():
    pytest.importorskip("skops")
    stack = StackingClassifier([("plain", LogisticRegression()), ("shrunk", LogisticRegression(C=0.01))], cv=2)
    run = fitted(stack)
    rows = rows_of(run, "train")
    np.testing.assert_allclose(run.predict(X)["prob_1"], stack.fit(X[rows], Y[rows]).predict_proba(X)[:, 1], atol=1e-4)
    with pytest.raises(UserError, match="no predict_proba"):
        fitted(stack.set_params(final_estimator=LinearSVC()))


@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(LogisticRegression(), {"C": [1.0]}, cv=2),
        GridSearchCV(make_pipeline(LogisticRegression()), {"logisticregression__C": [1.0]}, cv=2),
        VotingClassifier([("only", LogisticRegression())], voting="soft"),
    ],
    ids=["search", "search of a pipeline", "vote"],
)
def test_row_weights_pass_through_an_estimator_that_wraps_another(model):
    pytest.importorskip("skops")
    run = fitted(model, algorithm="RWY")
    rows = rows_of(run, "train")
    balanced = LogisticRegression(class_weight="balanced").fit(X[rows], Y[rows])
    np.testing.assert_allclose(run.predict(X)["prob_1"], expit(balanced.decision_function(X)), atol=1e-3)


def test_a_search_whose_estimator_takes_no_weights_is_refused():
    pytest.importorskip("skops")
    with pytest.raises(UserError, match="takes no sample_weight"):
        fitted(GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [3]}), algorithm="RWY")


def test_a_grouper_answers_as_wilds_does():
    grouper = Grouper({"site": ["a", "b"], "y": ["0", "1"]}, ["site", "y"])
    groups, counts = grouper.metadata_to_group(torch.tensor([[0, 0], [1, 1], [1, 0], [1, 1]]), return_counts=True)
    assert groups.tolist() == [0, 3, 1, 3]
    torch.testing.assert_close(counts, torch.tensor([1.0, 1.0, 0.0, 2.0]))
    assert grouper.group_field_str(1) == "y:0_site:b"
