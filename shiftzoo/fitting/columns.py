"""A table's columns: what they hold, which a model leans on, and which differ between domains or look like one."""

import math
import shlex
from typing import Any

import numpy as np
from scipy import sparse

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import listing
from shiftzoo.core.randomness import stream
from shiftzoo.data.column_encoding import Encoding
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.encoding.categories import Categories
from shiftzoo.data.encoding.ids import name_words
from shiftzoo.data.encoding.inputs import matrix_of
from shiftzoo.data.encoding.kinds import typical_size
from shiftzoo.data.encoding.measurements import Numbers
from shiftzoo.data.encoding.signals import has_signal, signal_of
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.evaluation.intervals import LEAST_UNITS
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reliance import reliance, rows_to_shuffle

COMPARED_CELLS, LEAST_COMPARED_ROWS = 2_000_000, 500
PLACES = set(
    """domain site hospital clinic center centre facility institution lab laboratory school village town city county
    district region state province country market store shop branch station plant factory farm scanner batch cohort
    study""".split()
)
TIMES = {"year", "yr", "period", "wave", "timestamp"}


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
    table = train.store.take(rows.x)
    listed = [
        {"column": fitted.column, "reliance": relied, "domain_share": share, **_contents(fitted, table.column(i))}
        for i, (fitted, relied, share) in enumerate(zip(columns, leaning.tolist(), shares.tolist(), strict=True))
    ]
    return sorted(listed, key=lambda column: -column["reliance"])


def _contents(fitted: Encoding, block: Any) -> dict[str, Any]:
    """A column's kind and its share of gaps, with its quartiles or its commonest categories and their shares."""
    if fitted.kind not in ("number", "date", "category") or not block.shape[1]:
        return {"kind": fitted.kind}
    values = signal_of(fitted.record(), block, None)
    present = values[~np.isnan(values)].astype(np.float64)
    found: dict[str, Any] = {"kind": fitted.kind, "missing": 1 - len(present) / len(values)}
    if isinstance(fitted, Categories):
        counts = np.bincount(present[present >= 0].astype(np.intp))
        common = [k for k in np.argsort(-counts, kind="stable")[:3] if counts[k] >= LEAST_UNITS]
        found["commonest"] = {fitted.categories[k]: counts[k] / len(values) for k in common}
    elif isinstance(fitted, Numbers) and fitted.std and len(present):
        quartiles = np.quantile(present, [0.25, 0.5, 0.75])
        found["quartiles"] = [fitted.shown(value) for value in quartiles]
    return found


def like_domains(dataset: Dataset) -> dict[str, list[str]]:
    """For data with neither, the input columns that look like a `domain` and like a `time`.

    A time is a date, or is named like one. A domain is named like a place, or is a column of three or more categories
    whose rows come in one block each. A column whose typical value has few rows is no domain.
    """
    found: dict[str, list[str]] = {"domain": [], "time": []}
    train = dataset.splits["train"]
    if dataset.domain_fields or dataset.times is not None or not isinstance(train.store, TypedColumns):
        return found
    for i, fitted in enumerate(train.store.layout.columns):
        words = [word for word in name_words(fitted.column) if word not in ("id", "no", "name", "code", "number")]
        word = words[-1] if words else ""
        if fitted.kind not in ("number", "date", "category") or not has_signal(fitted):
            continue
        if fitted.kind == "number" and word not in PLACES | TIMES:
            continue
        values = train.store.column(i)[train.x, 0]
        values = values[values >= 0] if fitted.kind == "category" else values[~np.isnan(values)]
        codes = np.unique(values, return_inverse=True)[1]
        is_in_blocks = np.count_nonzero(np.diff(codes)) == codes.max() >= 2
        if codes.max() >= 2 and (fitted.kind == "date" or (fitted.kind == "number" and word in TIMES)):
            found["time"].append(fitted.column)
        elif codes.max() >= 1 and (word in PLACES | TIMES or is_in_blocks) and typical_size(codes) >= 10:
            found["domain"].append(fitted.column)
    return found


def like_domains_sentence(found: dict[str, list[str]]) -> str:
    """The advice for what `like_domains` found, or nothing."""
    each = [
        f"{listing(names, 3)} {'looks' if len(names) == 1 else 'look'} like a {flag} (--{flag} {shlex.quote(names[0])})"
        for flag, names in found.items()
        if names
    ]
    return f"Of the columns, {', and '.join(each)}. Name one, to see how the model does in a new one." if each else ""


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
