"""The score to expect in a new domain, with a 90% prediction interval from a random-effects model (Snell et al. 2018).

Scores are taken on a `Scale` where their noise is even. There each domain's true score lies around a common mean, with
a spread that has a log-normal prior. A new domain is drawn from Student's t with 4 degrees of freedom, since some are
far off. So the interval is wider for few domains, and for small ones. A domain's size counts its rarer class where the
metric needs both classes.

Scores on a few events are biased on that scale, and noisier than their size foretells. With 20 domains or more, both
are measured on domains whose rows were dealt out at random, and allowed for.

`Seasons` are taken out of the scores first, and `in_months` puts those of new rows back in.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import LEAST_RESAMPLED, resampled_scores
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.scale import Scale
from shiftzoo.evaluation.seasonal import LEAST_MONTHS, NO_SEASONS, Seasons, effect_of, pooled_effects

PRIOR_WIDTH = 0.6
"""The standard deviation of the logarithm of the spread between domains, before any is seen."""
N_DRAWS, N_RESAMPLES, MOST_RESAMPLED_ROWS = 4000, 60, 3000
MANY_DOMAINS, N_DEALT, N_HALVINGS = 20, 300, 8
LEAST_NOISE_LEFT = 0.25
_STANDARD_NOISE = stream(0, "expected noise").normal(size=N_DRAWS)
"""One value for each draw. It is scaled to the noise of a number of rows."""


@dataclass(frozen=True)
class Distortion:
    """How far the scores of domains of `n_rows` are off, and by what factor they are noisier than foretold."""

    n_rows: float
    bias: float = 0.0
    excess: float = 1.0

    def shown_by(self, errors: Floats, noises: Floats) -> "Distortion":
        """That of domains which are all alike, given their scores' `errors` and the variances foretold for those."""
        is_scored = np.isfinite(errors)
        if not is_scored.any():
            return self
        errors, noises = errors[is_scored], noises[is_scored]
        bias = float(np.average(errors, weights=1 / noises))
        return Distortion(self.n_rows, bias, max(1.0, float(np.mean((errors - bias) ** 2 / noises))))


