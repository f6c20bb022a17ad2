"""One pass over new rows: the predictions and labels of all of them, and the inputs' signals for a sample."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import LABEL, Rows
from shiftzoo.data.digests import row_digests
from shiftzoo.data.encoding.categories import UNSEEN
from shiftzoo.data.encoding.inputs import is_matrix
from shiftzoo.data.encoding.odd_values import OddValueCounts
from shiftzoo.data.encoding.signals import blocks_of, signal_of
from shiftzoo.data.encoding.summaries import Summary
from shiftzoo.data.io.column import Mask, column_in
from shiftzoo.data.io.table import Piece, Table, match
from shiftzoo.data.periods import date_in
from shiftzoo.evaluation.outcomes import Levels, Outcomes
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.monitoring.chunks import Chunk, stem_of
from shiftzoo.monitoring.roles import Roles, labels_in, times_in, weights_in
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.levels import levels_in
from shiftzoo.predictors.predicted import signal_of_predictions
from shiftzoo.predictors.reference import Reference
from shiftzoo.predictors.wrapper import innermost

MOST_SAMPLED, FEWEST_SAMPLED, MOST_CELLS = 30_000, 2_000, 5_000_000
KEPT_OF_A_FILE, SMALL_FILE = 2000, 10_000

Signals = list[Any]
"""For each summarized column, its signal for the same rows."""


@dataclass(frozen=True)
class Sample:
    """The outcomes and the signals of the rows at some `positions`."""

    positions: Ints
    outcomes: Outcomes
    signals: Signals
    predicted: Any
    """The signal of their predictions."""
    times: Floats
    """Each row's, or NaN unless it is on the clock of the run's own `--time`."""

    @classmethod
    def of_source(cls, outcomes: Outcomes, signals: Signals) -> "Sample":
        """Of a source's held-out rows, whose predictions and times are not judged."""
        unknown = np.full(len(outcomes), np.nan)
        return cls(np.arange(len(outcomes)), outcomes, signals, unknown, unknown)

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: Any) -> "Sample":
        """The same for those of its rows that a mask or an index picks."""
        signals = [signal[rows] for signal in self.signals]
        return Sample(self.positions[rows], self.outcomes.take(rows), signals, self.predicted[rows], self.times[rows])


@dataclass(frozen=True)
class Observed:
    """What is known of new rows."""

    outcomes: Outcomes
    """Of every row. One that has no label has 0 in its place."""
    is_labelled: Mask
    digests: Ints | None
    groupings: list[list[str]]
    """Those of the `Roles` that these rows have the columns for."""
    times: Floats | None
    """With NaN for a gap."""
    times_are_dates: bool
    own_times: Floats
    """As `Sample.times`, for every row."""
    files: Levels
    """The file that each row is from."""
    sample: Sample
    """Drawn from all rows alike, but more densely from a date whose first file is small, since each is judged."""
    labelled_sample: Sample
    unseen: dict[str, Counter[str]]
    """By column, the sampled values that training lacked."""
    rows: Rows
    """The first chunk, encoded."""
    kept: list[tuple[Ints, Chunk]]
    """A random few of each file's labelled rows as they were read, with their positions."""

    @cached_property
    def dates(self) -> Floats:
        """The `own_times`, or NaN unless they are dates."""
        return self.own_times if self.times_are_dates else np.full(len(self.outcomes), np.nan)

    def kept_at(self, positions: Ints, predictor: Predictor) -> tuple["Observed", Table | None]:
        """The outcomes, times and encoded rows of the `kept` rows at these ascending positions; and their columns."""
        chunk, encoder = Chunk.joined([own for _, own in _among(self.kept, [positions])]), predictor.encoder
        if positions[-1] < len(self.rows):
            rows = self.rows.take(positions)
        else:
            rows = encoder.for_model(encoder.read(chunk.inputs, OddValueCounts(encoder.columns)))
        times = None if self.times is None else self.times[positions]
        return replace(self, outcomes=self.outcomes.take(positions), times=times, rows=rows), chunk.table


