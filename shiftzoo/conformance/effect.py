"""The check that a method does something: one that ends as ERM does must at least have run all its code."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.algorithms.base.needs import PLAIN_SAMPLER
from shiftzoo.algorithms.base.registry import BESIDE_BUILT_IN, is_ours
from shiftzoo.algorithms.composition.combination import recipe_of
from shiftzoo.conformance.bench import SHORT, Bench, Failure, trained
from shiftzoo.core.errors import listing

LONGER = 200
"""Steps, for a method that acts only once the model has learned something, as one that waits for confidence does."""
_NOT_FOR_TRAINING = ("findings", "pictures", "row_scores", "base_steps", "why_cannot_wrap")
"""How the names begin of the methods that only a report or another kind of model calls."""

Line = tuple[str, int]


def has_an_effect(bench: Bench) -> str:
    """Check that it ends with other outputs than ERM on the same batches, or else that no line of it went unused."""
    recipe = recipe_of(bench.method)
    if recipe.kind.name.removesuffix(BESIDE_BUILT_IN) == "ERM":
        return "it is ERM"
    own = {"unlabeled_split": "val"} if recipe.needs().unlabeled == "optional" else {}
    config = bench.experiment(SHORT, own).config
    alike = (*PLAIN_SAMPLER, "groupby_fields", "additional_train_transform", "scheduler")
    for n_steps in (SHORT["n_steps"], LONGER):
        found = _outputs(bench, own, n_steps)
        plain = _outputs(bench.with_erm(), {name: getattr(config, name) for name in alike}, n_steps)
        if found.shape != plain.shape or not torch.allclose(found, plain, 1e-5, 1e-6):
            return "differs from ERM"
    classes = [getattr(layer.kind, "guest_class", layer.kind) for layer in recipe.layers()]
    written = {line: name for kind in classes for line, name in _statements(kind)}
    if unused := sorted(
        written.keys() - _lines_run(lambda: _outputs(bench, own, LONGER), {file for file, _ in written})
    ):
        places = {written[line]: f"{written[line]} ({Path(line[0]).name}, line {line[1]})" for line in unused[::-1]}
        raise Failure(
            f"It ends exactly as ERM does, and code of its own never ran: {listing(reversed(places.values()), 3)}. "
            "Check the methods' names and the conditions, or give it the --model or --dataset that it acts on."
        )
    return "the same as ERM on its batches, with all its code run"


def _outputs(bench: Bench, settings: dict[str, Any], n_steps: int) -> Tensor:
    algorithm = trained(bench.short(settings, {"n_steps": n_steps}))
    return outputs_on(algorithm, algorithm.context.val, logged=True)


def _statements(kind: type) -> Iterator[tuple[Line, str]]:
    """Where each simple statement is in the methods of the class and of the user's bases, and in which method."""
    for base in (
        base for base in kind.__mro__ if base is kind or not (is_ours(base) or base.__module__.startswith("torch."))
    ):
        for name, member in vars(base).items():
            function = inspect.unwrap(getattr(member, "__func__", member))
            if not inspect.isfunction(function) or name.startswith(_NOT_FOR_TRAINING):
                continue
            try:
                lines, first = inspect.getsourcelines(function)
                tree = ast.parse(textwrap.dedent("".join(lines)))
            except (OSError, SyntaxError):  # it was typed at a prompt, or has text that is less indented
                continue
            for node in ast.walk(tree):
                is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
                if isinstance(node, ast.Assign | ast.AugAssign | ast.Return | ast.Expr) and not is_text:
                    yield (function.__code__.co_filename, first + node.lineno - 1), name


def _lines_run(work: Callable[[], object], files: set[str]) -> set[Line]:
    """The lines of `files` that run in the course of `work`."""
    seen: set[Line] = set()

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename not in files:
            return None
        seen.add((frame.f_code.co_filename, frame.f_lineno))
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return seen
