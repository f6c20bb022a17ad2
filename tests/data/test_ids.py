"""An id is no input, and a subject's rows share a split, with no flag. Categories and measurements are left alone."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shiftzoo
from shiftzoo.config import Config
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.folds import folds_of

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

QUICK = {"target": "y", "models": ["boosting"], "n_workers": 0, "quiet": True}
GIVEN_AWAY = (
    "The target can be read almost exactly from hba1c. If that would not be known when you predict, pass --drop hba1c."
)
ROW = np.arange(600)


def machines(**columns):
    """60 machines of 10 readings. Each has a target and a level of its own, and nothing links the two."""
    rng = np.random.default_rng(0)
    level, target = rng.normal(size=(2, 60)).repeat(10, axis=1)
    readings = {"level": (level + 0.001 * rng.normal(size=600)).round(4), "noise": rng.normal(size=600).round(3)}
    return pd.DataFrame(readings | {"y": (target + 0.1 * rng.normal(size=600)).round(3)} | columns)


def load(frame, **settings):
    frame.to_csv("t.csv", index=False)
    return load_dataset(Config(dataset="t.csv", target="y", **settings))


def inputs(dataset):
    return {fitted.column for fitted in dataset.preprocessing}


def n_parted(dataset, units):
    """How many of the `units` have rows in two splits."""
    each = [set(units[rows.ids]) for rows in dataset.splits.values()]
    return sum(map(len, each)) - len(set().union(*each))


def test_machines_that_share_nothing_promise_nothing():
    run = shiftzoo.fit(machines(machine_id=[f"M{i // 10}" for i in ROW]), metric="r2", **QUICK)
    assert run.summary["found"]["blend"]["expected"] < 0.1
    assert [column["column"] for column in run.summary["found"]["columns"]] in (["level", "noise"], ["noise", "level"])
    assert "machine_id" in " ".join(run.summary["warnings"])
    assert "are kept together" in (run.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("machine_id", ROW // 10),
        ("machine", 1 + ROW // 10),
        ("Subject", 300 + ROW % 12),
        ("patientid", (ROW // 10 * 7919).astype(float)),
        ("ID", ROW // 3),
        ("tag", [f"AB-{i // 10:04}" for i in ROW]),
        ("contact", [f"someone{i // 2}@example.org" for i in ROW]),
        ("name", [f"Doe, Mrs. Jane {chr(65 + i // 60)}. {chr(65 + i // 3 % 20)}." for i in ROW]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_recurring_id_is_no_input_and_its_rows_share_a_split(name, values):
    dataset = load(machines(**{name: values}))
    assert inputs(dataset) == {"level", "noise"}
    assert n_parted(dataset, np.array(values)) == 0


def test_the_user_can_say_otherwise():
    frame = machines(machine_id=ROW // 10)
    for settings in ({"not_ids": ["machine_id"]}, {"categorical": ["machine_id"]}):
        dataset = load(frame, **settings)
        assert "machine_id" in inputs(dataset)
        assert n_parted(dataset, ROW // 10) > 40


def test_subjects_under_any_name_are_known_by_what_never_changes_in_them():
    dataset = load(machines(nest=ROW // 10, diet=np.array(list("abc"))[ROW // 10 % 3]))
    assert n_parted(dataset, ROW // 10) == 0


def test_the_units_of_a_panel_are_kept_together_unless_the_years_to_come_are_asked_for():
    frame = machines(country=[f"land {i // 20}" for i in ROW], year=1990 + ROW % 20)
    dataset = load(frame)
    assert ("country" in inputs(dataset), n_parted(dataset, ROW // 20)) == (True, 0)
    assert load(frame, time="year").units is None


def test_what_is_constant_in_a_subject_does_not_give_its_target_away():
    frame = machines(machine_id=ROW // 10)
    assert load(frame.assign(y=frame["y"][ROW // 10 * 10].to_numpy() > 0)).giveaways == []
    assert load(frame.assign(y=frame["level"] > 0)).giveaways == ["level"]


def test_a_family_is_kept_together_before_its_members_and_a_gap_joins_no_one():
    dataset = load(machines(person_id=ROW // 2, family_id=np.where(ROW < 400, ROW // 8, np.nan)))
    assert n_parted(dataset, np.where(ROW < 400, ROW // 8, ROW)) == 0
    assert all((rows.ids >= 400).any() for rows in dataset.splits.values())


def test_patients_are_kept_together_whoever_their_doctors_are():
    doctors = np.random.default_rng(0).integers(25, size=600)
    with pytest.warns(match="The splits share values of doctor_id"):
        dataset = load(machines(patient_id=ROW // 10, doctor_id=doctors))
    assert (inputs(dataset), n_parted(dataset, ROW // 10)) == ({"level", "noise"}, 0)


LONG = np.arange(3600)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("machine_id", LONG // 60),
        ("rig_id", np.maximum(LONG // 4, 200)),
        ("school_email", [f"head{i // 180}@example.org" for i in LONG]),
        ("record_id", [f"100.{i // 400:02}.{i // 4 % 100:03}" for i in LONG]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_id_may_have_many_rows_or_any_form(name, values):
    x, y = np.random.default_rng(0).normal(size=(2, 3600))
    dataset = load(pd.DataFrame({name: values, "x": x, "z": x**2, "y": y}))
    assert (inputs(dataset), n_parted(dataset, np.array(values))) == ({"x", "z"}, 0)


@pytest.mark.parametrize("drop", [[], ["recording_id"]])
def test_an_id_of_many_rows_that_fixes_the_target_is_kept_together(drop):
    rng, recording = np.random.default_rng(0), np.arange(2400) // 60
    level, y = rng.normal(size=40)[recording], rng.choice(["ill", "well"], 40)[recording]
    frame = pd.DataFrame({"recording_id": recording, "x": level + 0.01 * rng.normal(size=2400), "y": y})
    dataset = load(frame, drop=drop)
    assert (inputs(dataset), n_parted(dataset, recording)) == ({"x"}, 0)
    assert load(frame.assign(y=rng.permutation(y)), drop=drop).units is None


def test_a_few_kinds_and_counts_are_no_ids_whatever_they_are_called():
    rng = np.random.default_rng(0)
    words = {name: rng.choice([f"k{i}" for i in range(14)], 600) for name in ("breed_name", "tariff_name", "plant")}
    numbers = {name: rng.integers(12, size=600) for name in ("key", "regime_id", "num_employee", "num_person")}
    with pytest.warns(match="named as ids, but each value has many rows, so they may be in several splits: regime_id"):
        dataset = load(machines(**words, **numbers))
    assert (inputs(dataset), dataset.units) == ({"level", "noise", *words, *numbers}, None)


@pytest.mark.parametrize(("name", "values"), [("listing", 10 * ROW), ("listing_no", ROW**2 + 7)])
def test_a_row_id_may_skip_numbers(name, values):
    assert inputs(load(machines().sort_values("y").assign(**{name: values}))) == {"level", "noise"}


def test_copies_of_a_row_share_a_split():
    frame = machines().iloc[ROW % 200]
    assert n_parted(load(frame), ROW % 200) == 0


@pytest.mark.parametrize("order", [ROW, np.random.default_rng(0).permutation(600)], ids=["sorted", "shuffled"])
def test_a_number_that_counts_the_rows_is_no_input(order):
    frame = machines().sort_values("y").assign(listing=5000 + ROW).iloc[order]
    assert inputs(load(frame)) == {"level", "noise"}
    assert "listing" in inputs(load(frame, not_ids=["listing"]))


def test_categories_and_measurements_are_no_ids():
    rng = np.random.default_rng(0)
    n = 6000
    columns = {
        "shop_id": rng.integers(20, size=n),
        "zip": [f"0{code}" for code in rng.integers(1000, 1025, n)],
        "store": [f"S{i // 7:04}" for i in range(n)],
        "kind": [f"c{i % 100:03}" for i in range(n)],
        "price": rng.integers(10_000, 900_000, n),
        "population": np.sort(rng.choice(10**8, n, replace=False)),
        "day": np.arange(n),
        "NO2": rng.integers(200, size=n),
        "trace": 1e-25 * rng.normal(size=n),
    }
    dataset = load(pd.DataFrame(columns | {"y": rng.normal(size=n)}))
    assert inputs(dataset) == set(columns)
    assert dataset.units is None


@pytest.mark.parametrize("role", ["domain", "time"])
def test_subjects_that_span_the_folds_are_scored_by_models_that_never_saw_them(role):
    frame = machines(machine_id=ROW // 10, visit=ROW % 10)
    settings = {role: "visit", "fold": 0, "test_share": 0, "val_at_random": role == "time"}
    dataset = load(frame, **settings)
    folds = folds_of(Config(**settings), dataset)
    assert (folds.kind, len(folds.each)) == ({"domain": "domains", "time": "time"}[role], 4)
    for fold in folds.each:
        seen = np.r_[fold.train, fold.val]
        assert not set(seen // 10) & set(fold.held_out // 10)
        assert not set(seen % 10) & set(fold.held_out % 10)


def test_a_split_that_the_user_chose_stands_and_is_described():
    with pytest.warns(match="85% of the test rows have a value of 'machine_id' that training has"):
        dataset = load(machines(machine_id=ROW // 10, visit=ROW % 10), domain="visit", test_domains=["9"], test_share=0)
    assert dataset.splits["test"].ids.tolist() == list(range(9, 600, 10))


@pytest.mark.parametrize("wide", [False, True], ids=["dense", "sparse"])
def test_a_column_that_gives_the_target_away_leads_everything(wide, said):
    rng = np.random.default_rng(0)
    sugar = rng.normal(6.5, 1, 600).round(2)
    frame = pd.DataFrame({"hba1c": sugar, "age": rng.normal(50, 9, 600).round(1), "y": sugar > 6.5})
    frame.assign(**{"shop": [f"s{i % 40}" for i in ROW]} if wide else {}).to_csv("t.csv", index=False)
    printed = said("fit --dataset t.csv --target y --models boosting --n_workers 0")
    summary = json.loads(Path("model/summary.json").read_text())
    without, expected = summary["found"]["without_giveaways"], summary["found"]["blend"]["expected"]
    assert summary["giveaways"] == ["hba1c"]
    assert without == pytest.approx(0.5, abs=0.07)
    assert summary["warnings"][0] == GIVEN_AWAY
    sentence = (
        f"{GIVEN_AWAY} The accuracy is then about {without:.3g}, as boosting and the linear model get without it, and "
        f"not {expected:.3g}."
    )
    page = Path("model/report.html").read_text()
    assert page.index(f'<p class="verdict">{sentence}') < page.index("to expect")
    assert page.count(GIVEN_AWAY) == 1
    assert printed.rindex(sentence) < printed.index("to expect")


@pytest.mark.parametrize("command", ["train", "compare --algorithms ERM --n_trials 1 --n_seeds 1 --n_workers 0"])
def test_such_a_column_leads_the_page_of_a_run_or_a_study(command, said):
    sugar = np.random.default_rng(0).normal(6.5, 1, 600).round(2)
    pd.DataFrame({"hba1c": sugar, "y": sugar > 6.5}).to_csv("t.csv", index=False)
    said(f"{command} --dataset t.csv --target y --n_epochs 1 --log_dir out")
    said("report out")
    page = Path("out/report.html").read_text()
    assert page.index(f'<p class="verdict">{GIVEN_AWAY}') == page.index('<p class="verdict">')
    assert page.count(GIVEN_AWAY) == 1


@pytest.mark.parametrize("kind", ["date", "number"])
def test_a_gap_can_give_the_target_away(kind):
    rng = np.random.default_rng(0)
    died, days = rng.random(600) < 0.3, rng.integers(900, size=600)
    values = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D") if kind == "date" else days / 7)
    with pytest.warns(match="almost exactly from end"):
        load(machines(y=died, end=values.where(died)))
