"""Quick tests on the bytes of an Arrow array of text, which spare most columns a pass over their characters."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def all_between(cells: Any, first: str, last: str) -> bool:
    """Whether the cells hold only the ASCII characters from `first` to `last`."""
    return all(ord(first) <= data.min() and data.max() <= ord(last) for data, _ in _chunks(cells) if len(data))


def ends_in_digit(cells: Any) -> NDArray[np.bool_]:
    """A mask of the cells whose last character is one of 0 to 9. It says nothing of a null."""
    masks = [np.zeros(0, np.bool_)]
    for data, offsets in _chunks(cells):
        last = data.take(offsets[1:] - 1) if len(data) else np.zeros(len(offsets) - 1, np.uint8)
        masks.append((last >= ord("0")) & (last <= ord("9")) & (offsets[1:] > offsets[:-1]))
    return np.concatenate(masks)


def starts_with_letter(cells: Any) -> NDArray[np.bool_]:
    """A mask of the cells whose first character is one of A to Z, in either case. It says nothing of a null."""
    masks = [np.zeros(0, np.bool_)]
    for data, offsets in _chunks(cells):
        first = data.take(offsets[:-1], mode="clip") | 32 if len(data) else np.zeros(len(offsets) - 1, np.uint8)
        masks.append((first >= ord("a")) & (first <= ord("z")) & (offsets[1:] > offsets[:-1]))
    return np.concatenate(masks)


def _chunks(cells: Any) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.int32]]]:
    """For each chunk: its cells' bytes, and where each cell starts among them and the last one ends."""
    cells = cells.cast(pa.string())
    for chunk in filter(len, getattr(cells, "chunks", [cells])):
        _, offsets, data = chunk.buffers()
        offsets = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset)
        yield np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]
