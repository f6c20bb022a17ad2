"""The positive class, and `--decide`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import shiftzoo
from helpers import clinic, read_json
from shiftzoo.data.positive import positive_class
from shiftzoo.evaluation.decision_rule import DecisionRule

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
FIT = "fit --dataset claims.csv --target ill --domain site --models ridge --n_workers 0"


def claims(n, seed, sites="ABC", offset=-5, names=("fraud", "legit")):
    return clinic(n, seed, sites, offset=offset).assign(ill=lambda it: np.where(it.ill == "yes", *names))


def fit(rows, **settings):
    return shiftzoo.fit(rows, target="ill", domain="site", models=["ridge"], n_workers=0, quiet=True, **settings)


@pytest.mark.parametrize(
    ("names", "sizes", "expected"),
    [
        (["fraud", "legit"], [5, 95], "fraud"),
        (["bad", "good"], [70, 30], "good"),
        (["a", "b"], [50, 50], "b"),
        (["No", "Yes"], [5, 95], "Yes"),
        (["0", "1"], [5, 95], "1"),
        (["-1", "1"], [5, 95], "1"),
        (["1", "2"], [95, 5], "2"),
        (["1", "2"], [5, 95], "1"),
        (["Complication", "None"], [95, 5], "Complication"),
        (["negative", "positive"], [5, 95], "positive"),
        (["F", "M"], [5, 95], "F"),
    ],
)
def test_the_positive_class_reads_as_yes_or_is_the_rarer(names, sizes, expected):
    assert names[positive_class(names, sizes)] == expected
    assert [positive_class(names, sizes, name) for name in names] == [0, 1]


@pytest.mark.parametrize(("metric", "title"), [("f1", "F1"), ("average_precision", "average precision")])
def test_fraud_scores_as_yes_does_and_is_named(metric, title):
    named, plain = (
        fit(claims(1500, 0), metric=metric),
        fit(claims(1500, 0, names=("yes", "no")), metric=metric, log_dir="b"),
    )
    # The two are split differently, since their classes sort differently. The score of 'legit' would be over 0.95.
    assert [run.summary["found"]["blend"]["expected"] for run in (named, plain)] == pytest.approx([0.6, 0.6], abs=0.04)
    assert f"The {title} of &#39;fraud&#39; to expect" in Path("model/report.html").read_text()
    new = claims(1000, 1, "D")
    predicted, found = named.predict(new), named.evaluate(new)
    expected = metrics.f1_score(new.ill, predicted.prediction, pos_label="fraud")
    if metric == "average_precision":
        expected = metrics.average_precision_score(new.ill == "fraud", predicted.prob_fraud)
    assert (found["score"], found["metric"], found["positive"]) == (pytest.approx(expected), title, "fraud")
    assert f"The {title} of 'fraud' is" in str(found["verdict"])


def test_the_other_class_can_be_named_for_a_run_and_for_an_estimator():
    rows = claims(600, 0)
    run = shiftzoo.train(rows, target="ill", model="ridge", val_metric="f1", positive="Legit", quiet=True)
    test = run.predictions()
    assert run.summary["splits"]["test"]["f1"] == pytest.approx(
        metrics.f1_score(test.label, test.prediction, pos_label="legit")
    )
    for settings, high in (({}, False), ({"positive": "legit"}, True)):
        model = shiftzoo.AutoShiftClassifier(metric="f1", models=["ridge"], settings=settings)
        assert (model.fit(rows[["dose"]], rows.ill, rows.site).found_["blend"]["expected"] > 0.9) == high


def test_train_names_the_class_that_it_goes_by(said):
    claims(300, 0).to_csv("claims.csv", index=False)
    assert "goes by the F1 of 'fraud'" in said("train --dataset claims.csv --target ill --model ridge --val_metric f1")


def test_a_study_whose_rarer_class_depends_on_the_held_out_domain_asks(command):
    pd.concat([claims(200, 0, "A", -3), claims(200, 1, "B", 3)]).to_csv("claims.csv", index=False)
    study = "compare --dataset claims.csv --target ill --domain site --model ridge --val_metric f1 --dry_run"
    study += " --test_domains A B"
    assert "Name one with --positive" in command(study, 2)
    command(f"{study} --positive fraud")


@pytest.mark.parametrize("names", [("fraud", "legit"), ("yes", "no")])
def test_each_rule_holds_in_a_new_domain_and_stays_until_it_is_changed(names, said):
    claims(6000, 0, names=names).to_csv("claims.csv", index=False)
    new = claims(20_000, 1, "D", names=names)
    is_positive = new.ill == names[0]

    def flagged():
        return shiftzoo.load_run("model").predict(new).prediction == names[0]

    assert re.search("For --decide recall=0.9: held out, it found (89|90|91)% of", said(f"{FIT} --decide recall=0.9"))
    assert flagged()[is_positive].mean() == pytest.approx(0.9, abs=0.045)  # 3 standard errors, on 450 events
    parts = read_json("model/summary.json")["found"]["decisions"]["parts"]
    events = pd.read_csv("claims.csv").query("ill == @names[0]").site.value_counts().to_dict()
    assert {site: own["events"] for site, own in parts.items()} == events
    assert "share flagged" in Path("model/report.html").read_text()
    assert "already complete" in said(FIT)

    said(f"{FIT} --decide precision=0.5")
    assert is_positive[flagged()].mean() == pytest.approx(0.5, abs=0.04)
    said(f"{FIT} --decide cost=10")
    best = 1 / (1 + np.exp(5 - 3 * new.dose)) > 1 / 11  # the rule of one who knows the true probabilities
    costs = [(10 * (is_positive & ~flags) + (flags & ~is_positive)).mean() for flags in (flagged(), best)]
    assert costs[0] < 1.08 * costs[1]
    said(f"{FIT} --decide none")
    assert read_json("model/summary.json")["found"]["decision_weights"] is None


def test_a_model_that_never_flags_says_so(said):
    claims(1500, 0).assign(dose=np.random.default_rng(7).normal(size=1500)).to_csv("claims.csv", index=False)
    assert "It never predicted 'fraud' when held out" in said(FIT)


def test_adapting_keeps_the_rule():
    run, new = fit(claims(3000, 0), decide="recall=0.8"), claims(10_000, 2, "D", offset=-1)
    adapted = run.adapt(claims(600, 1, "D", offset=-1), log_dir="adapted", quiet=True)
    before, after = ((own.predict(new).prediction == "fraud")[new.ill == "fraud"].mean() for own in (run, adapted))
    assert before < 0.6
    assert after == pytest.approx(0.8, abs=0.06)
    assert adapted.summary["found"]["decisions"]["after"]["recall"] == pytest.approx(0.8, abs=0.03)


def test_a_fit_takes_another_positive_class_without_training_again():
    assert fit(claims(600, 0), metric="f1").summary["found"]["title"] == "F1 of 'fraud'"
    trials = Path("model/study/histories.parquet").read_bytes()
    assert fit(claims(600, 0), positive="legit").summary["found"]["title"] == "F1 of 'legit'"
    assert Path("model/study/histories.parquet").read_bytes() == trials


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--decide recall=80", "must lie in (0, 1]"),
        ("--decide 0.3", "takes recall=0.8"),
        ("--decide cost=0", "must lie in"),
        ("--decide recall=0.8 --target age", "between two classes"),
        ("--positive frod", "Did you mean 'fraud'"),
        ("--positive east --target ward", "does not have two"),
    ],
)
def test_bad_input_gets_one_message_and_no_folder(flags, words, command):
    claims(300, 0).to_csv("claims.csv", index=False)
    assert words in command(f"{FIT} {flags}", 2)
    assert not Path("model").exists()


@given(st.sampled_from(["recall", "Precision", " cost ", "x", ""]), st.text("=0123456789.e-naif ", max_size=6))
def test_any_text_is_a_rule_or_is_refused(kind, rest):
    try:
        rule = DecisionRule.parsed(kind + rest)
    except shiftzoo.UserError:
        return
    assert 0 < rule.value < np.inf
    assert DecisionRule.parsed(f"{rule.kind}={rule.value}") == rule


def test_a_rule_does_not_change_a_score_of_probabilities():
    rows = claims(900, 0, offset=-3)
    plain = fit(rows, metric="log_loss").summary["found"]["blend"]
    assert fit(rows, metric="log_loss", decide="recall=0.9").summary["found"]["blend"] == plain
