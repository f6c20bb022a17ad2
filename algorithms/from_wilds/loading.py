"""Loading a plugin that imports from WILDS's `examples` folder.

The file gets an `__import__` of its own, as do the user's files that it imports. So names such as `utils` and `models`
mean nothing new to any other code, and two plugins may each have their own.
"""

import ast
import builtins
import dataclasses
import importlib.util
import sys
import typing
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from shiftzoo.algorithms.base.registry import BESIDE_BUILT_IN, algorithms, is_ours
from shiftzoo.algorithms.from_wilds import bases, helpers
from shiftzoo.algorithms.from_wilds.host import Hosted, HostedSteps
from shiftzoo.algorithms.from_wilds.settings import hparams_read_in, namesake_of, needs_of
from shiftzoo.core import hparams
from shiftzoo.evaluation.losses import Metric


def _helpers(names: str) -> dict[str, Any]:
    return {name: getattr(helpers, name) for name in names.split()}


STAND_INS: dict[str, dict[str, Any]] = {
    "algorithms.single_model_algorithm": {"SingleModelAlgorithm": bases.SingleModelAlgorithm},
    "algorithms.group_algorithm": {"GroupAlgorithm": bases.Unsupported},
    "algorithms.algorithm": {"Algorithm": bases.Unsupported},
    "algorithms.ERM": {"ERM": bases.ERM},
    "models.initializer": _helpers("initialize_model"),
    "optimizer": _helpers("initialize_optimizer initialize_optimizer_with_model_params"),
    "scheduler": _helpers("LinearScheduleWithWarmupAndThreshold"),
    "losses": _helpers("initialize_loss"),
    "configs.supported": _helpers("process_pseudolabels_functions"),
    "utils": _helpers("move_to detach_and_clone concat_input collate_list update_average load"),
    "wilds.common.utils": _helpers("split_into_groups get_counts avg_over_groups numel"),
    "wilds.common.metrics.metric": dict.fromkeys(["Metric", "ElementwiseMetric", "MultiTaskMetric"], Metric),
    "wilds.common.metrics.loss": _helpers("ElementwiseLoss"),
}
"""By module, the names that are ours. Any other name comes from the user's file, or from the package `wilds`."""
USERS_FIRST = ("utils", "algorithms.ERM")
"""The modules of which the user's file wins. The others must be ours, for `--model` and the other flags to act."""
_TOPS = {name.partition(".")[0] for name in STAND_INS}


