"""`adapt --time` tells a lasting shift from the swings of single months."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import shiftzoo
from shiftzoo.report.adaptation_words import adaptation_text

SWINGS = [0, 1.2, 1.6, -1.5, 1.3, 0.9]


def months(offsets, first, task, seed):
    """300 rows a month. Each month's offset is added to the `guess`: to a number, or to the log odds of a yes."""
    rng, month = np.random.default_rng(seed), np.arange(len(offsets)).repeat(300)
    dates, x = pd.date_range(first, periods=len(offsets), freq="MS")[month], rng.normal(0, 3, len(month))
    rows, truth = pd.DataFrame({"date": dates, "x": x}), x + np.asarray(offsets)[month]
    if task == "regression":
        return rows.assign(guess=x, y=truth + rng.normal(size=len(x)))
    return rows.assign(guess=special.expit(x), y=1 * (rng.random(len(x)) < special.expit(truth)))


def moves_after(offsets, task, usual_swing=1.0):
    """For each month of the next half year, how far adapting to months with these `offsets` moves its outputs."""
    past = months(usual_swing * np.random.default_rng(0).normal(size=24), "2022-01", task, 1)
    roles = {"target": "y", "prediction": "guess", "time": "date", "task": task}
    run = shiftzoo.adapt(past, months(offsets, "2024-01", task, 2), **roles, log_dir="run", overwrite=True, quiet=True)
    later = months(np.zeros(6), "2024-07", task, 3).query("abs(x) < 2")
    found = run.predict(later.reset_index(drop=True))
    outputs = found["prediction"] if task == "regression" else special.logit(found["prob_1"])
    return (outputs.to_numpy() - later["x"]).groupby(later["date"]).mean().to_numpy()


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_the_swings_of_six_months_are_not_learned_as_a_season_and_a_shift_beneath_them_is(task):
    assert moves_after(SWINGS, task) == pytest.approx(0, abs=0.25)
    assert moves_after(np.add(SWINGS, -3.6), task) == pytest.approx(-3, abs=0.75)


def test_a_single_month_is_followed_only_beyond_the_swings_of_the_past():
    assert moves_after([1], "regression") == pytest.approx(0, abs=0.2)
    assert moves_after([1], "regression", usual_swing=0) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("gain", "is_advised"), [(1, True), (-1, False)])
def test_a_run_that_lost_on_its_own_folds_is_not_called_the_better_bet(gain, is_advised):
    rmse = {"metric": "RMSE", "title": "RMSE", "before": 10, "after": 10 - gain, "gain": gain, "low": -3, "high": 3}
    found = {"n_labels": 50, "n_rows": 50, "chance": 1, "moves": {}, "gains": [rmse]}
    text = adaptation_text(found | {"level": None, "decision_weights": None, "lost_classes": []})
    assert ("the better bet" in text, "Before you switch" in text) == (is_advised, not is_advised)
