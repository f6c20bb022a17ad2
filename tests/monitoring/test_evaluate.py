"""`shiftzoo evaluate`, from files to the verdict."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics

import shiftzoo
from helpers import ROOT, clinic, write_images, write_reviews
from shiftzoo.cli.main import main
from shiftzoo.data.dataset import Rows
from shiftzoo.data.digests import row_digests
from shiftzoo.monitoring import observed
from shiftzoo.predictors import new_rows
from shiftzoo.runs.checkpoint import load_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
ROLES = {"target": "ill", "domain": "site", "quiet": True}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    clinic(2000, 0, sites="ABC").to_csv(folder / "source.csv", index=False)
    shiftzoo.train(folder / "source.csv", model="ridge", val_share=0.3, log_dir=folder / "run", **ROLES)
    return folder


@pytest.fixture
def run(trained):
    shutil.copytree(trained, ".", dirs_exist_ok=True)
    return shiftzoo.load_run("run")


def changes(found):
    """Each drifted column's chief kind of change."""
    return {it["column"]: it["changes"][0]["kind"] for it in found["drift"] if it["drifted"]}


def test_the_scores_are_scikit_learns_by_group_and_overall(run):
    new = clinic(400, 1, sites="DE")
    found, predicted = run.evaluate(new, report_by="ward,y"), run.predict(new)
    right = predicted["prediction"] == new["ill"]
    assert (found["rows"], found["labelled"], found["score"]) == (400, 400, pytest.approx(right.mean()))
    others = {it["metric"]: it["score"] for it in found["other_scores"]}
    assert others["AUROC"] == pytest.approx(metrics.roc_auc_score(new["ill"], predicted["prob_yes"]))
    assert found["confusion"][""]["counts"] == metrics.confusion_matrix(new["ill"], predicted["prediction"]).tolist()
    expected = {f"site = {name}": it for name, it in right.groupby(new["site"]).mean().items()}
    expected |= {f"ward = {a}, y = {b}": it for (a, b), it in right.groupby([new["ward"], new["ill"]]).mean().items()}
    assert {it["group"]: it["score"] for it in found["groups"]} == pytest.approx(expected)
    assert found["held_out"]["score"] == pytest.approx(run.summary["splits"]["val"]["acc_avg"])
    assert found["estimate"] is None


def test_rows_without_a_label_are_counted_and_not_scored(run):
    new = clinic(300, 1)
    found = run.evaluate(new.assign(ill=new["ill"].mask(np.arange(300) >= 100)))
    assert (found["labelled"], found["score"]) == (100, run.evaluate(new[:100])["score"])
    assert sum(it["rows"] for it in found["groups"] if "y = " in it["group"]) == 100
    assert "200 rows have no label" in found["notes"][0]
    assert found["estimate"] == run.evaluate(new.drop(columns="ill"))["estimate"]


def test_without_labels_the_verdict_says_what_is_known(run):
    found = run.evaluate(clinic(300, 1).drop(columns="ill"))
    assert (found["action"], found["score"], found["estimate"]) == ("nothing", None, found["held_out"]["score"])
    assert "Only labels can show" in found["verdict"][0]
    assert f"is unknown. On held-out source rows it was {found['held_out']['score']:.3f}" in found["verdict"][1]


def test_samples_like_the_source_from_a_new_site_raise_no_alarm(run):
    sizes = [10, 30, 100, 300] * 5 + [20_000]
    assert [n for seed, n in enumerate(sizes) if run.evaluate(clinic(n, seed + 1).drop(columns="ill"))["drifted"]] == []


def test_the_visits_of_a_few_patients_are_not_taken_for_many_rows():
    def visits(n_patients, seed):
        rows = clinic(n_patients, seed).assign(patient=np.arange(n_patients))
        return rows.loc[rows.index.repeat(30)].assign(hour=np.random.default_rng(seed).random(30 * n_patients))

    run = shiftzoo.train(visits(100, 0), model="ridge", keep_together="patient", log_dir="run", **ROLES)
    found = [run.evaluate(visits(20, seed)) for seed in range(1, 9)]
    assert [(it["drifted"], it["region"]) for it in found] == [([], None)] * 8
    assert found[0]["held_out"]["high"] - found[0]["held_out"]["low"] > 0.2  # 15 patients, and not 450 rows
    assert run.evaluate(visits(20, 1).assign(age=lambda it: 12 * it["age"]))["drifted"] == ["age"]


