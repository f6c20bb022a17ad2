"""Whether a column of new rows is of any use to a model: not empty, not in another unit and not spelt anew.

Domains differ, so a column is judged by how far the training domains lay from each other.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.encoding.features import Fitted
from shiftzoo.data.encoding.signals import UNSEEN
from shiftzoo.data.encoding.summaries import Summary, magnitudes, quantiles_of

NEARLY_ALL = 0.9
LEAST_DOMAIN_ROWS = 20
UNIT_FACTOR = 2.0
"""Numbers that are this many times greater or smaller than in training, and outside its range, are in another unit."""


@dataclass(frozen=True)
class Fault:
    """Why a `column` is unusable. For another unit, `factor` is the size of its values over that in training."""

    column: str
    kind: Literal["gaps", "unseen", "unit"]
    factor: float = 1.0


def presence(block: Any) -> Floats:
    """For the inputs of a text or a vector: 0 for each row, or NaN if it has no known word or no value."""
    return np.where(np.asarray((block != 0).sum(1)).ravel() > 0, 0.0, np.nan)


def extremes_of_domains(fitted: Fitted, signal: Floats, domains: Ints) -> dict[str, float]:
    """How unlike the other domains a training domain can be in this column.

    `gaps` is the greatest share of gaps, and `unseen` that of categories which no other domain has. `factor` is the
    greatest ratio between the sizes of a domain's numbers and the others'.
    """
    _, domains, sizes = np.unique(domains, return_inverse=True, return_counts=True)
    large, is_gap = np.flatnonzero(sizes >= LEAST_DOMAIN_ROWS), np.isnan(signal)

    def greatest_share(mask: Any) -> float:
        return float((np.bincount(domains, mask) / sizes)[large].max(initial=mask.mean()))

    found = {"gaps": greatest_share(is_gap), "unseen": 0.0, "factor": 1.0}
    if fitted["kind"] == "category":
        codes = np.nan_to_num(signal, nan=UNSEEN).astype(np.int64) - UNSEEN
        n_domains = np.bincount(np.unique(codes * len(sizes) + domains) // len(sizes))
        found["unseen"] = greatest_share(~is_gap & ((codes == 0) | ((n_domains[codes] == 1) & (len(sizes) > 1))))
    elif fitted["kind"] == "number" and len(sizes) > 1 and len(large):
        means = np.bincount(domains, np.abs(np.nan_to_num(signal) + fitted["mean"] / fitted["std"])) / sizes
        for domain in large[[means[large].argmin(), means[large].argmax()]]:
            own, others = (signal[mask & ~is_gap] for mask in (domains == domain, domains != domain))
            if len(own) and len(others):
                sizes_of = _median_size(own, fitted), _median_size(others, fitted)
                found["factor"] = max(found["factor"], max(sizes_of) / min(sizes_of))
    return found


def fault_of(summary: Summary, signal: Floats) -> Fault | None:
    """What makes a column unusable in nearly all of some new rows, if no training domain was like them."""
    usual, column, is_gap = summary["extremes"], summary["column"], np.isnan(signal)
    if is_gap.mean() >= NEARLY_ALL:
        return Fault(column, "gaps") if usual["gaps"] < 0.5 else None
    if summary["kind"] == "category" and (is_gap | (signal == UNSEEN)).mean() >= NEARLY_ALL:
        return Fault(column, "unseen") if max(usual["unseen"], usual["gaps"], summary["unseen"]) < 0.5 else None
    if summary["kind"] != "number" or not summary["n_nonzero"] or usual["gaps"] + is_gap.mean() >= 1:
        return None
    low, high = quantiles_of(summary["distribution"], np.array([0.01, 0.97]))
    if ((signal >= low - 1e-4) & (signal <= high + 1e-4)).mean() > 1 - NEARLY_ALL:
        return None
    factor = _median_size(signal[~is_gap], summary) / float(quantiles_of(summary["magnitudes"], np.array(0.5)))
    is_far = max(factor, 1 / factor) > max(UNIT_FACTOR, usual["factor"] ** 2)
    return Fault(column, "unit", factor) if is_far else None


def _median_size(values: Floats, fitted: Fitted) -> float:
    """The median distance from 0 of the values that are not 0. It is next to nothing if all are."""
    sizes = magnitudes(values, fitted)
    return float(np.median(sizes)) if len(sizes) else 1e-9
