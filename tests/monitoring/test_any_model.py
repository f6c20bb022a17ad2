"""A table of past predictions in place of a run."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import shiftzoo
from helpers import clinic
from monitored import ROLES, scored
from shiftzoo.runs.checkpoint import load_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
FLAGS = "--target ill --prediction risk --domain site"


@pytest.fixture
def past():
    return scored(1500, 0, "ABC")


def test_a_scikit_learn_model_is_evaluated_corrected_and_given_sets(said):
    old, new, inputs = clinic(1500, 0, "ABC"), clinic(2300, 1, offset=2.5), ["age", "dose"]
    model = LogisticRegression().fit(old[inputs], old["ill"])
    folds = {"groups": old["site"], "cv": LeaveOneGroupOut(), "method": "predict_proba"}
    old.assign(risk=cross_val_predict(model, old[inputs], old["ill"], **folds)[:, 1]).to_csv("past.csv", index=False)
    new["risk"] = model.predict_proba(new[inputs])[:, 1]
    labelled, later = new[:300], new[300:]
    labelled.to_csv("labelled.csv", index=False)
    later.drop(columns="ill").to_csv("later.csv", index=False)

    found = json.loads(said(f"evaluate past.csv labelled.csv {FLAGS} --json"))
    assert found["score"] == pytest.approx(model.score(labelled[inputs], labelled["ill"]))
    others = {it["metric"]: it["score"] for it in found["other_scores"]}
    assert others["AUROC"] == pytest.approx(metrics.roc_auc_score(labelled["ill"], labelled["risk"]))
    assert (found["action"], found["why"]["relation"][0] > 0) == ("adapt", True)
    assert "Nothing to do" in said(f"evaluate past.csv later.csv {FLAGS} --fail_on_drift")

    said(f"adapt past.csv labelled.csv {FLAGS} --log_dir corrected")
    said("predict corrected later.csv --coverage 0.9")
    predicted, is_ill = pd.read_csv("predictions.csv"), later["ill"].to_numpy() == "yes"
    assert np.abs(predicted["prob_yes"] - special.expit(3 * later["dose"].to_numpy() + 2.5)).mean() < 0.04
    assert np.where(is_ill, predicted["in_set_yes"], predicted["in_set_no"]).mean() == pytest.approx(0.9, abs=0.04)
    gain = metrics.brier_score_loss(is_ill, later["risk"]) - metrics.brier_score_loss(is_ill, predicted["prob_yes"])
    assert 0.05 < found["adapting"]["gains"][1]["low"] < gain < found["adapting"]["gains"][1]["high"]
    assert shiftzoo.evaluate("corrected", later, fail_on_drop=True)["action"] == "nothing"


def test_numbers_keep_their_digits_and_get_intervals():
    def houses(n, seed, sites, offset=0):
        rows = clinic(n, seed, sites).drop(columns="ill").assign(guess=lambda it: 5e8 + 1000 * it["dose"])
        return rows.assign(price=rows["guess"] + offset + np.random.default_rng(seed + 9).normal(0, 300, n))

    old, new, roles = houses(900, 0, "ABC"), houses(1200, 1, "D", 2000), {"target": "price", "prediction": "guess"}
    found = shiftzoo.evaluate(old, new, domain="site", **roles)
    assert found["score"] == pytest.approx(metrics.root_mean_squared_error(new["price"], new["guess"]), rel=1e-6)
    assert (found["action"], found["alarms"][0]["kind"]) == ("adapt", "score")
    run = shiftzoo.adapt(old, new[:200], log_dir="run", quiet=True, **roles)
    ends = run.predict(new[200:], coverage=0.9)
    assert new["price"][200:].between(ends["lower"], ends["upper"]).mean() == pytest.approx(0.9, abs=0.05)
    assert (ends["upper"] - ends["lower"]).mean() == pytest.approx(2 * 1.645 * 300, rel=0.2)


@pytest.mark.parametrize("names", ["prob_{}", "P({})", "{}", "score {}"])
def test_each_class_gets_the_column_that_is_named_for_it(names):
    rng, classes = np.random.default_rng(0), np.array(["cat", "wild cat", "dog"])
    p = rng.dirichlet([0.5] * 3, 900)
    rows = pd.DataFrame(p, columns=list(map(names.format, classes)))
    rows["animal"] = classes[(p.cumsum(1) < rng.random((900, 1))).sum(1)]
    found = shiftzoo.evaluate(rows[:600], rows[600:], target="animal", prediction=list(rows)[:3][::-1])
    assert found["score"] == pytest.approx((classes[p.argmax(1)] == rows["animal"])[600:].mean())


@pytest.mark.parametrize("names", ["prob_{}", "P({})", "{}"])
def test_the_past_rows_may_lack_a_rare_class(names, command):
    rng, classes = np.random.default_rng(0), np.array(["cat", "dog", "lynx"])
    p = rng.dirichlet([1, 1, 0.1], 900)
    rows = pd.DataFrame(p, columns=list(map(names.format, classes)))
    roles = {"target": "animal", "prediction": list(rows)}
    rows["animal"] = classes[(p.cumsum(1) < rng.random((900, 1))).sum(1)]
    past, new = rows[:600].query("animal != 'lynx'"), rows[600:]
    found = shiftzoo.evaluate(past, new, output="page.html", **roles)
    assert found["score"] == pytest.approx((classes[p.argmax(1)] == rows["animal"])[600:].mean())
    assert shiftzoo.evaluate(past, output="past.html", **roles)["verdict"]
    assert "lynx" in set(shiftzoo.adapt(past, new, log_dir="run", quiet=True, **roles).predict(new)["prediction"])


def test_one_column_is_of_the_class_that_it_or_the_user_names(past):
    new, roles = scored(300, 1), {"target": "ill"}
    expected = shiftzoo.evaluate(past, new, prediction="risk", **roles)["score"]
    turned = [rows.assign(risk=1 - rows["risk"], prob_no=1 - rows["risk"]) for rows in (past, new)]
    assert shiftzoo.evaluate(*turned, prediction="prob_no", **roles)["score"] == expected
    assert shiftzoo.evaluate(*turned, prediction="risk", positive="no", **roles)["score"] == expected
    found = shiftzoo.evaluate(*turned, prediction="risk", **roles)
    assert (found["score"], found["positive"]) == (expected, "no")
    weak = past.assign(risk=special.expit(past["age"] / 10 - 5 - past["dose"] / 4))
    with pytest.raises(shiftzoo.UserError, match="a little lower for the rows of 'yes'"):
        shiftzoo.evaluate(weak, prediction="risk", **roles)
    assert shiftzoo.evaluate(weak, prediction="risk", positive="yes", **roles)["found"]["verdict"]["kind"] == "none"


def test_a_name_that_ends_like_a_class_does_not_reverse_the_probabilities(past):
    rows = past.assign(ill=1 * (past["ill"] == "yes")).rename(columns={"risk": "risk_day0"})
    assert shiftzoo.evaluate(rows, target="ill", prediction="risk_day0")["found"]["positive"] == "1"
    with pytest.raises(shiftzoo.UserError, match="far lower for the rows of '0'"):
        shiftzoo.evaluate(rows, target="ill", prediction="risk_day0", positive="0")


def test_a_constant_is_no_better_than_a_constant(past):
    assert shiftzoo.evaluate(past.assign(risk=0.3), **ROLES)["found"]["verdict"]["kind"] == "none"


def test_new_probabilities_must_add_up_too(past):
    rows = past.assign(yes=past["risk"], no=1 - past["risk"])
    with pytest.raises(shiftzoo.UserError, match="add up to 0, and not to 1"):
        shiftzoo.evaluate(rows, rows.assign(yes=0, no=0), target="ill", prediction=["yes", "no"])


def test_a_corrected_count_is_not_negative():
    def rows(seed, fall):
        found = clinic(600, seed).drop(columns="ill").assign(guess=lambda it: 30 * np.exp(it["dose"]))
        return found.assign(rides=(found["guess"] - fall + found["age"] / 10).clip(lower=0))

    run = shiftzoo.adapt(rows(0, 0), rows(1, 30), target="rides", prediction="guess", log_dir="run", quiet=True)
    assert run.predict(rows(2, 30).assign(guess=0))["prediction"].min() == pytest.approx(0, abs=1e-9)


def test_what_needs_the_model_itself_is_refused(past, command):
    Path("past").mkdir()
    past.to_csv("past/old.csv", index=False)
    scored(100, 1).to_csv("new.csv", index=False)
    assert "Choose another --log_dir" in command(f"adapt past new.csv {FLAGS} --log_dir past", 2)
    command(f"adapt past new.csv {FLAGS} --log_dir run")
    assert "needs the model itself" in command("predict run new.csv --explain 2", 2)
    assert "has no export" in command("export run --format safetensors", 2)


def test_past_predictions_alone_get_the_page_of_fit(past, said):
    past.assign(site=past["site"].replace("A", "<b>A")).to_csv("past.csv", index=False)
    for _ in range(2):
        assert "This model beats a constant" in said(f"evaluate past.csv {FLAGS}")
    page = Path("evaluation.html").read_text()
    assert all(it in page for it in ("Choosing a threshold", "calibration slope", "&lt;b&gt;A", "imitate"))
    assert not any(it in page for it in ("blend", "val_pred", "<b>", "levelled"))
    found = shiftzoo.evaluate(past, **ROLES)["found"]
    by_site = {name: metrics.roc_auc_score(it["ill"], it["risk"]) for name, it in past.groupby("site")}
    assert {name: it["discrimination"][0] for name, it in found["validation"]["parts"].items()} == pytest.approx(
        by_site
    )
    assert (found["columns"][0]["column"], len(found["columns"])) == ("dose", 4)
    expected = shiftzoo.evaluate(past, scored(40_000, 1), **ROLES)["expected"]
    assert [expected["low"], expected["high"]] == pytest.approx(found["interval"], abs=0.01)


def test_the_threshold_in_use_can_be_given(past):
    new = scored(400, 1)
    found = shiftzoo.evaluate(past, new, decide="threshold=0.2", **ROLES)
    assert found["decisions"]["recall"] == pytest.approx(metrics.recall_score(new["ill"] == "yes", new["risk"] > 0.2))
    assert found["held_out_decisions"]["flagged"] == pytest.approx((past["risk"] > 0.2).mean())


def test_a_column_of_the_model_s_decisions_does_not_hide_what_it_leans_on():
    def rows(n, seed, sites, shift=0):
        found = clinic(n, seed, sites).assign(age=lambda it: it["age"] + shift)
        risk = special.expit(3 * found["dose"] + (found["age"] - 50) / 5)
        return found.assign(risk=risk, other=1 - risk, flagged=risk > 0.5)

    found = shiftzoo.evaluate(rows(1500, 0, "ABC"), rows(400, 1, "D", shift=15), **ROLES)
    reliance = {it["column"]: it["reliance"] for it in found["drift"]}
    assert (reliance["other"], reliance["flagged"], reliance["dose"] > reliance["age"] > 0.3) == (None, None, True)
    assert "age" in found["drifted"]


def test_a_renamed_input_is_named(past):
    with pytest.warns(match="no column 'age' in the DataFrame.*another name: years"):
        found = shiftzoo.evaluate(past, scored(200, 1).rename(columns={"age": "years"}), **ROLES)
    assert (found["action"], found["drifted"]) == ("mend", ["age"])


def test_it_needs_no_inputs_and_passes_over_ids_and_images(past):
    few = ["ill", "risk"]
    assert shiftzoo.evaluate(past[few], scored(200, 1)[few], target="ill", prediction="risk")["action"] == "nothing"
    more = past.assign(patient_id=np.arange(1500), scan=[f"{k % 9}.png" for k in range(1500)])
    found = shiftzoo.evaluate(more, scored(200, 1), **ROLES)
    assert ({it["column"] for it in found["drift"]}, found["alarms"]) == ({"age", "dose", "cost", "ward"}, [])


def test_an_adapted_run_holds_no_past_row(past):
    shiftzoo.adapt(past, scored(100, 1), log_dir="run", quiet=True, **ROLES)
    assert len(load_checkpoint(Path("run/reference.safetensors"))["held_out"]["y"]) == 100


def test_predictions_of_training_rows_are_suspected(past):
    with pytest.warns(match="nearly perfect"):
        shiftzoo.evaluate(past.assign(risk=(past["ill"] == "yes") * 0.9 + past["risk"] / 20), **ROLES)


BAD = {
    "past.csv new.csv --target ill": "with --prediction",
    "past.csv new.csv --prediction risk": "with --target",
    "past.csv new.csv --target ill --prediction rsik": "no column 'rsik'",
    "past.csv new.csv --target ill --prediction ill": "both name the column 'ill'",
    "past.csv new.csv --target ill --prediction ward": "holds no numbers",
    "past.csv new.csv --target ill --prediction age": "is no probability",
    "past.csv new.csv --target ill --prediction risk risk": "names a column twice",
    "past.csv new.csv --target ill --prediction risk twin": "do not say which class",
    "past.csv new.csv --target ill --prediction prob_yes prob_no": "add up to",
    "past.csv new.csv --target ward --prediction risk": "has the 3 classes",
    "past.csv new.csv --target grade --prediction guess": "seems to hold the predicted class",
    f"past.csv gap.csv {FLAGS}": "line 3: '' is missing, but every row needs a prediction",
    f"past.csv bare.csv {FLAGS}": "needs the columns risk",
    f"past.csv new.csv {FLAGS} --source past.csv": "Leave out --source",
    f"past.csv {FLAGS} --fail_on_drop": "An alarm judges new rows",
    f"absent.csv new.csv {FLAGS}": "There is no table at absent.csv",
}


@pytest.mark.parametrize("flags", BAD)
def test_bad_input_gets_one_message(flags, command):
    rows = scored(300, 0, "AB")
    rows = rows.assign(twin=rows["risk"], prob_yes=rows["risk"], prob_no=rows["risk"] ** 2)
    rows = rows.assign(grade=np.arange(300) % 4, guess=np.arange(300) % 3)
    rows.to_csv("past.csv", index=False)
    rows.to_csv("new.csv", index=False)
    rows.drop(columns="risk").to_csv("bare.csv", index=False)
    rows.assign(risk=rows["risk"].mask(rows.index == 1)).to_csv("gap.csv", index=False)
    assert BAD[flags] in command(f"evaluate {flags}", 2).splitlines()[-1]
    assert not Path("evaluation.html").exists()


def test_a_run_refuses_the_flags_of_a_table(past, command):
    shiftzoo.train(past, target="ill", model="ridge", log_dir="run", quiet=True)
    past.to_csv("new.csv", index=False)
    assert "--prediction is for a table of past predictions" in command("evaluate run new.csv --prediction risk", 2)
    assert "Leave out --metric" in command("adapt run new.csv --metric f1 --log_dir other", 2)
    assert "Give the new rows" in command("evaluate run", 2)
