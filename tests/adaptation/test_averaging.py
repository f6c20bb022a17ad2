"""Bayesian model averaging, against closed forms and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from shiftzoo.adaptation import averaging
from shiftzoo.adaptation.averaging import Design, averaged
from shiftzoo.adaptation.likelihood import Likelihood


def design_of(rng, n_outputs, n_rows=40):
    features = np.column_stack([np.ones(n_rows), rng.normal(size=(n_rows, 2))])
    own, terms = rng.normal(size=(n_rows, n_outputs)), rng.normal(size=(2, n_rows, n_outputs))
    return Design(own, terms, features, np.array([1, 2]), np.array([0, 3, 3]))


@pytest.mark.parametrize(("worth", "step"), [(1, 0), (0.5, 0.7)])
@pytest.mark.parametrize("shift", [0, 0.4, 3])
def test_gaussian_noise_gives_the_exact_mixture_of_posteriors(shift, worth, step, monkeypatch):
    rng = np.random.default_rng(0)
    design, residuals = design_of(rng, 1), shift + rng.normal(size=40)
    x = np.hstack([design.terms[..., 0].T, design.features])
    periods = step * np.eye(4).repeat(10, 0) if step else np.zeros((40, 0))
    parts = np.r_[design.feature_parts, np.full(periods.shape[1], averaging.PERIODS)]
    with_periods = replace(design, features=np.hstack([design.features, periods]), feature_parts=parts)
    monkeypatch.setattr(Likelihood, "dispersion", lambda *_: 1.0)
    likelihood = Likelihood("mse", design.own + residuals[:, None], np.ones((40, 1)))
    found, chance = averaged(with_periods, likelihood, None, worth)

    hypotheses, weights = averaging._hypotheses(design)
    assert (hypotheses[0].any(), weights[0], weights.sum()) == (False, 0.75, pytest.approx(1))
    priors = [np.diag(scales[design.parts] ** 2) for scales in hypotheses]
    covariances = [x @ prior @ x.T + periods @ periods.T + np.eye(40) / worth for prior in priors]
    weights *= np.array([stats.multivariate_normal.pdf(residuals, cov=own) for own in covariances])
    means = [prior @ x.T @ np.linalg.solve(own, residuals) for prior, own in zip(priors, covariances, strict=True)]
    np.testing.assert_allclose(found[:5], np.average(means, 0, weights), atol=1e-9)
    assert chance == pytest.approx(1 - weights[0] / weights.sum())


@pytest.mark.parametrize(("family", "n_outputs"), [("softmax", 3), ("logistic", 2), ("poisson", 1), ("mse", 1)])
def test_the_derivatives_are_those_of_the_loss(family, n_outputs):
    rng = np.random.default_rng(0)
    design, targets = design_of(rng, n_outputs), np.eye(n_outputs)[rng.integers(n_outputs, size=40)]
    likelihood, at = Likelihood(family, targets, rng.random((40, 1))), 0.1 * rng.normal(size=len(design.parts))

    def gradient(parameters):
        return design.gradient(likelihood.weights * likelihood.slopes(design.outputs(parameters)))

    def differences(function):
        return [(function(at + step) - function(at - step)) / 2e-6 for step in 1e-6 * np.eye(len(at))]

    np.testing.assert_allclose(gradient(at), differences(lambda it: likelihood.loss(design.outputs(it))), atol=1e-6)
    np.testing.assert_allclose(design.hessian(likelihood, design.outputs(at)), differences(gradient), atol=1e-6)
