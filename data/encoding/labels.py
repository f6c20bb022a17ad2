"""`--labels`: several yes/no columns as one target, with gaps."""

from collections.abc import Sequence

import numpy as np

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError
from shiftzoo.data.dataset import UNKNOWN
from shiftzoo.data.encoding.categories import TRUTHS
from shiftzoo.data.encoding.target import SKIP
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.spelling import level_key
from shiftzoo.data.io.table import Table

_MEANINGS = dict.fromkeys(TRUTHS[0], 1) | dict.fromkeys(TRUTHS[1], 0)


def read_labels(table: Table, names: Sequence[str]) -> Ints:
    """The columns `names` as rows x labels of 1, 0 and `UNKNOWN`."""
    if len(set(names)) < len(names):
        raise UserError("--labels names a column twice. Keep one.")
    columns = [Column(table, name) for name in names]
    y = np.stack(list(map(yes_or_no, columns)), axis=1)
    columns[0].refuse((y == UNKNOWN).all(1), "is missing, like all the other labels of its row", SKIP)
    return y


def yes_or_no(column: Column) -> Ints:
    """One such column as 1, 0 and `UNKNOWN`."""
    codes, texts = column.distinct
    values = np.array([_MEANINGS.get(level_key(text), UNKNOWN) for text in texts], dtype=np.int64)[codes]
    fix = "Write 1 or 0, yes or no, true or false, or leave the cell empty."
    column.refuse((values == UNKNOWN) & ~column.missing, "is neither yes nor no", fix)
    return np.where(column.missing, UNKNOWN, values)