def test_a_column_of_many_rare_values_has_many_unseen_ones_without_drifting():
    def rows(n, seed):
        return clinic(n, seed).assign(
            town=np.char.add("t", np.random.default_rng(seed).integers(600, size=n).astype(str))
        )

    found = shiftzoo.train(rows(1500, 0), model="ridge", log_dir="run", **ROLES).evaluate(rows(1000, 1))
    assert "have values that training lacked" in json.dumps(found["drift"])
    assert found["drifted"] == []


def test_a_fall_from_a_perfect_score_is_called_worse():
    def rows(seed):
        return clinic(300, seed).assign(ill=lambda it: it["dose"] > 0, dose=lambda it: it["dose"] + np.sign(it["dose"]))

    run = shiftzoo.train(rows(0), model="ridge", val_metric="auroc", log_dir="run", **ROLES)
    assert "worse than the 1.000" in run.evaluate(rows(1).assign(ill=rows(2)["ill"]))["verdict"][2]


def test_a_small_change_is_no_drift_however_many_rows_show_it(run):
    new = clinic(20_000, 1).drop(columns="ill")
    found = run.evaluate(new.assign(dose=new["dose"] + 0.25))
    assert found["drifted"] == []
    assert next(it["size"] for it in found["drift"] if it["column"] == "dose") == pytest.approx(0.1, abs=0.03)


SPOILED = {
    ("age", "unit", "about 12"): lambda it: it * 12,
    ("dose", "unit", "about 2."): lambda it: it * 2.54,  # centred on 0
    ("cost", "unit", "about 0.0"): lambda it: it / 100,  # mostly 0
    ("age", "stuck", "100% have the one value 50"): lambda it: 0 * it + 50,
    ("dose", "distribution", "median 1"): lambda it: it + 1.3,
    ("age", "range", "12% lie well outside"): lambda it: it.mask(np.arange(len(it)) % 25 < 3, -400),
    ("age", "gaps", "12% missing, against 0%"): lambda it: it.mask(np.arange(len(it)) % 25 < 3, -999),
    ("dose", "gaps", "20% missing, against 0%"): lambda it: it.mask(np.arange(len(it)) % 5 == 0),
    ("ward", "gaps", "20% missing, against 0%"): lambda it: it.mask(np.arange(len(it)) % 5 == 0),
    ("ward", "unseen", "20% have values that training lacked: 'attic'"): lambda it: it.mask(
        np.arange(len(it)) % 5 == 0, "attic"
    ),
}


@pytest.mark.parametrize(("column", "kind", "words"), SPOILED)
def test_each_kind_of_drift_is_named(run, column, kind, words):
    new = clinic(400, 1).drop(columns="ill")
    found = run.evaluate(new.assign(**{column: SPOILED[column, kind, words](new[column])}))
    assert changes(found) == {column: kind}
    assert words in found["drift"][0]["changes"][0]["text"]


@pytest.mark.parametrize(("column", "words"), [("age", "median 6"), ("ward", "are '")])
def test_a_changed_distribution_is_drift_only_if_the_model_leans_on_the_column(run, column, words):
    rows, new = clinic(2000, 0, "ABC"), clinic(400, 1).drop(columns="ill")
    new[column] = new["age"] + 15 if column == "age" else new["ward"].mask(np.arange(400) % 3 > 0, "east")
    found = run.evaluate(new)
    (own,) = (it for it in found["drift"] if it["column"] == column)
    assert (found["alarms"], own["changes"][0]["is_unusual"]) == ([], True)

    rows["ill"] = rows["ill"].mask(rows["age"] > 50 if column == "age" else rows["ward"] == "east", "yes")
    found = shiftzoo.train(rows, model="ridge", log_dir="leaning", **ROLES).evaluate(new)
    assert changes(found) == {column: "distribution"}
    assert words in found["drift"][0]["changes"][0]["text"]


