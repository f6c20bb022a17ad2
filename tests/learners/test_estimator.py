import json
from pathlib import Path

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import export_graphviz

import shiftzoo
from helpers import assert_same_predictions
from shiftzoo.core.errors import UserError
from shiftzoo.learners.catalog import learner_class, learner_for
from shiftzoo.learners.estimator import settings_for
from shiftzoo.runs.estimator_file import estimator_bytes, load_estimator

skops = pytest.importorskip("skops.io")
pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3)).astype(np.float32)
Y, GROUPS = (X[:, 0] + RNG.normal(size=200) > 0.8).astype(int), RNG.integers(2, size=200)
TABLE = "--dataset patients.csv --target ill --domain site --test_domains D"
TREES = "--model sklearn.ensemble:ExtraTreesClassifier --model_kwargs n_estimators=5"
OWN = """
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

def squares(degree):
    return make_pipeline(PolynomialFeatures(degree), LogisticRegression())

def with_code():
    return make_pipeline(FunctionTransformer(lambda x: x), LogisticRegression())
"""


def fitted(model, y=Y, **settings):
    """The run, and the positions of its training rows."""
    run = shiftzoo.train(X, y, model=model, log_dir="run", quiet=True, **settings)
    return run, run.predictions("train").iloc[:, 0].to_numpy()


def test_a_classifier_gives_its_own_probabilities():
    run, rows = fitted(ExtraTreesClassifier(5), seed=3, model_kwargs={"max_depth": 3})
    expected = ExtraTreesClassifier(5, max_depth=3, random_state=3).fit(X[rows], Y[rows]).predict_proba(X)
    np.testing.assert_allclose(run.predict(X)[["prob_0", "prob_1"]], expected, atol=1e-9)


def test_a_regressor_predicts_in_the_targets_units():
    y = 100 + 20 * X[:, 1] + 5 * Y
    run, rows = fitted(LinearRegression(), y)
    expected = LinearRegression().fit(X[rows], y[rows]).predict(X)
    np.testing.assert_allclose(run.predict(X)["prediction"], expected, rtol=1e-5)


def test_row_weights_reach_the_last_step_of_a_pipeline():
    run, rows = fitted(make_pipeline(StandardScaler(), LogisticRegression()), algorithm="RWY")
    expected = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced")).fit(X[rows], Y[rows])
    np.testing.assert_allclose(run.predict(X)["prob_1"], expected.predict_proba(X)[:, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (KNeighborsClassifier(), {"algorithm": "RWY"}, "takes no sample_weight"),
        (LinearSVC(), {}, "no predict_proba"),
        (StandardScaler(), {}, "neither a classifier nor a regressor"),
        (LinearRegression(), {}, "is for regression"),
        (LogisticRegression(C=-1), {}, "could not be fitted"),
        (LogisticRegression(), {"model_kwargs": {"depth": 2}}, "could not be built"),
        (LogisticRegression(), {"lr": 0.5}, "only on a network"),
    ],
)
def test_what_cannot_work_is_refused(model, settings, message):
    with pytest.raises(UserError, match=message):
        fitted(model, **settings)
    assert not Path("run/config.json").exists()


def test_predicting_needs_no_file_and_code_is_refused_at_once(patients, train, refused):
    Path("mine.py").write_text(OWN)
    assert "never runs code" in refused(f"{TABLE} --model mine.py:with_code")
    assert train(f"{TABLE} --model mine.py:squares --model_kwargs degree=2")["splits"]["test"]["acc_avg"] > 0.75
    Path("mine.py").unlink()
    shiftzoo.load_run("run").predict("patients.csv").iloc[3::4].to_csv("test.csv")
    assert_same_predictions("test.csv")


def test_the_same_seed_stores_the_same_bytes(patients, train):
    for folder, seed in (("a", 0), ("b", 0), ("c", 1)):
        train(f"{TABLE} {TREES} --seed {seed}", folder)
    a, b, c = (Path(folder, "best.safetensors").read_bytes() for folder in "abc")
    assert a == b != c


def test_settings_are_json_from_which_the_learner_is_built_again():
    def model():
        return make_pipeline(StandardScaler(), LogisticRegression(C=0.25))

    settings = json.loads(json.dumps(settings_for(model().fit(X, Y))))
    assert settings == settings_for(model())
    assert learner_class(settings).title == "LogisticRegression"
    assert repr(learner_for(settings)._new()) == repr(model())


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1),
        HistGradientBoostingClassifier(max_iter=3, categorical_features=[3]),
        CalibratedClassifierCV(LinearSVC(), cv=2),
        GridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=KFold(2), scoring="neg_log_loss"),
        make_pipeline(SimpleImputer(), SelectKBest(k=2), SplineTransformer(), KNeighborsClassifier()),
    ],
)
def test_usual_estimators_are_stored(model):
    x = np.column_stack([X, GROUPS])
    model.fit(x, Y)
    np.testing.assert_array_equal(load_estimator(estimator_bytes(model)).predict_proba(x), model.predict_proba(x))


@pytest.mark.parametrize("function", [print, np.load, export_graphviz, fitted])
def test_other_functions_are_not_loaded_even_from_a_trusted_library(function):
    with pytest.raises(UserError, match="never runs code"):
        load_estimator(skops.dumps(FunctionTransformer(function)))
