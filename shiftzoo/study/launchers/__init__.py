"""Where a study's workers run: on this machine, on a Ray cluster, or as Slurm jobs."""

from collections.abc import Mapping
from typing import Any

from shiftzoo.core.errors import UserError
from shiftzoo.core.values import convert
from shiftzoo.study.launchers.base import Launcher
from shiftzoo.study.launchers.local import InProcess, Processes
from shiftzoo.study.launchers.ray_cluster import RayCluster
from shiftzoo.study.launchers.slurm import Slurm

__all__ = ["InProcess", "Launcher", "choose_launcher"]

_LAUNCHERS: dict[str, type[Launcher]] = {"local": Processes, "ray": RayCluster, "slurm": Slurm}


def choose_launcher(name: str, options: Mapping[str, Any], n_workers: int | None, device: str) -> Launcher:
    """The launcher for `--launcher name`, with `options` from `--launcher_kwargs` checked. It starts nothing yet."""
    if n_workers is not None:
        n_workers = convert(n_workers, int, "--n_workers", "[0, inf)" if name == "local" else "[1, inf)")
    if name == "local" and options:
        raise UserError("--launcher_kwargs acts only with --launcher ray or slurm. Add that, or leave it out.")
    return (InProcess if n_workers == 0 else _LAUNCHERS[name])(n_workers, device, options)
