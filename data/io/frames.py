"""Data frames of any library, as pandas and as Arrow."""

import math
from typing import Any

import narwhals as nw
import pandas as pd
import pyarrow as pa
from scipy import sparse

from shiftzoo.core.errors import UserError
from shiftzoo.data.io.cells import text_cells

MOST_SPARSE_CELLS = 250_000_000


def as_pandas(data: Any) -> Any:
    """A frame or series that narwhals knows (polars, Arrow, DuckDB, lazy or not) as pandas's, with its types kept.

    A SciPy sparse matrix becomes an array. Anything else, such as an array or a path, is returned as it is.
    """
    if sparse.issparse(data):
        if math.prod(data.shape) > MOST_SPARSE_CELLS:
            raise UserError(
                f"This sparse matrix has {math.prod(data.shape):,} cells, and the limit is {MOST_SPARSE_CELLS:,}. "
                "Pass the categories or texts themselves, in a DataFrame."
            )
        return data.toarray()
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    native = pa.chunked_array([data]) if isinstance(data, pa.Array) else data
    found = nw.from_native(native, pass_through=True, allow_series=True)
    if isinstance(found, nw.Series):
        return _to_arrow(found.to_frame()).column(0).to_pandas()
    if isinstance(found, nw.LazyFrame):
        found = found.collect()
    if isinstance(found, nw.DataFrame):
        return _to_arrow(found).to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    return data


def _to_arrow(frame: "nw.DataFrame[Any]") -> Any:
    """Arrow has no integers of 128 bits, which become floats, and no Python objects."""
    for name, kind in frame.schema.items():
        if kind in (nw.Int128, nw.UInt128):
            frame = frame.with_columns(frame[name].cast(nw.Float64))
        elif kind == nw.Object:
            raise UserError(f"Column '{name}' holds Python objects. Convert it to numbers or text, or leave it out.")
    try:
        return frame.to_arrow()
    except pa.ArrowException as error:
        raise UserError(f"A column's type cannot be read ({error}). Convert it to numbers, text or dates.") from None


def is_categorical(values: Any) -> bool:
    """Whether a pandas column, index or array is declared to hold categories."""
    kind = getattr(values, "dtype", None)
    is_dictionary = isinstance(kind, pd.ArrowDtype) and pa.types.is_dictionary(kind.pyarrow_dtype)
    return is_dictionary or isinstance(kind, pd.CategoricalDtype)


def as_arrow(column: "pd.Series[Any]") -> Any:
    """A pandas column as an Arrow array. Intervals, periods and values of mixed types become text."""
    kind = column.dtype.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
    values = column.astype(str).mask(column.isna()) if isinstance(kind, pd.IntervalDtype | pd.PeriodDtype) else column
    values = pd.Series(values.to_numpy()) if isinstance(kind, pd.SparseDtype) else values
    try:
        cells = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # values of several types
        cells = text_cells(None if is_gap else value for value, is_gap in zip(values, values.isna(), strict=True))
    return cells.dictionary_encode() if is_categorical(column) and not pa.types.is_dictionary(cells.type) else cells
