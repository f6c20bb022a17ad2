"""How `evaluate` follows a folder of dated files: what is wrong now, and since when."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import shiftzoo
from helpers import clinic
from monitored import BOTH, RIDES, ROLES, folder_of, kinds, ridership, scored, shuffled, turned, write_months
from shiftzoo.data.periods import date_in, dates_in, steps_of

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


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


def test_following_the_advice_ends_the_alarm():
    past, higher = scored(1500, 0, "ABC"), scored(300, 3).assign(ill=clinic(300, 3, offset=4)["ill"])
    found = shiftzoo.evaluate(past, folder_of(apr=scored(300, 1), may=scored(300, 2), jun=higher), **ROLES)
    assert found["verdict"][0] == (
        "Adapt the model: give 'shiftzoo adapt' months/jun.csv. The drop is of one period so far. Wait instead only if "
        "you know that its cause will pass."
    )
    assert "the same model and column flags" in found["notes"][0]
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
    found = shiftzoo.evaluate(past, folder_of(mar=off_by(1.03 * high, 3)), **RIDES)
    assert found["alarms"] == []
    assert found["verdict"][0].startswith("Nothing to do yet. The score of mar is worse than expected")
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
    assert any(str(alarm["where"]).startswith("site = A, 2025-0") for alarm in found["alarms"])


def test_a_drop_in_a_file_s_first_days_asks_for_the_other_labels():
    rows = ridership("2021-01-01", "2021-01-31", seed=1, each_day=20).assign(rides=lambda it: it["rides"] + 300)
    actions = []
    for is_labelled in (rows.index < 155, rows.index % 4 == 0):
        write_months(rows.assign(rides=rows["rides"].where(is_labelled)))
        actions.append(shiftzoo.evaluate(ridership("2019-01-01", "2020-12-31"), "months", **RIDES)["action"])
    assert actions == ["label", "adapt"]


def test_a_small_whole_file_ends_the_alarm_of_a_broken_column():
    folder_of(jan=scored(400, 1), feb=scored(400, 2).assign(dose=None), mar=scored(45, 3))
    assert shiftzoo.evaluate(scored(1500, 0, "ABC"), "months", **ROLES)["alarms"] == []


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


def monthly(rows_of, months):
    return folder_of(**{f"2025-{k:02}": rows_of(k) for k in months})


def test_a_small_drop_that_lasts_raises_an_alarm_though_no_month_misses_its_interval():
    def with_errors(sizes, first, last):
        """Each month's RMSE is one of the `sizes`."""
        rows = ridership(first, last)
        errors = np.asarray(sizes)[rows["date"].str[:7].factorize()[0]] * (-1) ** np.arange(len(rows))
        return rows.assign(rides=rows["guess"] + errors)

    no_seasons = np.concatenate([np.roll([20, 40, 70] * 4, year) for year in range(4)])
    past = with_errors(no_seasons, "2017-01-01", "2020-12-31")
    write_months(with_errors([40] * 3 + [85] * 7, "2021-01-01", "2021-10-31"))
    found = shiftzoo.evaluate(past, "months", **RIDES)
    assert all(period["score"] < period["expected"]["high"] for period in found["periods"])
    assert [(own["since"], own["where"]) for own in found["alarms"]] == [
        ("2021-04", "2021-04 through 2021-10"),
        (None, None),
    ]


def test_celsius_in_july_is_within_the_range_of_fahrenheit_and_broken_until_it_is_mended():
    past, year = (
        own.assign(temp=32 + 1.8 * own["temp"])
        for own in (ridership("2018-01-01", "2020-12-31"), ridership("2021-01-01", "2021-12-31", seed=1))
    )
    is_celsius = year["date"].between("2021-07", "2021-12")
    year = year.assign(temp=year["temp"].mask(is_celsius, (year["temp"] - 32) / 1.8)).drop(columns="rides")

    def found_before(month):
        write_months(year[year["date"] < month])
        return shiftzoo.evaluate(past, "months", **RIDES)

    assert found_before("2021-07")["alarms"] == []
    for found in map(found_before, ["2021-08", "2021-12"]):
        assert [(own["kind"], own["column"], own["since"]) for own in found["alarms"]] == [
            ("broken", "temp", "2021-07")
        ]
    assert found_before("2022")["alarms"] == []


