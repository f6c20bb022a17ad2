"""`--coverage` for numbers: widths that follow the row, bounds that the target can have, and row weights."""

import numpy as np
import pandas as pd
import pytest

import shiftzoo

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def bounds_for(rows_of, model="boosting", **settings):
    usual = {"target": "y", "task": "regression", "val_share": 0.5, "test_share": 0, "quiet": True}
    run = shiftzoo.train(rows_of(np.random.default_rng(0), 4000), model=model, **usual, **settings)
    new = rows_of(np.random.default_rng(1), 6000)
    found = run.predict(new, coverage=0.9)
    return new.assign(**found, covered=new["y"].between(found["lower"], found["upper"]))


def test_large_and_small_towns_are_covered_alike_and_no_bound_is_negative():
    def towns(rng, n):
        people = rng.lognormal(0, 1.2, n)
        return pd.DataFrame({"people": people, "y": 100 * people * rng.lognormal(0, 0.4, n)})

    found = bounds_for(towns)
    by_size = found.groupby(pd.qcut(found["people"], 5), observed=True)
    assert by_size["covered"].mean().tolist() == pytest.approx([0.9] * 5, abs=0.08)
    assert found["covered"].mean() == pytest.approx(0.9, abs=0.02)
    assert found["lower"].min() >= 0


def test_skewed_noise_gives_lopsided_intervals():
    """Exponential noise has its 5% and 95% quantiles 0.95 below its mean and 2 above."""

    def waits(rng, n):
        x = rng.normal(size=n)
        return pd.DataFrame({"x": x, "y": x + rng.exponential(size=n)})

    found = bounds_for(waits, "ridge")
    reaches = found["prediction"] - found["lower"], found["upper"] - found["prediction"]
    assert [reach.mean() for reach in reaches] == pytest.approx([0.95, 2], rel=0.1)


def test_the_width_follows_an_input_that_says_nothing_of_the_mean():
    def readings(rng, n):
        x, is_noisy = rng.normal(size=n), rng.random(n) < 0.3
        return pd.DataFrame(
            {"x": x, "meter": np.where(is_noisy, "old", "new"), "y": x + rng.normal(0, 1 + 4 * is_noisy)}
        )

    found = bounds_for(readings, "ridge").assign(width=lambda it: it["upper"] - it["lower"]).groupby("meter")
    assert found["covered"].mean().tolist() == pytest.approx([0.9, 0.9], abs=0.05)
    assert found["width"].mean().tolist() == pytest.approx([2 * 1.645, 10 * 1.645], rel=0.2)


def test_a_share_stays_within_0_and_1():
    def shares(rng, n):
        x = rng.normal(size=n)
        return pd.DataFrame({"x": x, "y": (0.5 + 0.4 * x + rng.normal(0, 0.1, n)).clip(0, 1)})

    found = bounds_for(shares, "ridge")
    assert (found["lower"].min(), found["upper"].max()) == (0, 1)
    assert found["covered"].mean() > 0.88


def test_the_coverage_is_a_share_of_the_weight():
    def policies(rng, n):
        x, is_heavy = rng.normal(size=n), rng.random(n) < 0.1
        return pd.DataFrame({"x": x, "w": 1 + 19 * is_heavy, "y": x + rng.normal(0, 1 + 3 * is_heavy)})

    found = bounds_for(policies, "ridge", weight="w")
    assert np.average(found["covered"], weights=found["w"]) == pytest.approx(0.9, abs=0.04)
