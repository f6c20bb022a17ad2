"""A table's input columns with their types, from which each kind of model takes the matrix that suits it.

The encoded inputs of a network or a linear model are, column by column: standardized numbers with their flags and
waves, and a 1 or a 0 for each category or word. The sparse columns come last.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from shiftzoo.core.arrays import Floats, Ints, input_type
from shiftzoo.core.errors import UserError, listing
from shiftzoo.core.threads import map_in_threads, one_ahead, threads_for
from shiftzoo.data.column_encoding import Encoding
from shiftzoo.data.encoding import imputing
from shiftzoo.data.encoding.categories import Categories, Words
from shiftzoo.data.encoding.features import gap_flags
from shiftzoo.data.encoding.measurements import FARTHEST, Numbers, Season
from shiftzoo.data.encoding.odd_values import OddValueCounts
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.table import Table
from shiftzoo.data.store import Store, digest

MAX_INPUTS = 200_000
CELLS_AT_ONCE = 200_000


class Layout:
    """Where each of the fitted `columns` lies among the typed values, and among the encoded inputs."""

    def __init__(self, columns: list[Encoding]) -> None:
        self.columns = columns
        kinds = np.array([fitted.kind for fitted in columns])
        self.input_widths = np.array([fitted.n_inputs for fitted in columns])
        self.input_edges = np.cumsum([0, *self.input_widths])
        self.n_inputs = int(self.input_edges[-1])
        if self.n_inputs > MAX_INPUTS:
            widest = listing(columns[i].column for i in np.argsort(-self.input_widths, kind="stable")[:3])
            raise UserError(
                f"The columns make {self.n_inputs:,} inputs, and the limit is {MAX_INPUTS:,}. Use --drop on {widest}."
            )
        self.n_sparse = sum(fitted.n_inputs for fitted in columns if fitted.is_sparse)
        self.n_dense = self.n_inputs - self.n_sparse
        widths = np.select([kinds == "category", kinds == "text"], [1, 0], self.input_widths)
        self.edges = np.cumsum([0, *widths])
        """Where each column's typed values begin. Categories have one code, and words are kept apart."""
        self.column_of = np.repeat(np.arange(len(columns)), widths)
        """For each typed value, the column that it belongs to."""
        self.column_of_sparse = np.repeat(np.arange(len(columns)), self.input_widths)[self.n_dense :]
        self.places = np.arange(self.edges[-1]) + (self.input_edges - self.edges)[self.column_of]
        """For each typed value, its encoded input; for a code, that of its first category."""
        self.numbers = np.flatnonzero(kinds[self.column_of] != "category")
        self.codes = self.edges[:-1][(kinds == "category") & (self.input_widths > 0)]
        self.words = np.flatnonzero(np.repeat(kinds == "text", self.input_widths)) - self.n_dense
        """Which of the sparse inputs are words."""
        self.limits = np.full((2, self.edges[-1]), [[-np.inf], [np.inf]], input_type())
        for start, fitted in zip(self.edges, columns, strict=False):
            if isinstance(fitted, Numbers):
                limits = fitted.limits or (-FARTHEST, FARTHEST)
                self.limits[:, start : start + np.size(fitted.mean)] = np.reshape(limits, (2, -1))

    @cached_property
    def tree_numbers(self) -> tuple[Ints, Ints]:
        """The typed values that trees take as numbers, and for each the flag that makes it a gap, or -1.

        Trees need no flag to see a gap. They keep the flags only if `--impute` has filled the gaps.
        """
        flags = {} if self.columns[0].imputing else gap_flags(self.columns)
        kept = self.numbers[~np.isin(self.places[self.numbers], [own[0] for own in flags.values()])]
        distances = [flags[place][0] - place if place in flags else 0 for place in self.places[kept]]
        return kept, np.where(distances, kept + np.array(distances, np.int64), -1)

    @property
    def tree_categories(self) -> dict[int, int]:
        """Which of the trees' inputs are codes, each with its number of categories."""
        sizes = self.input_widths[self.column_of[self.codes]].tolist()
        return dict(enumerate(sizes, len(self.tree_numbers[0]) + len(self.words)))


