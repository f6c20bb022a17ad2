"""`predict --explain`."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shiftzoo
from helpers import clinic
from shiftzoo.core.errors import UserError
from shiftzoo.data.io.files import frame_table
from shiftzoo.predictors import explained
from shiftzoo.predictors.made_up import values_for

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def houses(n, seed, n_noise=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "area": rng.normal(100, 20, n).round(1),
            "age": np.where(rng.random(n) < 0.3, np.nan, rng.uniform(0, 50, n).round(1)),
            "street": rng.choice(["main", "side", "park"], n, p=[0.5, 0.25, 0.25]),
            "advert": rng.choice([f"a {a} house with a {b} by the road" for a in ("sunny", "dark") for b in "xyz"], n),
        }
        | {f"noise {k}": rng.normal(size=n).round(2) for k in range(n_noise)}
    )
    is_park, is_sunny = rows.street == "park", rows.advert.str.contains("sunny")
    price = 3 * rows.area - rows.age.fillna(60) + is_park * is_sunny * rows.area + 20 * is_sunny
    return rows.assign(price=price + rng.normal(size=n))


def train(rows, model, target="price", **settings):
    return shiftzoo.train(rows, target=target, model=model, quiet=True, overwrite=True, **settings)


def by_column(frame):
    """Rows x columns of contributions, from the reasons of a prediction."""
    numbers = [name.removeprefix("reason_") for name in frame if name.startswith("reason_")]
    each = [{row[f"reason_{k}"]: row[f"contribution_{k}"] for k in numbers} for _, row in frame.iterrows()]
    return pd.DataFrame(each).drop(columns="", errors="ignore").fillna(0)


def over_all_orders(run, rows):
    """Shapley's definition: the mean gain from a column over all orders of the columns, and all typical rows."""
    predictor = explained.with_reasons(run._predictor, run.path, 1)
    names, typical = [fitted.column for fitted in predictor.dataset.preprocessing], predictor.typical
    table, found = predictor.encoder.encode(frame_table(rows)).store, np.zeros((len(rows), len(names)))
    for i in range(len(rows)):
        own, worth = table.take(np.full(len(typical.values), i)), {}
        for mask in itertools.product([False, True], repeat=len(names)):
            worth[mask] = values_for(predictor, typical.with_columns_of(own, np.array(mask))).mean()
        for order in itertools.permutations(range(len(names))):
            mask = [False] * len(names)
            for column in order:
                before, mask[column] = worth[tuple(mask)], True
                found[i, column] += (worth[tuple(mask)] - before) / math.factorial(len(names))
    return pd.DataFrame(found, columns=names)


def assert_adds_up(frame, total):
    assert (frame.baseline + frame.filter(like="contribution_").sum(axis=1)).to_numpy() == pytest.approx(total, 1e-5)


@pytest.mark.parametrize("model", ["boosting", "extra_trees", "mlp"])
def test_few_columns_get_their_exact_shapley_values(model):
    run, new = train(houses(600, 0, n_noise=1), model, text=["advert"]), houses(4, 1, n_noise=1)
    found, exact = run.predict(new, explain=9), over_all_orders(run, new)
    assert by_column(found).reindex(columns=exact.columns, fill_value=0).to_numpy() == pytest.approx(exact, abs=1e-3)
    assert_adds_up(found, run.predict(new).prediction.to_numpy())


@pytest.mark.parametrize(("leaves", "share"), [(3, 1e-8), (31, 0.05)])
def test_more_columns_are_exact_where_no_three_act_together_and_else_near(leaves, share):
    rows, new = houses(600, 0, n_noise=3), houses(4, 1, n_noise=3)
    run = train(rows, "boosting", text=["advert"], model_kwargs={"max_leaf_nodes": leaves})
    found, exact = by_column(run.predict(new, explain=9)), over_all_orders(run, new)
    error = share * exact.abs().max().max()
    assert found.reindex(columns=exact.columns, fill_value=0).to_numpy() == pytest.approx(exact, abs=error)


@given(st.integers(1, 12), st.integers(1, 4), st.integers(0, 1000))
def test_each_of_two_columns_that_act_together_gets_half(n, n_orders, seed):
    rng = np.random.default_rng(seed)
    pairs = rng.normal(size=(n, n))
    members, weights = explained._coalitions(n, n_orders, rng)
    worth = 7 + np.einsum("si,ij,sj->s", members, pairs, members)
    assert not members[0].any()
    assert worth @ weights == pytest.approx((pairs.sum(0) + pairs.sum(1)) / 2)


def test_a_linear_model_is_explained_by_its_slopes_and_each_value_s_distance_from_the_mean():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.normal(10, 2, 4000), "b": rng.uniform(0, 1, 4000), "c": ["x", "y"] * 2000})
    run = train(rows.assign(price=3 * rows.a - 8 * rows.b + 2 * (rows.c == "y")), "ridge")
    (row,) = run.predict(pd.DataFrame({"c": ["y"], "b": [1.0], "a": [12.0]}), explain=2).to_dict("records")
    assert [row[name] for name in ("reason_1", "value_1", "reason_2", "value_2")] == ["a", "12", "b", "1"]
    figures = [row[name] for name in ("baseline", "contribution_1", "contribution_2", "contribution_others")]
    assert figures == pytest.approx([27, 6, -4, 1], abs=0.4)


