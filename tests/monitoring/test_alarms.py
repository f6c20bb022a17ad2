"""The alarms of `evaluate`, and what it advises."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import shiftzoo
from helpers import clinic
from monitored import QUICK, RIDES, ROLES, kinds, ridership, scored, shuffled, turned, write_months
from shiftzoo.data.encoding.summaries import summarize
from shiftzoo.data.encoding.variation import Variation

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def test_shuffled_labels_of_a_rare_class_fail_though_the_accuracy_holds(said):
    shiftzoo.fit(clinic(3000, 0, "ABC", dose_spread=0.5, offset=-3.5), target="ill", domain="site", **QUICK)
    new = clinic(1454, 1, dose_spread=0.5, offset=-3.5)
    new.to_csv("healthy.csv", index=False)
    shuffled(new).to_csv("shuffled.csv", index=False)
    assert "Nothing to do" in said("evaluate model healthy.csv --fail_on_drop --fail_on_drift")
    assert "lost its signal" in said("evaluate model shuffled.csv --fail_on_drop", 1)
    found = json.loads(said("evaluate model shuffled.csv --fail_on_drift --json"))
    assert (kinds(found), found["action"], found["score"] > found["expected"]["low"]) == (["signal"], "mend", True)
    with pytest.raises(shiftzoo.RunFailed, match="lost its signal"):
        shiftzoo.load_run("model").evaluate(shuffled(new), fail_on_drop=True)


def test_the_limit_for_all_rows_alone_is_the_end_of_the_interval_to_expect():
    new = scored(500, 1)
    new.loc[:300, "ill"] = "no"
    found = shiftzoo.evaluate(scored(1500, 0, "ABC"), new, **ROLES)
    assert found["alarms"][0]["limit"] == pytest.approx(found["expected"]["low"])


def test_a_model_without_signal_cannot_lose_it():
    past = shuffled(scored(1500, 0, "ABC"))
    assert not any("signal" in kinds(shiftzoo.evaluate(past, shuffled(scored(60, k)), **ROLES)) for k in range(1, 13))


def test_many_healthy_domains_raise_no_alarm_and_one_that_fails_is_named():
    def rows(seed, prefix):
        found = scored(4000, seed, [f"{prefix}{k}" for k in range(40)])
        noise = np.random.default_rng(seed).uniform(0, 0.3, 40)[found["site"].str[1:].astype(int)]
        return found.assign(ill=found["ill"].mask(np.arange(4000) % 100 < 100 * noise, shuffled(found)["ill"]))

    past, new = rows(0, "a"), rows(1, "b")
    each = [shiftzoo.evaluate(past, rows(seed, "b"), **ROLES) for seed in range(1, 9)]
    domains = [it for found in each for it in found["groups"] if it["expected"]]
    assert sum(it["score"] < it["expected"]["low"] for it in domains) >= 5  # each of which a plain rule would report
    assert sum(bool(found["alarms"]) for found in each) == 0
    new["ill"] = new["ill"].mask(new["site"] == "b7", new["ill"].map({"yes": "no", "no": "yes"}))
    assert {alarm["where"] for alarm in shiftzoo.evaluate(past, new, **ROLES)["alarms"]} == {"site = b7"}


def test_a_tiny_drop_is_no_alarm_however_many_rows_show_it():
    new = scored(60_000, 1)
    new.loc[::60, "ill"] = new["ill"].map({"yes": "no", "no": "yes"})
    found = shiftzoo.evaluate(scored(20_000, 0), new, target="ill", prediction="risk")
    assert (found["score"] < found["expected"]["low"], found["alarms"]) == (True, [])
    assert "That raises no alarm" in " ".join(found["verdict"])


def test_a_drop_is_judged_for_a_run_that_held_out_no_domain():
    run = shiftzoo.train(clinic(900, 0, "ABC"), target="ill", domain="site", model="ridge", quiet=True)
    assert (kinds(run.evaluate(clinic(300, 1))), kinds(run.evaluate(shuffled(clinic(300, 1))))) == (
        [],
        ["score", "signal"],
    )


def test_a_drop_needs_labels_unless_drift_is_judged_meanwhile():
    past, new = scored(600, 0, "ABC"), scored(100, 1).drop(columns="ill")
    with pytest.raises(shiftzoo.UserError, match="needs labels"):
        shiftzoo.evaluate(past, new, fail_on_drop=True, **ROLES)
    with pytest.warns(match="has judged nothing"):
        shiftzoo.evaluate(past, new, fail_on_drop=True, fail_on_drift=True, **ROLES)


@pytest.mark.parametrize("kind", ["fit", "train", "table"])
def test_the_seasons_of_the_source_are_no_drift_and_another_unit_is(kind):
    past, year = ridership("2015-01-01", "2020-12-31", each_day=1), ridership("2021-01-01", "2021-12-31", 1, 1)
    settings = {"target": "rides", "time": "date", "drop": ["guess"]}
    model, roles = past, RIDES
    if kind == "fit":
        model, roles = shiftzoo.fit(past, **settings, **QUICK), {}
    elif kind == "train":
        model, roles = shiftzoo.train(past, model="ridge", quiet=True, **settings), {}
    write_months(year)
    found = shiftzoo.evaluate(model, "months", **roles)
    assert [period["drifted"] for period in found["periods"]] == [[]] * 12
    january = year[:31].drop(columns="rides")
    found = shiftzoo.evaluate(model, january, **roles)
    assert (found["alarms"], max(it["size"] for it in found["drift"] if it["column"] == "temp") > 0.6) == ([], True)
    july = year[181:212].assign(temp=lambda it: 32 + 1.8 * it["temp"])
    assert shiftzoo.evaluate(model, july, **roles)["verdict"][0].startswith("Mend the column 'temp'")


def test_a_column_drifts_only_beyond_what_the_source_s_domains_showed():
    def rows(means, seed):
        found = scored(200 * len(means), seed, [f"s{seed}_{k}" for k in range(len(means))])
        dose = found["dose"] + np.array(means)[found["site"].str[-1].astype(int)]
        return found.assign(dose=dose, risk=special.expit(dose + found["age"] / 10 - 5)).drop(columns="cost")

    alike, varied = rows([0] * 9, 0), rows(np.linspace(-1.5, 1.5, 9), 0)
    assert shiftzoo.evaluate(alike, rows([1.2], 1).drop(columns="ill"), **ROLES)["drifted"] == ["dose"]
    assert shiftzoo.evaluate(varied, rows([1.2], 1).drop(columns="ill"), **ROLES)["alarms"] == []
    found = shiftzoo.evaluate(varied, rows([4], 1).drop(columns="ill"), **ROLES)
    assert (found["drifted"], found["action"], found["labels_wanted"]) == (["dose"], "label", 100)


def test_a_rare_class_needs_more_labels():
    past = scored(4000, 0, "ABC", offset=-6.5)
    found = shiftzoo.evaluate(past, past[:300].assign(dose=lambda it: it["dose"] + 2).drop(columns="ill"), **ROLES)
    assert 20 <= found["labels_wanted"] * (past["ill"] == "yes").mean() < 22


def test_the_predictions_show_a_shift_that_no_column_does():
    def rows(seed, correlation):
        a, b = np.random.default_rng(seed).multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 1500).T
        return pd.DataFrame({"a": a, "b": b, "sum": a + b + np.random.default_rng(9).normal(0, 0.3, 1500)})

    run = shiftzoo.train(rows(0, 0.9), target="sum", model="ridge", quiet=True)
    found = run.evaluate(rows(1, -0.95).drop(columns="sum"))
    assert (found["drifted"], kinds(found), run.evaluate(rows(2, 0.9))["alarms"]) == ([], ["predictions"], [])
    with pytest.raises(shiftzoo.RunFailed, match="Drift in: the predictions"):
        run.evaluate(rows(1, -0.95), fail_on_drift=True)


def test_rows_of_one_of_many_small_shops_are_far_from_training():
    shops = pd.DataFrame({"shop": [f"shop {k}" for k in range(80)] * 7, "sales": np.tile(np.arange(80.0), 7)})
    run = shiftzoo.fit(shops, target="sales", not_ids=["shop"], **QUICK)
    found = run.evaluate(pd.DataFrame({"shop": ["shop 3"] * 500}))
    assert (found["drifted"], found["drift"][0]["size"]) == (["shop"], pytest.approx(79 / 80))


@pytest.mark.parametrize("value", [np.nan, 0])
def test_a_site_that_has_always_lacked_a_column_is_not_broken(value):
    past, new = (
        scored(1600, seed, "ABCD").assign(age=lambda it: it["age"].mask(it["site"] == "A", value)) for seed in (0, 1)
    )
    assert [shiftzoo.evaluate(past, own, **ROLES)["alarms"] for own in (new, new[new["site"] == "A"])] == [[], []]


def test_it_says_when_the_original_model_is_better_again():
    raised = scored(300, 1).assign(ill=clinic(300, 1, offset=3)["ill"])
    run = shiftzoo.adapt(scored(1500, 0, "ABC"), raised, log_dir="run", quiet=True, **ROLES)
    assert "The original model does better" in " ".join(run.evaluate(scored(300, 2))["verdict"])
    assert "original" not in " ".join(
        run.evaluate(scored(300, 2).assign(ill=clinic(300, 2, offset=3)["ill"]))["verdict"]
    )


def test_labels_of_one_class_are_not_adapted_to():
    found = shiftzoo.evaluate(scored(4000, 0, "ABC", offset=-6), scored(1500, 1, offset=-6).assign(ill="no"), **ROLES)
    assert (kinds(found), found["action"]) == (["labels"], "mend")


def test_a_column_that_sticks_halfway_through_is_broken():
    new = scored(400, 1).assign(age=lambda it: it["age"].mask(it.index >= 200, 50.5))
    assert "have the one value 50.5" in shiftzoo.evaluate(scored(1500, 0, "ABC"), new, **ROLES)["verdict"][1]


def test_the_gain_of_adapting_is_not_flattered_by_neighbours_in_time():
    def hours(seed, first):
        """Each day is off by its own amount, which its weather only happens to tell."""
        rng, days = np.random.default_rng(seed), np.arange(20).repeat(24)
        rows = pd.DataFrame(rng.normal(size=(20, 6))[days], columns=[*"abcde", "period"])
        rows = rows.assign(date=np.datetime64(first) + days, guess=rng.normal(0, 3, len(days)))
        return rows.assign(rides=rows["guess"] + rng.normal(size=20)[days] + rng.normal(0, 0.3, len(days)))

    run = shiftzoo.adapt(hours(0, "2021-01-01"), hours(1, "2021-02-01"), log_dir="run", quiet=True, **RIDES)
    (gain,) = run.summary["found"]["gains"]
    assert gain["after"] > 0.9 * gain["before"]
    later = hours(2, "2021-03-01")
    assert "no guarantee" in run.predict(later, coverage=0.9).attrs["coverage"]
    assert run.evaluate(later)["groups"] == []  # an input that is called period makes none


def test_a_drop_in_one_domain_that_adapting_would_not_undo_is_not_sent_to_adapt():
    new = scored(3200, 1, [f"s{k}" for k in range(16)])
    new["ill"] = clinic(3200, 1, [f"s{k}" for k in range(16)], offset=1.2)["ill"]
    new["ill"] = new["ill"].mask(new["site"] == "s7", shuffled(new)["ill"])
    found = shiftzoo.evaluate(scored(3000, 0, "ABCDEFGHIJ"), new, **ROLES)
    assert ("site = s7" in [alarm["where"] for alarm in found["alarms"]], found["action"]) == (True, "mend")
    assert found["adapting"]["gains"][1]["low"] > 0


def test_one_event_raises_no_alarm_for_the_ranking():
    new = scored(60, 1, offset=-3).assign(ill="no")
    new.loc[new["dose"].idxmin(), "ill"] = "yes"
    assert kinds(shiftzoo.evaluate(scored(3000, 0, "ABC", offset=-3), new, **ROLES)) == []


def test_rows_that_the_model_learned_from_are_not_sent_to_adapt():
    rows = clinic(600, 0, "ABC")
    run = shiftzoo.fit(rows, target="ill", domain="site", **QUICK)
    assert run.evaluate(rows)["adapting"] is None


def test_the_source_s_own_mix_of_domains_is_judged_closely_and_each_for_a_broken_column():
    def rows(seed):
        found = scored(2000, seed, "ABCDE")
        return found.assign(age=found["age"] + 15 * found["site"].map("ABCDE".index))

    past, new = (own.assign(risk=special.expit(own["age"] / 20 - 4 + own["dose"])) for own in (rows(0), rows(1)))
    roles, new = ROLES | {"positive": "yes"}, new.drop(columns="ill")
    assert shiftzoo.evaluate(past, new[new["site"] == "E"], **roles)["drifted"] == []
    assert shiftzoo.evaluate(past, new.assign(age=new["age"] + 25), **roles)["drifted"] == ["age"]
    (alarm,) = shiftzoo.evaluate(past, new.assign(age=new["age"].mask(new["site"] == "B", 0)), **roles)["alarms"][-1:]
    assert (alarm["kind"], alarm["column"]) == ("broken", "age")
    (alarm,) = shiftzoo.evaluate(past, new.assign(dose=new["dose"].mask(new["site"] == "B", 0)), **roles)["alarms"]
    assert (alarm["kind"], alarm["column"], alarm["where"]) == ("broken", "dose", "site = B")


def test_the_distance_between_large_domains_is_scipys():
    rng, domains = np.random.default_rng(0), np.arange(30_000) % 3
    values = (rng.normal(size=30_000) + np.array([0, 0.2, 1])[domains]).astype(np.float32)
    summary = summarize({"column": "x", "kind": "number", "mean": 0.0, "std": 1.0}, values, None)
    found = Variation(domains, None, None).added_to(summary, values, np.isnan(values)).extremes
    assert found["distance"] == pytest.approx(stats.ks_2samp(values[domains == 2], values[domains < 2])[0], abs=0.01)


def test_the_seasons_are_the_means_of_the_months_of_the_year():
    days = pd.date_range("2019-01-01", "2020-12-31")
    values = np.random.default_rng(0).uniform(-2, 2, len(days)).astype(np.float32)
    values[days.month == 7] = 2
    summary = summarize({"column": "x", "kind": "number", "mean": 0.0, "std": 1.0}, values, None)
    times = days.to_numpy().astype("datetime64[D]").astype(float)

    def seasons(n):
        variation = Variation(np.zeros(n, int), times[:n], None, are_dates=True)
        return variation.added_to(summary, values[:n], np.isnan(values[:n])).seasons

    np.testing.assert_allclose(seasons(len(days)), pd.Series(values).groupby(days.month).mean(), atol=1e-6)
    assert seasons(600) is None


def test_predictions_that_are_all_alike_are_to_be_mended():
    found = shiftzoo.evaluate(scored(1500, 0, "ABC"), scored(300, 1).assign(risk=0.5).drop(columns="ill"), **ROLES)
    assert (found["action"], kinds(found)) == ("mend", ["predictions"])
    assert found["verdict"][0] == "Find out why the predictions are all alike, and mend that."


def test_an_input_that_is_called_like_the_predictions_is_still_an_input():
    past, new = (scored(1500, k, "ABC").rename(columns={"age": "the predictions"}) for k in (0, 1))
    found = shiftzoo.evaluate(past, new.assign(**{"the predictions": None}), **ROLES)
    assert (kinds(found), found["drifted"]) == (["broken"], ["the predictions"])


def test_one_site_in_another_unit_is_broken_where_the_source_s_sites_were_alike():
    new = scored(1600, 1, "ABCDEFGH")
    new["age"] *= np.where(new["site"] == "B", 2.54, 1)
    (alarm,) = shiftzoo.evaluate(scored(4000, 0, "ABCDEFGH"), new, **ROLES)["alarms"]
    assert (alarm["kind"], alarm["column"], alarm["where"]) == ("broken", "age", "site = B")


def test_a_site_s_empty_column_is_normal_once_the_model_is_adapted_to_it():
    past = scored(2000, 0, "ABCDEFGH")
    first, later = (
        scored(1600, k, "ABCDEFGH").assign(age=lambda it: it["age"].mask(it["site"] == "B")) for k in (1, 2)
    )
    assert kinds(shiftzoo.evaluate(past, first, **ROLES)) == ["broken"]
    assert shiftzoo.adapt(past, first, log_dir="run", quiet=True, **ROLES).evaluate(later)["alarms"] == []


def test_sites_that_always_differed_raise_no_alarm_after_adapting():
    def rows(seed):
        found = scored(4000, seed, "ABCDEFGH")
        is_noise = np.arange(4000) % 10 < found["site"].map("ABCDEFGH".index)
        return found.assign(ill=found["ill"].mask(is_noise, shuffled(found)["ill"]))

    run = shiftzoo.adapt(rows(0), rows(1), log_dir="run", quiet=True, **ROLES)
    assert [run.evaluate(rows(seed))["alarms"] for seed in (2, 3)] == [[], []]


def test_a_rare_class_that_becomes_common_is_adapted_to_though_the_accuracy_stays_lower():
    new = scored(1000, 1, offset=-5).assign(ill=clinic(1000, 1)["ill"])
    found = shiftzoo.evaluate(scored(6000, 0, "ABCDEFGH", offset=-5), new, metric="accuracy", **ROLES)
    accuracy = found["adapting"]["gains"][0]
    assert (found["action"], accuracy["after"] < found["alarms"][0]["limit"]) == ("adapt", True)


def test_the_new_rows_may_come_after_the_flags(said):
    scored(900, 0, "ABC").to_csv("past.csv", index=False)
    scored(200, 1).to_csv("new.csv", index=False)
    flags = "--target ill --prediction risk --domain site --json"
    assert json.loads(said(f"evaluate past.csv {flags} new.csv"))["rows"] == 200


def test_predictions_of_three_classes_that_are_all_alike_are_to_be_mended(tmp_path):
    def rows(seed):
        found = scored(900, seed, "ABC")
        risk = found.pop("risk")
        found["ill"] = found["ill"].mask(found.index % 2 > 0, "mild")
        return found.assign(prob_mild=0.49, prob_yes=0.51 * risk, prob_no=0.51 * (1 - risk))

    roles = ROLES | {"prediction": ["prob_mild", "prob_yes", "prob_no"]}
    new = rows(1).drop(columns="ill")
    assert shiftzoo.evaluate(rows(0), new, **roles)["alarms"] == []
    alike = new.assign(prob_yes=0.255, prob_no=0.255)
    shiftzoo.adapt(rows(0), rows(2), **roles, log_dir=tmp_path / "adapted")
    for found in (shiftzoo.evaluate(rows(0), alike, **roles), shiftzoo.evaluate(tmp_path / "adapted", alike)):
        assert found["verdict"][1] == "The predictions seem broken: all have the same probabilities."


def test_a_column_without_seasons_that_the_model_ignores_may_move():
    past, new = ridership("2019-01-01", "2020-12-31"), ridership("2021-01-01", "2021-01-31", seed=1)
    rng = np.random.default_rng(5)
    past["age"], new["age"] = rng.normal(35, 5, len(past)), rng.normal(44, 5, len(new))
    assert shiftzoo.evaluate(past, new, **RIDES)["alarms"] == []


def test_two_months_cannot_tell_a_season_from_a_small_change_of_unit_in_a_column_that_moves():
    past, new = (ridership(*days, each_day=20) for days in [("2021-03-01", "2021-04-30"), ("2021-05-01", "2021-05-05")])
    rng = np.random.default_rng(5)
    past["weight"], new["weight"] = rng.normal(75, 12, len(past)), rng.normal(75, 12, len(new))
    past["price"] = np.geomspace(80, 125, len(past)) * rng.lognormal(0, 0.3, len(past))
    new["price"] = rng.lognormal(np.log(100), 0.3, len(new))

    def is_broken(column, factor):
        return "broken" in kinds(shiftzoo.evaluate(past, new.assign(**{column: factor * new[column]}), **RIDES))

    assert [is_broken("price", 2.2), is_broken("price", 5), is_broken("weight", 2.2)] == [False, True, True]


def test_a_fault_of_every_site_is_not_blamed_on_the_worst():
    new = scored(1200, 1, "ABCD")
    new["age"] = new["age"].mask((new["site"] == "A") | (new.index % 10 < 7))
    assert [alarm["where"] for alarm in shiftzoo.evaluate(scored(2000, 0, "ABCD"), new, **ROLES)["alarms"]] == [None]


def sales(seed, cities=range(40), factor=1.0):
    """Of cities whose sizes double every fifth, as do their errors."""
    rng, cities = np.random.default_rng(seed), np.repeat(cities, 3)
    guess = 20 * 2 ** (cities / 5) * rng.lognormal(0, 0.2, len(cities))
    return pd.DataFrame({"guess": guess, "sales": factor * guess * rng.lognormal(0, 0.05, len(cities))})


def test_a_change_by_a_factor_is_adapted_to_for_small_rows_too():
    past, roles = pd.concat(map(sales, range(10)), ignore_index=True), {"target": "sales", "prediction": "guess"}
    run = shiftzoo.adapt(past, sales(10, factor=0.7), log_dir="run", quiet=True, **roles)
    small = sales(11, range(10), 0.7)
    assert np.abs(run.predict(small)["prediction"] - small["sales"]).mean() < 0.25 * small["sales"].mean()


def test_targets_that_vary_less_are_no_drop_while_the_errors_are_as_usual():
    past = ridership("2019-01-01", "2020-12-31").assign(site=lambda it: it.index % 10).drop(columns="date")
    new = ridership("2021-01-01", "2021-12-31", seed=1).drop(columns="date").query("650 < guess < 850")
    found = shiftzoo.evaluate(past, new, target="rides", prediction="guess", domain="site")
    assert [alarm["kind"] for alarm in found["alarms"] if alarm["flag"] == "fail_on_drop"] == []


def test_swapped_labels_are_not_said_to_be_worth_adapting_to():
    found = shiftzoo.evaluate(scored(1500, 0, "ABC"), turned(scored(400, 1)), **ROLES)
    assert (found["action"], "Adapting to" in " ".join(found["verdict"])) == ("mend", False)
