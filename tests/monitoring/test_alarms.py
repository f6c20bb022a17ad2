"""The alarms of `evaluate`, what it advises, and how it follows a folder of files over time."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import shiftzoo
from helpers import clinic
from shiftzoo.data.encoding.summaries import summarize
from shiftzoo.data.encoding.variation import Variation
from shiftzoo.data.periods import date_in, dates_in, steps_of

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
ROLES = {"target": "ill", "prediction": "risk", "domain": "site"}
RIDES = {"target": "rides", "prediction": "guess", "time": "date"}
QUICK = {"models": ["ridge"], "n_workers": 0, "quiet": True}


def scored(n, seed, sites="D", offset=0.0, **options):
    rows = clinic(n, seed, sites, offset=offset, **options)
    return rows.assign(risk=special.expit(3 * rows["dose"] + offset))


def shuffled(rows, column="ill"):
    return rows.assign(**{column: np.random.default_rng(0).permutation(rows[column])})


def kinds(found):
    return [alarm["kind"] for alarm in found["alarms"]]


def ridership(first, last, seed=0, each_day=4):
    """The rides follow the temperature, which follows the season, and vary more in summer."""
    days = pd.date_range(first, last).repeat(each_day)
    rng, season = np.random.default_rng(seed), -np.cos(2 * np.pi * (days.day_of_year.to_numpy() - 15) / 365)
    rows = pd.DataFrame({"date": days.astype(str), "temp": 15 + 12 * season + rng.normal(0, 3, len(days))})
    rows = rows.assign(wind=rng.gamma(4, 3, len(days))).assign(guess=lambda it: 500 + 20 * it["temp"] - 5 * it["wind"])
    return rows.assign(rides=rows["guess"] + rng.normal(size=len(days)) * (40 + 15 * season))


def write_months(rows, names="%Y-%m"):
    Path("months").mkdir(exist_ok=True)
    for name, month in rows.groupby(pd.to_datetime(rows["date"]).dt.strftime(names)):
        month.to_csv(f"months/{name}.csv", index=False)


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


def test_a_year_of_monthly_files():
    past, year = ridership("2019-01-01", "2020-12-31"), ridership("2021-01-01", "2021-12-31", seed=1)
    month = year["date"].str[5:7].astype(int)
    year.loc[month == 3, ["wind", "guess"]] = year[["wind", "guess"]] * [1000, 0.2]
    year.loc[month >= 8, "rides"] += 300

    def found_in(last, model=past, **flags):
        """The labels of a month come at the end of the next, and of a tenth of its rows at once."""
        so_far = year[month <= last]
        write_months(so_far.assign(rides=so_far["rides"].mask((month == last) & (year.index % 10 > 0))))
        return shiftzoo.evaluate(model, "months", **(RIDES if model is past else {}), **flags)

    each = [found_in(last) for last in range(2, 11)]
    assert [found["action"] for found in each] == ["nothing", "mend", *["nothing"] * 4, "label", "adapt", "adapt"]
    assert [bool(found["alarms"]) for found in each] == [False, True, *[False] * 4, *[True] * 3]
    assert "'wind' seems broken since 2021-03" in each[1]["verdict"][1]
    assert "broken in 2021-03, and is whole now" in " ".join(each[2]["verdict"])
    assert each[-1]["alarms"][0]["since"] == "2021-08"
    assert [period["period"] for period in each[-1]["periods"]] == [f"2021-{k:02}" for k in range(1, 11)]

    run = shiftzoo.adapt(past, "months/2021-09.csv", log_dir="adapted", quiet=True, **RIDES)
    assert [found_in(last, run)["alarms"] for last in (10, 11, 12)] == [[]] * 3
    found_in(12, output="page.html")
    assert "too poor since 2021-08" in Path("page.html").read_text()


def folder_of(**months):
    Path("months").mkdir(exist_ok=True)
    for name, rows in months.items():
        rows.to_csv(f"months/{name}.csv", index=False)
    return "months"


def turned(rows):
    return rows.assign(ill=rows["ill"].map({"yes": "no", "no": "yes"}))


BOTH = {"fail_on_drift": True, "fail_on_drop": True}


def test_following_the_advice_ends_the_alarm():
    past, higher = scored(1500, 0, "ABC"), scored(300, 3).assign(ill=clinic(300, 3, offset=4)["ill"])
    found = shiftzoo.evaluate(past, folder_of(apr=scored(300, 1), may=scored(300, 2), jun=higher), **ROLES)
    assert found["verdict"][0] == "Adapt the model: give 'shiftzoo adapt' months/jun.csv."
    run = shiftzoo.adapt(past, "months/jun.csv", log_dir="run", quiet=True, **ROLES)
    assert "no new ones to judge" in run.evaluate("months", **BOTH)["verdict"][0]
    found = run.evaluate(folder_of(jul=scored(300, 4).drop(columns="ill")), **BOTH)
    assert (found["action"], found["warnings"]) == ("nothing", [])


def test_a_drop_dates_from_the_months_that_are_judged():
    past = scored(1500, 0, "ABC")
    folder_of(jan=turned(scored(300, 1)), feb=scored(300, 2))
    run = shiftzoo.adapt(past, "months/feb.csv", log_dir="run", quiet=True, **ROLES)
    folder_of(feb=pd.concat([scored(300, 2), turned(scored(900, 3))]), mar=turned(scored(300, 4)))
    assert run.evaluate("months")["alarms"][0]["since"] == "feb"


def test_a_month_without_labels_does_not_hide_when_a_drop_began():
    poor, unlabelled = turned(scored(300, 2)), scored(300, 3).drop(columns="ill")
    folder = folder_of(jan=scored(300, 1), feb=poor, mar=unlabelled, apr=turned(scored(300, 4)))
    assert shiftzoo.evaluate(scored(1500, 0, "ABC"), folder, **ROLES)["alarms"][0]["since"] == "feb"


def test_a_second_poor_month_in_a_row_needs_only_to_miss_its_interval():
    def off_by(error, seed):
        rows = ridership("2021-01-01", "2021-01-31", seed).drop(columns="date")
        return rows.assign(rides=rows["guess"] + error * (-1) ** np.arange(len(rows)))

    past = ridership("2019-01-01", "2020-12-31")
    high = shiftzoo.evaluate(past, folder_of(jan=off_by(40, 1), feb=off_by(40, 2)), **RIDES)["periods"][0]["expected"][
        "high"
    ]
    assert shiftzoo.evaluate(past, folder_of(mar=off_by(1.03 * high, 3)), **RIDES)["alarms"] == []
    assert shiftzoo.evaluate(past, folder_of(apr=off_by(1.03 * high, 4)), **RIDES)["alarms"][0]["since"] == "mar"


@pytest.mark.parametrize("seed", range(4))
def test_one_small_month_does_not_end_a_drop(seed):
    def raised(n, k):
        return scored(n, 10 * seed + k).assign(ill=clinic(n, 10 * seed + k, offset=3)["ill"])

    folder_of(**{f"2025-0{k}": raised(400, k) for k in range(1, 5)}, **{"2025-05": raised(25, 5)})
    assert "score" in kinds(shiftzoo.evaluate(scored(3000, 99, "ABCD"), "months", **ROLES))


def test_small_files_are_adapted_to_together(said):
    scored(3000, 99, "ABCD").to_csv("past.csv", index=False)
    folder_of(**{f"2025-{k:02}": scored(15, k).assign(ill=clinic(15, k, offset=-4)["ill"]) for k in range(1, 13)})
    flags = "--target ill --prediction risk --domain site"
    files = (
        said(f"evaluate past.csv months {flags}").splitlines()[0].partition("'shiftzoo adapt' ")[2].removesuffix(".")
    )
    assert "labels show a shift" in said(f"adapt past.csv {files} {flags} --log_dir run")
    assert len(files.split()) > 1


def test_a_small_site_is_judged_over_several_months():
    def month(seed):
        rows = scored(240, seed, "ABCDEFGH")
        return rows.assign(ill=rows["ill"].mask(rows["site"] == "A", shuffled(rows)["ill"]))

    folder_of(**{f"2025-0{k}": month(k) for k in range(1, 7)})
    found = shiftzoo.evaluate(scored(4000, 0, "ABCDEFGH"), "months", **ROLES)
    assert any(alarm["where"].startswith("site = A, 2025-0") for alarm in found["alarms"])


@pytest.mark.parametrize("value", [np.nan, 0])
def test_a_site_that_has_always_lacked_a_column_is_not_broken(value):
    past, new = (
        scored(1600, seed, "ABCD").assign(age=lambda it: it["age"].mask(it["site"] == "A", value)) for seed in (0, 1)
    )
    assert [shiftzoo.evaluate(past, own, **ROLES)["alarms"] for own in (new, new[new["site"] == "A"])] == [[], []]


def test_a_drop_in_a_file_s_first_days_asks_for_the_other_labels():
    rows = ridership("2021-01-01", "2021-01-31", seed=1, each_day=20).assign(rides=lambda it: it["rides"] + 300)
    actions = []
    for is_labelled in (rows.index < 155, rows.index % 4 == 0):
        write_months(rows.assign(rides=rows["rides"].where(is_labelled)))
        actions.append(shiftzoo.evaluate(ridership("2019-01-01", "2020-12-31"), "months", **RIDES)["action"])
    assert actions == ["label", "adapt"]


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


def test_a_small_whole_file_ends_the_alarm_of_a_broken_column():
    folder_of(jan=scored(400, 1), feb=scored(400, 2).assign(dose=None), mar=scored(45, 3))
    assert shiftzoo.evaluate(scored(1500, 0, "ABC"), "months", **ROLES)["alarms"] == []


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


@pytest.mark.parametrize("names", ["jan aug", "nov dec jan", "jan feb apr may jun jul aug sep oct nov dec"])
def test_months_without_a_year(names):
    dates = dates_in(names.split())
    assert dates == sorted(dates)


def test_a_folder_with_its_first_file_has_one_period():
    write_months(ridership("2021-01-01", "2021-01-31", seed=1))
    found = shiftzoo.evaluate(ridership("2019-01-01", "2020-12-31"), "months", output="page.html", **RIDES)
    assert [period["period"] for period in found["periods"]] == ["2021-01"]


def test_mending_a_column_that_the_model_ignores_hides_no_drop():
    folder_of(apr=scored(300, 1), may=turned(scored(300, 2)).assign(cost=None), jun=scored(300, 3).drop(columns="ill"))
    found = shiftzoo.evaluate(scored(1500, 0, "ABC"), "months", **ROLES)
    assert (found["drifted"], found["alarms"][0]["where"]) == ([], "may")


def test_what_is_over_raises_no_alarm_in_dated_files():
    months = {"nov": turned(scored(300, 1)), "dec": turned(scored(300, 2)).assign(dose=lambda it: it["dose"] + 3)}
    folder_of(**months, jan=scored(300, 3), feb=scored(300, 4))
    found = shiftzoo.evaluate(scored(1500, 0, "ABC"), "months", **ROLES, **BOTH)
    assert [period["period"] for period in found["periods"]] == ["nov", "dec", "jan", "feb"]
    assert found["score"] < found["expected"]["low"]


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


@pytest.mark.parametrize("names", ["%Y-%m", "scores_%Y%m", "%b %Y", "%m_%Y", "%B"])
def test_files_are_put_in_order_by_their_names_and_may_lack_labels(names):
    rows = scored(400, 1).assign(date=np.repeat(["2021-02-01", "2021-04-01", "2021-06-01", "2021-09-01"], 100))
    write_months(rows, names)
    order = pd.to_datetime(rows["date"].unique()).strftime(names).tolist()
    rows[300:].drop(columns=["ill", "site"]).to_csv(f"months/{order[-1]}.csv", index=False)
    run = shiftzoo.train(
        clinic(600, 0).rename(columns={"ill": "y"}), target="y", domain="site", model="ridge", quiet=True
    )
    found = run.evaluate("months", target="ill")
    assert [(it["period"], it["labelled"]) for it in found["periods"]] == list(zip(order, [100] * 3 + [0], strict=True))


@given(st.dates(pd.Timestamp("1990").date(), pd.Timestamp("2060").date()), st.integers(1, 900), st.data())
def test_names_order_as_their_dates_do(day, n_days, data):
    form = data.draw(st.sampled_from(["%Y-%m-%d", "x_%Y%m%d_v2", "%Y_%m", "%d %b %Y", "%B-%Y", "%m.%Y", "run3_%Y-%m"]))
    first, second = (own.strftime(form) for own in (day, day + pd.Timedelta(days=n_days)))
    assert (date_in(first) < date_in(second)) == (first != second)


@pytest.mark.parametrize("name", ["site_2", "03-04-2025", "hospital 12345", "maybe", "part-00001"])
def test_other_names_are_no_dates(name):
    assert date_in(name) is None


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=40), st.integers(1, 30))
def test_steps_follow_the_order_of_time(times, repeats):
    for steps in steps_of(np.sort(times).repeat(repeats)).values():
        assert ((np.diff(steps) >= 0).all(), steps[-1] > 0) == (True, True)


def test_the_distance_between_large_domains_is_scipys():
    rng, domains = np.random.default_rng(0), np.arange(30_000) % 3
    values = (rng.normal(size=30_000) + np.array([0, 0.2, 1])[domains]).astype(np.float32)
    summary = summarize({"column": "x", "kind": "number", "mean": 0.0, "std": 1.0}, values, None)
    found = Variation(domains, None, None).added_to(summary, values, np.isnan(values)).extremes
    assert found["distance"] == pytest.approx(stats.ks_2samp(values[domains == 2], values[domains < 2])[0], abs=0.01)
