"""The prediction interval for the score in a new domain."""

import numpy as np
import pandas as pd
import pytest

import shiftzoo
from helpers import clinic
from shiftzoo.data.dataset import TargetScale
from shiftzoo.evaluation.expected import Expectation
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Classes, Number

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def domains_of(rng, metric, n_domains, size, spread):
    """Rows whose domains differ in their true score, and each row's domain."""
    g, n = np.repeat(np.arange(n_domains), size), n_domains * size
    effects = spread * rng.normal(size=n_domains)[g]
    if metric == "rmse":
        errors = np.exp(effects) * rng.normal(size=n)
        return Outcomes(Number(TargetScale(np.zeros(0), 0.0, 1.0)), np.zeros(n), errors, np.ones(n)), g
    is_right = rng.random(n) < np.sin(1.1 + effects) ** 2
    return Outcomes(Classes(["a", "b"]), np.tile([0.2, 0.8], (n, 1)), is_right.astype(int), np.ones(n)), g


@pytest.mark.parametrize(("metric", "spread"), [("accuracy", 0.1), ("rmse", 0.4)])
@pytest.mark.parametrize(("n_domains", "size"), [(3, 200), (15, 30)])
def test_it_holds_about_nine_new_domains_in_ten(metric, spread, n_domains, size):
    rng, inside = np.random.default_rng(0), []
    for _ in range(40):
        rows, g = domains_of(rng, metric, n_domains, size, spread)
        _, low, high = Expectation.of(rows, Headline(metric), g).interval(size)
        new, g = domains_of(rng, metric, 50, size, spread)
        scores = new.scores(Headline(metric), g, 50)
        inside.append(np.mean((low <= scores) & (scores <= high)))
    assert 0.87 < np.mean(inside) < 0.97


def test_it_is_wider_for_few_domains_and_for_a_small_new_one():
    def width(n_domains, n_rows):
        rows, g = domains_of(np.random.default_rng(0), "rmse", n_domains, 300, 0.05)
        return np.ptp(Expectation.of(rows, Headline("rmse"), g).interval(n_rows))

    assert width(2, np.inf) > 2 * width(30, np.inf)
    assert width(30, 10) > 2 * width(30, np.inf)


@pytest.mark.parametrize("metric", ["auroc", "accuracy"])
def test_many_alike_domains_of_a_few_events_each_do_not_seem_to_differ(metric):
    rng = np.random.default_rng(0)
    p = 1 / (1 + np.exp(3 - rng.normal(size=18_000)))
    rows = Outcomes(Classes(["a", "b"]), np.column_stack([1 - p, p]), 1 * (rng.random(18_000) < p), np.ones(18_000))
    expectation, g = Expectation.of(rows, Headline(metric), np.arange(18_000) % 600), np.arange(18_000) // 30
    median, low, high = expectation.interval()
    assert median == pytest.approx(rows.score(Headline(metric)), abs=0.015)
    assert high - low < 0.2
    (_, low, high), scores = expectation.interval(30), rows.scores(Headline(metric), g, 600)
    assert np.mean((low <= scores) & (scores <= high), where=~np.isnan(scores)) > 0.85


def test_more_rows_of_the_same_domain_get_the_binomial_interval():
    y = (np.arange(2000) % 5 > 0).astype(int)
    rows = Outcomes(Classes(["a", "b"]), np.tile([0.2, 0.8], (2000, 1)), y, np.ones(2000))
    _, low, high = Expectation.of(rows, Headline("accuracy"), rows.one_group, is_new=False).interval(200)
    assert high - low == pytest.approx(2 * 1.645 * np.sqrt(0.16 / 200 + 0.16 / 2000), rel=0.15)


def test_a_site_with_one_event_hardly_counts_toward_the_auroc():
    quiet = clinic(200, 1, "E").assign(ill="no")
    quiet.loc[quiet.dose.idxmin(), "ill"] = "yes"
    rows = pd.concat([clinic(1500, 0, "ABC"), quiet], ignore_index=True)
    run = shiftzoo.fit(rows, target="ill", domain="site", metric="auroc", models=["ridge"], n_workers=0, quiet=True)
    found = run.summary["found"]
    assert found["blend"]["parts"][-1] < 0.05
    assert found["blend"]["expected"] > np.mean(found["blend"]["parts"]) + 0.1
    assert found["decisions"]["parts"]["E"]["events"] == 1


def test_evaluate_gives_it_overall_and_for_each_group_and_period():
    run = shiftzoo.fit(clinic(1500, 0, "ABC"), target="ill", domain="site", models=["ridge"], n_workers=0, quiet=True)
    new = pd.concat([clinic(1000, 1, "D"), clinic(20, 2, "E")], ignore_index=True).assign(day=np.arange(1020) % 3)
    found = run.evaluate(new, time="day")
    groups = {group["group"]: group["expected"] for group in found["groups"]}
    assert groups["site = E"]["low"] < groups["site = D"]["low"] < found["score"] < groups["site = D"]["high"]
    assert groups["site = D, y = yes"] is None
    assert [found["expected"]["low"], found["expected"]["high"]] == pytest.approx(
        run.summary["found"]["interval"], abs=0.02
    )
    assert all(period["expected"]["low"] < period["score"] < period["expected"]["high"] for period in found["periods"])
    assert run.evaluate(new.drop(columns="ill"))["expected"] == found["expected"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("metric", ["auroc", "average_precision"])
def test_a_perfect_weighted_ranking_has_an_interval(metric, seed):
    rng = np.random.default_rng(seed)
    p = rng.random(300)
    rows = Outcomes(Classes(["a", "b"]), np.column_stack([1 - p, p]), 1 * (p > 0.6), rng.lognormal(size=300))
    assert Expectation.of(rows, Headline(metric), np.arange(300) % 4).interval()[2] == 1


def test_a_domain_without_errors_does_not_drag_the_interval_below_the_others():
    g = np.arange(800) % 4
    errors = (g > 0) * np.random.default_rng(0).normal(size=800)
    rows = Outcomes(Number(TargetScale(np.zeros(0), 0.0, 1.0)), np.zeros(800), errors, np.ones(800))
    _, low, high = Expectation.of(rows, Headline("rmse"), g).interval()
    assert 0.05 < low < 1 < high


def test_a_run_expects_a_score_only_if_it_held_out_a_domain():
    settings = {"target": "ill", "domain": "site", "model": "ridge", "quiet": True, "overwrite": True}
    assert shiftzoo.train(clinic(900, 0, "ABC"), **settings).evaluate(clinic(100, 1))["expected"] is None
    found = shiftzoo.train(clinic(900, 0, "ABC"), val_domains=["C"], **settings).evaluate(clinic(100, 1))
    assert found["expected"]["low"] < found["score"] < found["expected"]["high"]
