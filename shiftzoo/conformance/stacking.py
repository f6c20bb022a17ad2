"""The check that a method which says it is `stackable` gives under `vmap` what it gives alone."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from shiftzoo.algorithms import SingleModelAlgorithm
from shiftzoo.algorithms.combination import recipe_of
from shiftzoo.conformance.bench import SHORT, Bench, Failure, steps
from shiftzoo.core import hparams
from shiftzoo.core.config import Config
from shiftzoo.core.errors import listing
from shiftzoo.data.batch import Batch

N_RUNS = 3
WHOLE_STEP = ("update", "_update", "backward")


class _Objective(nn.Module):
    def __init__(self, algorithm: SingleModelAlgorithm) -> None:
        super().__init__()
        self.algorithm = algorithm

    def forward(self, parts: dict[str, Any], values: dict[str, Any]) -> Tensor:
        vars(self.algorithm).update(values)
        batch = _rebuilt(parts)
        return self.algorithm.objective(self.algorithm.process_batch(batch) | {"batch": batch})


def vmap_claim_is_true(bench: Bench) -> str:
    recipe = recipe_of(bench.method)
    kind = recipe.kind
    if not kind.stackable:
        return "not claimed"
    if not issubclass(kind, SingleModelAlgorithm) or any(
        getattr(kind, name) is not getattr(SingleModelAlgorithm, name) for name in WHOLE_STEP
    ):
        raise Failure("It takes its steps in its own way, which vmap would bypass. Remove `stackable = True`.")
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        trials = [hparams.draw(kind, seed, SHORT["n_steps"], Config().lr, recipe.hparams) for seed in range(N_RUNS)]
        runs: list[Any] = [bench.short({"seed": seed, "hparams": values}) for seed, values in enumerate(trials)]
        template: Any = bench.short()
        for batches in zip(*map(steps, runs), strict=True):
            template.set_extra_state(runs[0].get_extra_state())
            _compare(template, runs, batches)
    finally:
        torch.set_default_dtype(before)
    return "stacks"


def _compare(template: SingleModelAlgorithm, runs: list[SingleModelAlgorithm], batches: tuple[Batch, ...]) -> None:
    """One step of all the runs at once, each with its own weights, batch and numbers, against the same step alone."""
    parameters, buffers = torch.func.stack_module_state([_Objective(run).train() for run in runs])
    numbers = {
        name: torch.tensor([getattr(run, name) for run in runs])
        for name, spec in hparams.declared(type(template)).items()
        if name in template.hparam_values and (spec.kind is float or spec.unit == "steps")
    }
    parts = torch.utils._pytree.tree_map(lambda *each: torch.stack(each), *map(_parts, batches))
    objective = _Objective(template).train()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            stacked = torch.func.vmap(lambda state, *inputs: torch.func.functional_call(objective, state, inputs))(
                parameters | buffers, parts, numbers
            )
        stacked.sum().backward()
    except (RuntimeError, TypeError, ValueError) as error:
        raise Failure(
            f"It fails under vmap: {str(error)[:150]}... Keep shapes fixed and do not branch on a tensor or a "
            "hyperparameter, or remove `stackable = True`."
        ) from error

    for i, (run, batch) in enumerate(zip(runs, batches, strict=True)):
        together = {"objective": stacked[i]} | {name: buffer[i] for name, buffer in buffers.items()}
        together |= {name: p.grad[i] for name, p in parameters.items() if p.grad is not None}
        alone = _step_alone(run, batch)
        if wrong := [name for name, value in alone.items() if not torch.allclose(together[name], value, 1e-8, 1e-10)]:
            raise Failure(f"Under vmap it gives another {listing(wrong, 3)}. Mend that, or remove `stackable = True`.")


def _step_alone(run: SingleModelAlgorithm, batch: Batch) -> dict[str, Tensor]:
    """The objective, the gradients and the buffers of a real step."""
    found, named = {}, _Objective(run)

    def keep_gradients(results: dict[str, Any]) -> None:
        found.update({name: p.grad.clone() for name, p in named.named_parameters() if p.grad is not None})

    run.after_backward = keep_gradients
    objective = run.update(batch)["objective"]
    return {"objective": objective} | found | dict(named.named_buffers())


def _parts(batch: Batch) -> dict[str, Any]:
    parts = {name: getattr(batch, name) for name in ("x", "y", "metadata", "ids", "x_strong")}
    parts["unlabeled"] = batch.unlabeled and _parts(batch.unlabeled)
    return {name: value for name, value in parts.items() if value is not None}


def _rebuilt(parts: dict[str, Any]) -> Batch:
    return Batch(**{"y": None, **parts, "unlabeled": _rebuilt(parts["unlabeled"]) if "unlabeled" in parts else None})
