"""`predict` answers for each row of a file, in order, and refuses a file whose answers would mean nothing."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import shiftzoo
from shiftzoo import UserError

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def houses(n_rows=400, seed=0):
    """The price follows the area in square metres and the setting. The number on the door does not matter."""
    rng = np.random.default_rng(seed)
    area, is_urban = rng.uniform(40, 160, n_rows).round(1), rng.random(n_rows) < 0.5
    return pd.DataFrame(
        {
            "area": area,
            "setting": np.where(is_urban, "urban", "rural"),
            "door": rng.uniform(10, 20, n_rows).round(1),
            "town": rng.choice(list("ABCD"), n_rows),
            "price": (1.3 * area + 100 * is_urban + rng.normal(0, 5, n_rows)).round(1),
        }
    )


def trained(frame, log_dir, **options):
    return shiftzoo.train(frame, target="price", model="ridge", log_dir=log_dir, quiet=True, **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(houses(), tmp_path_factory.mktemp("houses") / "run", domain="town", test_share=0)


UNUSABLE = {
    "'area' is about 10 times what it was": lambda rows: rows.assign(area=rows["area"] * 10.764),
    "'area' is about -": lambda rows: rows.assign(area=-rows["area"]),
    "'area' is about 3": lambda rows: rows.assign(area=rows["area"] / 4 + 300),
    "'area' is missing": lambda rows: rows.assign(area="n/a"),
    "'area' is 0": lambda rows: rows.assign(area=0),
    "'setting' has values that training lacked": lambda rows: rows.assign(setting=rows["setting"].str[0].str.upper()),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_input_that_matters_and_is_unusable_is_refused_unless_forced(cause, run, command):
    rows = UNUSABLE[cause](houses(200, 1))
    rows.to_csv("new.csv", index=False)
    message = command(f"predict {run.path} new.csv --output p.csv", 2).splitlines()[-1]
    assert cause in message
    assert "--force" in message
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv"]
    assert "expect large errors" in command(f"predict {run.path} new.csv --output p.csv --force")
    assert len(pd.read_csv("p.csv")) == 200
    with pytest.raises(UserError, match=cause):
        run.predict(rows)
    assert len(run.predict(rows, force=True)) == 200


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.assign(door=np.nan),
        lambda rows: rows.assign(area=rows["area"] + 60),
        lambda rows: pd.concat([rows] * 3).assign(area=np.resize([np.nan, 90], 600)),
        lambda rows: rows.assign(setting="rural", town="E"),
        lambda rows: rows.assign(area=np.nan)[:10],
    ],
)
def test_an_idle_column_a_real_shift_some_gaps_and_a_few_rows_pass(change, run):
    rows = change(houses(200, 1))
    assert run.predict(rows)["prediction"].notna().sum() == len(rows)


def test_rows_like_one_of_the_training_domains_pass():
    frame = houses()
    run = trained(frame.assign(area=frame["area"].mask(frame["town"] == "A")), "run", domain="town", test_share=0)
    assert len(run.predict(houses(200, 1).assign(area=np.nan))) == 200


def test_the_largest_rows_and_the_days_to_come_pass():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"area": rng.lognormal(4.6, 0.5, 3000), "day": rng.integers(100, size=3000)})
    run = trained(frame.assign(price=frame["area"] + 2 * frame["day"]), "run")
    for rows in (frame.nlargest(60, "area"), frame.nsmallest(60, "area"), frame[:60].assign(day=frame["day"] + 130)):
        assert run.predict(rows)["prediction"].corr(rows["area"] + 2 * rows["day"]) > 0.99


def test_a_lesser_input_that_lies_far_away_is_refused_and_a_partial_shift_is_named():
    frame = houses().assign(price=lambda rows: rows["price"] + 2 * rows["door"])
    run, rows = trained(frame, "run"), houses(200, 1)
    with pytest.raises(UserError, match=r"'door' is about (9\.9|10) times"):
        run.predict(rows.assign(door=10 * rows["door"]))
    with pytest.warns(match="outside the range of training: area in [45].%"):
        run.predict(rows.assign(area=1.6 * rows["area"]))


def test_one_unusable_file_among_several_is_named(run, command):
    Path("months").mkdir()
    houses(900, 1).to_csv("months/may.csv", index=False)
    houses(60, 2).assign(area=np.nan).to_csv("months/june.csv", index=False)
    assert "june.csv" in command(f"predict {run.path} months --output p.csv", 2).splitlines()[-1]


WORDS = ["mean", "max", "sum", "total", "Total:", "note", "urban", "n/a", "", "a, b", 'say "so"', "x\ny", "# remark"]


@pytest.fixture(scope="module")
def small_runs(tmp_path_factory):
    """Runs with the inputs word and n, or n alone. Their prediction is 10 n."""
    n = np.arange(260) % 20
    frame = pd.DataFrame({"word": np.resize(WORDS[:7], 260), "n": n, "price": 10.0 * n + np.sin(np.arange(260)) / 10})
    options = {"model_kwargs": {"l2": 1e-6}, "task": "regression"}
    return {
        names: trained(frame[[*names, "price"]], tmp_path_factory.mktemp("small") / "run", **options)
        for names in [("word", "n"), ("n",)]
    }


def test_rows_that_are_called_mean_max_and_sum_are_rows(small_runs):
    Path("new.csv").write_text("word,n\nmean,1\nmax,2\nsum,3\n")
    found = small_runs["word", "n"].predict("new.csv")
    assert found["prediction"].tolist() == pytest.approx([10, 20, 30], abs=0.5)


def test_gaps_in_a_file_of_one_column_are_rows(small_runs):
    Path("new.csv").write_text("n\n1\n\n2\n\n3\n")
    found = small_runs["n",].predict("new.csv")
    assert found["row_id"].tolist() == [0, 1, 2, 3, 4]
    assert found["prediction"][::2].tolist() == pytest.approx([10, 20, 30], abs=0.5)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.sampled_from(WORDS), st.none() | st.integers(0, 19)), min_size=1, max_size=25),
    st.sampled_from([("word", "n"), ("n",)]),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from([".csv", ".parquet", ".jsonl"]),
)
def test_each_data_row_gets_one_prediction_in_order(small_runs, rows, names, separator, suffix):
    frame = pd.DataFrame({"word": [word for word, _ in rows], "n": pd.array([n for _, n in rows], "Int64")})
    assume(frame["n"].notna().any())
    frame, path = frame[list(names)], f"new{suffix}"
    if suffix == ".csv":
        with Path(path).open("w", newline="") as file:
            cells = frame.astype(object).where(frame.notna(), "").to_numpy()
            csv.writer(file, delimiter=separator).writerows([names, *cells])
    elif suffix == ".parquet":
        frame.to_parquet(path)
    else:
        frame.to_json(path, orient="records", lines=True)
    found = small_runs[names].predict(path)
    assert found["row_id"].tolist() == list(range(len(rows)))
    is_known = frame["n"].notna().to_numpy()
    assert found["prediction"][is_known].tolist() == pytest.approx((10 * frame["n"][is_known]).tolist(), abs=0.5)


def test_an_adapted_run_takes_rows_like_its_labels_and_still_refuses_others(run):
    def moved(seed):
        rows = houses(200, seed)
        return rows.assign(area=rows["area"] + 200, price=rows["price"] + 260, door=np.nan, town="E")

    adapted = run.adapt(moved(1), log_dir="adapted", quiet=True)
    assert len(adapted.predict(moved(2))) == 200
    with pytest.raises(UserError, match="'area' is about 10 times what it was"):
        adapted.predict(moved(2).assign(area=lambda rows: 10 * rows["area"]))
