"""What a frame or a file declares about its columns holds, and ordinary oddities in them are read as meant."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import shiftzoo
from helpers import assert_same_run, read_rows
from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.datasets.tables import table_dataset
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.tensor_rows import tensors_of

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

N = 240
ROW = np.arange(N)
VECTORS = np.random.default_rng(1).normal(size=(N, 4)).round(3)
SHOPS = np.array([3, 17, 40])[ROW % 3]
QUICK = {"target": "ill", "n_epochs": 1, "quiet": True, "device": "cpu"}


def clinic(**columns):
    dose = np.random.default_rng(0).normal(size=N).round(3)
    ill = np.where(dose + np.sin(ROW) > 0, "yes", "no")
    return pd.DataFrame({"site": np.array(list("ABCD"))[ROW % 4], "dose": dose, "ill": ill}).assign(**columns)


def load(frame, saved_as=None, **settings):
    settings = {"target": "ill", "domain": "site"} | settings
    if saved_as is None:
        config = Config(**settings)
        return table_dataset(config, frame_table(frame, config))
    if saved_as == "parquet":
        frame.to_parquet("t.parquet", row_group_size=70)
    elif saved_as == "jsonl":
        frame.to_json("t.jsonl", orient="records", lines=True)
    else:
        frame.to_csv("t.csv", index=False)
    return load_dataset(Config(dataset=f"t.{saved_as}", **settings))


def fitted(dataset, name):
    (found,) = [it for it in dataset.preprocessing if it.column == name]
    return found


def said(recwarn):
    return " ".join(str(it.message) for it in recwarn)


CATEGORIES = {
    "plain": pd.Categorical(SHOPS),
    "ordered": pd.Categorical(SHOPS, [40, 17, 3], ordered=True),
    "of floats": pd.Categorical(SHOPS.astype(float)),
    "of digits": pd.Categorical(SHOPS.astype(str)),
    "Arrow's": pd.arrays.ArrowExtensionArray(pa.array(SHOPS).dictionary_encode()),
    "digits as text": SHOPS.astype(str),
}


@pytest.mark.parametrize("saved_as", [None, "parquet"])
@pytest.mark.parametrize("kind", CATEGORIES)
def test_declared_categories_of_numbers_are_categories(kind, saved_as):
    dataset = load(clinic(shop=CATEGORIES[kind]), saved_as)
    assert fitted(dataset, "shop").categories == ["3", "17", "40"]
    train = tensors_of(dataset.splits["train"])
    assert train.x[:, 1:].tolist() == np.eye(3)[train.ids % 3].tolist()


def test_text_declares_nothing_where_something_else_explains_it():
    with pytest.warns(match="--categorical shop"):
        assert fitted(load(clinic(shop=SHOPS).astype(str)), "shop").mean == pytest.approx(20, abs=1)
    assert fitted(load(clinic(shop=np.where(ROW % 7, SHOPS.astype(str), "?"))), "shop").kind == "number"


@pytest.mark.parametrize(
    "declare", [pd.Categorical, lambda it: it.astype(str), lambda it: pa.array(it).dictionary_encode()]
)
def test_a_declared_target_is_classes_however_many(declare):
    run = shiftzoo.train(VECTORS, declare(ROW % 24), groups=pd.Categorical(SHOPS), n_epochs=1, quiet=True)
    found = run.predictions()
    assert [name for name in found if name.startswith("prob_")] == [f"prob_{i}" for i in range(24)]
    assert found["label"].tolist() == (found["row_id"] % 24).tolist()


def test_a_dictionary_in_several_chunks():
    clinic(ward=pd.Categorical(np.where(ROW % 5, "east", "west"))).to_parquet("t.parquet", row_group_size=60)
    frame = pd.read_parquet("t.parquet", dtype_backend="pyarrow")
    assert pa.array(frame["ward"]).num_chunks == 4
    assert load(frame).fingerprint() == load(frame, "csv").fingerprint()


def test_half_floats_are_widened_for_older_arrows():
    column = Column(frame_table(pd.DataFrame({"v": np.array([0.5, np.nan, 3], np.float16)})), "v")
    assert column.table.parts[0][0].cells["v"].type == pa.float64()
    np.testing.assert_array_equal(column.numbers(), [0.5, np.nan, 3])


@pytest.mark.parametrize("saved_as", [None, "parquet", "csv", "jsonl"])
@pytest.mark.parametrize("cells", [list(VECTORS), VECTORS.tolist()], ids=["arrays", "lists"])
def test_vectors_are_as_many_numeric_inputs(cells, saved_as):
    apart = load(clinic(**{f"v{i}": VECTORS[:, i] for i in range(4)}))
    torch.testing.assert_close(
        tensors_of(load(clinic(v=cells), saved_as).splits["val"]).x, tensors_of(apart.splits["val"]).x
    )


def test_a_missing_vector_is_flagged_and_an_odd_one_is_named():
    train = tensors_of(load(clinic(v=[None if i % 5 == 0 else it for i, it in enumerate(VECTORS)])).splits["train"])
    assert train.x[:, 5].tolist() == (train.ids % 5 == 0).tolist()
    assert not train.x[train.ids % 5 == 0, 1:5].any()
    with pytest.raises(UserError, match=r"row 7: .* is not a vector of 4 numbers"):
        load(clinic(v=[it[: 4 - (i == 7)] for i, it in enumerate(VECTORS)]))
    with pytest.warns(match="holds lists, but not .* of one length"):
        load(clinic(v=[list(range(1 + i % 4)) for i in ROW]))


ELEMENTS = st.one_of(st.floats(width=32), st.integers(-999, 999), st.none())


@given(
    st.lists(st.lists(ELEMENTS, min_size=3, max_size=3), min_size=1, max_size=4), st.sampled_from([", ", ",", " \n "])
)
def test_written_vectors_are_read_back(rows, gap):
    column = Column(frame_table(pd.DataFrame({"v": [f"[{gap.join(map(str, row))}]" for row in rows]})), "v")
    np.testing.assert_array_equal(column.vectors(3), np.array(rows, dtype=float))


def typed_frames():
    waits, days = pd.to_timedelta(ROW % 50, unit="m"), [date(2024, 1, 1) + timedelta(i % 90) for i in range(N)]
    frame = clinic(shop=pd.Categorical(SHOPS.astype(str)), v=list(VECTORS), wait=waits, day=days, smokes=ROW % 7 < 3)
    return frame, pl.from_pandas(frame).with_columns(pl.col("v").list.to_array(4))


def test_any_frame_gives_the_run_that_pandas_gives():
    frame, polar = typed_frames()
    run = shiftzoo.train(frame, domain="site", log_dir="pandas", **QUICK)
    for name, other in {"polars": polar, "lazy": polar.lazy(), "arrow": pa.Table.from_pandas(frame)}.items():
        shiftzoo.train(other, domain="site", log_dir=name, **QUICK)
        assert_same_run("pandas", name)
        pd.testing.assert_frame_equal(run.predict(other), run.predict(frame))
    assert "Column v: vectors of 4 numbers" in Path("pandas/log.txt").read_text()


def test_an_estimator_takes_any_frame_and_series():
    def probabilities(frame, inputs):
        model = shiftzoo.ShiftClassifier(n_epochs=1).fit(inputs, frame["ill"], groups=frame["site"])
        return model.predict_proba(inputs)

    frame, polar = typed_frames()
    expected = probabilities(frame, frame.drop(columns=["ill", "site"]))
    np.testing.assert_array_equal(probabilities(polar, polar.drop("ill", "site")), expected)


@pytest.mark.usefixtures("no_baselines")
def test_a_comparison_reads_a_frame_as_training_does():
    polar = typed_frames()[1].with_columns(pl.col("shop").cast(pl.String))
    run = shiftzoo.train(polar, domain="site", test_domains=["D"], **QUICK)
    shiftzoo.compare(polar, domain="site", test_domains=["D"], n_trials=1, n_seeds=1, n_workers=0, **QUICK)
    theirs = shiftzoo.load_run(next(Path("study").glob("runs/ERM*/*/*/config.json")).parent)
    assert theirs.config["preprocessing"] == run.config["preprocessing"]


def test_durations_are_the_same_in_any_unit():
    seconds = (60 * (ROW % 50)).astype("timedelta64[s]")
    run = shiftzoo.train(clinic(wait=seconds), **QUICK)
    pd.testing.assert_frame_equal(run.predict(clinic(wait=seconds.astype("m8[us]"))), run.predict(clinic(wait=seconds)))
    target = load(clinic(ill=seconds.astype("m8[ms]")), "parquet").target_scale
    assert target.values.tolist() == (60 * (ROW % 50)).tolist()


@pytest.mark.parametrize("saved_as", [None, "csv"])
def test_infinite_inputs_are_missing_and_counted(saved_as):
    ratio, odd = 1 + VECTORS[:, 0], ROW % 60 == 5
    with pytest.warns(match="'ratio' is infinite in 4 rows"):
        dataset = load(clinic(ratio=np.where(odd, np.inf * np.sign(ratio), ratio)), saved_as)
    assert dataset.fingerprint() == load(clinic(ratio=np.where(odd, np.nan, ratio))).fingerprint()
    with pytest.raises(UserError, match="'inf' marks a missing value, but every row needs a target"):
        load(clinic(ill=np.where(odd, np.inf, ratio)), saved_as)


def test_several_codes_with_a_letter_make_numbers_categories():
    codes = np.array([*map(str, range(400, 436)), "250.83", "V57", "E909", "V58.6"])[ROW % 40]
    dataset = load(clinic(diag=codes), "csv", test_share=0, fold=0)  # so that each code has rows enough to be kept
    assert set(fitted(dataset, "diag").categories) == {code.lower() for code in codes}
    assert set(load(clinic(ill=codes), "csv").fields["y"]) == set(codes)
    with pytest.raises(UserError, match="'l2' is not a number"):
        load(clinic(diag=np.where(ROW % 40 == 9, "l2", ROW.astype(str))), "csv")


def test_the_diagnoses_of_a_real_table_are_categories(real_data):
    config = Config(dataset=str(real_data / "real_shifts/diabetes/source.csv"), target="target", domain="domain")
    assert {"250.83", "428", "v57"} < set(fitted(load_dataset(config), "diag_1").categories)


def test_numbered_splits_are_train_val_and_test(train, refused):
    clinic(part=ROW % 3, half=ROW % 2).to_csv("t.csv", index=False)
    train("--dataset t.csv --target ill --split_column part --n_epochs 1")
    for number, split in enumerate(["train", "val", "test"]):
        assert [int(row["row_id"]) for row in read_rows(f"run/{split}_pred.csv")] == list(range(number, N, 3))
    assert "0 is read as train, 1 as val and 2 as test" in Path("run/log.txt").read_text()
    assert "all of 0, 1 and 2" in refused("--dataset t.csv --target ill --split_column half", "other")


GAPS = ROW % 20 == 3


def test_a_target_that_is_named_missing_is_not_a_class():
    frame = clinic(ill=lambda it: it["ill"].mask(GAPS, "NA"))
    with pytest.raises(UserError, match=r"line 5: 'NA' marks a missing value.*12 rows.*--skip_missing_targets"):
        load(frame, "csv", missing_values=["NA"])
    with pytest.warns(match="'NA' is read as a class"):
        assert load(frame.replace({"yes": "EU", "no": "SA"}), "csv").fields["y"] == ["EU", "NA", "SA"]


@pytest.mark.parametrize(("mark", "classes"), [("NA", ("no", "yes")), ("?", ("cat", "dog")), ("#N/A", ("cat", "dog"))])
def test_a_mark_that_can_only_be_a_gap_is_not_a_class(mark, classes):
    frame = clinic(ill=lambda it: it["ill"].map(dict(zip(["no", "yes"], classes, strict=True))).mask(GAPS, mark))
    with pytest.raises(UserError, match=r"line 5: .* marks a missing value.*12 rows.*--skip_missing_targets"):
        load(frame, "csv")
    with pytest.warns(match="Passed over 12 of"):
        assert load(frame, "csv", skip_missing_targets=True).fields["y"] == list(classes)


def test_na_among_words_is_a_class_only_if_the_user_says_so():
    frame = clinic(ill=lambda it: pd.Series(np.array(["low", "mid", "high"])[ROW % 3]).mask(GAPS, "NA"))
    with pytest.raises(UserError, match=r"'NA' marks a missing value.*--skip_missing_targets.*--true_values"):
        load(frame, "csv")
    assert set(load(frame, "csv", true_values=["NA"]).fields["y"]) == {"low", "mid", "high", "NA"}
    signs = frame.replace({"low": "+", "mid": "++", "high": "+++", "NA": "-"})
    assert set(load(signs, "csv").fields["y"]) == {"-", "+", "++", "+++"}


@pytest.mark.parametrize("case", ["classes", "number", "labels", "arrays"])
def test_rows_without_a_target_are_passed_over_and_the_others_keep_their_ids(case):
    whole = clinic(ill=lambda it: it["ill"] if case in ("classes", "labels") else ROW + 0.5, person=ROW // 2)
    settings = {"n_epochs": 1, "quiet": True, "missing_values": ["NA", "-1"]}
    settings |= {"labels": ["ill"]} if case == "labels" else {} if case == "arrays" else {"target": "ill"}

    def run(frame, **more):
        if case == "arrays":
            return shiftzoo.train(frame[["dose"]].to_numpy(), frame["ill"], **settings, **more)
        return shiftzoo.train(frame, keep_together="person", **settings, **more)

    with pytest.warns(match="Passed over 12 of 240 rows"):
        found = run(
            whole.assign(ill=whole["ill"].mask(GAPS, "NA" if case in ("classes", "labels") else -1)),
            skip_missing_targets=True,
        )
    expected = run(whole[~GAPS]).predictions()
    pd.testing.assert_frame_equal(found.predictions(), expected.assign(row_id=ROW[~GAPS][expected["row_id"]]))


def test_skipped_rows_of_several_files_leave_line_numbers_true():
    frame = clinic(ill=lambda it: it["ill"].mask(GAPS | (ROW < 40), ""), dose=lambda it: it["dose"].astype(str))
    frame.loc[130, "dose"] = "much"
    for name, rows in {"a": frame[:40], "b": frame[40:120], "c": frame[120:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    with pytest.raises(UserError, match=r"c\.csv, line 12: 'much'"):
        load_dataset(Config(dataset="*.csv", target="ill", skip_missing_targets=True))


def test_a_regression_target_of_one_value_is_pointed_out():
    with pytest.warns(match="Every training row has the one target 2.5"):
        load(clinic(ill=np.where(ROW % 4 == 3, ROW, 2.5)), "csv", task="regression", test_domains=["D"])


def test_the_time_that_splits_keeps_its_seasons_and_loses_its_running_time():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(5 * ROW, unit="D")
    frame = clinic(day=days)[["day", "ill"]]
    test = tensors_of(load(frame, domain=None, time="day").splits["test"])
    since = (days - pd.Timestamp("1970-01-01")).days.to_numpy()[test.ids]
    waves = [wave(2 * np.pi * since / period) for period in (365.2425, 7) for wave in (np.sin, np.cos)]
    np.testing.assert_allclose(test.x, np.stack(waves, 1), atol=1e-6)
    assert len(load(clinic(day=days), time="day", drop=["day"]).preprocessing) == 1
    run = shiftzoo.train(frame, time="day", **QUICK)
    np.testing.assert_allclose(run.predict(frame.iloc[test.ids])["prob_yes"], run.predictions()["prob_yes"], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "values", "settings"),
    [
        ("patient", ROW // 20, {}),
        ("PatientID", 7000 + ROW // 4, {"drop": ["PatientID"]}),
        ("who", [f"P{i // 4:04}" for i in ROW], {}),
    ],
    ids=["person", "dropped", "serial"],
)
def test_a_recurring_id_is_kept_together_as_if_it_were_named(name, values, settings, recwarn):
    named = load(clinic(**{name: values}), keep_together=name, **settings)
    assert "kept together" not in said(recwarn)
    with pytest.warns(match=f"'{name}' .* are kept together"):
        assert load(clinic(**{name: values}), **settings).fingerprint() == named.fingerprint()


def test_other_recurring_values_are_not_taken_for_ids(recwarn):
    dataset = load(clinic(ward_id=ROW % 7, age=20 + ROW % 60, patient_id=ROW * 7 % 241, user=ROW % 30 / 7))
    assert dataset.id_columns == ["patient_id"]
    assert dataset.units is None


@pytest.fixture
def partitioned():
    frame = clinic(site=lambda it: it["site"].replace("A", "St Mary/2"), year=2020 + ROW % 3)
    pq.write_to_dataset(pa.Table.from_pandas(frame), "lr=0.1/data", partition_cols=["site", "year"])
    Path("lr=0.1/data/_SUCCESS").touch()
    return pd.read_parquet("lr=0.1/data")


@pytest.mark.parametrize("location", ["lr=0.1/data", "lr=0.1/data/*/*/*.parquet", "lr=0.1/data/*", "shell"])
def test_a_partitioned_folder_is_read_as_pandas_reads_it(location, partitioned):
    first, *more = map(str, sorted(Path().glob("*/data/*/*/*"))) if location == "shell" else [location]
    dataset = load_dataset(Config(dataset=first, more_files=more, target="ill", domain="site"))
    assert dataset.fields["site"] == ["B", "C", "D", "St Mary/2"]
    assert dataset.fingerprint() == load(partitioned).fingerprint()


def test_predictions_for_a_partitioned_folder(partitioned):
    run = shiftzoo.train(partitioned, **QUICK)
    for location in ("lr=0.1/data", "lr=0.1/data/*/*/*.parquet"):
        np.testing.assert_allclose(run.predict(location)["prob_yes"], run.predict(partitioned)["prob_yes"], atol=1e-6)


def test_domainnet_says_which_of_the_two_it_is(command):
    Path("datasets/domain_net/clipart").mkdir(parents=True)
    printed = command("train --dataset DomainNet", status=2)
    assert "means WILDS's dataset" in printed
    assert "pass --dataset domain_net." in printed
