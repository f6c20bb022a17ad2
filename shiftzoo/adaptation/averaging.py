"""Bayesian model averaging over how far each part of a model may have moved in a new domain.

The new outputs are the old ones plus a linear model, whose parameters belong to the parts in `SCALES`. A hypothesis
gives each part one of its scales, as the standard deviation of a normal prior on its parameters. The result is the
mean of the hypotheses' most probable parameters, each weighted by its evidence under Laplace's approximation.

Before any label is seen, the hypothesis that nothing has moved has a probability of 75%. Those that only the offset has
moved share 6%, and up to 256 others the rest. So labels that are merely unlucky change little, and a clear shift is
followed in full.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # which loads `optimize` on first use
from scipy import linalg, special

from shiftzoo.adaptation.likelihood import Likelihood
from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream

SCALES = {
    "offset": (0.03, 0.1, 0.3, 1.0, 3.0),
    "slope": (0.0, 0.1, 0.3, 1.0),
    "members": (0.0, 0.3, 1.0),
    "inputs": (0.0, 0.1, 0.3, 1.0),
    "bends": (0.0, 0.3, 1.0, 3.0),
    "domains": (0.0, 0.3, 1.0),
}
"""Outputs are logits, or a target in its standard deviations. The slope and the members' weights are factors."""
BROAD = np.array([1.0, 0.3, 0.5, 0.3, 0.3, 0.3])
"""The hypothesis at whose solution the likelihood is approximated by a parabola."""
PERIODS = len(SCALES)
"""The part of the periods' own offsets. Every hypothesis gives it a scale of 1, also the one that nothing has moved."""
UNMOVED, OFFSET_ALONE = 0.75, 0.06
MOST_HYPOTHESES, FEWEST_HYPOTHESES = 256, 16


@dataclass(frozen=True)
class Design:
    """The linear model for some rows: `own` + factors @ `terms` + `features` @ effects.

    The parameters are the factors, which all outputs share, and then the effects, features x outputs.
    """

    own: Floats
    """Rows x outputs."""
    terms: Floats
    """Terms x rows x outputs."""
    features: Floats
    """Rows x features."""
    term_parts: Ints
    feature_parts: Ints
    """For each term and each feature, the position of its part in `SCALES`, or `PERIODS`."""

    @cached_property
    def parts(self) -> Ints:
        """That of each parameter."""
        return np.concatenate([self.term_parts, self.feature_parts.repeat(self.own.shape[1])])

    def scales(self, hypothesis: Floats) -> Floats:
        """Each parameter's, from those of the parts in `SCALES`."""
        return np.append(hypothesis, 1)[self.parts]

    def split(self, parameters: Floats) -> tuple[Floats, Floats]:
        """The factors and the effects."""
        return parameters[: len(self.terms)], parameters[len(self.terms) :].reshape(-1, self.own.shape[1])

    def outputs(self, parameters: Floats) -> Floats:
        """Rows x outputs."""
        factors, effects = self.split(parameters)
        return np.asarray(self.own + np.einsum("t,trk->rk", factors, self.terms) + self.features @ effects)

    def gradient(self, slopes: Floats) -> Floats:
        """From the derivatives by the outputs to those by the parameters."""
        return np.concatenate([np.einsum("trk,rk->t", self.terms, slopes), (self.features.T @ slopes).ravel()])

    def hessian(self, likelihood: Likelihood, outputs: Floats) -> Floats:
        """The loss's second derivatives by the parameters, where the model gives these `outputs`."""
        n_terms, n_outputs = len(self.terms), self.own.shape[1]
        curvatures, hessian = likelihood.weights * likelihood.curvatures(outputs), np.zeros((len(self.parts),) * 2)
        for k in range(n_outputs):
            x = np.hstack([self.terms[..., k].T, self.features])
            own = np.r_[:n_terms, n_terms + k : len(hessian) : n_outputs]
            hessian[np.ix_(own, own)] += x.T @ (curvatures[:, k, None] * x)
        if likelihood.family == "softmax":
            p = likelihood.means(outputs)
            by_feature = (self.features[:, :, None] * p[:, None]).reshape(len(p), -1)
            means = np.hstack([np.einsum("trk,rk->rt", self.terms, p), by_feature])
            hessian -= means.T @ (likelihood.weights[:, :1] * means)
        return hessian