def test_a_column_that_is_mended_for_half_of_its_rows_is_still_broken():
    def with_gaps(share, seed):
        return scored(400, seed).assign(age=lambda it: it["age"].mask(it.index < 400 * share))

    past = pd.concat(with_gaps(0.1, k).assign(site=site) for k, site in enumerate("ABCDEFGH"))
    assert "broken" not in kinds(shiftzoo.evaluate(past, with_gaps(0.6, 11), **ROLES))
    (alarm,) = shiftzoo.evaluate(past, folder_of(jan=with_gaps(1, 10), feb=with_gaps(0.6, 11)), **ROLES)["alarms"]
    assert (alarm["kind"], alarm["since"]) == ("broken", "jan")


def test_the_verdict_tells_of_a_drop_that_has_ended_and_of_where_the_labels_end():
    folder_of(jan=turned(scored(300, 1)), feb=scored(300, 2), mar=scored(300, 3).drop(columns="ill"))
    verdict = shiftzoo.evaluate(scored(1500, 0, "ABC"), "months", **ROLES)["verdict"]
    assert verdict[0].endswith("the score has not dropped up to feb.")
    assert "The model did worse than expected in jan, and has recovered." in verdict


def test_a_few_lucky_labels_do_not_end_a_drop():
    lucky = scored(300, 3)
    lucky["ill"] = pd.Series(np.where((lucky["risk"] > 0.5) ^ (lucky.index < 2), "yes", "no"))[:10]
    folder_of(jan=shuffled(scored(300, 1)), feb=shuffled(scored(300, 2)), mar=lucky)
    assert "signal" in kinds(shiftzoo.evaluate(scored(1500, 0, "ABC"), "months", **ROLES))


def test_a_site_s_fault_has_its_date():
    def month(k):
        rows = scored(800, k, "ABCD")
        return rows.assign(age=rows["age"].mask((rows["site"] == "B") & (k >= 3)))

    found = shiftzoo.evaluate(scored(2000, 0, "ABCD"), monthly(month, range(1, 6)), **ROLES)
    assert "'age' seems broken in site = B since 2025-03" in found["verdict"][1]


def test_a_harmless_drift_in_dated_files_ends_with_adapting():
    def month(k):
        return scored(1500, k).query("dose > 0.5 or index % 20 == 0")

    past = scored(4000, 0, "ABCDEFGH")
    found = shiftzoo.evaluate(past, monthly(month, [1]), **ROLES)
    assert (found["drifted"], found["action"], "show no harm" in found["verdict"][0]) == (["dose"], "adapt", True)
    run = shiftzoo.adapt(past, "months/2025-01.csv", log_dir="run", quiet=True, **ROLES)
    assert run.evaluate(monthly(month, [2]))["alarms"] == []


def test_a_new_fit_is_to_go_by_the_rows_since_the_drop():
    def month(k):
        rows = ridership(f"2021-{k:02}-01", f"2021-{k:02}-28", k)
        return rows.assign(rides=rows["rides"] + (k >= 3) * np.random.default_rng(100 + k).normal(0, 120, len(rows)))

    found = shiftzoo.evaluate(ridership("2019-01-01", "2020-12-31"), monthly(month, range(1, 6)), **RIDES)
    assert found["verdict"][0].startswith("Fit again, and give more weight to the rows since 2025-03.")


def test_a_run_knows_the_month_that_it_was_adapted_with_though_the_folder_lacks_its_labels():
    def month(k):
        return scored(300, k).assign(dose=lambda it: it["dose"] + 3 * (k >= 3))

    run = shiftzoo.adapt(scored(1500, 0, "ABC"), month(3), log_dir="run", quiet=True, **ROLES)
    folder_of(jan=turned(month(1)), feb=turned(month(2)), mar=month(3).drop(columns="ill"))
    assert run.evaluate("months")["alarms"] == []


