"""Ridge regression on a dense or sparse matrix, which is never copied."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import warn

MOST_DIRECT, CELLS_AT_ONCE = 2000, 4_000_000
"""The most inputs for which the equations are written out."""


def least_squares(
    x: Any, y: Floats, weights: Floats, l2: float, stretch: Callable[[Floats], Floats]
) -> tuple[Floats, float]:
    """The w and b that minimize sum_i weights_i r_i stretch(r)_i + l2 |w|^2, with the residuals r = x w + b - y.

    `stretch` is a linear map of rows x anything, symmetric under the weights: for plain ridge regression, the identity.
    The normal equations are solved directly if `x` is dense and narrow, and otherwise by conjugate gradients.
    """
    shares, (n_rows, width) = weights / weights.sum(), x.shape

    def moments(columns: Floats) -> Any:
        return x.T @ (weights[:, None] * stretch(columns - shares @ columns))

    target = moments(y[:, None]).ravel()
    if not sparse.issparse(x) and width <= MOST_DIRECT:
        step = max(1, CELLS_AT_ONCE // n_rows)
        gram = np.hstack([moments(x[:, start : start + step]) for start in range(0, width, step)])
        w = np.linalg.solve(gram + l2 * np.eye(width), target)
    else:
        normal = LinearOperator((width, width), lambda w: moments(x @ w[:, None]).ravel() + l2 * w, dtype=float)
        # A rare category's weight converges as fast as a common one's once each is scaled by its own curvature.
        pieces = (slice(start, start + 4096) for start in range(0, n_rows, 4096))
        curvature = l2 + sum(sparse.csr_matrix(x[at]).power(2).T @ weights[at] for at in pieces)
        w, unfinished = cg(normal, target, rtol=1e-8, M=sparse.diags(1 / curvature))
        if unfinished:
            warn(f"Linear regression has not converged in {unfinished:,} iterations. Raise --model_kwargs l2.")
    return w, float(shares @ (y - x @ w))
