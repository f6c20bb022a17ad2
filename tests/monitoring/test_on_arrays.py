"""Intervals, periods, and the causes of a fall, on arrays."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression

from shiftzoo.data.dataset import TargetScale
from shiftzoo.data.encoding.summaries import Summary
from shiftzoo.data.periods import periods_of
from shiftzoo.evaluation import intervals
from shiftzoo.evaluation.errors import errors_of
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Classes, Number
from shiftzoo.monitoring.disde import Side, _logistic_regression, decompose
from shiftzoo.monitoring.region import failing_region
from shiftzoo.report.drift_words import rule_text


def of_classes(p, y, **more):
    p = np.array(p, float)
    p = p if p.ndim == 2 else np.column_stack([1 - p, p])
    return Outcomes(Classes(list("abc")[: p.shape[1]]), p, np.array(y), np.ones(len(p)), **more)


def of_numbers(values, y, **more):
    return Outcomes(
        Number(TargetScale(np.zeros(0), 0, 1)), np.array(values, float), np.array(y, float), np.ones(len(y)), **more
    )


def whole(rows):
    return np.zeros(len(rows), int), 1


@given(st.integers(1, 300), st.data())
def test_accuracy_has_scipys_wilson_interval(n, data):
    k = data.draw(st.integers(0, n))
    rows = of_classes(np.full(n, 0.8), np.arange(n) < k)
    expected = stats.binomtest(k, n).proportion_ci(method="wilson")
    found = intervals.with_intervals(rows, Headline("accuracy", False), *whole(rows))[:, 0]
    assert found == pytest.approx([k / n, *expected], abs=1e-6)


@pytest.mark.parametrize("size", [200, 2500])
def test_intervals_cover_the_true_score(size):
    """The mean absolute value of a standard normal is known. Small groups are resampled, and large ones batched."""
    g = np.arange(100 * size) % 100
    rows = of_numbers(np.zeros(len(g)), np.random.default_rng(0).normal(size=len(g)))
    _, low, high = intervals.with_intervals(rows, Headline("mae", False), g, 100)
    assert 89 <= ((low < (2 / np.pi) ** 0.5) & ((2 / np.pi) ** 0.5 < high)).sum() <= 99
    assert (high - low).mean() == pytest.approx(2 * 1.96 * (1 - 2 / np.pi) ** 0.5 / size**0.5, rel=0.1)


def test_copies_of_one_patients_row_do_not_narrow_an_interval():
    y, metric = np.random.default_rng(0).random(100) < 0.7, Headline("accuracy", False)
    copies = of_classes(np.full(1000, 0.8), y.repeat(10).astype(int), units=np.arange(100).repeat(10))
    _, low, high = intervals.with_intervals(copies, metric, *whole(copies))[:, 0]
    assert high - low == pytest.approx(2 * 1.96 * (y.var() / 100) ** 0.5, rel=0.15)


def test_a_score_that_no_resample_changes_gets_no_interval():
    rows = of_classes([0.1, 0.2, 0.3, 0.7, 0.8, 0.9], [0, 0, 0, 1, 1, 1])
    np.testing.assert_equal(
        intervals.with_intervals(rows, Headline("auroc", False), *whole(rows))[:, 0], [1, np.nan, np.nan]
    )


def test_confusion_calibration_and_residuals_by_hand():
    found = errors_of(of_classes([0.2] * 20 + [0.9] * 20, [0] * 15 + [1] * 5 + [0] * 8 + [1] * 12))
    assert found.confusion[""].counts == [[15, 8], [5, 12]]
    curve = found.calibration
    assert [*curve.predicted, *curve.observed, curve.error] == pytest.approx([0.2, 0.9, 0.25, 0.6, 0.175])
    residuals = errors_of(of_numbers([1, 2, 3], [2, 4, 9])).residuals
    assert (residuals.mean, residuals.quantiles["50%"], sum(residuals.counts)) == (3, 2, 3)


def days(*texts):
    return np.array(texts, "datetime64[m]").astype(float) / 1440


@pytest.mark.parametrize(
    ("times", "names"),
    [
        (days("2025-03-01T08:59", "2025-03-01T09:00"), ["2025-03-01 08:00", "2025-03-01 09:00"]),
        (days("1969-12-31", "2025-03-02"), ["1969-12-31", "2025-03-02"]),
        (days("2025-03-01", "2025-03-02", "2025-03-03"), ["week of 2025-02-24", "week of 2025-03-03"]),
        (days("2025-01-01", "2025-01-31T23:59", "2025-02-28"), ["2025-01", "2025-02"]),
        (days("2025-01-01", "2025-02-15", "2025-03-31", "2025-04-01"), ["2025 Q1", "2025 Q2"]),
        (days("2024-01-01", "2024-06-01", "2024-12-31", "2025-01-01"), ["2024", "2025"]),
    ],
)
def test_the_periods_are_the_shortest_of_which_there_are_few(times, names):
    codes, found = periods_of(times, are_dates=True)
    assert (found, codes.tolist()) == (names, [0] * (len(times) - 1) + [1])


@given(st.lists(st.floats(-20_000, 40_000), min_size=1, max_size=200), st.booleans())
def test_periods_follow_the_order_of_time_and_none_is_empty(times, are_dates):
    codes, names = periods_of(np.sort(times), are_dates)
    assert (np.diff(codes) >= 0).all()
    assert np.unique(codes).tolist() == list(range(len(names)))


def split(x_new, loss_new, n=3000):
    """The source has standard normal inputs, and a loss whose mean is 1 where the first is below 0.5, and else 3."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 3)), x_new(rng.normal(size=(n, 3)))
    losses = (1 + 2 * (x[0][:, 0] > 0.5)) * rng.exponential(size=n), loss_new(x[1]) * rng.exponential(size=n)
    return decompose(*(Side(*it, np.ones(n)) for it in zip(x, losses, strict=True)), [False] * 3)


