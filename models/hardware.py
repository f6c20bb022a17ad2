"""Choosing the device and the number of threads."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from shiftzoo.core.errors import UserError, warn


def choose_device(name: str, begun_on: str | None = None) -> torch.device:
    """The device that `--device` names.

    For a run that is continued, `auto` means the device that it was `begun_on`, if this machine has that one, since
    another would change its numbers. Under torchrun, `auto` and `cuda` mean this process's own GPU.
    """
    name, n_gpus, has_mps = name.casefold(), torch.cuda.device_count(), torch.backends.mps.is_available()
    gpus = [f"cuda:{i}" for i in range(n_gpus)]
    if name == "auto" and begun_on in ("cpu", *gpus):
        return torch.device(begun_on)
    if name.isdecimal() and n_gpus == 0:
        # WILDS's command lines carry `--device 0`, and fall back in the same way.
        warn(f"There is no CUDA device {name}, so the device is chosen automatically.")
        name = "auto"
    if name == "auto":
        name = "cuda" if n_gpus else "mps" if has_mps else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if name == "cuda" and n_gpus:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK") or 0) % n_gpus)
    if name in ("mps", "mps:0") and has_mps:
        return torch.device("mps", 0)
    match = re.fullmatch(r"(?:cuda:)?([0-9]+)", name)
    if match and int(match[1]) < n_gpus:
        return torch.device("cuda", int(match[1]))
    available = ["auto", "cpu", "mps"] if has_mps else ["auto", "cpu"]
    raise UserError(f"--device {name} is not available. Choices: {', '.join(available + gpus)}.")


def check_precision(precision: str, device: torch.device) -> None:
    """Warn if `device` has no native arithmetic for `precision`, which is fp32, bf16 or fp16."""
    if precision == "fp32" or device.type == "mps":
        return
    if device.type == "cuda":
        native = precision == "fp16" or torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = getattr(torch.ops.mkldnn, f"_is_mkldnn_{precision}_supported", lambda: False)()
    if not native:
        warn(f"This {device.type.upper()} has no {precision} arithmetic, so that --precision will be slower than fp32.")


def can_compile(device: torch.device) -> bool:
    """On a CPU, torch needs a C++ compiler for that."""
    usual = {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
    return device.type != "cpu" or shutil.which(os.environ.get("CXX", usual)) is not None


def choose_threads(network: torch.nn.Module) -> int:
    """The number of CPU threads to train `network` with: 1 if it is small and dense, and otherwise torch's setting.

    Such a network's products are too short to share, and runs side by side would fight over the cores.
    """
    return 1 if is_small_and_dense(network) else torch.get_num_threads()


def is_small_and_dense(network: torch.nn.Module) -> bool:
    """Whether its step takes about as long in Python as in arithmetic."""
    convolves = any(isinstance(module, torch.nn.Conv2d) for module in network.modules())
    return not convolves and sum(parameter.numel() for parameter in network.parameters()) < 200_000


@functools.cache
def keep_freed_memory() -> None:
    """Make glibc keep freed memory, so that a step does not fault in every page of its activations anew.

    glibc keeps blocks up to the size of the largest that it has seen freed, with a limit of 32 MB. So this frees one.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


@contextmanager
def repeatable(n_threads: int) -> Iterator[None]:
    """Use `n_threads` threads and deterministic cuDNN within the block, to fix the order of floating-point sums."""
    cudnn = torch.backends.cudnn
    before = torch.get_num_threads(), cudnn.deterministic, cudnn.benchmark
    keep_freed_memory()
    torch.set_num_threads(n_threads)
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        cudnn.deterministic, cudnn.benchmark = before[1:]
