"""Which columns of a table a model leans on, and how much each differs between domains."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.encoding.inputs import matrix_of
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reliance import reliance, rows_to_shuffle

COMPARED_CELLS, LEAST_COMPARED_ROWS = 2_000_000, 500


def column_report(predictor: Predictor, dataset: Dataset) -> list[dict[str, Any]]:
    """For each column its `reliance` and its `domain_share`, from the training rows, the most relied on first."""
    if dataset.frozen or not dataset.preprocessing:
        return []
    train, columns = dataset.splits["train"], dataset.preprocessing
    assert isinstance(train.store, TypedColumns)
    order = stream(0, "columns").permutation(len(train))
    leaning = reliance(predictor, train.store.take(train.x[order[: rows_to_shuffle(len(columns))]]))
    rows = train.take(order[: max(LEAST_COMPARED_ROWS, COMPARED_CELLS // len(columns))])
    domains = dataset.domains.metadata_to_group(rows.metadata)
    shares = domain_shares(sparse.csr_matrix(matrix_of(rows, "sparse")), domains, train.store.layout.input_edges)
    found = zip(columns, leaning.tolist(), shares.tolist(), strict=True)
    listed = [{"column": fitted.column, "reliance": relied, "domain_share": share} for fitted, relied, share in found]
    return sorted(listed, key=lambda column: -column["reliance"])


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
