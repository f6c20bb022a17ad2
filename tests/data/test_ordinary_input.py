"""Ordinary tables that are easy to misread: words among gaps, time zones, short years, codes for gaps, workbooks."""

import datetime
import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import shiftzoo
from shiftzoo import UserError
from shiftzoo.config import Config
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.files import frame_table, read_table
from shiftzoo.runs.checkpoint import load_checkpoint
from shiftzoo.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

ROW = np.arange(600)
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=600).round(3)


def trained(data, model="ridge", **settings):
    return shiftzoo.train(data, target="y", model=model, quiet=True, **settings)


def accuracy(run):
    return run.summary["splits"]["test"]["acc_avg"]


def saved(frame, name="t.csv", **options):
    frame.to_csv(name, index=False, **options)
    return name


def load(frame, **settings):
    return load_dataset(Config(dataset=saved(frame), target="y", **settings))


@pytest.mark.parametrize("word", ["None", "NA", "missing", "-"])
@pytest.mark.parametrize("form", ["category", "text", "csv"])
def test_among_categories_a_word_is_a_category(word, form):
    pain = pd.Series(
        np.array([word, "Mild", "Severe", None])[ROW % 4], dtype="category" if form == "category" else object
    )
    frame = pd.DataFrame({"pain": pain, "y": np.isin(ROW % 4, [0, 1])})
    data = saved(frame) if form == "csv" else frame
    run = trained(data)
    assert accuracy(run) == 1
    assert run.predict(data)["prediction"].tolist() == frame["y"].tolist()


def test_none_stays_apart_from_gaps_that_r_writes_as_na_and_any_other_gap_is_one():
    frame = pd.DataFrame({"pain": np.array(["None", "Mild", "Severe", "NA"])[ROW % 4], "y": ROW % 4 < 2})
    new = pd.DataFrame({"pain": ["none", "NA", None, "null"]})
    assert trained(saved(frame)).predict(new)["prediction"].tolist() == [True, False, False, False]


def hourly(start):
    times = pd.Series(pd.date_range(start, periods=600, freq="7h", tz="America/Chicago"))
    return pd.DataFrame({"when": times, "y": 20 * np.sin(2 * np.pi * times.dt.hour / 24) + NOISE})


@pytest.mark.parametrize("form", ["frame", "csv"])
def test_equal_instants_get_equal_predictions_and_the_local_hour_holds_through_summer_time(form):
    frame = hourly("2024-01-01")
    run = trained(saved(frame) if form == "csv" else frame)
    expected = run.predict(frame)["prediction"]
    assert np.sqrt(((expected - frame["y"]) ** 2).mean()) < 1.1
    for zone in ("UTC", "Asia/Kolkata"):
        moved = frame.assign(when=frame["when"].dt.tz_convert(zone))
        for rows in (moved, saved(moved, "new.csv")):
            np.testing.assert_allclose(run.predict(rows)["prediction"], expected, atol=1e-9)
    local = frame.assign(when=frame["when"].dt.tz_localize(None))
    np.testing.assert_allclose(run.predict(local)["prediction"], expected, atol=1e-9)


def test_a_split_by_time_goes_by_the_instants():
    instants = pd.date_range("2024-01-01", periods=200, freq="h", tz="UTC")
    zones = ["Asia/Tokyo", "America/Lima", "UTC"]
    texts = [instant.tz_convert(zones[i % 3]).isoformat() for i, instant in enumerate(instants)]
    dataset = load(pd.DataFrame({"when": texts, "x": NOISE[:200], "y": NOISE[200:400]}), time="when")
    assert dataset.splits["test"].ids.tolist() == list(range(170, 200))


@given(st.lists(st.tuples(st.integers(0, 2 * 10**9), st.integers(-48, 56)), min_size=1, max_size=6))
def test_the_time_between_two_instants_does_not_depend_on_their_zones(moments):
    zones = [datetime.timezone(datetime.timedelta(minutes=15 * quarters)) for _, quarters in moments]
    texts = [
        datetime.datetime.fromtimestamp(second, zone).isoformat()
        for (second, _), zone in zip(moments, zones, strict=True)
    ]
    column = Column(frame_table(pd.DataFrame({"when": texts})), "when")
    calendar = column.calendar(np.arange(len(texts)))
    seconds = 86400 * column.dates(calendar) - [second for second, _ in moments]
    if "/" in calendar.time_zone:  # a zone with summer time has the clock of each text
        np.testing.assert_allclose(seconds, [900 * quarters for _, quarters in moments], atol=1e-3)
    else:
        np.testing.assert_allclose(seconds, seconds[0], atol=1e-3)


