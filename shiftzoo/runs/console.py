"""What a run says: to the terminal, and to `log.txt`."""

import functools
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from shiftzoo.core.errors import ShiftzooWarning, warn
from shiftzoo.core.text import printable
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.runs.stopwatch import Stopwatch


class Console:
    """Prints a run's messages unless `quiet`, and copies them to its log file. It keeps the warnings that it showed."""

    def __init__(self, quiet: bool = False, stopwatch: Stopwatch | None = None) -> None:
        self.quiet, self.stopwatch = quiet, stopwatch or Stopwatch()
        self.warnings: list[str] = []
        self.folder: Path | None = None
        """The run's folder, once it is known."""
        self._append: Callable[[bytes], None] | None = None
        self.unwritten: list[str] = []
        self.on_row: Callable[[str, Mapping[str, Any]], None] | None = None
        """Is told of each row of the CSV logs, with its file's name."""

    def write_to(self, file: Path) -> None:
        """From now on append to `file`, starting with what has been said so far."""
        self._append = functools.partial(OwnedFolder(file.parent).append, file)
        self._flush()

    def note(self, text: str) -> None:
        """Add a line to the log file without printing it. It is held until `write_to` names the file."""
        self.unwritten.append(printable(text) + "\n")
        self._flush()

    def _flush(self) -> None:
        if self._append is not None:
            self._append("".join(self.unwritten).encode())
            self.unwritten.clear()

    def say(self, text: str, *, stderr: bool = False) -> None:
        """Print a line, above any progress bar, and add it to the log file."""
        if not self.quiet:
            stream = sys.stderr if stderr else sys.stdout
            tqdm.write(printable(text), stream)
            stream.flush()
        self.note(text)

    def raise_unshown(self) -> None:
        """If it is quiet, raise the warnings that it kept as Python's own."""
        if self.quiet:
            for message in self.warnings:
                warn(message)

    def progress_bar(self, done: int, total: int, wanted: bool | None) -> "tqdm[Any]":
        """A bar at `done` of `total` steps. If `wanted` is None, it is shown only on a terminal."""
        shown = not self.quiet and (sys.stderr.isatty() if wanted is None else wanted)
        return tqdm(initial=done, total=total, unit="step", disable=not shown, leave=False, dynamic_ncols=True)

    @contextmanager
    def showing_warnings(self) -> Iterator[list[str]]:
        """Say each of our own warnings once, as a plain sentence. Gives the list of those that the block raises."""
        raised: list[str] = []
        with warnings.catch_warnings():
            usual = warnings.showwarning

            def show(message: Warning | str, category: type[Warning], *where: Any, **options: Any) -> None:
                if category is not ShiftzooWarning:
                    usual(message, category, *where, **options)
                    return
                if str(message) not in raised:
                    raised.append(str(message))
                if str(message) not in self.warnings:
                    self.warnings.append(str(message))
                    self.say(f"Warning: {message}", stderr=True)

            warnings.simplefilter("always", ShiftzooWarning)
            warnings.showwarning = show
            yield raised