def averaged(design: Design, likelihood: Likelihood, noise: float | None, worth: float) -> tuple[Floats, float]:
    """The averaged parameters, and the probability that anything has moved.

    `noise` is as for `Likelihood.of`. Each row is `worth` so many independent ones.
    """
    broad, parameters = design.scales(BROAD), np.zeros(len(design.parts))
    dispersion = likelihood.dispersion(design.own, 0, noise) / worth
    for _ in range(1 if likelihood.family in ("softmax", "logistic") else 3):  # a better fit shows the noise better
        parameters = _most_probable(design, likelihood, dispersion, broad, parameters)
        outputs = design.outputs(parameters)
        hessian = design.hessian(likelihood, outputs)
        n_fitted = np.trace(np.linalg.solve(hessian + np.diag(dispersion / broad**2), hessian))
        dispersion = likelihood.dispersion(outputs, n_fitted, noise) / worth
    pull = (hessian @ parameters - design.gradient(likelihood.weights * likelihood.slopes(outputs))) / dispersion
    hessian /= dispersion

    hypotheses, priors = _hypotheses(design)
    solutions, log_evidence = np.zeros((len(hypotheses), len(parameters))), []
    for solution, scales, prior in zip(solutions, map(design.scales, hypotheses), priors, strict=True):
        free = np.flatnonzero(scales)
        scale = scales[free]  # in these units the prior is a standard normal
        factor = linalg.cho_factor(scale[:, None] * hessian[np.ix_(free, free)] * scale + np.eye(len(free)))
        standardized = linalg.cho_solve(factor, scale * pull[free])
        solution[free] = scale * standardized
        log_evidence.append(
            np.log(prior)
            - likelihood.loss(design.outputs(solution)) / dispersion
            - standardized @ standardized / 2
            - np.log(factor[0].diagonal()).sum()
        )
    probabilities = special.softmax(log_evidence)
    return probabilities @ solutions, float(1 - probabilities[0])


def _most_probable(design: Design, likelihood: Likelihood, dispersion: float, scales: Floats, start: Floats) -> Floats:
    """The parameters under normal priors of these `scales`."""

    def objective(standardized: Floats) -> tuple[float, Floats]:
        outputs = design.outputs(scales * standardized)
        gradient = scales * design.gradient(likelihood.weights * likelihood.slopes(outputs)) / dispersion
        return likelihood.loss(outputs) / dispersion + float(standardized @ standardized) / 2, gradient + standardized

    found = scipy.optimize.minimize(objective, start / scales, jac=True, method="L-BFGS-B", options={"maxiter": 200})
    return np.asarray(scales * found.x)


def _hypotheses(design: Design) -> tuple[Floats, Floats]:
    """Hypotheses x parts, and their prior probabilities. The first is that nothing has moved.

    Most are a fixed sample of the combinations of scales, which is smaller for many rows or parameters.
    """
    own = [scales if part in design.parts else [0.0] for part, scales in enumerate(SCALES.values())]
    every = np.array(list(itertools.product(*own)))
    affordable = min(10**7 // design.own.size, 10**10 // len(design.parts) ** 3)
    sample = stream(0, "hypotheses").permutation(every)[: np.clip(affordable, FEWEST_HYPOTHESES, MOST_HYPOTHESES)]
    kinds = [np.zeros((1, len(SCALES))), every[~every[:, 1:].any(1)], sample]
    shares, sizes = np.array([UNMOVED, OFFSET_ALONE, 1 - UNMOVED - OFFSET_ALONE]), [len(kind) for kind in kinds]
    return np.vstack(kinds), np.repeat(shares / sizes, sizes)
