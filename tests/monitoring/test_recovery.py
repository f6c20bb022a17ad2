"""When an alarm in a folder of dated files ends, and which labels a remedy may go by."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shiftzoo
from monitored import RIDES, ROLES, folder_of, kinds, ridership, scored, shuffled, write_months
from shiftzoo.core.errors import RunFailed

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
PAST = ridership("2019-01-01", "2020-12-31")
EVEN_PAST = PAST.assign(rides=PAST["guess"] + np.random.default_rng(5).normal(0, 40, len(PAST)))


def month(k, offset=0):
    rows = ridership(f"2021-{k:02}-01", f"2021-{k:02}-28", k)
    return rows.assign(rides=rows["rides"] + offset)


def write_with_rmses(rmses):
    """A month for each, from January on."""
    for k, rmse in enumerate(rmses, 1):
        rows = month(k)
        errors = np.random.default_rng(900 + k).normal(size=len(rows))
        write_months(rows.assign(rides=rows["guess"] + rmse * errors / errors.std()))


def test_months_that_each_rank_poorly_are_no_recovery_though_their_seasons_rank_well():
    def partly_shuffled(k, share):
        rows = month(k)
        return rows.assign(rides=rows["rides"].mask(rows.index < share * len(rows), shuffled(rows, "rides")["rides"]))

    past = ridership("2020-01-01", "2020-12-31")
    past["rides"] += 4 * past["date"].str[5:7].isin(["06", "07", "08"]) * (past["rides"] - past["guess"])
    write_months(pd.concat([month(1), partly_shuffled(2, 1), partly_shuffled(3, 0.7), partly_shuffled(4, 0.7)]))
    assert kinds(shiftzoo.evaluate(past, "months", **RIDES)) == ["signal"]


def test_a_ranking_that_recovers_does_not_end_a_drop_in_the_score():
    """July alone misses the band of the correlation."""
    write_with_rmses([40, 51.6, *[47.2] * 6])
    assert [alarm["since"] for alarm in shiftzoo.evaluate(EVEN_PAST, "months", **RIDES)["alarms"]] == ["2021-02"]


@pytest.mark.parametrize(("march", "is_alarmed"), [(47, True), (41, False)])
def test_a_month_at_the_edge_of_its_band_is_no_recovery_even_from_a_far_worse_one(march, is_alarmed):
    write_with_rmses([40, 100, march])
    assert bool(shiftzoo.evaluate(EVEN_PAST, "months", **RIDES)["alarms"]) == is_alarmed


@pytest.mark.parametrize("n_events", [0, 1])
def test_labels_with_hardly_an_event_do_not_show_that_the_signal_is_back(n_events):
    march = scored(150, 3, offset=-6).sort_values("risk", ascending=False)
    march["ill"] = np.where(np.arange(150) < n_events, "yes", "no")
    folder_of(jan=scored(3000, 1, offset=-6), feb=shuffled(scored(600, 2, offset=-6)), mar=march)
    found = shiftzoo.evaluate(scored(9000, 0, "ABC", offset=-6), "months", **ROLES)
    assert (found["action"], kinds(found)) == ("mend", ["signal"])


def test_adapting_cures_a_bias_though_its_last_month_is_of_a_hard_season():
    write_months(pd.concat([month(1), *(month(k, 50) for k in range(2, 8))]))
    assert shiftzoo.evaluate(PAST, "months", **RIDES)["action"] == "adapt"


def test_the_months_on_both_sides_of_a_drop_that_is_over_are_not_three_in_a_row():
    for k, offset in enumerate([42, 300, 42, 42], 1):
        write_months(month(k).assign(rides=lambda it, offset=offset: it["guess"] + offset + it.index % 2))
    assert shiftzoo.evaluate(EVEN_PAST, "months", **RIDES)["action"] == "nothing"


def with_warmth(k, degrees):
    """The thermometer reads too much, and the model goes by it."""
    rows = month(k)
    return rows.assign(temp=rows["temp"] + degrees, guess=rows["guess"] + 20 * degrees)


@pytest.mark.parametrize(("march", "action"), [(0, "label"), (9, "adapt")])
def test_the_labels_of_a_drift_are_adapted_to_only_while_it_lasts(march, action):
    write_months(pd.concat([month(1), with_warmth(2, 9)]))
    write_months(with_warmth(3, march).drop(columns="rides"))
    found = shiftzoo.evaluate(PAST, "months", **RIDES)
    assert (found["action"], "score" in kinds(found)) == (action, True)
    assert ("a drift in 'temp', which has passed" in found["verdict"][0]) == (action == "label")


def test_a_fault_dates_from_the_month_in_which_it_was_only_a_drift():
    write_months(pd.concat([month(1), with_warmth(2, 9), with_warmth(3, 16)]))
    assert "'temp' seems broken since 2021-02" in shiftzoo.evaluate(PAST, "months", **RIDES)["verdict"][1]
    write_months(month(12).drop(columns="rides"))
    found = shiftzoo.evaluate(PAST, "months", **RIDES)
    assert (found["action"], found["alarms"]) == ("nothing", [])


@pytest.mark.parametrize(("offset", "action"), [(60, "nothing"), (0, "undo"), (-300, "adapt")])
def test_an_adapted_model_gives_way_to_the_original_when_the_shift_has_ended(offset, action):
    write_months(pd.concat([month(1, 60), month(2, offset)]))
    run = shiftzoo.adapt(PAST, "months/2021-01.csv", log_dir="run", quiet=True, **RIDES)
    found = run.evaluate("months")
    assert found["action"] == action
    if action == "undo":
        rows, harm = month(2), found["alarms"][-1]
        assert (harm["kind"], harm["expected"]) == (
            "harm",
            pytest.approx(np.hypot.reduce(rows["rides"] - rows["guess"]) / 112**0.5),
        )
        assert shiftzoo.evaluate(PAST, "months", **RIDES)["alarms"] == []


def test_harm_within_the_band_fails_the_alarm_of_a_drop():
    def noisy(k, offset):
        return month(k).assign(
            rides=lambda it: it["rides"] + offset + np.random.default_rng(100 + k).normal(0, 200 * (k == 1), 112)
        )

    run = shiftzoo.adapt(PAST, noisy(1, 100), log_dir="run", quiet=True, **RIDES)
    write_months(noisy(2, 0))
    with pytest.raises(RunFailed, match=r"^The original model does better in 2021-02.*\nGo back to the original"):
        run.evaluate("months", fail_on_drop=True, output="page.html")
    assert "The original model does better" in Path("page.html").read_text()


def test_the_advice_to_adapt_names_a_class_that_would_be_lost():
    rare = scored(600, 1)
    rare["ill"] = np.where((rare["risk"] > 0.9) & (rare.index % 5 == 0), "yes", "no")
    found = shiftzoo.evaluate(scored(1500, 0, "ABC"), rare, **ROLES)
    assert "It would then get no row of these classes right: 'yes'." in " ".join(found["verdict"])


def test_no_more_labels_are_asked_for_when_a_rare_class_has_become_common():
    rows = scored(300, 1, offset=-8)
    rows["ill"] = np.where(rows["dose"] + np.random.default_rng(100).normal(0, 2.5, 300) > 0.7, "yes", "no")
    found = shiftzoo.evaluate(scored(9000, 0, "ABC", offset=-8), rows, **ROLES)
    assert (found["action"], found["labels_wanted"]) == ("fit", None)
