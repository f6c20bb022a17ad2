"""From a table's columns to inputs, labels, groups and splits."""

from datetime import date, timedelta

import numpy as np
import pytest
import torch

from helpers import patient_rows, read_rows, write_patients
from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.tensor_rows import tensors_of


def load(rows, **settings):
    write_patients("t.csv", rows)
    return load_dataset(
        Config(**{"dataset": "t.csv", "target": "ill", "domain": "site", "test_domains": ["D"], **settings})
    )


def changed(column, change):
    return [row | {column: change(i, row)} for i, row in enumerate(patient_rows())]


def test_preprocessing_is_fitted_on_training_rows_only():
    plain = load(patient_rows())
    trained_on = set(plain.splits["train"].ids.tolist())
    rows = [
        row if i in trained_on else row | {"age": "99", "dose": "", "ward": "new"}
        for i, row in enumerate(patient_rows())
    ]
    other = load(rows)
    assert other.preprocessing == plain.preprocessing
    assert torch.equal(tensors_of(other.splits["train"]).x, tensors_of(plain.splits["train"]).x)

    ages = torch.tensor([float(rows[i]["age"]) for i in trained_on])
    expected = [float((99 - ages.mean()) / ages.std(correction=0)), 0, 0, 0]
    assert tensors_of(other.splits["test"]).x[0].tolist() == pytest.approx(expected, rel=1e-5)


def test_a_missing_number_becomes_the_mean_and_a_flag():
    dataset = load(changed("age", lambda i, row: ["", "NA", "?"][i % 3] if i % 5 == 0 else row["age"]))
    test = tensors_of(dataset.splits["test"])
    assert test.x[:, 1].tolist() == (test.ids % 5 == 0).tolist()
    assert not test.x[test.ids % 5 == 0, 0].any()


def test_a_column_that_is_constant_in_training_has_no_effect():
    dataset = load(changed("age", lambda i, row: "77" if row["site"] == "D" else "0.1"))
    assert not tensors_of(dataset.splits["test"]).x[:, 0].any()


def test_domains_keep_their_names():
    names = {"A": "NA", "B": "007", "C": "7", "D": "D"}
    assert load(changed("site", lambda i, row: names[row["site"]])).fields["site"] == ["007", "7", "D", "NA"]


def test_the_task_follows_the_target():
    assert load(changed("ill", lambda i, row: ["10", "2", "2.0"][i % 3])).fields["y"] == ["2", "10"]
    assert load(changed("ill", lambda i, row: i % 3), task="regression").task == "regression"
    assert load(changed("ill", lambda i, row: i)).task == "regression"


def test_a_regression_target_is_normalized_on_training_rows():
    dataset = load(changed("ill", lambda i, row: 1000 + i))
    y = tensors_of(dataset.splits["train"]).y
    assert (y.mean().item(), y.std(correction=0).item()) == pytest.approx((0, 1), abs=1e-5)
    assert dataset.target_scale.values[7] == 1007


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("ill", "", "'ill', line 7: '' is empty"),
        ("site", "", "'site', line 7: '' is empty"),
        ("age", "old", "'age', line 7: 'old' is not a number.*--categorical age"),
        ("age", "1e999", "'age', line 7: '1e999'"),
    ],
)
def test_a_bad_cell_is_named_and_no_row_is_dropped(column, value, message):
    with pytest.raises(UserError, match=message):
        load(changed(column, lambda i, row: value if i == 5 else row[column]))


def test_classes_missing_from_training_and_id_columns_are_pointed_out():
    with pytest.warns(match="no training rows.*: maybe"):
        load(changed("ill", lambda i, row: "maybe" if i == 3 else row["ill"]))
    with pytest.warns(match="no inputs: ward"):
        load(changed("ward", lambda i, row: f"p{i}"))


def test_any_column_can_form_the_training_groups():
    dataset = load(patient_rows(), groupby_fields=["ward", "y"])
    assert list(dataset.fields) == ["site", "ward", "y"]
    assert dataset.cell_fields == ["site", "y"]


@pytest.mark.parametrize(("column", "usual", "odd"), [("ill", "yes", "Yes."), ("site", "A", "\uff21")])
def test_labels_that_differ_only_in_spelling_are_one_unless_asked(column, usual, odd):
    rows = changed(column, lambda i, row: odd if i < 20 and row[column] == usual else row[column])
    with pytest.warns(match="--match_case"):
        assert load(rows).fingerprint() == load(patient_rows()).fingerprint()
    assert any(odd in values for values in load(rows, match_case=True).fields.values())


def inputs_of(dataset, split="train"):
    rows = tensors_of(dataset.splits[split])
    return rows.batch(torch.arange(len(rows))).x


