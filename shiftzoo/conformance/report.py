"""Running the checks, and saying what they found."""

import sysconfig
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

import shiftzoo.algorithms
from shiftzoo.algorithms import GroupAlgorithm
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.adapter import adapter_named
from shiftzoo.config import OF_DATA, OF_MODEL_AND_DATA, checked
from shiftzoo.conformance import adapting, effect, learning, repeatability, stacking
from shiftzoo.conformance.bench import Bench, Failure, Skipped
from shiftzoo.core.errors import RunFailed, ShiftzooWarning, UserError, suggestion
from shiftzoo.core.model_names import learners, origin
from shiftzoo.core.seeding import seeded
from shiftzoo.models.hardware import repeatable
from shiftzoo.training.settings import METHOD, canonical, preferring_plugins, with_defaults

CHECKS: dict[str, Callable[[Bench], str | None]] = {
    "learns": learning.learns,
    "effect": effect.has_an_effect,
    "seed": repeatability.seed_repeats,
    "evaluation": repeatability.evaluation_changes_nothing,
    "labels": repeatability.predictions_ignore_labels,
    "resume": repeatability.resume_is_exact,
    "degenerate": learning.degenerate_batches_stay_finite,
    "clipping": learning.clipping_applies,
    "parameters": learning.every_parameter_trains,
    "logs": learning.logged_fields_are_reported,
    "search": learning.searched_settings_are_valid,
    "regression": learning.regression_works_or_is_refused,
    "vmap": stacking.vmap_claim_is_true,
}


@dataclass(frozen=True)
class Outcome:
    """The result of one check: its name, its status, and what it measured or why it failed or was skipped."""

    check: str
    status: Literal["ok", "FAIL", "skip"]
    detail: str

    def __str__(self) -> str:
        return f"{self.status:<6}{self.check:<11} {self.detail}".rstrip()


@dataclass(frozen=True)
class Report:
    """The outcomes of `check`. It is true if none failed, so that a test can `assert shiftzoo.check(MyAlgorithm)`."""

    outcomes: list[Outcome]

    @property
    def failures(self) -> dict[str, str]:
        """The message of each check that failed, by the check's name."""
        return {outcome.check: outcome.detail for outcome in self.outcomes if outcome.status == "FAIL"}

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        return "\n".join(map(str, self.outcomes))


def check(
    algorithm: str | type[GroupAlgorithm],
    *,
    plugin: str | Path | Iterable[str | Path] = (),
    hparams: Mapping[str, Any] | None = None,
    combine: Iterable[str] = (),
    infer_groups: str | None = None,
    only: Iterable[str] = CHECKS,
    **settings: Any,
) -> Report:
    """Run the conformance checks on an algorithm. Each trains it briefly on a few rows, on the CPU.

    Args:
        algorithm: A registered algorithm's class or name.
        plugin: A Python file that defines algorithms, or several.
        hparams: Hyperparameters to use in place of the defaults.
        combine: The names of methods to combine it with, as for `--combine`.
        infer_groups: The name of a method that infers its groups, as for `--infer_groups`.
        only: The names of the checks to run, among the keys of `CHECKS`.
        settings: A `model` or a `dataset` to check it with, and their other flags. By default the network is a small
            one of ours, and the rows are synthetic.

    Returns:
        A `Report`, which is true if no check failed, and prints a line for each.

    Raises:
        UserError: If a name or a setting is unknown or invalid.

    Example:
        >>> import shiftzoo
        >>> shiftzoo.check("IRM", only=["seed"])
        ok    seed
    """
    if not isinstance(algorithm, str):
        if algorithm.name not in algorithms() or algorithms()[algorithm.name] is not algorithm:
            raise UserError(f"{algorithm.name} is not registered. Check a subclass of it that is.")
        algorithm = algorithm.name
    method = {"algorithm": algorithm, "plugin": _names(plugin), "hparams": hparams or {}}
    method |= {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
    return Report(list(outcomes(method | {"combine": _names(combine), "infer_groups": infer_groups}, _names(only))))


def outcomes(method: Mapping[str, Any], names: list[str]) -> Iterator[Outcome]:
    """Run the checks `names` one by one, on the algorithm that the settings `method` describe.

    If it cannot take a single step, that is the only outcome.
    """
    for name in names:
        if name not in CHECKS:
            raise UserError(f"There is no check '{name}'. {suggestion(name, CHECKS)}")
    given = checked(method)
    if refused := given.keys() - {*METHOD, "hparams", *OF_MODEL_AND_DATA}:
        raise UserError(f"The checks choose {min(refused)} themselves. Leave it out.")
    name = given["algorithm"]
    if name not in algorithms(given["plugin"]) and name in learners():
        raise UserError(f"{name} is a model, and the checks are for algorithms. To try it, train with --model {name}.")
    bench = Bench(canonical(preferring_plugins(given)))
    # Bad settings are the caller's error, not the algorithm's.
    with_defaults(bench.method)
    if origin(bench.model) == "learner":
        raise UserError(f"The checks train a network, and --model {bench.model} is not one. Choose another.")
    if bench.method.keys() & set(OF_MODEL_AND_DATA):
        idle = bench.method.keys() & set(OF_DATA)
        if idle and not bench.has_users_data:
            raise UserError(f"--{idle.pop()} acts only with --dataset. Add that, or leave it out.")
        with warnings.catch_warnings(action="ignore", category=ShiftzooWarning):
            bench.with_erm().experiment(dataset=bench.data())
    first = _outcome("one step", learning.takes_a_step, bench)
    if first.status == "FAIL":
        yield first  # every check would fail in the same way
        return
    checks = adapting.CHECKS if adapter_named(bench.method["algorithm"]) else CHECKS
    for name in names:
        if name in checks:
            yield _outcome(name, checks[name], bench)
        else:
            yield Outcome(name, "skip", "does not apply at test time")


def _outcome(name: str, run: Callable[[Bench], str | None], bench: Bench) -> Outcome:
    with warnings.catch_warnings(), repeatable(n_threads=1), seeded(0, torch.device("cpu")):
        warnings.simplefilter("ignore", ShiftzooWarning)  # they are about these tiny runs
        try:
            return Outcome(name, "ok", run(bench) or "")
        except Skipped as reason:
            return Outcome(name, "skip", str(reason))
        except (Failure, UserError, RunFailed) as error:
            return Outcome(name, "FAIL", str(error))
        except Exception as error:
            return Outcome(name, "FAIL", f"{type(error).__name__}{_where(error)}: {error}")


def _names(names: str | Path | Iterable[str | Path]) -> list[str]:
    """One name or path, or several, as a list."""
    return [str(names)] if isinstance(names, str | Path) else list(map(str, names))


def _where(error: Exception) -> str:
    """The innermost line of the user's own code, or failing that of an algorithm's."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), *shiftzoo.__path__)
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    own = own or [frame for frame in frames if frame.filename.startswith(shiftzoo.algorithms.__path__[0])]
    return f" in {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