def test_two_values_that_are_not_0_can_show_another_unit(run):
    found = run.evaluate(clinic(20, 1).assign(cost=[0] * 18 + [90_000, 200_000]))
    assert changes(found) == {"cost": "unit"}


def test_drifted_columns_are_ranked_by_reliance_even_if_they_are_now_constant(run):
    found = run.evaluate(clinic(300, 1).assign(dose=0.5, age=lambda it: it["age"] * 12))
    assert found["drifted"] == ["dose", "age"]
    assert found["drift"][0]["reliance"] > 0.6


def test_fail_on_drift_exits_with_1_and_names_the_columns(run, said):
    clinic(200, 1).to_csv("usual.csv", index=False)
    clinic(200, 1).assign(age=lambda it: it["age"] * 12).to_csv("months.csv", index=False)
    assert "No input has drifted" in said("evaluate run usual.csv --fail_on_drift")
    assert "Drift in: age\n" in said("evaluate run months.csv --fail_on_drift", 1)
    assert "another unit" in Path("evaluation.html").read_text()
    assert json.loads(said("evaluate run months.csv --json"))["drifted"] == ["age"]


def test_a_column_that_names_the_domain_and_a_later_date_are_no_drift():
    def rows(seed, sites, start):
        frame = clinic(400, seed, sites=sites)
        return frame.assign(town=frame["site"] + "ton", day=pd.date_range(start, periods=400).astype(str))

    run = shiftzoo.train(rows(0, "ABC", "2020"), model="ridge", log_dir="run", **ROLES)
    found = run.evaluate(rows(1, "D", "2024"))
    assert found["drifted"] == []
    assert {it["column"] for it in found["drift"] if it["size"] == 1} == {"town", "day"}


def test_by_period_a_late_change_shows_that_the_whole_hides(run):
    new = clinic(1200, 1).assign(day=np.repeat([f"2025-{month:02}-15" for month in range(1, 13)], 100))
    new.loc[1100:, "ill"] = np.where(new["dose"][1100:] > 0, "no", "yes")
    new.loc[1100:, "dose"] += 1.5
    found, right = run.evaluate(new, time="day", output="page.html"), run.predict(new)["prediction"] == new["ill"]
    assert [it["score"] for it in found["periods"]] == pytest.approx(right.groupby(new["day"]).mean().tolist())
    assert [it["drifted"] for it in found["periods"]] == [[]] * 11 + [["dose"]]
    assert (changes(found), found["drifted"]) == ({}, ["dose"])
    assert {it["since"] for it in found["alarms"] if it["where"]} == {"2025-12-15"}
    assert "2025-12-15" in found["verdict"][1]

    new.loc[:1, "day"] = ["2026-01-01", None]  # a period that has only just begun, and a row in none
    found = run.evaluate(new, time="day")
    assert (found["periods"][-1]["rows"], found["drifted"]) == (1, ["dose"])
    assert (sum(it["rows"] for it in found["periods"]), found["notes"][0]) == (
        1199,
        "1 rows have no time, and are in no period.",
    )