def test_thousands_of_categories_stay_sparse_and_each_has_its_input():
    rows = [{"site": "ABCD"[i % 4], "shop": f"s{i // 12}", "ill": i % 3 == 0} for i in range(36_000)]
    dataset = load(rows)
    train, (fitted,) = dataset.splits["train"], dataset.preprocessing
    assert len(fitted.categories) > 2900
    assert train.store.layout.n_sparse == train.store.layout.n_inputs
    batch = tensors_of(train).batch(torch.arange(500))
    names = [fitted.categories[row.argmax()] if row.any() else None for row in batch.x]
    assert (
        sum(name == f"s{i // 12}" for name, i in zip(names, batch.ids.tolist(), strict=True))
        == 500 - names.count(None)
        > 480
    )


def test_a_scale_that_ends_in_a_word_is_categories_and_a_rare_slip_is_not():
    counts = ["0", "1", "2", "3+"]
    assert load(changed("ill", lambda i, row: counts[i // 4 % 4])).fields["y"] == counts
    assert load(changed("age", lambda i, row: counts[i // 4 % 4])).preprocessing[0].categories == counts
    with pytest.raises(UserError, match="'l' is not a number"):
        load(changed("age", lambda i, row: "l" if i == 1 else i % 3))


def test_codes_with_leading_zeros_are_categories():
    (fitted,) = [it for it in load(changed("ward", lambda i, row: f"0{i % 3}10")).preprocessing if it.column == "ward"]
    assert fitted.categories == ["0010", "0110", "0210"]


def test_a_date_gives_its_time_and_its_place_in_the_week():
    dataset = load(
        [
            {"site": row["site"], "ill": row["ill"], "day": date(2024, 1, 1) + timedelta(i)}
            for i, row in enumerate(patient_rows())
        ]
    )
    x, ids = inputs_of(dataset), tensors_of(dataset.splits["train"]).ids
    assert dataset.preprocessing[0].cycles == ["week"]
    torch.testing.assert_close(x[:, 0], (ids - ids.float().mean()) / ids.float().std(correction=0))
    assert (
        len(x[:, 1:].round(decimals=4).unique(dim=0))
        == len(torch.cat([ids[:, None] % 7, x[:, 1:].round(decimals=4)], 1).unique(dim=0))
        == 7
    )


def test_free_text_teaches_a_plain_network(train):
    words = {"yes": "fever", "no": "rest"}
    write_patients(
        "t.csv",
        [
            {"note": f"patient {i} came in for {words[row['ill']].title()}!", "ill": row["ill"]}
            for i, row in enumerate(patient_rows())
        ],
    )
    assert train("--dataset t.csv --target ill --batch_size 16")["splits"]["test"]["acc_avg"] == 1


def test_a_split_by_time():
    rows = changed("day", lambda i, row: (date(2020, 1, 1) + timedelta(239 - i)).strftime("%d.%m.%Y"))
    dataset = load(rows, time="day", test_domains=None, domain=None)
    assert [dataset.splits[name].ids.tolist() for name in ("test", "val")] == [list(range(36)), list(range(36, 72))]
    assert dataset.fields["period"][0] == "from 2020-01-01"
    assert tensors_of(dataset.splits["train"]).metadata[:, 0].unique().tolist() == [0, 1, 2, 3]
    assert [(it.kind, it.cycles) for it in dataset.preprocessing if it.column == "day"] == [("season", ["week"])]
    chosen = load(rows, time="day", test_domains=None, val_from="2020-07-01", test_from="1 Aug 2020")
    assert len(chosen.splits["val"]) == 31


def test_rows_of_one_time_are_not_parted():
    dataset = load(changed("year", lambda i, row: 2018 + i % 5), time="year", test_domains=None)
    assert {name: set((rows.ids % 5).tolist()) for name, rows in dataset.splits.items()} == {
        "train": {0, 1, 2},
        "val": {3},
        "test": {4},
    }


def test_a_column_of_splits():
    dataset = load(
        changed("part", lambda i, row: ["Train", "training", "TEST"][i % 3]), split_column="part", test_domains=None
    )
    assert dataset.splits["test"].ids.tolist() == list(range(2, 240, 3))
    assert (len(dataset.splits["train"]), len(dataset.splits["val"])) == (136, 24)


@pytest.mark.parametrize("settings", [{}, {"test_domains": None}, {"test_domains": None, "time": "dose"}], ids=str)
def test_a_patients_rows_stay_in_one_split(settings):
    dataset = load(changed("patient", lambda i, row: f"p{i % 60}"), keep_together="patient", **settings)
    patients = [set((rows.ids % 60).tolist()) for rows in dataset.splits.values()]
    assert sum(map(len, patients)) == 60
    assert sum(map(len, dataset.splits.values())) == 240


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"keep_together": "ward"}, "No rows are left|both"),
        ({"keep_together": "pair"}, "'pair', line .* has rows in both .* and test"),
        ({"domain": "age"}, "does not form groups.*--domain_bands"),
        ({"time": "age"}, "Choose one way to split"),
        ({"split_column": "ward", "test_domains": None}, "line 2: '.*' is not a split"),
        ({"time": "age", "test_domains": None, "test_from": "soon"}, "--test_from must be a number"),
        ({"time": "age", "test_domains": None, "test_from": "900"}, "no rows are left for test"),
        ({"val_from": "3"}, "acts only with --time"),
        ({"val_share": 0.5, "test_share": 0.5}, "no rows to train on"),
        ({"report_by": ["ill"]}, "the label is called y"),
        ({"sheet": "one"}, "--sheet does not apply"),
    ],
    ids=str,
)
def test_settings_that_cannot_be_met(settings, words):
    with pytest.raises(UserError, match=words):
        load(changed("pair", lambda i, row: i // 2), **settings)


def test_a_measurement_can_be_cut_into_domains():
    dataset = load(patient_rows(), domain="age", domain_bands=4, test_domains=None)
    sizes = np.bincount(np.concatenate([rows.metadata[:, 0] for rows in dataset.splits.values()]))
    assert sizes.tolist() == pytest.approx([60] * 4, abs=2)


def test_reported_groups_may_overlap_and_the_worst_is_of_them_all(patients, train):
    scores = train(f"{patients} --report_by ward,y site --algorithm IRM --n_epochs 2")["splits"]["val"]
    rows, accuracies = patient_rows(), {}
    for line in read_rows("run/val_pred.csv"):
        row = rows[int(line["row_id"])]
        for group in (f"y:{row['ill']}_ward:{row['ward']}", f"site:{row['site']}"):
            accuracies.setdefault(group, []).append(line["label"] == line["prediction"])
    assert len(accuracies) == 7
    assert {group: scores[f"acc_{group}"] for group in accuracies} == {
        it: np.mean(right) for it, right in accuracies.items()
    }
    assert scores["acc_wg"] == min(map(np.mean, accuracies.values()))


def test_training_groups_that_are_not_reported_get_a_warning(patients, train):
    assert "--report_by ward,y" in train(f"{patients} --groupby_fields ward y --n_epochs 1")["warnings"][-1]


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("copy", lambda i, row: row["ill"].upper(), "almost exactly from copy"),
        ("score", lambda i, row: (row["ill"] == "yes") + i / 1000, "almost exactly from score"),
        ("number", lambda i, row: 500 + i, "no inputs: number"),
        ("Patient_ID", lambda i, row: i * 77 % 241, "no inputs: Patient_ID"),
        ("site", lambda i, row: "E" if i < 8 else row["site"], "mostly noise: .*site = E"),
    ],
)
def test_columns_that_would_mislead_get_a_warning(column, value, words):
    with pytest.warns(match=words):
        load(changed(column, value))


def test_honest_columns_get_none_and_a_sum_is_found(recwarn):
    load(patient_rows())
    assert not [it for it in recwarn if "--drop" in str(it.message)]
    rows = [
        row | {"other": i * 7 % 13, "ill": 10 * float(row["dose"]) + i * 7 % 13} for i, row in enumerate(patient_rows())
    ]
    with pytest.warns(match="almost exactly from dose, other"):
        load(rows)


def test_codes_that_differ_in_their_zeros_stay_apart():
    codes = ["250.0", "250.00", "401.9", "V45.81"]
    assert load(changed("ill", lambda i, row: codes[i // 4 % 4])).fields["y"] == codes
    assert load(changed("ward", lambda i, row: codes[i // 4 % 4])).preprocessing[-1].categories == [
        it.lower() for it in codes
    ]


def test_rows_that_follow_their_patient_past_the_cut_are_counted():
    with pytest.warns(match="rows from before the cut"):
        load(changed("patient", lambda i, row: i % 60), keep_together="patient", time="dose", test_domains=None)


def test_names_that_differ_only_in_punctuation_are_pointed_out(train):
    names = dict(zip("ABCD", ["St Mary's", "St. Mary's", "A-1", "A+1"], strict=True))
    write_patients(
        "patients.csv", [row | {"site": names[row["site"]], "Row ID": i} for i, row in enumerate(patient_rows())]
    )
    warnings = train("--dataset patients.csv --target ill --domain site --n_epochs 1")["warnings"]
    assert [it for it in warnings if "stay apart" in it and "Mary" in it]
    assert [it for it in warnings if "no inputs: Row ID" in it]
