"""Predicting for a file or a folder, a chunk at a time."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.core.threads import one_ahead
from shiftzoo.data.encoding.odd_values import OddValueCounts
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.delimited import DAMAGE, encoding_of, lines_of
from shiftzoo.data.io.files import frame_table, read_in_chunks, table_files
from shiftzoo.data.io.images import SUFFIXES, images_under
from shiftzoo.data.io.partitions import common_root, partition_values, with_partition
from shiftzoo.data.io.table import Piece, Table
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.input_check import InputCheck

ROWS_AT_ONCE = 20_000
COPIED = "input:"


def predictions_for(
    predictor: Predictor, path: Path, reading: Config, check: InputCheck, keep: Sequence[str] = ()
) -> Iterator[pd.DataFrame]:
    """`reading` says how to read a table, and `keep` names columns of it to copy."""
    chunks, made_up = chunks_in(predictor, path, reading, every_row=True)
    if keep and path.suffix == ".npy":
        raise UserError(f"{path} has no columns to keep. Leave out --keep.")
    keep, n_done = [*made_up, *keep], 0
    has_several_files = not made_up and len(table_files(str(path))) > 1
    odd = OddValueCounts(predictor.encoder.columns)
    for chunk, as_read in one_ahead((chunk, predictor.encoder.read(chunk, odd)) for chunk in chunks):
        rows = predictor.encoder.for_model(as_read)
        frame = (check.predict(chunk, rows) if isinstance(chunk, Table) else predictor.predict_encoded(rows)).to_frame()
        copied = {name: Column(chunk, chunk.find(name, "--keep")).cells.to_pylist() for name in keep}
        origin = {"source": chunk.parts[0][1].source} if has_several_files else {}
        first = pd.DataFrame({"row_id": np.arange(n_done, n_done + len(frame)), **origin})
        frame = pd.concat([first, named_apart(pd.DataFrame(copied), [*first, *frame]), frame], axis=1)
        n_done += len(frame)
        pa.default_memory_pool().release_unused()  # or Arrow would hold on to what earlier chunks took
        yield frame
    odd.warn()


def named_apart(copied: pd.DataFrame, taken: Collection[str]) -> pd.DataFrame:
    """The columns that `--keep` has `copied`, with `input:` before any name that the output has `taken` for its own."""
    used = {*taken, *copied}

    def free(name: str) -> str:
        return free(COPIED + name) if name in used else name

    return copied.rename(columns={name: free(name) for name in copied.columns if name in taken})


def reading_for(predictor: Predictor, reading: Config) -> Config:
    """`reading`, with the spellings of a gap that the predictor was trained with."""
    return dataclasses.replace(reading, missing_values=[*reading.missing_values, *predictor.config.missing_values])


def chunks_in(
    predictor: Predictor, path: Path, reading: Config, every_row: bool = False
) -> tuple[Iterator[Any], list[str]]:
    """The rows at `path` as tables or arrays; and the column that holds them, if they are images or lines of text.

    With `every_row`, a table's empty rows and any that look like a total are among them.
    """
    if not path.exists() and not table_files(str(path)):
        raise UserError(f"There is no {path}. Give a table, a text file, an image or a folder.")
    reading = reading_for(predictor, reading)
    if path.suffix == ".npy":
        return _array_chunks(path), []
    columns = predictor.dataset.preprocessing
    kinds, names = [fitted.kind for fitted in columns], [fitted.column for fitted in columns]
    tables = [] if path.suffix.lower() in SUFFIXES else table_files(str(path))
    if kinds == ["image"] and (path.is_dir() or not tables):
        return _image_chunks(path, names[0]), names
    if kinds in (["text"], ["tokens"]) and path.name.lower().endswith((".txt", ".txt.gz")):
        return _line_chunks(path, names[0], reading), names
    if not tables:
        raise UserError(f"{path} is not a table and holds none. This run needs one.")
    root = common_root([str(path)])
    chunks = ((file, chunk) for file in tables for chunk in _gathered(read_in_chunks(file, reading, every_row)))
    return (with_partition(chunk, partition_values(file, root)) for file, chunk in chunks), []


def _gathered(chunks: Iterator[Table]) -> Iterator[Table]:
    """Longer chunks, in which a file's habits show better."""
    waiting: list[Piece] = []
    for chunk in chunks:
        piece, habits = chunk.parts[0]
        waiting.append(piece)
        n_rows = sum(len(queued.lines) for queued in waiting)
        if n_rows >= ROWS_AT_ONCE or n_rows * len(piece.cells) >= 100 * ROWS_AT_ONCE:
            yield Table([(Piece.joined(waiting), habits)])
            waiting = []
    if waiting:
        yield Table([(Piece.joined(waiting), habits)])


def _image_chunks(path: Path, column: str) -> Iterator[Table]:
    images, strays = images_under(path) if path.is_dir() else ([path], [])
    if not images:
        raise UserError(f"{path} holds no images. Give a folder that does, or a table with their paths.")
    if strays:
        warn(f"Passed over {len(strays):,} files that are not images: {listing(strays, 3)}.")
    for start in range(0, len(images), ROWS_AT_ONCE):
        yield frame_table(pd.DataFrame({column: map(str, images[start : start + ROWS_AT_ONCE])}))


def _line_chunks(path: Path, column: str, reading: Config) -> Iterator[Table]:
    """Every line is a text, an empty one too, so that row_id counts lines."""
    try:
        lines = (line.strip() for line in lines_of(path, encoding_of(path, reading.encoding)))
        first = next(lines, None)
        if first is None:
            raise UserError(f"{path} is empty. Write one text on each line.")
        texts = itertools.chain([first], lines)
        while chunk := list(itertools.islice(texts, ROWS_AT_ONCE)):
            yield frame_table(pd.DataFrame({column: chunk}))
    except DAMAGE as error:
        raise UserError(f"Cannot read {path}: {error}. Check that it is whole and readable.") from None


def _array_chunks(path: Path) -> Iterator[Any]:
    try:
        array = np.atleast_1d(np.load(path, mmap_mode="r"))
    except (OSError, ValueError, EOFError):
        raise UserError(f"{path} is not an array of numbers. Write it with numpy.save.") from None
    size = max(1, 1000 * ROWS_AT_ONCE // max(1, array[:1].size))
    for start in range(0, max(1, len(array)), size):
        yield array[start : start + size]