def buildings(years, form):
    built = [datetime.date(year, 3, 15).strftime(form) for year in years]
    return pd.DataFrame({"built": built, "y": 2025.5 - np.asarray(years)})


@pytest.mark.parametrize("trained_on", ["%d-%b-%y", "%Y-%m-%d"])
def test_a_short_year_has_the_century_of_its_column(trained_on):
    now = datetime.date.today().year
    run = trained(saved(buildings(now - 92 + ROW % 80, trained_on)))
    new = buildings([now - 89, now - 30], "%d-%b-%y")
    np.testing.assert_allclose(run.predict(new)["prediction"], new["y"], atol=0.5)


def test_short_years_may_run_on_into_the_future():
    years = datetime.date.today().year - 20 + ROW % 30
    assert load(buildings(years, "%d-%b-%y")).fingerprint() == load(buildings(years, "%Y-%m-%d")).fingerprint()


def test_short_years_that_could_be_of_either_century_are_refused():
    years = 1900 + ROW % 120
    with pytest.raises(UserError, match=r"'built'.*four digits"):
        load(buildings(years, "%d-%b-%y"))
    with pytest.raises(UserError, match="may be 1910 or 2010"):
        trained(buildings(years, "%Y-%m-%d")).predict(buildings([1910], "%d-%b-%y"))


def test_a_model_that_guessed_the_century_refuses_dates_of_the_other():
    years = datetime.date.today().year + 2 + ROW % 25
    run = trained(saved(buildings(years, "%d-%b-%y")))
    for same in (buildings(years, "%d-%b-%y"), buildings(years - 100, "%Y-%m-%d")):
        np.testing.assert_allclose(run.predict(same)["prediction"], 2025.5 - years, atol=0.5)
    with pytest.raises(UserError, match="Train again with all four digits"):
        run.predict(buildings(years, "%Y-%m-%d"))


def test_accents_are_never_garbled_for_one_stray_byte():
    lines = [b"dish,note,y", *["crème,ok,1".encode(), "bœuf,ok,0".encode()] * 20]
    lines[30] = lines[30].replace(b"ok", b"it\x92s")
    Path("t.csv").write_bytes(b"\n".join(lines))
    with pytest.raises(UserError, match=r"t\.csv, line 31,.*--encoding"):
        read_table(Path("t.csv"), Config())


@pytest.mark.parametrize(("word", "encoding"), [("Москва", "cp1251"), ("北京", "gbk"), ("東京", "shift_jis")])
def test_another_script_is_not_read_as_western(word, encoding):
    Path("t.csv").write_bytes(f"city,y\nParis,0\n{word},1\n".encode(encoding))
    with pytest.raises(UserError, match=r"line 3,.*--encoding"):
        read_table(Path("t.csv"), Config())
    assert Column(read_table(Path("t.csv"), Config(encoding=encoding)), "city").distinct[1] == ["Paris", word]


@pytest.mark.parametrize("values", [ROW % 11, 1 + ROW % 26], ids=["score", "letters"])
def test_a_target_that_may_be_a_score_or_classes_is_asked_about(values):
    frame = pd.DataFrame({"x": NOISE, "y": values})
    with pytest.raises(UserError, match="--task regression or --task classification"):
        load(frame)
    assert [load(frame, task=task).task for task in ("regression", "classification")] == [
        "regression",
        "classification",
    ]
    assert load(frame.assign(y=ROW % 10)).task == "classification"


@pytest.mark.parametrize("n_values", [4, 12])
def test_a_word_among_measured_targets_does_not_make_classes(n_values):
    frame = pd.DataFrame({"x": NOISE, "y": np.where(ROW % 11 == 0, "pending", 36 + ROW % n_values / 2)})
    with pytest.raises(UserError, match=r"'pending' is not a number.*--task"):
        load(frame)
    assert load(frame, missing_values=["pending"], skip_missing_targets=True).task == "regression"


