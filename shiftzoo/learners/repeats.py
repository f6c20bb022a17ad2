"""Fitting once for the runs of a search that would all get the same model, such as the seeds of a linear model."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from shiftzoo.predictors.base import State

_FITS: ContextVar[dict[str, tuple[State, list[warnings.WarningMessage]]]] = ContextVar("fits")


@contextmanager
def sharing_fits() -> Iterator[None]:
    """Within the block, which must use one dataset, `once` remembers its results."""
    token = _FITS.set({})
    try:
        yield
    finally:
        _FITS.reset(token)


def once(key: str, fit: Callable[[], State]) -> State:
    """The result of `fit`, or that of an earlier one with this `key`. Each caller gets the fit's warnings."""
    if (fits := _FITS.get(None)) is None:
        return fit()
    if key not in fits:
        with warnings.catch_warnings(record=True) as raised:
            fits[key] = fit(), raised
    for it in fits[key][1]:
        warnings.warn_explicit(it.message, it.category, it.filename, it.lineno)
    return fits[key][0]
