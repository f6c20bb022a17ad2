"""A user's network that takes a row's target or metadata as well as its inputs."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from shiftzoo.core.errors import UserError
from shiftzoo.core.pytree import Tree


class InputsWithMetadata(NamedTuple):
    """A batch's inputs, targets and metadata, passed as its `x`. Algorithms take rows of it as of any inputs."""

    x: Tree
    y: Tree
    metadata: Tensor


def needs_metadata_or_y(network: Any) -> bool:
    """Whether `network` has a true `needs_y` or `needs_metadata` attribute."""
    return bool(getattr(network, "needs_y", False) or getattr(network, "needs_metadata", False))


class MetadataNetwork(nn.Module):
    """Wraps a user's network so that it takes an `InputsWithMetadata`.

    It calls `network(x, y)` if that has `needs_y`, with None for y outside training. If it has `needs_metadata`, the
    first `n_fields` columns of the metadata go in as `metadata=`.
    """

    def __init__(self, network: nn.Module, n_fields: int) -> None:
        super().__init__()
        self.network, self.n_fields = network, n_fields
        self.needs_y = getattr(network, "needs_y", False)
        self.needs_metadata = getattr(network, "needs_metadata", False)

    def forward(self, given: InputsWithMetadata) -> Any:
        if not isinstance(given, InputsWithMetadata):
            raise UserError("This algorithm runs the network on inputs alone, and it needs more. Choose another.")
        y = given.y if self.training else None
        arguments = (given.x, y) if self.needs_y else (given.x,)
        metadata = given.metadata[:, : self.n_fields]  # a later column is an inferred group, which tells of the label
        return self.network(*arguments, metadata=metadata) if self.needs_metadata else self.network(*arguments)
