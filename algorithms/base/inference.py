"""Running an algorithm over rows without training it."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from shiftzoo.algorithms.base.algorithm import Algorithm
from shiftzoo.core.randomness import derive, stream
from shiftzoo.core.seeding import seeded
from shiftzoo.data.batch import Batch
from shiftzoo.data.dataset import without_label
from shiftzoo.data.tensor_rows import TensorRows

BatchNorm = nn.modules.batchnorm._BatchNorm


def evaluation_batches(algorithm: Algorithm, rows: TensorRows) -> Sequence[Tensor]:
    """The positions in `rows` of each evaluation batch. With `Needs.whole_groups`, a batch holds one group alone."""
    size = algorithm.config.eval_batch_size
    if not algorithm.needs.whole_groups:
        return list(torch.arange(len(rows)).split(size))
    return [batch for group in _members(algorithm, rows) for batch in group.tensor_split(-(-len(group) // size))]


def _members(algorithm: Algorithm, rows: TensorRows) -> list[Tensor]:
    """The positions of each group's rows. Shuffled, or in a file sorted by class a row's neighbours tell its label."""
    order = torch.from_numpy(stream(0, "evaluation").permutation(len(rows)))
    g = algorithm.grouper.metadata_to_group(rows.metadata)[order]
    return [order[g == group] for group in g.unique()]


def _batches(algorithm: Algorithm, rows: TensorRows) -> Iterator[tuple[Tensor, Batch]]:
    if not algorithm.needs.support:
        yield from ((positions, rows.batch(positions)) for positions in evaluation_batches(algorithm, rows))
        return
    for group in _members(algorithm, rows):
        chosen = rows.batch(group[: algorithm.needs.support])
        support = chosen.replace(y=None, metadata=without_label(chosen.metadata, algorithm.context.fields))
        for positions in group.tensor_split(-(-len(group) // algorithm.config.eval_batch_size)):
            yield positions, rows.batch(positions).replace(support=support)


def outputs_on(algorithm: Algorithm, rows: TensorRows, *, logged: bool = False) -> Tensor:
    """The algorithm's outputs for `rows`, in their order and on the CPU. With `logged`, they enter its log too.

    Noise is seeded afresh, so evaluating repeats and leaves training's noise alone.
    """
    outputs = torch.empty(0)
    with seeded(derive(algorithm.config.seed, "evaluation"), algorithm.device):
        for positions, batch in _batches(algorithm, rows):
            some = (algorithm.evaluate(batch)["y_pred"] if logged else algorithm.predict(batch)).detach().cpu()
            outputs = outputs if len(outputs) else some.new_empty(len(rows), *some.shape[1:])
            outputs[positions] = some
    return outputs


@torch.no_grad()
def applied(network: nn.Module, rows: TensorRows, algorithm: Algorithm) -> Tensor:
    """What one of the algorithm's networks gives for every row, in evaluation mode."""
    algorithm.eval()
    batches = rows.batches(algorithm.config.eval_batch_size)
    return torch.cat([network(algorithm.for_model(batch.to(algorithm.device)).x).cpu() for batch in batches])


@contextmanager
def in_evaluation_mode(network: nn.Module) -> Iterator[None]:
    """Put `network` in evaluation mode for the block, and then back in the mode that it had."""
    was_training = network.training
    network.eval()
    try:
        yield
    finally:
        network.train(was_training)


def live_batch_norms(network: nn.Module) -> list[BatchNorm]:
    """The BatchNorm layers that gather statistics in training. This leaves `network` in training mode."""
    return [module for module in network.train().modules() if isinstance(module, BatchNorm) and module.training]


def update_statistics(algorithm: Algorithm, norms: Sequence[BatchNorm], batch: Batch) -> None:
    """Pass a batch through the algorithm with only `norms` in training mode, so that their statistics follow it."""
    algorithm.eval()
    for norm in norms:
        norm.train()
    algorithm.predict(batch)
    algorithm.eval()


def recompute_statistics(algorithm: Algorithm, n_batches: int = 500) -> None:
    """Measure BatchNorm's statistics afresh on `n_batches` training batches, as averaged weights need."""
    norms = live_batch_norms(algorithm)
    if not norms:
        return
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum, norm.num_batches_tracked = None, torch.tensor(0, device=algorithm.device)
    loader = algorithm.train_loader()
    batches = (batch for epoch in range(n_batches) for batch in loader.epoch(epoch))
    for batch in itertools.islice(batches, n_batches):
        update_statistics(algorithm, norms, batch)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
