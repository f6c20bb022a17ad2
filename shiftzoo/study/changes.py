"""Continuing a study after a method has changed. Its old runs and its new ones must never share a row."""

import dataclasses
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from shiftzoo.algorithms.base.registry import algorithms, files_imported_by, module_of_plugin
from shiftzoo.core.errors import UserError, listing, suggestion
from shiftzoo.data.store import digest
from shiftzoo.learners.catalog import learner_class
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.study.archive import has_rows, rewrite_table
from shiftzoo.study.design import Design, runs_of
from shiftzoo.study.methods import algorithms_in
from shiftzoo.study.outcomes import folders_with_history
from shiftzoo.study.tasks import stored_stacks
from shiftzoo.study.work import checkpoint_folders

RELEASE = "release"
"""Stands for the code that trains and selects, which changes when shiftzoo is upgraded."""


def digests(files: Iterable[str | Path]) -> dict[str, str]:
    """The digest of each file, by its path."""
    return {str(file): _digest_of(file) for file in files}


def _digest_of(file: str | Path) -> str:
    return digest(Path(file).read_bytes()) if Path(file).is_file() else "gone"


def with_sources(design: Design) -> Design:
    """`design` with the digests of its code: its plugins, what they import, and the modules of its methods."""
    package = Path(__file__).parents[1]
    release = sorted([*package.glob("study/*.py"), *package.glob("training/*.py")])
    sources = {RELEASE: digest(b"".join(file.read_bytes() for file in release))}
    for module in sorted({module for method in design.methods for module in _modules(design, method)}):
        if module.startswith("shiftzoo."):
            sources[module] = _digest_of(str(sys.modules[module].__file__))
    plugins = design.settings.get("plugin", ())
    imported = {plugin: digests(files_imported_by(plugin)) for plugin in plugins}
    return dataclasses.replace(design, plugins=digests(plugins), imported=imported, sources=sources)


def methods_to_retrain(earlier: Design, design: Design, folder: Path, asked: Sequence[str]) -> list[str]:
    """Those `asked` for, and those that have changed and have no result to lose. Other changes are refused."""
    spellings = {name.casefold(): name for name in earlier.methods}
    spellings |= {name.removesuffix("_plugin"): value for name, value in spellings.items() if name.endswith("_plugin")}
    for name in asked:
        if name.casefold() not in spellings:
            raise UserError(f"--retrain: the study has no method '{name}'. {suggestion(name, earlier.methods)}")
    stale = [spellings[name.casefold()] for name in asked]
    changes = edited_code(earlier, design)
    for name, method in earlier.methods.items():
        if method.get("hparams", {}) != design.methods[name].get("hparams", {}):
            changes[f"What --hparams sets for {name}"] = [name]
    for cause, methods in changes.items():
        trained = [
            name
            for name in methods
            if name not in stale and (has_rows(folder, name) or folders_with_history(folder, name))
        ]
        if trained:
            raise UserError(
                f"{cause} has changed since the study began, so old and new runs would mix. Restore it, or replace "
                f"the runs of {listing(trained)} by naming them with --retrain, or choose another --log_dir."
            )
        stale += methods
    return list(dict.fromkeys(stale))


def discard_runs(folder: Path, methods: Collection[str]) -> None:
    """Delete our files of these methods' runs, and the checkpoints of their stacks."""
    for method in methods:
        OwnedFolder(folder / runs_of(method)).remove_tree()
    if any(has_rows(folder, method) for method in methods):
        rewrite_table(folder, discarded=methods)
    for task in stored_stacks(folder):
        if task[0].method in methods:
            for checkpoints in checkpoint_folders(folder, task):
                OwnedFolder(checkpoints).remove_all()


def edited_code(earlier: Design, design: Design) -> dict[str, list[str]]:
    """Each file or module that is not as it was, with the methods that it bears on. An upgrade is no edit."""
    found: dict[str, list[str]] = defaultdict(list)
    for plugin, own in earlier.plugins.items():
        # The files are read again, since `design` lacks any that this process had imported before the plugin.
        for file, then in {plugin: own, **earlier.imported.get(plugin, {})}.items():
            if _digest_of(file) != then:
                found[file] += _using(plugin, earlier)
    if earlier.sources.get(RELEASE) == design.sources[RELEASE]:
        for module, then in earlier.sources.items():
            if design.sources.get(module, then) != then:
                found[module] = [method for method in earlier.methods if module in _modules(earlier, method)]
    return found


def _using(plugin: str, design: Design) -> list[str]:
    """The methods that the plugin defines; or all, if it may act in another way, as a metric or a model does."""
    own = [method for method in design.methods if module_of_plugin(plugin) in _modules(design, method)]
    return own if own and "val_metric" not in design.settings else list(design.methods)


def _modules(design: Design, method: str) -> set[str]:
    """Those that define the method's learner and algorithms, and their base classes."""
    settings = design.methods[method]
    classes = [
        learner_class(design.settings | settings),
        *(algorithms()[name] for name in algorithms_in(settings) if name in algorithms()),
    ]
    return {base.__module__ for kind in classes for base in kind.__mro__}
