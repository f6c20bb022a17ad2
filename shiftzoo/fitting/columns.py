"""A table's columns: what they hold, which a model leans on, and which differ between domains."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.data.column_encoding import Encoding
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.encoding.categories import Categories
from shiftzoo.data.encoding.inputs import matrix_of
from shiftzoo.data.encoding.measurements import Numbers
from shiftzoo.data.encoding.signals import signal_of
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reliance import reliance, rows_to_shuffle

COMPARED_CELLS, LEAST_COMPARED_ROWS = 2_000_000, 500
LEAST_SHOWN = 10
"""A value that fewer rows have, or lie beyond, is not shown, since it may point to a person."""


def reliance_of(predictor: Predictor, dataset: Dataset) -> dict[str, float]:
    """That on each column, in the training rows. There is none unless the model takes a table's columns."""
    train, columns = dataset.splits["train"], dataset.preprocessing
    if dataset.frozen or not columns:
        return {}
    assert isinstance(train.store, TypedColumns)
    some = stream(0, "columns").permutation(len(train))[: rows_to_shuffle(len(columns))]
    shares = reliance(predictor, train.store.take(train.x[some]))
    return {fitted.column: share for fitted, share in zip(columns, shares.tolist(), strict=True)}


def column_report(dataset: Dataset, leaning: Mapping[str, float | None]) -> list[dict[str, Any]]:
    """For each column of `leaning` that `reliance`, and its `domain_share`; the most relied on first."""
    if not leaning:
        return []
    train, columns = dataset.splits["train"], dataset.preprocessing
    assert isinstance(train.store, TypedColumns)
    order = stream(0, "columns").permutation(len(train))
    rows = train.take(order[: max(LEAST_COMPARED_ROWS, COMPARED_CELLS // len(columns))])
    domains = dataset.domains.metadata_to_group(rows.metadata)
    shares = domain_shares(sparse.csr_matrix(matrix_of(rows, "sparse")), domains, train.store.layout.input_edges)
    table = train.store.take(rows.x)
    listed = [
        {
            "column": fitted.column,
            "reliance": leaning[fitted.column],
            "domain_share": share,
            **_contents(fitted, table.column(i), domains),
        }
        for i, (fitted, share) in enumerate(zip(columns, shares.tolist(), strict=True))
        if fitted.column in leaning
    ]
    return sorted(listed, key=lambda column: -(column["reliance"] or 0))


def _contents(fitted: Encoding, block: Any, domains: Ints) -> dict[str, Any]:
    """A column's kind and its gaps overall and in the domain with most, and its quartiles or commonest categories."""
    if fitted.kind not in ("number", "date", "category") or not block.shape[1]:
        return {"kind": fitted.kind}
    values = signal_of(fitted.record(), block, None)
    present = values[~np.isnan(values)].astype(np.float64)
    found: dict[str, Any] = {"kind": fitted.kind, "missing": 1 - len(present) / len(values)}
    sizes = np.bincount(domains)
    is_large = sizes >= FEW_TEST_ROWS
    found["most_missing"] = (np.bincount(domains, np.isnan(values))[is_large] / sizes[is_large]).max(initial=0)
    if isinstance(fitted, Categories):
        counts = np.bincount(present[present >= 0].astype(np.intp))
        common = [k for k in np.argsort(-counts, kind="stable")[:3] if counts[k] >= LEAST_SHOWN]
        found["commonest"] = {fitted.categories[k]: counts[k] / len(values) for k in common}
    elif isinstance(fitted, Numbers) and fitted.std and len(present) >= 4 * LEAST_SHOWN:
        quartiles = np.quantile(present, [0.25, 0.5, 0.75], method="nearest" if fitted.kind == "date" else "linear")
        found["quartiles"] = [fitted.shown(value) for value in quartiles]
    return found


def domain_shares(x: Any, domains: Ints, edges: Ints) -> Floats:
    """The share of each column's variance that lies between the domains, less what chance gives (epsilon squared).

    `x` is a SciPy matrix of rows x inputs. With one domain the shares are NaN.
    """
    _, domains, sizes = np.unique(domains, return_inverse=True, return_counts=True)
    n, k = len(domains), len(sizes)
    if not 1 < k < n:
        return np.full(len(edges) - 1, math.nan)
    sums = sparse.csr_matrix((sizes[domains] ** -0.5, (domains, np.arange(n)))) @ x
    of_mean = np.asarray(x.sum(0)).ravel() ** 2 / n
    by_input = (np.asarray(matrix.power(2).sum(0)).ravel() - of_mean for matrix in (sums, x))
    between, total = (np.diff(np.concatenate([[0], squares.cumsum()])[edges]) for squares in by_input)
    beyond_chance = between - (k - 1) * (total - between) / (n - k)
    return np.asarray(np.divide(beyond_chance, total, out=np.zeros_like(total), where=total > 1e-6).clip(0, 1))
