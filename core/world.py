"""The processes that share one run. Outside `together`, each of these functions acts as if there were only one."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch import distributed as dist

from shiftzoo.core.errors import RunFailed, UserError

T = TypeVar("T")

_TOGETHER = ContextVar("together", default=False)


class LostContact(RunFailed):
    pass


class Unshareable(UserError):
    """Every process raises it at the same point."""


@contextmanager
def together(joined: bool = True) -> Iterator[None]:
    """Inside it every process has to make the same calls, in the same order."""
    token = _TOGETHER.set(joined)
    try:
        yield
    finally:
        _TOGETHER.reset(token)


def size() -> int:
    return dist.get_world_size() if _TOGETHER.get() else 1


def rank() -> int:
    return dist.get_rank() if _TOGETHER.get() else 0


def share_of(n_rows: int) -> slice:
    """This process's rows."""
    return slice(n_rows * rank() // size(), n_rows * (rank() + 1) // size())


def total(values: Tensor) -> Tensor:
    return values if size() == 1 else reduced(values, dist.ReduceOp.SUM)


def largest(*values: float) -> list[float]:
    if size() == 1:
        return list(values)
    return reduced(torch.tensor(values, dtype=torch.float64), dist.ReduceOp.MAX).tolist()


def from_leader(value: T) -> T:
    """That of process 0."""
    if size() == 1:
        return value
    box: list[Any] = [value]
    with contact():
        dist.broadcast_object_list(box, 0, device=torch.device("cpu"))
    return cast(T, box[0])


def reduced(values: Tensor, operation: Any) -> Tensor:
    """Across the processes, in `together` or not: a GPU's backward pass runs on a thread of its own."""
    result = values.detach().clone(memory_format=torch.contiguous_format)
    with contact():
        dist.all_reduce(result, operation)
    return result


@contextmanager
def contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].rpartition("] ")[2][:100]
        raise LostContact(f"Another process of this run has ended ({cause}). To continue, add --resume.") from error