def test_a_name_is_no_gap_because_another_languages_small_letters_spell_one():
    frame = pd.DataFrame({"river": np.where(ROW % 3, "FIRAT", "NİL"), "y": NOISE > 0})
    assert not Column(frame_table(frame), "river").missing.any()


def weather(code=-999.0):
    degrees = (20 + 5 * NOISE).round(1)
    return pd.DataFrame({"degrees": np.where(ROW % 12 == 0, code, degrees), "y": degrees > 20})


@pytest.mark.parametrize("code", [-999, -200, 999.9, 9999])
def test_a_code_among_numbers_is_a_gap(code):
    assert load(weather(code)).fingerprint() == load(weather(np.nan)).fingerprint()


def test_a_code_has_a_flag_apart_from_the_gaps_and_other_codes():
    values = np.select([ROW % 5 == 0, ROW % 5 == 1, ROW % 5 == 2], [np.nan, 98, 99], 1 + ROW % 7)
    frame = pd.DataFrame({"answer": values, "y": (ROW % 5).clip(max=3)})
    assert [accuracy(trained(frame, model)) for model in ("ridge", "boosting")] == [1, 1]


def test_a_code_that_training_lacked_is_a_gap_too():
    run = trained(weather().drop(index=ROW[::12]))
    found = run.predict(pd.DataFrame({"degrees": [-999, np.nan, -998]}))["prob_true"]
    assert found[0] == found[1] > 0.1 > found[2]


@pytest.mark.parametrize(("tiers", "real"), [([9, 19, 29, 49, 99, 999], []), ([5, 10, 25, 999], [999])])
def test_a_price_that_looks_like_a_code_stays_a_number(tiers, real):
    prices = np.array(tiers)[ROW % len(tiers)]
    run = trained(pd.DataFrame({"price": prices, "y": prices / 10 + NOISE}), true_values=real)
    np.testing.assert_allclose(run.predict(pd.DataFrame({"price": [109, 899]}))["prediction"], [10.9, 89.9], atol=1)


def test_a_code_far_beyond_such_prices_is_a_gap():
    (fitted,) = load(pd.DataFrame({"price": np.array([9.99, 19.99, 49.99, 9999])[ROW % 4], "y": NOISE})).preprocessing
    assert fitted.also_missing == [9999]


def test_a_placeholder_among_dates_is_a_gap():
    days = pd.Series(pd.date_range("2023-01-01", periods=600)).dt.strftime("%Y-%m-%d")
    with_code, with_gap = (
        load(pd.DataFrame({"seen": days.where(ROW % 9 > 0, gap), "y": NOISE})) for gap in ("1900-01-01", "")
    )
    assert with_code.fingerprint() == with_gap.fingerprint()


@pytest.mark.parametrize(
    "values",
    [
        18 + ROW % 82,
        np.array([92, 95, 99])[ROW % 3],
        ROW % 3 - 1,
        (5 * NOISE).round(),
        np.where(ROW % 9, 0, 500 + ROW),
        np.where(ROW, 90 * ROW, -4400),
    ],
    ids=["ages", "years", "signs", "degrees", "costs", "one loss among incomes"],
)
def test_values_among_their_like_are_no_codes(values):
    (fitted,) = load(pd.DataFrame({"x": values, "y": NOISE})).preprocessing
    assert not fitted.flag_missing


def test_a_code_among_the_targets_is_refused_until_the_user_says_what_it_is():
    frame = pd.DataFrame({"x": NOISE, "y": weather()["degrees"]})
    for coded in (frame, frame.assign(y=np.where(ROW % 12, 55 + 4 * NOISE, -1))):
        with pytest.raises(UserError, match=r"50 rows.*--skip_missing_targets.*--true_values"):
            load(coded)
        assert sum(map(len, load(coded, skip_missing_targets=True).splits.values())) == 550
    with pytest.raises(UserError, match="--true_values"):
        shiftzoo.ShiftRegressor(model="ridge").fit(frame[["x"]], frame["y"])
    assert trained(frame, true_values=[-999]).evaluate(frame.assign(x=NOISE + 0.0001))["labelled"] == 600


