"""Checks that an algorithm trains, whatever batches and settings it is given.

A check takes a `Bench` and raises `Failure` if it fails. It may return a few words for the report.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.algorithms.base.inference import live_batch_norms, outputs_on
from shiftzoo.algorithms.composition.combination import flat_hparams, recipe_of
from shiftzoo.config import Config
from shiftzoo.conformance.bench import SHORT, Bench, Failure, Skipped, best_scores, steps, trained
from shiftzoo.core import hparams
from shiftzoo.core.errors import UserError, listing
from shiftzoo.core.groups import members_of
from shiftzoo.data.batch import Batch

LONG = {"n_steps": 300, "eval_every": 30}
LEAST_ACCURACY, LEAST_R = 0.85, 0.8
N_DRAWS, N_DRAWS_TRAINED = 100, 3

DEGENERATE: dict[str, Callable[[Batch], Tensor]] = {
    "one row": lambda batch: torch.arange(1),
    "one row repeated": lambda batch: torch.zeros(6, dtype=torch.long),
    "one row of each domain": lambda batch: torch.stack(
        [rows[0] for rows in members_of(batch.metadata[:, :1].sum(1)).values()]
    ),
    "one domain": lambda batch: _like_the_first(batch.metadata[:, :1]),
    "one class": lambda batch: _like_the_first(batch.y.reshape(len(batch.y), -1)),
}


def _like_the_first(rows: Tensor) -> Tensor:
    return (rows == rows[0]).all(1).nonzero().flatten()


def learns(bench: Bench) -> str:
    """Check that it reaches an accuracy of 85% on an easy task, or on the user's own task lowers the loss."""
    if not bench.is_easy:
        return _lowers_the_loss(bench)
    if recipe_of(bench.method).needs().regression:
        return regression_works_or_is_refused(bench)
    accuracy = best_scores(bench.experiment(LONG, dataset=bench.data(640)))["acc_avg"]
    if not accuracy >= LEAST_ACCURACY:
        raise Failure(
            f"It reached an accuracy of {accuracy:.2f} on an easy task, short of {LEAST_ACCURACY}. "
            "Check the objective's sign and the default weights."
        )
    return f"accuracy {accuracy:.2f}"


def _lowers_the_loss(bench: Bench) -> str:
    algorithm = bench.short({"n_steps": 60})
    train = algorithm.context.train
    before = algorithm.loss.mean(outputs_on(algorithm, train), train.y).item()
    after = algorithm.loss.mean(outputs_on(trained(algorithm), train), train.y).item()
    if not after < before:
        raise Failure(
            f"In 60 steps the loss of {len(train)} training rows went from {before:.3g} to {after:.3g}. "
            "Check the objective's sign and the default weights."
        )
    return f"training loss {before:.3g} to {after:.3g}"


def regression_works_or_is_refused(bench: Bench) -> str:
    """Check that it either learns an easy regression, or refuses it before training."""
    if not bench.is_easy:
        raise Skipped("checked only without --model and --dataset")
    try:
        through_every_stage = bench.experiment(SHORT, dataset=bench.data(regression=True))
    except UserError:
        return "refused"
    try:
        trained(through_every_stage.algorithm)
        r = best_scores(bench.experiment(LONG, dataset=bench.data(640, regression=True)), {"r_all": LEAST_R})["r_all"]
    except Exception as error:
        raise Failure(f"Regression fails only in training ({error!r}). Declare Needs(classification=True).") from error
    if not r >= LEAST_R:
        raise Failure(f"On an easy regression r is only {r:.2f}. Mend that, or declare Needs(classification=True).")
    return f"r {r:.2f}"


def degenerate_batches_stay_finite(bench: Bench) -> None:
    """Check that it stays finite on batches of one row, one domain, one class, or one row of each domain."""
    for kind, rows_of in DEGENERATE.items():
        algorithm = bench.short()
        for batch in steps(algorithm):
            rows = rows_of(batch)
            if len(rows) == 1 and live_batch_norms(algorithm):  # no loader would give it one
                rows = rows.repeat(2)
            _update_finitely(algorithm, batch.take(rows), f"On a batch of {kind}")


