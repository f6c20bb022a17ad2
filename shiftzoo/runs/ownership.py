"""Which files of a folder are ours. All writing, replacing and deleting in a run, a study or a report goes through it.

A name proves nothing, so the folder keeps a record, with a line of JSON for each file that we write. The line is added
before the file appears, and says how the file begins. A file that someone has put in the place of ours is thus not
ours, while one of ours that was cut short still is. People edit tables and pages, so those must also be unchanged.

A command that needs the name of someone else's file is refused. `--overwrite` removes a run with its report,
evaluations, TensorBoard logs and `export/`, and a fit with its `study/`. When a fit is extended or a run made longer,
the exports of the earlier model move to `earlier_exports/`.
"""

import contextlib
import functools
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from filelock import FileLock, Timeout

from shiftzoo.core.errors import UserError, listing
from shiftzoo.runs.files import beginning, partial_of, replacing, write_atomically
from shiftzoo.runs.unrecorded import recognized_files

RECORD, LOCK = ".shiftzoo-files", ".lock"
HEAD_BYTES = 24
_STATE_SUFFIXES = (".json", ".safetensors")

Part = Literal["run", "study", "report", "copy of a report", "export"]
"""What a file belongs to. A copy of a report describes another folder."""


class Entry(NamedTuple):
    """One version of a file. `head` is its first bytes in hex; a log or a file of state has no `checksum`."""

    name: str
    part: str
    head: str
    checksum: int | None = None

    def describes(self, path: Path) -> bool:
        """Whether the file at `path` is this version."""
        if path.is_symlink() or not path.is_file():
            return False
        if self.checksum is not None:
            return self.checksum == _checksum(path)
        return self.head.startswith(_head(self.name, path)[: len(self.head)])


