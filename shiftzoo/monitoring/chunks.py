"""New rows from a path or from memory, as a stream of chunks that carry their labels and groups."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.config import Config
from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError
from shiftzoo.core.pytree import leaves, tree_map
from shiftzoo.core.threads import one_ahead
from shiftzoo.data.datasets.arrays import Items, as_inputs, is_torch_dataset
from shiftzoo.data.io.column import Column, column_in
from shiftzoo.data.io.files import frame_table, table_files
from shiftzoo.data.io.frames import as_pandas
from shiftzoo.data.io.spelling import level_key
from shiftzoo.data.io.table import Table, match
from shiftzoo.data.periods import dates_in
from shiftzoo.monitoring.roles import Roles
from shiftzoo.predictors.adapted import AdaptedPredictor, calibrated_part, domain_of
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.new_rows import chunks_in, reading_for


@dataclass(frozen=True)
class Chunk:
    """Some rows, as `Predictor.predict` takes them."""

    inputs: Any
    """A `Table`, arrays or a torch Dataset."""
    table: Table | None
    """Their columns: `inputs` itself, or else any labels and groups."""

    def __len__(self) -> int:
        is_sized = isinstance(self.inputs, Table) or is_torch_dataset(self.inputs)
        return len(self.inputs if is_sized else next(leaves(self.inputs)))

    @property
    def file(self) -> str:
        """The path of the file that they are from."""
        return self.table.parts[0][1].source if self.table else ""

    def take(self, rows: Ints) -> "Chunk":
        """The rows at these ascending positions."""
        if len(rows) == len(self):
            return self
        table = self.table and self.table.take(rows)
        if is_torch_dataset(self.inputs):
            from torch.utils.data import Subset

            return Chunk(Subset(self.inputs, rows.tolist()), table)
        return Chunk(table if isinstance(self.inputs, Table) else tree_map(lambda leaf: leaf[rows], self.inputs), table)

    @classmethod
    def joined(cls, chunks: list["Chunk"]) -> "Chunk":
        """The rows of all `chunks`, which come from one stream."""
        if len(chunks) == 1:
            return chunks[0]
        if chunks[0].table is None:
            return cls(tree_map(lambda *parts: np.concatenate(parts), *(chunk.inputs for chunk in chunks)), None)
        table = Table.with_gaps([part for chunk in chunks for part in chunk.inputs.parts])
        return cls(table, table)


def chunks_of(
    predictor: Predictor, data: Any, roles: Roles, reading: Config, y: Any = None, groups: Any = None
) -> Iterator[Chunk]:
    """`data` is one path or several, a DataFrame, arrays or a torch Dataset. `y` and `groups` go with the latter."""
    if paths := paths_in(data):
        if y is not None or groups is not None:
            raise UserError("y and groups go with data in memory. For a file, name its columns with target and domain.")
        chunks: Iterable[Chunk] = (
            own for path in paths for own in _on_disk(predictor, Path(path).expanduser(), roles, reading)
        )
    else:
        chunks = [_in_memory(as_pandas(data), roles, reading_for(predictor, reading), as_pandas(y), as_pandas(groups))]
    model = calibrated_part(predictor)
    offsets = domain_of(model.basis) if isinstance(model, AdaptedPredictor) else None
    has_labels = False
    for chunk in chunks:
        roles.check(chunk.table, labels_too=False)
        has_labels = has_labels or column_in(chunk.table, roles.targets[0]) is not None
        domains = column_in(chunk.table, roles.domain)
        if offsets and domains and match(offsets.column, domains.table.names) is None:  # it has another name here
            domains.table.put(offsets.column, domains.cells.to_pylist())
        yield chunk
    roles.check(chunk.table, labels_too=not has_labels)  # those of some files may be yet to come


def paths_in(data: Any) -> list[str]:
    """The paths that `data` is, or none if it is in memory."""
    listed = data if isinstance(data, list | tuple) else [data]
    return list(map(os.fspath, listed)) if all(isinstance(own, str | os.PathLike) for own in listed) else []


def stem_of(file: str) -> str:
    """Its name, without its folder and its ending."""
    return Path(file.removesuffix(".gz")).stem


def _on_disk(predictor: Predictor, path: Path, roles: Roles, reading: Config) -> Iterator[Chunk]:
    chunks, made_up = chunks_in(predictor, path, reading)
    files = [] if made_up else table_files(str(path))
    are_domains = len(files) > 1 and not dates_in([stem_of(file.name) for file in files])
    for chunk in one_ahead(chunks):
        if not isinstance(chunk, Table):
            yield Chunk(as_inputs(chunk), None)
            continue
        if made_up and path.is_dir():
            _name_by_folders(chunk, Column(chunk, made_up[0]), path, roles, predictor.classes or [])
        if are_domains and match(roles.domain, chunk.names) is None and "domain" not in dict(roles.named):
            chunk.put(roles.domain, [stem_of(chunk.parts[0][1].source)] * len(chunk))
        yield Chunk(chunk, chunk)


def _name_by_folders(table: Table, files: Column, root: Path, roles: Roles, classes: list[str]) -> None:
    """The level of folders that has the most names of classes gives the labels, and the levels above it the domain."""
    places = [Path(text).relative_to(root).parts[:-1] for text in files.cells.to_pylist()]
    known, depth = set(map(level_key, classes)), max(map(len, places))
    hits = [sum(level_key(place[level]) in known for place in places if len(place) > level) for level in range(depth)]
    level = int(np.argmax(hits)) if any(hits) else depth
    if level < depth:
        table.put(roles.targets[0], ["".join(place[level : level + 1]) for place in places])
    if level > 0:
        table.put(roles.domain, ["/".join(place[:level]) for place in places])


def _in_memory(data: Any, roles: Roles, reading: Config, y: Any, groups: Any) -> Chunk:
    if is_torch_dataset(data):
        items = Items.of(data)
        y = items.targets if y is None else y
        groups = items.groups if groups is None else groups
    elif not isinstance(data, pd.DataFrame):
        data = as_inputs(data)
    is_frame = isinstance(data, pd.DataFrame)
    frame = data.copy(deep=False) if is_frame else pd.DataFrame(index=range(len(Chunk(data, None))))
    for names, given, what in ((roles.targets, y, "y"), ([roles.domain], groups, "groups")):
        if given is None:
            continue
        if any(match(name, list(map(str, frame.columns))) for name in names):
            raise UserError(f"{what} is given twice, as values and as the column '{names[0]}'. Keep one.")
        is_named = isinstance(given, pd.DataFrame) and set(names) == set(given.columns)
        values = np.asarray(given[names] if is_named else given)
        if values.size != len(frame) * len(names) or len(values) != len(frame):
            raise UserError(f"Give {what} for each of the {len(frame):,} rows, not an array of shape {values.shape}.")
        for name, column in zip(names, values.reshape(len(frame), -1).T, strict=True):
            frame[name] = column
    table = frame_table(frame, reading) if len(frame.columns) else None
    return Chunk(table if is_frame else data, table)