def clipping_applies(bench: Bench) -> None:
    """Check that with a tiny `max_grad_norm`, no step of SGD moves any parameter far."""
    algorithm = bench.short({"optimizer": "SGD", "lr": 0.1, "max_grad_norm": 1e-8, "weight_decay": 0.0})
    for batch in steps(algorithm):
        for stepper in algorithm.steppers.values():
            stepper.max_grad_norm = stepper.max_grad_norm and 1e-8  # a player may have a limit of its own
        before = {name: p.detach().clone() for name, p in algorithm.named_parameters()}
        algorithm.update(batch)
        if moved := [name for name, p in algorithm.named_parameters() if (p - before[name]).abs().max() > 1e-4]:
            raise Failure(
                f"With --max_grad_norm 1e-8, a step still moved {listing(moved, 3)}. "
                "Step through super()._update, self.apply_gradients or self.minimize, which clip."
            )


def every_parameter_trains(bench: Bench) -> None:
    """Check that every parameter that requires a gradient changes at some step."""
    idle = _idle_parameters(bench)
    if idle and not bench.is_easy:  # a pretrained network may have parts that no method uses
        unused = tuple(_idle_parameters(bench.with_erm()))
        idle = [name for name in idle if not name.endswith(unused)]
    if idle:
        raise Failure(
            f"These parameters never changed: {listing(idle, 3)}. Give them to an optimizer and use them in an "
            "objective, or, if that is meant, pass their network to self.freeze."
        )


def _idle_parameters(bench: Bench) -> list[str]:
    algorithm = bench.short({"n_steps": 24})
    names: dict[nn.Parameter, str] = {}
    moved = set()
    for batch in steps(algorithm):
        before = {p: p.detach().clone() for p in algorithm.parameters() if p.requires_grad}
        names |= {p: name for name, p in algorithm.named_parameters() if p.requires_grad}
        algorithm.update(batch)
        moved |= {p for p, values in before.items() if not torch.equal(p, values)}
    return [name for p, name in names.items() if p not in moved]


def logged_fields_are_reported(bench: Bench) -> None:
    """Check that each of `logged_fields` is in the results of some step."""
    algorithm, reported = bench.short(), {"objective"}
    for batch in steps(algorithm):
        reported |= algorithm.update(batch).keys()
        algorithm.get_log()
    if missing := [field for field in algorithm.logged_fields if field not in reported]:
        raise Failure(f"No step put {listing(missing)} into its results. Check the spelling against logged_fields.")


def takes_a_step(bench: Bench) -> None:
    """Check that the algorithm can be built and updated once."""
    algorithm = bench.short()
    algorithm.update(next(algorithm.train_loader().epoch(0)))


def searched_settings_are_valid(bench: Bench) -> str:
    """Check that a search draws valid hyperparameters that vary, and that a few such draws train finitely."""
    recipe, lr = recipe_of(bench.method), Config().lr

    def trial(seed: int, n_steps: int) -> dict[str, object]:
        try:
            return flat_hparams(recipe.drawn(seed, n_steps, lr, small=seed % 2 == 1), bench.method["algorithm"])
        except UserError as error:
            raise Failure(f"A search can draw a value that is refused. {error}") from None

    trials = [trial(seed, hparams.REFERENCE_STEPS) for seed in range(N_DRAWS)]
    searched = {name for values in trials for name in values} - bench.method.get("hparams", {}).keys()
    if stuck := [name for name in sorted(searched) if len({str(values.get(name)) for values in trials}) == 1]:
        raise Failure(f"{N_DRAWS} draws all gave the same {listing(stuck)}. Widen the range, or leave out `search`.")
    for seed in range(N_DRAWS_TRAINED if searched else 0):
        values = trial(seed, SHORT["n_steps"])
        algorithm = bench.short({"hparams": values})
        for batch in steps(algorithm):
            _update_finitely(algorithm, batch, f"With {values}")
    return f"{len(searched)} searched"


def _update_finitely(algorithm: GroupAlgorithm, batch: Batch, case: str) -> None:
    objective = algorithm.update(batch).get("objective", 0.0)
    if algorithm.skips.total or not math.isfinite(torch.as_tensor(objective).item()):
        raise Failure(f"{case}, the objective or its gradient is not finite. Mask or clamp before you divide.")
    if not outputs_on(algorithm, algorithm.context.val).isfinite().all():
        raise Failure(f"{case}, a step leaves outputs that are not finite. Mask or clamp before you divide.")
