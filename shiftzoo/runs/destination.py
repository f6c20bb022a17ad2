"""A file that the user names for predictions or an export. It may replace only an earlier output of ours."""

import contextlib
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.data.splits import SPLITS
from shiftzoo.runs.files import beginning, replacing
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.ownership import LOCK, RECORD, OwnedFolder

_PREDICTIONS = re.compile(rb'row_id,(.*,)?"?prediction[^\n]*\r\n0,')
_SAFETENSORS = re.compile(rb'(?s).{8}\{"__metadata__":\{"shiftzoo":"\{\\"classes\\"')
_ONNX = re.compile(rb'(?s)\n\x08shiftzoo\x12.{1,5}\{"classes"')
_WILDS_NAME = re.compile(r".+_split:.+_epoch:best_pred\.csv")


def check_destination(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a path that is one of the `inputs`, or belongs to a run, a study or a report."""
    if path.exists() and any(it.exists() and path.samefile(it) for it in inputs):
        raise UserError(f"{path} is the input, or one of its files. Choose another --output.")
    real = path.resolve()
    folder = RunFolder(real.parent)
    reserved = [*folder.needed_by(Config(), SPLITS), folder.path / RECORD, folder.path / LOCK]
    part = "run" if real in reserved and folder.holds_run() else folder.part_of(real)
    if part not in (None, "export"):
        raise UserError(f"{path} is a part of a {part}. Choose another --output.")


def writable(path: Path, overwrite: bool) -> Path:
    """`path` with `~` expanded and its folder made. Refuses one that is unwritable, or exists without `overwrite`."""
    path = path.expanduser()
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not an ordinary file. Give --output the name of one.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. If it is an earlier output, pass --overwrite; or choose another --output.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"Cannot write into {nearest}. Choose another --output.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@contextlib.contextmanager
def writing_output(path: Path, run: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. One in the `run`'s export folder is recorded there."""
    owner = OwnedFolder(path.parent, "export", "--output")
    if path.is_symlink() or (path.exists() and not (owner.owns(path) or _is_earlier_output(path))):
        raise UserError(
            f"shiftzoo did not write {path}, and --overwrite replaces only its own predictions and exports. "
            "Move that file away, or choose another --output."
        )
    in_run = run is not None and path.parent.resolve() == (run / "export").resolve()
    if in_run and owner.in_the_way([path]):
        owner.adopt(path)
    with owner.writing(path) if in_run else replacing(path) as file:
        yield file


def _is_earlier_output(path: Path) -> bool:
    """An empty file counts, since scripts reserve a name by making one."""
    start = beginning(path, 1 << 20)
    if not start or _PREDICTIONS.match(start) or _SAFETENSORS.match(start):
        return True
    if _WILDS_NAME.fullmatch(path.name):
        return re.fullmatch(rb"[-+\d.e\n]+", start) is not None
    if start.startswith(b"PK"):
        return start.count(b"_epoch:best_pred.csv") > 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return (b"pytorch" in start[:16] or b"shiftzoo" in start[:16]) and _ONNX.search(contents) is not None
