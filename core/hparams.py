"""Hyperparameters: declared in an algorithm's class body, and read as plain attributes of an instance."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypeVar, cast

import numpy as np

from shiftzoo.core.errors import UserError, suggestion
from shiftzoo.core.randomness import stream
from shiftzoo.core.values import Valid, convert

T = TypeVar("T")

REFERENCE_STEPS = 5000
"""The length of run that published step counts assume."""


class Search(Protocol):
    """A distribution that a random search takes a hyperparameter from: `draw(rng)` gives one value."""

    def draw(self, rng: np.random.Generator) -> Any: ...


@dataclass(frozen=True)
class Uniform:
    """A search range, uniform from `low` to `high`.

    Example:
        >>> from shiftzoo.core.hparams import Uniform
        >>> print(Uniform(0, 0.5))
        uniform 0 to 0.5
    """

    low: float
    high: float

    def draw(self, rng: np.random.Generator) -> float:
        return rng.uniform(self.low, self.high)

    def __str__(self) -> str:
        return f"uniform {self.low:g} to {self.high:g}"


class LogUniform(Uniform):
    """A search range from `low` to `high`, uniform in the logarithm.

    Example:
        >>> from shiftzoo.core.hparams import LogUniform
        >>> print(LogUniform(0.01, 1))
        log-uniform 0.01 to 1
    """

    def draw(self, rng: np.random.Generator) -> float:
        return math.exp(rng.uniform(math.log(self.low), math.log(self.high)))

    def __str__(self) -> str:
        return f"log-{super().__str__()}"


@dataclass(frozen=True)
class OneMinus:
    """A search range for a value near 1: one minus a draw from `gap`."""

    gap: Search

    def draw(self, rng: np.random.Generator) -> float:
        return float(1 - self.gap.draw(rng))

    def __str__(self) -> str:
        return f"1 minus {self.gap}"


class Choice:
    """A search among a few options, all equally likely.

    Example:
        >>> from shiftzoo.core.hparams import Choice
        >>> print(Choice(5, 15, 45))
        one of 5, 15, 45
    """

    def __init__(self, *options: Any) -> None:
        self.options = options

    def draw(self, rng: np.random.Generator) -> Any:
        return self.options[rng.integers(len(self.options))]

    def __str__(self) -> str:
        return f"one of {', '.join(map(str, self.options))}"


@dataclass(frozen=True)
class HParam:
    """A declared hyperparameter. `kind` is its type; `hparam` explains the other fields."""

    default: Any
    help: str
    kind: Any
    valid: Valid
    search: Search | None
    unit: Literal["steps", "lr"] | None
    aliases: tuple[str, ...]
    only_if: Mapping[str, Any]
    small: "Override | None" = None
    protocols: Mapping[str, Any] = field(default_factory=dict)

    def for_network(self, small: bool) -> "HParam":
        """Itself, with the default and the search range for small networks if `small` and it has them."""
        if not small or self.small is None:
            return self
        return replace(self, default=self.small.default, search=self.small.search or self.search)

    def for_run(self, value: Any, n_steps: int, lr: float) -> Any:
        """A declared or drawn value, scaled to a run's length or learning rate."""
        if self.unit == "steps":
            return math.ceil(value * n_steps / REFERENCE_STEPS)
        return value * lr if self.unit == "lr" else value


def hparam(
    default: T,
    help: str,
    *,
    valid: Valid = None,
    search: Search | None = None,
    unit: Literal["steps", "lr"] | None = None,
    aliases: str | tuple[str, ...] = (),
    only_if: Mapping[str, Any] | None = None,
    optional: bool = False,
    small: Any = None,
    protocols: Mapping[str, T] | None = None,
) -> T:
    """Declare a hyperparameter in the body of an algorithm or a learner. An instance has its value as an attribute.

    Args:
        default: Its value and its type. None makes it an optional float, and a list makes it a list of names.
        help: One line on what it does
        valid: An interval such as "(0, 1]", or a tuple of choices
        search: What a random search draws it from: a `Uniform`, a `LogUniform` or a `Choice`. Without one it is fixed.
        unit: "steps" if the default and the search assume a run of 5,000 steps, or "lr" if they are ratios to the
            learning rate. They are then scaled to the run. A value that the user sets is never scaled.
        aliases: Other libraries' names for it, which work in `--hparams` and as flags
        only_if: The values that other hyperparameters must have for this one to act, such as {"mode": "hard"}
        optional: Whether it can be set to none
        small: An `override` for networks that are small and start from random weights
        protocols: Its default under each `--protocol` whose benchmark has another, such as {"domainbed": 1.0}

    Example:
        >>> import shiftzoo
        >>> from shiftzoo.algorithms import ERM, LogUniform, hparam
        >>> class Shrunk(ERM):
        ...     strength = hparam(0.1, "weight of the penalty", valid="[0, inf)", search=LogUniform(0.01, 1))
        ...
        ...     def objective(self, results):
        ...         return self.mean_loss(results) + self.strength * results["y_pred"].square().mean()
        >>> shiftzoo.train("colored_digits", algorithm=Shrunk, n_epochs=1, quiet=True).config["hparams"]
        {'strength': 0.1}
    """
    kind: Any = list[str] if isinstance(default, list) else type(default)
    if default is None:
        kind = float | None
    elif optional:
        kind |= None
    aliases = (aliases,) if isinstance(aliases, str) else aliases
    return cast(T, HParam(default, help, kind, valid, search, unit, aliases, only_if or {}, small, protocols or {}))


