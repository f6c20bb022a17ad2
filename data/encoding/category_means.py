"""Target encoding: a category becomes the mean target of its training rows, which a tree can split like any number."""

from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.encoding.categories import FEW_CATEGORIES

PRIOR_ROWS, N_FOLDS = 10, 5
"""A mean is shrunk as if the category had so many more rows, with the mean of all."""


def category_means(
    codes: Floats, n_categories: int, y: Any, weights: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The number for each code and lastly for NaN, and the number to train on for each row.

    `y` holds numbers, or class indices. Among many categories, a row trains on the mean of other folds' rows, since a
    mean that includes its own target would give that away.
    """
    known = np.nan_to_num(codes, nan=n_categories).astype(np.intp)
    y = _along_main_axis(known, y, weights) if y.dtype.kind == "i" else y
    centred = y - np.average(y, weights=weights)

    def means(counted: Floats) -> Floats:
        sums, sizes = (np.bincount(known, it, n_categories + 1) for it in (counted * centred, counted))
        return np.append((sums / (sizes + PRIOR_ROWS))[:-1], 0).astype(np.float32)

    overall = means(weights)
    if n_categories <= FEW_CATEGORIES:
        return overall, overall[known]
    folds = rng.integers(N_FOLDS, size=len(y))
    return overall, np.stack([means(weights * (folds != fold)) for fold in range(N_FOLDS)])[folds, known]


def _along_main_axis(codes: Ints, y: Ints, weights: Floats) -> Floats:
    """Classes as numbers, along the direction in which the categories' shares differ most (Coppersmith et al. 1999)."""
    counts = np.zeros((codes.max() + 1, y.max() + 1))
    np.add.at(counts, (codes, y), weights)
    sizes = counts.sum(1, keepdims=True)
    excess = (counts - sizes * counts.sum(0) / counts.sum()) / np.sqrt(sizes + PRIOR_ROWS)
    axis: Floats = np.linalg.eigh(excess.T @ excess).eigenvectors[:, -1]
    return axis[y] if axis[-1] >= 0 else -axis[y]
