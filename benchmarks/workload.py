"""The made-up data and the plain loop that the benchmarks of speed share."""

import platform
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from shiftzoo.data.dataset import Dataset
from shiftzoo.training.trainer import Trainer

GROUPS = 8


class StepsOnly(Trainer):
    """With its sampler and its per-group log, but no evaluation or checkpoint, which a plain loop lacks too."""

    def _evaluate(self) -> None:
        pass

    def _save(self) -> None:
        pass


def make_dataset(n_rows: int, *shape: int) -> Dataset:
    x = torch.randn(n_rows + 1024, *shape)
    y = (x.flatten(1)[:, 0] + torch.randn(len(x)) > 0).long()
    return Dataset.from_rows(
        x.numpy(),
        y.numpy(),
        np.stack([np.arange(len(x)) % GROUPS, y], axis=1),
        {"train": np.arange(n_rows), "val": np.arange(n_rows, len(x))},
        fields={"domain": [str(group) for group in range(GROUPS)], "y": ["0", "1"]},
        domain_fields=["domain"],
        cell_fields=["domain"],
    )


def plain_epoch(model: nn.Module, x: Tensor, y: Tensor, batch_size: int, clip: bool = True) -> Callable[[], None]:
    """ERM as a tutorial writes it: tensors in memory and no log. Its Adam is fused, like ours."""
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def epoch() -> None:
        for rows in torch.randperm(len(x)).split(batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            if clip:
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

    return epoch


def hardware(device: str = "cpu") -> str:
    chip = torch.cuda.get_device_name() if device == "cuda" else torch.backends.cpu.get_cpu_capability()
    return f"torch {torch.__version__}, Python {platform.python_version()}, {platform.machine()}, {chip}"