def switch_step(default: int, search: Search, alias: str, small: Any = None) -> int:
    """Declare the step at which a method changes its objective."""
    return hparam(
        default, "steps before the switch", valid="[0, inf)", search=search, unit="steps", aliases=(alias,), small=small
    )


@dataclass(frozen=True)
class Override:
    """A new default and search range for a hyperparameter, as `override` makes it."""

    default: Any
    search: Search | None
    small: "Override | None" = None
    protocols: Mapping[str, Any] = field(default_factory=dict)


def override(
    default: T, search: Search | None = None, small: Any = None, protocols: Mapping[str, T] | None = None
) -> T:
    """In a subclass, give an inherited hyperparameter a new default and a new search range.

    A plain value, such as `eta = 0.1`, also sets a new default, but no search draws it.

    Example:
        >>> import shiftzoo
        >>> from shiftzoo.algorithms import GroupDRO, LogUniform, override
        >>> class BoldDRO(GroupDRO):
        ...     eta = override(0.1, LogUniform(0.03, 0.3))
        >>> shiftzoo.train("colored_digits", algorithm=BoldDRO, n_epochs=1, quiet=True).config["hparams"]["eta"]
        0.1
    """
    return cast(T, Override(default, search, small, protocols or {}))


def declared(owner: type) -> dict[str, HParam]:
    """The hyperparameters of a class, inherited ones first.

    A plain value in a subclass is a new default, which no search, network or protocol changes.
    """
    found: dict[str, HParam] = {}
    for base in reversed(owner.__mro__):
        own = vars(base)
        for name in dict.fromkeys([*_declaring(base), *(name for name in found if name in own)]):
            value = own[name]
            if isinstance(value, HParam):
                found[name] = value
            elif isinstance(value, Override):
                found[name] = replace(found[name], **vars(value))
            elif name in found:
                found[name] = replace(found[name], **vars(Override(value, search=None)))
    return found


@functools.cache
def _declaring(base: type) -> list[str]:
    return [name for name, value in vars(base).items() if isinstance(value, HParam | Override)]


def spellings(owner: type) -> dict[str, str]:
    """The name of the hyperparameter for each name and alias."""
    specs = declared(owner)
    return {alias: name for name, spec in specs.items() for alias in spec.aliases} | {name: name for name in specs}


def renamed(owner: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a user set, checked one by one and under their own names."""
    if not given:
        return {}
    specs, names = declared(owner), spellings(owner)
    chosen: dict[str, Any] = {}
    for spelling, value in given.items():
        if spelling not in names:
            title = getattr(owner, "name", owner.__name__)
            fix = suggestion(spelling, specs) if specs else "It has none, so leave it out."
            raise UserError(f"{title} has no hyperparameter '{spelling}'. {fix}")
        name = names[spelling]
        if name in chosen:
            raise UserError(f"The hyperparameter '{name}' is set twice, the second time as '{spelling}'. Keep one.")
        chosen[name] = convert(value, specs[name].kind, f"The hyperparameter '{spelling}'", specs[name].valid)
    return chosen


def choose(owner: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a user set, as from `renamed`. One whose `only_if` does not hold raises `UserError`."""
    if not given:
        return {}
    specs, chosen = declared(owner), renamed(owner, given)
    for name in chosen:
        if not _acts(name, specs, chosen):
            condition = " ".join(f"{key}={value}" for key, value in specs[name].only_if.items())
            raise UserError(f"The hyperparameter '{name}' acts only with {condition}. Set that too, or drop it.")
    return chosen


def resolve(owner: type, given: Mapping[str, Any], n_steps: int, lr: float, small: bool = False) -> dict[str, Any]:
    """Every hyperparameter that acts: the user's value, or else the default scaled to the run."""
    specs, chosen = declared(owner), choose(owner, given)
    return {
        name: chosen[name] if name in chosen else spec.for_run(spec.for_network(small).default, n_steps, lr)
        for name, spec in specs.items()
        if _acts(name, specs, chosen)
    }


def draw(
    owner: type, seed: int, n_steps: int, lr: float, fixed: Mapping[str, Any] | None = None, small: bool = False
) -> dict[str, Any]:
    """One trial of a random search. Each name has its own stream, so adding a hyperparameter moves no other."""
    specs, values = declared(owner), choose(owner, fixed or {})
    for name, spec in specs.items():
        search = spec.for_network(small).search
        if search is not None and name not in values and _acts(name, specs, values):
            value = search.draw(stream(seed, "search", name))
            values[name] = spec.for_run(int(value) if spec.kind is int else value, n_steps, lr)
    return values


def _acts(name: str, specs: Mapping[str, HParam], chosen: Mapping[str, Any]) -> bool:
    conditions = specs[name].only_if.items()
    return all(chosen.get(key, specs[key].default) == value for key, value in conditions if key in specs)
