"""What a method that adapts without labels is shown: the inputs of one domain, and the model that meets them."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shiftzoo.algorithms.base.inference import in_evaluation_mode
from shiftzoo.core.pytree import Tree, tree_map
from shiftzoo.core.randomness import stream
from shiftzoo.data.tensor_rows import TensorRows
from shiftzoo.evaluation.readouts import Classes
from shiftzoo.models.networks import FlattenInputs, Model


@dataclass(frozen=True)
class SourceRows:
    """Labelled rows of the source that the model did not train on."""

    outputs: Tensor
    """Logits, rows x classes."""
    y: Tensor
    weights: Tensor


@dataclass(frozen=True)
class NewDomain:
    """The rows to adapt to. It drops their labels and metadata, so that no method can read them."""

    rows: TensorRows
    outputs: Tensor
    """The unadapted logits, rows x classes, on the CPU."""
    readout: Classes
    seed: int
    model: Model | None = None
    """None unless the model is a network. It is the run's own, so a method changes only a copy."""
    source: SourceRows | None = None

    def __post_init__(self) -> None:
        ids = torch.arange(len(self.rows))
        object.__setattr__(self, "rows", TensorRows(self.rows.x, None, ids.unsqueeze(1), ids, self.rows.store))

    def __len__(self) -> int:
        return len(self.rows)

    def shuffled(self, size: int, turn: int = 0) -> tuple[Tensor, ...]:
        """The positions of batches of about `size` rows, and at least two, in an order that the seed and `turn` fix.

        Files are often sorted by class, and a batch of one class ruins every method that works on batches.
        """
        order = torch.from_numpy(stream(self.seed, "adaptation", turn).permutation(len(self)))
        return order.tensor_split(max(1, min(-(-len(self) // size), len(self) // 2)))

    def batches(self, size: int, passes: int = 1) -> Iterator[Tree]:
        """The inputs of shuffled batches, for so many `passes` over the rows."""
        return (self.inputs(positions) for turn in range(passes) for positions in self.shuffled(size, turn))

    def inputs(self, positions: Tensor) -> Tree:
        """The inputs of the rows at `positions`, as the model takes them."""
        return inputs_for(self.model, self.rows, positions)

    @torch.no_grad()
    def features(self, positions: Tensor) -> Tensor:
        """The network's features for the rows at `positions`, on the CPU. Without a network, the encoded inputs."""
        features = self.inputs(positions)
        if self.model is not None:
            with in_evaluation_mode(self.model):
                features = self.model.features_and_outputs(features)[0]
        return FlattenInputs().forward(features).cpu()


def inputs_for(network: nn.Module | None, rows: TensorRows, positions: Tensor) -> Tree:
    """The inputs of `rows` at `positions`, on the network's device, and in float64 if its weights are."""
    x, weight = rows.batch(positions).x, None if network is None else next(network.parameters(), None)
    if weight is None:
        return x
    widen = weight.dtype == torch.float64
    return tree_map(lambda leaf: (leaf.double() if widen and leaf.is_floating_point() else leaf).to(weight.device), x)


@torch.no_grad()
def network_outputs(network: nn.Module, rows: TensorRows, batch_size: int) -> Tensor:
    """What `network` gives for `rows` in evaluation mode, on the CPU."""
    with in_evaluation_mode(network):
        batches = torch.arange(len(rows)).split(batch_size)
        return torch.cat([network(inputs_for(network, rows, positions)).cpu() for positions in batches])
