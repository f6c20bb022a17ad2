"""`adapt --time` tells a lasting shift from the swings of single months."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import shiftzoo
from shiftzoo.adaptation.swings import PeriodErrors

SWINGS = [0, 1.2, 1.6, -1.5, 1.3, 0.9]


def months(offsets, first, task, seed):
    """300 rows a month. Each month's offset is added to the `guess`: to a number, or to the log odds of a yes."""
    rng, month = np.random.default_rng(seed), np.arange(len(offsets)).repeat(300)
    dates, x = pd.date_range(first, periods=len(offsets), freq="MS")[month], rng.normal(0, 3, len(month))
    rows, truth = pd.DataFrame({"date": dates, "x": x, "w": 1.0}), x + np.asarray(offsets)[month]
    if task == "regression":
        return rows.assign(guess=x, y=truth + rng.normal(size=len(x)))
    return rows.assign(guess=special.expit(x), y=1 * (rng.random(len(x)) < special.expit(truth)))


def moves_after(offsets, task="regression", changed=lambda rows: rows):
    """For each month of the next half year, how far adapting to months with these `offsets` moves its outputs."""
    past = months(np.random.default_rng(0).normal(size=24), "2022-01", task, 1)
    roles = {"target": "y", "prediction": "guess", "time": "date", "task": task, "weight": "w"}
    labelled = changed(months(offsets, "2024-01", task, 2))
    run = shiftzoo.adapt(past, labelled, **roles, log_dir="run", overwrite=True, quiet=True)
    later = months(np.zeros(6), "2024-07", task, 3).query("abs(x) < 2")
    found = run.predict(later.reset_index(drop=True))
    outputs = found["prediction"] if task == "regression" else special.logit(found["prob_1"])
    return (outputs.to_numpy() - later["x"]).groupby(later["date"]).mean().to_numpy()


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_the_swings_of_six_months_are_not_learned_as_a_season_and_a_shift_beneath_them_is(task):
    assert moves_after(SWINGS, task) == pytest.approx(0, abs=0.25)
    assert moves_after(np.add(SWINGS, -3.6), task) == pytest.approx(-3, abs=0.75)


@pytest.mark.parametrize("offsets", [[0, 3, 3], [0, 0, 0, 3, 3, 3]])
def test_a_shift_that_begins_among_the_labels_is_followed_by_its_mean(offsets):
    assert moves_after(offsets) == pytest.approx(np.mean(offsets), abs=0.3)


@pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
@pytest.mark.parametrize(
    "changed",
    [
        lambda rows: rows.assign(w=1.0 * (rows["date"] == "2024-02-01")),
        lambda rows: rows.assign(y=rows["y"] + 20 * (rows.index == 300)).iloc[[*range(301), 600]],
        lambda rows: rows.assign(y=rows["guess"] + 3),
    ],
    ids=["only one month has weight", "a wild row is alone in its month", "no noise"],
)
def test_odd_periods_do_not_hide_a_shift(changed):
    assert moves_after([3, 3, 3], changed=changed) == pytest.approx(3, abs=0.25)


def test_the_variances_of_the_periods_are_those_that_made_them():
    rng, periods = np.random.default_rng(0), np.arange(4000).repeat(5)
    passing, lasting = rng.normal(0, 2, 4000), rng.normal(0, 1, 4000).cumsum()
    errors = (passing + lasting - lasting.mean())[periods] + rng.normal(0, 3, len(periods))
    found = PeriodErrors.of(errors, periods)
    assert (found.noise, found.taken_back(), found.between_neighbours()) == pytest.approx((9, 4, 4.5), rel=0.1)
    assert found.overall() == pytest.approx(4 + lasting.var(), rel=0.02)