class OwnedFolder:
    """A folder that may also hold other people's files. Its methods take the paths of files directly in it.

    `part` is what the files that this object writes belong to, and `flag` is the one that names the folder.
    """

    def __init__(self, path: Path, part: Part = "run", flag: str = "--log_dir") -> None:
        self.path, self.part, self.flag = path, part, flag
        self.record = path / RECORD
        self._appending: set[Path] = set()

    def owned(self, *parts: Part) -> list[Path]:
        """Our files of these parts, in the order in which they were first written."""
        versions = ((self.path / entry.name, entry) for entry in self._entries() if entry.part in parts)
        return list(dict.fromkeys(path for path, entry in versions if entry.describes(path)))

    def part_of(self, path: Path) -> str | None:
        """What we wrote this file for, even if it has been edited since. None if we did not write it."""
        return next((entry.part for entry in self._entries() if entry.name == path.name), None)

    def owns(self, path: Path) -> bool:
        """Whether the file at `path` is one that we wrote."""
        return _is_recorded(path, self._entries())

    def in_the_way(self, paths: Iterable[Path]) -> list[Path]:
        """Those of these paths at which there is something that is not ours."""
        present = [path for path in dict.fromkeys(paths) if os.path.lexists(path)]
        entries = self._entries() if present else []
        return [path for path in present if not _is_recorded(path, entries)]

    def check_free(self, paths: Iterable[Path]) -> None:
        """Refuse, by name, if writing these paths would replace a file that is not ours."""
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise UserError(
                f"Cannot write to {self.path}, which is not a folder. Move it, or choose another {self.flag}."
            )
        if foreign := self.in_the_way(paths):
            names = listing(path.name + (" (changed since)" if self.part_of(path) else "") for path in foreign)
            raise UserError(
                f"{self.path} holds files that shiftzoo did not write, and would replace: {names}. "
                f"Move them away, or choose another {self.flag}."
            )

    @contextlib.contextmanager
    def writing(self, path: Path, keep_old_as: Path | None = None) -> Iterator[BinaryIO]:
        """A file that takes the place of `path` once it is whole. The old one may move to `keep_old_as`."""
        targets = [path] if keep_old_as is None else [path, keep_old_as]
        self._claim(targets)
        with replacing(path, keep_old_as) as file:
            yield file
            file.flush()
            self.check_free(targets)  # again, since a long file takes a while
            entries = [_entry(path.name, self.part, partial_of(path))]
            if keep_old_as and path.exists():
                entries.append(_entry(keep_old_as.name, self.part, path))
            self._record(entries, sync=True)

    def write(self, path: Path, contents: bytes, keep_old_as: Path | None = None) -> None:
        """Replace `path` by `contents` atomically. The old file may move to `keep_old_as`."""
        with self.writing(path, keep_old_as) as file:
            file.write(contents)

    def write_all(self, files: Mapping[Path, bytes]) -> None:
        """Write several files, none of which replaces an old one until all are whole."""
        self._claim(files)
        with contextlib.ExitStack() as stack:
            for path, contents in files.items():
                file = stack.enter_context(replacing(path))
                file.write(contents)
                file.flush()
            self._record([_entry(path.name, self.part, partial_of(path)) for path in files], sync=True)

    def append(self, path: Path, contents: bytes, anew: bool = False) -> None:
        """Add to a log, or with `anew` begin it again."""
        if not contents:
            return
        if anew or path not in self._appending:
            self._claim([path])
            if anew or not beginning(path, 1):
                self._record([Entry(path.name, self.part, contents[:HEAD_BYTES].hex())])
            self._appending.add(path)
        with path.open("wb" if anew else "ab") as file:
            file.write(contents)

    def adopt(self, path: Path) -> None:
        """Record a file that the caller knows to be ours, such as a log that a library has begun for us."""
        self._record([Entry(path.name, self.part, _head(path.name, path))])

    def remove(self, paths: Iterable[Path]) -> None:
        """Delete those of these files that are ours."""
        entries, paths = self._entries(), list(paths)
        kept = [entry for entry in entries if self.path / entry.name not in paths]
        if len(kept) == len(entries):
            return
        self._record([])  # a folder with no record is known only by the files that are about to go
        for path in paths:
            if _is_recorded(path, entries):
                path.unlink()
                partial_of(path).unlink(missing_ok=True)
                self._appending.discard(path)
        if kept:
            write_atomically(self.record, _lines(kept))
        else:
            self.record.unlink()

    def remove_all(self) -> None:
        """Delete all our files, and the folder if that leaves it empty."""
        self.remove(self.path / entry.name for entry in self._entries())
        if not beginning(self.record, 1):  # a full disk may have left it empty
            self.record.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.path.rmdir()

    def remove_tree(self) -> None:
        """`remove_all` here and in every folder below, with locks and half-written files. Links are not followed."""
        for folder, _, names in os.walk(self.path, topdown=False):
            for path in (Path(folder, name) for name in names):
                if _is_scratch(path):
                    path.unlink()
            OwnedFolder(Path(folder)).remove_all()

    def copy_files(self, paths: list[Path], destination: Path) -> None:
        """Copy these files of ours into the new folder `destination`, where they are ours too."""
        if not paths:
            return
        destination.mkdir(parents=True, exist_ok=True)
        OwnedFolder(destination)._record([entry for entry in self._entries() if self.path / entry.name in paths])
        for path in paths:
            if path.suffix == ".safetensors":  # large, and never changed in place
                with contextlib.suppress(OSError):
                    os.link(path, destination / path.name)
                    continue
            with path.open("rb") as source, replacing(destination / path.name) as copy:
                shutil.copyfileobj(source, copy)

    def check_move(self, destination: Path) -> None:
        """Refuse, by name, if `move_tree` would replace a file that is not ours."""
        for _, target, names in self._moves(destination):
            target.check_free(target.path / name for name in names)

    def move_tree(self, destination: Path) -> None:
        """Move all that is here and below to its place in `destination`. If it is cut short, call it again."""
        self.check_move(destination)
        for source, target, names in self._moves(destination):
            target.path.mkdir(parents=True, exist_ok=True)
            target._record(OwnedFolder(source)._entries(), sync=True)
            for name in names:
                shutil.move(source / name, target.path / name)
        self.remove_tree()

    def _moves(self, destination: Path) -> Iterator[tuple[Path, "OwnedFolder", list[str]]]:
        """Each folder of this tree, its counterpart in `destination`, and its files' names. The deepest come first."""
        for folder, _, names in os.walk(self.path, topdown=False):
            source = Path(folder)
            target = OwnedFolder(destination / source.relative_to(self.path))
            yield source, target, [name for name in names if name != RECORD and not _is_scratch(source / name)]

    def locked(self) -> contextlib.AbstractContextManager[object]:
        """Keep other commands out, for a `with` block. The system drops the lock of a process that is killed."""
        lock = self.path / LOCK
        if lock.is_symlink() or beginning(lock, 1):  # ours is empty, and locking empties it
            self.check_free([lock])
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            return FileLock(lock).acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another run is using {self.path}. Wait for it, or choose another {self.flag}.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Choose another {self.flag}.") from None

    def _claim(self, paths: Iterable[Path]) -> None:
        """Get ready to write these paths."""
        self.check_free(paths)
        self.path.mkdir(parents=True, exist_ok=True)

    def _entries(self) -> list[Entry]:
        """Read each time, since other processes write too. A line that is damaged makes no file ours."""
        if not self.record.is_file():
            return [_entry(path.name, part, path, is_log) for path, part, is_log in recognized_files(self.path)]
        return [entry for entry in map(_parsed, self.record.read_bytes().splitlines()) if entry]

    def _record(self, entries: list[Entry], sync: bool = False) -> None:
        """Add `entries` to the record. A folder that has none first gets one of the files that are recognized in it."""
        known = self._entries()
        if known and not self.record.exists():
            write_atomically(self.record, _lines(known))
        if new := [entry for entry in entries if entry not in known]:
            with self.record.open("ab") as file:
                file.write(_lines(new))
                file.flush()
                if sync:
                    os.fsync(file.fileno())


def _is_recorded(path: Path, entries: list[Entry]) -> bool:
    return any(entry.name == path.name and entry.describes(path) for entry in entries)


def _is_scratch(path: Path) -> bool:
    """Whether it is a lock of ours, or a file that we never finished."""
    if path.name == LOCK:
        return path.is_file() and not beginning(path, 1)
    return path.match(".*.shiftzoo.partial") or path.match(".*.shiftzoo.lock")


def _entry(name: str, part: str, source: Path, is_log: bool = False) -> Entry:
    checksum = None if is_log or name.endswith(_STATE_SUFFIXES) else _checksum(source)
    return Entry(name, part, _head(name, source), checksum)


def _head(name: str, source: Path) -> str:
    """In JSON without the spacing, which an editor may change."""
    if name.endswith(".json"):
        return b"".join(beginning(source, 4 * HEAD_BYTES).split())[:16].hex()
    return beginning(source, HEAD_BYTES).hex()


@functools.lru_cache(maxsize=4096)
def _parsed(line: bytes) -> Entry | None:
    """The entry on a line of a record, or None if the line is damaged."""
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        entry = Entry(*json.loads(line))
        if entry.head.isascii() and Path(entry.name).name == entry.name:
            return entry
    return None


def _lines(entries: list[Entry]) -> bytes:
    """Each begins with a line break, which ends any line that a full disk left unfinished."""
    return "".join(f"\n{json.dumps(entry)}" for entry in entries).encode()


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