def is_written_for_wilds(path: Path) -> bool:
    """Whether the file imports one of WILDS's base classes, or imports a file beside it that does."""
    files, seen = [path], set()
    while files:
        file = files.pop()
        seen.add(file)
        for node in ast.walk(ast.parse(file.read_bytes(), file)):
            names = [name.name for name in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                package = ".".join(filter(None, ["algorithms" if node.level > 0 else "", node.module]))
                names = [package, *(f"{package}.{name.name}" for name in node.names)]
            if any(name in STAND_INS and name.startswith("algorithms.") for name in names):
                return True
            beside = (path.parent / f"{name.removeprefix('algorithms.')}.py" for name in names)
            for other in beside:
                if other.is_file() and other not in seen and other.stem not in sys.stdlib_module_names:
                    files.append(other)
    return False


def load(module: ModuleType, path: Path) -> None:
    """Run the file `path` in `module`, and register a host for each algorithm that it defines."""
    importer = _Importer(module.__name__, path)
    importer.execute(module, path, "algorithms")
    for guest in filter(_is_guest, vars(module).values()):
        if guest.__module__ == module.__name__ and not guest.__name__.startswith("_"):
            _register(guest, importer.source_of(guest))


def _is_guest(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, bases.SingleModelAlgorithm)


class _Importer:
    """Stands in for `__import__`. The user's files are kept in `sys.modules` under the plugin's name and their own."""

    def __init__(self, plugin: str, path: Path) -> None:
        self._plugin, self._folder = plugin, path.parent
        self._roots = [path.parent, *([path.parent.parent] if path.parent.name == "algorithms" else [])]
        self._modules: dict[str, ModuleType] = {}
        self._users: dict[str, ModuleType] = {}
        self._trees: dict[str, tuple[ModuleType, ast.Module]] = {}

    def __call__(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> Any:
        if level:
            name = ".".join(filter(None, [*globals["__package__"].rsplit(".", level - 1)[:1], name]))
        top = name.partition(".")[0]
        is_users = top not in sys.stdlib_module_names and top not in sys.modules and self._location(top) is not None
        if not (level or top in _TOPS or is_users):
            return builtins.__import__(name, globals, locals, fromlist)
        module = self._module(name)
        return module if fromlist else self._module(top)

    def execute(self, module: ModuleType, path: Path, package: str) -> None:
        """Run a file of the user's, whose relative imports start from `package`."""
        tree = ast.parse(path.read_bytes(), path)
        self._trees[module.__name__] = module, tree
        vars(module).update(__builtins__=vars(builtins) | {"__import__": self}, __package__=package, __file__=str(path))
        exec(compile(tree, path, "exec", dont_inherit=True), vars(module))

    def source_of(self, guest: type) -> list[ast.AST]:
        """The code that may act for `guest`: all that was loaded, less other algorithms and unused parts of `utils`."""
        own: list[ast.AST] = []
        of_utils: list[ast.AST] = []
        for module, tree in self._trees.values():
            for node in tree.body:
                defined = vars(module).get(getattr(node, "name", ""))
                if not _is_guest(defined) or defined in guest.__mro__:
                    (of_utils if module.__name__.endswith(".utils") else own).append(node)
        used = {getattr(node, "id", None) or getattr(node, "attr", "") for tree in own for node in ast.walk(tree)}
        return [*own, *(node for node in of_utils if getattr(node, "name", None) in used)]

    def _module(self, name: str) -> ModuleType:
        """A module that looks each name up when it is asked for, so that no file is run without need."""
        if name not in self._modules:
            if name and not (self._stands_in(name) or self._location(name) or name.partition(".")[0] == "wilds"):
                raise ModuleNotFoundError(f"No module named '{name}'. Put that file of yours where WILDS has it")
            self._modules[name] = ModuleType(name)
            vars(self._modules[name])["__getattr__"] = lambda item: self._find(name, item)
        return self._modules[name]

    def _find(self, name: str, item: str) -> Any:
        ours, inner = STAND_INS.get(name, {}), f"{name}.{item}".lstrip(".")
        if item.startswith("__") and item != "__all__":
            raise AttributeError(item)
        if item in ours and name not in USERS_FIRST:
            return ours[item]
        if self._stands_in(inner) or self._location(inner):
            return self._module(inner)
        theirs = self._users_module(name)
        if item == "__all__":
            public = [attribute for attribute in [*ours, *dir(theirs)] if not attribute.startswith("_")]
            return getattr(theirs, item, public)
        if hasattr(theirs, item):
            return getattr(theirs, item)
        if item in ours:
            return ours[item]
        raise ImportError(f"'{name}' has no '{item}' here. Put your own file for it where WILDS has it")

    def _users_module(self, name: str) -> ModuleType | None:
        if name.partition(".")[0] == "wilds":
            return importlib.import_module(name) if importlib.util.find_spec("wilds") else None
        file = self._location(name)
        if name not in self._users and file and file.is_file():
            module = self._users[name] = ModuleType(f"{self._plugin}.{name}")
            sys.modules[module.__name__] = module
            self.execute(module, file, name if file.name == "__init__.py" else name.rpartition(".")[0])
        return self._users.get(name)

    def _stands_in(self, name: str) -> bool:
        return any(f"{other}.".startswith(f"{name}.") for other in STAND_INS)

    def _location(self, name: str) -> Path | None:
        """The user's file for a module, or for a package without one, its folder."""
        stems = [root.joinpath(*name.split(".")) for root in self._roots]
        if name.startswith("algorithms."):
            stems.append(self._folder / name.removeprefix("algorithms."))
        files = [file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py") if file.is_file()]
        found = files or [stem for stem in stems if any(stem.glob("*.py"))]
        return found[0] if found and name and name.partition(".")[0] != "wilds" else None


def _register(guest: type[bases.SingleModelAlgorithm], source: list[ast.AST]) -> None:
    def overrides(method: str) -> bool:
        return getattr(guest, method) is not getattr(bases.SingleModelAlgorithm, method)

    name, known = guest.__name__, algorithms()
    if name in known and is_ours(known[name]):
        name = known.name_of(name) + BESIDE_BUILT_IN
    host = HostedSteps if any(map(overrides, ("update", "_update", "evaluate"))) else Hosted
    body: dict[str, Any] = {"__module__": guest.__module__, "__doc__": guest.__doc__, "name": name}
    body |= {"guest_class": guest, "stackable": False, "needs": needs_of(guest, source)}
    body["defaults"] = getattr(guest, "defaults", None) or getattr(namesake_of(guest), "defaults", {})
    for flag, spec in (hparams_read_in(source) | hparams.declared(guest)).items():
        is_taken = flag in {"guest", "draws", "training", *dir(host), *typing.get_type_hints(Hosted)}
        body[flag + ("_" if is_taken else "")] = dataclasses.replace(spec, aliases=(flag,) if is_taken else ())
    type(guest.__name__, (host,), body)