def test_a_code_among_new_labels_is_a_gap_in_that_column_alone(command, said):
    frame = pd.DataFrame({"trend": ROW % 3 - 1, "y": 200 + 30 * (ROW % 3 - 1) + NOISE})
    run = trained(saved(frame), log_dir="run")
    saved(frame.assign(y=np.where(ROW % 20, frame["y"] + 0.0001, -1)), "new.csv")
    found = run.evaluate("new.csv")
    assert (found["labelled"], found["score"]) == (570, pytest.approx(1, abs=0.1))
    assert any("--true_values -1" in message for message in found["warnings"])
    assert run.evaluate("new.csv", true_values=[-1])["labelled"] == 600
    for flags, n_labels in (("", 570), ("--true_values -1", 600)):
        command(f"adapt run new.csv --log_dir adapted{n_labels} {flags}")
        assert shiftzoo.load_run(f"adapted{n_labels}").summary["found"]["n_labels"] == n_labels
    assert "count as unlabelled" in said("report adapted570")


def test_a_label_like_those_of_training_is_no_code_however_it_lies_among_the_new():
    run = trained(pd.DataFrame({"x": NOISE, "y": 8 * NOISE + np.roll(NOISE, 1)}))
    new = pd.DataFrame({"x": np.linspace(1, 1.5, 22), "y": [*np.linspace(8, 12, 20), -5, -5]})
    assert run.evaluate(new)["labelled"] == 22


@pytest.mark.parametrize(
    ("real", "code", "every"),
    [(ROW * 7 % 90, -1, 8), (18 + ROW * 7 % 73, -1, 200), (np.exp(7 + NOISE).round(2), -999, 200)],
    ids=["a heap", "below adults", "among prices"],
)
def test_the_only_negative_label_may_be_a_code_though_it_is_near(real, code, every):
    coded = pd.DataFrame({"x": NOISE + 0.0001, "y": np.where(ROW % every, real, code)})
    with pytest.raises(UserError, match="may mark a missing one"):
        load(coded)
    run = trained(pd.DataFrame({"x": NOISE, "y": real}))
    assert run.evaluate(coded)["labelled"] == 600 - 600 // every

    folder, schema = RunFolder(run.path), load_checkpoint(run.path / "schema.safetensors")
    del schema["target_extent"]
    folder.save(folder.schema, schema)
    assert shiftzoo.load_run(run.path).evaluate(coded)["labelled"] == 600 - 600 // every


def test_adapt_learns_from_the_labels_that_evaluate_scores():
    ages = 18 + ROW * 7 % 73
    run = trained(pd.DataFrame({"x": NOISE, "y": ages}))
    two_codes = pd.DataFrame({"x": NOISE + 0.0001, "y": [-999, -1, -1, -1, *ages[4:]]})
    assert run.evaluate(two_codes)["labelled"] == 596
    assert run.adapt(two_codes, log_dir="a", quiet=True).predictions("val")["label"].tolist() == ages[4:].tolist()

    # One -1 in each file is too rare to be a code, and stays as it is when the files are joined.
    rare = two_codes.assign(y=np.where(ROW % 300, ages, -1))
    Path("new").mkdir(), saved(rare[:300], "new/a.csv"), saved(rare[300:], "new/b.csv")
    assert run.evaluate("new")["labelled"] == 600
    assert run.adapt("new", log_dir="b", quiet=True).predictions("val")["label"].tolist() == rare["y"].tolist()


def test_amounts_in_a_column_of_text_are_numbers_if_they_hardly_recur():
    amounts = (1000 + 200 * NOISE).astype(int)
    run = trained(pd.DataFrame({"amount": amounts.astype(str), "x": np.roll(NOISE, 1), "y": amounts / 200}))
    assert run.summary["splits"]["test"]["mse_avg"] < 0.01


def test_an_estimator_takes_a_sparse_matrix():
    X, y = np.array(list("abcdef"))[ROW[:120] % 6, None], ROW[:120] % 6 < 2
    model = make_pipeline(OneHotEncoder(), shiftzoo.AutoShiftClassifier(models=["ridge"]))
    assert model.fit(X, y).score(X, y) == 1


