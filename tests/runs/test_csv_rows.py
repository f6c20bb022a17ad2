"""Writing a frame column by column gives the bytes that `csv` writes row by row."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from shiftzoo.runs.csv_rows import frame_bytes
from shiftzoo.runs.files import spreadsheet_bytes

TEXT = st.text("a1é-+=@'\",. \t\r\n\xa0", max_size=4)


def assert_same_bytes(frame):
    assert frame_bytes(frame) == spreadsheet_bytes(frame.itertuples(index=False, name=None))


@given(st.lists(st.tuples(st.integers(-9, 2**60), st.floats(), st.booleans(), TEXT, st.none() | TEXT | st.floats())))
def test_any_cells(rows):
    frame = pd.DataFrame(rows, columns=["id", "value", "flag", "text", "id"])
    assert_same_bytes(frame)
    assert_same_bytes(frame[["text"]])


def test_floats_of_every_size_and_precision():
    rng = np.random.default_rng(0)
    values = rng.normal(size=10_000) * 10.0 ** rng.integers(-8, 18, 10_000)
    halves = rng.integers(2**20, size=10_000) / 2.0 ** rng.integers(30, size=10_000)
    assert_same_bytes(pd.DataFrame({"a": values, "b": values.astype(np.float32), "c": values.round(2), "d": halves}))
