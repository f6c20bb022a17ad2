"""The check that a method which says it is `stackable` gives in a stack what it gives alone."""

from typing import Any

import torch

from shiftzoo.algorithms.composition.combination import recipe_of
from shiftzoo.config import Config
from shiftzoo.conformance.bench import SHORT, Bench, Failure, Skipped, trained
from shiftzoo.core import hparams
from shiftzoo.core.errors import listing
from shiftzoo.core.seeding import seeded
from shiftzoo.training.stacked.batches import StackedLoader
from shiftzoo.training.stacked.merging import Unstackable
from shiftzoo.training.stacked.stack import Stack
from shiftzoo.training.usual_step import why_class_cannot_stack, why_instance_cannot_stack

N_RUNS = 3


def vmap_claim_is_true(bench: Bench) -> str:
    """Check that the runs of a `stackable` method end with the same weights stacked as alone, in float64."""
    recipe = recipe_of(bench.method)
    if not recipe.kind.stackable:
        raise Skipped("to have it run, set stackable = True in the class")
    if not bench.is_easy:
        raise Skipped("checked only without --model and --dataset")
    _refuse(why_class_cannot_stack(recipe.kind))
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        trials = [
            hparams.draw(recipe.kind, seed, SHORT["n_steps"], Config().lr, recipe.hparams) for seed in range(N_RUNS)
        ]
        dataset = bench.data()
        stand_in, *runs = (
            bench.experiment(SHORT, {"seed": seed, "hparams": trials[seed]}, dataset=dataset).algorithm
            for seed in (0, *range(N_RUNS), *range(N_RUNS))
        )
        if stand_in.needs.support:
            raise Skipped("it runs alone, with a support set")
        _refuse(why_instance_cannot_stack(stand_in))
        _train_stacked(stand_in, runs[:N_RUNS])
        for stacked, alone in zip(runs[:N_RUNS], runs[N_RUNS:], strict=True):
            _compare(stacked, alone)
    finally:
        torch.set_default_dtype(before)
    return "stacks"


def _refuse(reason: str | None) -> None:
    if reason:
        raise Failure(f"A stack would bypass its code: {reason}. Remove `stackable = True`.")


def _train_stacked(stand_in: Any, runs: list[Any]) -> None:
    try:
        with seeded(0, stand_in.device):
            stack, loader = Stack(stand_in, runs), StackedLoader(runs)
            for step in range(stand_in.n_train_steps):
                stack.step(next(loader.epoch(*divmod(step, runs[0].context.steps_per_epoch)))[0])
            stack.take_log()
    except (Unstackable, RuntimeError, TypeError, ValueError) as error:
        raise Failure(
            f"It fails under vmap: {str(error)[:150]}... Keep shapes fixed and do not branch on a tensor or a "
            "hyperparameter, or remove `stackable = True`."
        ) from error


def _compare(stacked: Any, alone: Any) -> None:
    actual, expected = (dict([*run.named_parameters(), *run.named_buffers()]) for run in (stacked, trained(alone)))
    if wrong := [name for name in actual if not torch.allclose(actual[name], expected[name], 1e-6, 1e-8)]:
        raise Failure(f"Under vmap it gives another {listing(wrong, 3)}. Mend that, or remove `stackable = True`.")