def test_a_row_s_reasons_do_not_depend_on_the_rows_beside_it(monkeypatch):
    rows = houses(500, 0, n_noise=4).assign(built=pd.date_range("2001-01-01", periods=500, freq="5D"))
    run = train(rows, "boosting")
    together = run.predict(rows[:40], explain=3)
    monkeypatch.setattr(explained, "ROWS_AT_ONCE", 50)
    pd.testing.assert_frame_equal(run.predict(rows[:40], explain=3), together)
    pd.testing.assert_frame_equal(run.predict(rows[7:8], explain=3), together[7:8])


def test_classes_are_explained_by_the_positive_or_the_predicted_one():
    rows = houses(600, 0)
    rows = rows.assign(price=pd.qcut(rows.price, [0, 0.2, 0.6, 1], labels=["cheap", "fair", "dear"]).astype(str))
    found = train(rows, "ridge").predict(rows[:30], explain=2)
    assert_adds_up(found, found.filter(like="prob_").max(axis=1).to_numpy())
    found = train(rows.replace({"price": {"dear": "fair"}}), "ridge").predict(rows, explain=2)
    assert_adds_up(found, found.prob_cheap.to_numpy())
    assert found.baseline[0] == pytest.approx(0.2, abs=0.04)


def test_an_adapted_blend_keeps_each_row_s_domain_in_its_baseline():
    settings = {"target": "ill", "domain": "site", "models": ["boosting"], "n_workers": 0, "quiet": True}
    labelled = pd.concat([clinic(200, 1, "D", offset=2), clinic(200, 2, "E", offset=-2)], ignore_index=True)
    run = shiftzoo.fit(clinic(600, 0, "ABC"), **settings).adapt(labelled, log_dir="adapted", quiet=True)
    found = run.predict(labelled, explain=1, coverage=0.9)
    assert_adds_up(found, run.predict(labelled).prob_yes.to_numpy())
    assert found.baseline[0] > found.baseline[399] + 0.3
    assert "in_set_yes" in found
    later = pd.concat([clinic(200, 3, "D", offset=2), clinic(200, 4, "E", offset=-2)], ignore_index=True)
    assert (
        run.evaluate(later.rename(columns={"site": "place"}), domain="place")["score"] == run.evaluate(later)["score"]
    )


def test_a_blend_s_baseline_is_its_own_mean_and_not_that_of_its_folds():
    rows = pd.concat([clinic(3000, 0, "A", 0.4, -3.5), clinic(600, 1, "BC", 0.4, -1)], ignore_index=True)
    run = shiftzoo.fit(rows, target="ill", domain="site", models=["ridge"], n_workers=0, quiet=True)
    assert run.predictions("val").prob_yes.mean() > 0.2
    assert run.predict(rows[:1], explain=1).baseline[0] == pytest.approx((rows.ill == "yes").mean(), abs=0.01)


def test_the_command_writes_reasons_as_text_and_replaces_its_own_file(said):
    rows = houses(400, 0).rename(columns={"street": "=street"}).replace("park", "=1+1")
    train(rows, "boosting", log_dir="run")
    rows.to_csv("new.csv", index=False)
    assert "contributions add up to the prediction" in said("predict run new.csv --explain 2")
    written = pd.read_csv("predictions.csv")
    assert set(written.value_2[written.reason_2 == "'=street"]) <= {"main", "side", "'=1+1"}
    assert "'=1+1" in {*written.value_1, *written.value_2}
    said("predict run new.csv --overwrite")
    assert list(pd.read_csv("predictions.csv")) == ["row_id", "prediction"]


def test_the_constant_has_no_reasons():
    found = train(houses(100, 0), "constant").predict(houses(3, 1), explain=1)
    assert (set(found.reason_1), set(found.contribution_1)) == ({""}, {0})


def test_what_cannot_be_explained_is_refused():
    rows = clinic(300, 0, "ABC")
    with pytest.raises(UserError, match="explain"):
        train(rows, "ridge", "ill").predict(rows, explain=0)
    with pytest.raises(UserError, match="depends on the rows beside it"):
        train(rows, "mlp", "ill", domain="site", algorithm="ARM", n_epochs=3).predict(rows, explain=1)
    x = rows[["dose"]].to_numpy()
    with pytest.raises(UserError, match="takes arrays"):
        shiftzoo.train(x, rows.ill, model="ridge", quiet=True).predict(x, explain=1)


def test_kept_columns_do_not_take_the_names_of_the_output_s_own(command):
    rows = clinic(200, 0, "AB").rename(columns={"dose": "baseline"})
    run = shiftzoo.train(rows, target="ill", model="ridge", log_dir="run", quiet=True)
    rows = rows[:5].assign(prediction="by the nurse", row_id=list("abcde"))
    rows.to_csv("new.csv", index=False)
    command("predict run new.csv --explain 1 --keep baseline prediction row_id ward")
    run.predict(rows, explain=1, keep=["baseline", "prediction", "row_id", "ward"], output="frame.csv")
    for name in ("predictions.csv", "frame.csv"):
        written = pd.read_csv(name)
        assert list(written)[:6] == [
            "row_id",
            "input:baseline",
            "input:prediction",
            "input:row_id",
            "ward",
            "prediction",
        ]
        assert written["input:baseline"].tolist() == rows.baseline.tolist()
        assert (written.row_id.tolist(), written.baseline.nunique()) == ([0, 1, 2, 3, 4], 1)
    command("predict run new.csv --keep baseline --overwrite")
    assert list(pd.read_csv("predictions.csv"))[:3] == ["row_id", "baseline", "prediction"]
