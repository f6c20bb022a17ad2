import csv
import math
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import patient_rows, write_patients
from shiftzoo.core.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.data.catalog import load_dataset
from shiftzoo.data.csv_file import read_csv


def load(rows, **settings):
    write_patients("t.csv", rows)
    return load_dataset(
        Config(**{"dataset": "t.csv", "target": "ill", "domain": "site", "test_domains": ["D"], **settings})
    )


def changed(column, change):
    return [row | {column: change(i, row)} for i, row in enumerate(patient_rows())]


CELL = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=6).map(str.strip)


@given(st.lists(st.tuples(CELL, CELL).filter(any), min_size=1, max_size=5), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_what_a_csv_writer_wrote_is_read_back(rows, encoding):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "t.csv")
        with path.open("w", newline="", encoding=encoding) as file:
            csv.writer(file).writerows([("a", "b"), *rows])
        assert list(read_csv(path).itertuples(index=False, name=None)) == rows


@given(st.binary(max_size=30) | st.text('a1,"\n\r ;', max_size=30).map(str.encode))
def test_any_file_is_read_or_refused_with_a_message(contents):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "t.csv").write_bytes(contents)
        try:
            outcome = read_csv(Path(folder, "t.csv"))
        except UserError as error:
            outcome = str(error)
    assert "t.csv" in outcome if isinstance(outcome, str) else outcome.size >= 2


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"a,b\n1,2\n\n3\n", "line 4: 1 values"),
        (b"a,b\n1,2,3\n", "line 2: 3 values"),
        (b'a,b\n1,"2\n3,4\n', "line 2.*quotation"),
        (b"a;b\n1,5;2\n", "separated by commas"),
        (b"a,a\n1,2\n", "more than one column named a"),
        (b",a\n1,2\n", "column 1 has no name"),
        ("a,b\né,2\n".encode("cp1252"), "not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        (b"a,b\n", "no rows"),
    ],
)
def test_bad_files(contents, message):
    Path("t.csv").write_bytes(contents)
    with pytest.raises(UserError, match=message):
        read_csv(Path("t.csv"))


def test_preprocessing_is_fitted_on_training_rows_only():
    plain = load(patient_rows())
    trained_on = set(plain.splits["train"].ids.tolist())
    rows = [
        row if i in trained_on else row | {"age": "900", "dose": "", "ward": "new"}
        for i, row in enumerate(patient_rows())
    ]
    other = load(rows)
    assert other.preprocessing == plain.preprocessing
    assert torch.equal(other.splits["train"].x, plain.splits["train"].x)

    ages = torch.tensor([float(rows[i]["age"]) for i in trained_on])
    expected = [float((900 - ages.mean()) / ages.std(correction=0)), 0, 0, 0]
    assert other.splits["test"].x[0].tolist() == pytest.approx(expected, rel=1e-5)


def test_a_missing_number_becomes_the_mean_and_a_flag():
    dataset = load(changed("age", lambda i, row: ["", "NA", "?"][i % 3] if i % 5 == 0 else row["age"]))
    test = dataset.splits["test"]
    assert test.x[:, 1].tolist() == (test.ids % 5 == 0).tolist()
    assert not test.x[test.ids % 5 == 0, 0].any()


def test_a_column_that_is_constant_in_training_has_no_effect():
    dataset = load(changed("age", lambda i, row: "77" if row["site"] == "D" else "0.1"))
    assert not dataset.splits["test"].x[:, 0].any()


def test_domains_keep_their_names():
    names = {"A": "NA", "B": "007", "C": "7", "D": "D"}
    assert load(changed("site", lambda i, row: names[row["site"]])).fields["site"] == ["007", "7", "D", "NA"]


def test_the_task_follows_the_target():
    assert load(changed("ill", lambda i, row: ["10", "2", "2.0"][i % 3])).fields["y"] == ["2", "10"]
    assert load(changed("ill", lambda i, row: i % 3), task="regression").task == "regression"
    assert load(changed("ill", lambda i, row: i)).task == "regression"


def test_a_regression_target_is_normalized_on_training_rows():
    dataset = load(changed("ill", lambda i, row: 1000 + i))
    y = dataset.splits["train"].y
    assert (y.mean().item(), y.std(correction=0).item()) == pytest.approx((0, 1), abs=1e-5)
    assert dataset.target_scale.values[7] == 1007


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("ill", "", "'ill', line 7: '' is empty"),
        ("site", "", "'site', line 7: '' is empty"),
        ("age", "old", "'age', line 7: 'old' is not a plain number.*--categorical age"),
        ("age", math.inf, "'age', line 7: 'inf'"),
        ("age", "1e999", "'age', line 7: '1e999'"),
    ],
)
def test_a_bad_cell_is_named_and_no_row_is_dropped(column, value, message):
    with pytest.raises(UserError, match=message):
        load(changed(column, lambda i, row: value if i == 5 else row[column]))


def test_decimal_commas_do_not_pass_for_categories():
    with pytest.raises(UserError, match=r"Write it like 1234\.5"):
        load(changed("age", lambda i, row: row["age"].replace(".", ",")))


def test_classes_missing_from_training_and_id_columns_are_pointed_out():
    with pytest.warns(match="no training rows.*: maybe"):
        load(changed("ill", lambda i, row: "maybe" if i == 3 else row["ill"]))
    with pytest.warns(match="--drop ward"):
        load(changed("ward", lambda i, row: f"p{i}"))


def test_any_column_can_form_the_training_groups():
    dataset = load(patient_rows(), groupby_fields=["ward", "y"])
    assert list(dataset.fields) == ["site", "ward", "y"]
    assert dataset.cell_fields == ["site", "y"]


@pytest.mark.parametrize(("column", "odd"), [("ward", "East"), ("ill", "yes."), ("site", "\uff21")])
def test_values_that_differ_only_in_spelling_get_a_warning(column, odd):
    with pytest.warns(match=f"'{column}' holds both"):
        load(changed(column, lambda i, row: odd if i < 20 else row[column]))
