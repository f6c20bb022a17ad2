"""Rows of domains that the source has are set against those domains' own past."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import shiftzoo
from monitored import kinds, write_months
from shiftzoo.data.dataset import TargetScale
from shiftzoo.evaluation.expected import noise_within
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Number
from shiftzoo.evaluation.scale import Scale
from shiftzoo.monitoring.known_domains import KnownDomains

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

ERRORS = {"hamlet": 1, "village": 2, "town": 3, "borough": 4, "port": 5, "county": 6, "city": 8, "capital": 60}
SALES = {"target": "sales", "prediction": "guess", "domain": "site"}


def sales(n_each, seed, errors=ERRORS, first="2023-01-01", last="2024-12-31"):
    """The true RMSE of each site is its entry in `errors`."""
    rng, sites = np.random.default_rng(seed), np.repeat(list(errors), n_each)
    rows = pd.DataFrame({"site": sites, "date": rng.choice(pd.date_range(first, last).astype(str), len(sites))})
    rows["stock"] = rng.normal(size=len(rows))
    rows["guess"] = 1000 + 100 * rows["stock"]
    return rows.assign(sales=rows["guess"] + rows["site"].map(errors) * rng.normal(size=len(rows)))


def later(n_each, errors=ERRORS, last="2025-01-31"):
    return sales(n_each, 1, errors, "2025-01-01", last)


def judged(new, is_timed, n_each=600):
    past = sales(n_each, 0)
    if is_timed:
        return shiftzoo.evaluate(past, new, **SALES, time="date")
    return shiftzoo.evaluate(past.drop(columns="date"), new.drop(columns="date"), **SALES)


timed_or_not = pytest.mark.parametrize("is_timed", [True, False])


@timed_or_not
def test_each_site_is_expected_to_have_its_own_error(is_timed):
    found = judged(later(100), is_timed)
    assert found["alarms"] == []
    assert found["action"] == "nothing"
    assert found["expected"]["score"] == pytest.approx(np.sqrt(np.mean(np.square(list(ERRORS.values())))), rel=0.1)
    expected = {group["group"]: group["expected"] for group in found["groups"]}
    for site, error in ERRORS.items():
        own = expected[f"site = {site}"]
        assert own["score"] == pytest.approx(error, rel=0.1)
        assert error / 3 < own["low"] < error < own["high"] < 3 * error


@timed_or_not
@pytest.mark.parametrize("sites", [["capital"], ["capital", "city"], ["CAPITAL"]])
def test_hard_sites_alone_raise_no_alarm(is_timed, sites):
    found = judged(later(200, {site: ERRORS[site.lower()] for site in sites}), is_timed)
    assert not {"score", "ranking", "signal"} & set(kinds(found))
    assert found["expected"]["low"] < found["score"] < found["expected"]["high"]


@timed_or_not
def test_labels_that_come_mostly_from_the_hard_site_raise_no_alarm(is_timed):
    new = later(200)
    new["sales"] = new["sales"].where((new["site"] == "capital") | (new.index % 50 == 0))
    found = judged(new, is_timed)
    assert found["alarms"] == []
    assert found["expected"]["score"] == pytest.approx(found["score"], rel=0.15)


@timed_or_not
def test_an_easy_site_is_not_allowed_a_hard_ones_errors(is_timed):
    found = judged(later(100, ERRORS | {"hamlet": 8}), is_timed)
    assert kinds(found) == ["score"]
    assert found["alarms"][0]["where"].startswith("site = hamlet")


def test_a_new_site_and_one_with_few_past_rows_go_by_all_sites():
    past = pd.concat([sales(300, 0), sales(5, 2, {"outpost": 1})]).drop(columns="date")
    new = later(100, {"outpost": 1, "colony": 1}).drop(columns="date")
    first, second = (group["expected"] for group in shiftzoo.evaluate(past, new, **SALES)["groups"])
    assert first == second
    assert first["low"] < 2
    assert first["high"] > 10


def test_a_drop_at_one_site_that_one_month_cannot_show_raises_an_alarm_if_it_lasts():
    new = later(400, ERRORS | {"town": 4.8}, "2025-04-30")
    write_months(new[new["date"] < "2025-02"])
    assert judged("months", True)["alarms"] == []
    write_months(new)
    (alarm,) = judged("months", True)["alarms"]
    assert (alarm["where"], alarm["since"]) == ("site = town, 2025-01 through 2025-04", "2025-01")


def test_an_adapted_run_knows_the_sites_of_its_labels(tmp_path):
    shiftzoo.adapt(sales(300, 0), later(100), **SALES, time="date", log_dir=tmp_path / "run")
    new = sales(100, 2, ERRORS | {"hamlet": 8}, "2025-02-01", "2025-02-28")
    (alarm,) = shiftzoo.evaluate(tmp_path / "run", new)["alarms"]
    assert alarm["where"].startswith("site = hamlet")


def test_an_adapted_run_keeps_the_past_of_sites_that_its_labels_hardly_have(tmp_path):
    run = shiftzoo.adapt(sales(300, 0), later(6), **SALES, time="date", log_dir=tmp_path / "first", quiet=True)
    again = run.adapt(sales(6, 3, first="2025-02-01", last="2025-02-28"), log_dir=tmp_path / "second", quiet=True)
    for own in (run, again):
        found = own.evaluate(sales(100, 2, ERRORS | {"hamlet": 8}, "2025-03-01", "2025-03-31"))
        assert [alarm["where"].partition(",")[0] for alarm in found["alarms"]] == ["site = hamlet"]
        for group in found["groups"]:
            error, expected = ERRORS[group["group"].removeprefix("site = ")], group["expected"]
            assert error / 2 < expected["low"] < 1.3 * error
            assert error < expected["high"] < 2.5 * error


def test_adapting_to_one_known_site_makes_its_labels_the_normal_ones(tmp_path):
    run = shiftzoo.adapt(sales(300, 0), later(200, {"hamlet": 8}), **SALES, log_dir=tmp_path / "run", quiet=True)
    found = run.evaluate(sales(200, 2, {"hamlet": 8}))
    assert found["alarms"] == []
    assert found["expected"]["score"] == pytest.approx(8, rel=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_many_sites_of_ten_rows_are_not_judged_by_their_correlations(seed):
    errors = {f"site {k}": 50 for k in range(50)}
    past, new = (sales(n, own, errors).drop(columns="date") for n, own in ((100, 9), (10, seed)))
    assert shiftzoo.evaluate(past, new, **SALES)["alarms"] == []


def test_a_site_with_one_row_a_month_is_judged():
    errors = {f"site {k}": 1.1**k for k in range(30)}
    past = sales(36, 0, errors)
    assert shiftzoo.evaluate(past, later(12, errors, "2025-12-31"), **SALES, time="date")["alarms"] == []
    found = shiftzoo.evaluate(past, later(12, errors | {"site 0": 12}, "2025-12-31"), **SALES, time="date")
    assert found["alarms"][0]["where"].startswith("site = site 0")
    assert found["alarms"][0]["since"] is None


def test_a_failing_region_is_not_taken_for_that_of_the_site_in_the_alarm():
    errors = {"a": 5, "b": 5, "c": 5, "d": 1}
    new = later(600, errors | {"d": 4})
    new["sales"] += 8 * ((new["stock"] > 1) & (new["site"] != "d"))
    verdict = shiftzoo.evaluate(sales(600, 0, errors), new, **SALES)["verdict"]
    assert verdict[1].startswith("The score has dropped in site = d")
    assert any(own.startswith("Over all domains together, it has worsened most where stock >") for own in verdict)


def test_a_poor_site_is_named_before_it_raises_an_alarm():
    found = judged(later(200, ERRORS | {"town": 6}), False)
    assert found["alarms"] == []
    assert found["verdict"][1].startswith("The RMSE is worse than expected in site = town (")
    assert "worse than expected" not in str(judged(later(200), False)["verdict"])


def test_sites_whose_labels_or_rows_have_stopped_are_named():
    new = later(400, last="2025-04-30")
    new["sales"] = new["sales"].mask((new["site"] == "port") & (new["date"] >= "2025-03"))
    new["sales"] = new["sales"].mask((new["site"] == "city") & (new["date"] >= "2025-04"))  # which is only late
    write_months(new[(new["site"] != "town") | (new["date"] < "2025-02")])
    found = judged("months", True)
    assert found["alarms"] == []
    assert found["verdict"][1].startswith(
        "There are no recent labels for site = port (after 2025-02), site = town (after 2025-01), so"
    )


def test_the_mix_goes_by_the_rows_weights():
    past, new = sales(300, 0).drop(columns="date"), later(300).drop(columns="date")
    past["w"], new["w"] = np.where(past["site"] == "capital", 0.02, 1), np.where(new["site"] == "capital", 5, 1)
    found = shiftzoo.evaluate(past, new, **SALES, weight="w")
    assert found["alarms"] == []
    assert found["expected"]["score"] == pytest.approx(found["score"], rel=0.15)


def test_a_site_that_never_had_an_error_goes_by_all_sites():
    errors = {"a": 5, "b": 5, "c": 5, "closed": 0}
    found = shiftzoo.evaluate(sales(200, 0, errors), later(100, errors | {"closed": 0.1}), **SALES)
    assert "score" not in kinds(found)


def test_short_pasts_of_like_sites_do_not_replace_what_all_of_them_show():
    errors = {f"site {k}": 1 for k in range(20)}
    found = shiftzoo.evaluate(
        sales(25, 0, errors).drop(columns="date"), later(300, errors).drop(columns="date"), **SALES
    )
    assert found["alarms"] == []
    assert np.mean([abs(group["expected"]["score"] - 1) < 0.07 for group in found["groups"]]) >= 0.9


def test_the_noise_within_domains_is_that_of_normal_errors_whatever_their_size():
    """The logarithm of an RMSE on n such rows has a variance of 1 / (2 n)."""
    rng, domains = np.random.default_rng(0), np.arange(20_000) % 100
    errors = rng.normal(size=len(domains)) * 1.05**domains
    rows = Outcomes(Number(TargetScale(np.zeros(0), 0, 1)), np.zeros(len(errors)), errors, np.ones(len(errors)))
    assert noise_within(rows, Headline("rmse"), Scale.of(Headline("rmse")), domains) == pytest.approx(0.5, rel=0.15)


def test_three_rows_say_nothing_of_the_ranking():
    new = later(3, {"town": 3}).assign(guess=[999.0, 1000.0, 1001.0], sales=[1001.0, 1000.0, 999.0])
    assert judged(new, False)["alarms"] == []


def test_a_mix_is_weighted_only_where_it_differs_beyond_chance():
    domains = np.repeat([0, 1, 2], [600, 300, 100]), ["a", "b", "c", "never seen"]
    known = KnownDomains(SimpleNamespace(weights=np.ones(1000)), domains, None, match_case=False)
    assert known.mix_of({"a": 62, "b": 27, "c": 11}) == known.mix_of({"a": 1, "c": 1}) == ()
    assert known.mix_of({"c": 1}) == known.mix_of({"c": 99, "other": 1}) == ((2, 1.0),)
    assert known.mix_of({"a": 300, "b": 600}) == ((0, 0.25), (1, 1.0))
    assert known.mix_of({"a": 50, "never seen": 50}) is None
    assert known.mix_of({}) is None
