"""A file that the user names for predictions, an evaluation or an export. It replaces only one of its own kind.

`--overwrite` replaces an empty file, or an earlier output. Predictions count as such if their rows are numbered from 0
and every column is one that `predict` writes, so a changed cell is not noticed. An evaluation must have its checksum,
and an export shiftzoo's description. An output that is an input, or part of a run, a study or a report, is refused, and
so is a second command that writes to the same file at the same time.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.data.splits import SPLITS
from shiftzoo.runs.files import beginning, replacing, sole_writer, stamp_of
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.ownership import LOCK, OwnedFolder


@dataclass(frozen=True)
class OutputKind:
    """A kind of output: what a message calls it, and the test of whether a file is one that we wrote."""

    title: str
    matches: Callable[[Path], bool]


def check_destination(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse a path that is among the `inputs`, is part of other work, is unwritable, or exists without `overwrite`."""
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise UserError(f"{path} is the input, or one of its files. Choose another --output.")
    real = path.resolve()
    folder = RunFolder(real.parent)
    reserved = [*folder.needed_by(Config(), SPLITS), folder.record, folder.path / LOCK]
    part = "run" if real in reserved and folder.holds_run() else folder.part_of(real)
    if part not in (None, "export"):
        raise UserError(f"{path} is a part of a {part}. Choose another --output.")
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not an ordinary file. Give --output the name of one.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. If it is an earlier output, pass --overwrite; or choose another --output.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"Cannot write into {nearest}. Choose another --output.")


def check_kind(path: Path, kind: OutputKind) -> None:
    """Refuse a file that is not an earlier output of this `kind`. An empty one passes: scripts reserve a name so."""
    folder = OwnedFolder(path.parent)
    was_edited = folder.part_of(path) is not None and not folder.owns(path)
    if path.is_symlink() or (beginning(path, 1) and (was_edited or not kind.matches(path))):
        raise UserError(
            f"shiftzoo did not write {path} as it is now: it is not {kind.title} as shiftzoo wrote it, so it is not "
            "replaced. Move that file away, or choose another --output."
        )


@contextlib.contextmanager
def writing_output(path: Path, kind: OutputKind, overwrite: bool, run: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. One in the `run`'s export folder is recorded there."""
    with sole_writer(path):
        check_destination(path, overwrite)
        check_kind(path, kind)
        before = stamp_of(path)
        owner = OwnedFolder(path.parent, "export", "--output")
        in_run = run is not None and path.parent.resolve() == (run / "export").resolve()
        if in_run and owner.in_the_way([path]):
            owner.adopt(path)
        with owner.writing(path) if in_run else replacing(path) as file:
            yield file
            if stamp_of(path) not in (before, None):
                raise UserError(f"Another program has just saved {path}, so it stays. Choose another --output.")