def test_the_periods_that_were_trained_on_raise_no_alarm_for_differing_among_themselves():
    def rows(seed, first_year):
        frame = clinic(1500, seed).assign(year=first_year + np.arange(1500) // 300)
        return frame.assign(dose=frame["dose"] + 0.3 * (frame["year"] - 2000))

    run = shiftzoo.train(
        rows(0, 2000), model="ridge", time="year", val_at_random=True, test_share=0, log_dir="run", **ROLES
    )
    assert run.evaluate(rows(1, 2000))["drifted"] == []
    assert run.evaluate(rows(1, 2010))["drifted"] == ["dose"]


def test_with_the_source_it_tells_harder_inputs_from_a_changed_relation(run):
    harder = run.evaluate(clinic(3000, 1, dose_spread=0.4), source="source.csv")["why"]
    assert harder["inputs"][0] > 0.7 * harder["total"][0] > 0

    new = clinic(3000, 1)
    new["ill"] = new["ill"].mask(new["ward"] == "west", new["ill"].map({"yes": "no", "no": "yes"}))
    found = run.evaluate(new, source="source.csv", output="page.html")
    assert found["why"]["relation"][0] > 0.9 * found["why"]["total"][0] > 0
    assert found["why"]["total"][0] == pytest.approx(found["held_out"]["score"] - found["score"])
    assert found["region"]["rule"] == "ward is 'west'"
    assert found["region"]["inside"] > 0.7 > 0.3 > found["region"]["in_source"]
    assert Path("page.html").read_text().count("data:image/svg") == 4


def test_the_source_is_known_in_any_order_and_other_data_is_refused(run):
    new, source = clinic(300, 1), pd.read_csv("source.csv")
    shuffled = run.evaluate(new, source=source.sample(frac=1, random_state=0)[source.columns[::-1]])
    assert shuffled["why"] == run.evaluate(new, source="source.csv")["why"]
    with pytest.raises(shiftzoo.UserError, match="does not hold the rows"):
        run.evaluate(new, source=clinic(500, 7))
    with pytest.warns(match="learned from 1,100 of the labelled rows"):
        assert "learned from 1,100 of the labelled rows" in run.evaluate(source)["warnings"][0]


def test_the_result_does_not_depend_on_how_the_rows_are_cut_into_files(run, monkeypatch):
    new = clinic(900, 1, sites="DE").assign(age=lambda it: it["age"] + 8)
    new.to_csv("whole.csv", index=False)
    Path("parts").mkdir()
    for k in range(3):
        new[300 * k : 300 * (k + 1)].to_csv(f"parts/{k}.csv", index=False, sep=",;\t"[k])
    for name in ("MOST_SAMPLED", "FEWEST_SAMPLED"):
        monkeypatch.setattr(observed, name, 250)
    whole, parts = (run.evaluate(it, source="source.csv") | {"input": None} for it in ("whole.csv", "parts"))
    assert whole["sampled_rows"] == 250
    assert "name them by date" in parts["notes"].pop()
    assert whole == parts


def test_a_run_holds_no_row_and_no_trace_of_test_labels():
    rows = clinic(400, 0, sites="ABCD")
    for name in ("run", "other"):
        shiftzoo.train(rows, model="ridge", test_domains=["D"], log_dir=name, **ROLES)
        rows["ill"] = rows["ill"].mask(rows["site"] == "D", rows["ill"].to_numpy()[::-1])
    assert Path("run/reference.safetensors").read_bytes() == Path("other/reference.safetensors").read_bytes()
    dose = next(it for it in load_checkpoint(Path("run/reference.safetensors"))["summaries"] if it["column"] == "dose")
    assert dose["distribution"].shape == (3, 51)
    assert (np.diff(dose["distribution"]) > 0).all()


def test_a_stored_summary_has_only_the_keys_of_its_kind(run):
    keys = {it["kind"]: " ".join(it) for it in load_checkpoint(Path("run/reference.safetensors"))["summaries"]}
    assert keys == {
        "number": "column kind n mean std gaps distribution magnitudes n_nonzero names_domain extremes",
        "category": "column kind n categories gaps shares unseen names_domain extremes",
    }


def test_the_digests_rule_never_changes():
    """Worked out with Python's integers."""
    import hashlib
    import struct

    def part(purpose, values):
        factors = struct.unpack(f"<{len(values)}Q", hashlib.shake_256(purpose).digest(8 * len(values)))
        return sum(
            (factor | 1) * struct.unpack("I", struct.pack("f", it))[0]
            for factor, it in zip(factors, values, strict=True)
        )

    found = row_digests(Rows.of_inputs(np.float32([[1.5, -2.0, -0.0]])), np.array([3]))
    assert int(found[0]) % 2**64 == (part(b"inputs 0", [1.5, -2, 0]) + part(b"labels", [3])) % 2**64


@given(st.lists(st.tuples(*[st.sampled_from([-2.0, -1.0, 0.0, 0.5, 1.0, 2.0])] * 3, st.integers(0, 2)), min_size=1))
def test_rows_share_a_digest_only_if_they_are_equal(rows):
    table = np.array(rows)
    digests = row_digests(Rows.of_inputs(table[:, :3]), table[:, 3].astype(int)).tolist()
    assert len(set(digests)) == len(set(rows)) == len(set(zip(digests, rows, strict=True)))


@pytest.mark.parametrize("spellings", [("YES ", "No"), ("1", "0"), ("1.0", "0.0"), ("true", "False")])
def test_labels_may_be_spelled_otherwise(run, spellings):
    new = clinic(50, 1)
    new.assign(ill=np.where(new["ill"] == "yes", *spellings)).rename(columns={"ill": "Outcome"}).to_csv("new.csv")
    assert run.evaluate("new.csv", target="outcome")["score"] == run.evaluate(new)["score"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("run typo.csv", "line 3: 'maybe' is not one of the model's classes"),
        ("run short.csv", "needs the columns dose"),
        ("run new.csv --target outcome", "--target: the data has no column 'outcome'"),
        ("run new.csv --time ward", "neither a date nor a number"),
        ("run new.csv --report_by sex", "no column 'sex'"),
        ("run new.csv --metric rmse", "does not suit classification"),
        ("run new.csv --source absent.csv", "There is no absent.csv"),
        ("run new.csv --output new.csv", "End the name in .html"),
        ("run new.csv --json --output run/summary.json --overwrite", "a part of a run"),
        ("nowhere new.csv", "There is no run"),
    ],
)
def test_bad_input_gets_one_message_and_no_page(run, command, flags, words):
    new = clinic(30, 1)
    new.to_csv("new.csv", index=False)
    new.drop(columns="dose").to_csv("short.csv", index=False)
    new.assign(ill=["no", "maybe", *new["ill"][2:]]).to_csv("typo.csv", index=False)
    (message,) = command(f"evaluate {flags}", 2).splitlines()
    assert words in message
    assert not Path("evaluation.html").exists()


