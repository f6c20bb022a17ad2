"""How each input column's signal is distributed in some rows. A run stores this in place of the rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Ints, distinct_by_group, effective_size
from shiftzoo.data.column_encoding import Record
from shiftzoo.data.encoding.categories import UNSEEN
from shiftzoo.data.encoding.signals import PROJECTED
from shiftzoo.data.periods import step_like

N_QUANTILES = 51

Extremes = dict[str, float]
"""How unlike each other some domains or periods are in a column. `variation.py` lists the keys."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The distribution of one column's signal. The fields that do not suit its `kind` keep their defaults."""

    column: str
    kind: str
    n: int
    """The number of independent rows."""
    mean: float = math.nan
    std: float = math.nan
    """With `mean`, how a number or a date is standardized."""
    categories: Sequence[str] = ()
    gaps: float | None
    """The share of the rows that have no value. If it `is_rough`, None says that there were some."""
    shares: Any = None
    """Each category's."""
    unseen: float = math.nan
    """The share of fresh rows to expect with a category that these rows lack."""
    distribution: Any = None
    """Of a number or a date."""
    magnitudes: Any = None
    """The distribution of the distance from 0 of the values that are not 0, of which there are `n_nonzero`."""
    n_nonzero: int | None = None
    seasons: Any = None
    """A number's mean in each month of the year, if `--time` gives two years of dates."""
    projection: dict[str, Any] | None = None
    distributions: Any = None
    """For a column that has a `projection`, one for each of the signal's numbers."""
    names_domain: bool | None = None
    """Whether it only tells where or when a row is from."""
    extremes: Extremes | None = None
    """Those of the domains of a run's training rows."""
    extremes_of_periods: list[Extremes] | None = None
    """With `--time`, those of its periods of each `length`."""
    is_rough: bool = False
    """Whether it was put together from the column's encoding, and so has no distributions or shares."""

    @property
    def expects_new_values(self) -> bool:
        """Whether new rows are bound to have other values, as they are in a date."""
        return self.names_domain or self.kind == "date"

    @property
    def commonest(self) -> float:
        """For a number, the greatest share of the rows that have one and the same value."""
        stored = self.distribution
        return 0.0 if stored is None else float((stored[2] - stored[1]).max(initial=0))

    def usual(self, span: float | None = None, new_share: float = 1.0) -> Extremes:
        """The extremes of the domains; or if those are greater, of periods as long as rows that `span` so much time.

        Rows from the source's own mix of domains are no odder for it. So those count only by the `new_share` of the
        rows that would have to move to make that mix.
        """
        gaps = self.gaps or 0.0
        plain: Extremes = {"distance": 0, "unseen": 0, "outside": 0, "factor": 1, "commonest": self.commonest}
        plain |= {"gaps": gaps, "fewest_gaps": gaps, "anomaly": 0}
        of_domains = {"n_parts": 0} | plain | (self.extremes or {})
        usual = of_domains | {name: own + new_share * (of_domains[name] - own) for name, own in plain.items()}
        if span is None or not self.extremes_of_periods:
            return usual
        by_length = {own["length"]: own for own in self.extremes_of_periods}
        of_periods = usual | by_length[step_like(span, list(by_length))]
        return {name: (min if name == "fewest_gaps" else max)(usual[name], of_periods[name]) for name in usual}

    def record(self) -> Record:
        """Its stored form, which leaves out the fields that were never set."""
        return {own.name: vars(self)[own.name] for own in fields(self) if vars(self)[own.name] is not own.default}


def summarize(fitted: Record, signal: Any, projection: dict[str, Any] | None, units: Ints | None = None) -> Summary:
    """The summary of a column's `signal`, given any `units` of its rows. `fitted` may be an earlier one's record."""
    worth = independent_share(units)
    summary = bare_summary(fitted, max(1, round(worth * len(signal))))
    if summary.kind in PROJECTED:
        return replace(summary, projection=projection, distributions=list(map(distribution, signal.T)))
    is_present = ~np.isnan(signal)
    values = signal[is_present]
    summary = replace(summary, gaps=1 - len(values) / len(signal))
    if summary.kind == "category":
        codes, width = values.astype(np.int64) - UNSEEN, 1 + len(summary.categories)
        own = np.arange(len(codes)) if units is None else units[is_present]
        counts, n_units = np.bincount(codes, minlength=width), distinct_by_group(own, codes, width)
        # By Good and Turing, a fresh row is unseen as often as one of these would be, had its own unit been left out.
        is_barely_kept = (counts == fitted.get("least_rows")) & bool(fitted.get("n_rare"))
        is_rare = (n_units == 1) | (np.arange(width) == 0) | is_barely_kept
        return replace(summary, shares=counts[1:] / max(len(values), 1), unseen=counts[is_rare].sum() / len(signal))
    sizes = magnitudes(values, summary)
    return replace(
        summary,
        distribution=distribution(values),
        magnitudes=distribution(sizes),
        n_nonzero=math.ceil(worth * len(sizes)),
    )


def bare_summary(fitted: Record, n: int) -> Summary:
    """That of `n` rows without gaps, as far as the column's encoding tells it."""
    known = {
        name: fitted[name]
        for name in ("mean", "std", "categories")
        if name in fitted and fitted["kind"] not in PROJECTED
    }
    return Summary(column=fitted["column"], kind=fitted["kind"], n=n, gaps=0.0, **known)


def independent_share(units: Ints | None) -> float:
    """How many independent rows each row is worth, if the rows of one unit are all alike."""
    if units is None or not len(units):
        return 1.0
    return effective_size(np.unique(units, return_counts=True)[1]) / len(units)


def distribution(values: Any) -> Any:
    """Three rows: some quantiles of `values`, the share of values below each, and the share up to each."""
    if not len(values):
        return np.zeros((3, 0))
    ordered = np.sort(values)
    edges = np.unique(ordered[np.linspace(0, len(ordered) - 1, N_QUANTILES).round().astype(int)])
    return np.vstack([edges, shares_at(edges, ordered)])


def shares_at(edges: Any, ordered: Any) -> Any:
    """Two rows: the share of the sorted values that are below each edge, and the share up to each."""
    return np.stack([ordered.searchsorted(edges, side) for side in ("left", "right")]) / len(ordered)


def quantiles_of(distribution: Any, levels: Any) -> Any:
    """The stored quantiles nearest above these `levels`."""
    return distribution[0, distribution[2].searchsorted(levels).clip(max=distribution.shape[1] - 1)]


def magnitudes(values: Any, summary: Summary) -> Any:
    """The distance from 0, in standard deviations, of those standardized `values` that do not stand for 0."""
    sizes = np.abs(values - np.float32(-summary.mean / summary.std))
    return sizes[sizes > 0]