def test_a_few_copied_rows_do_not_make_a_month_one_that_the_model_learned_from():
    first = scored(300, 1)
    run = shiftzoo.adapt(scored(1500, 0, "ABC"), first, log_dir="run", quiet=True, **ROLES)
    march = pd.concat([turned(scored(300, 3)), first[:3]])
    assert run.evaluate(folder_of(jan=first, feb=turned(scored(300, 2)), mar=march))["alarms"][0]["since"] == "feb"


def test_files_of_one_date_are_one_period():
    folder_of(**{f"{site}_2025-0{k}": scored(100, k) for site in ("01", "02") for k in (1, 2)})
    found = shiftzoo.evaluate(scored(1500, 0, "ABC"), "months", **ROLES)
    assert [(period["period"], period["rows"]) for period in found["periods"]] == [("2025-01", 200), ("2025-02", 200)]


def test_one_file_without_a_date_is_named():
    folder_of(jan=scored(50, 1), feb=scored(50, 2), extra=scored(50, 3))
    with pytest.warns(match="Rename or move .*extra.csv"):
        shiftzoo.evaluate(scored(1500, 0, "ABC"), "months", **ROLES)


def test_a_small_file_after_large_ones_is_still_judged():
    folder_of(jan=scored(60_000, 1), feb=scored(12, 2).assign(dose=None))
    (alarm,) = shiftzoo.evaluate(scored(1500, 0, "ABC"), "months", **ROLES)["alarms"]
    assert (alarm["kind"], alarm["since"]) == ("broken", "feb")


def coarse(n, seed, sites="D"):
    """Rows that are often equal by chance."""
    rows = scored(n, seed, sites)[["site", "dose", "ward", "ill"]].round(1)
    return rows.assign(risk=special.expit(3 * rows["dose"]))


def test_rows_that_equal_the_adapted_ones_by_chance_hide_no_drop():
    run = shiftzoo.adapt(coarse(2000, 0, "ABC"), coarse(100, 1), log_dir="run", quiet=True, **ROLES)
    folder_of(jan=turned(coarse(30, 2)), feb=turned(coarse(30, 3)), mar=coarse(900, 4).drop(columns="ill"))
    assert run.evaluate("months")["alarms"][0]["since"] == "jan"


def test_a_small_site_s_file_weighs_no_more_than_its_rows():
    def site(name, k):
        rows = scored(10_000 if name == "big" else 1000, 2 * k + (name == "big")).drop(columns=["site", "cost", "ward"])
        return rows.assign(dose=rows["dose"] + 6 * (name == "small"))

    past = pd.concat([site("big", 0), site("small", 0)]).assign(risk=lambda it: special.expit(it["dose"]))
    files = {f"{name}_2025-{k:02}": site(name, k) for name in ("big", "small") for k in range(1, 13)}
    folder_of(**{name: own.assign(risk=special.expit(own["dose"])).drop(columns="ill") for name, own in files.items()})
    assert shiftzoo.evaluate(past, "months", target="ill", prediction="risk")["alarms"] == []


def test_a_column_that_comes_back_with_fewer_gaps_than_ever_is_whole():
    past = scored(1500, 0, "ABC").assign(age=lambda it: it["age"].mask(it.index % 3 == 0))
    folder_of(jan=scored(300, 1).assign(age=None), feb=scored(300, 2))
    assert shiftzoo.evaluate(past, "months", **ROLES)["alarms"] == []


def test_a_drop_has_not_ended_while_the_failing_sites_await_their_labels():
    def month(k):
        rows = scored(1200, k, "ABCDEFGH")
        is_failing = rows["site"] < "D"
        return rows.assign(ill=rows["ill"].mask(is_failing, None if k == 2 else turned(rows)["ill"]))

    found = shiftzoo.evaluate(scored(4000, 0, "ABCDEFGH"), monthly(month, [1, 2]), **ROLES)
    assert ("score" in kinds(found), "recovered" in " ".join(found["verdict"])) == (True, False)


