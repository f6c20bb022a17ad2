"""By rows or by columns, the writer gives the bytes that `csv` writes."""

import csv
import io

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from shiftzoo.core.text import csv_cell
from shiftzoo.runs.csv_text import csv_bytes, csv_of_columns

TEXT = st.text("a1é-+=@'\",. \t\r\n\xa0", max_size=4)


def assert_same_bytes(frame):
    rows, text = list(frame.itertuples(index=False, name=None)), io.StringIO()
    csv.writer(text).writerows([csv_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    assert csv_of_columns(column for _, column in frame.items()) == csv_bytes(rows) == text.getvalue().encode()


@given(st.lists(st.tuples(st.integers(-9, 2**60), st.floats(), st.booleans(), TEXT, st.none() | TEXT | st.floats())))
def test_any_cells(rows):
    frame = pd.DataFrame(rows, columns=["id", "value", "flag", "text", "id"])
    assert_same_bytes(frame)
    assert_same_bytes(frame[["text", "text"]])


def test_floats_of_every_size_and_precision():
    rng = np.random.default_rng(0)
    values = rng.normal(size=10_000) * 10.0 ** rng.integers(-8, 18, 10_000)
    halves = rng.integers(2**20, size=10_000) / 2.0 ** rng.integers(30, size=10_000)
    assert_same_bytes(pd.DataFrame({"a": values, "b": values.astype(np.float32), "c": values.round(2), "d": halves}))
