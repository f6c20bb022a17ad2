"""Undoing changes to a network's buffers, such as BatchNorm's statistics and an algorithm's running averages."""

from torch import Tensor, nn


class Buffers:
    def __init__(self, network: nn.Module) -> None:
        self._slots = [
            (module._buffers, name)
            for module in network.modules()
            for name, buffer in module._buffers.items()
            if buffer is not None
        ]

    def copy(self) -> list[Tensor | None]:
        return [None if (buffer := owner[name]) is None else buffer.detach().clone() for owner, name in self._slots]

    def put(self, values: list[Tensor | None]) -> None:
        """Replace the tensors rather than write into them, since a backward pass to come may still need the old."""
        for (owner, name), value in zip(self._slots, values, strict=True):
            owner[name] = value