@pytest.mark.parametrize("later", [[turned], [pd.DataFrame.copy] * 3])
def test_a_recovery_is_no_news_beside_a_new_drop_or_long_after(later):
    makers = [turned, pd.DataFrame.copy, *later]
    monthly(lambda k: makers[k - 1](scored(600, k)), range(1, len(makers) + 1))
    assert "recovered" not in " ".join(shiftzoo.evaluate(scored(1500, 0, "ABC"), "months", **ROLES)["verdict"])


@pytest.mark.parametrize(("calm", "later", "is_alarmed"), [(1 / 2.5, 1, False), (1 / 10, 1 / 2, True)])
def test_a_model_that_was_adapted_to_a_calm_month_may_fall_back_a_little(calm, later, is_alarmed):
    def month(k, noise):
        rows = ridership(f"2021-0{k}-01", f"2021-0{k}-28", k)
        return rows.assign(rides=rows["guess"] + 300 + noise * (rows["rides"] - rows["guess"]))

    run = shiftzoo.adapt(ridership("2020-01-01", "2020-12-31"), month(5, calm), log_dir="run", quiet=True, **RIDES)
    assert bool(run.evaluate(month(6, later))["alarms"]) == is_alarmed


def test_cases_that_are_scored_again_each_month_hide_no_drop():
    first = scored(600, 1)
    run = shiftzoo.adapt(scored(1500, 0, "ABC"), first, log_dir="run", quiet=True, **ROLES)
    february, march, april = (pd.concat([first[:30], turned(scored(570, k))]) for k in (2, 3, 4))
    folder_of(jan=first, feb=february, mar=march, apr=april.drop(columns="ill"))
    assert run.evaluate("months")["alarms"][0]["since"] == "feb"


def test_a_failing_site_that_sends_no_more_labels_is_still_judged():
    def month(k):
        rows = scored(1200, k, "ABCDEFGH")
        return rows.assign(ill=rows["ill"].mask(rows["site"] == "A", turned(rows)["ill"] if k == 1 else None))

    found = shiftzoo.evaluate(scored(4000, 0, "ABCDEFGH"), monthly(month, [1, 2, 3]), **ROLES)
    assert {alarm["where"] for alarm in found["alarms"]} == {"site = A, 2025-01"}


def test_the_month_that_a_run_was_adapted_with_is_known_by_coarse_inputs_too():
    run = shiftzoo.adapt(coarse(2000, 0, "ABC"), coarse(300, 2), log_dir="run", quiet=True, **ROLES)
    assert run.evaluate(folder_of(jan=turned(coarse(300, 1)), feb=coarse(300, 2).drop(columns="ill")))["alarms"] == []


def test_a_drop_s_start_is_told_though_the_latest_name_begins_like_it():
    folder_of(week1=turned(scored(300, 1)), week10=turned(scored(300, 2)))
    assert "too poor since week1." in shiftzoo.evaluate(scored(1500, 0, "ABC"), "months", **ROLES)["verdict"][1]


def test_a_change_of_scale_is_adapted_to_though_the_months_before_and_after_it_rank_poorly_together():
    new = ridership("2025-01-01", "2025-09-30", 1)
    write_months(new.assign(rides=new["rides"] * np.where(new["date"] >= "2025-07", 2.5, 1)))
    found = shiftzoo.evaluate(ridership("2022-01-01", "2024-12-31"), "months", **RIDES)
    assert {alarm["where"] for alarm in found["alarms"]} == {"2025-09", None}
    assert found["action"] == "adapt"


def with_errors_times(factors):
    """A month of rides for each factor, from January on. Its RMSE is 40 times that."""
    new = ridership("2025-01-01", f"2025-{len(factors):02}-28", 1, each_day=1)
    months, noise = pd.to_datetime(new["date"]).dt.month - 1, np.random.default_rng(0).normal(size=len(new))
    noise = noise / pd.Series(noise**2).groupby(months).transform("mean") ** 0.5
    return new.assign(rides=new["guess"] + 40 * np.array(factors)[months] * noise)


