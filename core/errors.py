"""The errors and warnings that users are meant to read."""

import difflib
import warnings
from collections.abc import Iterable
from contextvars import ContextVar

HELD_WARNINGS: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)
"""Where a worker thread's messages wait, so that they can be issued in a fixed order."""


class UserError(ValueError):
    """Bad input. The message names the cause and the fix, and the command line prints it without a traceback.

    Example:
        >>> import shiftzoo
        >>> shiftzoo.train("colored_digits", lr=-1)
        Traceback (most recent call last):
        shiftzoo.core.errors.UserError: ...
    """


class RunFailed(RuntimeError):
    """A run could not be finished, as when it diverged. The message gives the reason.

    Example:
        >>> import shiftzoo
        >>> try:
        ...     shiftzoo.train("colored_digits", optimizer="SGD", lr=1e30, quiet=True)
        ... except shiftzoo.RunFailed as error:
        ...     print(error)
        The run diverged in epoch 0, ...
    """


class Interrupted(RunFailed):
    """A run was stopped from outside, and can be resumed."""


class ShiftzooWarning(UserWarning):
    """Something that does not stop a run but changes how to read its result."""


def warn(message: str) -> None:
    """Issue a `ShiftzooWarning`."""
    held = HELD_WARNINGS.get()
    if held is None:
        warnings.warn(message, ShiftzooWarning, stacklevel=2)
    else:
        held.append(message)


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, cutting a long list short."""
    words = [str(name) for name in names]
    if len(words) > most:
        return f"{', '.join(words[:most])} and {len(words) - most} more"
    return ", ".join(words) or "none"


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name most like `name`, whatever their case, or None if none is close."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the nearest known name, and what else there is."""
    known = list(known)
    guess = nearest(name, known)
    return (f"Did you mean '{guess}'? " if guess else "") + f"Choices: {listing(known)}."


def counted(n: int, noun: str) -> str:
    """Such as `1 row` or `1,200 rows`."""
    return f"{n:,} {noun}" if n == 1 else f"{n:,} {noun}s"
