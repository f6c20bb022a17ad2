"""The region in which a model fails, as a rule that a person can read. It is found on half of the rows only.

The rule has up to three conditions, and is shown only if the other half confirms it at the 1% level. With `--source`
the region is where the loss most exceeds that of like source rows, and otherwise where the loss is greatest.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from shiftzoo.core.arrays import Floats, Ints, binary_unit
from shiftzoo.core.randomness import stream
from shiftzoo.data.encoding.categories import UNSEEN
from shiftzoo.data.encoding.summaries import Summary, independent_share
from shiftzoo.data.io.column import Mask

MOST_CONDITIONS, MOST_CATEGORIES, MOST_ROWS = 3, 15, 10_000
LEAST_ROWS, LEAST_SHARE, LEAST_GAIN, LEVEL = 10, 0.04, 1.08, 0.01


@dataclass(frozen=True)
class Condition:
    """A test of the signal at `position`, with its words."""

    position: int
    text: str
    test: Callable[[Any], Any]


@dataclass(frozen=True)
class Region:
    """Conditions that must all hold, and the rows on which that was confirmed, which had no part in finding it."""

    conditions: list[Condition]
    confirmed_on: Any

    @property
    def rule(self) -> str:
        """In words."""
        return " and ".join(condition.text for condition in self.conditions)

    def holds(self, signals: list[Any]) -> Mask:
        """Which of the rows with these signals are in it."""
        return np.asarray(
            np.all([condition.test(signals[condition.position]) for condition in self.conditions], axis=0)
        )


def failing_region(
    summaries: dict[int, Summary], signals: list[Any], excess: Floats, units: Ints | None = None
) -> Region | None:
    """The region whose `excess` loss stands out most, or None if the other half of the rows does not confirm it.

    `summaries` has the columns that a rule may name, by their position among the `signals`. A unit stays in one half.
    """
    rng = stream(0, "region")
    own = np.arange(len(excess)) if units is None else np.unique(units, return_inverse=True)[1]
    is_second = (rng.permutation(own.max() + 1) % 2 == 1)[own]
    found_on, confirmed_on = rng.permutation(np.flatnonzero(~is_second))[:MOST_ROWS], np.flatnonzero(is_second)
    tried = [
        condition
        for position, summary in summaries.items()
        for condition in _conditions(position, summary, signals[position][found_on])
    ]
    if not tried or len(found_on) < 2 * LEAST_ROWS:
        return None
    masks = np.array([condition.test(signals[condition.position][found_on]) for condition in tried])
    excess = excess / binary_unit(excess)
    centred, n = (excess[found_on] - excess[found_on].mean()).astype(np.float32), len(found_on)

    def best_within(chosen: list[int]) -> tuple[float, int]:
        """The condition to add, and the merit then: in effect the t statistic of the region against the rest."""
        inside = masks[chosen].all(0)
        own = masks[:, inside].astype(np.float32)
        sizes = own.sum(1)
        is_allowed = (sizes >= max(LEAST_ROWS, LEAST_SHARE * n)) & (sizes <= n - LEAST_ROWS)
        merits = np.where(is_allowed, own @ centred[inside] / np.sqrt(np.maximum(sizes * (1 - sizes / n), 1)), 0)
        return float(merits.max()), int(merits.argmax())

    chosen: list[int] = []
    merit = 0.0
    while len(chosen) < MOST_CONDITIONS and (step := best_within(chosen))[0] > LEAST_GAIN * merit:
        merit, chosen = step[0], [*chosen, step[1]]
        for place in range(len(chosen)):  # each bound was set without the later ones
            merit, chosen[place] = best_within(chosen[:place] + chosen[place + 1 :])
    if not chosen:
        return None
    region = Region(
        sorted((tried[index] for index in set(chosen)), key=lambda it: (it.position, " <= " in it.text)), confirmed_on
    )
    inside, rest = region.holds(signals)[confirmed_on], excess[confirmed_on]
    if min(inside.sum(), (~inside).sum()) < LEAST_ROWS / 2:
        return None
    # The spread of all rows stands in for that of a side which has less, as one with few rows may by chance.
    sizes = [side.sum() * independent_share(own[confirmed_on][side]) for side in (inside, ~inside)]
    error = math.sqrt(
        sum(max(rest[side].var(), rest.var()) / n for side, n in zip((inside, ~inside), sizes, strict=True))
    )
    return region if rest[inside].mean() - rest[~inside].mean() > stats.norm.isf(LEVEL) * error else None


def _conditions(position: int, summary: Summary, signal: Any) -> Iterator[Condition]:
    name, is_gap = summary["column"], np.isnan(signal)

    def equal_to(code: int, text: str) -> Iterator[Condition]:
        yield Condition(position, f"{name} is {text}", lambda it: it == code)
        yield Condition(position, f"{name} is not {text}", lambda it: it != code)

    def in_units(standardized: Any) -> Any:
        """Rounded, since a standardized value lacks its last digits."""
        values = standardized.astype(np.float64) * summary["std"] + summary["mean"]
        return values.round(4 - math.floor(math.log10(summary["std"])))

    def beside(bound: float) -> Iterator[Condition]:
        yield Condition(position, f"{name} <= {bound:.10g}", lambda it: in_units(it) <= bound)
        yield Condition(position, f"{name} > {bound:.10g}", lambda it: in_units(it) > bound)

    if is_gap.any():
        yield Condition(position, f"{name} is missing", np.isnan)
        yield Condition(position, f"{name} is not missing", lambda it: ~np.isnan(it))
    if summary["kind"] == "category":
        codes, counts = np.unique(signal[~is_gap].astype(int), return_counts=True)
        for code in codes[np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]].tolist():
            yield from equal_to(
                code, "a value that training lacked" if code == UNSEEN else f"'{summary['categories'][code]}'"
            )
    elif not is_gap.all():
        bounds = np.quantile(in_units(signal[~is_gap]), np.linspace(0.05, 0.95, 19), method="lower")
        digits = 1 - math.floor(math.log10(np.ptp(bounds) or 1)) + 1
        for bound in np.unique(np.ceil(np.round(bounds * 10.0**digits, 6)) / 10.0**digits).tolist():
            yield from beside(bound + 0.0)