@pytest.mark.parametrize(("last", "is_alarmed"), [(1.35, True), (0.8, False)])
def test_a_lasting_drop_does_not_end_with_one_middling_month(last, is_alarmed):
    write_months(with_errors_times([1, 1, 1, 1, 1, 2.2, 2.2, 2.2, 2.2, last]))
    found = shiftzoo.evaluate(ridership("2024-01-01", "2024-12-31"), "months", **RIDES)
    assert [alarm["since"] for alarm in found["alarms"]] == ["2025-06"] * is_alarmed


def test_adapt_and_evaluate_hold_out_whole_months_where_each_has_one_date():
    past, new = ridership("2022-01-01", "2024-12-31"), ridership("2025-01-01", "2025-03-31", 1)
    months = new["date"].str[:7]
    offsets = months.map({"2025-01": 300, "2025-02": -300, "2025-03": 0})
    new = new.assign(date=months + "-01", rides=new["rides"] + offsets, wind=new["wind"] + offsets / 30)
    foretold = shiftzoo.evaluate(past, new, **RIDES)["adapting"]["gains"][0]
    run = shiftzoo.adapt(past, new, **RIDES, log_dir="run", quiet=True)
    assert run.summary["found"]["gains"][0]["after"] == pytest.approx(foretold["after"], rel=0.05)


def with_a_noisy_summer(first, last, seed):
    rows = ridership(first, last, seed)
    is_summer = rows["date"].str[5:7].isin(["06", "07", "08"])
    return rows.assign(rides=rows["rides"] + 4 * is_summer * (rows["rides"] - rows["guess"]))


def test_a_bias_within_a_wide_band_is_worth_adapting_to_once_it_has_lasted():
    past, rows = with_a_noisy_summer("2020-01-01", "2020-12-31", 0), ridership("2021-01-01", "2021-03-31", 1)
    rows["rides"] += 85
    write_months(rows[rows["date"] < "2021-03"])
    assert shiftzoo.evaluate(past, "months", **RIDES)["action"] == "nothing"
    write_months(rows)
    found = shiftzoo.evaluate(past, "months", **RIDES)
    assert (found["action"], found["alarms"]) == ("adapt", [])
    assert "months/2021-01.csv months/2021-02.csv months/2021-03.csv. There is no alarm" in found["verdict"][0]
    assert found["adapting"]["gains"][0]["after"] == pytest.approx(28, abs=4)

    write_months(rows.assign(rides=rows["guess"] + np.random.default_rng(0).normal(0, 90, len(rows))))
    assert shiftzoo.evaluate(past, "months", **RIDES)["action"] == "nothing"


def test_the_verdict_says_when_all_labels_have_stopped():
    unlabelled = {name: scored(100, seed).drop(columns="ill") for seed, name in enumerate(["feb", "mar"], 2)}
    found = shiftzoo.evaluate(scored(1500, 0, "ABC"), folder_of(jan=scored(300, 1), **unlabelled), **ROLES)
    assert "No period after jan has labels, so a drop since then would not show." in found["verdict"]


@pytest.mark.parametrize(("share_shuffled", "is_alarmed"), [(0.7, True), (0.4, False)])
def test_an_alarm_lasts_until_the_labels_have_recovered(share_shuffled, is_alarmed):
    def month(k, share):
        """The RMSE stays within its wide band. The correlation is 0 with all shuffled, 0.37 with 70%, 0.54 with 40%."""
        rows = ridership(f"2021-0{k}-01", f"2021-0{k}-28", k)
        return rows.assign(rides=rows["rides"].mask(rows.index < share * len(rows), shuffled(rows, "rides")["rides"]))

    write_months(pd.concat([month(1, 0), month(2, 1), month(3, share_shuffled)]))
    found = shiftzoo.evaluate(with_a_noisy_summer("2020-01-01", "2020-12-31", 0), "months", **RIDES)
    assert [(alarm["kind"], alarm["where"]) for alarm in found["alarms"]] == [("signal", "2021-02")] * is_alarmed
    assert found["verdict"][1].endswith("do not show that it has recovered.") == is_alarmed