@dataclass
class TypedColumns(Store):
    """The input columns of a table's rows. `read` gives their encoded inputs as one dense matrix."""

    layout: Layout
    values: Floats
    """For a column of numbers, dates or vectors its inputs, and for one of categories its code."""
    words: Any
    """A SciPy matrix of rows x the sparse inputs, with the words of any texts. None if there are none."""

    @classmethod
    def of(cls, table: Table, names: list[str], columns: list[Encoding], counts: OddValueCounts) -> "TypedColumns":
        """Read the fitted `columns`, which `table` calls `names`, and add their odd values to `counts`."""
        layout, odd = Layout(columns), counts.of(table, names)
        values = np.empty((len(table), layout.edges[-1]), input_type())

        def read(i: int) -> Any:
            """Fill in the values of column `i`, or return its words."""
            fitted, span = columns[i], slice(*layout.edges[i : i + 2])
            column = Column(table, names[i], fitted.habit)
            if isinstance(fitted, Words):
                return fitted.indicators(column)
            if isinstance(fitted, Categories):
                values[:, span] = fitted.codes(column, odd[i])[:, None]
            elif isinstance(fitted, Numbers | Season):
                values[:, span] = fitted.inputs(column, odd[i])
            return None

        found = map_in_threads(read, range(len(columns)), threads_for(len(table)))
        texts = [words for words in found if words is not None]
        if not texts:
            return cls(layout, values, None)
        words = sparse.hstack(texts, "csr")
        placed = sparse.csr_matrix(
            (words.data, layout.words[words.indices], words.indptr), (len(table), layout.n_sparse)
        )
        return cls(layout, values, placed)

    @classmethod
    def stacked(cls, parts: Sequence["TypedColumns"]) -> "TypedColumns":
        """The rows of all `parts`, which have one layout."""
        words = None if parts[0].words is None else sparse.vstack([part.words for part in parts], "csr")
        return cls(parts[0].layout, np.concatenate([part.values for part in parts]), words)

    @property
    def is_dense(self) -> bool:
        return not self.layout.n_sparse

    def take(self, positions: Ints) -> "TypedColumns":
        """A copy of the rows at `positions`."""
        words = None if self.words is None else self.words[positions]
        return TypedColumns(self.layout, self.values.take(positions, 0), words)

    def column(self, i: int) -> Any:
        """The typed values of the column at position `i`, or its words."""
        if isinstance(self.layout.columns[i], Words):
            return self.words[:, slice(*self.layout.input_edges[i : i + 2] - self.layout.n_dense)]
        return self.values[:, slice(*self.layout.edges[i : i + 2])]

    def with_columns_of(self, other: "TypedColumns", chosen: Any) -> "TypedColumns":
        """These rows, with the columns under the mask `chosen` taken from `other`. Each row may have its own mask."""
        layout, words = self.layout, self.words
        if words is not None:
            change = sparse.coo_matrix(other.words - words)
            of_rows = np.broadcast_to(chosen, (len(self.values), len(layout.columns)))
            change.data *= of_rows[change.row, layout.column_of_sparse[change.col]]
            words = sparse.csr_matrix(words + change)
        return TypedColumns(layout, np.where(chosen[..., layout.column_of], other.values, self.values), words)

    def differs_from(self, other: "TypedColumns") -> Any:
        """A mask of rows x columns, of where these rows are not like as many `other` rows."""
        layout, differs = self.layout, np.zeros((len(self.values), len(self.layout.columns)), bool)
        rows, places = np.nonzero((self.values != other.values) & ~(np.isnan(self.values) & np.isnan(other.values)))
        differs[rows, layout.column_of[places]] = True
        if self.words is not None:
            rows, places = (self.words != other.words).nonzero()
            differs[rows, layout.column_of_sparse[places]] = True
        return differs

    def read(self, positions: Ints) -> Floats:
        dense, rest = self.matrices(positions)
        return np.hstack([dense, rest.toarray()], dtype=dense.dtype) if self.layout.n_sparse else dense

    def matrices(self, positions: Ints) -> tuple[Floats, Any]:
        """The encoded inputs at `positions`: the dense ones in an array, and the others in a SciPy matrix."""
        dense = np.empty((len(positions), self.layout.n_dense), self.values.dtype)

        def encode(span: slice) -> Any:
            dense[span], rest = self._encoded(positions[span])
            return rest

        parts = map_in_threads(encode, self._spans(len(positions)), threads_for(len(positions)))
        return dense, sparse.vstack(parts, "csr")

    def pieces(self, positions: Ints, fill_gaps: bool = True) -> Iterator[tuple[Floats, Any]]:
        """What `matrices` gives, for a few rows at a time. Without `fill_gaps`, a missing number stays NaN."""
        return (self._encoded(positions[span], fill_gaps) for span in self._spans(len(positions)))

    def _spans(self, n_rows: int) -> list[slice]:
        """Slices of a few rows each. For no rows there is one, which is empty."""
        size = max(256, CELLS_AT_ONCE // (1 + self.layout.n_dense))
        return [slice(start, start + size) for start in range(0, max(n_rows, 1), size)]

    def _encoded(self, positions: Ints, fill_gaps: bool = True) -> tuple[Floats, Any]:
        layout, some = self.layout, self.take(positions)
        dense = np.zeros((len(positions), layout.n_dense), self.values.dtype)
        dense[:, layout.places[layout.numbers]] = some.values.clip(*layout.limits).take(layout.numbers, 1)
        codes = some.values.take(layout.codes, 1)
        rows, columns = np.nonzero(codes >= 0)
        ones = layout.places[layout.codes][columns] + codes[rows, columns].astype(np.int64)
        is_dense = ones < layout.n_dense
        dense[rows[is_dense], ones[is_dense]] = 1
        entries = np.ones((~is_dense).sum(), np.float32), (rows[~is_dense], ones[~is_dense] - layout.n_dense)
        rest = sparse.csr_matrix(entries, (len(dense), layout.n_sparse))
        if fill_gaps:
            guesses = imputing.guesses(dense, layout.columns) if layout.columns[0].imputing else 0
            np.copyto(dense, guesses, where=np.isnan(dense))
        return dense, rest if some.words is None else rest + some.words

    def for_trees(self, positions: Ints) -> Floats:
        """The numbers with NaN for a gap, then the words, and then a code for each category column, or NaN."""
        layout, some = self.layout, self.take(positions)
        kept, flags = layout.tree_numbers
        if layout.columns[0].imputing:
            numbers = self.matrices(positions)[0].take(layout.places[kept], 1)
        else:
            numbers = some.values.take(kept, 1).clip(*layout.limits[:, kept])
            is_flagged = (flags >= 0) & (some.values.take(flags, 1) == 1)
            numbers[np.isnan(numbers) & ~is_flagged] = 0
        words = [] if some.words is None else [some.words[:, layout.words].toarray()]
        codes = some.values.take(layout.codes, 1)
        return np.hstack([numbers, *words, np.where(codes >= 0, codes, np.nan)], dtype=np.float32)

    def fingerprint(self) -> str:
        of_dense, parts = hashlib.sha256(), []
        for dense, rest in one_ahead(self.pieces(np.arange(len(self.values)))):
            of_dense.update(dense.data)
            parts.append(rest)
        rest = sparse.vstack(parts, "csr")
        return of_dense.hexdigest() + digest(rest.indices.data) + digest(rest.indptr.data)