def test_disde_blames_the_inputs_if_only_they_moved():
    found = split(lambda x: x + np.array([1, 0, 0]), lambda x: 1 + 2 * (x[:, 0] > 0.5)).terms
    assert found["total"][0] == pytest.approx(2 * (stats.norm.sf(-0.5) - stats.norm.sf(0.5)), abs=0.15)
    assert found["inputs"][0] > 0.8 * found["total"][0]
    assert found["relation"][1] < 0 < found["relation"][2]
    assert sum(found[it][0] for it in ("leaving_inputs", "relation", "new_inputs")) == pytest.approx(found["total"][0])


def test_disde_blames_the_relation_if_only_that_changed():
    found = split(lambda x: x, lambda x: 2 + 2 * (x[:, 0] > 0.5))
    assert found.terms["relation"][0] == pytest.approx(1, abs=0.15)
    assert found.terms["relation"][0] > 0.8 * found.terms["total"][0]
    assert found.overlap > 0.95


def test_disde_is_withheld_where_the_inputs_do_not_overlap():
    assert "total" not in split(lambda x: x + np.array([0, 12, 0]), lambda x: np.full(len(x), 5.0)).terms


AGE = Summary(column="age", kind="number", n=3000, gaps=0.0, mean=50.0, std=10.0)
WARD = Summary(column="ward", kind="category", n=3000, gaps=0.0, categories=["east", "north", "west"])


def test_a_planted_region_is_found_and_noise_is_not():
    rng = np.random.default_rng(0)
    age, ward, other = rng.integers(20, 80, 3000), rng.integers(3, size=3000), rng.normal(size=3000)
    signals = [it.astype(np.float32) for it in ((age - 50) / 10, ward, other)]
    columns, is_in = dict(enumerate([AGE, WARD, replace(AGE, column="other")])), (age > 61) & (ward == 2)
    units = np.arange(3000)
    region = failing_region(columns, signals, 1.0 * (rng.random(3000) < 0.1 + 0.6 * is_in), units)
    rule = rule_text(region.conditions)
    bound = float(rule.split()[2])
    assert rule == f"age > {bound:g} and ward is 'west'"
    assert abs(bound - 61) <= 2
    assert (region.holds(signals) == ((age > bound) & (ward == 2))).all()
    assert (
        sum(failing_region(columns, signals, 1.0 * (rng.random(3000) < 0.2), units) is not None for _ in range(30)) <= 1
    )


def test_the_linear_classifier_of_sides_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(300, 5)), rng.normal(size=(20, 5))
    y = x[:, 0] - x[:, 1] + rng.logistic(size=300) > 1
    expected = LogisticRegression(C=1 / 3, tol=1e-8).fit(x, y).decision_function(new)
    assert _logistic_regression(x, y, 3.0, new) == pytest.approx(expected, abs=0.01)