@pytest.mark.parametrize(("name", "flags"), [("evaluation.html", ""), ("e.json", "--json --output e.json --overwrite")])
def test_only_an_unedited_evaluation_is_replaced(run, command, name, flags):
    clinic(30, 1).drop(columns=["ill", "site"]).to_csv("new.csv", index=False)
    for _ in range(2):
        command(f"evaluate run new.csv {flags}")
    for contents in (Path(name).read_bytes() + b"my note", b"mine"):
        Path(name).write_bytes(contents)
        assert "is not replaced" in command(f"evaluate run new.csv {flags}", 2)
        assert Path(name).read_bytes() == contents


def test_users_text_stays_text_in_the_page(run):
    run.evaluate(clinic(60, 1).assign(site="<script>$x$", ward="</td><b>"), output="page.html")
    page = Path("page.html").read_text()
    assert "&lt;script&gt;" in page
    assert "&lt;/td&gt;&lt;b&gt;" in page
    assert not any(it in page for it in ("<script", "<b>", "://"))


def test_weights_count_in_a_regressions_scores():
    def rows(seed):
        return clinic(300, seed).assign(stay=lambda it: it["dose"] ** 2 + it["age"] / 10, w=np.arange(300) % 3)

    run = shiftzoo.train(rows(0), target="stay", weight="w", model="boosting", log_dir="run", quiet=True)
    new = rows(1)
    expected = metrics.root_mean_squared_error(new["stay"], run.predict(new)["prediction"], sample_weight=new["w"])
    assert run.evaluate(new, output="page.html")["score"] == pytest.approx(expected)
    found = run.evaluate(new.drop(columns="stay"), output="page.html")
    assert found["estimate"] == pytest.approx(expected, rel=0.6)


def test_several_labels_with_gaps():
    def rows(seed):
        return clinic(200, seed).assign(old=lambda it: (it["age"] > 50).astype(float).mask(np.arange(200) % 4 == 0))

    run = shiftzoo.train(rows(0), labels=["ill", "old"], n_epochs=3, log_dir="run", quiet=True)
    found, decided = run.evaluate(new := rows(1), source=rows(0), output="page.html"), run.predict(new)
    known = new["old"].notna()
    assert (
        found["confusion"]["old"]["counts"]
        == metrics.confusion_matrix(new["old"][known], decided["prediction_old"][known]).tolist()
    )
    assert run.evaluate(new.drop(columns=["ill", "old"]))["estimate"] == found["held_out"]["score"]


