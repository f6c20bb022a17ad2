"""The score to expect of domains that the held-out rows have, from those domains' own rows.

So a hard site is allowed its usual errors, and an easy one is not allowed those of a hard one. For several domains, the
own rows are weighted to the new rows' mix. It takes 20 of them, with 10 of the rarer class if the metric needs both.
They must also say more than the other domains do: their noise is below the spread between domains, or their score lies
among the outer 2% of what those would give.

A domain's periods show how much it varies. Without them it may move as far as the domains differ, up to the prior's
spread. It is seldom as far off its own past as a new domain can be, so Student's t has 10 degrees of freedom here.
It has its own seasons if it has the rows to show them, and otherwise those of all domains.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from shiftzoo.core.arrays import Floats, Ints, effective_size
from shiftzoo.data.encoding.usability import NEARLY_ALL
from shiftzoo.data.io.spelling import level_key
from shiftzoo.data.periods import step_like, steps_of
from shiftzoo.evaluation.expected import Expectation, noise_within, sizes_of
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS, has_few_events
from shiftzoo.evaluation.outcomes import Levels, Outcomes
from shiftzoo.evaluation.seasonal import Seasons

DEGREES, STANDING_OUT = 10, 0.01
NO_ERROR = math.log(3000)
"""An error that lies so far below the usual one on its scale is none, as in a shop that was closed."""
ALIKE_MIXES = 0.1
"""Two mixes of domains count as the same up to this chi-squared divergence, on top of twice what chance gives."""

Mix = tuple[tuple[int, float], ...]
"""The codes of some domains, each with a factor for the weights of its held-out rows."""
AS_HELD_OUT: Mix = ()


@dataclass(frozen=True)
class KnownDomains:
    """The held-out `rows`, with their `domains` and perhaps their `times`, `months` and `seasons`."""

    rows: Outcomes
    domains: Levels
    between: Expectation
    """That for a new domain."""
    match_case: bool
    least_spread: float = 0.0
    """Between periods, if earlier rows than these have shown it."""
    times: Floats | None = None
    months: Ints | None = None
    seasons: Seasons | None = None
    _found: dict[tuple[Mix, float], Expectation | None] = field(default_factory=dict)

    def mix_of(self, sizes: Mapping[str, float]) -> Mix | None:
        """That of new rows, given their number by each domain's `level_key`; or None unless nearly all are known.

        The factors are powers of the root of 2, so that like groups have the same mix.
        """
        known = {self._codes[key]: size for key, size in sizes.items() if key in self._codes}
        n_rows = sum(known.values())
        if not known or n_rows < NEARLY_ALL * sum(sizes.values()):
            return None
        shares = np.array(list(known.values())) / n_rows
        factors = shares / self._shares[list(known)]
        by_chance = len(self._codes) / n_rows if len(known) > 1 else 0
        if shares @ factors - 1 < ALIKE_MIXES + 2 * by_chance:
            return AS_HELD_OUT
        rounded = 2 ** (np.round(2 * np.log2(factors / factors.max())) / 2)
        return tuple(sorted(zip(known, rounded.tolist(), strict=True)))

    def expectation(self, mix: Mix, length: float) -> Expectation | None:
        """That for a `mix`, over a step of time of about this `length`. It is None if their rows say too little."""
        if (mix, length) not in self._found:
            self._found[mix, length] = self._from_own_rows(mix, length)
        return self._found[mix, length]

    def n_rows(self, key: str) -> float:
        """How many of the rows are of a domain, shared out by weight."""
        return len(self.rows) * float(self._shares[self._codes[key]]) if key in self._codes else 0.0

    def largest(self, most: int) -> list[str]:
        """The keys of up to so many."""
        return sorted(self._codes, key=lambda key: -self._shares[self._codes[key]])[:most]

    def _from_own_rows(self, mix: Mix, length: float) -> Expectation | None:
        factors = np.full(len(self._shares), 1.0 if mix == AS_HELD_OUT else 0.0)
        for code, factor in mix:
            factors[code] = factor
        weights = self.rows.weights * factors[self.domains[0]]
        if effective_size(weights) < FEW_TEST_ROWS:
            return None
        rows, metric = replace(self.rows, weights=weights).counted, self.between.metric
        if mix != AS_HELD_OUT and not self._are_telling(rows):
            return None
        seasons = None if self.months is None else Seasons.of(rows, metric, self.months[weights > 0])
        if seasons is None and self.seasons:
            seasons = self.seasons.take(weights > 0)
        if self.times is not None and (steps := steps_of(self.times[weights > 0])):
            periods = steps[step_like(length, list(steps))]
            return Expectation.of(rows, metric, periods, degrees=DEGREES, least_noise=self._noise, seasons=seasons)
        # Both the past rows and the new ones are off the domain's usual score by this spread.
        spread = max(min(self.between.spread, self.between.scale.prior) / math.sqrt(2), self.least_spread)
        return Expectation.of(
            rows, metric, rows.one_group, spread > 0, spread, degrees=DEGREES, least_noise=self._noise, seasons=seasons
        )

    def _are_telling(self, rows: Outcomes) -> bool:
        """Whether some domains' own `rows` say more of their score than all the domains do."""
        between, metric, scale = self.between, self.between.metric, self.between.scale
        score, size = rows.score(metric), between.worth * sizes_of(rows, metric, rows.one_group, 1).item()
        is_faultless = scale.forward(score) < np.median(between.draws) - NO_ERROR
        if is_faultless or has_few_events(rows, metric, rows.one_group, 1)[0]:
            return False
        return between.noise / size < between.spread**2 or between.chance_beyond(score, size) < STANDING_OUT

    @cached_property
    def _noise(self) -> float:
        return noise_within(self.rows, self.between.metric, self.between.scale, self.domains[0])

    @cached_property
    def _shares(self) -> Floats:
        codes, names = self.domains
        return np.asarray(np.bincount(codes, self.rows.weights, len(names)) / self.rows.weights.sum())

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level_key(name, self.match_case): k for k, name in enumerate(self.domains[1]) if self._shares[k]}
