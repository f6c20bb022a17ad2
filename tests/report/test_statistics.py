"""The intervals and tests of a comparison, against formulas that are known and against simulation."""

import math
import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from helpers import ROOT
from shiftzoo.evaluation.intervals import N_RESAMPLES
from shiftzoo.report.analysis import analyse
from shiftzoo.report.evidence import Evidence, Result
from shiftzoo.report.statistics import Resampler, estimate, holm
from shiftzoo.report.study_tables import main_table
from shiftzoo.report.tables import TextTable
from shiftzoo.study.ground_truth import GroundTruth


def truth_of(n, units=None):
    return GroundTruth(
        np.ones(n, dtype=np.int64), np.arange(n)[None] % 2, ["a", "b"], np.arange(n) if units is None else units
    )


@pytest.mark.pitfall("Error bars misdescribed")
def test_with_seeds_alone_it_is_students_test():
    values = np.array([0.02, 0.05, 0.03, 0.06])
    ours, theirs = estimate([np.tile(values[:, None], N_RESAMPLES + 1)], [0]), stats.ttest_1samp(values, 0)
    assert (ours.low, ours.high, ours.p) == pytest.approx((*theirs.confidence_interval(), theirs.pvalue))


@pytest.mark.parametrize(("n", "copies"), [(900, 1), (900, 4), (9000, 1)])
def test_with_rows_alone_it_is_the_binomial_interval_over_units(n, copies):
    right = np.repeat(np.arange(n) % 5 > 0, copies).astype(int)
    average, _, _ = Resampler(truth_of(n * copies, np.repeat(np.arange(n), copies))).scores(right)
    result = estimate([np.array([average] * 3)], [0])
    assert result.value == pytest.approx(0.8)
    assert result.high - 0.8 == pytest.approx(1.96 * math.sqrt(0.8 * 0.2 / n), rel=0.1)


def test_holms_correction():
    assert holm([0.01, math.nan, 0.04, 0.03, 0.5]) == pytest.approx([0.04, math.nan, 0.09, 0.09, 0.5], nan_ok=True)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_lies_between_no_correction_and_bonferronis(p):
    assert all(raw <= corrected <= len(p) * raw for raw, corrected in zip(p, holm(p), strict=True))


def evidence_of(n_seeds, **right):
    results = [Result(name, "", seed, 0, 0, rows, []) for name, rows in right.items() for seed in range(n_seeds)]
    return Evidence("", "val", "", "", list(right), {"": truth_of(100)}, results)


@pytest.mark.pitfall("False certainty")
def test_nothing_is_certain_from_one_seed_or_from_perfect_scores():
    perfect, poor = np.ones(100, dtype=int), np.arange(100) // 2 % 2
    evidence = evidence_of(1, ERM=poor, A=perfect)
    assert "two or more seeds" in analyse(evidence).verdict
    assert main_table(analyse(evidence), evidence).rows[1] == ["A", "100.0", "+50.0", "100.0", "+50.0"]
    summary = analyse(evidence_of(3, ERM=perfect, A=perfect)).summary
    assert (summary["low"] < 0.99).all()
    assert summary["difference_high"].dropna().min() > 0.01


def test_a_worst_group_of_three_rows_is_about_as_unsure_as_the_exact_interval_says():
    right = (np.arange(100) >= 3).astype(int)
    evidence = evidence_of(3, ERM=right)
    evidence.truths[""] = GroundTruth(np.ones(100, dtype=np.int64), right[None], ["tiny", "rest"], np.arange(100))
    worst = analyse(evidence).summary.set_index("metric").loc["acc_wg"]
    assert (worst["value"], worst["high"]) == pytest.approx((0, stats.binomtest(0, 3).proportion_ci().high), abs=0.1)


def test_a_method_that_lost_a_run_cannot_win():
    evidence = evidence_of(3, ERM=np.arange(100) // 2 % 2, A=np.ones(100, dtype=int))
    assert analyse(evidence).verdict.startswith("On this test split, A reliably beats ERM on average (by 50.0 points)")
    evidence.unreliable.add("A")
    assert analyse(evidence).verdict == "Nothing here reliably beats ERM on this test split."


def test_a_failed_run_of_erm_leaves_no_verdict():
    evidence = evidence_of(3, ERM=np.arange(100) // 2 % 2, A=np.ones(100, dtype=int))
    evidence.unreliable.add("ERM")
    assert analyse(evidence).verdict.startswith("There is no verdict")


def test_runs_are_paired_by_their_seeds():
    evidence = evidence_of(0, ERM=None, A=None)
    for method, seeds in (("ERM", range(4)), ("A", (2, 3))):
        evidence.results += [Result(method, "", seed, 0, 0, np.arange(100) < 60 + 10 * seed, []) for seed in seeds]
    comparison = analyse(evidence)
    assert comparison.summary["difference"].dropna().tolist() == [0, 0]
    assert "seeds differ" in main_table(comparison, evidence).caption


def test_in_regression_lower_is_better():
    truth = GroundTruth(np.zeros(100), np.arange(100)[None] % 2, ["a", "b"], np.arange(100))
    errors = np.random.default_rng(0).normal(size=100)
    evidence = evidence_of(3, ERM=errors, A=errors / 2, B=errors * 2)
    evidence.truths[""] = truth
    summary = analyse(evidence).summary.set_index(["algorithm", "metric"])
    assert summary["finding"].tolist() == ["", "", "better", "better", "worse", "worse"]
    assert summary["value"]["ERM", "mse_wg"] == pytest.approx(
        max(np.mean(errors[::2] ** 2), np.mean(errors[1::2] ** 2))
    )


def test_simulated_studies_rarely_name_a_false_winner():
    calibration = runpy.run_path(str(ROOT / "benchmarks" / "calibration.py"))
    rates = calibration["rates"](calibration["World"](2, 200, 3, 0.05), 100)
    assert rates["false winner"] <= 0.07
    assert 0.92 <= rates["difference covered"] <= 0.985
    assert rates["5 points found"] > 0.3


def test_the_latex_puts_an_interval_under_its_value():
    latex = TextTable("95%", ["method", "gain"], [["A-1_b (new)", "-1.5 (-3.0 to +1e-05) unsure"]]).latex()
    assert r"A-1\_b (new) & \shortstack{$-$1.5 \\ \scriptsize ($-$3.0 to +1e-05) unsure} \\" in latex


def test_intervals_stay_inside_what_a_score_can_be():
    truth = GroundTruth(np.zeros(2, int), np.array([[0, 1]]), ["a", "b"], np.arange(2))
    runs = {("ERM", 0): [0, 0], ("ERM", 1): [1, 1], ("A", 0): [1, 1], ("A", 1): [0, 1]}
    results = [Result(method, "", seed, 0, 0, np.array(it), []) for (method, seed), it in runs.items()]
    summary = analyse(Evidence("", "val", "", "", ["ERM", "A"], {"": truth}, results)).summary
    assert (summary["difference_low"].min(), summary["difference_high"].max()) == (-1, 1)
    assert (summary["low"].min(), summary["high"].max()) == (0, 1)
