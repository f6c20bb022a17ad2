"""The score to expect of domains that the held-out rows have, from those domains' own rows.

So a hard site is allowed its usual errors, and an easy one is not allowed those of a hard one. For several domains, the
own rows are weighted to the new rows' mix. It takes 20 of them, with 10 of the rarer class if the metric needs both.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.data.encoding.usability import NEARLY_ALL
from shiftzoo.data.io.spelling import level_key
from shiftzoo.data.periods import step_like, steps_of
from shiftzoo.evaluation.expected import Expectation
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS, has_few_events
from shiftzoo.evaluation.outcomes import Levels, Outcomes

ALIKE_MIXES = 0.1
"""Two mixes of domains count as the same up to this chi-squared divergence, on top of twice what chance gives."""

Mix = tuple[tuple[int, float], ...]
"""The codes of some domains, each with a weight for its held-out rows. It is empty for all of them, as they are."""


@dataclass(frozen=True)
class KnownDomains:
    """The held-out `rows`, with their `domains` and perhaps their `times`."""

    rows: Outcomes
    domains: Levels
    times: Floats | None
    metric: Headline
    spread: float
    """How much a domain's score is taken to vary over time, if its own rows cannot show that."""
    match_case: bool
    _found: dict[tuple[Mix, float], Expectation | None] = field(default_factory=dict)

    def mix_of(self, sizes: Mapping[str, int]) -> Mix | None:
        """That of new rows, given their number by each domain's `level_key`; or None unless nearly all are known.

        The weights are powers of the root of 2, so that like groups have the same mix.
        """
        known = {self._codes[key]: size for key, size in sizes.items() if key in self._codes}
        n_rows = sum(known.values())
        if not known or n_rows < NEARLY_ALL * sum(sizes.values()):
            return None
        shares = np.array(list(known.values())) / n_rows
        weights = shares / self._shares[list(known)]
        by_chance = len(self._codes) / n_rows if len(known) > 1 else 0
        if shares @ weights - 1 < ALIKE_MIXES + 2 * by_chance:
            return ()
        rounded = 2 ** (np.round(2 * np.log2(weights / weights.max())) / 2)
        return tuple(sorted(zip(known, rounded.tolist(), strict=True)))

    def expectation(self, mix: Mix, length: float) -> Expectation | None:
        """That for a `mix`, over a step of time of about this `length`. It is None if their rows are too few."""
        if (mix, length) not in self._found:
            self._found[mix, length] = self._from_own_rows(mix, length)
        return self._found[mix, length]

    def _from_own_rows(self, mix: Mix, length: float) -> Expectation | None:
        of_domains = np.full(len(self._shares), 0.0 if mix else 1.0)
        for code, weight in mix:
            of_domains[code] = weight
        weights = self.rows.weights * of_domains[self.domains[0]]
        rows = replace(self.rows, weights=weights).counted
        is_few = weights.sum() ** 2 < FEW_TEST_ROWS * (weights @ weights)
        if not rows or is_few or has_few_events(rows, self.metric, rows.one_group, 1)[0]:
            return None
        if self.times is not None and (steps := steps_of(self.times[weights > 0])):
            return Expectation.of(rows, self.metric, steps[step_like(length, list(steps))])
        return Expectation.of(rows, self.metric, rows.one_group, self.spread > 0, self.spread)

    @cached_property
    def _shares(self) -> Floats:
        codes, names = self.domains
        return np.bincount(codes, minlength=len(names)) / len(codes)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level_key(name, self.match_case): k for k, name in enumerate(self.domains[1]) if self._shares[k]}