@dataclass(frozen=True)
class Expectation:
    """What some domains' held-out rows say of another's score."""

    scale: Scale
    draws: Floats
    """Of a new domain's true score, on that scale."""
    noise: float
    """The variance of a score on that scale, times the number of rows that it is taken on."""
    small: Distortion
    weights: Floats
    """How much each domain counts. They add up to 1, and are 0 where the score is undefined."""
    spread: float
    """The median spread between the domains, on the scale."""
    metric: Headline
    worth: float
    """What turns a result of `sizes_of` into a number of rows like the held-out ones."""
    seasons: Floats
    """As `Seasons.of_months`. The draws and the spread have no part of them."""

    @classmethod
    def of(
        cls,
        rows: Outcomes,
        metric: Headline,
        domains: Ints,
        is_new: bool = True,
        prior: float | None = None,
        *,
        degrees: float = 4,
        least_noise: float = 0.0,
        seasons: Seasons | None = None,
    ) -> "Expectation | None":
        """`domains` has each row's, from 0. Unless `is_new`, the rows to come are of these same domains.

        `prior` is their `spread`, if other domains have shown it, and `degrees` are those of Student's t. `least_noise`
        is as `noise_within` gives it. The result is None if no domain has a score, or if the metric has no `Scale`.
        """
        scale, rng, n_domains = Scale.of(metric), stream(0, "expected"), int(domains.max()) + 1
        if scale is None:
            return None
        prior, width = (prior, 0.0) if prior else (scale.prior, PRIOR_WIDTH)
        pooled, worth = scale.forward(rows.score(metric)), len(rows) / sizes_of(rows, metric, rows.one_group, 1).item()

        def measured(g: Ints) -> Floats:
            """Two rows: each domain's score on the scale, which is NaN if it is undefined, and its size."""
            scores = np.maximum(scale.forward(rows.scores(metric, g, n_domains)), pooled - scale.most_below)
            return np.stack([scores, worth * sizes_of(rows, metric, g, n_domains)])

        scores, sizes = measured(domains)
        is_scored = np.isfinite(scores)
        if not is_scored.any():
            return None
        some = rows.take(rng.permutation(len(rows))[:MOST_RESAMPLED_ROWS])
        resampled = scale.forward(resampled_scores(some, metric, some.one_group, 1, N_RESAMPLES))
        # Scores that never vary, such as those of rows that are all right, get the noise of an accuracy.
        noise = len(some) * float(np.nanvar(resampled)) if np.nanmax(resampled) > np.nanmin(resampled) else 0.25
        noise = max(noise, least_noise * worth)
        small = Distortion(len(rows) / n_domains)
        if is_new and n_domains >= MANY_DOMAINS:
            dealer, n_deals = stream(0, "dealt"), math.ceil(N_DEALT / n_domains)
            alike, of_sizes = np.hstack([measured(dealer.permutation(domains)) for _ in range(n_deals)])
            small = small.shown_by(alike - pooled, noise / of_sizes)
        if seasons and seasons.of_months.any():
            scores = scores - pooled_effects(seasons.of_rows, rows.weights, domains, metric)
            noise = _noise_left(noise, scores[is_scored], sizes[is_scored] / small.excess)
        values, noises = scores[is_scored] - small.bias, small.excess * noise / sizes[is_scored]

        # Spreads at even steps of the prior's probability, each with the mean and the evidence that follow from it.
        spreads = is_new * prior * np.exp(width * special.ndtri(np.linspace(0, 1, 202)[1:-1]))
        precisions = 1 / (spreads[:, None] ** 2 + noises)
        totals = precisions.sum(1)
        means = precisions @ values / totals
        misfits = (precisions * (values - means[:, None]) ** 2).sum(1)
        posterior = special.softmax((np.log(precisions).sum(1) - np.log(totals) - misfits) / 2)

        drawn = rng.choice(len(spreads), N_DRAWS, p=posterior)
        uncertain_means = means[drawn] + rng.normal(size=N_DRAWS) / np.sqrt(totals[drawn])
        # Under the prior's spread, so that a tiny domain gains no weight by a wild score.
        weights = is_scored / (is_new * prior**2 + noise / sizes)
        draws = uncertain_means + spreads[drawn] * rng.standard_t(degrees, N_DRAWS)
        spread, of_months = float(np.median(spreads[drawn])), seasons.of_months if seasons else NO_SEASONS
        return cls(scale, draws, noise, small, weights / weights.sum(), spread, metric, worth, of_months)

    def in_months(self, sizes: Floats) -> "Expectation":
        """That for rows which have these `sizes` in the 12 months. All are 0 for rows without dates."""
        if not sizes.any():
            return self.in_any_month()
        return replace(self, draws=self.draws + effect_of(self.seasons, sizes, self.metric), seasons=NO_SEASONS)

    def in_any_month(self) -> "Expectation":
        """That for rows of one month, which is not known."""
        return replace(self, draws=self.draws + np.resize(self.seasons, N_DRAWS), seasons=NO_SEASONS)

    def worsened_toward(self, score: float, most: float) -> "Expectation":
        """The same, with its median moved toward `score` if that is worse, by at `most` so much on the scale."""
        if not self.metric.is_worse(score, self.interval()[0]):
            return self
        return self.moved(np.clip(self.scale.forward(score) - np.median(self.draws), -most, most))

    def moved(self, by: float) -> "Expectation":
        """The same, so much higher on the scale."""
        return replace(self, draws=self.draws + by)

    def figures(self) -> list[float]:
        """Its median and standard deviation on the scale, its noise and its seasons: what `like` needs."""
        return [float(np.median(self.draws)), float(self.draws.std()), self.noise / self.worth, *self.seasons.tolist()]

    def like(self, figures: list[float], degrees: float) -> "Expectation":
        """Another of its metric, from the `figures` of that and the `degrees` of its Student's t."""
        median, deviation, noise, *seasons = figures
        draws = stream(0, "expected").standard_t(degrees, N_DRAWS)
        draws = median + deviation * draws / draws.std()
        return replace(self, draws=draws, noise=noise * self.worth, small=Distortion(1), seasons=np.array(seasons))

    def interval(self, n_rows: float = np.inf) -> tuple[float, float, float]:
        """The median score of a new domain on so many rows, and the two ends of its 90% interval."""
        median, *ends = self.scale.back(np.quantile(self._scores(n_rows), [0.5, 0.05, 0.95])).tolist()
        return median, min(ends), max(ends)

    def limit(self, n_rows: float, chance: float, least: float) -> float:
        """The score that a new domain of so many rows does worse than, with this `chance`.

        It lies at `least` this share of the scale's prior spread from the median.
        """
        low, median, high = np.quantile(self._scores(n_rows), [chance, 0.5, 1 - chance])
        margin = least * self.scale.prior
        ends = self.scale.back(np.array([min(low, median - margin), max(high, median + margin)]))
        return float(ends.min() if self.metric.higher_is_better else ends.max())

    def chance_beyond(self, score: float, n_rows: float) -> float:
        """That of a new domain's score on so many rows lying further out than this one, on the same side."""
        below = float(np.mean(self._scores(n_rows) < self.scale.forward(score)))
        return min(below, 1 - below)

    def density(self, score: float, n_rows: float) -> float:
        """That of a new domain's `score` on so many rows."""
        (bias, spread), (low, high) = self._noise(n_rows), self.scale.forward(score + np.array([-1e-4, 1e-4]))
        ends = special.ndtr((np.array([[low], [high]]) - self.draws - bias) / spread)
        return float(np.abs(ends[1] - ends[0]).mean() / 2e-4)

    def _noise(self, n_rows: float) -> tuple[float, float]:
        """The mean and the standard deviation of what so few rows add to a score on the scale."""
        share = min(1, self.small.n_rows / n_rows)
        return share * self.small.bias, math.sqrt((1 + share * (self.small.excess - 1)) * self.noise / n_rows)

    def _scores(self, n_rows: float) -> Floats:
        """Draws of a new domain's score on the scale, if it is taken on so many rows."""
        bias, spread = self._noise(n_rows)
        return self.draws + (bias + spread * _STANDARD_NOISE)


