"""A table saved in folders named `column=value`, as pandas, polars, Spark and Hive partition one."""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from shiftzoo.data.io.table import Table, match

_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_partition(folder: Path) -> bool:
    """Whether it is a folder named `column=value`."""
    return re.match(r"[^.=][^=]*=", folder.name) is not None and folder.is_dir()


def common_root(locations: Iterable[str]) -> Path:
    """The deepest path that holds all these files, folders and patterns. Only the folders below it are columns."""

    def fixed(path: Path) -> Path:
        return path if path.exists() else Path(*itertools.takewhile(re.compile(r"[^*?[]*").fullmatch, path.parts))

    paths = [fixed(Path(location).expanduser().absolute()) for location in locations]
    return Path(os.path.commonpath([path for path in paths if path.anchor == paths[0].anchor]))


def partition_values(file: Path, root: Path) -> dict[str, str]:
    """The columns that the folders between `root` and `file` name, each with its value."""
    folders = [
        parent for parent in reversed(file.absolute().parents) if root in parent.parents and is_partition(parent)
    ]
    pairs = (folder.name.split("=", 1) for folder in folders)
    return {unquote(name): "" if value == _NULL else unquote(value).strip() for name, value in pairs}


def with_partition(table: Table, values: dict[str, str]) -> Table:
    """Add these to one file's rows as columns of categories, unless the file has the column itself."""
    for piece, _ in table.parts:
        for name in [name for name in values if match(name, piece.cells) is None]:
            piece.cells[name], piece.declared[name] = pa.repeat(values[name], len(piece.lines)), "category"
    return table
