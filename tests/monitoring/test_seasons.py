"""A month's score is set against the same season of earlier years. The rides' errors are 25 in January, 55 in July."""

import numpy as np
import pandas as pd
import pytest

import shiftzoo
from monitored import RIDES, kinds, ridership, write_months

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
PAST = ridership("2019-01-01", "2020-12-31")


def month(k, factor=1.0, offset=0):
    rows = ridership(f"2021-{k:02}-01", f"2021-{k:02}-28", k)
    return rows.assign(rides=rows["guess"] + offset + factor * (rows["rides"] - rows["guess"]))


def test_summer_s_errors_are_usual_in_july_and_a_drop_in_january():
    write_months(pd.concat([month(1), month(7)]))
    found = shiftzoo.evaluate(PAST, "months", **RIDES)
    assert [period["expected"]["score"] for period in found["periods"]] == pytest.approx([25, 55], rel=0.1)
    assert (found["action"], found["alarms"]) == ("nothing", [])
    assert "score" in kinds(shiftzoo.evaluate(PAST, month(1, 55 / 25), **RIDES))


def test_rows_without_dates_are_allowed_the_errors_of_any_season():
    expected = shiftzoo.evaluate(PAST, month(7).drop(columns="date"), **RIDES)["expected"]
    assert expected["low"] < 25 < 55 < expected["high"]


def test_each_site_has_its_own_seasons():
    def sites(first, last):
        north, south = ridership(first, last), ridership(first, last, seed=1)
        sizes = 40 + 15 * np.cos(2 * np.pi * (pd.to_datetime(south["date"]).dt.day_of_year - 15) / 365)
        south["rides"] = south["guess"] + np.random.default_rng(2).normal(0, sizes)
        return pd.concat([north.assign(site="north"), south.assign(site="south")])

    past, january = sites("2019-01-01", "2020-12-31"), sites("2021-01-01", "2021-01-31")
    found = shiftzoo.evaluate(past, january, domain="site", **RIDES)
    assert [group["expected"]["score"] for group in found["groups"]] == pytest.approx([25, 55], rel=0.15)


def test_an_adapted_run_keeps_the_seasons_also_when_it_is_adapted_again():
    first = shiftzoo.adapt(PAST, month(7, offset=300), log_dir="first", quiet=True, **RIDES)
    second = shiftzoo.adapt("first", month(10, offset=-300), log_dir="second", quiet=True)
    assert first.evaluate(month(12, offset=300))["expected"]["score"] == pytest.approx(27, rel=0.2)
    assert second.evaluate(month(12, offset=-300))["expected"]["score"] == pytest.approx(27, rel=0.2)


def test_errors_that_came_after_the_source_are_not_expected_to_ease_with_its_seasons():
    def noisy(k):
        return month(k, 0, np.random.default_rng(100 + k).normal(0, 100, 112))

    run = shiftzoo.adapt(PAST, noisy(7), log_dir="run", quiet=True, **RIDES)
    found = run.evaluate(noisy(12))
    assert (found["expected"]["score"], found["alarms"]) == (pytest.approx(100, rel=0.15), [])


def test_a_month_is_not_expected_to_rank_as_well_as_the_quarters_of_a_long_past():
    new = ridership("2025-01-01", "2025-12-31", 1)
    truth = np.median([np.corrcoef(own["guess"], own["rides"])[0, 1] for _, own in new.groupby(new["date"].str[:7])])
    found = shiftzoo.evaluate(ridership("2022-01-01", "2024-12-31"), new, metric="r", **RIDES)
    assert np.median([period["expected"]["score"] for period in found["periods"]]) == pytest.approx(truth, abs=0.02)


def test_a_summer_s_bias_that_adapting_has_cured_promises_no_better_winter():
    def biased(first, last, seed):
        rows = ridership(first, last, seed)
        errors = np.random.default_rng(100 + seed).normal(0, 30, len(rows))
        return rows.assign(rides=rows["guess"] + 4 * rows["temp"] + errors)

    labelled = biased("2021-01-01", "2021-12-31", 1)
    run = shiftzoo.adapt(biased("2019-01-01", "2020-12-31", 0), labelled, log_dir="run", quiet=True, **RIDES)
    found = run.evaluate(biased("2022-01-01", "2022-01-31", 2))
    assert (found["expected"]["low"] < 30 < found["expected"]["high"], found["alarms"]) == (True, [])


def test_labels_without_dates_may_have_been_of_an_easy_season():
    run = shiftzoo.adapt(PAST, month(1, offset=300).drop(columns="date"), log_dir="run", quiet=True, **RIDES)
    assert run.evaluate(month(7, offset=300))["expected"]["high"] > 55


@pytest.mark.parametrize(("may", "is_alarmed"), [(1, False), (1.6, True)])
def test_a_drop_in_an_easy_season_ends_when_a_harder_one_is_as_usual(may, is_alarmed):
    write_months(pd.concat([month(1, 1.7), month(5, may)]))
    assert bool(shiftzoo.evaluate(PAST, "months", **RIDES)["alarms"]) == is_alarmed


def test_a_cold_month_is_not_said_to_be_in_another_unit():
    (temp,) = (own for own in shiftzoo.evaluate(PAST, month(1), **RIDES)["drift"] if own["column"] == "temp")
    (text,) = (change["text"] for change in temp["changes"] if change["kind"] == "unit")
    assert text.endswith("times what it was")