def _noise_left(noise: float, scores: Floats, sizes: Floats) -> float:
    """The `noise` of resamples, cut to what many periods' `scores` show once their seasons are out.

    What recurs, such as a holiday, is noise to a resample and none from year to year.
    """
    if len(scores) < LEAST_MONTHS:
        return noise
    return float(np.clip(np.mean(sizes * (scores - scores.mean()) ** 2), LEAST_NOISE_LEFT * noise, noise))


def noise_within(rows: Outcomes, metric: Headline, scale: Scale, domains: Ints) -> float:
    """The variance of a domain's score on the scale, times its size, from random halves of the domains' units.

    Resamples of one domain's few rows lack the rare large errors, which show in some other domain.
    """
    rng, n_halves = stream(0, "halves"), 2 * (int(domains.max()) + 1)
    units, found = rows.unit_numbers, []
    for _ in range(N_HALVINGS):
        halves = 2 * domains + rng.integers(2, size=units.max() + 1)[units]
        scores = scale.forward(rows.scores(metric, halves, n_halves)).reshape(-1, 2)
        sizes = sizes_of(rows, metric, halves, n_halves).reshape(-1, 2)
        is_large = np.bincount(halves, minlength=n_halves).reshape(-1, 2).min(1) >= LEAST_RESAMPLED
        gaps = np.abs(scores[:, 0] - scores[:, 1]).clip(max=scale.most_below)
        found += (gaps**2 / (1 / sizes).sum(1))[is_large & np.isfinite(gaps)].tolist()
    return float(np.mean(found)) if found else 0.0


def sizes_of(rows: Outcomes, metric: Headline, g: Ints, n_groups: int) -> Floats:
    """In proportion to how much each group's rows can show."""
    squares = np.bincount(g, rows.weights**2, n_groups)
    sizes = np.bincount(g, rows.weights, n_groups) ** 2 / np.where(squares > 0, squares, 1)
    if metric.score.needs_classes and rows.task == "classification" and rows.values.shape[1] == 2:
        shares = np.bincount(g, rows.y, n_groups) / np.maximum(np.bincount(g, minlength=n_groups), 1)
        sizes = sizes * shares * (1 - shares)
    return np.asarray(np.maximum(sizes, 1e-9))
