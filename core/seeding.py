"""The process-wide generators of Python, NumPy and torch: seeding, saving and restoring them."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from shiftzoo.core.randomness import PROCESS_LOCK


def global_state(device: torch.device) -> dict[str, Any]:
    """The state of Python's, NumPy's and torch's global generators, in a form that a checkpoint can hold."""
    version, words, gauss = random.getstate()
    legacy: Any = np.random.get_state()
    return torch_state(device) | {
        "python": (version, torch.from_numpy(np.array(words, dtype=np.int64)), gauss),
        "numpy": (legacy[0], torch.from_numpy(legacy[1].astype(np.int64)), *legacy[2:]),
    }


def torch_state(device: torch.device) -> dict[str, Any]:
    """The state of torch's generators for the CPU and for `device`."""
    state = {"torch": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_global_state(state: dict[str, Any], device: torch.device) -> None:
    """Restore what `global_state` gave."""
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    name, keys, *rest = state["numpy"]
    legacy: Any = (name, keys.numpy().astype(np.uint32), *rest)
    np.random.set_state(legacy)
    set_torch_state(state, device)


def set_torch_state(state: dict[str, Any], device: torch.device) -> None:
    """Restore what `torch_state` gave."""
    torch.set_rng_state(state["torch"])
    if device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed torch's generators for the CPU and for `device`, and those of no other device."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the process-wide generators, and put them back as they were afterwards. Other threads wait their turn."""
    with PROCESS_LOCK:
        of_python, of_numpy, of_torch = random.getstate(), np.random.get_state(), torch_state(device)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        seed_torch(seed, device)
        try:
            yield
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)
            set_torch_state(of_torch, device)
