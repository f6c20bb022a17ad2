"""The figures and the words of `fit`'s page."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import shiftzoo
from helpers import clinic
from shiftzoo.data.dataset import TargetScale
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Classes, Number
from shiftzoo.evaluation.validation import validation_of

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def risks(p, y, weights=None, units=None):
    weights = np.ones(len(p)) if weights is None else weights
    return Outcomes(Classes(["no", "yes"]), np.column_stack([1 - p, p]), 1 * y, weights, units=units)


def numbers(predicted, y):
    return Outcomes(Number(TargetScale(y, 0, 1)), predicted, y, np.ones(len(y)))


def fit(rows, target="ill", **settings):
    usual = {"domain": "site", "models": ["ridge"], "n_workers": 0, "quiet": True, "overwrite": True}
    run = shiftzoo.fit(rows, target=target, **usual | settings)
    return run, run.summary["found"], " ".join(html.unescape(Path("model/report.html").read_text()).split())


def verdicts(page):
    return [part.partition("</p>")[0] for part in page.split('<p class="verdict">')[1:]]


def test_the_figures_are_those_of_other_libraries():
    rng = np.random.default_rng(0)
    odds, weights = rng.normal(-2, 1.5, 500).round(1), rng.uniform(0.2, 3, 500)
    p, y = special.expit(odds), rng.random(500) < special.expit(0.6 * odds)
    found = validation_of(risks(p, y, weights))
    slope = LogisticRegression(C=1e12, tol=1e-10).fit(odds[:, None], y, weights).coef_[0, 0]
    expected = [metrics.roc_auc_score(y, p, sample_weight=weights), slope, weights @ y / (weights @ p)]
    assert [found.discrimination.value, found.slope.value, found.level.value] == pytest.approx(expected, abs=1e-5)
    assert (found.rows, found.events) == (500, y.sum())

    y = 2 * odds + rng.normal(size=500)
    found, line = validation_of(numbers(odds, y), is_ratio=False), stats.linregress(odds, y)
    assert (found.discrimination.value, found.slope.value) == pytest.approx((line.rvalue, line.slope))
    assert found.level[1:] == pytest.approx(tuple(stats.ttest_1samp(y - odds, 0).confidence_interval()))

    p, y = rng.dirichlet([1, 1, 1], 300), rng.integers(3, size=300)
    found = validation_of(Outcomes(Classes(list("abc")), p, y, np.ones(300)))
    assert found.discrimination.value == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr"))


@pytest.mark.parametrize(("n_units", "copies"), [(150, 1), (1000, 1), (150, 5)])
def test_the_intervals_cover_with_few_events_and_with_units(n_units, copies):
    rng = np.random.default_rng(0)

    def drawn(n, copies):
        p = special.expit(rng.normal(-3, 1, n))
        y = rng.random(n) < p
        return validation_of(risks(p.repeat(copies), y.repeat(copies), units=np.arange(n).repeat(copies)))

    truths = {"discrimination": drawn(300_000, 1).discrimination.value, "slope": 1, "level": 1}
    each = [drawn(n_units, copies) for _ in range(400)]
    for name, truth in truths.items():
        _, low, high = np.array([getattr(found, name) for found in each]).T
        is_given = ~np.isnan(low)
        assert is_given.mean() > 0.9
        assert 0.92 <= ((low <= truth) & (truth <= high))[is_given].mean() <= 0.995, name


def test_a_domain_without_events_or_with_a_constant_prediction_has_no_such_figure():
    found = validation_of(risks(np.linspace(0.1, 0.2, 30), np.zeros(30, bool)))
    assert found.level == pytest.approx((0, 0, -np.log(0.025) / 4.5))  # the rate at which no event has a 2.5% chance
    assert np.isnan([*found.discrimination, *found.slope]).all()
    found = validation_of(numbers(np.full(30, 2.0), np.arange(30.0)))
    assert np.isnan([*found.discrimination, *found.slope]).all()
    assert found.level.value == pytest.approx(7.25)


def test_each_domain_s_and_group_s_figures_are_those_of_its_held_out_predictions():
    rows = pd.concat([clinic(500, 0, "AB", offset=-2), clinic(400, 1, "C", offset=0.5)], ignore_index=True)
    run, found, page = fit(rows, report_by=["ward"])
    held_out = run.predictions("val").join(rows, on="row_id")
    for name, own in [*held_out.groupby("site"), *held_out.groupby("ward")]:
        figures = found["validation"]["parts"].get(name) or found["validation"]["groups"][f"ward = {name}"]
        assert (figures["rows"], figures["events"]) == (len(own), (own.ill == "yes").sum())
        assert figures["discrimination"][0] == pytest.approx(metrics.roc_auc_score(own.ill, own.prob_yes), abs=1e-6)
        assert figures["level"][0] == pytest.approx(figures["events"] / own.prob_yes.sum(), abs=1e-6)
    assert "beats a constant" in verdicts(page)[0]
    assert "its level was far off" in verdicts(page)[0]
    assert verdicts(page)[1].startswith("The accuracy to expect")
    assert page.count("<img") == 3
    assert "study/" not in page  # whose members are no whole models


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("target", ["ill", "age"])
def test_a_model_of_noise_is_called_no_better_than_the_constant_first(target, seed):
    rows = clinic(600, seed, "ABC")
    _, _, page = fit(rows.drop(columns="dose"), target, models=["extra_trees"])
    assert verdicts(page)[0].startswith("This model is not clearly better than a constant")
    assert "Choosing a threshold" not in page
    assert "leave it out of the data" not in page
    assert "effects of its main inputs" not in page


def test_a_leak_comes_first_and_is_not_to_be_deployed():
    rows = clinic(400, 0, "ABC")
    first, second, _ = verdicts(fit(rows.assign(drug=rows.ill.map({"yes": "given", "no": "not"})))[2])
    assert first.startswith("The target can be read almost exactly from drug")
    assert re.search(r"The AUROC is then about 0.9\d", first)
    assert second.startswith("Do not deploy")


def test_with_a_rare_class_the_ranking_leads_and_the_table_s_thresholds_do_what_it_says():
    rows, new = (clinic(n, n, sites, dose_spread=0.3, offset=-3.3) for n, sites in ((6000, "ABC"), (30_000, "D")))
    run, found, page = fit(rows)
    assert verdicts(page)[1].startswith("The AUROC to expect in a new domain is 0.7")
    assert "says little, since the constant's is 0.9" in verdicts(page)[1]
    assert found["metric"] == "accuracy"
    table = pd.DataFrame(found["thresholds"])
    assert len(table) >= 10
    assert table.threshold.min() < 0.02 < 0.15 < table.threshold.max()
    row = table.iloc[len(table) // 2]
    before = run.predict(new).prob_yes
    run, found, page = fit(rows, decide=f"threshold={row.threshold}", overwrite=False)
    assert "accuracy" not in " ".join(verdicts(page))
    assert f">{row.threshold:g} (in use)<" in page
    held_out = found["decisions"]["all"]
    assert [held_out[name] for name in ("recall", "precision", "flagged")] == pytest.approx(
        [row.recall, row.precision, row.flagged]
    )
    stored = run.predictions("val")
    assert ((stored.prediction == "yes") == (stored.levelled_prob > row.threshold)).all()
    assert (stored.prediction == "yes").mean() == pytest.approx(row.flagged)
    predicted, is_ill = run.predict(new), new.ill == "yes"
    flagged = predicted.prediction == "yes"
    assert (flagged == (before > row.threshold)).all()
    benefit = (flagged & is_ill).mean() - (flagged & ~is_ill).mean() * row.threshold / (1 - row.threshold)
    assert [flagged[is_ill].mean(), 1 - flagged[~is_ill].mean()] == pytest.approx(
        [row.recall, row.specificity], abs=0.06
    )
    assert [1 - is_ill[~flagged].mean(), benefit] == pytest.approx([row.npv, row.net_benefit], abs=0.006)


def test_evaluate_says_first_how_the_rule_held():
    run, new = fit(clinic(900, 0, "ABC", offset=-4), decide="threshold=0.1")[0], clinic(500, 1, offset=-4)
    flagged, found = run.predict(new).prediction, run.evaluate(new)
    recall, precision = (
        score(new.ill, flagged, pos_label="yes") for score in (metrics.recall_score, metrics.precision_score)
    )
    assert found["verdict"][1].endswith(f"its recall is {recall:.3f} and its precision {precision:.3f}.")
    assert found["metric"] == "AUROC"
    assert found["decisions"]["recall"] == pytest.approx(recall)
    stored = run.predictions("val")
    assert (
        f"its recall was {metrics.recall_score(stored.label, stored.prediction, pos_label='yes'):.3f}"
        in found["verdict"][2]
    )


def test_evaluate_follows_the_page_of_a_rare_class_and_keeps_its_json_s_metric():
    rows, new = (clinic(n, n, sites, dose_spread=0.3, offset=-3.3) for n, sites in ((3000, "ABC"), (2000, "D")))
    run, on_page, _ = fit(rows)
    found, predicted = run.evaluate(new), run.predict(new)
    assert found["verdict"][1].startswith(f"The AUROC is {metrics.roc_auc_score(new.ill, predicted.prob_yes):.3f} (")
    assert found["verdict"][2].startswith("It lies within the 90% interval to expect")
    assert (found["metric"], found["score"]) == ("accuracy", pytest.approx((predicted.prediction == new.ill).mean()))
    assert {own["column"]: own["reliance"] for own in found["drift"]} == {
        own["column"]: own["reliance"] for own in on_page["columns"]
    }
    shuffled = run.evaluate(new.assign(ill=np.random.default_rng(0).permutation(new.ill)))
    assert shuffled["verdict"][1].startswith("The model has lost its signal: the AUROC")
    assert shuffled["verdict"][3].startswith("It lies below the 90% interval")
    assert run.adapt(new[:500], log_dir="adapted", quiet=True).evaluate(new[500:])["verdict"][1].startswith("The AUROC")
    common = clinic(800, 3, "D")
    adapted = run.adapt(common[:400], log_dir="common", quiet=True)
    assert adapted.evaluate(common[400:])["verdict"][1].startswith("The accuracy")
    assert run.evaluate(new, metric="accuracy")["verdict"][1].startswith("The accuracy")


@pytest.mark.parametrize("case", ["some tiny domains", "only tiny domains", "time"])
def test_evaluate_expects_of_many_rows_what_the_page_does(case):
    rows, settings = clinic(1500, 0, "ABC"), {"metric": "auroc"}
    if case == "time":
        rows, settings = rows.assign(day=np.arange(1500)), settings | {"time": "day", "domain": None}
    else:  # whose rows rank far worse among themselves than all together
        tiny = rows.index < (250 if case == "some tiny domains" else 1500)
        rows.loc[tiny, "site"] = pd.qcut(rows.dose[tiny].rank(method="first"), tiny.sum() // 12, labels=False).map(
            "s{}".format
        )
    run, found, page = fit(rows, **settings)
    new = clinic(40_000, 1, "DE").assign(day=2000)
    evaluated = run.evaluate(new)
    assert [evaluated["expected"][end] for end in ("low", "high")] == pytest.approx(found["interval"], abs=0.01)
    assert ("over several new domains together" in page) == (case == "only tiny domains")
    if case == "only tiny domains":
        assert evaluated["groups"][0]["expected"]["score"] < 0.55 < 0.7 < evaluated["expected"]["score"]


def test_an_adapted_run_s_files_have_the_decisions_that_it_reports():
    run = fit(clinic(1500, 0, "ABC", offset=-2), decide="recall=0.8")[0]
    adapted = run.adapt(clinic(200, 3, "D", offset=1), log_dir="adapted", quiet=True)
    stored, reported = adapted.predictions("val"), adapted.summary["found"]["decisions"]["after"]
    is_right = stored.label == stored.prediction
    assert is_right.groupby(stored.label).mean().tolist() == pytest.approx(
        [reported["specificity"], reported["recall"]]
    )
    assert adapted.summary["splits"]["val"]["acc_avg"] == pytest.approx(is_right.mean())


def test_adapt_says_how_little_a_few_events_show(said):
    fit(clinic(3000, 0, "ABC", dose_spread=0.3, offset=-3.3), decide="recall=0.8")
    new = clinic(300, 1, "D", dose_spread=0.3, offset=-3.3)
    new.to_csv("new.csv", index=False)
    text, n_events = said("adapt model new.csv --log_dir adapted"), (new.ill == "yes").sum()
    level = n_events / shiftzoo.load_run("model").predict(new).prob_yes.sum()
    assert re.search(rf"observed over expected is {level:.2f} \(.*\). They have {n_events} rows of 'yes'", text)
    assert "too few to rule out a level that is far off" in text
    assert "the recall to come may be from" in text
    assert "accuracy" not in text


def test_a_recall_is_kept_where_the_labels_move_the_level_and_cannot_set_a_threshold():
    run = fit(clinic(1500, 0, "ABC", offset=-2), decide="recall=0.8")[0]
    labelled, new = clinic(400, 3, "D", offset=-5), clinic(20_000, 2, "D", offset=-5)
    adapted = run.adapt(labelled[labelled.ill == "no"][:60], log_dir="adapted", quiet=True)
    before, after = (own.predict(new)[new.ill == "yes"] for own in (run, adapted))
    assert after.prob_yes.mean() < 0.7 * before.prob_yes.mean()
    assert (after.prediction == "yes").mean() == pytest.approx((before.prediction == "yes").mean(), abs=0.1)


def test_rows_of_no_weight_are_no_evidence_of_a_level_or_a_recall(said):
    run = fit(clinic(1500, 0, "ABC").assign(worth=1), weight="worth", decide="cost=5")[0]
    new = clinic(400, 1, "D").assign(worth=1 * (np.arange(400) < 40))
    new.to_csv("new.csv", index=False)
    text, counted = said("adapt model new.csv --log_dir adapted"), new[:40]
    is_ill, flagged = counted.ill == "yes", run.predict(counted).prediction == "yes"
    assert f"They have {is_ill.sum()} rows of 'yes'" in text
    cost = 1000 * (5 * (is_ill & ~flagged) + (flagged & ~is_ill)).mean()
    assert f"for 1,000 rows, in place of {cost:.1f}" in text
    low, high = map(float, re.search(r"may be from (\S+) to (\S+)\.", text).groups())
    assert high - low > 0.15


def test_no_level_is_called_far_off_among_a_thousand_alike_domains():
    run = fit(clinic(6000, 0, "ABC", dose_spread=0.3, offset=-2.7))[0]
    new = clinic(50_000, 1, [f"s{k}" for k in range(1000)], dose_spread=0.3, offset=-2.7)
    assert "far off" not in " ".join(run.evaluate(new)["verdict"])


def test_a_small_group_among_many_is_named_if_its_level_is_far_off():
    run, new = fit(clinic(1500, 0, "ABC", offset=-4))[0], clinic(4000, 1, [f"s{k}" for k in range(40)], offset=-4)
    new = pd.concat([new, clinic(40, 2, ["odd"], offset=-4).assign(ill="yes")])
    assert "Its level is far off in [site = odd]." in run.evaluate(new)["verdict"]


def test_the_level_of_a_number_is_readable_when_it_is_slightly_off_and_when_all_labels_are_0():
    def rows(n, seed):
        made = clinic(n, seed, "ABC")[["site", "dose"]]
        return made.assign(ill=100 + made.dose + np.random.default_rng(seed + 9).normal(size=n))

    run, new = fit(rows(3000, 0))[0], rows(3000, 1)
    said = " ".join(run.evaluate(new.assign(ill=new.ill + 0.4))["verdict"])
    level, low, high = map(
        float, re.search(r"expected is (\S+) \((\S+) to (\S+)\). So it predicts too low", said).groups()
    )
    assert level == pytest.approx((new.ill.mean() + 0.4) / run.predict(new).prediction.mean(), abs=1e-4)
    assert 1 < low < level < high
    assert "0.0 happened: observed over expected is 0.00. Too few" in " ".join(
        run.evaluate(new.assign(ill=0))["verdict"]
    )
    assert run.evaluate(new[:1].assign(ill=1e15))["labelled"] == 1


def test_an_auroc_of_a_few_events_has_no_interval():
    run, new = fit(clinic(600, 0, "ABC"))[0], clinic(200, 1, "D")
    few = pd.concat([new[new.ill == "no"], new[new.ill == "yes"].nsmallest(2, "dose")])
    found = run.evaluate(few, metric="auroc")
    assert 0 < found["score"] < 1
    assert pd.isna([found["low"], found["high"]]).all()
    both = run.evaluate(pd.concat([few, clinic(200, 2, "E")]), metric="auroc")
    assert "with too few of one class to be sure" in " ".join(both["verdict"])


def test_the_region_that_has_worsened_goes_by_the_rows_weights():
    def rows(n, seed, shift):
        rng, made = np.random.default_rng(seed), clinic(n, seed, "ABC")[["site", "dose", "age"]]
        worth = np.where(rng.random(n) < 0.2, 1e-4, 1)
        # The rows that hardly count go far wrong for the young, and the others a little for the old.
        off = shift * np.where(worth < 1, 30 * (made.age < 45), 3 * (made.age > 60))
        return made.assign(worth=worth, ill=made.dose + made.age / 20 + off + rng.normal(size=n))

    source = rows(2000, 0, 0)
    found = fit(source, weight="worth")[0].evaluate(rows(2000, 1, 1), source=source)
    assert re.fullmatch(r"age > (59|6[0-2])(\.\d+)?", found["region"]["rule"])


@pytest.mark.parametrize(
    "settings", [{"decide": "recall=0.9"}, {"metric": "f1"}, {"metric": "f1", "goal": "worst_group"}]
)
@pytest.mark.parametrize("positive", ["no", "yes"])
def test_the_held_out_decisions_are_the_same_in_both_files_and_on_the_page(settings, positive):
    rows = pd.concat([clinic(500, 0, "AB", offset=-2), clinic(400, 1, "C", offset=0.5)], ignore_index=True)
    run, found, _ = fit(rows, positive=positive, **settings)
    stored, logged = run.predictions("val"), pd.read_csv("model/val_eval.csv").iloc[0]
    is_right, in_c = stored.label == stored.prediction, rows.site[stored.row_id].to_numpy() == "C"
    assert logged["acc_avg"] == pytest.approx(is_right.mean())
    assert logged["acc_y:yes_site:C"] == pytest.approx(is_right[in_c & (stored.label == "yes")].mean())
    assert found["decisions"]["all"]["recall"] == pytest.approx(is_right[stored.label == positive].mean())
    if "metric" in settings:
        column = "f1_site:C" if "goal" in settings else run.summary["val_metric"]
        own = stored[in_c] if "goal" in settings else stored
        assert logged[column] == pytest.approx(metrics.f1_score(own.label, own.prediction, pos_label=positive))

    scores = stored[f"prob_{positive}"]
    area = -np.trapezoid(found["validation"]["roc"][1], found["validation"]["roc"][0])
    assert area == pytest.approx(metrics.roc_auc_score(stored.label == positive, scores), abs=0.002)


def test_the_page_shows_each_domain_s_loss_by_which_the_verdict_counts_wins():
    rows = clinic(1500, 0, "ABC", offset=-1)
    rows = rows.assign(dose=rows.dose.where(rows.site != "C", -rows.dose / 3))
    run, found, page = fit(rows.drop(columns="cost"))
    held_out = run.predictions("val").join(rows, on="row_id")
    briers = ((held_out.prob_yes - (held_out.ill == "yes")) ** 2).groupby(held_out.site).mean()
    ours, constant = np.transpose(found["verdict"]["in_parts"])
    assert ours == pytest.approx(briers.to_numpy(), abs=1e-6)
    assert (ours < constant).tolist() == [True, True, False]
    for change in ours / constant - 1:
        assert f">{change:+.1%}<" in page


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_signal_among_sites_of_other_rates_does_not_flag_everyone(seed):
    def sites(n, seed):
        each = [
            clinic(n, seed + k, site, 0.12, offset)
            for k, (site, offset) in enumerate(zip("ABCD", (-4.2, -3.5, -3, -2.4), strict=True))
        ]
        return pd.concat(each, ignore_index=True)

    new = sites(5000, 100)
    flagged = fit(sites(500, 10 * seed), decide="recall=0.8")[0].predict(new).prediction == "yes"
    assert flagged[new.ill == "yes"].mean() == pytest.approx(0.8, abs=0.13)


def test_the_least_recall_and_specificity_are_those_of_the_worst_domain_with_or_without_levelling():
    rows = pd.concat([clinic(400, 0, "A", offset=-3), clinic(400, 1, "B", offset=1)], ignore_index=True)
    run, found, _ = fit(rows)
    stored = run.predictions("val").join(rows.site, on="row_id")
    for row in found["thresholds"]:
        is_right = (stored[["prob_yes", "levelled_prob"]] > row["threshold"]).eq(stored.label == "yes", axis=0)
        least = is_right.groupby([stored.label, stored.site]).mean().min(axis=1).groupby("label").min()
        assert [row["least_specificity"], row["least_recall"]] == pytest.approx(least.tolist())


def test_evaluate_names_a_wrong_level_and_a_threshold_that_acts_otherwise():
    run = fit(clinic(1500, 0, "ABC", offset=-2), decide="recall=0.8")[0]
    new = pd.concat([clinic(600, 1, "D", offset=-2), clinic(600, 2, "E", offset=1)], ignore_index=True)
    found, risks = run.evaluate(new, output="page.html"), run.predict(new).prob_yes
    level = (new.ill == "yes").sum() / risks.sum()
    assert found["validation"]["all"]["level"][0] == pytest.approx(level)
    assert found["validation"]["groups"]["site = E"]["events"] == (new.ill[600:] == "yes").sum()
    said = " ".join(found["verdict"])
    assert re.search(rf"observed over expected is {level:.2f} \(.*\). So it predicts too low", said)
    assert "Its level is far off in [site = E]." in said
    page = Path("page.html").read_text()
    assert "calibration slope" in page
    assert re.search('<p class="warning">[^<]*So it predicts too low', page)
    assert [found["low"], found["high"]] == pytest.approx(found["validation"]["all"]["discrimination"][1:])

    alike = " ".join(run.evaluate(new[:600], metric="accuracy")["verdict"])
    assert not re.search("So it|far off|AUROC", alike)
    assert "far off" not in " ".join(run.evaluate(new[:600], report_by=["ill"])["verdict"])
    assert "So its specificity is far lower" in " ".join(run.evaluate(new.assign(dose=new.dose + 2))["verdict"])


def test_a_verdict_does_not_say_deploy_over_a_clear_failure():
    rows = clinic(2400, 0, "ABCD", offset=-1)
    assert "Deploy it if" in verdicts(fit(rows)[2])[0]

    is_odd = np.arange(2400) % 10 == 0
    turned = rows.assign(dose=rows.dose.where(~is_odd, -rows.dose), ward=np.where(is_odd, "odd", "usual"))
    assert "ranked worse than chance in [ward = odd]" in verdicts(fit(turned, report_by=["ward"], drop=["cost"])[2])[0]

    turned = rows.assign(dose=rows.dose.where(rows.site != "D", -rows.dose))
    assert "on the test rows its accuracy was 0.2" in verdicts(fit(turned, test_domains=["D"])[2])[0]

    healthy = clinic(3000, 0, "ABCDEFGHIJ", offset=-1)
    healthy.loc[healthy.site == "D", "ill"] = "no"
    assert "[D] (0.0% where it predicted" in verdicts(fit(healthy)[2])[0]

    shifted = rows.assign(ill=3 * rows.dose + rows.site.map({"A": -2, "B": 0, "C": 0, "D": 2}) + rows.age / 10 - 5)
    assert "level was far off in [A]" in verdicts(fit(shifted.drop(columns="age"))[2])[0]


def test_a_rate_with_exposures_has_a_slope_in_logarithms_and_adapts():
    def policies(n, seed, sites, factor=1):
        rng, rows = np.random.default_rng(seed), clinic(n, seed, sites)[["site", "dose"]]
        years = rng.exponential(1, n) ** 2 + 0.002
        claims = rng.poisson(factor * years * np.exp(rows.dose - 3.5))
        return rows.assign(years=years, ill=claims / years)

    run, found, page = fit(policies(6000, 0, "ABC"), metric="poisson_deviance", weight="years")
    held_out = run.predictions("val")
    line = PoissonRegressor(alpha=0, tol=1e-10).fit(np.log(held_out[["prediction"]]), held_out.label, held_out.weight)
    assert found["validation"]["all"]["slope"][0] == pytest.approx(line.coef_[0], abs=1e-3)
    assert "Each row counts by its 'years'" in page
    new = policies(3000, 1, "D", factor=1.5)
    adapted = run.adapt(new, log_dir="adapted", quiet=True).predict(new, coverage=0.9)
    assert new.years @ new.ill / (new.years @ adapted.prediction) == pytest.approx(1, abs=0.08)
    assert adapted.lower.max() == 0
    assert "targets are 0" in adapted.attrs["coverage"]


def test_periods_are_listed_once_and_weighted_shares_are_called_so():
    rows = clinic(600, 0, "ABC").assign(day=np.arange(600), worth=lambda it: it.age / 50)
    _, found, page = fit(rows, domain=None, time="day", weight="worth", decide="recall=0.8")
    assert found["validation"]["groups"] == {}
    assert "Those are shares of their 'worth'" in page
    assert "Only 480 rows were predicted" in page
    assert list(fit(rows, time="day")[1]["validation"]["groups"]) == ["site = A", "site = B", "site = C"]


def test_intervals_of_a_fit_by_time_name_their_worst_period():
    rng, rows = np.random.default_rng(0), clinic(600, 0)[["dose"]].assign(day=np.arange(600))
    run = fit(rows.assign(ill=rows.dose + rng.normal(size=600) * rows.day / 100), domain=None, time="day")[0]
    assert "the worst source period, [period = from" in run.predict(rows, coverage=0.9).attrs["coverage"]


def test_few_whole_counts_are_numbers_under_a_metric_for_numbers():
    rows = clinic(300, 0, "ABC")
    run = fit(rows.assign(ill=rows.dose.clip(0, 2).round().astype(int)), metric="poisson_deviance")[0]
    assert list(run.predict(rows)) == ["prediction"]


def test_a_tick_a_rare_flag_and_a_skewed_column_get_their_curves():
    rng, rows = np.random.default_rng(0), clinic(2000, 0, "ABC")[["site"]]
    rows = rows.assign(tick=np.where(rng.random(2000) < 0.5, 1, np.nan), flag=1 * (rng.random(2000) < 0.015))
    rows["skewed"] = rng.lognormal(0, 3, 2000).round(2)
    y = 2 * rows.tick.fillna(0) + 10 * rows.flag + np.log(rows.skewed + 0.01) / 2 + rng.normal(size=2000)
    found = fit(rows.assign(ill=y), models=["boosting"])[1]
    effects = effects_in(found)
    assert (effects["tick"]["points"], effects["flag"]["points"]) == (["present", None], [0, 1])
    assert set(effects["skewed"]["points"]) < set(rows.skewed)
    assert len(set(effects["skewed"]["points"])) == 10


def test_no_value_of_a_tiny_table_is_stored_with_its_figures():
    rows = clinic(24, 0, "AB")
    fit(rows)
    stored = Path("model/summary.json").read_text()
    assert not [dose for dose in rows.dose if f" {dose}," in stored or f" {dose}\n" in stored]


def test_a_threshold_suits_the_final_model_where_one_domain_has_most_rows():
    rows = pd.concat([clinic(5000, 0, "A", 0.4, -3.5), clinic(900, 1, "BC", 0.4, -1.5)], ignore_index=True)
    new = clinic(20_000, 2, "D", 0.4, -3.5)
    flagged = fit(rows, decide="recall=0.8")[0].predict(new).prediction == "yes"
    assert flagged[new.ill == "yes"].mean() > 0.72


def effects_in(found):
    return {effect["column"]: effect for effect in found["effects"]}


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_effects_that_hold_flip_and_fade_are_told_apart(task):
    rng, n = np.random.default_rng(0), 6000
    rows = pd.DataFrame({"site": rng.choice(list("ABCD"), n), "kind": rng.choice(["new", "old"], n)})
    rows = rows.assign(bend=rng.uniform(-2, 2, n), turn=rng.normal(size=n), wane=rng.normal(size=n))
    y = rows.bend**2 + np.where(rows.site == "D", -1, 1) * rows.turn + (rows.site != "A") * rows.wane * 1.5
    y += 1.0 * (rows.kind == "old") + rng.logistic(size=n)
    run, found, page = fit(rows.assign(ill=y if task == "regression" else y > 2), models=["boosting"])
    effects = effects_in(found)
    assert {name: [own[kind] for kind in ("holds", "flips", "fades")] for name, own in effects.items()} == {
        "bend": [list("ABCD"), [], []],
        "kind": [list("ABCD"), [], []],
        "turn": [list("ABC"), ["D"], []],
        "wane": [list("BCD"), [], ["A"]],
    }
    assert "effects flip in some domains, and may in a new one: turn (in D)" in page
    if task == "regression":
        points = np.array(effects["bend"]["points"])
        means = np.array([run.predict(rows[:300].assign(bend=point)).prediction.mean() for point in points])
        assert np.diff(effects["bend"]["effects"]) == pytest.approx(np.diff(means), abs=0.1)
        assert effects["bend"]["in_parts"]["B"][1:-1] == pytest.approx(points[1:-1] ** 2 - 4 / 3, abs=0.5)
        assert effects["kind"]["points"] == ["new", "old"]
        assert np.polyfit(effects["turn"]["points"], effects["turn"]["in_parts"]["D"], 1)[0] == pytest.approx(
            -1, abs=0.15
        )


@pytest.mark.parametrize("settings", [{}, {"time": "seen", "domain": None}])
def test_a_date_gets_a_curve_for_each_part_of_the_calendar_that_matters(settings):
    rng = np.random.default_rng(0)
    seen = pd.Series(pd.Timestamp("2015-01-01") + pd.to_timedelta(np.sort(rng.integers(24 * 3000, size=6000)), "h"))
    y = 2 * (seen.dt.hour == 0) + 2 * (seen.dt.day_of_week == 5) + 2 * (seen.dt.month == 3) + rng.normal(size=6000) / 5
    rows = pd.DataFrame({"seen": seen, "site": rng.choice(list("ABC"), 6000), "ill": y})
    effects = fit(rows, models=["boosting"], **settings)[1]["effects"]
    peaks = {effect["title"]: effect["points"][np.argmax(effect["effects"])] for effect in effects}
    assert peaks == {"seen (month)": "Mar", "seen (weekday)": "Sat", "seen (hour)": 0}
    assert all(np.ptp(effect["effects"]) == pytest.approx(2, abs=0.4) and effect["holds"] for effect in effects)


@pytest.mark.parametrize("frequency", ["MS", "ME"])
@pytest.mark.parametrize("settings", [{}, {"time": "seen", "domain": None}])
def test_the_first_and_the_last_day_of_a_month_are_in_that_month(frequency, settings):
    rng = np.random.default_rng(0)
    seen = pd.Series(pd.date_range("2012-01-01", periods=120, freq=frequency).repeat(10))
    rows = pd.DataFrame({"seen": seen, "site": rng.choice(list("ABC"), 1200)})
    rows["ill"] = 3 * seen.dt.month.isin([1, 4]) + rng.normal(size=1200) / 5
    effect = fit(rows, models=["boosting"], **settings)[1]["effects"][0]
    assert [point for point, size in zip(effect["points"], effect["effects"], strict=True) if size > 1] == [
        "Jan",
        "Apr",
    ]


def test_times_of_one_day_are_shown_with_the_clock():
    seen = pd.Series(pd.date_range("2015-03-01 01:00", periods=1200, freq="min"))
    rows = pd.DataFrame({"seen": seen, "site": list("ABC") * 400, "ill": np.arange(1200) / 7})
    points = effects_in(fit(rows)[1])["seen"]["points"]
    assert len(set(points)) == 10
    assert set(points) < set(seen.dt.strftime("%Y-%m-%d %H:%M"))


def test_an_effect_on_a_rate_holds_although_short_exposures_are_noisy():
    rng, rows = np.random.default_rng(0), clinic(9000, 0, "ABC")[["site", "dose"]]
    years = rng.exponential(1, 9000) ** 3 + 0.001
    rows = rows.assign(years=years, ill=rng.poisson(years * np.exp(rows.dose / 2 - 3)) / years)
    rows.loc[:5, ["years", "ill"]] = 0.001, 1000
    quiet = rows[10:300].assign(site="D", ill=0)
    low = rows[6:].assign(site="E", years=rows.years * 10, ill=rows.ill / 10)  # with the same counts
    effect = fit(pd.concat([rows, quiet, low]), metric="poisson_deviance", weight="years")[1]["effects"][0]
    assert (effect["holds"], effect["fades"]) == (list("ABCE"), [])


def test_no_effect_is_said_to_flip_among_many_alike_domains():
    rows = clinic(3000, 0, [f"s{k}" for k in range(40)], offset=-2)
    found = fit(rows, models=["extra_trees"])[1]
    assert found["effects"][0]["column"] == "dose"
    assert not any(effect["flips"] for effect in found["effects"])


def test_the_inputs_are_described_in_their_own_units():
    rows = clinic(600, 0, "ABC").assign(seen=pd.date_range("2020-01-01", periods=600))
    rows.loc[::4, "age"] = np.nan
    columns = {column["column"]: column for column in fit(rows)[1]["columns"]}
    assert columns["age"]["missing"] == 0.25
    assert columns["age"]["quartiles"] == pytest.approx(rows.age.quantile([0.25, 0.5, 0.75]).tolist())
    assert columns["ward"]["commonest"] == pytest.approx(rows.ward.value_counts(normalize=True).to_dict())
    assert columns["seen"]["quartiles"][0] == "2020-05-30"


def test_columns_that_look_like_a_domain_or_a_time_are_pointed_out_before_the_work(said):
    rows = clinic(300, 0, "ABC").rename(columns={"site": "HospitalID"})
    rows = rows.assign(year=np.arange(300) % 5 + 2010, origin=np.repeat(["x", "y", "z"], 100), n_sites=rows.age // 9)
    rows.assign(birth_year=rows.year - 40, smoking_state=rows.ward).to_csv("rows.csv", index=False)
    command = "fit --dataset rows.csv --target ill --models ridge --n_workers 0"
    advice = "'HospitalID', 'origin' look like a domain. To see how the model does in a new one, pass --domain Hosp"
    plan = said(f"{command} --dry_run")
    assert advice in plan
    assert "\n'year' looks like a time." in plan
    said(command)
    assert advice in html.unescape(Path("model/report.html").read_text())
    assert "like a" not in said(f"{command} --domain origin --dry_run --log_dir other")
