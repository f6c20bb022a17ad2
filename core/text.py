"""Keeping users' text, such as class and domain names, from being taken for something else."""

import inspect
import os
import re
from collections.abc import Iterable
from pathlib import Path

from shiftzoo.core.values import is_number


def csv_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Dropping one undoes it."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("'", "\t", "\r"))
    return f"'{text}" if risky and not is_number(text.replace(",", ".")) else text


def printable(text: str) -> str:
    """Spell out control characters, so that they cannot act on a terminal. Line breaks stay."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def from_csv_cell(cell: str) -> str:
    """Undo `csv_cell`."""
    return cell.removeprefix("'")


def summary_of(documented: object) -> str:
    """The first paragraph of its docstring, as one line."""
    return inspect.cleandoc(documented.__doc__ or "").partition("\n\n")[0].replace("\n", " ")


def folders_in(settings: object) -> set[str]:
    """All the folders above the absolute paths in `settings`, which may be nested, each with its closing separator."""
    if isinstance(settings, dict):
        return folders_in(list(settings.values()))
    if isinstance(settings, list):
        return set().union(*map(folders_in, settings))
    if not isinstance(settings, str | Path) or not Path(settings).is_absolute():
        return set()
    return {f"{folder}{os.sep}" for folder in Path(settings).parents[:-1]}


def without_folders(text: str, folders: Iterable[str]) -> str:
    """`text` with these folders taken off the front of its paths, since they tell who made it and where."""
    for folder in sorted(folders, key=len, reverse=True):
        if folder in text:
            text = re.sub(rf"(?<![\w./]){re.escape(folder)}", "", text)
    return text