def observe(
    predictor: Predictor,
    chunks: Iterable[Chunk],
    roles: Roles,
    reference: Reference,
    unlike_training: bool = False,
) -> Observed:
    """Predict for the rows of `chunks`, one chunk at a time. Only the sampled rows get their signals computed.

    With `unlike_training` it warns of such values, which `evaluate` reports as drift instead.
    """
    summaries, model = reference.summaries or [], innermost(predictor)
    rng, unseen = stream(0, "sample"), defaultdict[str, Counter[str]](Counter)
    room = int(np.clip(MOST_CELLS // max(1, len(summaries)), FEWEST_SAMPLED, MOST_SAMPLED))
    parts, pieces, first, n_done = [], [], None, 0
    digests: list[Any] = []
    files: dict[str, int] = {}
    densities: dict[tuple[int, ...], float] = {}
    of_all, of_labelled, of_files, kept = _Sampler(), _Sampler(), defaultdict[str, _Sampler](_Sampler), []
    odd = OddValueCounts(predictor.encoder.columns)
    for chunk in chunks:
        as_read = predictor.encoder.read(chunk.inputs, odd)
        y, is_labelled = labels_in(chunk.table, len(chunk), roles, predictor)
        rows = predictor.encoder.for_model(as_read)
        values = predictor.predict_encoded(rows, chunk.table).values
        file = np.full(len(chunk), files.setdefault(chunk.file, len(files)))
        parts.append((values, y, weights_in(chunk.table, len(chunk), roles), is_labelled, file))
        digests.append(row_digests(as_read, y))
        pieces += _slim(chunk.table, [*roles.fields, roles.time, roles.unit])
        first = first or rows

        keys, size = rng.random(len(chunk)), room if is_matrix(rows) else FEWEST_SAMPLED
        labelled_keys = np.where(is_labelled, keys, np.inf)
        if date := date_in(stem_of(chunk.file)):
            keys /= densities.setdefault(date, max(1, SMALL_FILE / len(chunk)))
        wanted = np.flatnonzero(of_all.wants(keys, size) | of_labelled.wants(labelled_keys, size))
        if len(wanted):
            some, table = rows.take(wanted), chunk.take(wanted).table
            signals = signals_of(predictor, some, summaries)
            _count_unseen(unseen, table, summaries, signals)
            own = values[wanted] if model is predictor else model.predict_encoded(some, table).values
            sampled = [n_done + wanted, signal_of_predictions(reference.predicted, predictor.dataset, own), *signals]
            of_all.add(keys[wanted], sampled, size)
            of_labelled.add(labelled_keys[wanted], sampled, size)
        if len(own_rows := np.flatnonzero(of_files[chunk.file].wants(labelled_keys, KEPT_OF_A_FILE))):
            of_files[chunk.file].add(labelled_keys[own_rows], [n_done + own_rows], KEPT_OF_A_FILE)
            kept.append((n_done + own_rows, chunk.take(own_rows)))
        n_done += len(chunk)

    odd.warn(unlike_training)
    assert first is not None
    table = Table.with_gaps(pieces) if pieces else None
    columns = {name: column_in(table, name) for name in roles.fields}
    fields = {name: levels_in(column, predictor) for name, column in columns.items() if column}
    habit = next((fitted.habit for fitted in predictor.dataset.preprocessing if fitted.column == roles.time), None)
    unit, (times, are_dates) = column_in(table, roles.unit), times_in(column_in(table, roles.time, habit))
    values, y, weights, is_labelled, file = map(np.concatenate, zip(*parts, strict=True))
    outcomes = Outcomes(readout_of(predictor.dataset), values, y, weights, fields, unit.distinct[0] if unit else None)
    own_times = times if times is not None and roles.time == predictor.config.time else np.full(len(y), np.nan)
    groupings = (tuple(name for name in grouping if name in fields or name == LABEL) for grouping in roles.groupings)
    return Observed(
        outcomes,
        is_labelled,
        None if digests[0] is None else np.concatenate(digests),
        [list(grouping) for grouping in dict.fromkeys(groupings) if grouping],
        times,
        are_dates,
        own_times,
        (file, list(files)),
        of_all.sample(outcomes, own_times),
        of_labelled.sample(outcomes, own_times),
        unseen,
        first,
        _among(kept, [own.columns[0] for own in of_files.values() if own.columns]),
    )


def signals_of(predictor: Predictor, rows: Rows, summaries: list[Summary]) -> Signals:
    """The signal of each of the summarized columns, for encoded `rows`."""
    if not summaries:
        return []
    blocks = zip(blocks_of(predictor.dataset, rows, predictor.features), summaries, strict=True)
    return [signal_of(fitted, block, summary.projection) for (fitted, block), summary in blocks]


class _Sampler:
    """Keeps the rows with the least finite keys. With random keys, that is a uniform sample of a stream."""

    def __init__(self) -> None:
        self.keys: Floats = np.zeros(0)
        self.columns: list[Any] = []
        """The rows' positions, the signal of their predictions, and then their columns' signals."""

    def wants(self, keys: Floats, size: int) -> Mask:
        """Which rows with these `keys` would be among the `size` kept."""
        return _are_least(np.concatenate([self.keys, keys]), size)[len(self.keys) :]

    def add(self, keys: Floats, columns: list[Any], size: int) -> None:
        if self.columns:
            columns = [np.concatenate(pair) for pair in zip(self.columns, columns, strict=True)]
        keys = np.concatenate([self.keys, keys])
        is_kept = _are_least(keys, size)
        self.keys, self.columns = keys[is_kept], [column[is_kept] for column in columns]

    def sample(self, outcomes: Outcomes, times: Floats) -> Sample:
        positions, predicted, *signals = self.columns
        return Sample(positions, outcomes.take(positions), signals, predicted, times[positions])


def _among(kept: list[tuple[Ints, Chunk]], wanted: list[Ints]) -> list[tuple[Ints, Chunk]]:
    """Of rows that were `kept` with their positions, those whose positions are `wanted`."""
    every = np.concatenate([np.zeros(0, np.int64), *wanted])
    places = ((own, chunk, np.flatnonzero(np.isin(own, every))) for own, chunk in kept)
    return [(own[some], chunk.take(some)) for own, chunk, some in places if len(some)]


def _are_least(keys: Floats, size: int) -> Mask:
    """Which `keys` are finite and among the `size` least."""
    return np.asarray(np.isfinite(keys) & (keys <= np.sort(keys)[:size].max()))


def _slim(table: Table | None, wanted: list[str | None]) -> list[Any]:
    """The table's parts with only these columns, under the names by which they were asked for."""
    if table is None:
        return []
    spellings = {name: match(name, table.names) for name in wanted if name}
    found = {name: own for name, own in spellings.items() if own}
    return [
        (Piece({name: part.cells[own] for name, own in found.items()}, part.lines), file) for part, file in table.parts
    ]


def _count_unseen(
    counts: dict[str, Counter[str]], table: Table | None, summaries: list[Summary], signals: Signals
) -> None:
    for summary, signal in zip(summaries, signals, strict=True):
        column = column_in(table, summary.column) if summary.kind == "category" else None
        if column:
            texts = column.cells.take(np.flatnonzero(signal == UNSEEN)).to_pylist()
            counts[summary.column].update(unicodedata.normalize("NFC", text) for text in texts)
