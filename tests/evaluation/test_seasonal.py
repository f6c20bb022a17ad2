"""The seasons of a score, on months whose errors are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftzoo.data.dataset import TargetScale
from shiftzoo.evaluation.expected import Expectation
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Number
from shiftzoo.evaluation.seasonal import Seasons, effect_of

RMSE, MAE = Headline("rmse"), Headline("mae")
SUMMERY = np.exp(-0.5 * np.cos(2 * np.pi * np.arange(12) / 12))


def with_errors(errors, months):
    return Outcomes(Number(TargetScale(np.zeros(0), 0, 1)), np.zeros(len(errors)), errors, np.ones(len(errors))), months


def with_sizes(sizes, each=20):
    """Each month's errors all have one of the `sizes`."""
    months = np.arange(len(sizes)).repeat(each)
    return with_errors(np.asarray(sizes, float)[months], months)


def expectation_of(rows, months):
    return Expectation.of(rows, RMSE, months, seasons=Seasons.of(rows, RMSE, months))


def test_a_month_lies_as_far_from_the_whole_year_as_it_did():
    rows, months = with_sizes(np.tile(SUMMERY, 2))
    factors = np.exp(Seasons.of(rows, RMSE, months).of_months)
    assert factors * np.sqrt(np.mean(SUMMERY**2)) == pytest.approx(SUMMERY, rel=0.05)


def test_one_bad_summer_makes_no_season():
    rows, months = with_sizes([*SUMMERY, *[1] * 12])
    assert Seasons.of(rows, RMSE, months).of_months == pytest.approx(0)


@pytest.mark.parametrize(("n_months", "each"), [(12, 20), (14, 20), (36, 9)])
def test_a_short_or_thin_past_cannot_tell(n_months, each):
    rows, months = with_sizes(np.resize(SUMMERY, n_months), each)
    assert Seasons.of(rows, RMSE, months) is None


def test_a_month_s_own_year_has_no_part_in_its_effect():
    def step_to_march(factor):
        sizes = np.tile(np.repeat([1.0, 3.0], 6), 3)
        sizes[2] *= factor
        rows, months = with_sizes(sizes)
        effects = Seasons.of(rows, RMSE, months).of_rows
        return effects[months == 2][0] - effects[months == 1][0], effects[months == 14][0] - effects[months == 13][0]

    own_year, next_year = step_to_march(1.5)
    assert (own_year, next_year > 0.05) == (pytest.approx(0), True)


@given(st.lists(st.tuples(st.floats(0.1, 10), st.integers(1, 5)), min_size=12, max_size=12))
def test_months_pool_as_their_rows_do(months):
    errors, sizes = map(np.array, zip(*months, strict=True))
    each = errors.repeat(sizes)
    assert np.exp(effect_of(np.log(errors), sizes, RMSE)) == pytest.approx(np.sqrt(np.mean(each**2)))
    assert np.exp(effect_of(np.log(errors), sizes, MAE)) == pytest.approx(each.mean())


@pytest.mark.parametrize(("swing", "most"), [(0, 1), (1, 0.7)])
def test_the_bands_hold_nine_months_in_ten_and_seasons_narrow_them(swing, most):
    rng, months, is_inside, widths = np.random.default_rng(0), np.arange(36).repeat(50), [], []
    for _ in range(20):
        sizes = np.tile(SUMMERY**swing, 3) * np.exp(rng.normal(0, 0.15, 36))
        errors = sizes[months] * rng.normal(size=len(months))
        rows, past = with_errors(errors[:1200], months[:1200])
        expected, (_, lowest, highest) = expectation_of(rows, past), Expectation.of(rows, RMSE, past).interval(50)
        for month, new in zip(np.eye(12), errors[1200:].reshape(12, -1), strict=True):
            _, low, high = expected.in_months(month).interval(50)
            is_inside.append(low < np.sqrt(np.mean(new**2)) < high)
            widths.append(np.log(high / low) / np.log(highest / lowest))
    assert np.mean(is_inside) >= 0.87
    assert np.mean(widths) <= most


def test_rows_without_dates_may_be_of_any_month():
    _, low, high = expectation_of(*with_sizes(np.tile(SUMMERY, 2))).in_months(np.zeros(12)).interval()
    assert (low, high) == pytest.approx((SUMMERY.min(), SUMMERY.max()), rel=0.1)


def test_a_holiday_that_comes_every_year_is_no_noise():
    months = np.arange(24).repeat(30)
    is_holiday = np.isin(np.arange(720) % 360, [0, 180, 330])
    expected = expectation_of(*with_errors(np.random.default_rng(0).normal(size=720) + 30 * is_holiday, months))
    assert expected.in_months(np.eye(12)[3]).interval(30)[2] < 2.5


def test_a_season_of_one_month_leaves_its_neighbours_alone():
    rows, months = with_sizes(np.tile([1] * 11 + [3], 2))
    factors = np.exp(Seasons.of(rows, RMSE, months).of_months)
    assert factors / factors[5] == pytest.approx([1] * 11 + [3])
