"""Writing a file so that a crash or a full disk leaves either the old contents or the new.

These functions replace whatever is there. Files of a run, a study or a report go through an `OwnedFolder` instead.
"""

import errno
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from shiftzoo.core.errors import UserError

Stamp = tuple[int, int, int]
"""A file's inode, size and time of change."""


def partial_of(path: Path) -> Path:
    """Where `path` is written until it is whole. No one else's file has such a name."""
    return path.with_name(f".{path.name}.shiftzoo.partial")


def is_out_of_space(error: BaseException) -> bool:
    """Whether a write failed for a full disk, a quota or a limit on the size of files."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def sole_writer(path: Path, wait: bool = False) -> Iterator[None]:
    """Lock `path` against other writers. If one is at work, `wait` for it or else refuse. No lock file stays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.shiftzoo.lock"))
    try:
        lock.acquire(timeout=-1 if wait else 0)
    except Timeout:
        raise UserError(f"Another command is writing {path}. Wait for it, or choose another --output.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows deletes no open file, and there the release does it
            Path(lock.lock_file).unlink()
        lock.release()


@contextmanager
def replacing(path: Path, keep_old_as: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. Lock a path that another process may write too."""
    partial = partial_of(path)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep_old_as is not None and path.exists():
            path.replace(keep_old_as)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, contents: bytes) -> None:
    """Replace `path` by `contents`."""
    with replacing(path) as file:
        file.write(contents)


def stamp_of(path: Path) -> Stamp | None:
    """What changes whenever the file does, or None if there is no file."""
    if not path.exists():
        return None
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def json_bytes(contents: dict[str, Any]) -> bytes:
    """`contents` as indented JSON, with null for any number that is not finite."""
    return (json.dumps(_strict(contents), indent=2, allow_nan=False) + "\n").encode()


def beginning(path: Path, n_bytes: int) -> bytes:
    """The first bytes of a file, or none if there is no such file."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(n_bytes)


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object in the file at `path`. Raises UserError if it holds none."""
    try:
        contents = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {error}. Check the path, or restore the file.") from None
    if not isinstance(contents, dict):
        raise UserError(f"{path} does not hold names and values. Check the path, or restore the file.")
    return contents


def json_if_whole(path: Path) -> dict[str, Any]:
    """Like `read_json`, but a file that is missing or damaged gives an empty dict."""
    try:
        return read_json(path)
    except UserError:
        return {}


def _strict(value: Any) -> Any:
    """JSON has no NaN, so an undefined number is null."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