def sheet_of(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_merged_cells_are_filled_down_and_a_merged_title_is_a_title():
    book = sheet_of(
        [["Patients"], ["site", "dose", "y"], ["Leeds", 1, 0], [None, 2, 1], [None, 3, 0], ["Hull", 4, 1], [None, 5, 0]]
    )
    for cells in ("A1:C1", "A3:A5", "A6:A7"):
        book.active.merge_cells(cells)
    book.save("t.xlsx")
    assert Column(read_table(Path("t.xlsx"), Config()), "site").cells.to_pylist() == ["Leeds"] * 3 + ["Hull"] * 2


@pytest.mark.parametrize("stored", ["", "0"], ids=["no value", "a stand-in"])
def test_a_formula_that_was_never_calculated_is_named(stored):
    file = io.BytesIO()
    sheet_of([["dose", "twice", "y"], *([i / 7, f"=A{i + 2}*2", i % 2] for i in range(40))]).save(file)
    with zipfile.ZipFile(file) as source, zipfile.ZipFile("t.xlsx", "w") as book:
        for name in source.namelist():
            contents = source.read(name).replace(b"<v/>", b"<v></v>").replace(b"<v />", b"<v></v>")
            book.writestr(name, contents.replace(b"<v></v>", f"<v>{stored}</v>".encode()))
    with pytest.raises(UserError, match=r"'twice' of t\.xlsx, row 2, is a formula"):
        load_dataset(Config(dataset="t.xlsx", target="y"))
    assert len(load_dataset(Config(dataset="t.xlsx", target="y", drop=["twice"])).preprocessing) == 1


def test_integers_of_128_bits_are_read():
    frame = pl.DataFrame({"x": pl.Series(ROW % 7, dtype=pl.Int128), "y": ROW % 7 > 3})
    assert accuracy(trained(frame)) == 1


def test_other_scripts_and_huge_targets_raise_no_warning_of_a_library(recwarn):
    frame = pd.DataFrame(
        {"site": np.array(["北京", "मुंबई", "Köln"])[ROW % 3], "x": NOISE, "y": 1e20 * (NOISE + NOISE[::-1])}
    )
    run = shiftzoo.fit(frame, target="y", domain="site", models=["ridge"], n_workers=0, quiet=True)
    found = run.evaluate(frame.assign(y=frame["y"] + 1e21 * (NOISE > 1)), source=frame, output="page.html")
    assert found["region"]["rule"].startswith("x > ")
    assert [str(warning.message) for warning in recwarn if warning.category.__name__ != "ShiftzooWarning"] == []


def test_a_last_row_that_is_called_sum_is_trained_on_unless_it_is_one():
    rows = "".join(f"step {i},{i % 7},{i % 2}\n" for i in range(20))
    for last, n_rows in (("sum,3,1", 21), ("Total,57,10", 20), ("Total,3,", 20)):
        Path("t.csv").write_text(f"name,x,y\n{rows}{last}\n")
        assert len(read_table(Path("t.csv"), Config())) == n_rows


def test_none_is_known_again_after_pandas_has_made_a_gap_of_it():
    symptom = np.array(["None", "Mild", "Severe"])[ROW % 3]
    run = trained(saved(pd.DataFrame({"symptom": symptom, "x": NOISE, "y": symptom == "None"})))
    rows = pd.read_csv("t.csv")
    assert rows["symptom"].isna().sum() == 200
    assert run.predict(rows)["prob_True"].tolist() == pytest.approx(run.predict("t.csv")["prob_True"].tolist())
    assert run.evaluate(rows)["drifted"] == []


def test_an_apostrophe_is_one_however_it_was_typed():
    region = np.array(["Côte d'Or", "Côte d\u2019Or", "Val\u2013d\u2019Oise", "Nord"])[ROW % 4]
    run = trained(pd.DataFrame({"region": region, "x": NOISE, "y": ROW % 4 < 3}))
    assert run.config["preprocessing"][0]["categories"] == ["côte d'or", "nord", "val-d'oise"]
    assert run.predict(pd.DataFrame({"region": ["Val-d'Oise", "Côte d\u2019Or"], "x": 0}))["prediction"].all()


def test_numbers_that_may_be_a_spreadsheets_dates_are_pointed_out():
    run = trained(pd.DataFrame({"seen": 45_000 + ROW % 170, "pay": 20_000 + 100 * (ROW % 400), "y": NOISE}))
    assert [message[:13] for message in run.summary["warnings"] if "spreadsheet" in message] == ["Column 'seen'"]
