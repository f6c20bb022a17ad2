"""Sharing work among threads, with the results, warnings and errors that one thread would give."""

import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from shiftzoo.core.errors import HELD_WARNINGS, warn

T = TypeVar("T")
R = TypeVar("R")

MOST_THREADS = 4
"""Calls to NumPy and Arrow are short, so more threads would only wait for the interpreter's lock."""
LEAST_ROWS = 5000


def available_threads() -> int:
    """How many threads this process may keep busy: torch's setting if torch is loaded, or else the number of cores."""
    torch = sys.modules.get("torch")
    return int(torch.get_num_threads()) if torch else os.cpu_count() or 1


def threads_for(n_rows: int) -> int:
    """How many threads are worth starting for so many rows."""
    return min(available_threads(), MOST_THREADS) if n_rows >= LEAST_ROWS else 1


def map_in_threads(function: Callable[[T], R], items: Iterable[T], n_threads: int) -> list[R]:
    """`function` of each item. Messages of `warn` come in the items' order, up to the first item that raises."""
    if n_threads <= 1:
        return list(map(function, items))

    def holding(item: T, held: list[str]) -> R:
        HELD_WARNINGS.set(held)
        return function(item)

    pool, jobs, results = ThreadPoolExecutor(n_threads), [], []
    try:
        for item in items:
            held: list[str] = []
            jobs.append((pool.submit(copy_context().run, holding, item, held), held))
        for job, held in jobs:
            job.exception()  # waits
            for message in held:
                warn(message)
            results.append(job.result())
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def one_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, none of which may be None. A thread makes each one while the one before it is in use."""

    def following(held: list[str]) -> T | None:
        HELD_WARNINGS.set(held)
        return next(items, None)

    held: list[str] = []
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(following, held)
        while True:
            coming.exception()  # waits
            while held:
                warn(held.pop(0))
            item = coming.result()
            if item is None:
                return
            coming = thread.submit(following, held)
            yield item
