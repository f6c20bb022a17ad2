"""Inputs and targets are trees: a tensor, or a tuple, list or dict of trees, each tensor with a row per example."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

Tree = Any


def tree_map(function: Callable[..., Tensor], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to each tensor of `tree`, together with the matching tensors of `others`."""
    if isinstance(tree, Tensor):
        return function(tree, *others)
    if isinstance(tree, dict):
        return {key: tree_map(function, branch, *(other[key] for other in others)) for key, branch in tree.items()}
    if isinstance(tree, tuple | list):
        branches = [tree_map(function, *matching) for matching in zip(tree, *others, strict=True)]
        return type(tree)(*branches) if hasattr(tree, "_fields") else type(tree)(branches)
    raise TypeError(f"Expected a tensor, or a tuple, list or dict of tensors, but got {type(tree).__name__}.")


def leaves(tree: Tree) -> Iterator[Tensor]:
    """The tensors of `tree`, depth first and in order."""
    if isinstance(tree, Tensor):
        yield tree
    else:
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)


def take(tree: Tree, rows: Tensor) -> Tree:
    """`tree` with each tensor cut to the positions `rows`."""
    if not isinstance(tree, Tensor):
        return tree_map(lambda leaf: take(leaf, rows), tree)
    return tree.index_select(
        0, rows if rows.is_cpu and tree.is_cpu else rows.to(tree.device, non_blocking=tree.is_cuda)
    )


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Join trees of one structure along their rows."""
    return tree_map(lambda *parts: torch.cat(parts), *trees)
