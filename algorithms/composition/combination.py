"""From `--algorithm`, `--combine`, `--infer_groups` and `--hparams` to a recipe, and back."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from shiftzoo.algorithms.base.recipe import Recipe
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.wrapper import Combinable, Layer
from shiftzoo.core import hparams
from shiftzoo.core.errors import UserError, listing, suggestion


def layer_of(kind: type[Any]) -> Layer | None:
    """The `Layer` of an algorithm's class, or None if it cannot be put around another."""
    return kind.layer if issubclass(kind, Combinable) else None


def recipe_of(settings: Mapping[str, Any]) -> Recipe:
    """The recipe for the settings `algorithm`, `combine`, `infer_groups` and `hparams`, or a `UserError` on a clash."""
    main = algorithms()[settings.get("algorithm", "ERM")]
    kinds = _outermost_first(main, settings)
    given = _shared_out(settings.get("hparams", {}), main, kinds)
    recipe = Recipe(kinds[-1], given[kinds[-1]])
    for kind in reversed(kinds[:-1]):
        if reason := kind.why_cannot_wrap(recipe):
            raise UserError(f"{kind.name} cannot be combined with {recipe.core.kind.name}: {reason}. Leave one out.")
        recipe = Recipe(kind, given[kind], recipe)
    return recipe


def trained_part(recipe: Recipe) -> Recipe:
    """The recipe without any test-time method, which takes no part in training."""
    return recipe.base if recipe.base and layer_of(recipe.kind) is Layer.TEST_TIME else recipe


def flat_hparams(recipe: Recipe, algorithm: str) -> dict[str, Any]:
    """A recipe's hyperparameters as `--hparams` takes them: those of `algorithm` plain, the others as in `SAM.rho`."""
    return {
        name if layer.kind is algorithms()[algorithm] else f"{layer.kind.name}.{name}": value
        for layer in recipe.layers()
        for name, value in layer.hparams.items()
    }


def _outermost_first(main: type[Any], settings: Mapping[str, Any]) -> list[type[Any]]:
    wrappers = [main] if layer_of(main) else []
    wrappers += [_wrapper_named(name, "--combine", list(Layer)) for name in settings.get("combine", [])]
    if name := settings.get("infer_groups"):
        wrappers.append(_wrapper_named(name, "--infer_groups", [Layer.GROUPS]))
    wrappers.sort(key=lambda kind: -kind.layer)
    for outer, inner in pairwise(wrappers):
        if outer.layer == inner.layer:
            raise UserError(f"{outer.name} and {inner.name} do the same job, so they cannot be combined. Keep one.")
    return [*wrappers, algorithms()[main.default_base] if layer_of(main) else main]


def _wrapper_named(name: str, flag: str, layers: list[Layer]) -> type[Any]:
    """The class that `flag` names, which must belong to one of `layers`."""
    known = algorithms()
    if name in known and layer_of(known[name]) in layers:
        return known[name]
    allowed = [other for other in known if layer_of(known[other]) in layers]
    raise UserError(f"{flag} cannot take '{name}'. {suggestion(name, allowed)}")


def _dotted(given: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads `SAM.rho = 1` as a table."""
    for name, value in given.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", item) for key, item in value.items())
        else:
            yield name, value


def _shared_out(given: Mapping[str, Any], main: type[Any], kinds: list[type[Any]]) -> dict[type[Any], dict[str, Any]]:
    """A plain name goes to the main algorithm, or else to the one other layer that knows it."""
    shares: dict[type[Any], dict[str, Any]] = {kind: {} for kind in kinds}
    for spelling, value in _dotted(given):
        prefix, _, name = spelling.rpartition(".")
        if prefix:
            owners = [kind for kind in kinds if prefix in algorithms() and algorithms()[prefix] is kind]
            if not owners:
                parts = listing(kind.name for kind in kinds)
                raise UserError(f"The hyperparameter '{spelling}' names no part of this run. Its parts: {parts}.")
        else:
            owners = [kind for kind in kinds if name in hparams.spellings(kind)]
            owners = [main] if main in owners or not owners else owners
        if len(owners) > 1:
            choices = " or ".join(f"{kind.name}.{name}" for kind in owners)
            raise UserError(f"The hyperparameter '{name}' is ambiguous here. Write {choices}.")
        if name in shares[owners[0]]:
            raise UserError(f"The hyperparameter '{name}' is set twice, the second time as '{spelling}'. Keep one.")
        shares[owners[0]][name] = value
    return {kind: hparams.renamed(kind, share) for kind, share in shares.items()}
