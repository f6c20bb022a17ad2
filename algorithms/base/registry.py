"""Finding algorithms: in this folder, under the entry point group `shiftzoo.algorithms`, and in plugin files."""

import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.core.registry import Registry

PACKAGE = "shiftzoo.algorithms"
BESIDE_BUILT_IN = "_plugin"
"""Ends the name of an algorithm that was written for WILDS, if a built-in one has its own."""

_YIELDING = {
    *"bbse diva eata em jem labelshiftem lame norm sar supcon t3a tent wdgrl".split(),
    *"c-mixup cmixup cnc correctncontrast dsu efdmix fact lp-ft lpft mixstyle sagm wise-ft wiseft".split(),
}
"""Built-in names that a user's algorithm may take over. Stored runs name such plugins, and must still load them."""

_REGISTRY: Registry[type[Any]] = Registry("algorithm", " One of your own needs --plugin FILE.")
_IMPORTED: dict[Path, list[Path]] = {}


def is_ours(algorithm: type) -> bool:
    """Whether the class is defined in this package, and not in a plugin."""
    return algorithm.__module__.startswith(PACKAGE)


def register(algorithm: type[Any]) -> None:
    """Add a class under its `name` and `aliases`. A name that is taken raises `UserError`."""
    if not is_ours(algorithm):
        import_builtins()  # so that a clash is reported where the newcomer is defined
    if algorithm.name in _REGISTRY and _origin(_REGISTRY[algorithm.name]) == _origin(algorithm):
        _REGISTRY.remove(algorithm.name)  # the same definition run again, as in a notebook
    for spelling in (algorithm.name, *algorithm.aliases):
        if spelling.casefold() in _YIELDING and spelling in _REGISTRY and is_ours(_REGISTRY[spelling]):
            warn(f"'{spelling}' now means your own algorithm, not the built-in one. To use both, rename yours.")
            _REGISTRY.remove(spelling)
    _REGISTRY.add(algorithm.name, algorithm, algorithm.aliases)


def algorithms(plugins: Iterable[str] = ()) -> Registry[type[Any]]:
    """Every algorithm's class by name, once the files `plugins` are loaded."""
    import_builtins()
    _import_entry_points()
    for plugin in plugins:
        _import_plugin(Path(plugin).resolve())
    return _REGISTRY


def meant_by(spelling: str, plugins: Sequence[str]) -> str:
    """The algorithm that a user means by a name: a namesake in one of their `plugins`, before the built-in one."""
    known = algorithms(plugins)
    own = known.name_of(spelling) + BESIDE_BUILT_IN if spelling in known else ""
    if own not in known or known[own].__module__ not in map(module_of_plugin, plugins):
        return spelling
    warn(f"{spelling} is taken to mean the class in your plugin, which the logs and reports call {own}.")
    return own


def warn_if_unused(plugins: Sequence[str], flag: str) -> None:
    """For a user who has named no algorithm with `flag`: say so if their `plugins` define any."""
    known, modules = algorithms(plugins), set(map(module_of_plugin, plugins))
    if own := [name for name in known if known[name].__module__ in modules]:
        warn(f"--plugin only loads {listing(own)}. To train such a method, name it with {flag}.")


def files_imported_by(plugin: str | Path) -> list[Path]:
    """The user's other files that were loaded with a plugin."""
    return _IMPORTED.get(Path(plugin).resolve(), [])


def module_of_plugin(path: str | Path) -> str:
    """Its name in `sys.modules`. That of the file may be another module's, such as `data` or `random`."""
    return f"shiftzoo_plugin_{hashlib.sha256(bytes(Path(path).resolve())).hexdigest()[:12]}"


def builtin_algorithm(name: str) -> type[Any]:
    """The class for `from shiftzoo.algorithms import NAME`. An unknown name raises `AttributeError`."""
    # Python asks for dunder names and submodules this way too, and importing everything then would be circular.
    if name != name.lower():
        import_builtins()
        if name in _REGISTRY:
            return _REGISTRY[name]
    raise AttributeError(f"module '{PACKAGE}' has no attribute '{name}'")


def _origin(algorithm: type) -> tuple[str, str]:
    return algorithm.__module__, algorithm.__qualname__


@functools.cache
def import_builtins() -> None:
    """Register the algorithms of this package, and run nobody else's code."""
    for module in pkgutil.walk_packages(sys.modules[PACKAGE].__path__, f"{PACKAGE}."):
        importlib.import_module(module.name)


@functools.cache
def _import_entry_points() -> None:
    for entry_point in importlib.metadata.entry_points(group=PACKAGE):
        try:
            entry_point.load()
        except UserError:
            raise
        except Exception as error:
            warn(f"The installed algorithm '{entry_point.name}' ({entry_point.value}) failed to load: {error!r}")


@functools.cache
def _import_plugin(path: Path) -> None:
    name = module_of_plugin(path)
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise UserError(f"--plugin {path} is not a Python file. Give the path of a .py file that defines a subclass.")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    for_wilds = sys.modules[f"{PACKAGE}.from_wilds.loading"]  # it builds on the base classes, which import this file
    before = set(sys.modules)
    try:
        if for_wilds.is_written_for_wilds(path):
            for_wilds.load(sys.modules[name], path)
        else:
            sys.path.append(str(path.parent))  # it may import the files beside it
            spec.loader.exec_module(sys.modules[name])
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(f"Could not load --plugin {path}{where}: {cause}") from error
    _IMPORTED[path] = sorted(set(_users_files(path, before)))


def _users_files(plugin: Path, loaded_before: set[str]) -> Iterator[Path]:
    """The files that importing `plugin` loaded from its own folder."""
    prefix = f"{module_of_plugin(plugin)}."
    for name, module in list(sys.modules.items()):
        top, is_submodule = name.partition(".")[0], name.startswith(prefix)
        if not is_submodule and (name in loaded_before or top == "shiftzoo"):
            continue
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        if is_submodule or file == plugin.with_name(f"{name}.py") or file.is_relative_to(plugin.parent / top):
            yield file
