"""The processes that share one run. Outside `together`, each of these functions acts as if there were only one."""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch import distributed as dist

from shiftzoo.core.errors import Interrupted, UserError

T = TypeVar("T")

LONGEST_WAIT = datetime.timedelta(hours=2)
"""The followers wait this long for the leader, which may be downloading or computing features."""

_TOGETHER = ContextVar("together", default=False)
_GLOO_GROUPS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""By the default process group that each was made for."""


class LostContact(Interrupted):
    """Another process of the run has ended, so a collective operation failed."""


class Unshareable(UserError):
    """The run cannot be shared among processes. Every process raises it at the same point."""


@contextmanager
def together(joined: bool = True) -> Iterator[None]:
    """Within this context the processes act as a group, and each has to make the same calls in the same order."""
    token = _TOGETHER.set(joined)
    try:
        yield
    finally:
        _TOGETHER.reset(token)


def size() -> int:
    """The number of processes: torch's world size."""
    return dist.get_world_size() if _TOGETHER.get() else 1


def rank() -> int:
    """This process's number. The leader's is 0."""
    return dist.get_rank() if _TOGETHER.get() else 0


def share_of(n_rows: int) -> slice:
    """This process's slice of `n_rows` rows."""
    return slice(n_rows * rank() // size(), n_rows * (rank() + 1) // size())


def total(values: Tensor) -> Tensor:
    """The elementwise sum of `values` over the processes."""
    return values if size() == 1 else reduced(values, dist.ReduceOp.SUM)


def largest(*values: float) -> list[float]:
    """The maximum of each value over the processes."""
    if size() == 1:
        return list(values)
    return reduced(torch.tensor(values, dtype=torch.float64), dist.ReduceOp.MAX).tolist()


def from_leader(value: T) -> T:
    """Process 0's `value`, broadcast to all. It must be picklable."""
    if size() == 1:
        return value
    box: list[Any] = [value]
    with contact():
        dist.broadcast_object_list(box, 0, group=_cpu_group(), device=torch.device("cpu"))
    return cast(T, box[0])


def copy_from_leader(values: Tensor) -> None:
    """Overwrite a contiguous tensor with that of process 0."""
    with contact():
        dist.broadcast(values, 0, group=_cpu_group() if values.is_cpu else None)


def reduced(values: Tensor, operation: Any) -> Tensor:
    """An all-reduced copy of `values`. It ignores `together`, since a GPU's backward pass has a thread of its own."""
    result = values.detach().clone(memory_format=torch.contiguous_format)
    with contact():
        dist.all_reduce(result, operation, group=_cpu_group() if result.is_cpu else None)
    return result


def _cpu_group() -> Any:
    """The process group for CPU tensors: the default one, or a gloo one if the caller set up only NCCL."""
    default = dist.group.WORLD
    if "cpu:" in dist.get_backend_config():
        return default
    if default not in _GLOO_GROUPS:
        _GLOO_GROUPS[default] = dist.new_group(backend="gloo", timeout=LONGEST_WAIT)
    return _GLOO_GROUPS[default]


@contextmanager
def contact() -> Iterator[None]:
    """Turn the failure of a collective operation within this context into `LostContact`."""
    try:
        yield
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].rpartition("] ")[2][:100]
        raise LostContact(f"Another process of this run has ended ({cause}). To continue, add --resume.") from error
