"""Each table learner's inputs, against the raw columns and the libraries that fit them."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn import ensemble, linear_model

from helpers import inputs_of, read_json
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.encoding.inputs import categories_of, matrix_of
from shiftzoo.learners.catalog import learner_for
from shiftzoo.learners.forest import category_means
from shiftzoo.predictors.boosting import BoostingPredictor
from shiftzoo.predictors.forest import with_category_values

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, n = np.random.default_rng(0), 1500
    shop, dose = rng.integers(40, size=n), rng.normal(size=n)
    frame = pd.DataFrame({"site": rng.choice(list("ABC"), n), "ward": rng.choice(["east", "north", "west"], n)})
    frame["dose"], frame["shop"] = np.where(rng.random(n) < 0.2, np.nan, dose), [f"s{i:02}" for i in shop]
    frame["note"] = rng.choice(["calm day", "calm night", "long night"], n)
    frame["value"] = dose + 2 * (shop % 2) + 3 * frame.dose.isna() + rng.normal(size=n) / 2
    frame["kind"] = pd.qcut(frame.value, 3, labels=list("abc")).astype(str)
    frame.loc[frame.index[frame.site == "C"][:5], ["ward", "shop"]] = "new"
    frame.to_csv("rows.csv", index=False)
    return frame


def prepared(model, target="value", **settings):
    data = {"dataset": "rows.csv", "target": target, "domain": "site", "test_domains": ["C"], "text": ["note"]}
    learner = learner_for(data | {"drop": list({"value", "kind"} - {target}), "model": model} | settings)
    return learner, load_dataset(learner.config)


def dense(rows):
    return inputs_of(rows).double().numpy()


def test_trees_get_gaps_words_and_codes(frame):
    _, dataset = prepared("boosting")
    rows = dataset.splits["test"]
    raw, seen = frame.iloc[rows.ids], frame.iloc[dataset.splits["train"].ids]
    expected = [(raw.dose - seen.dose.mean()) / seen.dose.std(ddof=0)]
    expected += [raw.note.str.contains(word) for word in ("calm", "day", "long", "night")]
    expected += [raw[it].map({key: i for i, key in enumerate(sorted(set(seen[it])))}) for it in ("ward", "shop")]
    np.testing.assert_allclose(matrix_of(rows, "codes"), np.array(expected, float).T, atol=1e-6)
    assert categories_of(rows) == {5: 3, 6: 40}
    assert np.isnan(matrix_of(rows, "codes")[:, 5:]).sum() == 10


def test_imputed_numbers_stay_imputed(frame):
    _, dataset = prepared("boosting", impute="em")
    rows = dataset.splits["train"]
    np.testing.assert_array_equal(matrix_of(rows, "codes")[:, :2], dense(rows)[:, :2])


@pytest.mark.parametrize("target", ["value", "kind"])
def test_the_linear_model_on_sparse_inputs_is_that_on_dense_ones(frame, target, monkeypatch):
    monkeypatch.setattr("shiftzoo.data.encoding.typed.CELLS_AT_ONCE", 100)
    learner, dataset = prepared("ridge", target)
    train, test = dataset.splits["train"], dataset.splits["test"]
    assert sparse.issparse(matrix_of(train, "sparse"))
    np.testing.assert_array_equal(matrix_of(train, "sparse").toarray(), dense(train))
    ours = learner.fit(dataset).predictor.outputs(test)
    if target == "value":
        theirs = linear_model.Ridge().fit(dense(train), train.y.astype(float).ravel()).predict(dense(test))
        np.testing.assert_allclose(ours.ravel(), theirs, atol=1e-5)
    else:
        theirs = linear_model.LogisticRegression().fit(dense(train), train.y).predict_proba(dense(test))
        np.testing.assert_allclose(special.softmax(ours, 1), theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "kind"), [("forest", ensemble.RandomForestClassifier), ("extra_trees", ensemble.ExtraTreesClassifier)]
)
def test_stored_trees_send_gaps_where_scikit_learn_does(frame, model, kind, monkeypatch):
    grown, fit = [], kind.fit
    monkeypatch.setattr(kind, "fit", lambda self, *rows: grown.append(self) or fit(self, *rows))
    learner, dataset = prepared(model, "kind", model_kwargs={"n_estimators": 8})
    predictor, test = learner.fit(dataset).predictor, dataset.splits["test"]
    x = with_category_values(matrix_of(test, "codes"), predictor.learned["category_values"])
    assert np.isnan(x).any()
    np.testing.assert_allclose(special.softmax(predictor.outputs(test), 1), grown[0].predict_proba(x), atol=1e-6)
    assert (predictor.outputs(test).argmax(1) == test.y).mean() > 0.6


def test_a_categorys_mean_is_shrunk_and_does_not_give_away_a_rows_target():
    rng = np.random.default_rng(0)
    codes, y = np.array([0, 0, 1, np.nan]), np.array([4.0, 2.0, -6.0, 0.0])
    values, by_row = category_means(codes, 2, y, np.ones(4), rng)
    np.testing.assert_allclose(values, [6 / 12, -6 / 11, 0])
    np.testing.assert_array_equal(by_row, values[[0, 0, 1, 2]])
    noise = rng.normal(size=2000)
    _, by_row = category_means(np.arange(2000.0) // 2, 1000, noise, np.ones(2000), rng)
    assert abs(np.corrcoef(by_row, noise)[0, 1]) < 0.1


def test_trees_that_were_fitted_to_one_hot_inputs_still_get_them(frame, monkeypatch):
    learner, dataset = prepared("boosting")
    with monkeypatch.context() as earlier:
        earlier.setattr(BoostingPredictor, "encoding", "dense")
        old = learner.fit(dataset).predictor
        expected = old.outputs(dataset.splits["test"])
    schema = {key: it for key, it in old.schema.items() if key != "encoding"}
    loaded = BoostingPredictor(old._arguments[0], schema, old.state)
    np.testing.assert_array_equal(loaded.outputs(dataset.splits["test"]), expected)


def test_such_trees_are_evaluated_as_they_were_fitted(frame, train, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(BoostingPredictor, "encoding", "dense")
        summary = train("--dataset rows.csv --target value --drop kind --model boosting")
    train("--eval_only")
    assert read_json("run/eval_only_best/summary.json")["splits"] == summary["splits"]
