"""With few events or few units, a 95% interval covers at least 92% of the time, or is withheld."""

import numpy as np
import pytest
from scipy import special, stats

from shiftzoo.data.dataset import TargetScale
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import with_intervals
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Classes, Number
from shiftzoo.evaluation.sandwich import discrimination

N_SAMPLES, GAP = 400, 2**0.5 * stats.norm.ppf(0.9)
"""Two classes of standard normal scores that lie this far apart have an AUROC of 0.9."""
OF_CLASSES = ["accuracy", "balanced_accuracy", "auroc", "f1", "average_precision", "brier", "log_loss"]


def classes(y, scores, units=None):
    p = special.expit(GAP * (scores + GAP * (y - 0.5)))
    return Outcomes(Classes(["a", "b"]), np.column_stack([1 - p, p]), y, np.ones(len(y)), units=units)


def with_positives(rng, n_positives, n_samples=1):
    y = np.tile(np.arange(100) < n_positives, n_samples).astype(int)
    return classes(y, rng.normal(size=len(y)))


def in_units(rng, n_units, n_samples=1):
    """Each unit's 20 rows share how easy they are."""
    units = np.arange(n_units * n_samples).repeat(20)
    y, ease = (rng.random(len(units)) < 0.4).astype(int), 0.6 * rng.normal(size=n_units * n_samples)[units]
    return classes(y, rng.normal(size=len(y)) + ease * (2 * y - 1), units)


def numbers_in_units(rng, n_units, n_samples=1):
    units = np.arange(n_units * n_samples).repeat(20)
    x, offsets = 2 * rng.normal(size=len(units)), rng.normal(size=n_units * n_samples)[units]
    y = x + offsets + 0.5 * rng.normal(size=len(x))
    return Outcomes(Number(TargetScale(np.zeros(0), 0, 1)), x, y, np.ones(len(x)), units=units)


def coverage(draw, size, metric):
    """The share of the samples that get an interval, and the share of those that hold the score of very many rows."""
    rng, metric = np.random.default_rng(0), Headline(metric)
    truth, samples = draw(rng, size, 2000).score(metric), (draw(rng, size) for _ in range(N_SAMPLES))
    low, high = np.array([with_intervals(rows, metric, rows.one_group, 1)[1:, 0] for rows in samples]).T
    is_given = ~np.isnan(low)
    return is_given.mean(), ((low <= truth) & (truth <= high)).sum() / max(1, is_given.sum())


@pytest.mark.parametrize("metric", OF_CLASSES)
def test_five_positives(metric):
    given, covered = coverage(with_positives, 5, metric)
    assert given == 0 or covered >= 0.92
    assert (given > 0.9) == (metric in ("accuracy", "auroc", "brier", "log_loss"))


@pytest.mark.parametrize("metric", OF_CLASSES)
def test_five_units(metric):
    given, covered = coverage(in_units, 5, metric)
    assert given == 0 or covered >= 0.92
    assert (given > 0.9) == (metric == "auroc")


def test_five_units_of_numbers_get_no_interval():
    rows = numbers_in_units(np.random.default_rng(0), 5)
    ends = [with_intervals(rows, Headline(name), rows.one_group, 1)[1, 0] for name in ("rmse", "mae", "r2", "r")]
    assert np.isnan([*ends, discrimination(rows).low]).all()


@pytest.mark.parametrize(
    ("draw", "metric"),
    [
        (with_positives, "balanced_accuracy"),
        (in_units, "accuracy"),
        *((numbers_in_units, name) for name in ("mae", "rmse", "r")),
    ],
)
def test_ten_are_enough(draw, metric):
    given, covered = coverage(draw, 10, metric)
    assert (given > 0.95, covered >= 0.92) == (True, True)


@pytest.mark.parametrize("metric", ["brier", "log_loss"])
@pytest.mark.parametrize("seed", range(3))
def test_the_interval_of_a_nearly_perfect_model_holds_its_score(metric, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=40)
    rows = classes(y, 4 * (2 * y - 1) * np.r_[-1, np.ones(39)], np.arange(40) // 4)
    score, low, high = with_intervals(rows, Headline(metric), rows.one_group, 1)[:, 0]
    assert low < 0.01 * score < score < high
