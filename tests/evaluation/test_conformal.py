"""Conformal sets and intervals, against MAPIE's and against their definition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import peer_cases
from helpers import read_json
from shiftzoo.data.dataset import TargetScale
from shiftzoo.evaluation.conformal import Calibration, guarantee, least_rows, rank_for, scores_of
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Classes, Gaussian, Labels, Number

MAPIE = read_json(peer_cases.STORED)["mapie 1.6.0"]
SCALE = TargetScale(np.zeros(0), 0.0, 1.0)
CASES = pytest.mark.parametrize(("n", "coverage"), [(100, 0.9), (57, 0.8)])


def calibration(readout, values, y, coverage, n_folds=1):
    scores = scores_of(Outcomes(readout, np.array(values), np.array(y), np.ones(len(y))))
    return Calibration(scores, np.arange(len(y)) % n_folds, coverage)


@CASES
def test_sets_are_mapies(n, coverage):
    sets = calibration(Classes(list("abc")), *peer_cases.classes(n, 3, 0), coverage).sets(
        peer_cases.classes(300, 3, 1)[0][None]
    )
    assert ["".join(map(str, it)) for it in sets.T.astype(int)] == MAPIE[f"{n} {coverage}"]["sets"]


@CASES
def test_intervals_are_mapies(n, coverage):
    _, values, y = peer_cases.numbers(n, 0)
    ends = calibration(Number(SCALE), values, y, coverage).intervals(Number(SCALE), peer_cases.numbers(4, 1)[1][None])
    np.testing.assert_allclose(ends, MAPIE[f"{n} {coverage}"]["split"], rtol=1e-10)


@CASES
def test_cv_plus_is_mapies(n, coverage):
    (x, _, y), folds = peer_cases.numbers(n, 0), np.arange(n) % peer_cases.N_FOLDS
    x, new = (np.column_stack([it, np.ones(len(it))]) for it in (x, peer_cases.numbers(4, 1)[0]))
    models = np.array([np.linalg.lstsq(x[folds != k], y[folds != k])[0] for k in range(peer_cases.N_FOLDS)])
    own = calibration(Number(SCALE), (x * models[folds]).sum(1), y, coverage, peer_cases.N_FOLDS)
    np.testing.assert_allclose(
        own.intervals(Number(SCALE), models @ new.T), MAPIE[f"{n} {coverage}"]["cv_plus"], rtol=1e-8
    )


@pytest.mark.pitfall("the conformal quantile")
def test_the_rank_is_exact_where_floats_are_not():
    assert [rank_for(n, 0.9) for n in (8, 9, 19, 29, 99, 100)] == [9, 9, 18, 27, 90, 91]
    assert rank_for(99, 0.55) == 55  # 100 * 0.55 is 55.00000000000001
    assert [least_rows(it) for it in (0.5, 0.8, 0.9, 0.95, 0.99)] == [1, 4, 9, 19, 99]


@given(st.lists(st.integers(1, 1000), min_size=2, max_size=40, unique=True), st.sampled_from([0.5, 0.8, 0.9]))
def test_any_row_is_covered_by_the_others_as_often_as_promised(thousandths, coverage):
    """Exchangeable rows are each as likely to be the new one, so this is the guarantee itself."""
    p, n = np.array(thousandths) / 1024, len(thousandths)
    own = (Calibration(np.delete(1 - p, i), np.zeros(n - 1, int), coverage) for i in range(n))
    n_covered = sum(it.sets(p[None, [i]]).item() for i, it in enumerate(own))
    assert coverage * n - 1e-9 <= n_covered < coverage * n + 1


def test_each_fold_judges_a_class_by_its_own_model():
    own = Calibration(np.array([0.1, 0.5, 0.2, 0.6]), np.array([0, 0, 1, 1]), 0.6)
    # A class is in while (the scores at or above its own + 1) / 5 > 0.4, which takes two such scores.
    by_fold = np.array([[0.6, 0.4, 0.95], [0.5, 0.5, 0.1]])
    assert own.sets(by_fold).tolist() == [True, False, True]


def test_a_gaussians_intervals_follow_its_spread():
    own = calibration(Gaussian(SCALE), [[0, 1], [0, 2], [10, 4]], [1.0, -6.0, 18.0], 0.5)  # 1, 3 and 2 spreads off
    assert np.array(own.intervals(Gaussian(SCALE), np.array([[[5.0, 1], [5, 10]]]))).tolist() == [[3, -15], [7, 25]]


def test_a_set_of_labels_must_hold_every_yes():
    values, y = [[0.9, 0.3], [0.2, 0.1], [0.6, 0.1]], [[1, 1], [0, 0], [1, -1]]
    np.testing.assert_allclose(calibration(Labels(["a", "b"]), values, y, 0.5).scores, [0.7, 0, 0.4])


def test_the_guarantee_of_cv_plus():
    assert guarantee(0.9, 100, 100) == pytest.approx(0.8)  # the jackknife+
    assert guarantee(0.9, 100, 10) == pytest.approx(0.8 - 0.9 / 11)