def test_images_are_labelled_by_their_folders_and_drift_in_their_features(train, monkeypatch):
    write_images(per_class=24)
    train("--dataset pictures --test_domains night --model cnn --target_resolution 8 --n_epochs 2 --val_share 0.35")
    monkeypatch.setattr(new_rows, "ROWS_AT_ONCE", 30)
    run = shiftzoo.load_run("run")
    found = run.evaluate("pictures/night", source="pictures")
    assert (found["labelled"], found["drifted"]) == (48, [])
    assert found["score"] == pytest.approx(run.summary["splits"]["test"]["acc_avg"])
    assert "domain = night" in [it["group"] for it in run.evaluate("pictures")["groups"]]
    Path("dark").mkdir()
    for k, path in enumerate(Path("pictures/night").rglob("*.*")):
        Image.fromarray(np.array(Image.open(path)) // 4).save(f"dark/{k}.png")
    found = run.evaluate("dark")
    assert (found["labelled"], found["drifted"]) == (0, ["features"])


def test_text_drifts_in_its_words(train):
    write_reviews()
    train("--dataset reviews.csv --target mood --domain shop --model ridge")
    Path("other.txt").write_text("".join(f"wholly different words {i}\n" for i in range(90)))
    run = shiftzoo.load_run("run")
    assert (run.evaluate("reviews.csv")["drifted"], run.evaluate("other.txt")["drifted"]) == ([], ["review"])


def test_arrays_and_torch_datasets():
    x = np.random.default_rng(0).normal(size=(600, 3)).astype(np.float32)
    y, moved = (x[:, 0] > 0).astype(int), x[400:] + np.float32([1, 0, 0])
    run = shiftzoo.train(x[:400], y[:400], model="ridge", log_dir="run", quiet=True)
    found = run.evaluate(moved, y[400:], groups=np.arange(200) % 2, source=x[:400], source_y=y[:400])
    assert found["score"] == (run.predict(moved)["prediction"] == y[400:]).mean()
    assert (found["drifted"], found["why"]["loss"]) == (["input 0"], "error rate")
    np.save("moved.npy", moved)
    assert run.evaluate("moved.npy")["drift"] == found["drift"]

    items = [
        torch.utils.data.TensorDataset(torch.tensor(x[it]), torch.tensor(y[it]))
        for it in np.split(np.arange(600), [400])
    ]
    run = shiftzoo.train(items[0], n_epochs=2, log_dir="items", quiet=True)
    found = run.evaluate(items[1], source=items[0])
    assert found["score"] == (run.predict(items[1])["prediction"] == y[400:]).mean()
    assert (found["drifted"], found["why"]["loss"]) == ([], "error rate")


def test_a_run_of_the_first_format_gets_what_its_files_allow(capsys):
    shutil.copytree(ROOT / "tests/stored_runs/format_1", ".", dirs_exist_ok=True)
    run, rows = shiftzoo.load_run("run"), pd.read_csv("patients.csv")
    months = rows.assign(age=rows["age"] * 12, ward=rows["ward"].mask(np.arange(len(rows)) % 4 == 0, "attic"))
    assert run.evaluate(rows)["drifted"] == []
    found = run.evaluate(months)
    assert changes(found) == {"age": "unit", "ward": "unseen"}
    assert found["held_out"]["score"] == pytest.approx(run.summary["splits"]["val"]["acc_avg"])
    assert "pass --source" in found["notes"][-1]
    assert "quartiles" in json.dumps(run.evaluate(months, source="patients.csv")["drift"])
    with pytest.raises(shiftzoo.UserError, match="does not hold the rows"):
        run.evaluate(months, source=rows[::-1])
    assert main(["predict", "run", "patients.csv", "--coverage", "0.8"]) == 0
    assert "no guarantee" in capsys.readouterr().out


def test_a_run_without_any_summary_says_so_and_cannot_pass_for_free_of_drift(train, command):
    write_images()
    train("--dataset pictures --model cnn --target_resolution 8 --n_epochs 1 --save_pred false")
    Path("run/reference.safetensors").unlink()
    assert "drift is not judged" in shiftzoo.load_run("run").evaluate("pictures/day")["notes"][-1]
    assert "cannot judge" in command("evaluate run pictures/day --fail_on_drift", 2)
    assert "has kept none" in command("predict run pictures/day --coverage 0.9", 2)
