"""Inputs and targets are trees: an array or a tensor, or a tuple, list or dict of trees, with a row per example."""

from collections.abc import Callable, Iterator
from typing import Any

Tree = Any


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to each leaf of `tree`, together with the matching leaves of `others`."""
    if isinstance(tree, dict):
        return {key: tree_map(function, branch, *(other[key] for other in others)) for key, branch in tree.items()}
    if isinstance(tree, (tuple, list)):
        branches = [tree_map(function, *matching) for matching in zip(tree, *others, strict=True)]
        return type(tree)(*branches) if hasattr(tree, "_fields") else type(tree)(branches)
    if not hasattr(tree, "ndim"):
        raise TypeError(f"Expected a tensor, or a tuple, list or dict of tensors, but got {type(tree).__name__}.")
    return function(tree, *others)


def leaves(tree: Tree) -> Iterator[Any]:
    """The arrays or tensors of `tree`, depth first and in order."""
    if isinstance(tree, (dict, tuple, list)):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield tree
