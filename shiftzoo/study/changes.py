"""Continuing a study after a method has changed. Its old runs and its new ones must never share a row."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from shiftzoo.algorithms.base.registry import algorithms, files_imported_by, module_of_plugin
from shiftzoo.core.errors import UserError, listing, suggestion
from shiftzoo.data.store import digest
from shiftzoo.learners.catalog import learner_class
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.runs.settings import Settings
from shiftzoo.study.archive import Archive
from shiftzoo.study.design import Design, slug
from shiftzoo.study.tasks import stored_stacks
from shiftzoo.study.work import checkpoint_folders


def digests(files: Iterable[str | Path]) -> dict[str, str]:
    """The digest of each file, by its path."""
    return {str(file): digest(Path(file).read_bytes()) for file in files}


def imported_digests(plugins: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each plugin, those of the user's files that it imports."""
    return {plugin: digests(files_imported_by(plugin)) for plugin in plugins}


def methods_to_retrain(earlier: Design, design: Design, folder: Path, asked: Sequence[str]) -> list[str]:
    """Those `asked` for, and those that have changed and have no result to lose. Other changes are refused."""
    spellings = {name.casefold(): name for name in earlier.methods}
    spellings |= {name.removesuffix("_plugin"): value for name, value in spellings.items() if name.endswith("_plugin")}
    for name in asked:
        if name.casefold() not in spellings:
            raise UserError(f"--retrain: the study has no method '{name}'. {suggestion(name, earlier.methods)}")
    stale = [spellings[name.casefold()] for name in asked]
    for cause, methods in _changes(earlier, design).items():
        trained = [method for method in methods if method not in stale and _has_results(folder, method)]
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
        OwnedFolder(folder / "runs" / slug(method)).remove_tree()
    archive, gone = Archive(folder), [Path("runs", slug(method)) for method in methods]
    if any(map(archive.has_any_in, gone)):
        archive.rewrite(keep=lambda run: not any(map(run.is_relative_to, gone)))
    for task in stored_stacks(folder) if methods else ():
        if task[0].method in methods:
            for checkpoints in checkpoint_folders(folder, task):
                OwnedFolder(checkpoints).remove_all()


def _has_results(folder: Path, method: str) -> bool:
    runs = Path("runs", slug(method))
    return any((folder / runs).glob("*/*/history.*")) or Archive(folder).has_any_in(runs)


def _changes(earlier: Design, design: Design) -> dict[str, list[str]]:
    """Each file or setting that is not as it was, with the methods that it bears on."""
    found: dict[str, list[str]] = {}
    for plugin, then in earlier.plugins.items():
        before = {plugin: then} | earlier.imported.get(plugin, {})
        for file in (it for it in before if not Path(it).is_file() or digests([it])[it] != before[it]):
            found[file] = [*found.get(file, []), *_using(plugin, earlier)]
    for name, method in earlier.methods.items():
        if method.get("hparams", {}) != design.methods[name].get("hparams", {}):
            found[f"What --hparams sets for {name}"] = [name]
    return found


def _using(plugin: str, design: Design) -> list[str]:
    """The methods that the plugin defines; or all, if it may act in another way, as a metric or a model does."""

    def is_defined_there(method: Settings) -> bool:
        names = (method.get("algorithm", "ERM"), *method.get("combine", ()))
        classes = [learner_class(design.settings | method), *(algorithms()[name] for name in names)]
        return any(base.__module__ == module_of_plugin(plugin) for kind in classes for base in kind.__mro__)

    own = [name for name, method in design.methods.items() if is_defined_there(method)]
    return own if own and "val_metric" not in design.settings else list(design.methods)
